"""Tile sizes, warps and stages that do not suit a launch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tilewright.finding import Frame
from tilewright.perf.advice import tiles
from tilewright.perf.advice.case import Case, Proposal, with_attribute
from tilewright.perf.advice.tiles import Tile
from tilewright.perf.flow import Loop, iterations
from tilewright.perf.prediction import Pending
from tilewright.report import counted, listed
from tilewright.targets.listings import Unit
from tilewright.timing import BOUNDS, Advice

_PROGRAMS_FOR_EACH = 4
"""So many for each multiprocessor keep it busy."""
_STAGES = 3
_LATE = 2
"""A launch or a loop that takes so many times as long as with equal programs is uneven."""
_ELEMENTS_FOR_EACH = 8
"""So many for each thread fill its vectors."""
_LEAST_SIDE = 16


def spilling(case: Case) -> Iterator[Proposal]:
    build, usages = case.demand.listing.build, case.demand.usages
    if not case.usage.spill_passes:
        return
    op_id = max(usages, key=lambda each: usages[each].spill_passes)
    cause = (
        f"the kernel spills {build.spill_bytes:,} bytes of registers for each thread, beyond the "
        f"{build.registers} that it holds, and most of all here"
    )
    propose = partial(_propose, case, "spills", op_id, cause)
    for factor in (2, 4, 8):
        yield from propose(num_warps=case.demand.warps * factor)
    for tile in sorted(case.tiles, key=lambda each: -each.size)[:2]:
        for factor in (2, 8):
            yield from propose({tile: tile.size // factor})


def too_few_programs(case: Case) -> Iterator[Proposal]:
    blocks, multiprocessors = case.demand.blocks, case.demand.target.multiprocessors
    if blocks >= multiprocessors:
        return
    factor = 2 ** math.ceil(math.log2(_PROGRAMS_FOR_EACH * multiprocessors / blocks))
    frame = case.launch.kernel.definition
    cause = f"the grid has {counted(blocks, 'program')} for {multiprocessors} multiprocessors"
    for tile in (each for each in case.tiles if each.axis is not None):
        least = min(_LEAST_SIDE, tile.size // 2)
        for size in {max(tile.size // each, least) for each in (factor, max(factor // 4, 2))}:
            yield from _propose(case, "few-programs", frame, cause, {tile: size})
    loop = max(case.demand.kernel.loops, key=lambda each: each.runs, default=None)
    if loop and loop.source and (parts := min(factor, int(loop.runs * loop.copies) // 4)) > 1:
        work, overhead = case.prediction.workload, case.prediction.cycles.overhead
        path = work.path / parts + case.prediction.calibration.dram_latency
        seconds = case.prediction.seconds_with(blocks=blocks * parts, path=path)
        seconds += overhead / case.demand.target.max_clock_hertz  # That of a second launch.
        help = f"split this loop among {parts} programs each, and combine their results afterwards"
        yield partial(case.advice, "few-programs", loop.source, cause, help, seconds)


def uneven_programs(case: Case) -> Iterator[Proposal]:
    prediction, sample = case.prediction, case.demand.sample

    def excess(loop: Loop) -> float:
        """The cycles that the longest program spends in a loop, beyond the average one."""
        cycles = sum(prediction.path.blocks.get(block, 0) for block in loop.walk())
        return float(cycles * (np.max(loop.trips) / loop.runs - 1))

    loops = (each for each in case.demand.kernel.nested() if each.source and each.runs)
    if prediction.workload.lateness < _LATE or not (loop := max(loops, key=excess, default=None)):
        return
    assert loop.source
    trips = iterations(case.operations, sample.runs, loop.source)
    most, mean = int(np.max(trips)), float(np.mean(trips))
    if most < _LATE * mean:
        return
    place = np.unravel_index(sample.programs[np.argmax(trips)], case.launch.grid, order="F")
    cause = (
        f"program {tuple(map(int, place))} makes {most:,} iterations of this loop, and the average "
        f"one {mean:.3g}, so the launch waits for it"
    )
    seconds = prediction.seconds_with(lateness=1.0, overload=1.0)
    seconds += prediction.cycles.overhead / case.demand.target.max_clock_hertz  # A second launch.
    help = "split the long loops among several programs, and combine their results afterwards"
    yield partial(case.advice, "uneven-programs", loop.source, cause, help, seconds)


def too_many_programs(case: Case) -> Iterator[Proposal]:
    blocks, threads = case.demand.blocks, case.demand.warps * case.demand.target.warp_size
    elements = _largest_tile(case)
    if blocks < 16 * case.demand.target.multiprocessors or elements >= _ELEMENTS_FOR_EACH * threads:
        return
    work = f"{counted(elements, 'element')} for its {threads} threads"
    cause = f"each of the {blocks:,} programs has only {work}"
    factor = _ELEMENTS_FOR_EACH * threads // elements
    propose = partial(_propose, case, "small-programs", case.launch.kernel.definition, cause)
    for tile in (each for each in case.tiles if each.axis is not None):
        yield from propose({tile: tile.size * factor})


def not_pipelined(case: Case) -> Iterator[Proposal]:
    """Triton pipelines a loop by itself only if it feeds a `dot`."""
    waits, loops = case.prediction.path.waits, case.operations.loops
    loads = [
        at for at, each in case.demand.accesses.items() if each.unit == Unit.LOAD and loops[at]
    ]
    is_waiting = 2 * sum(waits[each] for each in loads) > case.prediction.path.cycles
    if not is_waiting or not _is_latency_bound(case) or case.launch.kernel.is_gluon:
        return
    load = case.costliest(loads)
    loop = case.operations.by_id[loops[load][-1]]
    cause = (
        f"each iteration of this loop waits for the load on line {case.operations.line(load).line}"
    )
    if any(op.name == "tt.dot" for op in loop.walk()):
        if case.launch.kernel.options.get("num_stages", 1) < 2:
            yield from _propose(case, "not-pipelined", loop.id, cause, num_stages=_STAGES)
    elif loop.name == "scf.for" and "tt.num_stages" not in loop.attributes:
        edit = partial(with_attribute, attribute=f"tt.num_stages = {_STAGES + 1} : i32")
        pending = case.start(case.edited({loop.id: edit}))
        help = f"use `tl.range(..., num_stages={_STAGES + 1})`"
        yield lambda: case.advice("not-pipelined", loop.id, cause, help, pending.result().seconds)


def other_configs(case: Case) -> Iterator[Proposal]:
    """Try the nearest configs in the direction that the bound suggests."""
    frame, warps = case.launch.kernel.definition, case.demand.warps
    cause = f"this config leaves the launch bound by {BOUNDS[case.prediction.limited_by]}"
    propose = partial(_propose, case, "config", frame, cause)
    each_thread = _largest_tile(case) / (warps * case.demand.target.warp_size)
    if each_thread < _ELEMENTS_FOR_EACH:
        yield from propose(num_warps=max(int(warps * each_thread / _ELEMENTS_FOR_EACH), 1))
    elif not case.usage.spill_passes:
        yield from propose(
            num_warps=warps * (4 if each_thread > 4 * _ELEMENTS_FOR_EACH and warps < 4 else 2)
        )
    if case.usage.spill_passes:
        return
    found = case.tiles
    if case.usage.warp_flops or case.usage.group_flops:
        stages = case.launch.kernel.options.get("num_stages", _STAGES)
        yield from propose(num_stages=stages + 1 if stages >= _STAGES else _STAGES)
        yield from propose(
            {each: max(each.size, 64 if each.axis is None else 128) for each in found}
        )
        for tile in found:
            yield from propose({tile: 2 * tile.size})
    else:
        for tile in (each for each in found if each.axis is None):
            yield from propose({tile: 4 * tile.size})
            yield from propose({tile: 8 * tile.size}, num_warps=max(warps, 8))


def _is_latency_bound(case: Case) -> bool:
    return bool(case.prediction.cycles.latency > 0.6 * case.prediction.cycles.total)


def _largest_tile(case: Case) -> int:
    ops = case.operations.accesses.values()
    return max((each.type.numel for op in ops for each in (*op.operands, *op.results)), default=1)


def _propose(
    case: Case,
    kind: str,
    at: int | Frame,
    cause: str,
    sizes: Mapping[Tile, int] | None = None,
    **options: int,
) -> Iterator[Proposal]:
    """A Gluon kernel's layouts fix its warps, and it has no stages but those that it writes out."""
    kernel, target = case.launch.kernel, case.demand.target
    sizes = {tile: size for tile, size in (sizes or {}).items() if size != tile.size}
    options = {name: value for name, value in options.items() if value != kernel.options.get(name)}
    is_legal = options.get("num_warps", 1) * target.warp_size <= target.max_threads_per_block
    if kernel.is_gluon or not is_legal or not (sizes or options) or 0 in sizes.values():
        return
    settings = tuple(({tile.name: size for tile, size in sizes.items()} | options).items())
    if settings in case.configs or not (launch := tiles.resized(case.launch, sizes, options)):
        return
    case.configs.add(settings)
    help = "use " + listed([f"`{name}={value}`" for name, value in settings])
    if launch.grid != case.launch.grid:
        help += f", with a grid of {counted(math.prod(launch.grid), 'program')}"
    advice = replace(case.advice(kind, at, cause, help, 0), settings=settings)
    yield partial(_checked, case, advice, case.start(launch))


def _checked(case: Case, advice: Advice, pending: Pending) -> Advice | None:
    after = pending.result()
    is_same = tiles.does_the_same(case.prediction, after)
    return replace(advice, microseconds=after.seconds * 1e6) if is_same else None
