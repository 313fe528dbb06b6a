"""Matrix products. The operands are converted here, and the runtime multiplies them."""

from collections.abc import Callable
from functools import partial

from tilewright.errors import Unsupported
from tilewright.execute.codegen import floats, folds, shapes, taints, tiles
from tilewright.execute.codegen.builder import Builder, Reg
from tilewright.execute.codegen.context import Context, Lowering
from tilewright.execute.codegen.lowered import Lowered, keep_taint, worst
from tilewright.execute.codegen.tiles import Tile
from tilewright.ir import Op, Type
from tilewright.ir.enums import InputPrecision

_SCALED_FORMATS = {"E4M3": "f8E4M3FN", "E5M2": "f8E5M2", "E2M1": "f4E2M1FN"}
_SCALED_FORMATS |= {"BF16": "bf16", "FP16": "f16"}
Convert = Callable[[Reg], Reg]


def _converted(b: Builder, tile: Tile, kind: str, convert: Convert | None) -> Tile:
    return tiles.computed(b, kind, convert, [tile]) if convert else tile


def _multiply(
    context: Context, op: Op, operands: list[Lowered], depth: int, converts: list[Convert | None]
) -> Tile:
    b, result = context.b, op.result.type
    kind = "i32" if result.is_integer else "double" if result.element == "f64" else "float"
    *_, m, n = result.shape
    matrices = []
    for name, matrix, convert, (rows, columns) in zip(
        "ab", operands, converts, ((m, depth), (depth, n)), strict=False
    ):
        address = tiles.in_memory(
            b, _converted(b, (matrix.transposed or matrix).data, kind, convert), name
        )
        matrices.append(
            (address, rows * columns, *((1, rows) if matrix.transposed else (columns, 1)))
        )
    narrow = result.element in floats.FORMATS
    widen = partial(floats.widen, b, element=result.element) if narrow else None
    c = tiles.in_memory(b, _converted(b, operands[2].data, kind, widen), "c")
    out = b.buffer(kind, result.numel)
    with b.repeat(result.numel // (m * n)) as batch:

        def nth(address: Reg, numel: int) -> Reg:
            return b.at(address, kind, b.op("mul", batch, numel))

        strided: list[Reg | int] = []
        for address, numel, row_stride, column_stride in matrices:
            strided += nth(address, numel), row_stride, column_stride
        b.call(f"tw_dot_{kind}", *strided, nth(c, m * n), nth(out, m * n), m, n, depth)
    context.count_flops(op, 2 * result.numel * depth)
    product = tiles.stored(out, kind, tiles.log2(result.numel))
    rounding = partial(floats.narrow, b, element=result.element) if narrow else None
    return _converted(b, product, floats.held_as(result), rounding)


def _spread(b: Builder, shape: tuple[int, ...], depth: int, side: int, tile: Tile) -> Tile:
    """For each result, the maximum of its row of a (side 0) or its column of b (side 1)."""
    rows, columns = shapes.axis_bits(shape)[-2:]
    bits = tiles.log2(Type("", shape).numel)
    low, repeated = (len(columns), rows) if side else (0, columns)
    (lines,) = folds.reduce(b, [tile], range(low, low + tiles.log2(depth)), folds.greatest(b))
    return tiles.moved(lines, bits, [bit for bit in range(bits) if bit not in repeated])


def _product(
    context: Context,
    op: Op,
    operands: list[Lowered],
    kinds: list[Type],
    converts: list[Convert | None],
) -> list[Lowered]:
    b, result, depth = context.b, op.result.type, kinds[0].shape[-1]
    data = _multiply(context, op, operands, depth, converts)
    spreads = [partial(_spread, b, result.shape, depth, side) for side in (0, 1)]
    sides = [keep_taint(b, operands[side].taint, data.bits, spreads[side]) for side in (0, 1)]
    product = Lowered(data, worst(b, [*sides, operands[2].taint], data.bits))
    if context.variant.finds_nans and result.is_float:
        pairs = zip(operands, [*kinds, result], strict=True)
        x, y, z = (taints.float_class(b, operand.data, kind) for operand, kind in pairs)
        before = taints.worst_class(b, [spreads[0](x), spreads[1](y), z])
        product = taints.follow_nans(context, op, product, result, before)
    return [product]


def _dot(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, kinds = context.b, [value.type for value in (op.a, op.b)]

    def conversion(kind: Type) -> Convert | None:
        if kind.is_integer:
            return lambda x: b.cast("sext", x, "i32")
        if kind.element == "f32" and op.inputPrecision == InputPrecision.TF32:
            return partial(floats.to_tf32, b, rounding="zero")  # Matrix units ignore the low bits.
        narrow = kind.element in floats.FORMATS
        return partial(floats.widen, b, element=kind.element) if narrow else None

    return _product(context, op, operands, kinds, list(map(conversion, kinds)))


def _decode(b: Builder, matrix: Lowered, shape: list[int], form: str, packed_axis: int) -> Lowered:
    """An operand of a scaled product as floats. `shape` is doubled where two share a byte."""
    if form not in _SCALED_FORMATS:
        raise Unsupported("a scaled dot of 6-bit floats")
    if form == "E2M1":
        high = Lowered(
            tiles.computed(b, "i8", lambda x: b.op("lshr", x, 4), [matrix.data]), matrix.taint
        )
        matrix = shapes.join(b, matrix, high, shapes.axis_bits(shape)[packed_axis].start)
        shape[packed_axis] *= 2
    widen = partial(floats.widen, b, element=_SCALED_FORMATS[form])
    return Lowered(tiles.computed(b, "float", widen, [matrix.data], 10), matrix.taint)


def _scale(
    b: Builder, matrix: Lowered, shape: list[int], scale: Lowered, kind: Type, side: int
) -> Lowered:
    """Multiply by scales, which have a row for each row of a, or each column of b."""
    *_, rows, columns = shapes.axis_bits(shape)
    deep, wide = (rows, columns) if side else (columns, rows)
    groups = deep[len(deep) - tiles.log2(kind.shape[-1]) :]
    origins = [*groups, *wide, *range(rows.stop, matrix.data.bits)][: scale.data.bits]

    def factor(bits: Reg) -> Reg:
        if kind.is_float:
            return floats.widen(b, bits, kind.element)
        power = b.intrinsic("umax", b.op("shl", b.cast("zext", bits, "i32"), 23), 1 << 22)
        return b.select(b.compare("eq", bits, -1), float("nan"), b.cast("bitcast", power, "float"))

    factors = Lowered(tiles.kept(b, tiles.computed(b, "float", factor, [scale.data])), scale.taint)
    factors = shapes.move(factors, matrix.data.bits, origins)
    data = tiles.computed(b, "float", partial(b.op, "fmul"), [matrix.data, factors.data])
    return Lowered(data, worst(b, [matrix.taint, factors.taint], data.bits))


def _dot_scaled(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, decoded, kinds = context.b, [], []
    for side, (name, hand) in enumerate((("a", "lhs"), ("b", "rhs"))):
        shape = list(op.operands[side].type.shape)
        along_depth = op.attributes.get(f"{hand}_k_pack", True)
        packed_axis = -1 if along_depth != side else -2
        matrix = _decode(
            b, operands[side], shape, getattr(op, f"{name}_elem_type").name, packed_axis
        )
        if scale := getattr(op, f"{name}_scale"):
            matrix = _scale(b, matrix, shape, context.lowered[scale], scale.type, side)
        decoded.append(matrix)
        kinds.append(Type("f32", tuple(shape)))
    return _product(context, op, [*decoded, operands[2]], kinds, [None, None])


LOWERINGS: dict[str, Lowering] = {"tt.dot": _dot, "tt.dot_scaled": _dot_scaled}
