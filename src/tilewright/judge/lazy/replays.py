"""Goes back through a recording's steps to find what some bytes depend on, and runs that."""

import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from tilewright.judge.lazy import ranges
from tilewright.judge.lazy.memory import Region, kept_unmapped
from tilewright.judge.lazy.ranges import Ranges
from tilewright.judge.lazy.steps import Budget, Draw, OutOfReach, Part, Repeating, Step, Wanted, Way
from tilewright.launch import memory

Asked = Collection[tuple[Region, Ranges]]

_FUNNEL = 64
"""A step is done in turns only if it reads this many times as much as it writes."""
_TURNS_IN_BUDGET = 8


class Replays:
    """Each replay starts from untouched memory, so its values last until the next one."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._touched: set[Region] = set()

    def run(self, asked: Asked, before: int, budget: Budget, way: Way) -> None:
        """Give some bytes the values that they have before a step."""
        wanted: dict[Region, Ranges] = {}
        _extend(wanted, asked)
        parts = self._plan(wanted, before, budget, way)
        writers = Counter(region for part in parts for region in dict(part.writes))
        self.reset()
        self._touched = {*wanted, *writers}
        for region, where in wanted.items():
            if region.is_blank:
                region.poison(where)
        with kept_unmapped(is_needed=any(part.repeats for part in parts)) as repeating:
            for part in reversed(parts):
                part.run(way)
                if part.repeats and part.replaces and writers[part.replaces] == 1:
                    repeating.append(part.replaces)

    def reset(self) -> None:
        while self._touched:
            self._touched.pop().reset()

    def _plan(
        self, wanted: dict[Region, Ranges], before: int, budget: Budget, way: Way
    ) -> list[Part]:
        """Return the parts from the last, and leave in `wanted` what is needed before the first."""
        parts, written, work = [], dict[Region, Ranges](), 0.0
        for at in reversed(range(before)):
            if not (regions := wanted.keys() & (step := self._steps[at]).writes):
                continue
            budget.require_time()
            part = step.part(wanted, budget)
            if len(regions) == 1 and (turns := self._turns_for(part, at, budget)) > 1:
                part = self._in_turns(regions.pop(), wanted, turns, at + 1, budget, way)
            parts.append(part)
            if part.replaces:
                del wanted[part.replaces]
            _extend(wanted, part.reads)
            _extend(written, part.writes)
            work += part.work
            if work > budget.work or _page_bytes(written) > budget.size_bytes:
                raise OutOfReach("they depend on too much of the tensors")
        _extend(written, [pair for pair in wanted.items() if pair[0].is_blank])
        if _page_bytes(written) > budget.size_bytes:
            raise OutOfReach("they depend on too much of the tensors")
        return parts

    def _turns_for(self, part: Part, at: int, budget: Budget) -> int:
        """A reduction may need more than can be held, though each part of its result does not."""
        if not budget.has_turns:
            return 1
        read, written = dict[Region, Ranges](), dict[Region, Ranges]()
        _extend(read, part.reads)
        if _page_bytes(read) <= budget.size_bytes // 2:
            return 1
        _extend(written, part.writes)
        for region in list(read):
            writers = (step for step in reversed(self._steps[:at]) if region in step.writes)
            if isinstance(next(writers, None), Draw | Repeating):  # It takes no room.
                del read[region]
        size = _page_bytes(read)
        if size <= max(budget.size_bytes // 2, _FUNNEL * _page_bytes(written)):
            return 1
        return math.ceil(_TURNS_IN_BUDGET * size / budget.size_bytes)

    def _in_turns(
        self, region: Region, wanted: Wanted, turns: int, before: int, budget: Budget, way: Way
    ) -> Part:
        """Compute the wanted bytes now, a share at a time. The part only puts them back."""
        where, kept = wanted[region], list[tuple[int, bytes]]()
        ends = np.linspace(where[0, 0], where[-1, 1], turns + 1).astype(np.int64).tolist()
        inner = Budget(budget.size_bytes, math.inf, budget.deadline)
        for turn, (start, stop) in enumerate(pairwise(ends)):
            started, share = time.process_time(), ranges.within(where, start, stop)
            self.run([(region, share)], before, inner, way)
            kept += [(at, memory(at, end - at).tobytes()) for at, end in share.tolist()]
            if turn:  # The first may have had to compile.
                budget.require_time((time.process_time() - started) * (turns - turn - 1))

        def run(way: Way) -> None:
            for address, data in kept:
                memory(address, len(data))[:] = np.frombuffer(data, np.uint8)

        return Part(run, writes=[(region, where)], replaces=region)


def _extend(known: dict[Region, Ranges], more: Asked) -> None:
    for region in dict(more):
        added = [where for each, where in more if each is region]
        known[region] = ranges.union(known.get(region, ranges.NONE), *added)


def _page_bytes(regions: Wanted) -> int:
    return sum(map(ranges.page_bytes, regions.values()))
