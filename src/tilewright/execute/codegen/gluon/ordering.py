"""Waits, fences, mbarriers and partitions."""

from collections.abc import Callable
from dataclasses import replace

from tilewright.errors import Unsupported
from tilewright.execute.abi import structs
from tilewright.execute.codegen import tiles
from tilewright.execute.codegen.builder import IRBuilder, Reg
from tilewright.execute.codegen.context import PROGRAM, Context, Lowerings
from tilewright.execute.codegen.control import run_region
from tilewright.execute.codegen.lowered import Lowered, Taint
from tilewright.execute.codegen.tiles import Tile
from tilewright.ir import Op
from tilewright.ir.gluon import Order, Signal


def signal_of(b: IRBuilder, signal: Signal) -> Reg:
    fields = {name: getattr(signal, name) for name, _ in structs.Signal._fields_}
    return b.data(bytes(structs.Signal(**fields)))


def _mbarrier(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, given = context.b, op.named(operands)
    context.emit_guard()
    parity = b.cast("zext", context.branch_on(op, given.phase), "i64") if given.phase else 0
    site = context.site(op, details={"what": op.what, "signal": op.signal})
    arguments = given.handle.scalar, signal_of(b, op.signal), parity
    return [Lowered(tiles.uniform(b.call("tw_mbarrier", PROGRAM, site, *arguments, returns="i32")))]


def _order(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    context.emit_guard()
    context.is_specialized &= op.action != Order.JOIN
    site = context.site(op, details={"count": op.count})
    context.b.call("tw_order", PROGRAM, site, op.action, op.engine, op.count)
    return []


def _in_flight(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    site = context.site(op, details={"what": "wgmma"})
    return [replace(operands[0], ticket=context.b.call("tw_ticket", PROGRAM, site, returns="i64"))]


def _landed(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    if ticket := operands[0].ticket:
        context.b.call("tw_landed", PROGRAM, context.site(op), ticket)
    return []


def _cancel(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    return [Lowered(tiles.uniform(context.b.call("tw_cancel", PROGRAM, returns="i64")))]


def _capture(b: IRBuilder, value: Lowered) -> Callable[[], Lowered]:
    """Put a scalar into scratch memory. Return a function that reads it back, on another stack."""
    if value.data.bits:
        raise Unsupported("a partition that is given a tensor")

    def kept(tile: Tile) -> Callable[[], Tile]:
        if tile.uniform is not None and tile.uniform.known is not None:
            return lambda: tile
        address = tiles.write(b, tile, b.buffer(tile.type, 1))
        return lambda: tiles.loaded(b, address, tile.type, 0)

    data, buffer_id = kept(value.data), value.buffer_id and kept(value.buffer_id)
    label = value.taint and kept(value.taint.tile)

    def read() -> Lowered:
        tile = label() if label else None
        taint = Taint(b.compare("ne", tile.at(b, ()), 0), tile) if tile else None
        return Lowered(data(), taint, buffer_id=buffer_id() if buffer_id else None)

    return read


def _partition(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, outer = context.b, context.lowered
    context.emit_guard()
    used = dict.fromkeys(value for inner in op.walk() for value in inner.operands)
    captured = {value: _capture(b, outer[value]) for value in used if value in outer}
    context.is_specialized = True
    context.entries.append(entry := b.label())
    b.call("tw_spawn", PROGRAM, op.number, len(context.entries))
    b.jump(onward := b.label())
    b.place(entry)
    with b.apart():
        context.lowered = {value: read() for value, read in captured.items()}
        context.partition = op.number
        run_region(context, op.body, ())
    b.emit("ret void")
    context.lowered, context.partition = outer, 0
    b.place(onward)
    return []


LOWERINGS: Lowerings = {
    "tw.mbarrier": _mbarrier,
    "tw.order": _order,
    "tw.in_flight": _in_flight,
    "tw.landed": _landed,
    "tw.cancel": _cancel,
    "tw.partition": _partition,
}
