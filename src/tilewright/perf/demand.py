"""All that the time of a launch follows from: its code, how often that runs, and what it uses."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.execute.counting import Traffic
from tilewright.perf import flow, usage
from tilewright.perf.caches import l1_bytes
from tilewright.perf.model import Workload
from tilewright.perf.operations import Operations
from tilewright.perf.requests import ThreadAccess
from tilewright.perf.sampling import Sample
from tilewright.perf.usage import Usage
from tilewright.targets import Target, resources
from tilewright.targets.listings import Listing

_MOST_WAVES = 32
"""With more, the order in which programs end no longer matters."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """A launch of so many `blocks`, whose default partition has `warps`.

    `usages` and `traffic` are by operation id, over the whole grid. The latter is the sample's,
    less the requests that the compiler saved. For `imbalance`, see `Workload.lateness`.
    """

    target: Target
    listing: Listing
    accesses: Mapping[int, ThreadAccess]
    sample: Sample
    traffic: Mapping[int, Traffic]
    kernel: flow.Loop
    usages: Mapping[int, Usage]
    blocks: int
    warps: int
    imbalance: tuple[float, float]

    @classmethod
    def of(
        cls,
        listing: Listing,
        operations: Operations,
        accesses: Mapping[int, ThreadAccess],
        sample: Sample,
        target: Target,
    ) -> "Demand":
        build, blocks = listing.build, sample.grid_size * listing.build.cluster_size
        warps, kernel = operations.kernel.options.get("num_warps", 4), flow.nest(listing.blocks)
        threads = warps * target.warp_size
        flow.Frequencies(operations, accesses, sample.runs, threads).assign(kernel)
        made = usage.without_repeats(kernel, sample, accesses)
        parts = kernel, listing, made, operations, accesses
        usages = usage.by_operation(*parts, warps, target.warp_size)
        wave = resources.resident_on_device(build, target) or 1
        sharing = -(-min(wave, sample.grid_size) * build.cluster_size // target.multiprocessors)
        if spilled := (build.spill_bytes or 0) * threads * sharing:
            for each in usages.values():
                each.spill_misses = each.spill_passes * max(
                    1 - l1_bytes(build, target) / spilled, 0
                )
        return cls(
            target=target,
            listing=listing,
            accesses=accesses,
            sample=sample,
            traffic=made.traffic,
            kernel=kernel,
            usages=usages,
            blocks=blocks,
            warps=warps,
            imbalance=_imbalance(
                _lengths(kernel, listing, sample, warps),
                sample,
                wave,
                target.multiprocessors // build.cluster_size,
            ),
        )

    def workload(self, path: float, waits: Mapping[int, float]) -> Workload:
        return Workload(
            usage=Usage.total(self.usages.values()),
            blocks=self.blocks,
            warps=self.listing.build.warps,
            resident=resources.resident_programs(self.listing.build, self.target),
            path=path,
            waiting=min(sum(waits.get(each, 0) for each in self.traffic) / max(path, 1), 1),
            code=sum(len(block.instructions) for block in self.kernel.walk() if block.runs),
            lateness=self.imbalance[0],
            overload=self.imbalance[1],
        )


def _lengths(kernel: flow.Loop, listing: Listing, sample: Sample, warps: int) -> NDArray[Any]:
    """Return the instructions that each sampled program issues.

    A block follows the rarest of its operations that runs at least as often as it does. Any rarer
    one is predicated, and so is issued even by the programs that skip it.
    """
    lengths = np.zeros(len(sample.programs))
    means = {op_id: runs.mean() for op_id, runs in sample.runs.items()}
    for block in (each for each in kernel.walk() if each.runs):
        ops = {each.op_id for each in block.instructions} & means.keys()
        leaders = (op_id for op_id in sorted(ops) if means[op_id] > 0.99 * block.runs)
        leader = min(leaders, key=means.__getitem__, default=None)
        crew = usage.partition_of(block.instructions, listing)[1] or warps
        issued = block.runs * len(block.instructions) * crew
        lengths += issued if leader is None else issued * sample.runs[leader] / means[leader]
    return lengths


def _imbalance(
    lengths: NDArray[Any], sample: Sample, wave: int, multiprocessors: int
) -> tuple[float, float]:
    """Programs start in order, each when a place is free."""
    if np.ptp(lengths) <= 1e-3 * lengths.mean() or sample.grid_size > _MOST_WAVES * wave:
        return 1.0, 1.0
    nearest = np.searchsorted(sample.programs, np.arange(sample.grid_size))
    lengths = lengths[np.minimum(nearest, len(lengths) - 1)]
    places = [(0.0, at) for at in range(min(wave, sample.grid_size))]
    for length in (lengths / lengths.mean()).tolist():
        heapq.heapreplace(places, (places[0][0] + length, places[0][1]))
    ends, numbers = np.array(places).T
    loads = np.bincount(numbers.astype(int) % multiprocessors, ends)
    waves, queued = (-(-sample.grid_size // each) for each in (wave, multiprocessors))
    return float(ends.max() / waves), float(loads.max() / queued)
