"""The default limits of a proof: elements in a tensor, and CPU seconds for a kernel."""

MAX_ELEMENTS = 2**31 - 1
TIMEOUT_SECONDS = 20.0
