"""The operators. In a formula, float16 and bfloat16 inputs have become float32."""

from tilewright.ops.library import (
    activations,
    arithmetic,
    bessel,
    complex_numbers,
    copies,
    foreach,
    functions,
    gamma,
    logic,
    normalizations,
    polynomials,
    reductions,
    rounding,
)
from tilewright.ops.operators import OPERATORS

__all__ = [
    "OPERATORS",
    "activations",
    "arithmetic",
    "bessel",
    "complex_numbers",
    "copies",
    "functions",
    "gamma",
    "logic",
    "normalizations",
    "polynomials",
    "reductions",
    "rounding",
]

foreach.add_all()
