"""Fit the polynomials of the special functions with mpmath, and print their module.

python benchmarks/ops_fit.py > src/tilewright/ops/library/fitted.py && ruff format src
"""

import mpmath as mp

mp.mp.dps = 40
TOLERANCE = 2e-15
HEADER = '''"""Polynomials in t on [-1, 1], highest power first, from benchmarks/ops_fit.py.

Each is within 2e-15 of its function. z is 2/3 |x|^1.5, and r is z at the end of the range over z.
"""

import triton.language as tl
'''


def scaled_k(order):
    return lambda r: mp.sqrt(2 / r) * mp.exp(2 / r) * mp.besselk(order, 2 / r)


def airy_place(edge, r):
    x = edge * r ** (mp.mpf(-2) / 3)
    return x, 2 * x**1.5 / 3


def airy_decay(r):
    x, z = airy_place(2, r)
    return mp.airyai(x) * x**0.25 * mp.exp(z)


def airy_wave(part):
    def amplitude(r):
        x, z = airy_place(3, r)
        return part((mp.airyai(-x) + 1j * mp.airybi(-x)) * mp.expj(z) * x**0.25)

    return amplitude


FUNCTIONS = {
    "K0_SCALED": (scaled_k(0), "sqrt(x) exp(x) K0(x) for x >= 2, with t = 4 / x - 1."),
    "K1_SCALED": (scaled_k(1), "sqrt(x) exp(x) K1(x), likewise."),
    "AIRY_DECAY": (airy_decay, "x^0.25 exp(z) Ai(x) for x >= 2, with t = 2 r - 1."),
    "AIRY_COSINE": (
        airy_wave(mp.re),
        "The factor of cos(z) in |x|^0.25 Ai(x) for x <= -3, likewise.",
    ),
    "AIRY_SINE": (airy_wave(mp.im), "The factor of sin(z)."),
}


def fit(function):
    for count in range(20, 64, 2):
        found, error = mp.chebyfit(
            lambda t: function(max((t + 1) / 2, 1e-18)), [-1, 1], count, True
        )
        if error < TOLERANCE:
            return tuple(map(float, found))
    raise ArithmeticError("no polynomial is close enough")


if __name__ == "__main__":
    print(HEADER)
    for name, (function, meaning) in FUNCTIONS.items():
        numbers = list(map(repr, fit(function)))
        rows = (", ".join(numbers[at : at + 3]) for at in range(0, len(numbers), 3))
        lines = "".join(f"    {row},\n" for row in rows)
        print(f'{name} = tl.constexpr((\n{lines}))  # fmt: skip\n"""{meaning}"""\n')
