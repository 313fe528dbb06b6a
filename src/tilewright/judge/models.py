"""Builds a model in the same way for the reference and for the candidate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.compat.tensors import pytree
from tilewright.judge.problems.cases import InputLayout, Setup

Constant = tuple[int, float]
"""The size and the value of a parameter whose elements all start equal."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSpec:
    """How to build a model: its constructor's `arguments`, and whether it is in `train` mode.

    Parameters that start as one of the `constants` are given random values.
    """

    setup: Setup
    arguments: list[Any]
    constants: frozenset[Constant] = frozenset()
    train: bool = True

    def build(self, make: Callable[..., Any], device: str) -> Any:
        torch.manual_seed(self.setup.seed)
        model = make(*self.arguments)
        if not isinstance(model, torch.nn.Module):
            return model
        # The new values do not depend on a parameter's name or position, which may differ
        # between the reference and the candidate.
        for parameter, (size, value) in constants_of(model) if self.constants else ():
            if (size, value) in self.constants:
                source = torch.Generator().manual_seed(hash((self.setup.seed, size, value)))
                change = torch.rand(size, generator=source) - 0.5
                parameter.data.add_(change.view(parameter.shape).to(parameter.device))
        model = model.to(device, self.setup.dtype)
        return model if self.train else model.eval()


def outputs_in(result: object) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(result) if isinstance(each, torch.Tensor)]


def forms_of(tensors: list[torch.Tensor]) -> list[tuple[list[int], str]]:
    """Shapes and dtypes, as JSON can hold them."""
    return [(list(each.shape), str(each.dtype).removeprefix("torch.")) for each in tensors]


def constants_of(model: torch.nn.Module) -> Iterator[tuple[torch.Tensor, Constant]]:
    """Yield the parameters whose elements are equal. Scalars are left out: they may be floats."""
    for parameter in model.parameters():
        values = parameter.data
        if values.numel() < 2 or not values.is_floating_point():
            continue
        first, last = (values[(at,) * values.dim()] for at in (0, -1))  # These settle most.
        if first == last and values.min() == values.max():
            yield parameter, (values.numel(), float(values.min()))


def on_gpu(inputs: list[Any], layout: InputLayout, before: list[Any]) -> list[Any]:
    write(inputs, placed := places_for(inputs, layout, before))
    return placed


def places_for(inputs: list[Any], layout: InputLayout, before: list[Any]) -> list[Any]:
    """Make room for inputs on the GPU, reusing the tensors of the call `before` where they fit.

    This defeats a candidate that caches results by a tensor's address, `id` or version.
    """
    placed = []
    for at, given in enumerate(inputs):
        if isinstance(given, torch.Tensor):
            given, old = _allocate(given, layout), before[at] if at < len(before) else None
            if isinstance(old, torch.Tensor) and _form(old) == _form(given):
                given = old
        placed.append(given)
    return placed


def write(inputs: list[Any], places: list[Any]) -> None:
    for given, place in zip(inputs, places, strict=True):
        if isinstance(given, torch.Tensor):
            place.data.copy_(given)


def _allocate(like: torch.Tensor, layout: InputLayout) -> torch.Tensor:
    shape, axes = list(like.shape), list(range(like.dim()))
    if layout == "transposed":
        return torch.empty(shape[::-1], dtype=like.dtype, device="cuda").permute(axes[::-1])
    if layout == "sliced" and shape:
        wider = [*shape[:-1], 2 * shape[-1] + 1]
        return torch.ones(wider, dtype=like.dtype, device="cuda")[..., 1::2]
    return torch.empty(shape, dtype=like.dtype, device="cuda")


def _form(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.stride(), tensor.dtype


def copies(inputs: list[Any], device: str | None = None) -> list[Any]:
    return [it.to(device, copy=True) if isinstance(it, torch.Tensor) else it for it in inputs]
