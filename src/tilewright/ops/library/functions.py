"""Roots, exponentials, logarithms, and trigonometric and special functions."""

import math

import triton.language as tl
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.aten import aten
from tilewright.ops.dtypes import ALL, FLOATS
from tilewright.ops.formula import Promotion
from tilewright.ops.library.common import INFINITY, divide

_PI = tl.constexpr(math.pi)
_LOG2_E = tl.constexpr(math.log2(math.e))

real_function = aten(ALL, Promotion.INT_TO_FLOAT)


@real_function
def sqrt(x: tensor) -> tensor:
    return tl.sqrt_rn(x) if x.dtype.is_fp32() else libdevice.sqrt(x)


@real_function
def rsqrt(x: tensor) -> tensor:
    return libdevice.rsqrt(x)


@real_function
def exp(x: tensor) -> tensor:
    return libdevice.exp(x)


@real_function
def exp2(x: tensor) -> tensor:
    return libdevice.exp2(x)


@real_function
def expm1(x: tensor) -> tensor:
    return libdevice.expm1(x)


@real_function
def log(x: tensor) -> tensor:
    return libdevice.log(x)


@real_function
def log2(x: tensor) -> tensor:
    return libdevice.log2(x)


@real_function
def log10(x: tensor) -> tensor:
    return libdevice.log10(x)


@real_function
def log1p(x: tensor) -> tensor:
    return libdevice.log1p(x)


@real_function
def sin(x: tensor) -> tensor:
    return libdevice.sin(x)


@real_function
def cos(x: tensor) -> tensor:
    return libdevice.cos(x)


@real_function
def tan(x: tensor) -> tensor:
    return libdevice.tan(x)


@real_function
def asin(x: tensor) -> tensor:
    return libdevice.asin(x)


@real_function
def acos(x: tensor) -> tensor:
    return libdevice.acos(x)


@real_function
def atan(x: tensor) -> tensor:
    return libdevice.atan(x)


@real_function
def sinh(x: tensor) -> tensor:
    return libdevice.sinh(x)


@real_function
def cosh(x: tensor) -> tensor:
    return libdevice.cosh(x)


@real_function
def tanh(x: tensor) -> tensor:
    return libdevice.tanh(x)


@real_function
def asinh(x: tensor) -> tensor:
    return libdevice.asinh(x)


@real_function
def acosh(x: tensor) -> tensor:
    return libdevice.acosh(x)


@real_function
def atanh(x: tensor) -> tensor:
    return libdevice.atanh(x)


@real_function
def erf(x: tensor) -> tensor:
    return libdevice.erf(x)


@real_function
def erfc(x: tensor) -> tensor:
    return libdevice.erfc(x)


@real_function
def erfinv(x: tensor) -> tensor:
    return libdevice.erfinv(x)


@real_function
def lgamma(x: tensor) -> tensor:
    return libdevice.lgamma(x)


@real_function
def i0(x: tensor) -> tensor:
    return libdevice.cyl_bessel_i0(x) + (x - x)  # PyTorch's is NaN at infinity.


@real_function
def sinc(x: tensor) -> tensor:
    return tl.where(x == 0, 1.0, divide(libdevice.sin(x * _PI), x * _PI))


@real_function
def sigmoid(x: tensor) -> tensor:
    return 1.0 / (1.0 + libdevice.exp(-x))


@aten(ALL, Promotion.INT_TO_FLOAT, unless=lambda x, eps: eps is not None and eps < 0)
def logit(x: tensor, eps: tensor = None) -> tensor:
    if eps is not None:
        x = tl.where(x < eps, eps, tl.where(x > 1 - eps, 1 - eps, x))
    return libdevice.log(divide(x, 1 - x))


@aten(FLOATS, mixed_dtypes=False, unless=lambda grad, x, eps: eps is not None and eps < 0)
def logit_backward(grad_output: tensor, x: tensor, eps: tensor = None) -> tensor:
    slope = divide(grad_output, x * (1 - x))
    if eps is None:
        result = tl.where((x < 0) | (x > 1), float("nan"), slope)
    else:
        result = tl.where((x < eps) | (x > 1 - eps), 0, slope)
    return result


@real_function
def deg2rad(x: tensor) -> tensor:
    return x * (_PI / 180)


@real_function
def rad2deg(x: tensor) -> tensor:
    return x * (180 / _PI)


@real_function
def atan2(x: tensor, other: tensor) -> tensor:
    return libdevice.atan2(x, other)


@real_function
def xlogy(x: tensor, other: tensor) -> tensor:
    return tl.where((x == 0) & (other == other), 0.0, x * libdevice.log(other))


@real_function
def special_xlog1py(x: tensor, other: tensor) -> tensor:
    return tl.where((x == 0) & (other == other), 0.0, x * libdevice.log1p(other))


@real_function
def angle(x: tensor) -> tensor:
    return tl.where(x != x, x, (x < 0).to(x.dtype) * _PI)


@aten(FLOATS)
def hypot(x: tensor, other: tensor) -> tensor:
    return libdevice.hypot(x, other)


@aten(FLOATS)
def logaddexp(x: tensor, other: tensor) -> tensor:
    total = tl.maximum(x, other) + libdevice.log1p(libdevice.exp(-tl.abs(x - other)))
    return tl.where((x == other) & (tl.abs(x) == INFINITY), x, total)


@aten(FLOATS)
def logaddexp2(x: tensor, other: tensor) -> tensor:
    total = tl.maximum(x, other) + libdevice.log1p(libdevice.exp2(-tl.abs(x - other))) * _LOG2_E
    return tl.where((x == other) & (tl.abs(x) == INFINITY), x, total)
