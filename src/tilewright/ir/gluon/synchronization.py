"""Waits, fences, mbarriers, partitions, and cluster launch control."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.ir.enums import IntPredicate
from tilewright.ir.gluon.lowering import (
    Lowering,
    Rules,
    captures_of,
    partitions_of,
    predicate,
    scalars,
)
from tilewright.ir.gluon.model import BarrierAction, Engine, Order, Signal
from tilewright.ir.nodes import Block, Op, Region, Value
from tilewright.ir.simplify.writer import I32, I64


def _orders(
    action: Order, engine: Engine = Engine.THREADS, count: str = ""
) -> Callable[[Lowering, Op], Sequence[Value]]:
    def rule(lowering: Lowering, op: Op) -> Sequence[Value]:
        lowering.order(action, engine, op.attributes.get(count, 0))
        return []

    return rule


def _wait_for_copies(lowering: Lowering, op: Op) -> Sequence[Value]:
    if lowering.is_amd and not op.num:  # Its counter also sees copies that were not committed.
        lowering.order(Order.COMMIT, Engine.COPY)
    lowering.order(Order.WAIT, Engine.COPY, op.num)
    return []


def _in_leaders(lowering: Lowering, op: Op, action: BarrierAction) -> Signal:
    """Of the CTAs that share a barrier, the first has it, and counts the arrivals of all."""
    shared = lowering.memory(op.operands[0]).cta_copies
    targets = tuple(0 if cta & shared else 1 << cta for cta in lowering.ctas)
    count = op.attributes.get("count", 0) << shared.bit_count()
    return Signal(action=action, targets=targets, count=count)


def _init(lowering: Lowering, op: Op) -> Sequence[Value]:
    action = BarrierAction.INIT if "init" in op.name else BarrierAction.INVALIDATE
    lowering.signal(op.operands[0], _in_leaders(lowering, op, action))
    return []


def _wait(lowering: Lowering, op: Op) -> Sequence[Value]:
    with lowering.when(predicate(op)):
        signal = _in_leaders(lowering, op, BarrierAction.WAIT)
        lowering.signal(op.operands[0], signal, scalars(op, "i32")[0])
    return []


def _arrive(lowering: Lowering, op: Op) -> Sequence[Value]:
    """`expect` is an arrival too. With `fromCTA`, one CTA of each group arrives for all of it."""
    barrier, given, ctas = op.operands[0], op.attributes, lowering.ctas
    signal = lowering.arrival(barrier, count=given.get("count", 1), size_bytes=given.get("size", 0))
    idle = (len(ctas) - 1) & ~given.get("fromCTA", -1)
    if group := idle or given.get("multicastCTA"):
        peers = (sum(1 << peer for peer in ctas if not (peer ^ cta) & ~group) for cta in ctas)
        targets = (0 if cta & idle else each for cta, each in enumerate(peers))
        signal = replace(signal, targets=tuple(targets))
    with lowering.when(predicate(op)):
        lowering.signal(barrier, signal)
    return []


def _arrive_by_thread(lowering: Lowering, op: Op) -> Sequence[Value]:
    count = op.count * lowering.warps * lowering.decisions.warp_size
    return [lowering.signal(op.operands[0], lowering.arrival(op.operands[0], count=count))]


def _arrive_after_copies(lowering: Lowering, op: Op) -> Sequence[Value]:
    """Each thread arrives. By default, NVIDIA's first raise the pending count by as much."""
    counts = lowering.is_amd or "noIncrement" in op.attributes
    count = counts * lowering.warps * lowering.decisions.warp_size
    barrier = op.operands[0]
    lowering.signal(barrier, lowering.arrival(barrier, count=count, engine=Engine.COPY))
    return []


def _specialize(lowering: Lowering, op: Op) -> Sequence[Value]:
    """A partition uses the values that it captures directly."""
    writer, outer = lowering.writer, lowering.warps

    def copied(region: Region, arguments: Sequence[Value] = ()) -> Region:
        entry, *rest = region
        given = map(lowering.new.__getitem__, arguments)
        lowering.new.update(zip(entry.arguments, given, strict=True))
        copy = lowering.region((Block((), entry.ops), *rest))
        writer.frames, writer.op_id = op.frames, op.id
        return copy

    for number, region in enumerate(partitions_of(op).regions, 1):
        lowering.warps = op.partitionNumWarps[number - 1]
        lowering.add("tw.partition", [], [], [copied(region, captures_of(op))], number=number)
    lowering.warps = outer
    types = [lowering.type_of(each) for each in op.results]
    results = lowering.add("tw.inline", [], types, [copied(op.regions[0])])
    lowering.order(Order.JOIN)
    return results


def _leave(lowering: Lowering, op: Op) -> Sequence[Value]:
    return lowering.copy(replace(op, name="scf.yield"))


def _try_cancel(lowering: Lowering, op: Op) -> Sequence[Value]:
    """The first CTA asks, and all get the answer."""
    writer, (target, barrier) = lowering.writer, op.operands
    answer = writer.spread(writer.one("tw.cancel", [], I64), lowering.memory(target).tile.shape)
    everyone = len(lowering.ctas) - 1
    lowering.store(
        op, target, answer, Engine.TRANSFER, "`try_cancel`", leaders=everyone, barrier=barrier
    )
    return []


def _load_answer(lowering: Lowering, op: Op) -> Sequence[Value]:
    writer, tile = lowering.writer, lowering.load(op, op.operands[0], Engine.THREADS, "load")
    first, _ = writer.many("tt.split", [tile], [I64, I64])
    return [first]


def _is_canceled(lowering: Lowering, op: Op) -> Sequence[Value]:
    writer = lowering.writer
    return [writer.compare(IntPredicate.SGE, lowering.new[op.operands[0]], writer.constant(0, I64))]


def _canceled_id(lowering: Lowering, op: Op) -> Sequence[Value]:
    writer, index = lowering.writer, lowering.new[op.operands[0]]
    for axis in range(op.dim + 1):
        size = writer.wide(writer.one("tt.get_num_programs", [], I32, axis=axis))
        index = writer.binary("arith.remsi" if axis == op.dim else "arith.divsi", index, size)
    return [writer.one("arith.trunci", [index], I32)]


RULES: Rules = {
    "ttg.async_commit_group": _orders(Order.COMMIT, Engine.COPY),
    "ttg.async_wait": _wait_for_copies,
    "ttng.async_tma_store_wait": _orders(Order.WAIT, Engine.TMA_STORE, "pendings"),
    "amdg.async_tdm_wait": _orders(Order.WAIT, Engine.TDM, "num"),
    "ttng.fence_async_shared": _orders(Order.FENCE),
    "ttng.cluster_barrier cluster_wait": _orders(Order.CLUSTER_BARRIER),
    "amdg.cluster_barrier_wait": _orders(Order.CLUSTER_BARRIER),
    # The first half of a barrier across the cluster, and hints to the scheduler.
    "ttng.cluster_arrive fence_mbarrier_init_release_cluster": lambda lowering, op: [],
    "amdg.cluster_barrier_arrive": lambda lowering, op: [],
    "rocdl.sched.barrier s.setprio": lambda lowering, op: [],
    "ttng.init_barrier inval_barrier": _init,
    "amdg.init_barrier": _init,
    "ttng.wait_barrier": _wait,
    "amdg.wait_barrier": _wait,
    "ttng.arrive_barrier barrier_expect": _arrive,
    "amdg.arrive_barrier": _arrive_by_thread,
    "ttng.async_copy_mbarrier_arrive": _arrive_after_copies,
    "amdg.async_copy_mbarrier_arrive": _arrive_after_copies,
    "ttg.warp_specialize": _specialize,
    "ttg.warp_yield warp_return": _leave,
    "ttng.clc_try_cancel": _try_cancel,
    "ttng.clc_load_result": _load_answer,
    "ttng.clc_is_canceled": _is_canceled,
    "ttng.clc_get_program_id": _canceled_id,
}
