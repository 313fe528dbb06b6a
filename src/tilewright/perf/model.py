"""A launch's time, from one program's latency and from how busy each resource is.

The blocks that share a multiprocessor hide each other's latency until some resource is saturated.
They run in waves. Every figure may be an array, with an item for each of many launches.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.perf import resources
from tilewright.perf.calibration import Calibration
from tilewright.perf.usage import Usage
from tilewright.targets import Target

_ON_THE_WAY = ("l1", "link")
"""These share their queues with L2 and DRAM, and so overlap less with them than arithmetic does."""
_LONGEST_RAMP = 3000
"""A longer program loops, and so keeps memory busy from its first iteration on."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    """So many `blocks` of `warps` have this `usage` in all. A multiprocessor holds `resident`.

    One block alone takes `path` cycles, is `waiting` for memory for that share of them, and has
    `code` instructions. For `lateness` and `overload`, see `Imbalance`.
    """

    usage: Usage
    blocks: Any
    warps: Any
    resident: Any
    path: Any
    waiting: Any
    code: Any
    lateness: Any = 1.0
    overload: Any = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Cycles:
    """A launch's `total`, of which `overhead` is fixed.

    `busy` is how long each resource would take if all multiprocessors had equal shares, `latency`
    is how long the waves would take with unlimited resources, and `dispatch` to start the blocks.
    """

    total: Any
    overhead: Any
    busy: dict[str, Any]
    latency: Any
    dispatch: Any


def cycles(work: Workload, target: Target, c: Calibration) -> Cycles:
    own = resources.on_multiprocessor(work.usage, target, c)
    shared = resources.on_chip(work.usage, target, c)
    queued = np.ceil(work.blocks / target.multiprocessors)
    resident = np.minimum(work.resident, queued)

    # What one block takes: alone, of its multiprocessor, and of that one's share of the memory.
    alone = np.maximum(work.path, _norm(np.inf, *own.values()) / work.blocks)
    alone = (alone + c.block_start + c.warp_start * work.warps) * work.lateness
    pipes = _norm(np.inf, *own.values()) / work.blocks * work.overload
    others = (each for name, each in own.items() if name not in _ON_THE_WAY)
    compute = _norm(c.pipe_overlap, *others) / work.blocks * work.overload
    memory = _norm(c.memory_overlap, *shared.values()) / queued
    way = (own[name] / work.blocks * work.overload for name in _ON_THE_WAY)
    both = _norm(c.compute_overlap, _norm(c.memory_overlap, memory, *way), compute)
    traffic = resident * np.maximum(memory, own["link"] / work.blocks)
    alone = alone * (1 + c.congestion * work.waiting * traffic / _norm(2, alone, resident * both))
    by_memory = memory**3 / (memory**3 + pipes**3)
    power = c.latency_overlap + (c.memory_latency_overlap - c.latency_overlap) * by_memory

    def wave(blocks: Any) -> Any:
        """A block's own turns at the pipes are part of its time alone."""
        queueing = np.maximum((blocks * both) ** power - pipes**power, 0)
        return (alone**power + queueing) ** (1 / power)

    waves, rest = np.divmod(queued, resident)
    last = c.tail * wave(rest) + (1 - c.tail) * wave(resident) * rest / resident
    running = waves * wave(resident) + (rest > 0) * last
    dispatch = c.dispatch * (work.blocks - 1) / target.multiprocessors
    ramp = c.ramp * np.minimum(alone, memory * queued) / (1 + alone / _LONGEST_RAMP)
    overhead = c.launch + c.cold_instruction * work.code
    return Cycles(
        total=overhead + ramp + _norm(c.pipe_overlap, running, dispatch + alone),
        overhead=overhead,
        busy={name: each / target.multiprocessors for name, each in own.items()} | shared,
        latency=np.ceil(queued / resident) * alone,
        dispatch=dispatch,
    )


def _norm(power: float, *terms: Any) -> Any:
    largest = np.maximum(np.max(np.broadcast_arrays(*terms), axis=0), 1e-9)
    return largest * sum((each / largest) ** power for each in terms) ** (1 / power)
