"""Helpers that several formulas share."""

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
def bits(x: tensor) -> tensor:
    return x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)
