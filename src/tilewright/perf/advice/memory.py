"""Accesses that waste sectors, queue for one place, or collide in shared memory's banks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tilewright import ir
from tilewright.execute.counting import Traffic
from tilewright.perf.advice.case import Case, Proposal
from tilewright.perf.caches import LINE_BYTES, SECTOR_BYTES, Misses
from tilewright.perf.prediction import Pending
from tilewright.targets.listings import Unit
from tilewright.timing import Advice

_WASTEFUL = 1.9
_SEMANTICS = re.compile(r"\bsem = \d")


def uncoalesced(case: Case) -> Iterator[Proposal]:
    """Suppose that the bytes of each wasteful access were adjacent."""
    sample = case.demand.sample
    scattered = {
        op_id: each
        for op_id, each in sample.traffic.items()
        if op_id in case.demand.accesses and each.sectors > _WASTEFUL * each.fewest_sectors
        if each.touched_sectors * SECTOR_BYTES > _WASTEFUL * each.bytes
    }
    if not scattered:
        return
    traffic, misses = dict(sample.traffic), dict(sample.misses)
    for op_id, each in scattered.items():
        traffic[op_id], misses[op_id] = _packed(each, misses.get(op_id, Misses()))
    seconds = case.prediction.supposing(
        sample=replace(sample, traffic=traffic, misses=misses)
    ).seconds
    op_id = case.costliest(scattered)
    yield partial(case.advice, "uncoalesced", op_id, *_uncoalesced_words(case, op_id), seconds)


def _packed(traffic: Traffic, misses: Misses) -> tuple[Traffic, Misses]:
    """No more comes from L2 or from DRAM than before, nor than the bytes themselves."""
    touched, sectors = max(traffic.bytes / SECTOR_BYTES, 1), traffic.fewest_sectors
    lines = max(sectors * SECTOR_BYTES / LINE_BYTES, traffic.requests)
    amounts = {
        name: min(getattr(misses, name) * traffic.touched_sectors / touched, 1)
        for name in ("l1", "dram_reads", "dram_writes", "new_sectors", "first")
    }
    new_lines = max(amounts["dram_reads"], amounts["dram_writes"]) * SECTOR_BYTES / LINE_BYTES
    packed = replace(
        traffic, sectors=sectors, lines=lines, touched_sectors=touched, touched_lines=lines
    )
    return packed, replace(misses, **amounts, new_lines=new_lines)


def _uncoalesced_words(case: Case, op_id: int) -> tuple[str, str]:
    traffic, item_bytes = case.demand.sample.traffic[op_id], case.operations.item_bytes(op_id)
    start = (
        f"{case.what(op_id)} is not coalesced: a request takes "
        f"{traffic.sectors / traffic.requests:.0f} "
        f"sectors where {traffic.fewest_sectors / traffic.requests:.0f} would do"
    )
    sources, parameters = case.sources([op_id]), case.launch.kernel.module.entry.parameters
    if any(
        op.results and op.result in sources and op.result.type.shape
        for op in case.operations.accesses.values()
    ):
        cure = "sort the indices, or store what is fetched together side by side"
        return f"{start}, because its indices are scattered", cure
    if abs(traffic.step) > item_bytes:
        stride = traffic.step // item_bytes
        given = zip(parameters, case.launch.arguments, strict=True)
        names = (
            case.name_of(at)
            for at, (it, value) in enumerate(given)
            if it in sources and value == stride
        )
        apart = "".join(f"{name} = " for name in list(names)[:1]) + str(stride)
        cure = "let the tile run along the contiguous axis, or lay the tensor out the other way"
        return f"{start}, because its elements are {apart} apart", cure
    run = traffic.bytes / traffic.touched_lines
    least = SECTOR_BYTES // item_bytes
    cure = f"widen the tile along the contiguous axis, to at least {least} elements"
    return f"{start}, because only {run:.0f} bytes at a time are adjacent", cure


def contended(case: Case) -> Iterator[Proposal]:
    if not case.is_busy("atomics"):
        return
    usages = case.demand.usages
    op_id = max(usages, key=lambda each: usages[each].hottest_sectors)
    usage = replace(case.usage, hottest_sectors=0, hottest_lines=0)
    cause = (
        f"{case.what(op_id)} is contended: {usages[op_id].hottest_sectors:,.0f} updates queue for "
        "the same 512 bytes"
    )
    help = (
        "add up more within each program first, or spread the updates over copies of the result "
        "and sum those afterwards"
    )
    yield partial(
        case.advice,
        "contended-atomic",
        op_id,
        cause,
        help,
        case.prediction.seconds_with(usage=usage),
    )


def fenced(case: Case) -> Iterator[Proposal]:
    """If no atomic's result is used, none of them can order anything."""
    atomics = [op for op in case.operations.accesses.values() if ir.Effect.ATOMIC in op.effect]
    has_fences = any(
        it.unit == Unit.FENCE for block in case.demand.kernel.walk() for it in block.instructions
    )
    if atomics and has_fences and all(_is_plain_update(case, op) for op in atomics):
        relaxed = partial(_SEMANTICS.sub, f"sem = {ir.enums.MemSemantic.RELAXED.value}")
        pending = case.start(case.edited({op.id: relaxed for op in atomics}))
        yield partial(_relaxed, case, case.costliest(op.id for op in atomics), pending)


def _is_plain_update(case: Case, op: ir.Op) -> bool:
    return op.name == "tt.atomic_rmw" and not case.operations.chains.users[op.result]


def _relaxed(case: Case, op_id: int, pending: Pending) -> Advice:
    cause = f'{case.what(op_id)} waits for a fence, since the default is `sem="acq_rel"`'
    help = 'pass `sem="relaxed"`, unless a kernel that runs at the same time waits for this value'
    return case.advice("fenced-atomic", op_id, cause, help, pending.result().seconds)


def conflicting(case: Case) -> Iterator[Proposal]:
    usages, listing = case.demand.usages, case.demand.listing
    if case.is_busy("l1") and case.usage.conflicts > case.usage.shared_passes / 2:
        op_id = max(usages, key=lambda each: usages[each].conflicts)
        cause = (
            f"this line's accesses to shared memory take {listing.conflicts[op_id]:.1f} times the "
            "passes that they would without bank conflicts"
        )
        help = (
            "give the buffer a swizzled or a padded layout"
            if case.launch.kernel.is_gluon
            else "the compiler chose that layout: try another tile shape, or an operand that is "
            "stored the other way round"
        )
        seconds = case.prediction.supposing(listing=replace(listing, conflicts={})).seconds
        yield partial(case.advice, "bank-conflicts", op_id, cause, help, seconds)
