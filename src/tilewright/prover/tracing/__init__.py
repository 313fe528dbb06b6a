"""Runs a launching function on fake tensors whose sizes are symbols, and records its launches."""

__all__ = ["callers"]
