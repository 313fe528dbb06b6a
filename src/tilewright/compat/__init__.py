"""Thin wrappers of Triton's and PyTorch's private interfaces. No policy belongs here."""

__all__ = ["allocator", "arguments", "fake", "jit", "modes", "spin", "tensors", "versions"]
