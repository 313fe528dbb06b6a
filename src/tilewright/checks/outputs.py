"""Compares two tensors element by element. The tolerance is the caller's to choose."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_CHUNK_ELEMENTS = 2**25


@dataclass(frozen=True, slots=True)
class OutputDifference:
    """How many elements differ, and the one with the largest error. A NaN counts as largest."""

    count: int
    index: tuple[int, ...]
    error: float


def compare(
    actual: Tensor,
    expected: Tensor,
    bound: float | Tensor | Callable[[Tensor], Tensor] = 0.0,
    *,
    equal_nan: bool = True,
    ignore: Tensor | None = None,
) -> OutputDifference | None:
    """Return how two tensors of one shape differ, or None if all their elements match.

    Equal elements match. So does a float whose error is at most `bound`, unless the expected value
    is infinite, and an integer whose error is less than `bound`. A NaN matches only a NaN, and only
    with `equal_nan`. Elements where `ignore` is true always match.

    The work is done in chunks, to limit memory. A callable `bound` is given each chunk of
    `expected`. Floats are widened to float32, or to float64 if either tensor has that type.
    """
    shape, count, worst = actual.shape, 0, (-1.0, 0, 0.0)
    wide = torch.float64 if torch.float64 in (actual.dtype, expected.dtype) else torch.float32
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    bound = bound.expand(shape).reshape(-1) if isinstance(bound, Tensor) else bound
    for start in range(0, len(actual), _CHUNK_ELEMENTS):
        chunk = slice(start, start + _CHUNK_ELEMENTS)
        got, wanted = actual[chunk], expected[chunk]
        if got.is_floating_point():
            got, wanted = got.to(wide), wanted.to(wide)
        limit = bound[chunk] if isinstance(bound, Tensor) else bound
        limit = limit(wanted) if callable(limit) else limit
        matches = got == wanted
        if got.is_floating_point():
            matches |= ((got - wanted).abs() <= limit) & wanted.isfinite()
            if equal_nan:
                matches |= got.isnan() & wanted.isnan()
        elif isinstance(limit, Tensor) or limit:
            matches |= _errors(got, wanted) < limit
        if ignore is not None:
            matches |= ignore.reshape(-1)[chunk]
        if len(wrong := (~matches).nonzero().flatten()):
            errors = _errors(got[wrong], wanted[wrong])
            ranks = errors.nan_to_num(math.inf)  # This also makes an infinite error finite.
            at = int(ranks.argmax())
            count += len(wrong)
            if (rank := float(ranks[at])) > worst[0]:
                worst = rank, start + int(wrong[at]), float(errors[at])
    _, position, error = worst
    if not count:
        return None
    return OutputDifference(count, tuple(map(int, np.unravel_index(position, shape))), error)


def _errors(got: Tensor, wanted: Tensor) -> Tensor:
    wide = torch.complex128 if got.is_complex() else torch.float64
    return (got.to(wide) - wanted.to(wide)).abs()
