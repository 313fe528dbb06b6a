"""Which elements of a pointer are evenly spaced, so that only the first of each row is computed.

Steps are exact as long as no arithmetic on the way wraps, which `intervals` checks.
"""

from collections.abc import Sequence
from functools import partial, reduce

from tilewright.execute.codegen.builder import IRBuilder, Reg, constant
from tilewright.execute.codegen.lowered import Lowered, Polynomial, Step, Steps
from tilewright.ir import Op

_MAX_TERMS = 16


def steps_of(x: Lowered) -> Steps:
    known = x.steps or (None,) * x.data.bits
    return tuple(step if x.data.varies >> index & 1 else {} for index, step in enumerate(known))


def _sum(x: Step, y: Step) -> Step:
    if x is None or y is None or len(x) + len(y) > _MAX_TERMS:
        return None
    return {term: total for term in x | y if (total := x.get(term, 0) + y.get(term, 0))}


def _times(step: Step, factor: Reg | int) -> Step:
    if step is None:
        return None
    if isinstance(factor, int) or factor.known is not None:
        number = factor if isinstance(factor, int) else int(factor.known or 0)
        return {term: count * number for term, count in step.items() if number}
    return {tuple(sorted((*term, factor))): count for term, count in step.items()}


def _of_cast(op: Op, operands: list[Lowered], steps: Sequence[Step]) -> Step:
    return steps[0] if op.name == "arith.extsi" or op.result.type.is_pointer else None


def _of_sum(op: Op, operands: list[Lowered], steps: Sequence[Step]) -> Step:
    pointee = op.result.type.pointee
    factor = pointee.item_bytes if pointee else -1 if op.name == "arith.subi" else 1
    return _sum(steps[0], _times(steps[1], factor))


def _of_product(op: Op, operands: list[Lowered], steps: Sequence[Step]) -> Step:
    for step, fixed in zip(steps, operands[::-1], strict=True):
        if (scalar := fixed.data.uniform) is not None:
            return _times(step, scalar)
    return None


_RULES = {
    **dict.fromkeys(("arith.extsi", "tt.bitcast"), _of_cast),
    **dict.fromkeys(("arith.addi", "arith.subi", "tt.addptr"), _of_sum),
    "arith.muli": _of_product,
}


def step_after(op: Op, operands: list[Lowered], steps: Sequence[Step]) -> Step:
    """What an operation's result changes by, when its operands change by `steps`."""
    rule = _RULES.get(op.name)
    return rule(op, operands, steps) if rule else None


def after(op: Op, operands: list[Lowered]) -> Steps | None:
    """The steps of an operation's result."""
    if op.name not in _RULES:
        return None
    each_bit = zip(*map(steps_of, operands), strict=True)
    return tuple(step_after(op, operands, steps) for steps in each_bit)


def after_division(op: Op, operands: list[Lowered], alignment: int) -> Steps | None:
    """The steps of `x // d` or `x % d`, if `d` is a power of two and `x` is not negative.

    Each bit of the index must set a bit of its own in `x`, below the `alignment` of the first
    element. Then there is no carry, and each of them ends up in the quotient or in the remainder.
    """
    x, divisor = operands
    size = int(divisor.data.uniform.known or 0) if divisor.data.uniform else 0
    steps = steps_of(x)
    if size < 1 or size.bit_count() > 1 or any(s is None or s.keys() - {()} for s in steps):
        return None
    numbers = [step[()] if step else 0 for step in steps]
    used = [each for each in numbers if each]
    if len({*used}) < len(used) or any(not 0 < n < alignment or n.bit_count() > 1 for n in used):
        return None
    parts = (each // size if op.name == "arith.divsi" else each % size for each in numbers)
    return tuple({(): each} if each else {} for each in parts)


def row_bits(x: Lowered) -> range:
    """Which index bits walk along a row of evenly spaced elements. They are the lowest bits,
    unless nothing is known of those."""
    steps = steps_of(x)
    known = (bit for bit, step in enumerate(steps) if step or (step is not None and not bit))
    if (low := next(known, None)) is None:
        return range(0)
    breaks = (i for i in range(low, len(steps)) if steps[i] != _times(steps[low], 1 << i - low))
    return range(low, next(breaks, len(steps)))


def value_of(b: IRBuilder, step: Polynomial) -> Reg:
    total = constant(0, "i64")
    for term, count in step.items():
        factors = (b.cast("sext", factor, "i64") for factor in term)
        total = b.op("add", total, reduce(partial(b.op, "mul"), factors, constant(count, "i64")))
    return total


def rows(b: IRBuilder, pointer: Lowered) -> tuple[range, Reg]:
    """The `row_bits` of a pointer, and the spacing of a row's addresses."""
    along = row_bits(pointer)
    return along, value_of(b, (along and steps_of(pointer)[along.start]) or {})
