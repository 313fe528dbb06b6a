"""Arithmetic on shapes and strides."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from tilewright.engine.simulator.errors import Rejected

Ints = tuple[int, ...]


def integers(values: Iterable[Any], what: str) -> Ints:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise Rejected(f"{what} must be made of integers, not {values!r}") from None


def dense_strides(shape: Sequence[int]) -> Ints:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def offset_range(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """Return the lowest and highest offset in a pattern, relative to its first element."""
    spans = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)


def infer_shape(shape: Ints, count: int) -> Ints:
    """Fill in a size of -1, and check that `shape` holds `count` elements."""
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        shape = tuple(count // known if size == -1 else size for size in shape)
    if math.prod(shape) != count or min(shape, default=0) < 0:
        raise Rejected(f"{count:,} elements cannot take the shape {list(shape)}")
    return shape


def reshape_strides(shape: Ints, strides: Ints, new_shape: Ints) -> Ints:
    """Return the strides that visit the same elements in the same order with another shape."""
    left = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    found: list[int] = []
    count, step = 1, 1  # What remains of the run of evenly spaced elements that is being divided.
    for wanted in reversed(new_shape):
        while left and (count % wanted or count == 1 < wanted):
            size, stride = left.pop()
            if count == 1:
                step = stride
            elif stride != count * step:
                raise Rejected(f"a view with gaps cannot be reshaped to {list(new_shape)}")
            count *= size
        found.append(step)
        count, step = count // wanted, step * wanted
    return tuple(reversed(found))
