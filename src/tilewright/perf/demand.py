"""All that the time of a launch follows from: its code, how often that runs, and what it uses."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tilewright.perf import flow, usage
from tilewright.perf.operations import Operations
from tilewright.perf.requests import ThreadAccess
from tilewright.perf.sampling import Sample
from tilewright.perf.usage import Usage
from tilewright.targets import Build, Target, resources
from tilewright.targets.listings import Listing

_LEAST_L1_BYTES = 16 << 10
_MOST_WAVES = 32
"""With more, the order in which programs end no longer matters."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """A launch of so many `blocks`, of which a multiprocessor holds `resident`.

    `usages` is by operation id, over the whole grid. The default partition has `warps`. Because
    programs differ in length, the launch takes `imbalance` times as long as with equal ones.
    """

    target: Target
    listing: Listing
    operations: Operations
    accesses: Mapping[int, ThreadAccess]
    sample: Sample
    kernel: flow.Loop
    usages: Mapping[int, Usage]
    blocks: int
    resident: int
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
        warps, kernel = operations.kernel.options.get("num_warps", 4), flow.nest(listing.blocks)
        flow.Frequencies(operations, accesses, sample.runs, warps * target.warp_size).assign(kernel)
        parts = kernel, listing, sample, operations, accesses
        usages = usage.by_operation(*parts, warps, target.warp_size)
        resident = resources.resident_programs(listing.build, target) or 1
        spilled = (listing.build.spill_bytes or 0) * warps * target.warp_size * min(resident, -(-sample.grid_size // target.multiprocessors))
        for each in usages.values():
            each.spill_misses = each.spill_passes * max(1 - l1_bytes(listing.build, target) / max(spilled, 1), 0)
        wave = resources.resident_on_device(listing.build, target) or 1
        return cls(
            target=target,
            listing=listing,
            operations=operations,
            accesses=accesses,
            sample=sample,
            kernel=kernel,
            usages=usages,
            blocks=sample.grid_size * listing.build.cluster_size,
            resident=resources.resident_programs(listing.build, target) or 1,
            warps=warps,
            imbalance=_imbalance(sample, usages, wave, target.multiprocessors),
        )


def _imbalance(sample: Sample, usages: Mapping[int, Usage], wave: int, multiprocessors: int) -> tuple[float, float]:
    """Programs start in order, each when a place is free. Their lengths go by their instructions."""
    lengths = np.zeros(len(sample.programs))
    for op_id in usages.keys() & sample.runs.keys():
        runs = sample.runs[op_id]
        lengths += usages[op_id].instructions * runs / max(runs.sum(), 1)
    if np.ptp(lengths) <= 1e-3 * lengths.mean() or sample.grid_size > _MOST_WAVES * wave:
        return 1.0, 1.0
    nearest = np.searchsorted(sample.programs, np.arange(sample.grid_size))
    places = [(0.0, at) for at in range(min(wave, sample.grid_size))]
    for length in (lengths / lengths.mean())[np.minimum(nearest, len(lengths) - 1)].tolist():
        heapq.heapreplace(places, (places[0][0] + length, places[0][1]))
    ends, numbers = np.array(places).T
    loads = np.bincount(numbers.astype(int) % multiprocessors, ends)
    waves, queued = (-(-sample.grid_size // each) for each in (wave, multiprocessors))
    return float(ends.max() / waves), float(loads.max() / queued)


def l1_bytes(build: Build, target: Target) -> int:
    """What is left of L1 beside the shared memory of the resident programs."""
    each = (build.shared_bytes or 0) + target.reserved_shared_bytes_per_block
    left = target.l1_bytes - each * (resources.resident_programs(build, target) or 1)
    return max(left, _LEAST_L1_BYTES)
