"""A first estimate of each config's time, from its steps alone. It chooses the few to compile.

A program uses four resources of its multiprocessor (matrix units, shared memory, issue slots and
the link to L2), and has a critical path of latencies. Programs that are resident together share the
resources and overlap their latencies. They run in waves, and DRAM bandwidth bounds the total.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tilewright.targets import Build, Target
from tilewright.tuner.sampling import Column, StepColumns
from tilewright.tuner.space import Config


@dataclass(frozen=True, slots=True, kw_only=True)
class Weights:
    """The model's parameters, mostly in cycles. `benchmarks/tuner_fit.py` fits them to an H100."""

    launch: float = 11200.0
    program: float = 373.0
    dispatch: float = 19.2
    memory_latency: float = 1220.0
    pipelined_latency: float = 1050.0
    iteration: float = 58.8
    reduction: float = 65.7
    group_matrix: float = 1.0
    warp_matrix: float = 2.27
    group_shared_byte: float = 0.00778
    warp_shared_byte: float = 0.0104
    l2_byte: float = 0.0131
    store_byte: float = 0.0415
    row_bytes: float = 27.4
    dram: float = 1.0
    float_element: float = 0.00501
    integer_element: float = 0.000998
    special_element: float = 0.0885
    access_byte: float = 0.00346
    warp_iteration: float = 3.04
    own_issue: float = 0.603
    own_matrix: float = 0.268
    own_l2: float = 0.213
    shallow: float = 0.45
    spill: float = 0.206
    sharpness: float = 1.67


_SCHEDULERS = 4
_MOST_REGISTERS = 255
_BASE_REGISTERS = 28
_PLAIN_FLOPS = 256
_DOUBT = 1.05
_OVERSIZE_PENALTY = 20.0
"""The factor on a config that probably lacks shared memory. Only a compile can exclude it."""


class CostModel:
    """An analytical model of the time of every config in a space."""

    def __init__(
        self,
        steps: Sequence[StepColumns],
        configs: Sequence[Config],
        programs: Column,
        target: Target,
    ) -> None:
        self._target = target
        self._programs = np.maximum(programs, 1)
        self._warps = np.array([max(each.num_warps or 4, 1) for each in configs], float)
        self._stages = np.array([max(each.num_stages or 1, 1) for each in configs], float)
        self._threads = self._warps * target.warp_size
        self._sums: dict[str, Column] = defaultdict(lambda: np.zeros(len(configs)))
        self._live_bytes: dict[Hashable, Column] = defaultdict(lambda: np.zeros(len(configs)))
        self._imbalance = np.ones(len(configs))
        for columns in steps:
            self._add(columns, columns.runs / self._programs)
        self._add_loops(steps)
        self._dram_bytes = _dram_bytes(steps, len(configs))
        live = np.max([np.zeros(len(configs)), *self._live_bytes.values()], axis=0)
        self._guessed_registers = _BASE_REGISTERS + live / 4 / self._threads
        self._corrections = np.ones(len(configs))
        self.learn({})

    def learn(self, builds: Mapping[int, Build]) -> None:
        """Use the compiler's figures where they are known, and scale the guesses to match."""
        # A warp-level matrix instruction reads registers, which replace one stage's buffer.
        buffers = np.maximum(self._stages - (self._sums["group matrix"] == 0), 1)
        guess = self._sums["staged"] * buffers + self._sums["unstaged"]
        exact = {at: b.shared_bytes for at, b in builds.items() if b.shared_bytes is not None}
        ratios = [size / guess[at] for at, size in exact.items() if guess[at] > 2**14]
        self._shared = guess * (min(float(np.median(ratios)), 1.0) if ratios else 1.0)
        self._shared[list(exact)] = list(exact.values())
        room = self._target.registers_per_multiprocessor / self._threads
        most = np.minimum(room, _MOST_REGISTERS * (2 if self._target.warp_size == 64 else 1))
        self._registers = np.minimum(self._guessed_registers, most)
        self._spill_bytes = 4 * (self._guessed_registers - self._registers)
        for at, build in builds.items():
            if build.registers is not None:
                self._registers[at], self._spill_bytes[at] = build.registers, build.spill_bytes or 0

    def agree_with(self, seconds: Mapping[int, float], others: Column) -> None:
        """Take better times for some configs, and what those suggest of all `others`, none of which
        is trusted to be the fastest."""
        wanted = np.maximum(others, _DOUBT * min(seconds.values()))
        wanted[list(seconds)] = list(seconds.values())
        self._corrections *= wanted / self.seconds()

    def seconds(self, weights: Weights | None = None) -> Column:
        w, sums, target = weights or Weights(), self._sums, self._target
        grouped = w.group_matrix * sums["group matrix"]
        matrix = grouped + w.warp_matrix * sums["warp matrix"]
        shared = w.group_shared_byte * sums["group shared"]
        shared = shared + w.warp_shared_byte * sums["warp shared"]
        l2 = w.l2_byte * (sums["load"] + w.row_bytes * sums["rows"]) + w.store_byte * sums["store"]
        issue = (
            w.float_element * sums["float"]
            + w.integer_element * sums["integer"]
            + w.special_element * sums["special"]
            + w.access_byte * sums["accessed"]
            + w.warp_iteration * (sums["iterations"] + sums["reductions"] + 1) * self._warps
            + w.dispatch
        )
        alone = np.maximum(1, _SCHEDULERS / self._warps)
        latency = (
            w.program
            + w.memory_latency * sums["waits"]
            + w.pipelined_latency * sums["pipelined waits"]
            + w.iteration * sums["iterations"]
            + w.reduction * sums["reductions"] * np.log2(2 * self._warps)
            + (w.own_issue * issue + w.own_matrix * matrix) * alone
            + w.own_l2 * l2
            + w.shallow * (matrix + shared) * (self._stages < 3)
        )
        power = 1 + w.sharpness
        busy = _soft_max(power, matrix, shared, l2, issue)
        queued = np.ceil(self._programs / target.multiprocessors)
        resident = np.minimum(self._resident(), queued)
        waves, rest = np.divmod(queued, resident)
        cycles = waves * _soft_max(power, resident * busy, latency)
        cycles = cycles + (rest > 0) * _soft_max(power, rest * busy, latency)
        cycles = cycles * self._imbalance * (1 + w.spill * np.log1p(self._spill_bytes / 64) ** 2)
        dram = w.dram * self._dram_bytes * target.clock_hertz / target.dram_bytes_per_second
        total: Column = (w.launch + _soft_max(power, cycles, dram)) / target.clock_hertz
        return total * self._corrections

    def matrix_seconds(self, dot: StepColumns) -> Column:
        """Return what a dot takes with all of the device's matrix units at their full rate."""
        target = self._target
        rate = target.matrix_flops_per_cycle * target.clock_hertz * target.multiprocessors
        return dot.elements * dot.runs * dot.step.item_bytes / rate

    def penalties(self) -> Column:
        return np.where(self._shared > self._target.shared_bytes_per_block, _OVERSIZE_PENALTY, 1.0)

    def sensitivities(self) -> NDArray[np.float64]:
        """Return how the logarithm of each config's time moves with that of each weight."""
        weights, usual = Weights(), self.seconds()
        doubled = (replace(weights, **{name: 2 * value}) for name, value in asdict(weights).items())
        return np.stack([np.log2(self.seconds(each) / usual) for each in doubled], axis=1)

    def _resident(self) -> Column:
        target = self._target
        registers = np.ceil(self._registers / target.register_granule) * target.register_granule
        shared = np.maximum(self._shared + target.reserved_shared_bytes_per_block, 1)
        bounds = [
            target.max_threads_per_multiprocessor // self._threads,
            target.registers_per_multiprocessor // (np.maximum(registers, 1) * self._threads),
            target.shared_bytes_per_multiprocessor // shared,
        ]
        resident: Column = np.clip(np.min(bounds, axis=0), 1, target.max_blocks_per_multiprocessor)
        return resident

    def _add(self, columns: StepColumns, runs: Column) -> None:
        step, sums = columns.step, self._sums
        live = columns.elements * (runs > 0)
        size = live * step.item_bytes
        # A tile with fewer elements than there are threads is computed redundantly.
        elements = np.maximum(columns.elements, self._threads)
        if step.kind == "dot":
            self._add_dot(columns, runs)
        elif step.kind == "carried":
            self._live_bytes[step.scope] += size
        elif step.kind == "reduce":
            sums["reductions"] += runs
            sums["float"] += runs * elements
        elif step.kind in ("float", "integer", "special"):
            sums[step.kind] += runs * elements
        elif step.kind != "loop":
            sums["load" if step.kind == "load" else "store"] += runs * size
            sums["rows"] += runs * columns.elements / (columns.shape[-1] if columns.shape else 1)
            sums["accessed"] += 0 if step.uses_descriptor else runs * elements * step.item_bytes
            if step.kind == "load" and not step.feeds_dot:
                self._live_bytes[step.scope] += live * max(step.item_bytes, 4)
            if step.feeds_dot:
                sums["staged" if step.depth else "unstaged"] += size

    def _add_dot(self, columns: StepColumns, runs: Column) -> None:
        step, sums, target, warps = columns.step, self._sums, self._target, self._warps
        m, n, k = columns.shape[-3:]
        flops, batch = 2 * columns.elements * runs, columns.elements / (m * n * k)
        if not step.accumulates:
            self._live_bytes[step.scope] += 4 * batch * m * n * (runs > 0)
        if step.element in ("f32", "f64"):
            sums["warp matrix"] += flops / _PLAIN_FLOPS
            return
        cycles = flops * step.item_bytes / 2 / target.matrix_flops_per_cycle
        depth_bytes = batch * k * step.item_bytes * runs
        rows = target.warpgroup_rows or np.inf
        grouped = (m >= rows) & (warps >= _SCHEDULERS)
        across = np.maximum(1, warps / _SCHEDULERS / np.maximum(m / rows, 1))
        sums["group matrix"] += grouped * cycles
        sums["group shared"] += grouped * depth_bytes * (m * across + n * m / rows)
        down = np.clip(np.sqrt(warps * m / n), 1, np.maximum(m / 16, 1))
        idle = np.maximum(1, warps * 16 * 8 / (m * n))
        sums["warp matrix"] += ~grouped * cycles * idle
        sums["warp shared"] += ~grouped * depth_bytes * (m * warps / down + n * down)

    def _add_loops(self, steps: Sequence[StepColumns]) -> None:
        """An iteration's loads wait together, and pipelining divides that wait among stages."""
        sums, loads = self._sums, [each.step for each in steps if each.step.kind == "load"]
        sums["waits"] += any(not step.depth for step in loads)
        loops = [each for each in steps if each.step.kind == "loop"]
        for loop in loops:
            iterations = loop.runs / self._programs
            inside = [step for step in loads if step.scope == loop.step.scope]
            sums["iterations"] += iterations
            if any(step.feeds_dot for step in inside):
                piped = self._stages > 1
                sums["pipelined waits"] += piped * iterations / np.maximum(self._stages - 1, 1)
                sums["waits"] += np.where(piped, iterations > 0, iterations)
            elif inside:
                sums["waits"] += iterations
            if loop.step.depth == 1 and any(each.step.depth > 1 for each in loops):
                # A persistent kernel lasts as long as the programs that get an extra tile.
                uneven = np.ceil(iterations - 1e-6) / np.maximum(iterations, 1e-6)
                self._imbalance = np.maximum(self._imbalance, uneven)


def _dram_bytes(steps: Sequence[StepColumns], count: int) -> Column:
    """Each byte that is touched comes from DRAM once."""
    touched: dict[Hashable, Column] = defaultdict(lambda: np.zeros(count))
    sizes: dict[Hashable, float] = {}
    for columns in (each for each in steps if each.step.kind in ("load", "store", "atomic")):
        step = columns.step
        flow = (step.buffer or step.frame, step.kind == "load")
        touched[flow] += columns.runs * columns.elements * step.item_bytes
        sizes[flow] = step.buffer.size_bytes if step.buffer else touched[flow].min()
    return sum((np.minimum(touched[flow], size) for flow, size in sizes.items()), np.zeros(count))


def _soft_max(power: float, *terms: Column) -> Column:
    largest = np.maximum(np.max(terms, axis=0), 1e-9)
    soft: Column = largest * sum((term / largest) ** power for term in terms) ** (1 / power)
    return soft
