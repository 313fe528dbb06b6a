"""Assertions, assumptions, hints, descriptors and prints: all are handed to the runtime."""

import math
import struct

from tilewright.execute.abi import Style
from tilewright.execute.alignment import VECTOR_BYTES
from tilewright.execute.codegen import floats, spans, strides, tiles
from tilewright.execute.codegen.builder import NULL, Builder, Reg
from tilewright.execute.codegen.context import PROGRAM, Context, Lowering
from tilewright.execute.codegen.items import Item, tile_of
from tilewright.ir import Op, Type
from tilewright.ir.simplify import Hint


def _widened(b: Builder, item: Item, *, signed: bool = True) -> Reg:
    wide = tiles.computed(b, "i64", lambda x: b.resize(x, "i64", signed=signed), [item.data])
    return tiles.in_memory(b, wide, "values")


def _require(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, condition, asserts = context.b, operands[0], op.name == "tt.assert"
    details = {
        "claim": "assertion" if asserts else "assumption",
        "message": op.attributes.get("message", ""),
    }
    site = context.site(op, shape=op.operands[0].type.shape, details=details)
    context.check_doubts()
    doubtful = [condition.marks.possible] if condition.marks else []
    with b.when(b.any_of(b.invert(spans.all_true(condition)), *doubtful)):
        holds = tiles.in_memory(b, condition.data, "claim")
        b.call(
            "tw_require",
            PROGRAM,
            site,
            holds,
            context.marks_in_memory(condition.marks, "claim marks"),
            int(asserts),
        )
    return []


def _usable(context: Context, op: Op, amount: int, axis: int, *, contiguous: bool) -> int:
    """The most of a hint that matters: what the compiler needs for a 16-byte access."""
    (value,), hint = op.operands, op.attributes["hint"]
    if hint == Hint.DIVISIBILITY and value.type.is_pointer:
        return math.gcd(amount, context.alignment.widest_bytes(value, axis))
    widest = context.alignment.widest(value, contiguous=contiguous)
    return math.gcd(amount, widest or (VECTOR_BYTES if hint == Hint.CONSTANCY else 1))


def _hint(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, (item,), kind = context.b, operands, op.operands[0].type
    shape, hint = kind.shape or (1,), op.attributes["hint"]
    amounts, groups = (
        given if isinstance(given, tuple) else (given,) * len(shape)
        for given in (op.attributes["amounts"], op.attributes["groups"])
    )
    context.check_doubts()
    values, found = _widened(b, item), context.marks_in_memory(item.marks, "claim marks")
    step = kind.pointee.item_bytes if kind.pointee else 1
    for axis, (amount, group) in enumerate(zip(amounts, groups, strict=False)):
        if amount > 1 and axis < len(shape):
            details = {
                "hint": hint.name,
                "amount": amount,
                "axis": axis,
                "pointer": kind.is_pointer,
            }
            site = context.site(op, shape=kind.shape, details=details)
            inner = math.prod(shape[axis + 1 :])
            counts_up = shape[axis] > 1 and strides.steps_of(item)[tiles.log2(inner)] == {(): 1}
            usable = _usable(context, op, amount, axis, contiguous=group > 1 or counts_up)
            b.call(
                "tw_hint",
                PROGRAM,
                site,
                values,
                found,
                shape[axis],
                inner,
                hint,
                amount,
                usable,
                step,
                group & -group,
            )
    return []


def _descriptor(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, block = context.b, op.attributes["block"]
    details = {"action": op.attributes["action"], "element": block.element}
    site = context.site(op, shape=block.shape, item_bytes=block.item_bytes, details=details)
    context.check_doubts()
    values = b.temporary("values", "i64", len(operands))
    found = b.temporary("claim marks", "i32", len(operands)) if context.variant.traced else NULL
    for index, item in enumerate(operands):
        b.store(b.at(values, "i64", index), item.scalar)
        if context.variant.traced:
            b.store(b.at(found, "i32", index), tile_of(item.marks, 0).at(b, ()))
    b.call("tw_descriptor", PROGRAM, site, values, found, len(block.shape))
    return []


def _printable(
    b: Builder, item: Item, kind: Type, *, signed: bool, hexadecimal: bool
) -> tuple[Reg, Style]:
    if kind.is_float and not hexadecimal:
        wide = tiles.computed(
            b,
            "double",
            lambda x: floats.narrow(b, floats.widen(b, x, kind.element), "f64"),
            [item.data],
        )
        return tiles.in_memory(b, wide, "values"), Style.FLOATING
    bits = Item(
        tiles.computed(
            b, f"i{kind.bits}", lambda x: b.cast("bitcast", x, f"i{kind.bits}"), [item.data]
        )
    )
    style = Style.HEXADECIMAL if hexadecimal else Style.SIGNED if signed else Style.UNSIGNED
    return _widened(
        b, bits, signed=style == Style.SIGNED
    ), Style.POINTER if kind.is_pointer else style


def _print(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, prefix = context.b, op.attributes["prefix"]
    context.check_doubts()
    if not operands:
        b.call(
            "tw_print",
            PROGRAM,
            context.site(op),
            b.data(prefix.encode() + b"\0"),
            NULL,
            Style.NOTHING,
            NULL,
            0,
        )
    for index, (item, value) in enumerate(zip(operands, op.operands, strict=True)):
        kind, label = value.type, prefix + (f"(operand {index}) " if len(operands) > 1 else "")
        signed, hexadecimal = bool(op.attributes["isSigned"][index]), op.attributes["hex"]
        values, style = _printable(b, item, kind, signed=signed, hexadecimal=hexadecimal)
        site = context.site(op, shape=kind.shape, item_bytes=kind.item_bytes)
        shape = b.data(struct.pack(f"{len(kind.shape)}q", *kind.shape))
        b.call(
            "tw_print",
            PROGRAM,
            site,
            b.data(label.encode() + b"\0"),
            values,
            style,
            shape,
            len(kind.shape),
        )
    return []


LOWERINGS: dict[str, Lowering] = {
    "llvm.intr.assume": _require,
    "tt.assert": _require,
    "tt.print": _print,
    "tw.descriptor": _descriptor,
    "tw.hint": _hint,
}
