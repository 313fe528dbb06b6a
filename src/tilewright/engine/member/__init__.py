"""Exact products of 32-bit integers on floating-point matrix engines."""
