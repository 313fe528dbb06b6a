"""Plumbing that knows nothing of kernels."""

__all__ = ["cache", "frames", "patches", "scopes", "workers"]
