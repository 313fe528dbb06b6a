"""Accesses to global memory: AMD's buffer operations, cp.async, TMA and TDM."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.errors import Unsupported
from tilewright.ir.enums import IntPredicate
from tilewright.ir.gluon import im2col
from tilewright.ir.gluon.lowering import IM2COL, Lowering, Rules, memories, predicate, scalars
from tilewright.ir.gluon.model import Engine, Order
from tilewright.ir.nodes import Op, Value
from tilewright.ir.simplify.writer import I1, I32, shaped

_UPDATE = "amdg.update_tensor_descriptor"
_UPDATE_OPERANDS = ("desc", "offsets*", "bounds*", "pred?")


def _new(lowering: Lowering, op: Op, names: str) -> dict[str, Value]:
    """The new operands that are present, by name."""
    given = vars(op.named(op.operands, names.split()))
    return {name: lowering.new[value] for name, value in given.items() if value}


def _pointers(lowering: Lowering, given: dict[str, Value]) -> Value:
    if "offsets" not in given:
        return given["ptr"]
    base = lowering.writer.spread(given["ptr"], given["offsets"].type.shape)
    return lowering.writer.binary("tt.addptr", base, given["offsets"])


def _read(lowering: Lowering, given: dict[str, Value], *, fills: bool = True) -> Value:
    """If it `fills`, the hardware gives zeros for masked elements that have no `other`."""
    writer, pointers = lowering.writer, _pointers(lowering, given)
    assert pointers.type.pointee is not None
    kind = shaped(pointers.type.pointee, pointers.type.shape)
    mask, other = given.get("mask"), given.get("other")
    other = other or (writer.constant(0, kind) if fills else None)
    operands = [pointers, mask, mask and other and writer.spread(other, kind.shape)]
    sizes = tuple(int(each is not None) for each in operands)
    return writer.one("tt.load", list(filter(None, operands)), kind, operandSegmentSizes=sizes)


def _data(lowering: Lowering, given: dict[str, Value]) -> list[Value]:
    return list(filter(None, [_pointers(lowering, given), given["value"], given.get("mask")]))


def _buffer_load(lowering: Lowering, op: Op) -> Sequence[Value]:
    return [_read(lowering, _new(lowering, op, "ptr offsets stride? mask? other?"))]


def _buffer_store(lowering: Lowering, op: Op) -> Sequence[Value]:
    given = _new(lowering, op, "value ptr offsets stride? mask?")
    return lowering.writer.many("tt.store", _data(lowering, given), [])


def _buffer_update(lowering: Lowering, op: Op) -> Sequence[Value]:
    operands = _data(lowering, _new(lowering, op, "ptr offsets value stride? mask?"))
    attributes = {name: op.attributes[name] for name in ("atomic_rmw_op", "sem", "scope")}
    return lowering.writer.many("tt.atomic_rmw", operands, [op.result.type], **attributes)


def _copy_in(lowering: Lowering, op: Op) -> Sequence[Value]:
    is_buffered = "buffer" in op.name
    names = "target ptr offsets mask? other? stride?" if is_buffered else "ptr target mask? other?"
    tile = _read(lowering, _new(lowering, op, names), fills=is_buffered or not lowering.is_amd)
    lowering.store(op, memories(op)[0], tile, Engine.COPY, "asynchronous copy")
    return []


def _copy_out(lowering: Lowering, op: Op) -> Sequence[Value]:
    given = _new(lowering, op, "source ptr mask?")
    given["value"] = lowering.load(op, op.operands[0], Engine.COPY, "asynchronous copy")
    return lowering.writer.many("tt.store", _data(lowering, given), [])


def _corner(lowering: Lowering, op: Op) -> tuple[list[Value], Value | None]:
    """A tile's coordinates, and its rows if it is gathered. TDM's descriptor is moved there."""
    writer, rank = lowering.writer, len(op.operands[0].type.pointee.shape)  # type: ignore[union-attr]
    rows = next((lowering.new[each] for each in op.operands if each.type.shape), None)
    if rows and rows.type.bits < 32:
        rows = writer.one("arith.extui", [rows], shaped(I32, rows.type.shape))
    count = 1 if rows else rank
    given = [lowering.new[each] for each in scalars(op, "i32")][:count]
    return given or [writer.constant(0, I32)] * count, rows


def _fetch(lowering: Lowering, op: Op, target: Value) -> Value:
    writer, kind = lowering.writer, lowering.memory(target).tile
    descriptor = lowering.new[op.operands[0]]
    if op.operands[0].type.element.startswith(IM2COL):
        return im2col.load(lowering, op, kind)
    corner, rows = _corner(lowering, op)
    if rows:
        return writer.one("tt.descriptor_gather", [descriptor, rows, *corner], kind)
    return writer.one("tt.descriptor_load", [descriptor, *corner], kind)


def _put(lowering: Lowering, op: Op, tile: Value) -> None:
    writer, descriptor = lowering.writer, lowering.new[op.operands[0]]
    corner, rows = _corner(lowering, op)
    if rows:
        writer.many("tt.descriptor_scatter", [descriptor, rows, *corner, tile], [])
    elif "kind" in op.attributes:
        writer.many("tt.descriptor_reduce", [descriptor, tile, *corner], [], kind=op.kind)
    else:
        writer.many("tt.descriptor_store", [descriptor, tile, *corner], [])


def _tma_load(lowering: Lowering, op: Op) -> Sequence[Value]:
    barrier, target = memories(op)
    leaders = lowering.memory(target).cta_copies if op.attributes.get("multicast") else 0
    with lowering.when(predicate(op)):
        tile = _fetch(lowering, op, target)
        lowering.store(
            op, target, tile, Engine.TRANSFER, "TMA load", leaders=leaders, barrier=barrier
        )
    return []


def _tma_store(lowering: Lowering, op: Op) -> Sequence[Value]:
    _put(lowering, op, lowering.load(op, memories(op)[0], Engine.TMA_STORE, "TMA store"))
    lowering.order(Order.COMMIT, Engine.TMA_STORE)
    return []


def _update_descriptor(lowering: Lowering, op: Op) -> Sequence[Value]:
    given = op.named([lowering.new[each] for each in op.operands], _UPDATE_OPERANDS)
    return lowering.writer.many(
        "tw.advance_descriptor",
        [given.desc, *given.offsets, *given.bounds],
        [op.result.type],
        operandSegmentSizes=(1, len(given.offsets), len(given.bounds)),
        clamps="clamp_bounds" in op.attributes,
    )


def _predicate_in(lowering: Lowering, descriptor: Value) -> Value | None:
    """The predicate that one of TDM's descriptors was last given."""

    def given(value: Value) -> Value | None:
        op = lowering.chains.definitions.get(value)
        is_update = op and op.name == _UPDATE
        return op.named(op.operands, _UPDATE_OPERANDS).pred if op and is_update else None

    while (op := lowering.chains.definitions.get(descriptor)) and op.name == _UPDATE:
        if found := given(descriptor):
            return found
        descriptor = op.operands[0]
    earlier = lowering.chains.backward_slice([descriptor], only=lambda each: each.type.is_tiled)
    if not all(map(lowering.known, filter(None, map(given, earlier)))):
        raise Unsupported("a descriptor that carries a predicate through a loop or a branch")
    return None


def _is_enabled(lowering: Lowering, op: Op) -> Value | None:
    """The condition for `Lowering.when`. An integer predicate gets a stand-in that is a flag."""
    condition = predicate(op) or _predicate_in(lowering, op.operands[0])
    if condition is None or condition.type != I32 or lowering.known(condition):
        return condition
    flag, zero = Value("", I1), lowering.writer.constant(0, I32)
    lowering.new[flag] = lowering.writer.compare(IntPredicate.NE, lowering.new[condition], zero)
    return flag


def _tdm_copy(lowering: Lowering, op: Op, memory: Value) -> None:
    with lowering.when(_is_enabled(lowering, op)):
        if op.name.endswith(("to_local", "gather")):
            lowering.store(op, memory, _fetch(lowering, op, memory), Engine.TDM, "TDM load")
        else:
            _put(lowering, op, lowering.load(op, memory, Engine.TDM, "TDM store"))


def _tdm(lowering: Lowering, op: Op) -> Sequence[Value]:
    """Each warp copies a part, and arrives for it."""
    memory, *barriers = memories(op)
    _tdm_copy(lowering, op, memory)
    for barrier in barriers:
        lowering.signal(barrier, lowering.arrival(barrier, count=lowering.warps, engine=Engine.TDM))
    lowering.order(Order.COMMIT, Engine.TDM)
    return []


def _fused_tdm(lowering: Lowering, op: Op) -> Sequence[Value]:
    for descriptor, memory in zip(op.operands, memories(op), strict=False):
        _tdm_copy(lowering, replace(op, operands=(descriptor, memory)), memory)
    lowering.order(Order.COMMIT, Engine.TDM)
    return []


def _prefetch(lowering: Lowering, op: Op) -> Sequence[Value]:
    if op.results:
        raise Unsupported("a TDM prefetch that returns its offsets")
    return []


RULES: Rules = {
    "amdg.buffer_load": _buffer_load,
    "amdg.buffer_store": _buffer_store,
    "amdg.buffer_atomic_rmw": _buffer_update,
    "amdg.buffer_load_to_local": _copy_in,
    "ttg.async_copy_global_to_local": _copy_in,
    "amdg.async_copy_local_to_global": _copy_out,
    "ttng.async_tma_copy_global_to_local async_tma_gather": _tma_load,
    "ttng.async_tma_copy_local_to_global async_tma_scatter async_tma_reduce": _tma_store,
    _UPDATE: _update_descriptor,
    "amdg.async_tdm_copy_global_to_local async_tdm_copy_local_to_global": _tdm,
    "amdg.async_tdm_gather async_tdm_scatter": _tdm,
    "amdg.async_tdm_fused_copy_global_to_local": _fused_tdm,
    "amdg.tdm_prefetch": _prefetch,
}
