"""A prediction by source line, as the plain data that reports show."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.finding import Frame
from tilewright.perf import resources as parts
from tilewright.perf.caches import SECTOR_BYTES
from tilewright.perf.calibration import is_calibrated
from tilewright.perf.prediction import Prediction
from tilewright.perf.roofline import Roofline
from tilewright.perf.usage import Usage, bulk_accesses
from tilewright.targets import resources
from tilewright.targets.listings import Unit
from tilewright.timing import LaunchTiming, LineTiming

_ACTIONS = {Unit.LOAD: "load", Unit.COPY: "load", Unit.STORE: "store", Unit.ATOMIC: "atomic"}
_EMPHASIS = 4
"""A resource's part in the shares goes by this power of how busy it is."""


def timing_of(prediction: Prediction) -> LaunchTiming:
    launch, demand, roofline = prediction.launch, prediction.demand, Roofline.of(prediction)
    target, build = demand.target, demand.listing.build
    flops = roofline.flops.total()
    plain_peak = 2 * target.float_lanes * target.max_clock_hertz * target.multiprocessors
    return LaunchTiming(
        kernel=launch.kernel.name,
        definition=launch.kernel.definition,
        settings=launch.kernel.describe(),
        frames=launch.frames,
        grid=launch.grid,
        target=target.name,
        product=target.product,
        calibrated=is_calibrated(target),
        microseconds=prediction.seconds * 1e6,
        limited_by=prediction.limited_by,
        limit_microseconds=roofline.seconds * 1e6,
        flops=flops,
        least_bytes=roofline.least_bytes,
        peak_flops=flops / roofline.compute_seconds if flops else plain_peak,
        peak_bytes=target.dram_bytes_per_second,
        registers=build.registers,
        spill_bytes=build.spill_bytes,
        shared_bytes=build.shared_bytes,
        occupancy=resources.occupancy(build, target),
        waves=prediction.waves,
        sampled_programs=demand.sample.counted,
        lines=_lines(prediction, roofline),
    )


def shares(prediction: Prediction) -> defaultdict[int, float]:
    """Give each operation its part of the resources that bound the launch, and of its latency."""
    demand, cycles, c = prediction.demand, prediction.cycles, prediction.calibration
    amounts = defaultdict[str, dict[int, float]](dict)
    for op_id, usage in demand.usages.items():
        for of in (parts.on_multiprocessor, parts.on_chip):
            for name, amount in of(usage, demand.target, c).items():
                amounts[name][op_id] = float(amount)
    waits = prediction.path.waits
    waiting = min(sum(waits.values()), prediction.path.cycles)
    amounts["latency"] = _mixed(
        [(waits, waiting), (amounts["instructions"], prediction.path.cycles - waiting)]
    )
    busy = cycles.busy | {"latency": cycles.latency}
    return _mixed(
        [(amounts[name], float(it / cycles.total) ** _EMPHASIS) for name, it in busy.items()]
    )


def _mixed(weighted: Sequence[tuple[Mapping[int, float], float]]) -> defaultdict[int, float]:
    """Average some distributions over the operations, each of which is first made to sum to 1."""
    mixed, kept = (
        defaultdict[int, float](float),
        [it for it in weighted if it[1] and any(it[0].values())],
    )
    for amounts, weight in kept:
        scale = weight / sum(amounts.values()) / sum(each for _, each in kept)
        for op_id, amount in amounts.items():
            mixed[op_id] += amount * scale
    return mixed


def _lines(prediction: Prediction, roofline: Roofline) -> tuple[LineTiming, ...]:
    demand, by_operation = prediction.demand, shares(prediction)
    groups = defaultdict(list)
    for op_id in demand.usages.keys() | roofline.flops.keys():
        groups[prediction.operations.line(op_id)].append(op_id)
    lines = (
        _line(frame, op_ids, prediction, roofline, sum(by_operation[each] for each in op_ids))
        for frame, op_ids in groups.items()
    )
    return tuple(sorted(lines, key=lambda each: (each.frame.file, each.frame.line)))


def _line(
    frame: Frame, op_ids: list[int], prediction: Prediction, roofline: Roofline, share: float
) -> LineTiming:
    demand = prediction.demand
    usage = Usage.total(demand.usages[each] for each in op_ids if each in demand.usages)
    accesses = {each: demand.accesses[each] for each in op_ids if each in demand.accesses}
    counts: Any = Counter()
    for op_id, access in accesses.items():
        if traffic := demand.traffic.get(op_id):
            counts[f"{_ACTIONS[access.unit]}_requests"] += demand.usages[op_id].requests
            counts[f"{_ACTIONS[access.unit]}_sectors"] += traffic.sectors
            counts["fewest_sectors"] += traffic.fewest_sectors
    counts.update(
        instructions=usage.instructions,
        dram_bytes=usage.dram_read_bytes + usage.dram_written_bytes,
        l2_bytes=(usage.read_sectors + usage.written_sectors + usage.atomic_sectors) * SECTOR_BYTES,
        shared_passes=usage.shared_passes + usage.conflicts,
        bank_conflicts=usage.conflicts,
        contended_atomics=usage.hottest_sectors,
        flops=sum(roofline.flops[each] for each in op_ids),
        tensor_core_flops=sum(roofline.flops[it] for it in roofline.on_matrix_units & {*op_ids}),
    )
    return LineTiming(
        frame=frame,
        share=float(share),
        vector_bytes=min((each.lane_bytes for each in accesses.values()), default=None),
        uses_tma=not bulk_accesses(demand.listing).isdisjoint(op_ids),
        **{name: round(amount) for name, amount in counts.items()},
    )
