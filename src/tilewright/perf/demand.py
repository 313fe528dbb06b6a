"""All that the time of a launch follows from: its code, how often that runs, and what it uses."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.execute.counting import Traffic
from tilewright.perf import flow, imbalance, usage
from tilewright.perf.caches import l1_bytes
from tilewright.perf.model import Workload
from tilewright.perf.operations import Operations
from tilewright.perf.requests import ThreadAccess
from tilewright.perf.sampling import Sample
from tilewright.perf.usage import Usage
from tilewright.targets import Target, resources
from tilewright.targets.listings import Listing


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """A launch of so many `blocks`, whose default partition has `warps`.

    `usages` and `traffic` are by operation id, over the whole grid. The latter is the sample's,
    less the requests that the compiler saved.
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
        )

    def workload(
        self, path: float, waits: Mapping[int, float], blocks: Mapping[flow.Straight, float]
    ) -> Workload:
        """Takes the fields of a `timeline.Path`."""
        instructions = {block: self._instructions(block) for block in self.kernel.walk()}
        return Workload(
            usage=Usage.total(self.usages.values()),
            blocks=self.blocks,
            warps=self.listing.build.warps,
            resident=resources.resident_programs(self.listing.build, self.target),
            path=path,
            waiting=min(sum(waits.get(each, 0) for each in self.traffic) / max(path, 1), 1),
            code=sum(len(block.instructions) for block in self.kernel.walk() if block.runs),
            lateness=self._imbalance(blocks).lateness,
            overload=self._imbalance(instructions).overload,
        )

    def _imbalance(self, costs: Mapping[flow.Straight, float]) -> imbalance.Imbalance:
        build, target = self.listing.build, self.target
        wave = resources.resident_on_device(build, target) or 1
        places = wave, target.multiprocessors // build.cluster_size
        return imbalance.of(self.kernel, costs, self.sample, *places)

    def _instructions(self, block: flow.Straight) -> float:
        warps = usage.partition_of(block.instructions, self.listing)[1] or self.warps
        return block.runs * len(block.instructions) * warps
