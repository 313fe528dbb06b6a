"""Plumbing that knows nothing of kernels."""

__all__ = [
    "cache",
    "children",
    "cluster",
    "database",
    "elf",
    "environment",
    "frames",
    "imports",
    "native",
    "patches",
    "scopes",
    "spelling",
    "stamps",
    "streams",
    "syntax",
    "workers",
]
