"""Rounding, signs and bounds."""

import torch
import triton.language as tl
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.aten import aten
from tilewright.ops.dtypes import ALL, FLOATS, NUMBERS
from tilewright.ops.formula import Promotion
from tilewright.ops.library.common import INFINITY, bits, divide


@aten(NUMBERS)
def ceil(x: tensor) -> tensor:
    return libdevice.ceil(x) if x.dtype.is_floating() else x


@aten(NUMBERS)
def floor(x: tensor) -> tensor:
    return libdevice.floor(x) if x.dtype.is_floating() else x


@aten(NUMBERS)
def trunc(x: tensor) -> tensor:
    return libdevice.trunc(x) if x.dtype.is_floating() else x


@aten(NUMBERS)
def round(x: tensor) -> tensor:
    return libdevice.nearbyint(x) if x.dtype.is_floating() else x


@aten(
    FLOATS,
    also=("round",),
    unless=lambda x, decimals: type(decimals) is not int or not -30 < decimals < 30,
)
def _round_to(x: tensor, decimals: tl.constexpr) -> tensor:
    scale = tl.full([], 10.0 ** (decimals if decimals > 0 else -decimals), x.dtype)
    return round(divide(x, scale)) * scale if decimals < 0 else divide(round(x * scale), scale)


@aten(FLOATS)
def frac(x: tensor) -> tensor:
    return x - libdevice.trunc(x)


@aten()
def sign(x: tensor) -> tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@aten()
def sgn(x: tensor) -> tensor:
    return sign(x)


@aten(ALL, Promotion.INT_TO_FLOAT)
def copysign(x: tensor, other: tensor) -> tensor:
    return libdevice.copysign(x, other)


@aten(mixed_dtypes=False)
def heaviside(x: tensor, values: tensor) -> tensor:
    return tl.where(x == 0, values, (x > 0).to(x.dtype))


@aten(ALL, Promotion.NO_OPMATH)
def nan_to_num(
    x: tensor, nan: tensor = None, posinf: tensor = None, neginf: tensor = None
) -> tensor:
    result = x
    if x.dtype.is_floating():
        # The bit pattern just below an infinity's is the finite value of largest magnitude.
        extreme = (bits(x) - 1).to(x.dtype, bitcast=True)
        result = tl.where(x == INFINITY, extreme if posinf is None else posinf, result)
        result = tl.where(x == -INFINITY, extreme if neginf is None else neginf, result)
        result = tl.where(x != x, tl.zeros_like(x) if nan is None else nan, result)
    return result


@aten(FLOATS, Promotion.NO_OPMATH)
def nextafter(x: tensor, other: tensor) -> tensor:
    """Neighbouring floats of one sign have neighbouring bits."""
    moved = tl.where((x < other) == (x > 0), bits(x) + 1, bits(x) - 1)
    least = tl.where(other < 0, 1 - 2 ** (x.dtype.primitive_bitwidth - 1), 1).to(moved.dtype)
    moved = tl.where(x == 0, least, moved).to(x.dtype, bitcast=True)
    return tl.where((x == other) | (other != other), other, tl.where(x != x, x, moved))


@aten(FLOATS, further=(torch.int32,))
def frexp(x: tensor) -> tuple[tensor, tensor]:
    is_plain = (x != 0) & (tl.abs(x) < INFINITY)
    exponent = tl.where(is_plain, libdevice.ilogb(tl.where(is_plain, x, 1)) + 1, 0)
    return libdevice.ldexp(x, -exponent), exponent


@aten()
def maximum(x: tensor, other: tensor) -> tensor:
    return tl.maximum(x, other, propagate_nan=tl.PropagateNan.ALL)


@aten()
def minimum(x: tensor, other: tensor) -> tensor:
    return tl.minimum(x, other, propagate_nan=tl.PropagateNan.ALL)


@aten()
def fmax(x: tensor, other: tensor) -> tensor:
    return tl.maximum(x, other)


@aten()
def fmin(x: tensor, other: tensor) -> tensor:
    return tl.minimum(x, other)


@aten(NUMBERS, mixed_dtypes=False)
def clamp_min(x: tensor, min: tensor) -> tensor:
    return maximum(x, min)


@aten(NUMBERS, mixed_dtypes=False)
def clamp_max(x: tensor, max: tensor) -> tensor:
    return minimum(x, max)


@aten(NUMBERS, operands=(0, 1, 2), mixed_dtypes=False, unless=lambda x, lo, hi: lo is hi is None)
def clamp(x: tensor, min: tensor = None, max: tensor = None) -> tensor:
    raised = x if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)
