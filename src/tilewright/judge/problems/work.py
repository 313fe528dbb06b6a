"""How much work a call is, found on tensors without data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.compat.tensors import tensors_in
from tilewright.judge import modes


@dataclass(frozen=True, slots=True)
class Work:
    """`elements` is the size of the largest tensor, and `flops` counts matrix products only."""

    elements: int
    flops: int


def measure(function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
    with torch.no_grad(), modes.Counting() as counted:
        function(*inputs)
    sizes = (tensor.numel() for tensor in tensors_in(inputs))
    return Work(max(counted.elements, *sizes, 0), counted.flops)
