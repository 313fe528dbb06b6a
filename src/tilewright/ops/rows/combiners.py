"""The functions that reductions and scans combine elements with, and their identities."""

import ast
import enum
import math
from typing import Any, NamedTuple

import torch
import triton.language as tl
from triton.language import tensor

from tilewright.ops.formula import jit, syntax_tree


class Identity(enum.Enum):
    """What stands in for an element beyond a row's end."""

    ZERO = enum.auto()
    ONE = enum.auto()
    LOWEST = enum.auto()
    HIGHEST = enum.auto()
    ALL_BITS = enum.auto()

    def source(self, dtype: torch.dtype) -> str:
        low, high = -math.inf, math.inf
        if not dtype.is_floating_point:
            is_bool = dtype is torch.bool
            low, high = (0, 1) if is_bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        value = {
            Identity.ZERO: 0,
            Identity.ONE: 1,
            Identity.LOWEST: low,
            Identity.HIGHEST: high,
            Identity.ALL_BITS: -1 if low else high,
        }[self]
        return f'float("{value}")' if math.isinf(value) else str(value)


class Combiner(NamedTuple):
    """A jit function of two sets of values, with an identity for each value.

    If nothing is known of the function it is `flagged`: a last value says whether the others are
    an element's. `of_tile` reduces a tile faster than `tl.reduce` would.
    """

    function: Any
    identities: tuple[Identity, ...]
    flagged: bool = False
    of_tile: Any = None


@jit
def _add(a: tensor, b: tensor) -> tensor:
    return a + b


@jit
def _multiply(a: tensor, b: tensor) -> tensor:
    return a * b


@jit
def _larger(a: tensor, b: tensor) -> tensor:
    return tl.maximum(a, b)


@jit
def _smaller(a: tensor, b: tensor) -> tensor:
    return tl.minimum(a, b)


@jit
def _larger_or_nan(a: tensor, b: tensor) -> tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def _smaller_or_nan(a: tensor, b: tensor) -> tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@jit
def _either(a: tensor, b: tensor) -> tensor:
    return a | b


@jit
def _differing(a: tensor, b: tensor) -> tensor:
    return a ^ b


@jit
def _is_at(values: tensor, best: tensor) -> tensor:
    return (values == best) | (values != values)


@jit
def _first_at(best: tensor, a: tensor, i: tensor, b: tensor, j: tensor) -> tensor:
    return tl.where(_is_at(a, best), tl.where(_is_at(b, best), tl.minimum(i, j), i), j)


@jit
def _first_largest(a: tensor, i: tensor, b: tensor, j: tensor) -> tuple[tensor, tensor]:
    best = _larger_or_nan(a, b)
    return best, _first_at(best, a, i, b, j)


@jit
def _first_smallest(a: tensor, i: tensor, b: tensor, j: tensor) -> tuple[tensor, tensor]:
    best = _smaller_or_nan(a, b)
    return best, _first_at(best, a, i, b, j)


@jit
def _first_in_tile(best: tensor, values: tensor, indices: tensor) -> tuple[tensor, tensor]:
    never: tl.constexpr = 2 ** (indices.dtype.primitive_bitwidth - 1) - 1
    places = tl.where(_is_at(values, best), indices, never)
    return best, tl.reduce(places, -1, _smaller, keep_dims=len(values.shape) > 1)


@jit
def _first_largest_in_tile(values: tensor, indices: tensor) -> Any:
    best = tl.reduce(values, -1, _larger_or_nan, keep_dims=len(values.shape) > 1)
    return _first_in_tile(best, values, indices)


@jit
def _first_smallest_in_tile(values: tensor, indices: tensor) -> Any:
    best = tl.reduce(values, -1, _smaller_or_nan, keep_dims=len(values.shape) > 1)
    return _first_in_tile(best, values, indices)


@jit
def _rescaled_sum(a: tensor, a_sum: tensor, b: tensor, b_sum: tensor) -> tensor:
    """Add the sums of exp(x - a) and of exp(x - b), relative to the larger of a and b."""
    rise = tl.where(a == b, 0, b - a)
    scale = tl.exp(-tl.abs(rise))
    return tl.where(rise > 0, a_sum * scale + b_sum, a_sum + b_sum * scale)


@jit
def _online_softmax(a: tensor, a_sum: tensor, b: tensor, b_sum: tensor) -> tuple[tensor, tensor]:
    return _larger(a, b), _rescaled_sum(a, a_sum, b, b_sum)


@jit
def _online_softmax_or_nan(
    a: tensor, a_sum: tensor, b: tensor, b_sum: tensor
) -> tuple[tensor, tensor]:
    return _larger_or_nan(a, b), _rescaled_sum(a, a_sum, b, b_sum)


@jit
def pick(values: tensor, chosen: tensor) -> tensor:
    """Return each row's element in the one column that is `chosen`, with its exact bits."""
    if values.dtype.is_fp64():
        bits = values.to(tl.int64, bitcast=True)
    elif values.dtype.is_floating():
        bits = values.to(tl.int32 if values.dtype.is_fp32() else tl.int16, bitcast=True)
    else:
        bits = values
    alone = tl.where(chosen, bits, tl.zeros_like(bits))
    picked = tl.reduce(alone, -1, _either, keep_dims=len(values.shape) > 1)
    return picked.to(values.dtype, bitcast=True)


SUM = Combiner(_add, (Identity.ZERO,))
PRODUCT = Combiner(_multiply, (Identity.ONE,))
MAXIMUM = Combiner(_larger, (Identity.LOWEST,))
MINIMUM = Combiner(_smaller, (Identity.HIGHEST,))
OR = Combiner(_either, (Identity.ZERO,))
XOR = Combiner(_differing, (Identity.ZERO,))
_MAXIMUM_OR_NAN = Combiner(_larger_or_nan, (Identity.LOWEST,))
ARGMAX = Combiner(
    _first_largest, (Identity.LOWEST, Identity.HIGHEST), of_tile=_first_largest_in_tile
)
ARGMIN = Combiner(
    _first_smallest, (Identity.HIGHEST, Identity.HIGHEST), of_tile=_first_smallest_in_tile
)
_ONLINE = (Identity.LOWEST, Identity.ZERO)


def online_softmax(maximum: Combiner) -> Combiner | None:
    """Return what finds this maximum and the sum of exp(x - maximum) in one pass."""
    if maximum is MAXIMUM:
        return Combiner(_online_softmax, _ONLINE)
    return Combiner(_online_softmax_or_nan, _ONLINE) if maximum is _MAXIMUM_OR_NAN else None


_NAN = "propagate_nan=tl.PropagateNan.ALL"
_KNOWN: dict[str, Combiner | Identity] = {
    "{} + {}": SUM,
    "{} * {}": PRODUCT,
    "{} | {}": OR,
    "{} ^ {}": XOR,
    "{} & {}": Identity.ALL_BITS,
    "tl.maximum({}, {})": MAXIMUM,
    "tl.minimum({}, {})": MINIMUM,
    f"tl.maximum({{}}, {{}}, {_NAN})": _MAXIMUM_OR_NAN,
    f"tl.minimum({{}}, {{}}, {_NAN})": Identity.HIGHEST,
}


def of(function: Any, count: int) -> Combiner:
    """Return the combiner for a user's function of twice `count` values."""
    tree = syntax_tree(function)
    names = [each.arg for each in tree.args.args]
    for template, known in _KNOWN.items():
        if len(names) == 2 and list(map(ast.unparse, tree.body)) == [
            f"return {template.format(*names)}"
        ]:
            return known if isinstance(known, Combiner) else Combiner(function, (known,))
    return Combiner(function, (Identity.ZERO,) * (count + 1), flagged=True)


def flagged_source(name: str, inner: str, count: int) -> str:
    """Return a function that combines `count` values and a flag, and skips what is no element."""
    a, b, both = ([f"{side}{at}" for at in range(count)] for side in "abc")
    chosen = (
        f"tl.where(has_a, tl.where(has_b, {both[at]}, {a[at]}), {b[at]})" for at in range(count)
    )
    return (
        f"@triton.jit\ndef {name}({', '.join([*a, 'has_a', *b, 'has_b'])}):\n"
        f"    {', '.join(both)} = {inner}({', '.join([*a, *b])})\n"
        f"    return {', '.join(chosen)}, has_a | has_b"
    )
