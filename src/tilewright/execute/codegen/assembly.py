"""Inline assembly: a tile's elements go into registers, and its results come out of them."""

from collections.abc import Callable, Sequence

from tilewright.errors import Unsupported
from tilewright.execute.codegen import floats, ptx
from tilewright.execute.codegen.builder import Reg, constant
from tilewright.execute.codegen.context import Context
from tilewright.execute.codegen.ptx.amd import in_ptx
from tilewright.execute.codegen.ptx.kinds import PRED, Kind, concatenate, slices
from tilewright.execute.codegen.ptx.registers import Registers
from tilewright.execute.codegen.ptx.syntax import Statement, parse
from tilewright.ir import Op, Type

NAME = "tt.elementwise_inline_asm"


def _per_register(kind: Type, pack: int) -> int:
    """Triton packs narrow elements into 32-bit registers."""
    return min(pack, max(1, 32 // kind.bits))


def statements(op: Op) -> list[Statement]:
    """Only AMD's assembly has the constraint `v`, for a vector register."""
    return parse(in_ptx(op.asm_string) if "v" in op.constraints else op.asm_string)


def traps(op: Op) -> bool:
    return ptx.traps(statements(op))


def is_arithmetic(op: Op) -> bool:
    """Whether an operation is assembly that maps one element to one, and always ends."""
    if op.name != NAME or op.packed_element != 1:
        return False
    return not (traps(op) or ptx.loops(statements(op)))


def apply(
    context: Context, op: Op, elements: Sequence[Reg], each_turn: Callable[[], None]
) -> list[Reg]:
    """Run the assembly on a pack of each operand, and return a pack of each result. If it can
    trap, a pack of truth values follows, which are false where it did."""
    b, pack = context.b, op.packed_element
    if pack & pack - 1:
        raise Unsupported(f"inline assembly that packs {pack} elements")
    outputs = [x.type for x in op.results for _ in range(0, pack, _per_register(x.type, pack))]
    given = [constant(0, "i64") for _ in outputs]
    for index, value in enumerate(op.operands):
        count = _per_register(value.type, pack)
        for start in range(index * pack, (index + 1) * pack, count):
            given.append(concatenate(b, elements[start : start + count]))
    values = {f"${index}": value for index, value in enumerate(given)}
    # A constraint that is a number ties an input to that output's register.
    for constraint, tied in zip(op.constraints.split(","), given, strict=False):
        if constraint.strip().isdigit():
            values[f"${constraint.strip()}"] = tied
    registers = Registers(b, values, fuses=context.variant.fuses)
    ptx.run(statements(op), registers, each_turn)

    results = []
    for index, kind in enumerate(outputs):
        count = _per_register(kind, pack)
        whole = registers.read(f"${index}", Kind("b", kind.bits, count))
        results += [b.bitcast(x, floats.held_as(kind)) for x in slices(b, whole, kind.bits, count)]
    if traps(op):
        results += [b.invert(registers.read(ptx.TRAPPED, PRED))] * pack
    return results
