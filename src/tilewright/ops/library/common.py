"""Helpers that several formulas share."""

from collections.abc import Callable
from typing import Any

import torch
import triton.language as tl
from triton.language import tensor

from tilewright.ops.formula import jit

INFINITY = tl.constexpr(float("inf"))


def dtype_of(value: Any) -> torch.dtype:
    return value.dtype if isinstance(value, torch.Tensor) else torch.result_type(value, value)


@jit
def divide(x: tensor, y: tensor) -> tensor:
    """Correctly rounded, which Triton's `/` is not for float32."""
    return tl.div_rn(x, y) if y.dtype.is_fp32() else x / y


@jit
def larger(a: tensor, b: tensor) -> tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def smaller(a: tensor, b: tensor) -> tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def bits(x: tensor) -> tensor:
    return x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)


def series(term: Callable[[int], float], count: int) -> tl.constexpr:
    """Return the first coefficients of a power series, as `polynomial` takes them."""
    return tl.constexpr(tuple(map(term, reversed(range(count)))))


@jit
def polynomial(x: tensor, coefficients: tl.constexpr) -> tensor:
    """The highest power comes first."""
    total = x * coefficients[0] + coefficients[1]
    for at in tl.static_range(2, len(coefficients)):
        total = total * x + coefficients[at]
    return total
