"""Matrix products. The operands are converted here, and the runtime multiplies them."""

from collections.abc import Callable
from functools import partial

from tilewright.errors import Unsupported
from tilewright.execute.codegen import floats, folds, marks, shapes, tiles
from tilewright.execute.codegen.builder import Builder, Reg
from tilewright.execute.codegen.context import Context, Lowering
from tilewright.execute.codegen.items import Item, worst
from tilewright.execute.codegen.regions import spread_marks
from tilewright.execute.codegen.tiles import Tile
from tilewright.ir import Op, Type

_TF32, _E2M1 = 0, 4
_SCALED_FORMATS = {0: "f8E4M3FN", 1: "f8E5M2", _E2M1: "f4E2M1FN", 5: "bf16", 6: "f16"}
Convert = Callable[[Reg], Reg]


def _converted(b: Builder, tile: Tile, kind: str, convert: Convert | None) -> Tile:
    return tiles.computed(b, kind, convert, [tile]) if convert else tile


def _multiply(
    context: Context, op: Op, operands: list[Item], depth: int, converts: list[Convert | None]
) -> Tile:
    b, result = context.b, op.result.type
    kind = "i32" if result.is_integer else "double" if result.element == "f64" else "float"
    *_, m, n = result.shape
    matrices = []
    for name, item, convert, (rows, columns) in zip(
        "ab", operands, converts, ((m, depth), (depth, n)), strict=False
    ):
        address = tiles.in_memory(
            b, _converted(b, (item.flipped or item).data, kind, convert), name
        )
        matrices.append((address, rows * columns, *((1, rows) if item.flipped else (columns, 1))))
    narrow = result.element in floats.FORMATS
    widen = partial(floats.widen, b, element=result.element) if narrow else None
    c = tiles.in_memory(b, _converted(b, operands[2].data, kind, widen), "c")
    out = b.buffer(kind, result.numel)
    with b.repeat(result.numel // (m * n)) as batch:

        def nth(address: Reg, lanes: int) -> Reg:
            return b.at(address, kind, b.op("mul", batch, lanes))

        strided: list[Reg | int] = []
        for address, lanes, row_stride, column_stride in matrices:
            strided += nth(address, lanes), row_stride, column_stride
        b.call(f"tw_dot_{kind}", *strided, nth(c, m * n), nth(out, m * n), m, n, depth)
    context.count_flops(op, 2 * result.numel * depth)
    product = tiles.stored(out, kind, tiles.log2(result.numel))
    rounding = partial(floats.narrow, b, element=result.element) if narrow else None
    return _converted(b, product, floats.held_as(result), rounding)


def _spread(b: Builder, shape: tuple[int, ...], depth: int, side: int, tile: Tile) -> Tile:
    """For each result, the greatest lane in its row of a (side 0) or its column of b (side 1)."""
    rows, columns = shapes.axis_bits(shape)[-2:]
    bits = tiles.log2(Type("", shape).numel)
    low, repeated = (len(columns), rows) if side else (0, columns)
    (lines,) = folds.reduce(b, [tile], range(low, low + tiles.log2(depth)), folds.greatest(b))
    return tiles.moved(lines, bits, [bit for bit in range(bits) if bit not in repeated])


def _product(
    context: Context,
    op: Op,
    operands: list[Item],
    kinds: list[Type],
    converts: list[Convert | None],
) -> list[Item]:
    b, result, depth = context.b, op.result.type, kinds[0].shape[-1]
    data = _multiply(context, op, operands, depth, converts)
    spreads = [partial(_spread, b, result.shape, depth, side) for side in (0, 1)]
    sides = [
        spread_marks(context, x.marks, spread, data.bits)
        for x, spread in zip(operands, spreads, strict=False)
    ]
    found = worst(b, [*sides, operands[2].marks], data.bits)
    if context.variant.finds_nans and result.is_float:
        each = [
            marks.badness(b, x.data, kind)
            for x, kind in zip(operands, [*kinds, result], strict=True)
        ]
        lines = [spreads[0](each[0]), spreads[1](each[1]), each[2]]
        before = tiles.computed(
            b, "i32", lambda x, y, z: b.intrinsic("smax", b.intrinsic("smax", x, y), z), lines
        )
        found = marks.follow_nans(context, op, data, result, found, before)
    return [Item(data, found)]


def _dot(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, kinds = context.b, [value.type for value in op.operands[:2]]

    def conversion(kind: Type) -> Convert | None:
        if kind.is_integer:
            return lambda x: b.cast("sext", x, "i32")
        if kind.element == "f32" and op.attributes.get("inputPrecision") == _TF32:
            return partial(floats.to_tf32, b, rounding="zero")  # Matrix units ignore the low bits.
        return (
            partial(floats.widen, b, element=kind.element)
            if kind.element in floats.FORMATS
            else None
        )

    return _product(context, op, operands, kinds, list(map(conversion, kinds)))


def _decode(b: Builder, item: Item, shape: list[int], form: int, packed_axis: int) -> Item:
    """An operand of a scaled product as floats. `shape` is doubled where two share a byte."""
    if form not in _SCALED_FORMATS:
        raise Unsupported("a scaled dot of 6-bit floats")
    if form == _E2M1:
        high = Item(tiles.computed(b, "i8", lambda x: b.op("lshr", x, 4), [item.data]), item.marks)
        item = shapes.join(b, item, high, shapes.axis_bits(shape)[packed_axis].start)
        shape[packed_axis] *= 2
    widen = partial(floats.widen, b, element=_SCALED_FORMATS[form])
    return Item(tiles.computed(b, "float", widen, [item.data], 10), item.marks)


def _scale(b: Builder, item: Item, shape: list[int], scale: Item, kind: Type, side: int) -> Item:
    """Multiply by scales, which have a row for each row of a, or each column of b."""
    *_, rows, columns = shapes.axis_bits(shape)
    deep, wide = (rows, columns) if side else (columns, rows)
    groups = deep[len(deep) - tiles.log2(kind.shape[-1]) :]
    origins = [*groups, *wide, *range(rows.stop, item.data.bits)][: scale.data.bits]

    def factor(bits: Reg) -> Reg:
        if kind.is_float:
            return floats.widen(b, bits, kind.element)
        power = b.intrinsic("umax", b.op("shl", b.cast("zext", bits, "i32"), 23), 1 << 22)
        return b.select(b.compare("eq", bits, -1), float("nan"), b.cast("bitcast", power, "float"))

    factors = Item(tiles.kept(b, tiles.computed(b, "float", factor, [scale.data])), scale.marks)
    factors = shapes.move(factors, item.data.bits, origins)
    data = tiles.computed(b, "float", partial(b.op, "fmul"), [item.data, factors.data])
    return Item(data, worst(b, [item.marks, factors.marks], data.bits))


def _dot_scaled(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, decoded, kinds = context.b, [], []
    for side, (name, hand) in enumerate((("a", "lhs"), ("b", "rhs"))):
        shape = list(op.operands[side].type.shape)
        along_depth = op.attributes.get(f"{hand}_k_pack", True)
        packed_axis = -1 if along_depth != side else -2
        item = _decode(b, operands[side], shape, op.attributes[f"{name}_elem_type"], packed_axis)
        for scale in op.segments()[3 + side]:
            item = _scale(b, item, shape, context.items[scale], scale.type, side)
        decoded.append(item)
        kinds.append(Type("f32", tuple(shape)))
    return _product(context, op, [*decoded, operands[2]], kinds, [None, None])


LOWERINGS: dict[str, Lowering] = {"tt.dot": _dot, "tt.dot_scaled": _dot_scaled}
