"""Measures what a call costs. It works on meta tensors too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tilewright.compat.modes import DispatchMode
from tilewright.compat.schemas import flop_registry
from tilewright.compat.tensors import tensors_in


@dataclass(frozen=True, slots=True)
class CallCost:
    """The `elements` of a call's largest tensor, the `flops` of its matrix products, and how many
    `operators` it runs."""

    elements: int
    flops: int
    operators: int = field(compare=False)


def measure(function: Callable[..., Any], inputs: Sequence[Any]) -> CallCost:
    counter = _CountingMode()
    with torch.no_grad(), counter:
        function(*inputs)
    sizes = (tensor.numel() for tensor in tensors_in(inputs))
    return CallCost(max(counter.elements, *sizes, 0), counter.flops, counter.operators)


class _CountingMode(DispatchMode):
    elements = flops = operators = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        self.operators += 1
        for tensor in tensors_in([args, result]):
            self.elements = max(self.elements, tensor.numel())
        if count := flop_registry.get(op.overloadpacket):
            self.flops += count(*args, **kwargs, out_val=result)
        return result
