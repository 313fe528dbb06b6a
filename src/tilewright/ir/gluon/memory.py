"""Buffers in shared and tensor memory, their views, and the accesses that threads make to them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tilewright.errors import Unsupported
from tilewright.finding import in_triton
from tilewright.ir.enums import IntPredicate
from tilewright.ir.gluon import registers
from tilewright.ir.gluon.lowering import Lowering, Rules, bytes_in_cta, memories, predicate
from tilewright.ir.gluon.model import ADDRESS_BITS, TENSOR_PITCH, Buffer, Engine
from tilewright.ir.nodes import Op, Value
from tilewright.ir.simplify.writer import I64, shaped

_TENSOR_ROWS = 128
_LOCATION = re.compile(r" loc\((.*)\)$")


def _name(lowering: Lowering, op: Op) -> str | None:
    """The variable that an allocation is assigned to, in the innermost of the user's functions."""
    location = _LOCATION.search(lowering.lines[op.id - 1])
    names = lowering.locations.names(location[1]) if location else ()
    return next((name for name, frame in names if not in_triton(frame)), None)


def _allocate(lowering: Lowering, op: Op) -> Sequence[Value]:
    memory = lowering.memory(op.result)
    if memory.size_bytes > (TENSOR_PITCH if memory.is_tensor_memory else 1 << ADDRESS_BITS):
        raise Unsupported("a buffer that is far larger than any GPU's shared or tensor memory")
    buffer = Buffer(
        op_id=op.id,
        name=_name(lowering, op),
        rows=_TENSOR_ROWS if memory.is_tensor_memory else 1,
        row_bytes=memory.size_bytes,
        slots=memory.slots[0] if memory.slots else 0,
        slot_bytes=memory.stride(0),
        place=lowering.decisions.places.get(str(op.id)),
        ctas=len(lowering.ctas),
        holds_barriers=op in lowering.barrier_buffers,
    )
    handle = lowering.new[op.result] = lowering.writer.one("tw.allocate", [], I64, buffer=buffer)
    for value in op.operands:
        lowering.store(op, op.result, lowering.new[value], Engine.THREADS, "store")
    return [handle]


def _view(lowering: Lowering, op: Op, **attributes: object) -> Sequence[Value]:
    given = {"count": 0, "stride": 0, "offset": 0, "flips": 0, "folds": False} | attributes
    return [lowering.writer.one("tw.view", [lowering.new[x] for x in op.operands], I64, **given)]


def _index(lowering: Lowering, op: Op) -> Sequence[Value]:
    source = lowering.memory(op.operands[0])
    if not source.slots:
        raise Unsupported("an index along an axis that the memory's layout covers")
    buffers = lowering.buffers(op.result)
    return _view(lowering, op, count=source.slots[0], stride=source.stride(0), buffers=buffers)


def _slice(lowering: Lowering, op: Op) -> Sequence[Value]:
    source = lowering.memory(op.operands[0])
    rank, first = len(source.tile.shape), len(source.slots)
    if (offsets := op.attributes.get("offsets")) is None:
        amount = op.attributes["N" if "N" in op.attributes else "offset"]
        offsets = [amount * (axis == op.attributes.get("dim", rank - 1)) for axis in range(rank)]
    offset = sum(offsets[axis] * source.stride(axis) for axis in range(first))
    flips = source.address(offsets[first:])
    if source.is_tensor_memory:  # It has no swizzle, and a slice may start at any column.
        offset, flips = offset + flips % (1 << ADDRESS_BITS), flips >> ADDRESS_BITS << ADDRESS_BITS
    return _view(lowering, op, offset=offset, flips=flips)


def _reinterpret(lowering: Lowering, op: Op) -> Sequence[Value]:
    before, after = (lowering.memory(each).tile for each in (op.operands[0], op.result))
    return _view(lowering, op, folds=True, retypes=before.element != after.element)


def _load(lowering: Lowering, op: Op) -> Sequence[Value]:
    tile = lowering.load(op, op.operands[0], Engine.THREADS, "load")
    if "redOp" not in op.attributes:
        return [tile]
    return [tile, registers.extreme_of_rows(lowering, op, tile)]


def _store(lowering: Lowering, op: Op) -> Sequence[Value]:
    (target,), (tile,) = memories(op), (each for each in op.operands if each.type.shape)
    with lowering.when(predicate(op)):
        lowering.store(op, target, lowering.new[tile], Engine.THREADS, "store")
    return []


def _store_remotely(lowering: Lowering, op: Op) -> Sequence[Value]:
    """`st.async` counts its bytes at an mbarrier, but goes through the generic proxy."""
    tile, target, barrier = op.operands
    view = lowering.view(op, target, Engine.COPY, writes=True)
    homes = [each is not None and each >> ADDRESS_BITS for each in view.origins]
    if homes != [*lowering.ctas] or any(step >> ADDRESS_BITS for step in view.run_steps):
        raise Unsupported("an `async_store` whose CTAs write to each other's memory")
    lowering.store(op, target, lowering.new[tile], Engine.COPY, "asynchronous store")
    size_bytes = -bytes_in_cta(view)
    lowering.signal(barrier, lowering.arrival(barrier, size_bytes=size_bytes, engine=Engine.COPY))
    return []


def _positions(lowering: Lowering, indices: Value, shape: tuple[int, ...], axis: int) -> Value:
    """For each index, the row-major position of the element that it picks, or -1."""
    writer, kind = lowering.writer, shaped(I64, indices.type.shape)
    picked = writer.wide(indices)
    position = writer.constant(0, kind)
    for at, extent in enumerate(shape):
        along = picked if at == axis else writer.wide(registers.iota(writer, kind.shape, at))
        position = writer.binary("arith.muli", position, writer.constant(extent, kind))
        position = writer.binary("arith.addi", position, along)
    inside = writer.compare(IntPredicate.ULT, picked, writer.constant(shape[axis], kind))
    return writer.select(inside, position, writer.constant(-1, kind))


def _elements(lowering: Lowering, op: Op) -> Sequence[Value]:
    memory, tensors = op.operands[0], [lowering.new[x] for x in op.operands if x.type.shape]
    gathers, shape = op.name == "ttg.local_gather", lowering.memory(memory).tile.shape
    value = None if gathers else tensors.pop(0)
    indices, mask = tensors[0], tensors[1] if len(tensors) > 1 else None
    positions = _positions(lowering, indices, shape, op.axis)
    holders = lowering.decisions.holders.get(str(op.id), [])
    view = replace(
        lowering.view(None, memory, Engine.THREADS, writes=not gathers),
        origins=tuple(registers.first_held(holders, indices.type.shape, lowering.ctas)),
    )
    what = "gather" if gathers else "atomic" if op.results else "scatter"
    operands = [lowering.new[memory], positions, indices, value, mask]
    types = [each.type for each in op.results]
    return lowering.writer.many(
        "tw.chip_elements",
        list(filter(None, operands)),
        types,
        **lowering.access(memory, view, what),
        operandSegmentSizes=tuple(int(each is not None) for each in operands),
        update=op.attributes.get("atomic_rmw_op", 0),
        axis=op.axis,
        extent=shape[op.axis],
    )


RULES: Rules = {
    "ttg.local_alloc": _allocate,
    "ttng.tmem_alloc": _allocate,
    "ttg.local_dealloc": lambda lowering, op: [],
    "ttg.memdesc_index": _index,
    "ttg.memdesc_subslice": _slice,
    "ttng.tmem_subslice": _slice,
    "ttg.memdesc_trans memdesc_reshape": registers.same,  # The new type says it all.
    "ttg.memdesc_reinterpret": _reinterpret,
    "ttg.local_load": _load,
    "ttng.tmem_load": _load,
    "ttg.local_store": _store,
    "ttng.tmem_store": _store,
    "ttng.async_shared_store": _store_remotely,
    "ttg.local_gather local_scatter local_atomic_scatter_rmw": _elements,
}
