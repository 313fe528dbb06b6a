"""Thin wrappers of Triton's and PyTorch's private interfaces. No policy belongs here."""

__all__ = [
    "allocator",
    "arguments",
    "direct_launch",
    "dispatcher",
    "fake",
    "guards",
    "jit",
    "modes",
    "return_types",
    "spin",
    "tensors",
    "versions",
]
