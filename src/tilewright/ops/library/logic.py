"""Comparisons, tests, logic and bits."""

import torch
import triton.language as tl
from triton.language import tensor

from tilewright.ops.aten import aten
from tilewright.ops.dtypes import ALL, FLOAT8, INTEGERS, INTEGRAL
from tilewright.ops.formula import Promotion
from tilewright.ops.library.common import INFINITY, bits, dtype_of

_predicate = aten(ALL, Promotion.ALWAYS_BOOL)
_float8_predicate = aten(ALL | FLOAT8, Promotion.ALWAYS_BOOL)


@_float8_predicate
def eq(x: tensor, other: tensor) -> tensor:
    return x == other


@_float8_predicate
def ne(x: tensor, other: tensor) -> tensor:
    return x != other


@_predicate
def lt(x: tensor, other: tensor) -> tensor:
    return x < other


@_predicate
def le(x: tensor, other: tensor) -> tensor:
    return x <= other


@_predicate
def gt(x: tensor, other: tensor) -> tensor:
    return x > other


@_predicate
def ge(x: tensor, other: tensor) -> tensor:
    return x >= other


@_float8_predicate
def isnan(x: tensor) -> tensor:
    return x != x


@_predicate
def isinf(x: tensor) -> tensor:
    return tl.abs(x) == INFINITY


@_predicate
def isposinf(x: tensor) -> tensor:
    return x == INFINITY


@_predicate
def isneginf(x: tensor) -> tensor:
    return x == -INFINITY


@_predicate
def signbit(x: tensor) -> tensor:
    return (bits(x) if x.dtype.is_floating() else x) < 0


@aten(ALL, Promotion.ALWAYS_BOOL, mixed_dtypes=True)
def logical_not(x: tensor) -> tensor:
    return x == 0


@_predicate
def logical_and(x: tensor, other: tensor) -> tensor:
    return (x != 0) & (other != 0)


@_predicate
def logical_or(x: tensor, other: tensor) -> tensor:
    return (x != 0) | (other != 0)


@_predicate
def logical_xor(x: tensor, other: tensor) -> tensor:
    return (x != 0) ^ (other != 0)


@aten(
    ALL | FLOAT8,
    Promotion.NO_OPMATH,
    operands=(1, 2),
    mixed_dtypes=False,
    unless=lambda condition, x, other: dtype_of(condition) is not torch.bool,
)
def where(condition: tensor, x: tensor, other: tensor) -> tensor:
    return tl.where(condition, x, other)


@aten(INTEGRAL)
def bitwise_not(x: tensor) -> tensor:
    return x == 0 if x.dtype.is_bool() else ~x


@aten(INTEGRAL)
def bitwise_and(x: tensor, other: tensor) -> tensor:
    return x & other


@aten(INTEGRAL)
def bitwise_or(x: tensor, other: tensor) -> tensor:
    return x | other


@aten(INTEGRAL)
def bitwise_xor(x: tensor, other: tensor) -> tensor:
    return x ^ other


@aten(INTEGERS, also=("__lshift__",))
def bitwise_left_shift(x: tensor, other: tensor) -> tensor:
    fits = (other >= 0) & (other < x.dtype.primitive_bitwidth)
    return tl.where(fits, x << tl.where(fits, other, 0), 0)


@aten(INTEGERS, also=("__rshift__",))
def bitwise_right_shift(x: tensor, other: tensor) -> tensor:
    fits = (other >= 0) & (other < x.dtype.primitive_bitwidth)
    return tl.where(fits, x >> tl.where(fits, other, 0), -(x < 0).to(x.dtype))
