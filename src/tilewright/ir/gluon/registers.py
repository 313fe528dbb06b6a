"""Gluon's operations on tiles in registers, whose layouts change no values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.errors import Unsupported
from tilewright.ir.enums import IntPredicate, RoundingMode
from tilewright.ir.gluon import tiles
from tilewright.ir.gluon.lowering import Lowering, Rules
from tilewright.ir.nodes import Block, Op, Value
from tilewright.ir.simplify.writer import I32, Writer, shaped

_TWICE_FP4 = 0xC8643210  # A hexadecimal digit for each magnitude.
_PACKED = (
    "arith.addf",
    "arith.subf",
    "arith.mulf",
    "math.fma",
    "arith.minnumf",
    "arith.maxnumf",
)


def same(lowering: Lowering, op: Op) -> Sequence[Value]:
    return [lowering.new[value] for value in op.operands]


def reshaped(writer: Writer, value: Value, shape: Sequence[int]) -> Value:
    if value.type.shape == tuple(shape):
        return value
    return writer.one("tt.reshape", [value], shaped(value.type, tuple(shape)))


def iota(writer: Writer, shape: tuple[int, ...], axis: int, start: int = 0) -> Value:
    """Each element's coordinate along an axis."""
    extent = shape[axis]
    line = writer.one("tt.make_range", [], shaped(I32, (extent,)), start=start, end=start + extent)
    along = [extent if at == axis else 1 for at in range(len(shape))]
    return writer.spread(reshaped(writer, line, along), shape)


def first_held(
    holders: list[list[int]], shape: tuple[int, ...], ctas: range
) -> Iterator[int | None]:
    """The index of each CTA's first element of a tile, or None if it only has copies."""
    held, seen = [tiles.flat_index(each, shape) for each in holders], set()
    for first in (tiles.combined(held, cta) for cta in ctas):
        yield None if first in seen else first
        seen.add(first)


def _converted(writer: Writer, value: Value, element: str) -> Value:
    if value.type.element == element:
        return value
    kind = replace(value.type, element=element)
    return writer.one("tt.fp_to_fp", [value], kind, rounding=RoundingMode.RTNE.value)


def extreme_of_rows(lowering: Lowering, op: Op, tile: Value) -> Value:
    """The second result of a load from tensor memory."""
    writer, scalar = lowering.writer, shaped(tile.type, ())
    if op.attributes.get("abs"):
        tile = writer.one("math.absf", [tile], tile.type)
    name = ("min" if op.redOp == 1 else "max") + ("imumf" if op.attributes.get("NaN") else "numf")
    arguments, ops = (Value("", scalar), Value("", scalar)), list[Op]()
    with writer.block(ops):
        writer.many("tt.reduce.return", [writer.binary(f"arith.{name}", *arguments)], [])
    body = (Block(arguments, tuple(ops)),)
    return lowering.add("tt.reduce", [tile], [op.results[-1].type], [body], axis=1)[0]


def _from_fp4(writer: Writer, packed: Value, axis: int) -> Value:
    """Unpack pairs of fp4 into fp32. The low half of a byte comes first."""
    shape, rank = packed.type.shape, len(packed.type.shape)
    low = writer.one("arith.extui", [packed], shaped(I32, shape))
    high = writer.binary("arith.shrui", low, writer.constant(4, low.type))
    pairs = writer.one("tt.join", [low, high], shaped(I32, (*shape, 2)))
    order = (*range(axis + 1), rank, *range(axis + 1, rank))
    kind = shaped(I32, tuple(pairs.type.shape[at] for at in order))
    codes = writer.one("tt.trans", [pairs], kind, order=order)
    unpacked = [extent << (at == axis) for at, extent in enumerate(shape)]
    return _decoded(writer, reshaped(writer, codes, unpacked))


def from_padded_fp4(writer: Writer, padded: Value) -> Value:
    """Tensor memory may have a byte for each fp4, with its code in bits 2 to 5. Gives bf16."""
    wide = writer.one("arith.extui", [padded], shaped(I32, padded.type.shape))
    codes = writer.binary("arith.shrui", wide, writer.constant(2, wide.type))
    return _converted(writer, _decoded(writer, codes), "bf16")


def _decoded(writer: Writer, codes: Value) -> Value:
    def apply(name: str, value: Value, number: float) -> Value:
        return writer.binary(f"arith.{name}", value, writer.constant(number, value.type))

    digit = apply("shli", apply("andi", codes, 7), 2)
    twice = writer.binary("arith.shrui", writer.constant(_TWICE_FP4, codes.type), digit)
    floats = replace(codes.type, element="f32")
    size = apply("mulf", writer.one("arith.uitofp", [apply("andi", twice, 15)], floats), 0.5)
    is_positive = writer.compare(
        IntPredicate.EQ, apply("andi", codes, 8), writer.constant(0, codes.type)
    )
    return writer.select(is_positive, size, apply("mulf", size, -1.0))


def _fp4_to_fp(lowering: Lowering, op: Op) -> Sequence[Value]:
    values = _from_fp4(lowering.writer, lowering.new[op.operands[0]], op.axis)
    return [_converted(lowering.writer, values, op.result.type.element)]


def _factors(writer: Writer, scale: Value, shape: tuple[int, ...]) -> Value:
    """Scales as fp32, each repeated for its run of elements. A byte is a bare exponent."""
    if scale.type.is_integer:
        wide = writer.one("arith.extui", [scale], shaped(I32, scale.type.shape))
        bits = writer.binary("arith.shli", wide, writer.constant(23, wide.type))
        bits = writer.binary("arith.maxsi", bits, writer.constant(1 << 22, wide.type))
        scale = writer.one("tt.bitcast", [bits], replace(bits.type, element="f32"))
    pairs = list(zip(scale.type.shape, shape, strict=True))
    runs = reshaped(writer, scale, [each for own, _ in pairs for each in (own, 1)])
    runs = writer.spread(runs, tuple(each for own, whole in pairs for each in (own, whole // own)))
    return _converted(writer, reshaped(writer, runs, shape), "f32")


def _scaled_upcast(lowering: Lowering, op: Op) -> Sequence[Value]:
    writer, (values, scale) = lowering.writer, same(lowering, op)
    is_packed = op.name.endswith("fp4")
    values = _from_fp4(writer, values, op.axis) if is_packed else _converted(writer, values, "f32")
    scaled = writer.binary("arith.mulf", values, _factors(writer, scale, values.type.shape))
    return [_converted(writer, scaled, op.result.type.element)]


def _packed_arithmetic(lowering: Lowering, op: Op) -> Sequence[Value]:
    writer = lowering.writer
    if not all(each.type.is_float for each in (*op.operands, op.result)):
        raise Unsupported("packed arithmetic on fp4 or on scales")
    operands = [_converted(writer, each, "f32") for each in same(lowering, op)]
    result = writer.one(_PACKED[op.op_kind], operands, operands[0].type)
    return [_converted(writer, result, op.result.type.element)]


def _extract_slice(lowering: Lowering, op: Op) -> Sequence[Value]:
    writer, (tile,) = lowering.writer, same(lowering, op)
    for axis, (start, extent) in enumerate(
        zip(op.static_offsets, op.result.type.shape, strict=True)
    ):
        if extent != tile.type.shape[axis]:
            shape = (*tile.type.shape[:axis], extent, *tile.type.shape[axis + 1 :])
            indices = iota(writer, shape, axis, start)
            tile = writer.one("tt.gather", [tile, indices], shaped(tile.type, shape), axis=axis)
    return [tile]


RULES: Rules = {
    "ttg.convert_layout": same,
    "gluon.set_auto_layout": same,
    "amdg.in_thread_transpose": same,
    "ttg.fp4_to_fp": _fp4_to_fp,
    "amdg.scaled_upcast_fp4 scaled_upcast_fp8": _scaled_upcast,
    "amdg.extract_slice": _extract_slice,
    "ttng.packed_arith": _packed_arithmetic,
}
