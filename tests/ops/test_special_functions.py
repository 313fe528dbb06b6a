"""The special functions against mpmath, in relative terms and far beyond the OpInfo samples."""

import itertools

import mpmath as mp
import pytest
import torch

from tilewright import ops

pytestmark = pytest.mark.usefixtures("real_or_emulated_gpu")

POSITIVE = (1e-9, 0.01, 0.7, 1.99, 2.01, 5.3, 9.7, 12, 49, 51, 600)
BOTH = (*POSITIVE, -0.3, -2.99, -3.01, -7.4, -55.5, -1234.25)
SHAPES = (1e-3, 0.5, 3, 40, 99000)


def ndtri(p):
    with mp.workdps(330):
        return mp.sqrt(2) * mp.erfinv(2 * mp.mpf(p) - 1)


def zeta(s, q):
    """mpmath's own goes wrong far to the left."""
    steps = max(int(-q) + 1, 0)
    return mp.fsum((mp.mpf(q) + k) ** -s for k in range(steps)) + mp.zeta(s, mp.mpf(q) + steps)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def chebyshev_w(x, n):
    return mp.chebyu(n, x) + mp.chebyu(n - 1, x)


FUNCTIONS = {
    "digamma": (mp.digamma, BOTH),
    "special_airy_ai": (mp.airyai, [x for x in BOTH if x < 100]),
    "special_modified_bessel_k0": (lambda x: mp.besselk(0, x), POSITIVE),
    "special_scaled_modified_bessel_k1": (lambda x: mp.besselk(1, x) * mp.exp(x), POSITIVE),
    "special_i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), BOTH),
    "special_i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), BOTH),
    "special_bessel_j0": (mp.j0, BOTH),
    "special_bessel_y1": (lambda x: mp.bessely(1, x), POSITIVE),
    "special_ndtri": (ndtri, (1e-300, 1e-20, 0.049, 0.051, 0.4, 0.97, 1 - 2**-40)),
    "special_zeta": (zeta, list(itertools.product((2, 3, 17), (0.01, 4.5, 1e3, -2.25, -300.4)))),
    "igammac": (
        upper_gamma,
        [(a, a * ratio + more) for a in SHAPES for ratio, more in ((0.99, 0), (1, 0.9), (1.02, 4))]
        + [(2e5, 2e5 + step) for step in (-900, 0, 500, 12000)],
    ),
    "special_chebyshev_polynomial_w": (
        chebyshev_w,
        list(itertools.product((-1.2, -1, -0.4, 0.7, 1), (5, 17, 300))),
    ),
}


@pytest.mark.parametrize(
    "name",
    [it if it == "digamma" else pytest.param(it, marks=pytest.mark.slow) for it in FUNCTIONS],
)
def test_a_function_has_nine_digits_in_float64(name):
    reference, points = FUNCTIONS[name]
    rows = [point if isinstance(point, tuple) else (point,) for point in points]
    with mp.workdps(40):
        expected = torch.tensor(
            [float(mp.re(reference(*row))) for row in rows], dtype=torch.float64
        )
    columns = torch.tensor(rows, dtype=torch.float64, device="cuda").t().contiguous()
    torch.testing.assert_close(getattr(ops, name)(*columns).cpu(), expected, rtol=1e-9, atol=0)
