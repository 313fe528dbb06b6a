"""What a recording consists of, and the plain steps that draw random numbers."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from tilewright.judge.lazy import ranges
from tilewright.judge.lazy.memory import PERIOD, Region, Virtual
from tilewright.judge.lazy.ranges import Ranges

Wanted = Mapping[Region, Ranges]
_LEAST_ELEMENTS = 2**22


class OutOfReach(Exception):
    """The elements cannot be computed here. The message completes "since ..."."""


@dataclass(slots=True)
class Budget:
    """What a computation may take. `work` counts the elements that operators go through.

    If it `has_turns`, a large reduction may be computed in parts, which takes long.
    """

    size_bytes: int
    work: float
    deadline: float
    has_turns: bool = False

    @classmethod
    def of(cls, max_elements: int, seconds: float, *, has_turns: bool = False) -> "Budget":
        """The budget grows with the largest tensor that the user lets the judge hold."""
        max_elements = max(max_elements, _LEAST_ELEMENTS)
        return cls(96 * max_elements, 1024 * max_elements, time.process_time() + seconds, has_turns)

    def require_time(self, seconds: float = 0.0) -> None:
        if time.process_time() + seconds > self.deadline:
            raise OutOfReach("they take too long to compute")


@dataclass(frozen=True, slots=True)
class Way:
    """How to run operators: inside a `mode`, and if `wide` in float64, on operands with a relative
    error of `jitter`. Their results are stored in the tensors' own dtypes."""

    wide: bool = False
    jitter: float = 0.0
    mode: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext


@dataclass(slots=True)
class Part:
    """The part of a step that some elements need, with the memory that it `reads` and `writes`.

    No earlier step matters for a region that it `replaces`. If it `repeats`, it leaves copies of a
    pattern there.
    """

    run: Callable[[Way], None]
    reads: list[tuple[Region, Ranges]] = field(default_factory=list)
    writes: list[tuple[Region, Ranges]] = field(default_factory=list)
    work: float = 0.0
    replaces: Region | None = None
    repeats: bool = False


class Step(Protocol):
    @property
    def reads(self) -> Collection[Region]: ...

    @property
    def writes(self) -> Collection[Region]: ...

    def part(self, wanted: Wanted, budget: Budget) -> Part:
        """Find what must run for the `wanted` bytes to get their values."""

    def touches(self, region: Region, where: Ranges, budget: Budget, *, writes: bool) -> bool:
        """Whether the step may read some bytes, or may write them."""


@dataclass(frozen=True, slots=True)
class Draw:
    """Fills a region with `count` random numbers. `make` returns as many as it is asked for."""

    region: Virtual
    count: int
    make: Callable[[int], Tensor]
    seed: int
    reads: Collection[Region] = ()

    @property
    def writes(self) -> Collection[Region]:
        return (self.region,)

    @property
    def repeats(self) -> bool:
        return self.count > 2 * PERIOD

    def part(self, wanted: Wanted, budget: Budget) -> Part:
        start, count = self.region.address, PERIOD if self.repeats else self.count
        pattern = ranges.between(start, start + self.region.size // self.count * count)

        def run(way: Way) -> None:
            with seeded(self.seed):
                drawn = self.make(count)
            self.region.repeat(drawn)

        return Part(run, [], [(self.region, pattern)], 4 * count, self.region, self.repeats)

    def touches(self, region: Region, where: Ranges, budget: Budget, *, writes: bool) -> bool:
        return writes


@dataclass(frozen=True, slots=True)
class Repeating:
    """An elementwise operator whose operands repeat, so that its result does too.

    If much of the result is wanted, only its `first` period is computed, and not the `whole`.
    """

    region: Virtual
    whole: Step
    first: Step
    period_bytes: int

    @property
    def reads(self) -> Collection[Region]:
        return self.whole.reads

    @property
    def writes(self) -> Collection[Region]:
        return self.whole.writes

    def part(self, wanted: Wanted, budget: Budget) -> Part:
        region = self.region
        if ranges.page_bytes(wanted[region]) <= self.period_bytes:
            return replace(self.whole.part(wanted, budget), replaces=region)
        period = ranges.between(region.address, region.address + self.period_bytes)
        part = self.first.part({region: period}, budget)

        def run(way: Way) -> None:
            part.run(way)
            region.repeat(region.bytes()[: self.period_bytes].clone())

        return replace(part, run=run, replaces=region, repeats=True)

    def touches(self, region: Region, where: Ranges, budget: Budget, *, writes: bool) -> bool:
        return self.whole.touches(region, where, budget, writes=writes)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    state = torch.get_rng_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(state)
