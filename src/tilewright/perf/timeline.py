"""How long one program takes when it has a multiprocessor to itself.

Its leading warp is followed through the machine code, with the compiler's own stalls and waits.
Each instruction also books its pipe for all of the program's warps, which catch up at a barrier. A
loop is followed until it is in a steady state, and its last iterations stand for the rest.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from tilewright.perf import resources
from tilewright.perf.caches import Misses
from tilewright.perf.calibration import Calibration
from tilewright.perf.demand import Demand
from tilewright.perf.flow import Loop, Straight
from tilewright.perf.resources import SCHEDULERS
from tilewright.perf.usage import Usage, partition_of
from tilewright.targets.listings import BY_THREADS, Instruction, Unit

Pipe = IntEnum(
    "Pipe", "ISSUE FLOAT INTEGER SPECIAL DOUBLE MATRIX SHARED GROUP_MATRIX LINK", start=0
)
_IN_ORDER = Pipe.GROUP_MATRIX
"""A warp cannot end before the pipes below this one have done its work."""
_PIPES = {
    **dict.fromkeys((Unit.FLOAT, Unit.MULTIPLY), Pipe.FLOAT),
    **dict.fromkeys((Unit.GROUP_MATRIX, Unit.BLOCK_MATRIX), Pipe.GROUP_MATRIX),
    **dict.fromkeys((Unit.SHARED, Unit.SHUFFLE, Unit.LOCAL, *BY_THREADS), Pipe.SHARED),
    **{Unit[name]: Pipe[name] for name in ("INTEGER", "SPECIAL", "DOUBLE", "MATRIX")},
}
_PLAIN = {Unit.CONTROL, Unit.SCALAR, Unit.FLOAT, Unit.MULTIPLY, Unit.INTEGER, Unit.SPECIAL}
_PLAIN |= {Unit.DOUBLE, Unit.MATRIX, Unit.SHARED, Unit.LOCAL, Unit.CONSTANT}
_GLOBAL = BY_THREADS | {Unit.BULK_LOAD, Unit.BULK_STORE}
_FOR_ALL_WARPS = (Unit.COPY, Unit.BLOCK_MATRIX, Unit.BULK_LOAD, Unit.BULK_STORE)
"""No warp can use the result of one of these before the whole of it is there."""
_TRAFFIC = (
    "requests",
    "global_passes",
    "copied_lines",
    "read_sectors",
    "read_lines",
    "written_sectors",
    "written_lines",
    "atomic_sectors",
)
_LATENCIES = {
    Unit.CONSTANT: "constant_latency",
    Unit.SHARED: "shared_latency",
    Unit.SHUFFLE: "shuffle_latency",
    Unit.LOCAL: "l1_latency",
    Unit.GROUP_MATRIX: "matrix_latency",
    Unit.BLOCK_MATRIX: "matrix_latency",
    Unit.BULK_STORE: "bulk_latency",
    Unit.BARRIER: "barrier_latency",
    Unit.FENCE: "fence_latency",
}
_DEEPEST_PIPELINE = 6
_Booking = tuple[Pipe, float, float, float, float]
"""The fields of a `_Step` from `pipe` to `latency`."""


class Path(NamedTuple):
    """The `cycles` from a program's start to its end, those that each operation `waits`, and those
    that pass in each of the code's `blocks`."""

    cycles: float
    waits: defaultdict[int, float]
    blocks: defaultdict[Straight, float]


class _Step(NamedTuple):
    """An instruction that waits or signals, together with the plain ones that follow it.

    It books its `pipe` for `cycles` and the link to L2 for `link_cycles`. The leading warp has its
    result after that `share` of the queue, and then a `latency`. The rest books the other `costs`.
    """

    instruction: Instruction
    pipe: Pipe
    cycles: float
    link_cycles: float
    share: float
    latency: float
    stall: float
    costs: list[tuple[Pipe, float]]


def path(demand: Demand, calibration: Calibration) -> Path:
    """Partitions run side by side, and the slowest sets the time."""
    owners = {it: partition_of(it.instructions, demand.listing) for it in demand.kernel.walk()}
    paths = []
    for owner in set(owners.values()):
        costs = _Costs(demand, calibration, owner[1] or demand.warps)
        steps = {block: list(costs.steps(block)) for block in owners if owners[block] == owner}
        clock = _Clock(steps, has_own_copies=not demand.listing.partitions)
        clock.follow(demand.kernel, 1.0, 1.0)
        paths.append(Path(sum(clock.blocks.values()), clock.waits, clock.blocks))
    return max(paths, key=lambda each: each.cycles)


class _Costs:
    """Works out the steps of a partition with so many warps."""

    def __init__(self, demand: Demand, calibration: Calibration, warps: int) -> None:
        self._demand, self._calibration, self._warps = demand, calibration, warps
        self._turns = max(warps / SCHEDULERS, 1)
        self._issued: defaultdict[int, float] = defaultdict(float)
        self._most_runs: defaultdict[int, float] = defaultdict(float)
        for block in demand.kernel.walk():
            for each in block.instructions:
                if each.unit in _GLOBAL:
                    self._issued[each.op_id] += block.runs * demand.blocks
                    self._most_runs[each.op_id] = max(self._most_runs[each.op_id], block.runs)
        self._merged = defaultdict[int, list[int]](list)
        for op_id, access in demand.accesses.items():
            if access.emitted != op_id and op_id in demand.usages:
                self._merged[access.emitted].append(op_id)
        self._known: dict[tuple[object, ...], _Booking] = {}

    def steps(self, block: Straight) -> Iterator[_Step]:
        groups: list[list[Instruction]] = []
        for each in block.instructions if block.runs else ():
            if not groups or each.waits or each.signals or each.unit not in _PLAIN:
                groups.append([])
            groups[-1].append(each)
        for first, *rest in groups:
            costs: defaultdict[Pipe, float] = defaultdict(float)
            for each in rest:
                pipe, cycles, *_ = self._of(each)
                costs[pipe] += cycles
            own = (each / self._sharers(pipe) for pipe, each in costs.items())
            stall = max([first.stall + sum(each.stall for each in rest), *own])
            costs[Pipe.ISSUE] = self._calibration.issue * (1 + len(rest)) * self._turns
            yield _Step(first, *self._of(first), stall, list(costs.items()))

    def _sharers(self, pipe: Pipe) -> float:
        return self._warps if pipe == Pipe.SHARED else self._turns

    def _of(self, instruction: Instruction) -> _Booking:
        unit = instruction.unit
        key = (
            unit,
            instruction.op_id * (unit >= Unit.SHARED),
            instruction.size_bytes,
            instruction.flops,
        )
        if key not in self._known:
            pipe, c = _PIPES.get(unit, Pipe.ISSUE), self._calibration
            busy = resources.on_multiprocessor(self._usage(instruction), self._demand.target, c)
            link_cycles, _ = busy.pop("link"), busy.pop("instructions")
            cycles = max(busy.values()) * (pipe != Pipe.ISSUE)
            if pipe != Pipe.SHARED:  # Each scheduler has its own, and few warps leave some idle.
                cycles *= max(SCHEDULERS / self._warps, 1)
            own = 1.0 if unit in _FOR_ALL_WARPS else 1 / self._sharers(pipe)
            share, latency = own + c.lockstep * (1 - own), self._latency(instruction)
            self._known[key] = pipe, cycles, link_cycles, share, latency
        return self._known[key]

    def _usage(self, instruction: Instruction) -> Usage:
        """What all the warps use, when each issues this instruction."""
        demand, usage, warps = self._demand, Usage(), self._warps
        usage.add(instruction, warps, warps, demand.listing, demand.target.warp_size)
        if instruction.unit in _GLOBAL and (issued := self._issued[instruction.op_id]):
            served = [demand.usages[each] for each in self._served(instruction.op_id)]
            for name in _TRAFFIC:
                setattr(usage, name, sum(getattr(each, name) for each in served) / issued)
        return usage

    def _latency(self, instruction: Instruction) -> float:
        c, unit = self._calibration, instruction.unit
        if unit not in (Unit.LOAD, Unit.COPY, Unit.ATOMIC, Unit.BULK_LOAD):
            return float(getattr(c, _LATENCIES.get(unit, "special_latency")))
        misses = self._demand.sample.misses.get(instruction.op_id, Misses())
        is_cached = unit in (Unit.LOAD, Unit.COPY) and not instruction.skips_l1
        past_l1: float = misses.wait_for_l2**c.miss_power if is_cached else 1
        past_l2: float = min(misses.wait_for_dram**c.miss_power, past_l1)
        return self._executed(instruction.op_id) * (
            (1 - past_l1) * c.l1_latency
            + (past_l1 - past_l2) * c.l2_latency
            + past_l2 * c.dram_latency
            + (unit == Unit.BULK_LOAD) * c.bulk_latency
        )

    def _executed(self, op_id: int) -> float:
        """An access in a short `if` is predicated: always issued, but waited for only if taken."""
        runs = self._demand.sample.runs
        means = [float(runs[each].mean()) for each in self._served(op_id) if each in runs]
        return min(sum(means) / self._most_runs[op_id], 1.0) if means else 1.0

    def _served(self, op_id: int) -> list[int]:
        """The accesses that the instructions with this id make."""
        return [op_id, *self._merged[op_id]]


class _Clock:
    """The state of a program. A partition that lacks its own copies is fed by another."""

    def __init__(self, steps: dict[Straight, list[_Step]], *, has_own_copies: bool) -> None:
        self._steps, self._has_own_copies = steps, has_own_copies
        self._now = 0.0
        self._free = [0.0] * len(Pipe)
        self._counters: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        self._phases = deque[tuple[float, int]]()
        self._copied = (0.0, 0)
        self.blocks = defaultdict[Straight, float](float)
        self.waits = defaultdict[int, float](float)

    def follow(self, loop: Loop, entries: float, weight: float) -> None:
        """Go through a loop once. What is found counts `weight` times."""
        trips, depth = loop.runs / entries, self._depth(loop)
        count = min(math.ceil(trips - 1e-9), 2 * depth)
        first = min(depth, count - 1)
        for at in range(count):
            share = weight * (1 if at < first else (trips - first) / (count - first))
            for each in loop.body:
                if each.runs and isinstance(each, Loop):
                    self.follow(each, loop.runs, share)
                elif each.runs and each in self._steps:
                    before, times = self._horizon(), share * each.runs / loop.runs
                    self._run(self._steps[each], times)
                    self.blocks[each] += times * (self._horizon() - before)

    def _depth(self, loop: Loop) -> int:
        """The iterations after which a pipeline repeats itself."""
        steps = (step for block in loop.blocks for step in self._steps.get(block, ()))
        allowed = (count for step in steps for _, count in step.instruction.waits)
        return min(1 + max([len(self._phases), *allowed]), _DEEPEST_PIPELINE)

    def _horizon(self) -> float:
        return max(self._now, *self._free[:_IN_ORDER])

    def _run(self, steps: list[_Step], times: float) -> None:
        free, counters = self._free, self._counters
        for instruction, pipe, cycles, link_cycles, share, latency, stall, costs in steps:
            for counter, allowed in instruction.waits:
                if (due := len(pending := counters[counter]) - allowed) > 0:
                    self._wait(max(pending[:due]), times)
                    del pending[:due]
            now = ready = self._now
            if cycles:
                ready = free[pipe] = max(free[pipe], now) + cycles
            if link_cycles:
                free[Pipe.LINK] = max(free[Pipe.LINK], now) + link_cycles
                ready = max(ready, free[Pipe.LINK])
            done = now + share * (ready - now) + latency, instruction.op_id
            if instruction.unit >= Unit.BLOCK_MATRIX:
                done = self._synchronize(instruction.unit, done, times)
            if instruction.signals:
                counters[instruction.signals].append(done)
            for other, cost in costs:
                free[other] = max(free[other], self._now) + cost
            self._now += stall

    def _synchronize(self, unit: Unit, done: tuple[float, int], times: float) -> tuple[float, int]:
        if unit in (Unit.COPY, Unit.BULK_STORE, Unit.BLOCK_MATRIX):
            self._copied = max(self._copied, done)
        elif unit == Unit.COMMIT:
            return self._copied
        elif unit == Unit.EXPECT:
            self._phases.append(self._copied)
        elif unit == Unit.BULK_LOAD and self._phases:
            self._phases[-1] = max(self._phases[-1], done)
        elif unit == Unit.AWAIT and self._phases:
            phase = self._phases.popleft()
            if self._has_own_copies:
                self._wait(phase, times)
        elif unit in (Unit.BARRIER, Unit.FENCE):
            self._wait((self._horizon() + done[0] - self._now, done[1]), times)
        return done

    def _wait(self, event: tuple[float, int], times: float) -> None:
        if (delay := event[0] - self._now) > 0:
            self.waits[event[1]] += times * delay
            self._now += delay
