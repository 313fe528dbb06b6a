"""Carries one offset through a loop in place of a tensor of pointers that all advance alike.

The pointers then keep their known strides, and are never written to memory.
"""

from dataclasses import replace

from tilewright.ir.nodes import Block, Op, Value
from tilewright.ir.simplify.writer import I64, Writer


def add(writer: Writer, loop: Op) -> tuple[Value, ...]:
    """Write an `scf.for`, and return the values that replace its results."""
    (body,) = loop.body
    *inside, end = body.ops
    arguments, starts = list(body.arguments[1:]), list(loop.init_args)
    nexts, results = list(end.operands), list(loop.results)
    before: list[Op] = []
    after: list[Op] = []
    origins: dict[int, Value] = {}
    for index, pointers in enumerate(body.arguments[1:]):
        if not (pointers.type.is_pointer and pointers.type.shape):
            continue
        with writer.block(tail := list[Op]()):
            offset = Value(pointers.name, I64)
            advanced = _advanced(writer, nexts[index], pointers, offset)
        if advanced is None:
            continue
        after += tail
        origins[index] = starts[index]
        with writer.block(before):
            moved = writer.spread(offset, pointers.type.shape)
            writer.add(Op("tt.addptr", (starts[index], moved), (pointers,), {}, frames=loop.frames))
        arguments[index], nexts[index] = offset, advanced
        starts[index], results[index] = writer.constant(0, I64), Value(pointers.name, I64)

    ops = (*before, *inside, *after, replace(end, operands=tuple(nexts)))
    region = (Block((body.arguments[0], *arguments), ops),)
    operands = (loop.lb, loop.ub, loop.step, *starts)
    writer.add(replace(loop, operands=operands, results=tuple(results), regions=(region,)))
    for index, origin in origins.items():
        moved = writer.spread(results[index], origin.type.shape)
        results[index] = writer.binary("tt.addptr", origin, moved)
    return tuple(results)


def _advanced(writer: Writer, value: Value, pointers: Value, offset: Value) -> Value | None:
    """Add to `offset` what `value` adds to `pointers`, if that is the same in every element."""
    while value is not pointers:
        op = writer.definitions.get(value)
        step = writer.uniform(op.offset) if op and op.name == "tt.addptr" else None
        if op is None or step is None:
            return None
        offset, value = writer.binary("arith.addi", offset, writer.wide(step)), op.ptr
    return offset
