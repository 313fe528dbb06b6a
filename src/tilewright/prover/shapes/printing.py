"""Writes a counterexample as a call in Python."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.prover.contracts.filling import MAX_FILLED, Contents
from tilewright.prover.shapes.space import ShapeSpace
from tilewright.prover.solver import Model
from tilewright.prover.tracing.trace import ALIGNMENT_BYTES, OFFSET_SUFFIX, Input
from tilewright.prover.tracing.tracer import Tracer

_MAX_PRINTED = 64
_PLACE = 'device="cuda"'


@dataclass(frozen=True, slots=True)
class Counterexample:
    """The shape of each tensor argument, by name, and a call in Python that shows the fault."""

    shapes: dict[str, tuple[int, ...]]
    call: str

    def __str__(self) -> str:
        return self.call


def inputs_at(space: ShapeSpace, model: Model) -> list[Input]:
    return [
        replace(
            example,
            shape=tuple(model[space.term(each)] for each in layout.shape),
            strides=tuple(model[space.term(each)] for each in layout.strides),
        )
        for example, layout in zip(space.inputs, space.layouts, strict=True)
    ]


def counterexample(
    tracer: Tracer,
    space: ShapeSpace,
    model: Model,
    contents: Contents,
    random: Collection[int] = (),
) -> Counterexample:
    """A tensor of integers has its `contents`, or else zeros, unless it is among the `random`."""
    inputs, values, sources = inputs_at(space, model), space.values(model), []
    for number, each in enumerate(inputs):
        offset = values.get(each.name + OFFSET_SUFFIX, 0) % (
            ALIGNMENT_BYTES // (each.item_bytes or 1)
        )
        sources.append(_source(each, offset, contents.get(number), is_random=number in random))
    return Counterexample({it.name: it.shape for it in inputs if it.dtype}, tracer.source(sources))


def _source(example: Input, offset: int, values: NDArray[Any] | None, *, is_random: bool) -> str:
    """Write an expression that makes this input. `values` are its storage's."""
    if example.dtype is None:
        return str(example.shape[0])
    shape, strides, dtype = example.shape, example.strides, example.dtype
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    is_plain = not offset and strides == tuple(
        math.prod(shape[at + 1 :]) for at in range(len(shape))
    )
    size = shape if is_plain else (offset + extent,)
    options = _PLACE if dtype == "float32" else f"dtype=torch.{dtype}, {_PLACE}"
    if values is not None:
        text = _listed(np.pad(values, (offset, 0)).astype(dtype).reshape(size), options)
    elif "float" not in dtype and "complex" not in dtype:
        high = 2 if dtype == "bool" else 100
        is_random = is_random and extent <= MAX_FILLED
        text = (
            f"torch.randint({high}, {size}, {options})"
            if is_random
            else f"torch.zeros({size}, {options})"
        )
    elif extent > MAX_FILLED:
        text = f"torch.empty({size}, {options})"
    elif dtype.startswith("float8"):
        text = f"torch.randn({size}, {_PLACE}).to(torch.{dtype})"
    else:
        text = f"torch.randn({size}, {options})"
    text += "" if is_plain else f".as_strided({shape}, {strides}{f', {offset}' * bool(offset)})"
    return text + ".requires_grad_()" * example.requires_grad


def _listed(values: NDArray[Any], options: str) -> str:
    """Write many values as a constant or a range, with the exceptions put in."""
    if values.size <= _MAX_PRINTED:
        return f"torch.tensor({values.tolist()}, {options})"
    flat = values.ravel().astype(np.int64)
    usual, first = int(np.median(flat)), int(np.median(flat - np.arange(flat.size)))
    shaped = f".view({values.shape})" * (values.ndim > 1)
    bases = {
        f"torch.full({values.shape}, {usual}, {options})": usual,
        f"torch.arange({first}, {first + flat.size}, {options}){shaped}": first
        + np.arange(flat.size),
    }
    text, where = min(
        ((it, np.flatnonzero(flat != base)) for it, base in bases.items()),
        key=lambda it: len(it[1]),
    )
    if len(where):
        text += f".put_(torch.tensor({where.tolist()}, {_PLACE}),"
        text += f" torch.tensor({flat[where].tolist()}, {options}))"
    return text
