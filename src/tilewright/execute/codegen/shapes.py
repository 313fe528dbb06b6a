"""Operations that rearrange lanes. All but `gather` only move bits of the index."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.execute.codegen import spans, strides, tiles
from tilewright.execute.codegen.builder import Builder, Reg
from tilewright.execute.codegen.context import Context, Lowering
from tilewright.execute.codegen.items import Item, Marks, Polynomial, tile_of, worst
from tilewright.execute.codegen.tiles import Bit, Point, Tile
from tilewright.ir import Op


def axis_bits(shape: Sequence[int]) -> list[range]:
    """The bits of the row-major index that each axis has."""
    ranges, low = [], 0
    for extent in reversed(shape):
        ranges.append(range(low, low := low + tiles.log2(extent)))
    return ranges[::-1]


def move(item: Item, bits: int, origins: Sequence[int | Bit]) -> Item:
    """Rearrange all parts of an item, as `tiles.moved` does one."""
    steps: list[Polynomial | None] = [None] * bits
    for origin, step in zip(origins, strides.steps_of(item), strict=True):
        if isinstance(origin, int):
            steps[origin] = step
    marks = item.marks and Marks(item.marks.possible, tiles.moved(item.marks.tile, bits, origins))
    region = item.region and tiles.moved(item.region, bits, origins)
    return Item(
        tiles.moved(item.data, bits, origins), marks, item.span, tuple(steps), item.all_true, region
    )


def join(b: Builder, first: Item, second: Item, position: int) -> Item:
    bits, marks = first.data.bits, worst(b, [first.marks, second.marks], first.data.bits)
    if marks:
        both = tiles.interleaved(tile_of(first.marks, bits), tile_of(second.marks, bits), position)
        marks = Marks(marks.possible, both)
    region = (
        first.region and second.region and tiles.interleaved(first.region, second.region, position)
    )
    data = tiles.interleaved(first.data, second.data, position)
    return Item(data, marks, region=region)


def part(item: Item, index: int, count: int) -> Item:
    """Every `count`-th lane, from lane `index` on."""
    low = tiles.log2(count)
    fixed: list[Bit] = [("fixed", index >> bit & 1) for bit in range(low)]
    return move(item, item.data.bits - low, [*fixed, *range(item.data.bits - low)])


def _same_order(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    return [replace(operands[0], flipped=None)]


def _broadcast(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    before, after = op.operands[0].type, op.result.type
    pairs = list(zip(before.shape, axis_bits(after.shape), strict=False))
    origins = [bit for extent, bits in reversed(pairs) if extent > 1 for bit in bits]
    return [move(operands[0], tiles.log2(after.numel), origins)]


def _transpose(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    (source,), order = operands, list(op.attributes["order"])
    if source.data.cost > 2 and op.result not in context.plan.indexing:
        source = replace(source, data=tiles.kept(context.b, source.data))
    places = axis_bits(op.result.type.shape)
    origins = [bit for axis in reversed(range(len(order))) for bit in places[order.index(axis)]]
    rank = len(order)
    flips = order == [*range(rank - 2), rank - 1, rank - 2]
    return [replace(move(source, source.data.bits, origins), flipped=source if flips else None)]


def _join(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, (first, second) = context.b, operands
    joined = join(b, first, second, 0 if op.name == "tt.join" else first.data.bits)
    if op.result.type.bits == 1:
        return [
            replace(joined, all_true=b.op("and", spans.all_true(first), spans.all_true(second)))
        ]
    return [joined]


def _split(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    return [part(operands[0], index, 2) for index in (0, 1)]


def _gather(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    """An index beyond the axis is undefined on a GPU; here it wraps round."""
    b, (source, indices), axis = context.b, operands, op.attributes["axis"]
    taken, given = (axis_bits(value.type.shape)[axis] for value in op.operands)

    def gathered(tile: Tile, address: Reg) -> Tile:
        def read(b: Builder, point: Point) -> Reg:
            others = (*point[: given.start], *[tiles.ZERO] * len(taken), *point[given.stop :])
            index = b.op(
                "and",
                b.resize(indices.data.at(b, point), "i32", signed=False),
                (1 << len(taken)) - 1,
            )
            start = tiles.counting(0, len(others)).recipe(b, others)
            return b.gather(address, tile.type, b.op("add", start, b.op("shl", index, taken.start)))

        return Tile(
            tile.type, indices.data.bits, indices.data.lanes - 1, indices.data.cost + 16, read
        )

    def copy(tile: Tile) -> Tile:
        return gathered(tile, tile.address or tiles.write(b, tile, b.buffer(tile.type, tile.lanes)))

    marks = source.marks and Marks(source.marks.possible, copy(source.marks.tile))
    marks = worst(b, [marks, indices.marks], indices.data.bits)
    return [Item(copy(source.data), marks, region=source.region and copy(source.region))]


LOWERINGS: dict[str, Lowering] = {
    "tt.broadcast": _broadcast,
    "tt.cat": _join,
    "tt.expand_dims": _same_order,
    "tt.gather": _gather,
    "tt.join": _join,
    "tt.reshape": _same_order,
    "tt.splat": _broadcast,
    "tt.split": _split,
    "tt.trans": _transpose,
    "tt.unsplat": _same_order,
}
