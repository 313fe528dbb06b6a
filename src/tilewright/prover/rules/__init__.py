"""Symbolic execution of a kernel: each value is a term over the program's id and an index."""
