"""Arithmetic that runs on a slower pipe than it needs to."""

import re
from collections.abc import Iterator
from functools import partial

from tilewright import ir
from tilewright.perf.advice.case import Case, Proposal
from tilewright.perf.prediction import Pending
from tilewright.perf.roofline import Roofline
from tilewright.targets.listings import Instruction, Unit
from tilewright.timing import Advice

_PRECISION = re.compile(r"\binputPrecision = \d")
_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")


def off_matrix_units(case: Case) -> Iterator[Proposal]:
    by_id, roofline = case.operations.by_id, Roofline.of(case.prediction)
    others = (by_id[each] for each in roofline.flops.keys() - roofline.on_matrix_units)
    if dots := [op.id for op in others if op.name == "tt.dot" and op.a.type.element == "f32"]:
        edit = partial(_PRECISION.sub, f"inputPrecision = {ir.enums.InputPrecision.TF32.value}")
        pending = case.start(case.edited(dict.fromkeys(dots, edit)))
        yield partial(_in_tf32, case, case.costliest(dots), pending)


def _in_tf32(case: Case, op_id: int, pending: Pending) -> Advice:
    cause = 'this `dot` does not use the matrix units, since it asks for `input_precision="ieee"`'
    help = 'if operands with 10 bits of mantissa will do, use "tf32"; "tf32x3" is nearly as exact as fp32'
    return case.advice("off-matrix-units", op_id, cause, help, pending.result().seconds)


def in_double(case: Case) -> Iterator[Proposal]:
    """Doubles are an accident if no tensor holds them."""
    if not case.usage.doubles or any(each.dtype == "float64" for each in case.launch.tensors):
        return
    wide = {
        op.id: op
        for op in case.operations.by_id.values()
        if any(each.type.element == "f64" for each in (*op.operands, *op.results))
    }
    conversions = {at for at, op in wide.items() if op.name in ("arith.extf", "arith.truncf")}

    def narrowed(each: Instruction) -> Instruction | None:
        if each.op_id in conversions and each.unit == Unit.SPECIAL:
            return each._replace(unit=Unit.CONTROL, signals=None)
        return each._replace(unit=Unit.FLOAT, stall=1) if each.unit == Unit.DOUBLE else each

    if wide:
        cause = "the kernel computes in float64 from here on, although none of its tensors has that type"
        help = "convert to `tl.float32`; look for a constant or an argument that is a double"
        first = min(
            (at for at, op in wide.items() if op.results and op.result.type.shape),
            default=min(wide),
        )
        yield partial(case.advice, "float64", first, cause, help, case.with_code(narrowed).seconds)


def dividing(case: Case) -> Iterator[Proposal]:
    """A GPU has no instruction for it. By a constant, it is a multiplication and a shift."""
    chains, usages = case.operations.chains, case.demand.usages

    def is_variable(value: ir.Value) -> bool:
        op = chains.definitions.get(value)
        return op is None or op.name != "arith.constant"

    divisions = {
        op.id
        for op in case.operations.by_id.values()
        if op.name in _DIVISIONS and op.id in usages and is_variable(op.operands[1])
    }
    if 3 * sum(usages[each].instructions for each in divisions) < case.usage.instructions:
        return
    order = iter(range(2**62))

    def thinned(each: Instruction) -> Instruction | None:
        return each if each.op_id not in divisions or next(order) % 4 == 0 else None

    cause = "this division of integers takes many instructions for each element"
    help = (
        "make the divisor a `tl.constexpr`, or take the index from an axis of the grid or the tile"
    )
    seconds = case.with_code(thinned).seconds
    yield partial(case.advice, "integer-division", case.costliest(divisions), cause, help, seconds)
