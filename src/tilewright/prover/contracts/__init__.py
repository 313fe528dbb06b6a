"""What callers must provide: what the function and `requires` state, and what its example shows."""
