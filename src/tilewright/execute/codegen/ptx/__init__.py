"""Inline PTX that is straight-line arithmetic on registers. Anything else is unsupported."""

import re
from collections.abc import Iterator, Sequence

from tilewright.errors import Unsupported
from tilewright.execute.codegen import floats
from tilewright.execute.codegen.builder import IRBuilder, Reg, constant
from tilewright.execute.codegen.context import Context, Lowerings
from tilewright.execute.codegen.lowered import Lowered
from tilewright.execute.codegen.ptx.instructions import execute
from tilewright.execute.codegen.ptx.registers import Registers, Unknown, concatenate, slices
from tilewright.execute.codegen.regions import map_packs
from tilewright.ir import Op, Type

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_STATEMENT = re.compile(r"[\s{}]*(?:@(!?[\w$%]+)\s+)?([\w.:]+)\s*(.*?)\s*", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")
_WITHOUT_EFFECT = ("griddepcontrol", "nanosleep", ".reg", ".pragma")


def _per_register(kind: Type, pack: int) -> int:
    """Triton packs narrow elements into 32-bit registers."""
    return min(pack, max(1, 32 // kind.bits))


def _run(b: IRBuilder, text: str, registers: Registers) -> None:
    for statement in _COMMENT.sub("", text).split(";"):
        if not statement.strip("{} \t\r\n"):
            continue
        try:
            parsed = _STATEMENT.fullmatch(statement)
            if parsed is None:
                raise Unknown
            guard, opcode, operands = parsed.groups()
            if not opcode.startswith(_WITHOUT_EFFECT):
                registers.guard = registers.read(guard, "pred") if guard else None
                execute(b, registers, opcode, [each.strip() for each in _OPERAND.findall(operands)])
        except Unknown:
            shown = " ".join(statement.lstrip("{} \t\r\n").split())
            raise Unsupported(f"the inline assembly `{shown[:80]}`") from None


def _inline_assembly(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, pack = context.b, op.packed_element
    if pack & pack - 1:
        raise Unsupported(f"inline assembly that packs {pack} elements")
    outputs = [x.type for x in op.results for _ in range(0, pack, _per_register(x.type, pack))]

    def inputs(elements: Sequence[Reg]) -> Iterator[Reg]:
        for index, value in enumerate(op.operands):
            count = _per_register(value.type, pack)
            for start in range(index * pack, (index + 1) * pack, count):
                yield concatenate(b, elements[start : start + count])

    def function(elements: list[Reg]) -> list[Reg]:
        given = [*(constant(0, "i64") for _ in outputs), *inputs(elements)]
        registers = Registers(b, {f"${index}": value for index, value in enumerate(given)})
        # A constraint that is a number ties an input to that output's register.
        for index, constraint in enumerate(op.constraints.split(",")):
            if constraint.strip().isdigit():
                registers.write(f"${constraint.strip()}", given[index])
        _run(b, op.asm_string, registers)
        return [
            b.bitcast(element, floats.held_as(kind))
            for index, kind in enumerate(outputs)
            for element in slices(
                b, registers.read(f"${index}", "b64"), kind.bits, _per_register(kind, pack)
            )
        ]

    return map_packs(context, op, operands, pack, function)


LOWERINGS: Lowerings = {"tt.elementwise_inline_asm": _inline_assembly}
