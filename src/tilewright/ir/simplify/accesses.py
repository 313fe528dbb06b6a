"""Turns each of Triton's memory operations into one `tw.access` of plain pointers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag
from typing import NamedTuple

from tilewright.errors import Unsupported
from tilewright.ir.nodes import Op, Type, Value
from tilewright.ir.operations import Effect
from tilewright.ir.simplify.writer import I1, I32, I64, Writer, shaped

Action = IntEnum("Action", "LOAD STORE ATOMIC_LOAD ATOMIC_STORE ATOMIC_UPDATE POLL", start=0)
Update = IntEnum("Update", "AND OR XOR ADD FADD SMAX SMIN UMAX UMIN EXCHANGE CAS FMAX FMIN")
Ordering = IntFlag("Ordering", "ACQUIRES RELEASES VOLATILE")
Parts = tuple[Value, ...]
_NAN_PADDING, _CTA_SCOPE, _UNSIGNED_LESS = 2, 2, 6
_ORDERINGS = {2: Ordering.ACQUIRES, 3: Ordering.RELEASES, 4: Ordering.ACQUIRES | Ordering.RELEASES}
_EFFECTS = {
    Action.LOAD: Effect.READ,
    Action.STORE: Effect.WRITE,
    Action.ATOMIC_LOAD: Effect.READ | Effect.ATOMIC,
    Action.ATOMIC_STORE: Effect.WRITE | Effect.ATOMIC,
    Action.ATOMIC_UPDATE: Effect.UPDATE,
    Action.POLL: Effect.READ | Effect.ATOMIC,
}
# By a descriptor's kind of reduction: for signed integers, unsigned ones and floats.
_REDUCTIONS = {
    1: (Update.ADD, Update.ADD, Update.FADD),
    2: (Update.SMIN, Update.UMIN, Update.FMIN),
    3: (Update.SMAX, Update.UMAX, Update.FMAX),
    6: (Update.AND,) * 3,
    7: (Update.OR,) * 3,
    8: (Update.XOR,) * 3,
}


class Operands(NamedTuple):
    pointer: Value
    mask: Value | None = None
    other: Value | None = None
    data: Value | None = None
    compare: Value | None = None

    @staticmethod
    def of(op: Op) -> "Operands":
        return Operands(**dict(zip(op.attributes["roles"], op.operands, strict=True)))


@dataclass(frozen=True, slots=True)
class Access:
    """What an access does. `through` names the kind of pointer, for the repair that fits it."""

    action: Action
    update: Update | None = None
    flags: Ordering = Ordering(0)  # noqa: RUF009
    through: str = "pointer"
    timed: bool = False

    @property
    def effect(self) -> Effect:
        return _EFFECTS[self.action]


def flatten(kind: Type) -> list[Type]:
    """The values that stand for one of this type.

    A block pointer is its base, shape, strides and offsets. A descriptor is its base, shape and
    strides, then whether it pads with NaN and whether it rounds to tf32.
    """
    if kind.pointee is None or not kind.is_tiled:
        return [kind]
    rank = len(kind.pointee.shape)
    base = Type("ptr", (), Type(kind.pointee.element.lstrip("su"), (), kind.pointee.pointee))
    return [base, *[I64] * 2 * rank, *([I32] * rank if kind.element == "ptr" else [I1, I1])]


def _access(writer: Writer, access: Access, operands: Operands) -> Parts:
    pointee = operands.pointer.type.pointee
    assert pointee is not None
    kind = shaped(pointee, operands.pointer.type.shape)
    given = {role: value for role, value in operands._asdict().items() if value is not None}
    stores = access.action in (Action.STORE, Action.ATOMIC_STORE)
    results = [] if stores else [shaped(I64, kind.shape) if kind.is_pointer else kind]
    sizes = tuple(int(value is not None) for value in operands)
    loaded = writer.many(
        "tw.access",
        list(given.values()),
        results,
        access=access,
        roles=tuple(given),
        operandSegmentSizes=sizes,
    )
    return (writer.one("tt.int_to_ptr", loaded, kind),) if loaded and kind.is_pointer else loaded


def _tile(
    writer: Writer,
    parts: Parts,
    block: Sequence[int],
    starts: Sequence[Value],
    bounded: Sequence[int],
) -> Operands:
    """The pointers and the mask of a block. A start that is a tensor gives each index itself."""
    rank, shape = len(block), tuple(block)
    pointer, mask = writer.spread(parts[0], shape), None
    for axis, (extent, start) in enumerate(zip(block, starts, strict=True)):
        line = tuple(extent if other == axis else 1 for other in range(rank))
        steps = (
            start
            if start.type.shape
            else writer.one("tt.make_range", [], Type("i32", (extent,)), start=0, end=extent)
        )
        index = writer.one("tt.reshape", [writer.wide(steps)], shaped(I64, line))
        if not start.type.shape:
            index = writer.binary("arith.addi", writer.spread(writer.wide(start), line), index)
        # Ragged descriptors count on this product wrapping, as it does in the hardware.
        factors = [index, writer.spread(parts[1 + rank + axis], line)]
        offset = writer.one("arith.muli", factors, index.type, modular=True)
        pointer = writer.binary("tt.addptr", pointer, writer.spread(offset, shape))
        if axis in bounded:
            limit = writer.binary("arith.maxsi", parts[1 + axis], writer.constant(0, I64))
            ends = [index, writer.spread(limit, line)]
            inside = writer.one("arith.cmpi", ends, shaped(I1, line), predicate=_UNSIGNED_LESS)
            inside = writer.spread(inside, shape)
            mask = inside if mask is None else writer.binary("arith.andi", mask, inside)
    return Operands(pointer, mask)


def _block_pointer(writer: Writer, op: Op, parts: Parts) -> Operands:
    block = _block_type(op).shape
    return _tile(writer, parts, block, parts[-len(block) :], op.attributes.get("boundaryCheck", ()))


def _block_type(op: Op) -> Type:
    block = op.operands[0].type.pointee
    assert block is not None
    return block


def _load(writer: Writer, op: Op, operands: list[Parts]) -> Parts:
    flags = Ordering.VOLATILE if op.attributes.get("isVolatile") else Ordering(0)
    if op.operands[0].type.is_tiled:
        padding = math.nan if op.attributes.get("padding") == _NAN_PADDING else 0
        tile = _block_pointer(writer, op, operands[0])
        tile = tile._replace(other=writer.constant(padding, op.result.type) if tile.mask else None)
        return _access(writer, Access(Action.LOAD, None, flags, "block pointer"), tile)
    plain = Operands(*(parts[0] for parts in operands))
    return _access(writer, Access(Action.LOAD, None, flags), plain)


def _store(writer: Writer, op: Op, operands: list[Parts]) -> Parts:
    (data,) = operands[1]
    if op.operands[0].type.is_tiled:
        tile = _block_pointer(writer, op, operands[0])._replace(data=data)
        return _access(writer, Access(Action.STORE, through="block pointer"), tile)
    mask = operands[2][0] if len(operands) > 2 else None
    return _access(writer, Access(Action.STORE), Operands(operands[0][0], mask, data=data))


def _atomic(action: Action, *roles: str) -> Callable[[Writer, Op, list[Parts]], Parts]:
    def rewrite(writer: Writer, op: Op, operands: list[Parts]) -> Parts:
        flags = _ORDERINGS.get(op.attributes["sem"], Ordering(0))
        update = Update(op.attributes.get("atomic_rmw_op", Update.CAS))
        access = Access(
            action,
            update if action == Action.ATOMIC_UPDATE else None,
            Ordering(0) if op.attributes["scope"] == _CTA_SCOPE else flags,
            timed=action == Action.POLL and len(operands) > 2,
        )
        named = {role: parts[0] for role, parts in zip(roles, operands[1:], strict=False)}
        loaded = _access(writer, access, Operands(operands[0][0], **named))
        if action == Action.POLL:
            return (
                writer.one("arith.cmpi", [*loaded, named["compare"]], op.result.type, predicate=0),
            )
        return loaded

    return rewrite


def _make_block_pointer(writer: Writer, op: Op, operands: list[Parts]) -> Parts:
    return tuple(parts[0] for parts in operands)


def _advance(writer: Writer, op: Op, operands: list[Parts]) -> Parts:
    parts, rank = operands[0], len(operands) - 1
    pairs = zip(parts[-rank:], operands[1:], strict=True)
    return (*parts[:-rank], *(writer.binary("arith.addi", at, by) for at, (by,) in pairs))


def _note_descriptor(writer: Writer, op: Op, block: Type, parts: Parts, inner: Value) -> None:
    values = [parts[0], writer.wide(inner), *parts[1:-2]]
    writer.many("tw.descriptor", values, [], action=op.name.removeprefix("tt."), block=block)


def _make_descriptor(writer: Writer, op: Op, operands: list[Parts]) -> Parts:
    pads_with_nan = writer.constant(op.attributes.get("padding") == _NAN_PADDING, I1)
    sizes = (writer.wide(parts[0]) for parts in operands[1:])
    parts = (operands[0][0], *sizes, pads_with_nan, writer.constant(0, I1))
    assert op.result.type.pointee is not None
    _note_descriptor(writer, op, op.result.type.pointee, parts, writer.constant(0, I64))
    return parts


def _descriptor_tile(writer: Writer, op: Op, parts: Parts, starts: list[Value]) -> Operands:
    block = _block_type(op)
    _note_descriptor(writer, op, block, parts, starts[-1])
    shape = (*starts[0].type.shape, *block.shape[1:]) if starts[0].type.shape else block.shape
    return _tile(writer, parts, shape, starts, range(len(shape)))


def _descriptor_read(writer: Writer, op: Op, operands: list[Parts]) -> Parts:
    parts, *starts = operands
    tile = _descriptor_tile(writer, op, parts, [start for (start,) in starts])
    scalar = shaped(op.result.type, ())
    padding = writer.constant(0, scalar)
    if scalar.is_float:
        padding = writer.one(
            "arith.select", [parts[-2], writer.constant(math.nan, scalar), padding], scalar
        )
    tile = tile._replace(other=writer.spread(padding, tile.pointer.type.shape))
    (loaded,) = _access(writer, Access(Action.LOAD, through="descriptor"), tile)
    if scalar.element == "f32" and parts[-1] not in writer.definitions:
        rounded = writer.one("tw.round_to_tf32", [loaded], loaded.type)
        loaded = writer.one("arith.select", [parts[-1], rounded, loaded], loaded.type)
    return (writer.one("tt.reshape", [loaded], op.result.type),)


def _descriptor_write(writer: Writer, op: Op, operands: list[Parts]) -> Parts:
    values = [parts[0] for parts in operands[1:]]
    data = values.pop(-1 if op.name == "tt.descriptor_scatter" else 0)
    tile = _descriptor_tile(writer, op, operands[0], values)
    data = writer.one("tt.reshape", [data], shaped(data.type, tile.pointer.type.shape))
    access = Access(Action.STORE, through="descriptor")
    if op.name == "tt.descriptor_reduce":
        if op.attributes["kind"] not in _REDUCTIONS:
            raise Unsupported("a descriptor's increment or decrement", writer.frames)
        family = 2 if data.type.is_float else int(_block_type(op).element.startswith("u"))
        update = _REDUCTIONS[op.attributes["kind"]][family]
        access = replace(access, action=Action.ATOMIC_UPDATE, update=update)
    _access(writer, access, tile._replace(data=data))
    return ()


REWRITES: dict[str, Callable[[Writer, Op, list[Parts]], Parts]] = {
    "tt.load": _load,
    "tt.store": _store,
    "tt.atomic_rmw": _atomic(Action.ATOMIC_UPDATE, "data", "mask"),
    "tt.atomic_cas": _atomic(Action.ATOMIC_UPDATE, "compare", "data"),
    "tt.atomic_load": _atomic(Action.ATOMIC_LOAD, "mask"),
    "tt.atomic_store": _atomic(Action.ATOMIC_STORE, "data", "mask"),
    "tt.atomic_poll": _atomic(Action.POLL, "compare"),
    "tt.make_tensor_ptr": _make_block_pointer,
    "tt.advance": _advance,
    "tt.make_tensor_descriptor": _make_descriptor,
    "tt.descriptor_load": _descriptor_read,
    "tt.descriptor_gather": _descriptor_read,
    "tt.descriptor_store": _descriptor_write,
    "tt.descriptor_scatter": _descriptor_write,
    "tt.descriptor_reduce": _descriptor_write,
}
