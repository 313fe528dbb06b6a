"""Arithmetic that runs on a slower pipe than it needs to."""

import re
from collections.abc import Iterator
from functools import partial

from tilewright import ir
from tilewright.perf.advice.case import Case, Proposal
from tilewright.perf.prediction import Pending
from tilewright.perf.roofline import Roofline
from tilewright.targets.listings import Instruction
from tilewright.timing import Advice

_PRECISION = re.compile(r"\binputPrecision = \d")
_CONVERSION = re.compile(r'"arith\.(?:ext|trunc)f"(\(.*?\))(?: <\{.*?\}>)?')
_DOUBLE, _LIBDEVICE = re.compile(r"(?<=[ (<x])f64\b"), re.compile(r'("__nv_\w+)"')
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
    help = 'use "tf32" if 10 bits of mantissa will do; "tf32x3" is nearly as exact as fp32'
    return case.advice("off-matrix-units", op_id, cause, help, pending.result().seconds)


def in_double(case: Case) -> Iterator[Proposal]:
    """Doubles are an accident if no tensor holds them."""
    ops, tensors = case.operations.by_id.values(), case.launch.tensors
    tiles = [
        op.id for op in ops if any(it.type.element == "f64" and it.type.shape for it in op.results)
    ]
    tiles = [at for at in tiles if case.operations.by_id[at].name != "arith.constant"]
    if tiles and not any(each.dtype == "float64" for each in tensors):
        every_line = range(1, case.launch.kernel.ttir.count("\n") + 2)
        pending = case.start(case.edited(dict.fromkeys(every_line, _in_single)))
        cause = "the kernel computes in float64 from here on, although no tensor has that type"
        help = "convert to `tl.float32`; look for a constant or an argument that is a double"
        yield lambda: case.advice("float64", min(tiles), cause, help, pending.result().seconds)


def _in_single(line: str) -> str:
    """A conversion between fp32 and fp64 becomes a copy, and libdevice's names get their `f`."""
    if "f64" not in line:
        return line
    if "f32" in line:
        line = _CONVERSION.sub(r'"arith.bitcast"\1', line)
    return _DOUBLE.sub("f32", _LIBDEVICE.sub(r'\1f"', line))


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
