"""Runs enough of a launch's programs to tell what all of them do."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from tilewright import execute, ir
from tilewright.errors import Unsupported
from tilewright.execute.counting import Counts, Integers, Traffic, count, count_runs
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
_MOST_FOLLOWED, _TRIP_WORK = 2**18, 4
_MOST_ROWS, _NEGLIGIBLE = 4, 0.02
_OPTIONS = execute.Options()
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """By operation id: the `runs` in each of the `programs`, the `traffic` of the whole grid, and
    the `misses` of each access that has any. The traffic of so many programs was `counted`."""

    grid_size: int
    programs: Integers
    runs: Mapping[int, Integers]
    traffic: Mapping[int, Traffic]
    misses: Mapping[int, Misses]
    counted: int


def sample(
    launch: Launch,
    operations: Operations,
    accesses: Mapping[int, ThreadAccess],
    build: Build,
    target: Target,
) -> Sample:
    """Counters come from programs that are spread over the grid, and misses from runs of
    consecutive ones, which share what they fetch. Raises Unsupported."""
    total, cached = math.prod(launch.grid), Caches.of(build, target)
    requests = {op_id: each.requests(target.warp_size) for op_id, each in accesses.items()}
    spread = count(launch, _spread(total, _PILOT), requests, _OPTIONS)
    affordable = int(_WORK / (spread.work / len(spread.programs) + _PROGRAM_WORK))
    everywhere: dict[int, Integers] = {}
    if len(spread.programs) < total:
        chosen = _spread(total, min(max(affordable, _FEWEST), _MOST))
        if len(chosen) < total and (everywhere := _runs_everywhere(launch, spread)):
            chosen = _with_rare_accesses(chosen, everywhere, operations)
        spread = count(launch, chosen, requests, _OPTIONS)
    if len(spread.programs) < total:
        length = np.clip(_WAVES * cached.wave, affordable, _MOST_OVERRUN * affordable)
        length = min(max(length, _FEWEST), _MOST_IN_A_ROW, total)
        misses = _misses_in_rows(launch, spread, length, operations, cached)
    else:
        misses = _misses(spread, total, operations, cached)

    def scale(op_id: int) -> float:
        if op_id in everywhere:
            return float(everywhere[op_id].sum() / max(spread.runs[op_id].sum(), 1))
        return total / len(spread.programs)

    return Sample(
        grid_size=total,
        programs=np.arange(total) if everywhere else spread.programs,
        runs=everywhere or spread.runs,
        traffic={op_id: _scaled(each, scale(op_id)) for op_id, each in spread.traffic.items()},
        misses=misses,
        counted=len(spread.programs),
    )


def _runs_everywhere(launch: Launch, pilot: Counts) -> dict[int, Integers]:
    """A sample may miss the one long program that a launch waits for. So where programs differ,
    the control flow of all of them is run, if that is cheap."""
    total = math.prod(launch.grid)
    trips = max((each.mean() for each in pilot.runs.values()), default=0)
    is_cheap = total <= _MOST_FOLLOWED and total * trips * _TRIP_WORK <= _WORK
    if is_cheap and ir.branches_by_program(launch.kernel.module):
        with contextlib.suppress(Unsupported):
            return count_runs(launch, _OPTIONS)
    return {}


def _with_rare_accesses(
    chosen: Integers, runs: Mapping[int, Integers], operations: Operations
) -> Integers:
    """Add a program for each access that the grid makes, and the chosen ones do not."""
    for op_id in sorted(operations.accesses.keys() & runs.keys()):
        if runs[op_id].any() and not runs[op_id][chosen].any():
            chosen = np.union1d(chosen, runs[op_id].nonzero()[0][:1])
    return chosen


def _misses_in_rows(
    launch: Launch, spread: Counts, length: int, operations: Operations, cached: Caches
) -> dict[int, Misses]:
    """Run the first programs. Those of a fused kernel may leave some accesses to later ones, and
    then a row of those is run too."""
    total, misses, first = math.prod(launch.grid), dict[int, Misses](), 0
    unseen = {op_id: each.bytes for op_id, each in spread.traffic.items() if each.bytes}
    negligible = _NEGLIGIBLE * sum(unseen.values())
    for _ in range(_MOST_ROWS):
        row = count(launch, np.arange(first, first + length), {}, _OPTIONS, counts_runs=False)
        misses = _misses(row, total, operations, cached) | misses
        unseen = {op_id: each for op_id, each in unseen.items() if op_id not in misses}
        if length == total or sum(unseen.values()) <= negligible:
            break
        makers = spread.programs[spread.runs[max(unseen, key=unseen.__getitem__)] > 0]
        first = int(np.clip(np.median(makers) - length * 3 // 4, 0, total - length))
    return misses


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
