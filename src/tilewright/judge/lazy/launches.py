"""A launch as a step. Only the programs that write the wanted bytes are run."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tilewright import execute
from tilewright.errors import Unsupported
from tilewright.finding import Finding
from tilewright.ir import Effect
from tilewright.judge.lazy import ranges
from tilewright.judge.lazy.memory import Region
from tilewright.judge.lazy.ranges import Ranges
from tilewright.judge.lazy.steps import Budget, OutOfReach, Part, Wanted, Way
from tilewright.launch import Launch, Storage

_FIRST_PROGRAMS, _MOST_PROGRAMS = 16, 2**14


class LaunchStep:
    """`prepare` gives regions the contents that they have before this step. What is wrong with
    the programs that run is added to `findings`."""

    def __init__(
        self,
        launch: Launch,
        options: execute.Options,
        region_of: Callable[[Storage], Region],
        prepare: Callable[[Collection[Region], Budget], None],
        findings: list[Finding],
    ) -> None:
        self._launch, self._options = replace(launch, call=None, survey=None), options
        self._prepare, self._findings = prepare, findings

        def regions(storages: Collection[Storage]) -> dict[int, Region]:
            return {x.written.number: region_of(x) for x in storages if x.size_bytes}

        self._regions = regions([each.storage for each in launch.tensors])
        self.reads = set(regions(launch.may_read).values())
        self.writes = set(regions(launch.may_write).values())
        self._steering = set(regions(launch.steered_by).values())

    def touches(self, region: Region, where: Ranges, budget: Budget, *, writes: bool) -> bool:
        with self._sketching(budget) as sketch:
            return sketch(Effect.WRITE if writes else Effect.READ).touches(where)

    def part(self, wanted: Wanted, budget: Budget) -> Part:
        """The last program runs too, and one that leaves its storage: they show most faults."""
        where = ranges.union(*(wanted[each] for each in self.writes if each in wanted))
        with self._sketching(budget) as sketch:
            hits, strays = sketch(Effect.WRITE).programs_in(where)
            programs = np.union1d(hits, [*strays, math.prod(self._launch.grid) - 1])
            part = Part(partial(self._run, programs, budget))
            for effect, touched in ((Effect.WRITE, part.writes), (Effect.READ, part.reads)):
                for batch in _batches(programs, budget):
                    for reached in sketch(effect).reached_by(batch):
                        if effect is Effect.READ or reached.mode != "read":
                            region = self._regions[reached.number]
                            touched.append((region, ranges.union(reached.runs + region.address)))
        return part

    @contextlib.contextmanager
    def _sketching(self, budget: Budget) -> Iterator[Callable[[Effect], execute.Sketch]]:
        name = self._launch.kernel.name
        if self._launch.kernel.accessed.other_memory:
            raise OutOfReach(f"`{name}` reaches memory through a table of addresses")
        if self._steering & self.writes:
            raise OutOfReach(f"the course of `{name}` depends on memory that it writes")
        if self._steering:
            self._prepare(self._steering, budget)
        try:
            yield lambda effect: execute.Sketch(
                self._launch, effect, self._options, budget.deadline
            )
        except Unsupported as error:
            raise OutOfReach(f"a sketch of `{name}` cannot follow {error}") from None

    def _run(self, programs: NDArray[np.int64], budget: Budget, way: Way) -> None:
        for batch in _batches(programs, budget):
            outcome = execute.run(self._launch, replace(self._options, programs=batch))
            self._findings += outcome.findings
            if outcome.unchecked:
                raise OutOfReach(outcome.unchecked[0].reason)


def _batches(programs: NDArray[np.int64], budget: Budget) -> Iterator[NDArray[np.int64]]:
    """The batches grow, so that there is a look at the clock before much time has passed."""
    first = 0
    while first < len(programs):
        budget.require_time()
        count = min(max(first, _FIRST_PROGRAMS), _MOST_PROGRAMS)
        yield programs[first : first + count]
        first += count
