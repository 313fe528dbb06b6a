"""Operations that rearrange elements. All but `gather` only move bits of the index."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tilewright.execute.abi import Cause
from tilewright.execute.codegen import intervals, strides, taints, tiles
from tilewright.execute.codegen.builder import FALSE, IRBuilder, Reg
from tilewright.execute.codegen.context import PROGRAM, Context, Lowerings
from tilewright.execute.codegen.lowered import Lowered, Step, Taint, tile_of, worst
from tilewright.execute.codegen.tiles import Bit, Point, Tile
from tilewright.ir import Op


def axis_bits(shape: Sequence[int]) -> list[range]:
    """The bits of the row-major index that each axis has."""
    ranges, low = [], 0
    for extent in reversed(shape):
        ranges.append(range(low, low := low + tiles.log2(extent)))
    return ranges[::-1]


def move(source: Lowered, bits: int, origins: Sequence[int | Bit]) -> Lowered:
    """Rearrange all parts of a value, as `tiles.moved` does one."""
    steps: list[Step] = [None] * bits
    for origin, step in zip(origins, strides.steps_of(source), strict=True):
        if isinstance(origin, int):
            steps[origin] = step
    each = partial(tiles.moved, bits=bits, origins=origins)
    taint = source.taint and Taint(source.taint.possible, each(source.taint.tile))
    data, buffer_id = each(source.data), source.buffer_id and each(source.buffer_id)
    runs = source.runs if [*origins] == [*range(source.data.bits)] else None
    known = source.interval, tuple(steps), source.all_true
    return Lowered(data, taint, *known, buffer_id, runs=runs)


def join(b: IRBuilder, first: Lowered, second: Lowered, position: int) -> Lowered:
    bits, taint = first.data.bits, worst(b, [first.taint, second.taint], first.data.bits)
    both = partial(tiles.interleaved, position=position)
    if taint:
        taint = Taint(taint.possible, both(tile_of(first.taint, bits), tile_of(second.taint, bits)))
    buffer_id = first.buffer_id and second.buffer_id and both(first.buffer_id, second.buffer_id)
    return Lowered(both(first.data, second.data), taint, buffer_id=buffer_id)


def part(source: Lowered, index: int, count: int) -> Lowered:
    """Every `count`-th element, from element `index` on."""
    low = tiles.log2(count)
    fixed: list[Bit] = [("fixed", index >> bit & 1) for bit in range(low)]
    return move(source, source.data.bits - low, [*fixed, *range(source.data.bits - low)])


def _same_order(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    return [replace(operands[0], transposed=None)]


def _broadcast(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    before, after = op.src.type, op.result.type
    pairs = list(zip(before.shape, axis_bits(after.shape), strict=False))
    origins = [bit for extent, bits in reversed(pairs) if extent > 1 for bit in bits]
    (source,) = operands
    is_mask = after.bits == 1 and op.result in context.facts.indexing
    if is_mask and source.data.varies and source.all_true == FALSE:
        source = replace(source, all_true=intervals.measure_all_true(context.b, source.data))
    return [move(source, tiles.log2(after.numel), origins)]


def _transpose(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    (source,), order = operands, list(op.order)
    if source.data.cost > 2 and op.result not in context.facts.indexing:
        source = replace(source, data=tiles.kept(context.b, source.data))
    places = axis_bits(op.result.type.shape)
    origins = [bit for axis in reversed(range(len(order))) for bit in places[order.index(axis)]]
    rank = len(order)
    flips = order == [*range(rank - 2), rank - 1, rank - 2]
    return [replace(move(source, source.data.bits, origins), transposed=source if flips else None)]


def _join(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, (first, second) = context.b, operands
    joined = join(b, first, second, 0 if op.name == "tt.join" else first.data.bits)
    if op.result.type.bits == 1:
        all_true = b.op("and", intervals.all_true(first), intervals.all_true(second))
        joined = replace(joined, all_true=all_true)
    return [joined]


def _check_indices(context: Context, op: Op, indices: Lowered) -> Taint | None:
    """Triton reads an index of fewer than 32 bits as unsigned."""
    b, extent = context.b, op.operands[0].type.shape[op.axis]
    possible = intervals.may_leave(b, indices, extent)
    if not context.variant.tracks_taint:
        context.deoptimize_if(possible)
        return None
    kind = op.operands[0].type
    details = {"check": "gather", "axis": op.axis, "extent": extent}
    # Triton gathers with shuffles, which cannot fault, unless a tile of one axis spans warps.
    details["may fault"] = context.variant.guards_shared and kind.shape == (extent,) and extent > 32
    site = context.site(op, shape=op.result.type.shape, item_bytes=kind.item_bytes, details=details)
    wide = tiles.computed("i64", lambda x: b.resize(x, "i64", signed=x.bits >= 32), indices.data)
    with b.when(possible):
        labels = context.taint_in_memory(indices.taint, "condition taint")
        b.call("tw_indices", PROGRAM, site, tiles.in_memory(b, wide, "values"), labels, extent)
    beyond = tiles.computed("i1", lambda x: b.compare("uge", x, extent), wide)
    return taints.where(b, possible, beyond, Cause.GATHERED, site)


def _gather(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    """An index beyond the axis is reported, and wraps around."""
    b, (source, indices), bits = context.b, operands, tiles.log2(op.result.type.numel)
    taken, given = (axis_bits(value.type.shape)[op.axis] for value in op.operands)

    def gathered(tile: Tile) -> Tile:
        address = tile.address or tiles.write(b, tile, b.buffer(tile.type, tile.numel))

        def read(b: IRBuilder, point: Point) -> Reg:
            others = (*point[: given.start], *[tiles.ZERO] * len(taken), *point[given.stop :])
            index = b.resize(indices.data.at(b, point), "i32", signed=False)
            index = b.op("and", index, (1 << len(taken)) - 1)
            start = tiles.counting(0, len(others)).recipe(b, others)
            return b.gather(address, tile.type, b.op("add", start, b.op("shl", index, taken.start)))

        return Tile(tile.type, bits, (1 << bits) - 1, indices.data.cost + 16, read)

    taint = source.taint and Taint(source.taint.possible, gathered(source.taint.tile))
    taint = worst(b, [taint, indices.taint, _check_indices(context, op, indices)], bits)
    data, buffer_id = gathered(source.data), source.buffer_id and gathered(source.buffer_id)
    return [Lowered(data, taint, buffer_id=buffer_id)]


LOWERINGS: Lowerings = {
    "tt.broadcast splat": _broadcast,
    "tt.expand_dims reshape unsplat": _same_order,
    "tt.gather": _gather,
    "tt.join cat": _join,
    "tt.split": lambda context, op, operands: [part(operands[0], index, 2) for index in (0, 1)],
    "tt.trans": _transpose,
}
