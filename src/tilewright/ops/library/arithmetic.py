"""Sums, products, quotients and powers."""

from typing import Any

import torch
import triton.language as tl
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.aten import aten
from tilewright.ops.dtypes import ALL, FLOATS, INTEGERS, INTEGRAL, NUMBERS
from tilewright.ops.formula import Promotion, jit
from tilewright.ops.library.common import divide, dtype_of
from tilewright.ops.library.functions import rsqrt, sqrt


@aten(ALL, Promotion.INT_TO_FLOAT)
def reciprocal(x: tensor) -> tensor:
    return divide(1.0, x)


@aten(NUMBERS)
def neg(x: tensor) -> tensor:
    return x * -1.0 if x.dtype.is_floating() else -x  # Triton's -x is 0 - x, which is never -0.0.


@aten(NUMBERS)
def abs(x: tensor) -> tensor:
    return tl.abs(x)


@aten()
def add(x: tensor, other: tensor, alpha: tensor = 1) -> tensor:
    return x + alpha * other


def _has_bool(x: Any, other: Any, alpha: Any) -> bool:
    return torch.bool in (dtype_of(x), dtype_of(other))


@aten(NUMBERS, unless=_has_bool)
def sub(x: tensor, other: tensor, alpha: tensor = 1) -> tensor:
    return x - alpha * other


@aten(NUMBERS, unless=_has_bool)
def rsub(x: tensor, other: tensor, alpha: tensor = 1) -> tensor:
    return other - alpha * x


@aten()
def mul(x: tensor, other: tensor) -> tensor:
    return x * other


@aten(NUMBERS)
def fmod(x: tensor, other: tensor) -> tensor:
    return libdevice.fmod(x, other) if x.dtype.is_floating() else x % other


@aten(NUMBERS)
def remainder(x: tensor, other: tensor) -> tensor:
    rest = fmod(x, other)
    return tl.where((rest != 0) & ((rest < 0) != (other < 0)), rest + other, rest)


@aten(NUMBERS)
def floor_divide(x: tensor, other: tensor) -> tensor:
    rest = fmod(x, other)
    borrow = ((rest != 0) & ((rest < 0) != (other < 0))).to(x.dtype)
    if x.dtype.is_floating():
        # As in Python: x - rest is a multiple of `other`, so this is an integer up to rounding.
        whole, plain = libdevice.nearbyint(divide(x - rest, other) - borrow), divide(x, other)
        result = tl.where(other == 0, plain, libdevice.copysign(whole, plain))
    else:
        result = x // other - borrow
    return result


def _promotion_of_div(x: Any, other: Any, rounding_mode: str | None) -> Promotion:
    return Promotion.INT_TO_FLOAT if rounding_mode is None else Promotion.DEFAULT


def _cannot_round(x: Any, other: Any, rounding_mode: str | None) -> bool:
    both = dtype_of(x), dtype_of(other)
    is_unordered = both == (torch.bool, torch.bool) or any(each.is_complex for each in both)
    return rounding_mode is not None and (is_unordered or rounding_mode not in ("trunc", "floor"))


@aten(ALL, _promotion_of_div, unless=_cannot_round)
def div(x: tensor, other: tensor, rounding_mode: tl.constexpr = None) -> tensor:
    if rounding_mode is None:
        result = divide(x, other)
    elif rounding_mode == "floor":
        result = floor_divide(x, other)
    else:
        result = libdevice.trunc(divide(x, other)) if x.dtype.is_floating() else x // other
    return result


@jit
def _integer_power(x: tensor, exponent: tensor) -> tensor:
    square, rest = tl.broadcast(x, exponent)
    power = tl.full(square.shape, 1, x.dtype)
    for _ in range(x.dtype.primitive_bitwidth):
        power = tl.where((rest & 1) != 0, power * square, power)
        square, rest = square * square, rest >> 1
    return tl.where((exponent < 0) & (tl.abs(x) != 1), 0, power)


@jit
def _power_by_number(x: tensor, exponent: tensor) -> tensor:
    """The exponent is a scalar, so no warp diverges. Common exponents avoid the slow `pow`."""
    if exponent == 2:
        power = x * x
    elif exponent == 1:  # As in the gradient of a square.
        power = x
    elif exponent == -1:
        power = divide(tl.full([], 1, x.dtype), x)
    elif exponent == 3:
        power = x * x * x
    elif exponent == 0.5:
        power = sqrt(x)
    elif exponent == -0.5:
        power = rsqrt(x)
    else:
        power = libdevice.pow(x, exponent)
    return power


def _is_negative_integer_power(x: Any, exponent: Any) -> bool:
    return isinstance(exponent, int) and exponent < 0 and dtype_of(x) in INTEGRAL


@aten(NUMBERS, unless=_is_negative_integer_power)
def pow(x: tensor, exponent: tensor) -> tensor:
    if not x.dtype.is_floating():
        power = _integer_power(x, exponent)
    elif len(exponent.shape) == 0:
        power = _power_by_number(x, exponent)
    else:
        power = libdevice.pow(x, exponent)
    return power


@aten(FLOATS, mixed_dtypes=False)
def lerp(x: tensor, end: tensor, weight: tensor) -> tensor:
    span = end - x
    return tl.where(tl.abs(weight) < 0.5, x + weight * span, end - span * (1 - weight))


@aten(NUMBERS)
def addcmul(x: tensor, tensor1: tensor, tensor2: tensor, value: tensor = 1) -> tensor:
    return x + value * (tensor1 * tensor2)


def _divides_integers(x: Any, tensor1: Any, tensor2: Any, value: Any) -> bool:
    return {dtype_of(tensor1), dtype_of(tensor2)} <= INTEGRAL


@aten(FLOATS, unless=_divides_integers)
def addcdiv(x: tensor, tensor1: tensor, tensor2: tensor, value: tensor = 1) -> tensor:
    return x + value * divide(tensor1, tensor2)


@aten(ALL, also=("_conj_physical",))
def conj_physical(x: tensor) -> tensor:
    return x


@aten(INTEGERS)
def gcd(x: tensor, other: tensor) -> tensor:
    a, b = tl.broadcast(tl.abs(x), tl.abs(other))
    while tl.max(tl.ravel((b != 0).to(tl.int32))) > 0:
        a, b = tl.where(b != 0, b, a), tl.where(b != 0, a % tl.where(b != 0, b, 1), 0)
    return a


@aten(INTEGERS)
def lcm(x: tensor, other: tensor) -> tensor:
    common = gcd(x, other)
    factor = x // tl.where(common == 0, 1, common)
    return tl.abs(
        factor.to(tl.int32) * other if x.dtype.primitive_bitwidth < 32 else factor * other
    )


@aten(ALL, Promotion.INT_TO_FLOAT)
def ldexp(x: tensor, other: tensor) -> tensor:
    whole = libdevice.trunc(tl.minimum(tl.maximum(other, -4096), 4096))
    return libdevice.ldexp(x * libdevice.exp2(other - whole), whole.to(tl.int32))
