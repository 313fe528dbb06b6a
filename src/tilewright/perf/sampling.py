"""Runs enough of a launch's programs to tell what all of them do."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from tilewright import execute, ir
from tilewright.execute.counting import Counts, Integers, Traffic, count
from tilewright.launch import Launch
from tilewright.perf import caches
from tilewright.perf.caches import Caches, Misses
from tilewright.perf.operations import Operations
from tilewright.perf.requests import ThreadAccess
from tilewright.targets import Build, Target

_WORK = 60_000_000
"""What one run may cost, which is about a tenth of a second."""
_PROGRAM_WORK = 50
_PILOT, _FEWEST, _MOST, _MOST_IN_A_ROW = 4, 32, 2**14, 2**18
_WAVES, _MOST_OVERRUN = 2, 8
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """By operation id: the `runs` in each of the `programs`, the `traffic` of the whole grid, and
    the `misses` of each access that has any."""

    grid_size: int
    programs: Integers
    runs: Mapping[int, Integers]
    traffic: Mapping[int, Traffic]
    misses: Mapping[int, Misses]


def sample(
    launch: Launch,
    operations: Operations,
    accesses: Mapping[int, ThreadAccess],
    build: Build,
    target: Target,
) -> Sample:
    """Counters come from programs that are spread over the grid, and misses from a run of
    consecutive ones, which share what they fetch. Raises Unsupported."""
    total, cached, options = math.prod(launch.grid), Caches.of(build, target), execute.Options()
    requests = {op_id: each.requests(target.warp_size) for op_id, each in accesses.items()}
    spread = count(launch, _spread(total, _PILOT), requests, options)
    affordable = int(_WORK / (spread.work / len(spread.programs) + _PROGRAM_WORK))
    if len(spread.programs) < total:
        chosen = _spread(total, min(max(affordable, _FEWEST), _MOST))
        spread = count(launch, chosen, requests, options)
    in_a_row = spread
    if len(spread.programs) < total:
        length = np.clip(_WAVES * cached.wave, affordable, _MOST_OVERRUN * affordable)
        first = np.arange(min(max(length, _FEWEST), _MOST_IN_A_ROW, total))
        in_a_row = count(launch, first, {}, options, counts_runs=False)
    scale = total / len(spread.programs)
    return Sample(
        grid_size=total,
        programs=spread.programs,
        runs=spread.runs,
        traffic={op_id: _scaled(each, scale) for op_id, each in spread.traffic.items()},
        misses=_misses(in_a_row, total, operations, cached),
    )


def _spread(total: int, count: int) -> Integers:
    """Take one program from each of `count` parts of the grid. Even steps could keep to one
    coordinate of some axis."""
    if total <= count:
        return np.arange(total)
    parts = np.arange(count)
    return np.unique(((parts + (parts * _GOLDEN + 0.5) % 1) * (total / count)).astype(np.int64))


def _scaled(traffic: Traffic, scale: float) -> Traffic:
    sums = {name: each * scale for name, each in asdict(traffic).items()}
    return Traffic(**sums | {"alignment": traffic.alignment, "step": traffic.step})


def _misses(
    counts: Counts, total: int, operations: Operations, cached: Caches
) -> dict[int, Misses]:
    """If only some programs were run, the first half of their waves warms the caches."""
    length = len(counts.programs)
    waves = length // cached.wave if length < total else 0

    def having(effect: ir.Effect) -> list[int]:
        return [op_id for op_id, op in operations.accesses.items() if effect in op.effect]

    return caches.misses(
        counts.visits,
        cached,
        reads=having(ir.Effect.READ),
        writes=having(ir.Effect.WRITE),
        first_counted=waves // 2 * cached.wave,
    )
