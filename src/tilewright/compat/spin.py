"""PyTorch's kernel that only keeps the GPU busy."""

import torch


def spin(cycles: int) -> None:
    """Queue a kernel that runs for this many cycles on the current stream."""
    torch.cuda._sleep(cycles)  # type: ignore[no-untyped-call]
