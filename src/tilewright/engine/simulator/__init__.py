"""Runs an NKI kernel on NumPy, and checks bounds, uninitialized memory and the chip's limits."""
