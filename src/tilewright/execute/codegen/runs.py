"""Evenly spaced elements of an index that was divided, as in `offsets // size`.

How far the spacing lasts depends on the divisor, so it is found while the kernel runs. Like steps,
runs are exact as long as no arithmetic on the way wraps.
"""

from functools import reduce

from tilewright.execute.codegen import intervals, strides
from tilewright.execute.codegen.builder import IRBuilder, Reg, constant
from tilewright.execute.codegen.lowered import Lowered, Polynomial, Runs
from tilewright.ir import Op

_UNIT: Polynomial = {(): 1}


def _runs_of(x: Lowered) -> Runs | None:
    along = strides.row_bits(x)
    if not along or along.start:
        return x.runs
    return Runs(constant(1 << len(along), "i64"), strides.steps_of(x)[0] or {})


def after(b: IRBuilder, op: Op, operands: list[Lowered]) -> Runs | None:
    """The runs of an operation's result, if an operand has any that its steps do not show."""
    given = [runs for x in operands if (runs := _runs_of(x))]
    if len(given) < len(operands) or not any(x.runs for x in operands):
        return None
    step = strides.step_after(op, operands, [runs.step for runs in given])
    if step is None:
        return None
    return Runs(reduce(lambda x, y: b.intrinsic("umin", x, y), (x.length for x in given)), step)


def after_division(b: IRBuilder, op: Op, dividend: Lowered, divisor: Reg) -> Runs | None:
    """The runs of `x // d` or `x % d`, where `x` counts up by one or stands still.

    A run of `x` crosses no multiple of `d` if its length divides both `d` and its first element.
    """
    if (runs := _runs_of(dividend)) is None:
        return None
    length = runs.length
    if runs.step:
        if runs.step != _UNIT or (starts := _starts(b, dividend, runs)) is None:
            return None
        multiple = b.op("or", b.op("or", starts, length), b.cast("sext", divisor, "i64"))
        length = b.op("and", multiple, b.op("sub", 0, multiple))
    length = b.select(intervals.may_be_negative(b, dividend), 1, length)
    counts = bool(runs.step) and op.name == "arith.remsi"
    return Runs(length, _UNIT if counts else {}, is_aligned=counts)


def _starts(b: IRBuilder, x: Lowered, runs: Runs) -> Reg | None:
    """A number whose lowest set bit divides the first element of every run."""
    if runs.is_aligned:
        return runs.length
    steps = strides.steps_of(x)[len(strides.row_bits(x)) :]
    if runs is x.runs or None in steps:
        return None
    first = b.cast("sext", x.data.first(b), "i64")
    others = (strides.value_of(b, step) for step in steps if step)
    return reduce(lambda x, y: b.op("or", x, y), others, first)
