"""The gamma function's relatives, and the normal distribution."""

import math

import torch
import triton.language as tl
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.aten import aten
from tilewright.ops.dtypes import ALL, FLOATS, NUMBERS
from tilewright.ops.formula import Promotion, jit
from tilewright.ops.library.common import INFINITY, divide, polynomial, series
from tilewright.ops.library.functions import real_function, sqrt

_PI = tl.constexpr(math.pi)
_SQRT_HALF = tl.constexpr(math.sqrt(0.5))
_LOG_PI = tl.constexpr(math.log(math.pi))
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""B(2), B(4), ..."""
_DIGAMMA_FAR = series(lambda k: _BERNOULLI[k] / (2 * k + 2), 7)
_ZETA_TAIL = tl.constexpr(tuple(it / math.factorial(2 * k + 2) for k, it in enumerate(_BERNOULLI)))
_LOG1P_REST = series(lambda k: (-1) ** k / (k + 2), 12)
"""(x - log1p(x)) / x^2."""

_in_float64 = aten(ALL, Promotion.INT_TO_FLOAT, needs=(torch.float64,))


@jit
def _is_pole(x: tensor) -> tensor:
    return (x <= 0) & (x == libdevice.floor(x))


@real_function
def digamma(x: tensor) -> tensor:
    """Reflect to the right half, step up to 10, and take the asymptotic series."""
    y, steps = tl.where(x < 0, 1 - x, x), tl.zeros_like(x)
    for _ in range(10):
        steps, y = tl.where(y < 10, steps + divide(1.0, y), steps), tl.where(y < 10, y + 1, y)
    inverse = 1 / (y * y)
    right = libdevice.log(y) - 0.5 / y - inverse * polynomial(inverse, _DIGAMMA_FAR) - steps
    left = right - _PI * divide(1.0, libdevice.tan(_PI * (x - libdevice.nearbyint(x))))
    return tl.where(x < 0, tl.where(_is_pole(x), float("nan"), left), right)


@jit
def _hurwitz(s: tensor, q: tensor) -> tensor:
    """Sum (q + k)^-s for q > 0: ten terms, and the rest by the formula of Euler and Maclaurin."""
    total, edge = tl.zeros_like(q), q
    for _ in range(10):
        total, edge = total + libdevice.pow(edge, -s), edge + 1
    tail, factor = edge / (s - 1) + 0.5, s / edge
    for k in tl.static_range(8):
        tail += factor * _ZETA_TAIL[k]
        factor *= (s + (2 * k + 1)) * (s + (2 * k + 2)) / (edge * edge)
    last = libdevice.pow(edge, -s)
    return total + tl.where((last == 0) & (edge < INFINITY), 0, last * tail)


@_in_float64
def special_zeta(x: tensor, other: tensor) -> tensor:
    s, q = tl.broadcast(x.to(tl.float64), other.to(tl.float64))
    total = _hurwitz(s, tl.where(q < 0, q - libdevice.floor(q), q))
    if tl.max(tl.ravel((q < 0).to(tl.int32))) > 0:
        # The terms with a negative base are a difference of two more sums.
        negative = _hurwitz(s, libdevice.ceil(q) - q) - _hurwitz(s, 1 - q)
        total += tl.where(
            q < 0, tl.where(libdevice.fmod(s, s * 0 + 2) == 0, negative, -negative), 0
        )
    total = tl.where(
        _is_pole(q), INFINITY, tl.where((q < 0) & (s != libdevice.floor(s)), float("nan"), total)
    )
    return tl.where(s == 1, INFINITY, tl.where(s < 1, float("nan"), total))


@jit
def _polygamma(n: tl.constexpr, x: tensor) -> tensor:
    if n == 0:
        result = digamma(x)
    elif n == 1:
        wide = x.to(tl.float64)
        right = _hurwitz(tl.zeros_like(wide) + 2, tl.where(x < 0.5, 1 - wide, wide))
        sine = libdevice.sin(_PI * wide)
        result = tl.where(
            x < 0.5, _PI * _PI / (sine * sine) - right, tl.where(x == INFINITY, 0, right)
        )
    else:
        s = tl.full([], n + 1, tl.float64)
        result = special_zeta(s, x) * libdevice.exp(libdevice.lgamma(s)) * (1 if n % 2 else -1)
    return result


@aten(
    ALL,
    Promotion.INT_TO_FLOAT,
    needs=(torch.float64,),
    unless=lambda x, n: type(n) is not int or n < 0,
    operands=(0,),
)
def polygamma_(x: tensor, n: tl.constexpr) -> tensor:
    return _polygamma(n, x)


@aten(
    ALL,
    Promotion.INT_TO_FLOAT,
    needs=(torch.float64,),
    unless=lambda n, x: type(n) is not int or n < 0,
    operands=(1,),
)
def polygamma(n: tl.constexpr, x: tensor) -> tensor:
    return _polygamma(n, x)


@aten(
    NUMBERS,
    Promotion.INT_TO_FLOAT,
    operands=(0,),
    unless=lambda x, p: type(p) is not int or p < 1,
    contiguous=True,
)
def mvlgamma(x: tensor, p: tl.constexpr) -> tensor:
    total = tl.zeros_like(x) + p * (p - 1) * _LOG_PI / 4
    for j in range(p):
        total += libdevice.lgamma(x - 0.5 * j)
    return total


@jit
def _large_gamma(a: tensor, x: tensor) -> tensor:
    """Return Q(a, x) if x > a, and else P(a, x), by Temme's expansion for a large a."""
    excess = (x - a) / a
    is_near = tl.abs(excess) < 0.05
    near = polynomial(excess, _LOG1P_REST) * excess * excess
    exponent = tl.where(is_near, near, excess - libdevice.log1p(excess))
    eta = libdevice.copysign(sqrt(2 * exponent), excess)
    first = tl.where(
        is_near, -1 / 3 + eta * (1 / 12 + eta * (eta / 864 - 2 / 135)), 1 / excess - 1 / eta
    )
    rest = libdevice.exp(-a * exponent) * libdevice.rsqrt(2 * _PI * a) * (first - 1 / (540 * a))
    return 0.5 * libdevice.erfc(sqrt(a * exponent)) + tl.where(x > a, rest, -rest)


@jit
def _incomplete_gamma(shape: tensor, bound: tensor, upper: tl.constexpr) -> tensor:
    """Sum the series of P(a, x), or else the continued fraction of Q(a, x), until all converge."""
    a, x = tl.broadcast(shape.to(tl.float64), bound.to(tl.float64))
    is_large = a > 1e5
    is_upper = (x > tl.where(is_large, a, a + 1)) | (x == INFINITY)
    going = (a > 0) & (x > 0) & (x < INFINITY) & ~is_large
    # Both are sums, of terms that each step multiplies by a factor: Steed's algorithm.
    ratio = 1 / tl.where(is_upper, x + 1 - a, a)
    term, total, k = ratio, ratio, tl.zeros_like(a)
    while tl.max(tl.ravel(going.to(tl.int32))) > 0:
        k += 1
        numerator = k * (a - k) * ratio
        ratio = 1 / tl.where(is_upper, x + 2 * k + 1 - a + numerator, a + k)
        term *= tl.where(is_upper, -numerator, x) * ratio
        total = tl.where(going, total + term, total)
        going &= tl.abs(term) > 1e-16 * total
    part = total * libdevice.exp(a * libdevice.log(x) - x - libdevice.lgamma(a))
    part = tl.where(is_large, _large_gamma(a, x), part)
    part = tl.where((a == 0) | (x == 0) | (a == INFINITY) | (x == INFINITY), 0, part)
    result = tl.where((is_upper | (a == 0)) == upper, part, 1 - part)
    is_undefined = (a < 0) | (x < 0) | ((a == 0) & ~(x > 0)) | ((a == x) & (a == INFINITY))
    return tl.where(is_undefined, float("nan"), result)


@aten(FLOATS, needs=(torch.float64,))
def igamma(x: tensor, other: tensor) -> tensor:
    return _incomplete_gamma(x, other, False)


@aten(FLOATS, needs=(torch.float64,))
def igammac(x: tensor, other: tensor) -> tensor:
    return _incomplete_gamma(x, other, True)


@real_function
def special_erfcx(x: tensor) -> tensor:
    return libdevice.erfcx(x)


@real_function
def special_log_ndtr(x: tensor) -> tensor:
    t = x * _SQRT_HALF
    tail = libdevice.log(0.5 * libdevice.erfcx(-t)) - t * t
    return tl.where(x < -1, tail, libdevice.log1p(-0.5 * libdevice.erfc(t)))


@real_function
def special_ndtri(x: tensor) -> tensor:
    """In a tail, 2x - 1 has lost the digits that matter. There Newton's method inverts log_ndtr."""
    logarithm = libdevice.log(tl.minimum(x, 1 - x))
    root = -sqrt(-2 * logarithm - libdevice.log(-4 * _PI * logarithm))
    for _ in range(4):
        ratio = 0.5 * libdevice.erfcx(-root * _SQRT_HALF)
        root -= (libdevice.log(ratio) - 0.5 * root * root - logarithm) * ratio * (2 * _PI) ** 0.5
    is_tail = (logarithm < -3) & (logarithm > -INFINITY)
    middle = libdevice.erfinv(2 * x - 1) * 2**0.5
    return tl.where(is_tail, tl.where(x < 0.5, root, -root), tl.where(x < 0, float("nan"), middle))


@real_function
def special_entr(x: tensor) -> tensor:
    return tl.where(x < 0, -INFINITY, tl.where(x == 0, 0.0, -x * libdevice.log(x)))
