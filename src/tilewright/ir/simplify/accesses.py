"""Turns each of Triton's memory operations into one `tw.access` of plain pointers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag
from functools import partial, reduce
from types import SimpleNamespace
from typing import NamedTuple

from tilewright.errors import Unsupported
from tilewright.ir.enums import IntPredicate, MemSemantic, MemSyncScope, PaddingOption
from tilewright.ir.nodes import Block, Op, Type, Value
from tilewright.ir.operations import Effect, by_name
from tilewright.ir.simplify.writer import I1, I32, I64, Writer, shaped

Action = IntEnum("Action", "LOAD STORE ATOMIC_LOAD ATOMIC_STORE ATOMIC_UPDATE POLL", start=0)
Update = IntEnum("Update", "AND OR XOR ADD FADD SMAX SMIN UMAX UMIN EXCHANGE CAS FMAX FMIN")
Ordering = IntFlag("Ordering", "ACQUIRES RELEASES VOLATILE CTA_SCOPE")
Parts = tuple[Value, ...]
"""The values that replace one: several for a block pointer or a descriptor (see `flatten`)."""
_ORDERINGS = {
    MemSemantic.RELAXED: Ordering(0),
    MemSemantic.ACQUIRE: Ordering.ACQUIRES,
    MemSemantic.RELEASE: Ordering.RELEASES,
    MemSemantic.ACQUIRE_RELEASE: Ordering.ACQUIRES | Ordering.RELEASES,
}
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
    "ADD": (Update.ADD, Update.ADD, Update.FADD),
    "MIN": (Update.SMIN, Update.UMIN, Update.FMIN),
    "MAX": (Update.SMAX, Update.UMAX, Update.FMAX),
    **{name: (Update[name],) * 3 for name in ("AND", "OR", "XOR")},
}


class _Operands(NamedTuple):
    """The operands of a `tw.access`, in order. For a load, `cmp` says which elements are used."""

    ptr: Value
    mask: Value | None = None
    other: Value | None = None
    value: Value | None = None
    cmp: Value | None = None


@dataclass(frozen=True, slots=True)
class Access:
    """The attribute of a `tw.access`. `through` is the original kind of pointer, for messages."""

    action: Action
    update: Update | None = None
    flags: Ordering = Ordering(0)  # noqa: RUF009
    through: str = "pointer"
    timed: bool = False

    @property
    def effect(self) -> Effect:
        return _EFFECTS[self.action]

    def __str__(self) -> str:
        parts = self.action, self.update, *(flag for flag in Ordering if flag in self.flags)
        words = " ".join(str(part.name).lower() for part in parts if part is not None)
        return f"{words} through a {self.through}"


def flatten(kind: Type) -> list[Type]:
    """Return the types of the values that replace one of this type.

    A block pointer is its base, shape, strides and offsets. A descriptor is its base, shape and
    strides, then whether it pads with NaN and whether it rounds to tf32.
    """
    if kind.pointee is None or not kind.is_tiled:
        return [kind]
    rank = len(kind.pointee.shape)
    base = Type("ptr", (), Type(kind.pointee.element.lstrip("su"), (), kind.pointee.pointee))
    return [base, *[I64] * 2 * rank, *([I32] * rank if kind.element == "ptr" else [I1, I1])]


def _access(writer: Writer, access: Access, operands: _Operands) -> Parts:
    pointee = operands.ptr.type.pointee
    assert pointee is not None
    kind = shaped(pointee, operands.ptr.type.shape)
    given = [value for value in operands if value is not None]
    stores = access.action in (Action.STORE, Action.ATOMIC_STORE)
    results = [] if stores else [shaped(I64, kind.shape) if kind.is_pointer else kind]
    sizes = tuple(int(value is not None) for value in operands)
    loaded = writer.many("tw.access", given, results, access=access, operandSegmentSizes=sizes)
    return (writer.one("tt.int_to_ptr", loaded, kind),) if loaded and kind.is_pointer else loaded


def _tile(
    writer: Writer,
    parts: Parts,
    block: Sequence[int],
    starts: Sequence[Value],
    bounded: Sequence[int],
) -> _Operands:
    """Return a block's pointers and mask. A start that is a tensor lists its axis's indices."""
    rank, shape = len(block), tuple(block)
    pointer, mask = writer.spread(parts[0], shape), None
    for axis, (extent, start) in enumerate(zip(block, starts, strict=True)):
        line = tuple(extent if other == axis else 1 for other in range(rank))
        steps = start
        if not start.type.shape:
            steps = writer.one("tt.make_range", [], Type("i32", (extent,)), start=0, end=extent)
        index = writer.one("tt.reshape", [writer.wide(steps)], shaped(I64, line))
        if not start.type.shape:
            index = writer.binary("arith.addi", writer.spread(writer.wide(start), line), index)
        # Ragged descriptors count on this product wrapping, as it does in the hardware.
        factors = [index, writer.spread(parts[1 + rank + axis], line)]
        offset = writer.one("arith.muli", factors, index.type, modular=True)
        pointer = writer.binary("tt.addptr", pointer, writer.spread(offset, shape))
        if axis in bounded:
            inside = writer.spread(_in_range(writer, index, parts[1 + axis]), shape)
            mask = inside if mask is None else writer.binary("arith.andi", mask, inside)
    return _Operands(pointer, mask)


def _in_range(writer: Writer, index: Value, size: Value) -> Value:
    """One unsigned comparison runs faster, and two signed ones are easier to reason about."""
    line = index.type.shape
    if writer.lower_only:
        above = writer.compare(IntPredicate.SGE, index, writer.constant(0, index.type))
        below = writer.compare(IntPredicate.SLT, index, writer.spread(size, line))
        return writer.binary("arith.andi", above, below)
    limit = writer.binary("arith.maxsi", size, writer.constant(0, I64))
    return writer.compare(IntPredicate.ULT, index, writer.spread(limit, line))


def _block_pointer(writer: Writer, op: Op, parts: Parts) -> _Operands:
    block = op.ptr.type.pointee.shape
    return _tile(writer, parts, block, parts[-len(block) :], op.attributes.get("boundaryCheck", ()))


def _load(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    flags = Ordering.VOLATILE if op.attributes.get("isVolatile") else Ordering(0)
    access = Access(Action.LOAD, flags=flags)
    if not op.ptr.type.is_tiled:
        used = getattr(given, "used", None)
        return _access(writer, access, _Operands(given.ptr, given.mask, given.other, cmp=used))
    padding = math.nan if op.padding == PaddingOption.PAD_NAN else 0
    tile = _block_pointer(writer, op, given.ptr)
    tile = tile._replace(other=writer.constant(padding, op.result.type) if tile.mask else None)
    return _access(writer, replace(access, through="block pointer"), tile)


def _store(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    access, operands = Access(Action.STORE), _Operands(given.ptr, given.mask)
    if op.ptr.type.is_tiled:
        access = Access(Action.STORE, through="block pointer")
        operands = _block_pointer(writer, op, given.ptr)
    return _access(writer, access, operands._replace(value=given.value))


def _atomic(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    """An atomic of CTA scope orders nothing between programs."""
    flags = Ordering.CTA_SCOPE if op.scope == MemSyncScope.CTA else _ORDERINGS[op.sem]
    match op.name:
        case "tt.atomic_load":
            access = Access(Action.ATOMIC_LOAD, flags=flags)
            operands = _Operands(given.ptr, given.mask)
        case "tt.atomic_store":
            access = Access(Action.ATOMIC_STORE, flags=flags)
            operands = _Operands(given.ptr, given.mask, value=given.value)
        case "tt.atomic_rmw":
            access = Access(Action.ATOMIC_UPDATE, Update(op.atomic_rmw_op), flags)
            operands = _Operands(given.ptr, given.mask, value=given.val)
        case "tt.atomic_cas":
            access = Access(Action.ATOMIC_UPDATE, Update.CAS, flags)
            operands = _Operands(given.ptr, value=given.val, cmp=given.cmp)
        case _:
            access = Access(Action.POLL, flags=flags, timed=given.timeout is not None)
            (loaded,) = _access(writer, access, _Operands(given.ptr, cmp=given.expected))
            return (writer.compare(IntPredicate.EQ, loaded, given.expected),)
    return _access(writer, access, operands)


def _make_block_pointer(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    return given.base, *given.shape, *given.strides, *given.offsets


def _advance(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    rank = len(given.offsets)
    pairs = zip(given.ptr[-rank:], given.offsets, strict=True)
    return *given.ptr[:-rank], *(writer.binary("arith.addi", at, by) for at, by in pairs)


def _note_descriptor(
    writer: Writer, op: Op, block: Type, parts: Parts, starts: Sequence[Value]
) -> None:
    if writer.lower_only:
        return
    offsets = (writer.wide(_least(writer, start)) for start in starts)
    least = reduce(partial(writer.binary, "arith.minsi"), offsets)
    values = [parts[0], writer.wide(starts[-1]), *parts[1:-2], least]
    writer.many("tw.descriptor", values, [], action=op.name.removeprefix("tt."), block=block)


def _least(writer: Writer, offsets: Value) -> Value:
    """Return the least of the rows of a gather or a scatter. A scalar is its own least."""
    if not offsets.type.shape:
        return offsets
    kind = shaped(offsets.type, ())
    arguments, result = (Value("", kind), Value("", kind)), Value("", kind)
    ops: list[Op] = []
    with writer.block(ops):
        writer.many("tt.reduce.return", [writer.binary("arith.minsi", *arguments)], [])
    body = (Block(arguments, tuple(ops)),)
    writer.add(Op("tt.reduce", (offsets,), (result,), {"axis": 0}, (body,), frames=writer.frames))
    return result


def _make_descriptor(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    pads_with_nan = writer.constant(op.padding == PaddingOption.PAD_NAN, I1)
    sizes = map(writer.wide, (*given.shape, *given.strides))
    parts = (given.base, *sizes, pads_with_nan, writer.constant(0, I1))
    assert op.result.type.pointee is not None
    _note_descriptor(writer, op, op.result.type.pointee, parts, [writer.constant(0, I64)])
    return parts


def _advance_descriptor(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    """If it `clamps`, the sizes shrink by the offsets, and a negative one leaves nothing."""
    base, *numbers, pads_with_nan, rounds_to_tf32 = given.desc
    sizes, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    zero = writer.constant(0, I64)
    for axis, offset in enumerate(map(writer.wide, given.offsets)):
        base = writer.binary("tt.addptr", base, writer.binary("arith.muli", offset, strides[axis]))
        if op.clamps:
            left = writer.binary("arith.subi", sizes[axis], offset)
            left = writer.binary("arith.maxsi", left, zero)
            sizes[axis] = writer.select(writer.compare(IntPredicate.SLT, offset, zero), zero, left)
    sizes = list(map(writer.wide, given.bounds)) or sizes
    return base, *sizes, *strides, pads_with_nan, rounds_to_tf32


def _descriptor_tile(writer: Writer, op: Op, given: SimpleNamespace) -> _Operands:
    starts = given.indices if hasattr(given, "indices") else [given.x_offsets, given.y_offset]
    block, parts = op.desc.type.pointee, given.desc
    _note_descriptor(writer, op, block, parts, starts)
    shape = (*starts[0].type.shape, *block.shape[1:]) if starts[0].type.shape else block.shape
    return _tile(writer, parts, shape, starts, range(len(shape)))


def _descriptor_read(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    *_, pads_with_nan, rounds_to_tf32 = given.desc
    tile = _descriptor_tile(writer, op, given)
    scalar = shaped(op.result.type, ())
    padding = writer.constant(0, scalar)
    if scalar.is_float:
        padding = writer.select(pads_with_nan, writer.constant(math.nan, scalar), padding)
    tile = tile._replace(other=writer.spread(padding, tile.ptr.type.shape))
    (loaded,) = _access(writer, Access(Action.LOAD, through="descriptor"), tile)
    if scalar.element == "f32" and rounds_to_tf32 not in writer.definitions:
        rounded = writer.one("tw.round_to_tf32", [loaded], loaded.type)
        loaded = writer.select(rounds_to_tf32, rounded, loaded)
    return (writer.one("tt.reshape", [loaded], op.result.type),)


def _descriptor_write(writer: Writer, op: Op, given: SimpleNamespace) -> Parts:
    tile = _descriptor_tile(writer, op, given)
    data = writer.one("tt.reshape", [given.src], shaped(given.src.type, tile.ptr.type.shape))
    access = Access(Action.STORE, through="descriptor")
    if op.name == "tt.descriptor_reduce":
        if op.kind.name not in _REDUCTIONS:
            raise Unsupported("a descriptor's increment or decrement", writer.frames)
        family = 2 if data.type.is_float else int(op.desc.type.pointee.element.startswith("u"))
        update = _REDUCTIONS[op.kind.name][family]
        access = replace(access, action=Action.ATOMIC_UPDATE, update=update)
    _access(writer, access, tile._replace(value=data))
    return ()


_REWRITES: dict[str, Callable[[Writer, Op, SimpleNamespace], Parts]] = {
    "tt.load": _load,
    "tt.store": _store,
    "tt.atomic_rmw atomic_cas atomic_load atomic_store atomic_poll": _atomic,
    "tt.make_tensor_ptr": _make_block_pointer,
    "tt.advance": _advance,
    "tt.make_tensor_descriptor": _make_descriptor,
    "tw.advance_descriptor": _advance_descriptor,
    "tt.descriptor_load descriptor_gather": _descriptor_read,
    "tt.descriptor_store descriptor_scatter descriptor_reduce": _descriptor_write,
}
REWRITES = by_name(_REWRITES)
