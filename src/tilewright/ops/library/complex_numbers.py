"""The operators on complex numbers, which are pairs of their real and imaginary parts.

The inverse functions follow Kahan's "Branch cuts for complex elementary functions", so the sign of
a zero picks the side of a cut.
"""

import math

import torch
import triton.language as tl
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.aten import on_complex
from tilewright.ops.formats import Pair, cast_complex, complex_of, is_nonzero
from tilewright.ops.formula import Promotion, jit
from tilewright.ops.library import activations, arithmetic, functions, logic, rounding
from tilewright.ops.library.common import INFINITY, divide

__all__ = ["activations", "arithmetic", "logic"]  # Their operators must exist first.

_PI = tl.constexpr(math.pi)


@jit
def _scaled(z: Pair, factor: tensor) -> Pair:
    return z[0] * factor, z[1] * factor


@jit
def _plus(z: Pair, w: Pair) -> Pair:
    return z[0] + w[0], z[1] + w[1]


@jit
def _one_plus(z: Pair) -> Pair:
    return 1 + z[0], z[1]


@jit
def _times_i(z: Pair) -> Pair:
    return z[1] * -1.0, z[0]


@jit
def _over_i(z: Pair) -> Pair:
    return z[1], z[0] * -1.0


@on_complex()
def where(condition: tensor, z: Pair, other: Pair) -> Pair:
    return tl.where(condition, z[0], other[0]), tl.where(condition, z[1], other[1])


@on_complex()
def neg(z: Pair) -> Pair:
    return _scaled(z, -1.0)


@on_complex()
def conj_physical(z: Pair) -> Pair:
    return z[0], z[1] * -1.0


@on_complex(promotion=Promotion.COMPLEX_TO_FLOAT)
def abs(z: Pair) -> tensor:
    return libdevice.hypot(z[0], z[1])


@on_complex(promotion=Promotion.COMPLEX_TO_FLOAT, contiguous=True)
def angle(z: Pair) -> tensor:
    return libdevice.atan2(z[1], z[0])


@on_complex()
def sgn(z: Pair) -> Pair:
    size = tl.where(is_nonzero(z), abs(z), 1)
    return divide(z[0], size), divide(z[1], size)


@on_complex()
def mul(z: Pair, other: Pair) -> Pair:
    return z[0] * other[0] - z[1] * other[1], z[0] * other[1] + z[1] * other[0]


@on_complex()
def div(z: Pair, other: Pair, rounding_mode: tl.constexpr = None) -> Pair:
    """Smith's method, which squares nothing that could overflow."""
    is_steep = tl.abs(other[0]) < tl.abs(other[1])
    a, b = where(is_steep, _over_i(z), z)
    c, d = where(is_steep, _over_i(other), other)
    ratio = tl.where(c == 0, 0, divide(d, c))
    size = tl.where(c == 0, 0, c + d * ratio)
    return divide(a + b * ratio, size), divide(b - a * ratio, size)


@on_complex()
def reciprocal(z: Pair) -> Pair:
    return div(complex_of(tl.zeros_like(z[0]) + 1), z)


@on_complex()
def add(z: Pair, other: Pair, alpha: Pair) -> Pair:
    return _plus(z, mul(alpha, other))


@on_complex()
def sub(z: Pair, other: Pair, alpha: Pair) -> Pair:
    return add(z, other, neg(alpha))


@on_complex()
def rsub(z: Pair, other: Pair, alpha: Pair) -> Pair:
    return sub(other, z, alpha)


@on_complex()
def addcmul(z: Pair, tensor1: Pair, tensor2: Pair, value: Pair) -> Pair:
    return add(z, mul(tensor1, tensor2), value)


@on_complex()
def addcdiv(z: Pair, tensor1: Pair, tensor2: Pair, value: Pair) -> Pair:
    return _plus(z, div(mul(value, tensor1), tensor2))


@on_complex()
def lerp(z: Pair, end: Pair, weight: Pair) -> Pair:
    span = _plus(end, neg(z))
    return where(abs(weight) < 0.5, add(z, span, weight), sub(end, span, _one_plus(neg(weight))))


@on_complex()
def sqrt(z: Pair) -> Pair:
    larger = functions.sqrt(0.5 * abs(z) + 0.5 * tl.abs(z[0]))
    larger = tl.where(tl.abs(z[1]) == INFINITY, INFINITY, larger)
    smaller = tl.where(larger == 0, 0, divide(tl.abs(z[1]), 2 * larger))
    smaller = tl.where(tl.abs(z[1]) == INFINITY, INFINITY, smaller)
    real, imaginary = where(z[0] < 0, (smaller, larger), (larger, smaller))
    return real, libdevice.copysign(imaginary, z[1])


@on_complex()
def rsqrt(z: Pair) -> Pair:
    return reciprocal(sqrt(z))


@jit
def _product(size: tensor, factor: tensor) -> tensor:
    """A part that is exactly zero stays so when the other overflows."""
    return tl.where(factor == 0, factor, size * factor)


@on_complex()
def exp(z: Pair) -> Pair:
    root = libdevice.exp(0.5 * z[0])  # A part may be finite although the size is not.
    real, imaginary = root * libdevice.cos(z[1]), _product(root, libdevice.sin(z[1]))
    return real * root, _product(root, imaginary)


@on_complex()
def exp2(z: Pair) -> Pair:
    size, turn = libdevice.exp2(z[0]), z[1] * 0.6931471805599453
    return size * libdevice.cos(turn), _product(size, libdevice.sin(turn))


@on_complex()
def expm1(z: Pair) -> Pair:
    half = libdevice.sin(0.5 * z[1])
    return libdevice.expm1(z[0]) * libdevice.cos(z[1]) - 2 * half * half, exp(z)[1]


@on_complex()
def log(z: Pair) -> Pair:
    return libdevice.log(abs(z)), angle(z)


@on_complex()
def log2(z: Pair) -> Pair:
    return _scaled(log(z), 1.4426950408889634)


@on_complex()
def log10(z: Pair) -> Pair:
    return _scaled(log(z), 0.4342944819032518)


@on_complex()
def log1p(z: Pair) -> Pair:
    real, imaginary = log(_one_plus(z))
    near = 0.5 * libdevice.log1p(z[0] * (2 + z[0]) + z[1] * z[1])
    return tl.where(abs(z) < 0.5, near, real), imaginary


@on_complex(needs=(torch.float64,))
def pow(z: Pair, exponent: Pair) -> Pair:
    """The error of the logarithm grows with the exponent, so it is taken in float64."""
    base, power = cast_complex(z, tl.float64), cast_complex(exponent, tl.float64)
    result = exp(mul(power, log(base)))
    result = where(is_nonzero(z) | ~(exponent[0] > 0), result, (0.0, 0.0))
    if len(exponent[0].shape) == 0:  # In PyTorch, 0 ** 0 is 1 only if the exponent is a number.
        result = where(is_nonzero(exponent), result, (1.0, 0.0))
    return result


@on_complex(needs=(torch.float64,))
def ldexp(z: Pair, other: Pair) -> Pair:
    return mul(z, exp2(cast_complex(other, tl.float64)))


@on_complex()
def logaddexp(z: Pair, other: Pair) -> Pair:
    is_less = z[0] < other[0]
    high, low = where(is_less, other, z), where(is_less, z, other)
    return _plus(high, log1p(exp(_plus(low, neg(high)))))


@on_complex()
def sinh(z: Pair) -> Pair:
    real = libdevice.sinh(z[0]) * libdevice.cos(z[1])
    return real, _product(libdevice.cosh(z[0]), libdevice.sin(z[1]))


@on_complex()
def cosh(z: Pair) -> Pair:
    real = libdevice.cosh(z[0]) * libdevice.cos(z[1])
    return real, _product(libdevice.sinh(z[0]), libdevice.sin(z[1]))


@on_complex()
def tanh(z: Pair) -> Pair:
    slope, height = libdevice.tan(z[1]), libdevice.sinh(z[0])
    secant = 1 + slope * slope
    size = 1 + secant * height * height
    near = divide(secant * libdevice.cosh(z[0]) * height, size), divide(slope, size)
    far = libdevice.tanh(z[0]), divide(4 * slope, secant) * libdevice.exp(-2 * tl.abs(z[0]))
    return where(tl.abs(z[0]) < 20, near, far)


@on_complex()
def sin(z: Pair) -> Pair:
    return _over_i(sinh(_times_i(z)))


@on_complex()
def cos(z: Pair) -> Pair:
    return cosh(_times_i(z))


@on_complex()
def tan(z: Pair) -> Pair:
    return _over_i(tanh(_times_i(z)))


@on_complex()
def asin(z: Pair) -> Pair:
    a, b = sqrt(_one_plus(neg(z)))
    c, d = sqrt(_one_plus(z))
    return libdevice.atan2(z[0], a * c - b * d), libdevice.asinh(a * d - b * c)


@on_complex()
def acos(z: Pair) -> Pair:
    a, b = sqrt(_one_plus(neg(z)))
    c, d = sqrt(_one_plus(z))
    return 2 * libdevice.atan2(a, c), libdevice.asinh(c * b - d * a)


@on_complex()
def asinh(z: Pair) -> Pair:
    return _over_i(asin(_times_i(z)))


@on_complex()
def acosh(z: Pair) -> Pair:
    real, imaginary = acos(z)
    return tl.abs(imaginary), libdevice.copysign(real, z[1])


@on_complex()
def atanh(z: Pair) -> Pair:
    return _scaled(_plus(log1p(z), neg(log1p(neg(z)))), 0.5)


@on_complex()
def atan(z: Pair) -> Pair:
    return _over_i(atanh(_times_i(z)))


@on_complex()
def sinc(z: Pair) -> Pair:
    turn = _scaled(z, _PI)
    return where(is_nonzero(z), div(sin(turn), turn), (1.0, 0.0))


@on_complex()
def sigmoid(z: Pair) -> Pair:
    return reciprocal(_one_plus(exp(neg(z))))


@on_complex()
def silu(z: Pair) -> Pair:
    return div(z, _one_plus(exp(neg(z))))


@on_complex()
def sigmoid_backward(grad_output: Pair, output: Pair) -> Pair:
    return mul(grad_output, conj_physical(mul(_one_plus(neg(output)), output)))


@on_complex()
def tanh_backward(grad_output: Pair, output: Pair) -> Pair:
    return mul(grad_output, conj_physical(_one_plus(neg(mul(output, output)))))


@on_complex()
def nan_to_num(z: Pair, nan: Pair, posinf: Pair, neginf: Pair) -> Pair:
    stand_in = None if nan is None else nan[0]
    highest, lowest = None if posinf is None else posinf[0], None if neginf is None else neginf[0]
    real = rounding.nan_to_num(z[0], stand_in, highest, lowest)
    return real, rounding.nan_to_num(z[1], stand_in, highest, lowest)


@on_complex()
def eq(z: Pair, other: Pair) -> tensor:
    return (z[0] == other[0]) & (z[1] == other[1])


@on_complex()
def ne(z: Pair, other: Pair) -> tensor:
    return ~eq(z, other)


@on_complex()
def isnan(z: Pair) -> tensor:
    return ne(z, z)


@on_complex()
def isinf(z: Pair) -> tensor:
    return (tl.abs(z[0]) == INFINITY) | (tl.abs(z[1]) == INFINITY)


@on_complex()
def logical_not(z: Pair) -> tensor:
    return ~is_nonzero(z)


@on_complex()
def logical_and(z: Pair, other: Pair) -> tensor:
    return is_nonzero(z) & is_nonzero(other)


@on_complex()
def logical_or(z: Pair, other: Pair) -> tensor:
    return is_nonzero(z) | is_nonzero(other)


@on_complex()
def logical_xor(z: Pair, other: Pair) -> tensor:
    return is_nonzero(z) ^ is_nonzero(other)
