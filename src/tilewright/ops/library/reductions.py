"""Reductions and scans."""

import math
import warnings
from collections.abc import Callable, Collection
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.composed import Call, composed, require, row
from tilewright.ops.dispatch import exists
from tilewright.ops.dtypes import ALL, FLOATS, INTEGRAL, NUMBERS
from tilewright.ops.formula import Formula, jit
from tilewright.ops.library.common import INFINITY, divide, larger, smaller
from tilewright.ops.library.functions import sqrt
from tilewright.ops.rows.plan import axes

Decorator = Callable[[Callable[..., Any]], Formula]


def _accumulation(takes: Collection[torch.dtype], *, scans: bool = False) -> Decorator:
    """Add an operator that computes in `dtype`, which is int64 by default for integers."""

    def decorate(function: Callable[..., Any]) -> Formula:
        formula = row(function)

        def reduce(
            call: Call, x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
        ) -> Any:
            call.check(x, ALL)
            require((dtype or x.dtype) in takes, f"it does not take {dtype or x.dtype}")
            dtype = dtype or (torch.int64 if x.dtype in INTEGRAL else x.dtype)
            return call.rows(formula, x, dim=dim, keepdim=keepdim, results=[dtype], first_as=dtype)

        def scan(call: Call, x: Tensor, dim: int, *, dtype: Any = None) -> Any:
            require(type(dim) is int and dtype is not torch.bool, "it takes one axis, and no bools")
            return reduce(call, x, dim, dtype=dtype)

        composed(formula, name=function.__name__, out=True, in_place=scans)(
            scan if scans else reduce
        )
        return formula

    return decorate


def _reduction(
    takes: Collection[torch.dtype],
    result: Callable[[torch.dtype], torch.dtype] = lambda dtype: dtype,
    *,
    unless: Callable[[Any], bool] = lambda dim: False,
    in_result_dtype: bool = False,
) -> Decorator:
    """Add an operator of `x`, `dim` and `keepdim`. A call is rejected if `unless(dim)`."""

    def decorate(function: Callable[..., Any]) -> Formula:
        formula = row(function)

        @composed(formula, name=function.__name__, out=True)
        def reduce(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
            call.check(x, takes)
            require(not unless(dim), f"dim={dim} is a special case")
            dtype = result(x.dtype)
            first_as = dtype if in_result_dtype else None
            return call.rows(
                formula, x, dim=dim, keepdim=keepdim, results=[dtype], first_as=first_as
            )

        return formula

    return decorate


@jit
def _multiply(a: tensor, b: tensor) -> tensor:
    return a * b


@_accumulation(ALL)
def sum(x: tensor) -> tensor:
    return tl.sum(x)


@_accumulation(FLOATS)
def mean(x: tensor) -> tensor:
    return divide(tl.sum(x), x.shape[0].to(x.dtype))


@_accumulation(ALL)
def prod(x: tensor) -> tensor:
    return tl.reduce(x, 0, _multiply)


@_accumulation(ALL, scans=True)
def cumsum(x: tensor) -> tensor:
    return tl.cumsum(x)


@_accumulation(ALL, scans=True)
def cumprod(x: tensor) -> tensor:
    return tl.cumprod(x)


@_reduction(ALL)
def amax(x: tensor) -> tensor:
    return tl.reduce(x, 0, larger)


@_reduction(ALL)
def amin(x: tensor) -> tensor:
    return tl.reduce(x, 0, smaller)


_position = _reduction(
    NUMBERS, lambda dtype: torch.int64, unless=lambda dim: isinstance(dim, list | tuple)
)


@_position
def argmax(x: tensor) -> tensor:
    return tl.argmax(x, 0)


@_position
def argmin(x: tensor) -> tensor:
    return tl.argmin(x, 0)


_truth = _reduction(
    ALL,
    lambda dtype: dtype if dtype is torch.uint8 else torch.bool,
    unless=lambda dim: dim in ([], ()),
)


@_truth
def any(x: tensor) -> tensor:
    return tl.max((x != 0).to(tl.int32))


@_truth
def all(x: tensor) -> tensor:
    return tl.min((x != 0).to(tl.int32))


@_reduction(
    ALL,
    lambda dtype: torch.get_default_dtype() if dtype in INTEGRAL else dtype,
    unless=lambda dim: dim in (None, [], ()),
    in_result_dtype=True,
)
def logsumexp(x: tensor) -> tensor:
    top = tl.reduce(x, 0, larger)
    return tl.where(tl.abs(top) == INFINITY, top, top + libdevice.log(tl.sum(tl.exp(x - top))))


@row
def _max(x: tensor) -> Any:
    return tl.max(x, 0, return_indices=True)


@row
def _min(x: tensor) -> Any:
    return tl.min(x, 0, return_indices=True)


def _extreme(
    call: Call, of_all: Formula, of_rows: Formula, x: Tensor, dim: Any, keepdim: bool
) -> Any:
    call.check(x, ALL)
    if dim is None:
        return call.rows(of_all, x, dim=None, results=[x.dtype])
    require(type(dim) is int, "it takes one axis")
    return call.rows(of_rows, x, dim=dim, keepdim=keepdim, results=[x.dtype, torch.int64])


@composed(_max)
def max(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return _extreme(call, amax, _max, x, dim, keepdim)


@composed(_min)
def min(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return _extreme(call, amin, _min, x, dim, keepdim)


@jit
def _variance(x: tensor, correction: tensor) -> tensor:
    count = x.shape[0].to(x.dtype)
    centered = x - divide(tl.sum(x), count)
    return divide(tl.sum(centered * centered), count - correction)


def _spread(function: Callable[..., Any]) -> Formula:
    formula = row(function)

    @composed(formula, name=function.__name__, out=True)
    def reduce(
        call: Call, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
    ) -> Any:
        call.check(x, FLOATS)
        correction = 1 if correction is None else correction
        count = math.prod(x.shape[axis] for axis in axes(dim, x.dim()))
        if 0 < count <= correction:
            correction, call.schedule.repeatable = count, False
            warnings.warn(f"{function.__name__}(): degrees of freedom is <= 0", stacklevel=1)
        return call.rows(formula, x, float(correction), dim=dim, keepdim=keepdim, results=[x.dtype])

    return formula


@_spread
def var(x: tensor, correction: tensor) -> tensor:
    return _variance(x, correction)


@_spread
def std(x: tensor, correction: tensor) -> tensor:
    return sqrt(_variance(x, correction))


@jit
def _sum_of_powers(x: tensor, ord: tl.constexpr) -> tensor:
    if ord == 2:
        return tl.sum(x * x)
    if ord == 1:
        return tl.sum(tl.abs(x))
    return tl.sum(libdevice.pow(tl.abs(x), tl.full([], ord, x.dtype)))


@row
def _powsum(x: tensor, ord: tl.constexpr) -> tensor:
    return _sum_of_powers(x, ord)


@row
def _vector_norm(x: tensor, ord: tl.constexpr) -> tensor:
    if ord == 0:
        return tl.sum(x != 0)
    if ord in (INFINITY, -INFINITY):
        return tl.reduce(tl.abs(x), 0, larger if ord > 0 else smaller)
    total = _sum_of_powers(x, ord)
    if ord == 1:
        return total
    return sqrt(total) if ord == 2 else libdevice.pow(total, tl.full([], 1 / ord, x.dtype))


def _add_norm(name: str, formula: Formula, *, out: bool) -> None:
    @composed(formula, name=name, out=out)
    def reduce(
        call: Call,
        x: Tensor,
        ord: Any = 2,
        dim: Any = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
    ) -> Any:
        call.check(x, FLOATS)
        dtype = dtype or x.dtype
        require(dtype in FLOATS and torch.promote_types(x.dtype, dtype) is dtype, "it would narrow")
        require(type(ord) in (int, float) and ord == ord, "the order is not a number")
        return call.rows(
            formula, x, float(ord), dim=dim, keepdim=keepdim, results=[dtype], first_as=dtype
        )


_add_norm("linalg_vector_norm", _vector_norm, out=True)
if exists("linalg__powsum"):  # Older releases lack it. DTensor clips gradients with it.
    _add_norm("linalg__powsum", _powsum, out=False)


@row
def _equal(x: tensor, other: tensor) -> tensor:
    return tl.min((x == other).to(tl.int32))


@composed(_equal, finish=lambda inputs, result: result.item())
def equal(call: Call, x: Tensor, other: Tensor) -> Any:
    call.check(x, ALL)
    call.check(other, [x.dtype])
    require(x.shape == other.shape, "its tensors differ in shape")
    return call.rows(_equal, x, other, dim=None, results=[torch.bool])
