"""Operations that apply a function of the user's: reduce, scan and map; and the histogram."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tilewright.execute.abi import Cause
from tilewright.execute.codegen import (
    arithmetic,
    control,
    floats,
    folds,
    marks,
    shapes,
    spans,
    tiles,
)
from tilewright.execute.codegen.builder import NULL, Builder, Reg, constant
from tilewright.execute.codegen.context import Context, Lowering
from tilewright.execute.codegen.items import Item, Marks, marks_at, tile_of, worst
from tilewright.execute.codegen.lanewise import locate
from tilewright.execute.codegen.tiles import VECTOR_BITS, Tile
from tilewright.execute.plan import follows_wraps
from tilewright.ir import Op, Region, Value


def _is_straight(region: Region) -> bool:
    """Whether a function is plain arithmetic, which can be applied to whole vectors."""
    names = {op.name for op in region[0].ops[:-1]}
    return len(region) == 1 and names <= arithmetic.NAMES | {"arith.constant"}


def _item(context: Context, value: Value, tile: Tile, found: Marks | None = None) -> Item:
    return Item(tile, found, region=locate(context.b, tile) if value.type.is_pointer else None)


def _apply(context: Context, op: Op, arguments: list[Reg]) -> list[Reg]:
    """Call an operation's function: on vectors if it is straight, and otherwise on scalars."""
    b, (region,) = context.b, op.regions
    if not _is_straight(region):
        for value, argument in zip(region[0].arguments, arguments, strict=True):
            context.items[value] = _item(context, value, tiles.uniform(argument))
        returned = next(block.ops[-1] for block in region if block.ops[-1].name.endswith("return"))
        return [item.scalar for item in control.run_region(context, region, returned.operands)]
    known = dict(zip(region[0].arguments, arguments, strict=True))

    def find(value: Value) -> Reg:
        return known[value] if value in known else context.items[value].scalar

    *body, end = region[0].ops
    for inner in body:
        if inner.name == "arith.constant":
            known[inner.result] = floats.literal(b, inner.attributes["value"], inner.result.type)
        else:
            known[inner.result] = arithmetic.rule_for(inner, context.variant).function(
                b, *map(find, inner.operands)
            )
    return list(map(find, end.operands))


def spread_marks(
    context: Context, found: Marks | None, spread: Callable[[Tile], Tile], bits: int
) -> Marks | None:
    """Take marks through a loop that runs only if there are any."""
    if found is None:
        return None
    b = context.b
    address = b.buffer("i32", 1 << bits)
    with b.when(found.possible):
        tiles.write(b, spread(found.tile), address)
    return marks_at(b, found.possible, address, bits)


def _fold(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, kind = context.b, op.operands[0].type
    axis = shapes.axis_bits(kind.shape)[op.attributes["axis"]]
    loop = (
        folds.reduce
        if op.name == "tt.reduce"
        else partial(folds.scan, reverse=op.attributes["reverse"])
    )
    context.check_doubts()
    steps = [inner.name for inner in op.regions[0][0].ops[:-1]]
    if steps == ["arith.addf"] and kind.element in floats.FORMATS:
        results = [_narrow_sums(b, operands[0].data, kind.element, partial(loop, b, axis=axis))]
    else:
        vector_bits = VECTOR_BITS if _is_straight(op.regions[0]) else 0
        lanes = [operand.data for operand in operands]
        results = loop(b, lanes, axis, lambda x, y: _apply(context, op, x + y), vector_bits)
    if kind.is_float:
        context.count_flops(op, kind.numel)

    def spread(tile: Tile) -> Tile:
        return loop(b, [tile], axis, folds.greatest(b))[0]

    given = worst(b, (operand.marks for operand in operands), operands[0].data.bits)
    if given and not all(follows_wraps(inner) for inner in op.regions[0][0].ops if inner.results):
        given = marks.without_wraps(b, given)
    found = spread_marks(context, given, spread, results[0].bits)
    if steps == ["arith.addi"] and kind.bits < 64 and context.plan.indexing.get(op.result):
        wrapped = _wrapped_sums(context, op, operands[0], results[0], partial(loop, b, axis=axis))
        found = marks.first_only(b, found, wrapped) if wrapped else found
    items = [
        _item(context, value, tile, found) for value, tile in zip(op.results, results, strict=True)
    ]
    if context.variant.finds_nans:
        each = (
            marks.badness(b, x.data, value.type)
            for x, value in zip(operands, op.operands, strict=True)
        )
        before = spread(
            tile_of(
                worst(b, (Marks(constant(1, "i1"), tile) for tile in each), operands[0].data.bits),
                0,
            )
        )
        return [
            replace(
                item, marks=marks.follow_nans(context, op, item.data, value.type, found, before)
            )
            for item, value in zip(items, op.results, strict=True)
        ]
    return items


def _narrow_sums(b: Builder, terms: Tile, element: str, loop: Callable[..., list[Tile]]) -> Tile:
    """A GPU adds in a shallow tree. Our long chains would lose far more, so they run in fp32."""
    wide = tiles.computed(b, "float", partial(floats.widen, b, element=element), [terms])
    sums = loop([wide], combine=lambda x, y: [b.op("fadd", x[0], y[0])])
    return tiles.computed(b, terms.type, partial(floats.narrow, b, element=element), sums)


def _wrapped_sums(
    context: Context, op: Op, terms: Item, sums: Tile, loop: Callable[..., list[Tile]]
) -> Marks | None:
    """Where sums that become an index could wrap, add them up again in 64 bits and compare."""
    b, kind = context.b, op.operands[0].type
    ends = [
        b.op("mul", b.cast("sext", end, "i64"), kind.shape[op.attributes["axis"]])
        for end in spans.span_of(b, terms)
    ]
    limit = 1 << kind.bits - 1
    possible = b.op("or", b.compare("slt", ends[0], -limit), b.compare("sge", ends[1], limit))
    if not context.variant.traced:
        context.doubt(possible)
        return None
    site = context.site(op, details={"op": "arith.addi", "bits": kind.bits, "signed": True})

    def compare(tile: Tile) -> Tile:
        wide = tiles.computed(b, "i64", lambda x: b.cast("sext", x, "i64"), [tile])
        (exact,) = loop([wide], combine=lambda x, y: [b.op("add", x[0], y[0])])
        differs = tiles.computed(
            b, "i1", lambda x, y: b.compare("ne", b.cast("sext", x, "i64"), y), [sums, exact]
        )
        return marks.where(b, possible, differs, context.mark(Cause.WRAPPED, site)).tile

    return spread_marks(context, Marks(possible, terms.data), compare, sums.bits)


def map_packs(
    context: Context,
    op: Op,
    operands: list[Item],
    pack: int,
    function: Callable[[list[Reg]], list[Reg]],
    vector_bits: int = VECTOR_BITS,
) -> list[Item]:
    """Apply a function that takes `pack` adjacent lanes of each operand, and gives as many of each
    result. A tile of fewer lanes is padded with repeats."""
    b, bits, low = context.b, tiles.log2(op.results[0].type.numel), tiles.log2(pack)
    packs = max(0, bits - low)
    padded = [x if bits >= low else shapes.move(x, low, range(bits)) for x in operands]
    kinds = [floats.held_as(value.type) for value in op.results for _ in range(pack)]
    outputs = [b.buffer(kind, 1 << packs) for kind in kinds]
    context.check_doubts()
    with tiles.sweep(b, packs, vector_bits) as point:
        lanes = [
            shapes.part(x, index, pack).data.at(b, point) for x in padded for index in range(pack)
        ]
        for output, result in zip(outputs, function(lanes), strict=True):
            tiles.put(b, output, point, result)

    given = worst(b, (operand.marks for operand in operands), bits)
    found = given and marks.without_wraps(b, given)
    results = []
    for index, value in enumerate(op.results):
        parts = [
            tiles.stored(outputs[at], kinds[at], packs)
            for at in range(index * pack, index * pack + min(pack, 1 << bits))
        ]
        while len(parts) > 1:
            half = len(parts) // 2
            parts = [
                tiles.interleaved(x, y, 0) for x, y in zip(parts[:half], parts[half:], strict=True)
            ]
        results.append(_item(context, value, parts[0], found))
    return results


def _map(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    vector_bits = VECTOR_BITS if _is_straight(op.regions[0]) else 0
    return map_packs(
        context, op, operands, op.attributes["pack"], partial(_apply, context, op), vector_bits
    )


def _histogram(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, (values, *mask), count = context.b, operands, op.result.type.numel
    wide = tiles.computed(b, "i64", lambda x: b.cast("zext", x, "i64"), [values.data])
    bins, bits = b.buffer("i32", count), tiles.log2(count)
    active = tiles.in_memory(b, mask[0].data, "mask") if mask else NULL
    b.call("tw_histogram", tiles.in_memory(b, wide, "values"), active, wide.lanes, bins, count)
    given = values.marks
    if given and mask:
        given = marks.derived(b, given, lambda mark, on: b.select(on, mark, 0), mask[0].data)

    def spread(tile: Tile) -> Tile:
        return tiles.moved(
            folds.reduce(b, [tile], range(tile.bits), folds.greatest(b))[0], bits, []
        )

    found = spread_marks(
        context, worst(b, [given, *(x.marks for x in mask)], wide.bits), spread, bits
    )
    return [Item(tiles.stored(bins, "i32", bits), found)]


LOWERINGS: dict[str, Lowering] = {
    "tt.histogram": _histogram,
    "tt.map_elementwise": _map,
    "tt.reduce": _fold,
    "tt.scan": _fold,
}
