"""TMA's im2col mode, in which a tile's rows are the pixels that a window visits.

The descriptor becomes a pointer. The host passes its sizes and strides after it, as for any other,
and then the `geometry` that the driver would have been given.
"""

import math
from collections.abc import Sequence
from functools import reduce

from tilewright.errors import Unsupported
from tilewright.ir.enums import IntPredicate
from tilewright.ir.gluon.lowering import Lowering, scalars
from tilewright.ir.gluon.registers import iota
from tilewright.ir.nodes import Op, Type, Value
from tilewright.ir.simplify.writer import I64, shaped


def _parameters(lowering: Lowering, op: Op, rank: int) -> Sequence[Value]:
    descriptor, entry = op.operands[0], lowering.module.entry
    sources = lowering.chains.backward_slice([descriptor], only=lambda x: x.type == descriptor.type)
    given = sources.intersection(entry.parameters)
    if len(given) != 1 or op not in entry.walk():
        raise Unsupported("an im2col descriptor that is chosen at run time")
    first = entry.parameters.index(given.pop()) + 1
    sizes = [lowering.new[each] for each in entry.parameters[first : first + 2 * rank]]
    return [*sizes, *lowering.inserted[entry.parameters[first + 2 * rank - 1]]]


def load(lowering: Lowering, op: Op, kind: Type) -> Value:
    """Pixels are visited along the innermost spatial axis first, from the given one on."""
    writer, column = lowering.writer, (kind.shape[0], 1)

    def wide(values: Sequence[Value]) -> list[Value]:
        return [writer.spread(writer.wide(each), column) for each in values]

    def apply(name: str, *operands: Value) -> Value:
        return reduce(lambda x, y: writer.binary(f"arith.{name}", x, y), operands)

    starts = wide([lowering.new[each] for each in scalars(op, "i32")])
    shifts = [writer.one("arith.extui", [lowering.new[x]], I64) for x in scalars(op, "i16")]
    rank = len(starts)
    *numbers, pads_with_nan = _parameters(lowering, op, rank)
    sizes, strides, steps, lowers, uppers = (wide(numbers[at * rank :][:rank]) for at in range(5))
    one, zero = (writer.constant(each, shaped(I64, column)) for each in (1, 0))
    carry = writer.wide(iota(writer, column, 0))
    coordinates: list[Value] = []
    for axis in range(rank - 2, 0, -1):
        start, step, lower = starts[axis], steps[axis], lowers[axis]
        last = apply("subi", apply("addi", sizes[axis], uppers[axis]), one)

        def count(first: Value, last: Value = last, step: Value = step) -> Value:
            span = apply("maxsi", apply("subi", last, first), zero)
            return apply("addi", apply("divsi", span, step), one)

        later = apply("subi", carry, count(start))
        is_first = writer.compare(IntPredicate.SLT, later, zero)
        later = apply("maxsi", later, zero)
        steps_made = writer.select(is_first, carry, apply("remsi", later, count(lower)))
        origin = apply("addi", writer.select(is_first, start, lower), *wide([shifts[axis - 1]]))
        coordinates.insert(0, apply("addi", origin, apply("muli", steps_made, step)))
        laps = apply("addi", apply("divsi", later, count(lower)), one)
        carry = writer.select(is_first, zero, laps)
    image = apply("addi", starts[0], apply("muli", carry, steps[0]))
    row = (1, kind.shape[1])
    first_channel = writer.spread(writer.wide(lowering.new[scalars(op, "i32")[-1]]), row)
    channels = apply("addi", first_channel, writer.wide(iota(writer, row, 1)))
    pixels = [image, *coordinates]
    offsets = apply("addi", *(apply("muli", x, y) for x, y in zip(pixels, strides, strict=False)))
    pointers = writer.spread(lowering.new[op.operands[0]], kind.shape)
    for part in (offsets, channels):
        pointers = writer.binary("tt.addptr", pointers, writer.spread(part, kind.shape))
    limits = [*sizes[:-1], writer.spread(writer.wide(numbers[rank - 1]), row)]
    pairs = zip([*pixels, channels], limits, strict=True)
    *rows, columns = (writer.compare(IntPredicate.ULT, *each) for each in pairs)
    mask = apply("andi", *(writer.spread(x, kind.shape) for x in (apply("andi", *rows), columns)))
    padding = writer.constant(0, shaped(kind, ()))
    if kind.is_float:
        is_nan = writer.compare(IntPredicate.NE, pads_with_nan, writer.constant(0, I64))
        padding = writer.select(is_nan, writer.constant(math.nan, padding.type), padding)
    return writer.one("tt.load", [pointers, mask, writer.spread(padding, kind.shape)], kind)
