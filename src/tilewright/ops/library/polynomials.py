"""Orthogonal polynomials, whose degree `n` may differ for each element."""

import triton.language as tl
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops.formula import jit
from tilewright.ops.library.common import divide
from tilewright.ops.library.functions import real_function


@jit
def _degree(n: tensor) -> tensor:
    """What no int64 holds counts as negative, as on PyTorch's CPU. A loop to it would never end."""
    return tl.where(tl.abs(n) < 2.0**63, libdevice.trunc(n), -1)


@jit
def _recurrence(x: tensor, n: tensor, first: tensor, step: tl.constexpr) -> tensor:
    """Go from p(0) = 1 and p(1) = `first` to p(n). `step` takes k, x, p(k) and p(k - 1)."""
    value, degree = tl.broadcast(first, _degree(n))
    before, k = tl.zeros_like(value) + 1, tl.full([], 1, tl.int64)
    while tl.max(tl.ravel(((k < degree) & (value == value)).to(tl.int32))) > 0:
        after = step(k.to(x.dtype), x, value, before)
        value, before, k = tl.where(k < degree, after, value), value, k + 1
    return tl.where(degree >= 1, value, (degree == 0).to(x.dtype))


@jit
def _chebyshev_step(k: tensor, x: tensor, value: tensor, before: tensor) -> tensor:
    return (x + x) * value - before


@jit
def _chebyshev(x: tensor, n: tensor, kind: tl.constexpr) -> tensor:
    """Within [-1, 1] a high degree has a closed form, which takes no longer than a low one."""
    degree, angle, sign = _degree(n), libdevice.acos(tl.abs(x)), tl.where(x < 0, -1, 1)
    if kind == "t":
        first, closed = x, libdevice.cos(degree * angle)
    elif kind == "u":
        first = x + x
        closed = tl.where(
            angle == 0,
            degree + 1,
            divide(libdevice.sin((degree + 1) * angle), libdevice.sin(angle)),
        )
    else:
        # These two kinds are each other's mirror images.
        first, phase = x + x + (1 if kind == "w" else -1), (degree + 0.5) * angle
        sines = tl.where(
            angle == 0, 2 * degree + 1, divide(libdevice.sin(phase), libdevice.sin(0.5 * angle))
        )
        cosines = divide(libdevice.cos(phase), libdevice.cos(0.5 * angle))
        closed = tl.where((x < 0) == (kind == "v"), sines, cosines)
    closed = tl.where(libdevice.trunc(0.5 * degree) * 2 == degree, closed, sign * closed)
    is_closed = (tl.abs(x) <= 1) & (degree > 16)
    return tl.where(
        is_closed, closed, _recurrence(x, tl.where(is_closed, 0, n), first, _chebyshev_step)
    )


@real_function
def special_chebyshev_polynomial_t(x: tensor, n: tensor) -> tensor:
    return _chebyshev(x, n, "t")


@real_function
def special_shifted_chebyshev_polynomial_t(x: tensor, n: tensor) -> tensor:
    return _chebyshev(x + x - 1, n, "t")


@real_function
def special_chebyshev_polynomial_u(x: tensor, n: tensor) -> tensor:
    return _chebyshev(x, n, "u")


@real_function
def special_shifted_chebyshev_polynomial_u(x: tensor, n: tensor) -> tensor:
    return _chebyshev(x + x - 1, n, "u")


@real_function
def special_chebyshev_polynomial_v(x: tensor, n: tensor) -> tensor:
    return _chebyshev(x, n, "v")


@real_function
def special_shifted_chebyshev_polynomial_v(x: tensor, n: tensor) -> tensor:
    return _chebyshev(x + x - 1, n, "v")


@real_function
def special_chebyshev_polynomial_w(x: tensor, n: tensor) -> tensor:
    return _chebyshev(x, n, "w")


@real_function
def special_shifted_chebyshev_polynomial_w(x: tensor, n: tensor) -> tensor:
    return _chebyshev(x + x - 1, n, "w")


@jit
def _hermite_step(k: tensor, x: tensor, value: tensor, before: tensor) -> tensor:
    return (x + x) * value - (k + k) * before


@jit
def _hermite_e_step(k: tensor, x: tensor, value: tensor, before: tensor) -> tensor:
    return x * value - k * before


@jit
def _hermite(x: tensor, n: tensor, first: tensor, step: tl.constexpr) -> tensor:
    """PyTorch gives up beyond this degree."""
    is_beyond = _degree(n) >= (513 if x.dtype.is_fp64() else 129)
    return tl.where(is_beyond, float("nan"), _recurrence(x, tl.where(is_beyond, 0, n), first, step))


@real_function
def special_hermite_polynomial_h(x: tensor, n: tensor) -> tensor:
    return _hermite(x, n, x + x, _hermite_step)


@real_function
def special_hermite_polynomial_he(x: tensor, n: tensor) -> tensor:
    return _hermite(x, n, x, _hermite_e_step)


@jit
def _laguerre_step(k: tensor, x: tensor, value: tensor, before: tensor) -> tensor:
    return divide((k + k + (1 - x)) * value - k * before, k + 1)


@real_function
def special_laguerre_polynomial_l(x: tensor, n: tensor) -> tensor:
    return _recurrence(x, tl.where(x == 0, tl.minimum(_degree(n), 0), n), 1 - x, _laguerre_step)


@jit
def _legendre_step(k: tensor, x: tensor, value: tensor, before: tensor) -> tensor:
    return divide((k + k + 1) * x * value - k * before, k + 1)


@real_function
def special_legendre_polynomial_p(x: tensor, n: tensor) -> tensor:
    n = _degree(n)
    parity = n - 2 * libdevice.trunc(0.5 * n)
    return _recurrence(x, tl.where((tl.abs(x) == 1) & (n > 0), parity, n), x, _legendre_step)
