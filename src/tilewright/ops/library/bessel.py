"""Bessel and Airy functions."""

import math

import torch
import triton.language as tl
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.aten import aten
from tilewright.ops.dtypes import ALL
from tilewright.ops.formula import Promotion, jit
from tilewright.ops.library.common import INFINITY, divide, polynomial, series
from tilewright.ops.library.fitted import AIRY_COSINE, AIRY_DECAY, AIRY_SINE, K0_SCALED, K1_SCALED
from tilewright.ops.library.functions import real_function, sqrt

_EULER = 0.5772156649015329


def _digamma_of(n: int) -> float:
    return sum(1 / k for k in range(1, n)) - _EULER


def _far_i(order: int, k: int) -> float:
    """A term of sqrt(x) exp(-x) I(x), in powers of 1 / x."""
    factors = (((2 * j - 1) ** 2 - 4 * order**2) / (8 * j) for j in range(1, k + 1))
    return math.prod(factors) / math.sqrt(2 * math.pi)


def _near_airy(power: int, k: int) -> float:
    """A term of one of the two solutions of y'' = xy, in powers of x^3."""
    start = (-1) ** power / (3 ** ((2 - power) / 3) * math.gamma((2 - power) / 3))
    return float(start / math.prod((3 * j + power) * (3 * j + power - 1) for j in range(1, k + 1)))


_I0_FAR = series(lambda k: _far_i(0, k), 12)
_I1_FAR = series(lambda k: _far_i(1, k), 12)
_K0_NEAR = series(lambda k: _digamma_of(k + 1) / math.factorial(k) ** 2, 13)
_K1_NEAR = series(
    lambda k: (_digamma_of(k + 1) + _digamma_of(k + 2)) / math.factorial(k) ** 2 / (k + 1), 13
)
_AIRY_EVEN = series(lambda k: _near_airy(0, k), 15)
_AIRY_ODD = series(lambda k: _near_airy(1, k), 15)


@real_function
def special_bessel_j0(x: tensor) -> tensor:
    return libdevice.j0(x) + (x - x)  # PyTorch's are NaN at infinity.


@real_function
def special_bessel_j1(x: tensor) -> tensor:
    return libdevice.j1(x) + (x - x)


@real_function
def special_bessel_y0(x: tensor) -> tensor:
    return libdevice.y0(x) + (x - x)


@real_function
def special_bessel_y1(x: tensor) -> tensor:
    return libdevice.y1(x) + (x - x)


@real_function
def special_spherical_bessel_j0(x: tensor) -> tensor:
    return tl.where(x == 0, 1.0, tl.where(tl.abs(x) == INFINITY, 0.0, divide(libdevice.sin(x), x)))


@real_function
def special_modified_bessel_i0(x: tensor) -> tensor:
    return libdevice.cyl_bessel_i0(x) + (x - x)


@aten(ALL, Promotion.INT_TO_FLOAT, also=("special_modified_bessel_i1",))
def special_i1(x: tensor) -> tensor:
    return libdevice.cyl_bessel_i1(x) + (x - x)


@jit
def _scaled_i(size: tensor, unscaled: tensor, far: tl.constexpr) -> tensor:
    tail = polynomial(1 / size, far) * libdevice.rsqrt(size)
    return tl.where(size < 50, unscaled * libdevice.exp(-size), tail)


@real_function
def special_i0e(x: tensor) -> tensor:
    return _scaled_i(tl.abs(x), libdevice.cyl_bessel_i0(x), _I0_FAR)


@real_function
def special_i1e(x: tensor) -> tensor:
    size = tl.abs(x)
    return libdevice.copysign(_scaled_i(size, libdevice.cyl_bessel_i1(size), _I1_FAR), x)


@jit
def _k(x: tensor, order: tl.constexpr, scaled: tl.constexpr) -> tensor:
    logarithm, quarter = libdevice.log(x * 0.5), x * x * 0.25
    if order == 0:
        near = polynomial(quarter, _K0_NEAR) - logarithm * libdevice.cyl_bessel_i0(x)
        far = polynomial(4 / x - 1, K0_SCALED)
    else:
        rest = logarithm * libdevice.cyl_bessel_i1(x) - 0.25 * x * polynomial(quarter, _K1_NEAR)
        near, far = divide(1.0, x) + rest, polynomial(4 / x - 1, K1_SCALED)
    if scaled:
        near *= libdevice.exp(x)
    else:
        far *= libdevice.exp(-x)
    return tl.where(x == 0, INFINITY, tl.where(x <= 2, near, far * libdevice.rsqrt(x)))


@real_function
def special_modified_bessel_k0(x: tensor) -> tensor:
    return _k(x, 0, False)


@real_function
def special_modified_bessel_k1(x: tensor) -> tensor:
    return _k(x, 1, False)


@real_function
def special_scaled_modified_bessel_k0(x: tensor) -> tensor:
    return _k(x, 0, True)


@real_function
def special_scaled_modified_bessel_k1(x: tensor) -> tensor:
    return _k(x, 1, True)


@aten(ALL, Promotion.INT_TO_FLOAT, needs=(torch.float64,))
def special_airy_ai(x: tensor) -> tensor:
    """In float32, the phase of the wave would be lost far from zero."""
    wide = x.to(tl.float64)
    size, cube = tl.abs(wide), wide * wide * wide
    near = polynomial(cube, _AIRY_EVEN) + wide * polynomial(cube, _AIRY_ODD)
    power = size * sqrt(size)
    z, t = power * (2 / 3), tl.where(x > 0, 2 * 2**1.5 / power, 2 * 3**1.5 / power) - 1
    wave = polynomial(t, AIRY_COSINE) * libdevice.cos(z) + polynomial(t, AIRY_SINE) * libdevice.sin(
        z
    )
    far = tl.where(x > 0, polynomial(t, AIRY_DECAY) * libdevice.exp(-z), wave)
    return tl.where((x > -3) & (x < 2), near, far * libdevice.rsqrt(sqrt(size))) + (x - x)
