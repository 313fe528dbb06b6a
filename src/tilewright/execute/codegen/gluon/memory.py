"""Handles, and the accesses to shared and tensor memory."""

from functools import reduce
from operator import or_

from tilewright.errors import Unsupported
from tilewright.execute.abi import SiteFlag, structs
from tilewright.execute.codegen import floats, tiles
from tilewright.execute.codegen.builder import NULL, Reg, constant
from tilewright.execute.codegen.context import PROGRAM, Context, Lowerings
from tilewright.execute.codegen.elementwise import locate
from tilewright.execute.codegen.gluon.floorplan import moved_tiles
from tilewright.execute.codegen.gluon.ordering import signal_of
from tilewright.execute.codegen.lowered import Lowered, if_possible, worst
from tilewright.ir import Op
from tilewright.ir.gluon import ADDRESS_BITS, BUFFER_SHIFT, FLIPS_SHIFT
from tilewright.ir.simplify import Action

_IN_CTA = (1 << ADDRESS_BITS) - 1


def _allocate(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    context.b.call("tw_allocate", PROGRAM, context.buffers[op])
    return [Lowered(tiles.uniform(constant(context.buffers[op] << BUFFER_SHIFT, "i64")))]


def _view(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    """An index out of bounds is a fault only if the view is used, so the handle keeps it."""
    b, given = context.b, op.named(operands)
    handle = old = given.handle.scalar
    if op.folds:
        flips = b.op("and", b.op("lshr", handle, FLIPS_SHIFT), _IN_CTA)
        handle = b.op("add", b.op("xor", handle, b.op("shl", flips, FLIPS_SHIFT)), flips)
    handle = b.op("xor", b.op("add", handle, op.offset), op.flips << FLIPS_SHIFT)
    if given.index:
        index = b.cast("zext", context.branch_on(op, given.index), "i64")
        site = context.site(op, details={"count": op.count, "buffers": op.buffers})
        inside = b.op("add", handle, b.op("mul", index, op.stride))
        outside = b.op("or", index, 1 << 63 | site << 32)
        handle = b.select(b.compare("ult", index, op.count), inside, outside)
    return [Lowered(tiles.uniform(b.select(b.compare("slt", old, 0), old, handle)))]


def _head(context: Context, op: Op, handle: Lowered, **details: object) -> list[Reg | int]:
    """The first arguments of a call that makes an access."""
    view, kind = op.view, moved_tiles(op)[0].type
    context.emit_guard()
    site = context.site(
        op,
        shape=kind.shape,
        item_bytes=kind.item_bytes,
        action=Action.LOAD if op.results else Action.STORE,
        update=op.attributes.get("update", 0),
        flags=SiteFlag.BFLOAT * (kind.element == "bf16"),
        details={"what": op.what, "buffers": op.buffers, **details},
    )
    described = structs.ChipView(
        engine=view.engine,
        item_bytes=view.item_bytes,
        bits=len(view.steps),
        copies=view.copies,
        reach=reduce(or_, view.steps, view.item_bytes - 1),
        run_bytes=view.run_bytes,
        run_bits=len(view.run_steps),
        leaders=view.leaders,
        in_order=view.in_order,
        is_proxied=view.is_proxied,
        steps=view.steps,
        run_steps=view.run_steps,
        origins=tuple(-1 if each is None else each for each in view.origins),
    )
    return [PROGRAM, site, handle.scalar, context.b.data(bytes(described))]


def _room_for_result(context: Context, op: Op) -> tuple[Reg, Reg]:
    if not op.results:
        return NULL, NULL
    b, kind = context.b, op.result.type
    labels = b.buffer("i32", kind.numel) if context.variant.tracks_taint else NULL
    return b.buffer(floats.held_as(kind), kind.numel), labels


def _result(context: Context, op: Op, room: tuple[Reg, Reg], is_tainted: Reg) -> Lowered:
    b, kind, bits = context.b, op.result.type, tiles.log2(op.result.type.numel)
    data, taint = tiles.loaded(b, room[0], floats.held_as(kind), bits), None
    if context.variant.tracks_taint:
        labels = tiles.loaded(b, room[1], "i32", bits)
        taint = if_possible(b, b.compare("ne", is_tainted, 0), labels)
    return Lowered(data, taint, buffer_id=locate(b, data) if kind.is_pointer else None)


def _load(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    head, room = _head(context, op, operands[0]), _room_for_result(context, op)
    return [_result(context, op, room, context.b.call("tw_chip_load", *head, *room, returns="i64"))]


def _store(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, given = context.b, op.named(operands)
    head, data = _head(context, op, given.handle), tiles.in_memory(b, given.value.data, "data")
    labels = context.taint_in_memory(given.value.taint, "data taint")
    barrier = (given.barrier.scalar, signal_of(b, op.signal)) if given.barrier else (0, NULL)
    b.call("tw_chip_store", *head, data, labels, *barrier)
    return []


def _elements(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    """Taint on a position or the mask goes with the element."""
    b, given = context.b, op.named(operands)
    head = _head(context, op, given.handle, axis=op.axis, extent=op.extent)
    room, bits = _room_for_result(context, op), given.positions.data.bits
    taint = worst(b, (each.taint for each in operands[1:]), bits)
    inputs = (
        tiles.in_memory(b, given.positions.data, "rows"),
        tiles.in_memory(b, tiles.cast(b, "sext", given.picks.data, "i64"), "values"),
        tiles.in_memory(b, given.mask.data, "mask") if given.mask else NULL,
        tiles.in_memory(b, given.value.data, "data") if given.value else NULL,
        context.taint_in_memory(taint, "data taint"),
    )
    is_tainted = b.call("tw_chip_elements", *head, *inputs, *room, returns="i64")
    if not op.results:
        return []
    result = _result(context, op, room, is_tainted)
    taint = worst(b, [result.taint, given.positions.taint], bits)
    return [Lowered(result.data, taint, buffer_id=result.buffer_id)]


def _scratch(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    context.b.call("tw_scratch", PROGRAM, context.site(op), op.place, op.size_bytes)
    return []


def _unsupported(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    raise Unsupported(op.what)


LOWERINGS: Lowerings = {
    "tw.allocate": _allocate,
    "tw.view": _view,
    "tw.chip_load": _load,
    "tw.chip_store": _store,
    "tw.chip_elements": _elements,
    "tw.scratch": _scratch,
    "tw.unsupported": _unsupported,
}
