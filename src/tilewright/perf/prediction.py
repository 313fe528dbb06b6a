"""The predicted time of one launch, and what bounds it."""

import math
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from tilewright.checks import limits
from tilewright.errors import Unsupported
from tilewright.execute import scratch
from tilewright.launch import Launch, memory
from tilewright.perf import model, sampling, timeline
from tilewright.perf.calibration import Calibration
from tilewright.perf.demand import Demand
from tilewright.perf.operations import Operations
from tilewright.perf.requests import thread_accesses
from tilewright.perf.sampling import Sample
from tilewright.targets import Target, resources
from tilewright.targets.builder import Builder
from tilewright.targets.listings import Listing
from tilewright.timing import Bound

_SATURATED = 0.6
"""A share of a launch's time after its fixed overhead."""
_LONG_TAIL, _LOW_OCCUPANCY = 1.25, 0.25


class Prediction:
    """A launch, on copies that hold what steers it, with what it demands of the GPU."""

    def __init__(self, launch: Launch, operations: Operations, demand: Demand) -> None:
        self.launch, self.operations, self.demand = launch, operations, demand
        self.calibration = Calibration()
        self.path = timeline.path(demand, self.calibration)
        self.workload = demand.workload(*self.path)
        self.cycles = model.cycles(self.workload, demand.target, self.calibration)

    @property
    def seconds(self) -> float:
        return float(self.cycles.total) / self.demand.target.max_clock_hertz

    @property
    def waves(self) -> float:
        return float(
            self.demand.blocks / self.workload.resident / self.demand.target.multiprocessors
        )

    @cached_property
    def limited_by(self) -> Bound:
        cycles, demand, work = self.cycles, self.demand, self.workload
        running, busy = cycles.total - cycles.overhead, cycles.busy
        busiest = max(busy, key=busy.__getitem__)
        share, resource = busy[busiest] / running, cast(Bound, busiest.replace("link", "l2"))
        queued = demand.blocks / demand.target.multiprocessors
        uneven = math.ceil(queued) / queued * work.overload
        last_wave = math.ceil(self.waves) / self.waves * work.lateness
        if running < cycles.overhead or cycles.dispatch > max(_SATURATED, share) * running:
            return "launch"
        if share > _SATURATED:
            return resource
        if queued < _SATURATED:
            return "occupancy"
        if uneven > _LONG_TAIL and share * uneven > _SATURATED:
            return "tail"
        if cycles.latency / running < share:
            return resource
        if self.waves <= 1:
            return "latency"
        if last_wave > _LONG_TAIL:
            return "tail"
        occupancy = resources.occupancy(demand.listing.build, demand.target) or 1
        return "occupancy" if occupancy <= _LOW_OCCUPANCY else "latency"

    def supposing(
        self, listing: Listing | None = None, sample: Sample | None = None
    ) -> "Prediction":
        """Predict the launch again, as if its code or its traffic were different."""
        demand = self.demand
        listing, sample = listing or demand.listing, sample or demand.sample
        changed = Demand.of(listing, self.operations, demand.accesses, sample, demand.target)
        return Prediction(self.launch, self.operations, changed)

    def seconds_with(self, **changes: Any) -> float:
        """The time with other values for some fields of the workload."""
        target, work = self.demand.target, replace(self.workload, **changes)
        return float(model.cycles(work, target, self.calibration).total) / target.max_clock_hertz


@dataclass(frozen=True, slots=True)
class Pending:
    """A launch whose kernel is being compiled. It keeps none of the script's tensors."""

    launch: Launch
    target: Target
    listing: "Future[Listing | str]"

    def result(self) -> Prediction:
        """Wait for the compiler, and sample the launch. Raises Unsupported, with a whole reason."""
        launch, target, listing = self.launch, self.target, self.listing.result()
        if isinstance(listing, str):
            raise Unsupported(f"the compiler's process {listing}")
        for violation in limits.of_build(listing.build, target):
            if violation.severity == "error":
                raise Unsupported(violation.message)
        operations = Operations(launch.kernel)
        accesses = thread_accesses(listing, operations)
        try:
            sample = sampling.sample(launch, operations, accesses, listing.build, target)
        except Unsupported as error:
            raise Unsupported(f"the executor cannot run {error}", error.frames) from None
        demand = Demand.of(listing, operations, accesses, sample, target)
        return Prediction(launch, operations, demand)

    def milliseconds(self) -> float:
        """For an autotuner. A config with no prediction loses, as one that does not fit does."""
        if min(self.launch.grid) <= 0:
            return 0.0
        try:
            return 1e3 * self.result().seconds
        except Exception:  # If the config is chosen all the same, its launch gets the reason.
            return math.inf


def start(
    launch: Launch, target: Target, builder: Builder, fetch: scratch.Fetch = memory
) -> Pending:
    """Start compiling a launch's kernel, and `fetch` a copy of the memory that steers it."""
    kernel = launch.kernel
    listing = builder.listing(kernel.ttir, kernel.options, target)
    return Pending(scratch.for_addresses(launch, fetch), target, listing)
