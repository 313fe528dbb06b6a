"""Constants and lane-wise operations: their lazy tiles, and the checks that ride on them."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tilewright.errors import Unsupported
from tilewright.execute.abi import Cause
from tilewright.execute.codegen import arithmetic, floats, marks, spans, strides, tiles
from tilewright.execute.codegen.arithmetic import Rule
from tilewright.execute.codegen.builder import TRUE, Builder, Reg, constant
from tilewright.execute.codegen.context import PROGRAM, Context, Lowering
from tilewright.execute.codegen.functions import multiply_add
from tilewright.execute.codegen.items import Item, Span, worst
from tilewright.execute.codegen.tiles import Tile
from tilewright.execute.plan import WRAPPING
from tilewright.ir import Op

_DIVISIONS = frozenset(
    f"arith.{name}" for name in ["divsi", "divui", "remsi", "remui", "ceildivsi", "floordivsi"]
)
_NOT_ARITHMETIC = (
    "arith.select",
    "arith.ext",
    "arith.trunc",
    "arith.bitcast",
    "arith.sito",
    "arith.uito",
    "tt.bitcast",
    "tt.fp_to",
)


def _constant(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    value, kind = op.attributes["value"], op.result.type
    bits = tiles.log2(kind.numel)
    if not isinstance(value, tuple):
        return [Item(tiles.uniform(floats.literal(context.b, value, kind), bits))]
    if not (kind.is_integer or kind.is_float):
        raise Unsupported(f"a constant of {kind.element}")
    # Compile-time folding made this table. It is padded because tiles are read in wide loads.
    table = np.array([*value, *[0] * tiles.WIDEST_LOAD], np.float64 if kind.is_float else np.int64)
    wide = tiles.stored(context.b.data(table.tobytes()), "double" if kind.is_float else "i64", bits)

    def convert(lanes: Reg) -> Reg:
        b = context.b
        return (
            floats.narrow(b, lanes, kind.element)
            if kind.is_float
            else b.cast("trunc", lanes, kind.element)
        )

    return [Item(tiles.computed(context.b, floats.held_as(kind), convert, [wide]))]


def _poison(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    kinds = [result.type for result in op.results]
    zeros = [
        tiles.uniform(constant(0, floats.held_as(kind)), tiles.log2(kind.numel)) for kind in kinds
    ]
    return [Item(zero, region=tiles.uniform(constant(0, "i32"), zero.bits)) for zero in zeros]


def _range(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    start, end = op.attributes["start"], op.attributes["end"]
    bits, span = tiles.log2(end - start), Span(constant(start, "i32"), constant(end - 1, "i32"))
    tile = tiles.counting(start, bits) if bits else tiles.uniform(span.low)
    return [Item(tile, span=span, steps=strides.of_range(bits))]


def _grid(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, index = context.b, op.attributes["axis"] + 3 * (op.name == "tt.get_num_programs")
    return [Item(tiles.uniform(b.load(b.at(Reg("%ids", "ptr"), "i32", index), "i32")))]


def _fused(context: Context, op: Op) -> tuple[Rule, list[Item]] | None:
    """A sum with a product in it is one fused operation on a GPU, and so is rounded once."""
    if not context.variant.fuses or op.name not in ("arith.addf", "arith.subf"):
        return None
    plan = context.plan
    sides = [side for side in (0, 1) if plan.is_product_beside(op.operands[side], op)]
    if not sides:
        return None
    side = min(sides, key=lambda side: len(plan.users[op.operands[side]]))

    def fuse(b: Builder, x: Reg, y: Reg, z: Reg) -> Reg:
        if op.name == "arith.subf":
            x, z = (b.op("fsub", -0.0, x), z) if side else (x, b.op("fsub", -0.0, z))
        return multiply_add(b, x, y, z)

    values = [*plan.definitions[op.operands[side]].operands, op.operands[1 - side]]
    rule = arithmetic.on_wide_floats(op, Rule(fuse), [value.type.element for value in values])
    return rule, [context.items[value] for value in values]


def _lanewise(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, kind = context.b, op.result.type
    rule, inputs = _fused(context, op) or (arithmetic.rule_for(op, context.variant), operands)
    function = partial(rule.function, b)
    data = tiles.computed(b, floats.held_as(kind), function, [x.data for x in inputs], rule.cost)
    indexing = op.result in context.plan.indexing
    if rule.cost >= arithmetic.COSTLY and (indexing or context.variant.finds_nans):
        data = tiles.kept(b, data)
    item = Item(data, marks.inherited(context, op, operands))

    if kind.is_pointer:
        item = replace(item, region=_region(b, op, operands))
    if indexing:
        item = _follow_index(context, op, operands, item)
    if op.name in _DIVISIONS:
        item = _check_divisor(context, op, operands[1], item)
    if kind.is_float and not op.name.startswith(_NOT_ARITHMETIC):
        context.count_flops(op, kind.numel * (2 if op.name == "math.fma" else 1))
    if kind.is_float and context.variant.finds_nans and "bitcast" not in op.name:
        pairs = zip(operands, op.operands, strict=True)
        each = [marks.badness(b, operand.data, value.type) for operand, value in pairs]
        before = tiles.computed(
            b, "i32", lambda *all: reduce(partial(b.intrinsic, "smax"), all), each
        )
        item = replace(item, marks=marks.follow_nans(context, op, data, kind, item.marks, before))
    return [item]


def _region(b: Builder, op: Op, operands: list[Item]) -> Tile:
    regions = [operand.region for operand in operands if operand.region]
    if op.name == "tt.int_to_ptr":
        return locate(b, operands[0].data)
    if op.name == "arith.select" and regions[0].uniform != (regions[1].uniform or False):
        return tiles.computed(b, "i32", b.select, [operands[0].data, *regions])
    return regions[0]


def locate(b: Builder, addresses: Tile) -> Tile:
    compact, left = tiles.distinct(addresses)
    found = b.buffer("i32", compact.lanes)
    b.call("tw_locate", tiles.in_memory(b, compact, "located"), found, compact.lanes)
    regions = (
        tiles.stored(found, "i32", compact.bits) if left else tiles.uniform(b.load(found, "i32"))
    )
    return tiles.moved(regions, addresses.bits, left)


def _follow_index(context: Context, op: Op, operands: list[Item], item: Item) -> Item:
    """Work out what is known of a value that may reach an address or a mask."""
    b, kind, varies = context.b, op.result.type, item.data.uniform is None
    if kind.bits == 1:
        return replace(item, all_true=spans.certainty(b, op, operands)) if varies else item
    item = replace(item, steps=strides.after(op, operands))
    if op.name not in WRAPPING or op.attributes.get("modular"):
        return (
            replace(item, span=spans.exact(b, op, operands)) if varies and kind.is_integer else item
        )
    signed = context.plan.indexing[op.result]
    if op.name == "arith.trunci" and not signed:
        return item
    span, may_wrap = spans.wrapping(b, op, operands, signed=signed)
    if not context.variant.traced:
        context.doubt(may_wrap)
        return replace(item, span=span)
    site = context.site(
        op, shape=kind.shape, details={"op": op.name, "bits": kind.bits, "signed": signed}
    )
    test = partial(marks.wraps, b, op, signed=signed)
    wrapped = tiles.computed(b, "i1", test, [item.data, *(x.data for x in operands)], 4)
    fresh = marks.where(b, may_wrap, wrapped, context.mark(Cause.WRAPPED, site))
    return replace(
        item, span=spans.unless(b, may_wrap, span), marks=marks.first_only(b, item.marks, fresh)
    )


def _check_divisor(context: Context, op: Op, divisor: Item, item: Item) -> Item:
    b = context.b
    possible = spans.may_be_zero(b, divisor)
    if possible.known == 0:
        return item
    if not context.variant.traced:
        context.doubt(possible)
        return item
    site = context.site(op, shape=op.result.type.shape, details={"claim": "divisor", "op": op.name})
    zero = tiles.computed(b, "i1", lambda y: b.compare("eq", y, 0), [divisor.data])
    if not op.result.type.shape:
        with b.when(possible):
            holds = tiles.in_memory(b, tiles.uniform(b.invert(TRUE)), "claim")
            b.call(
                "tw_require",
                PROGRAM,
                site,
                holds,
                context.marks_in_memory(divisor.marks, "claim marks"),
                0,
            )
    mark = context.mark(Cause.DIVIDED if op.result.type.shape else Cause.FAULTED, site)
    return replace(
        item, marks=worst(b, [item.marks, marks.where(b, possible, zero, mark)], zero.bits)
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(arithmetic.NAMES, _lanewise),
    "arith.constant": _constant,
    "tt.get_num_programs": _grid,
    "tt.get_program_id": _grid,
    "tt.make_range": _range,
    "ub.poison": _poison,
}
