"""Compiles each launched kernel for the targets, and checks the builds once they are done."""

import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, product

from tilewright.checker.nearest import nearest_fit
from tilewright.checker.outcomes import outcome_of
from tilewright.checker.pipeline import Check, Checker
from tilewright.checks import builds, descriptors, limits, waits
from tilewright.checks.builds import LaunchNeeds
from tilewright.compat import jit
from tilewright.compat.tensors import unwatched
from tilewright.finding import (
    NOTHING,
    DescriptorUse,
    Finding,
    Frame,
    Outcome,
    ProgramId,
    Stall,
    Unchecked,
)
from tilewright.launch import Kernel, Launch
from tilewright.targets import Build, SerializedKernel, Target, lowering, serialization
from tilewright.targets.builder import Builder


@dataclass(eq=False, kw_only=True)
class KernelBuilds:
    """One specialization of a kernel, with its build for each target."""

    kernel: Kernel
    largest_grid: ProgramId
    has_descriptors: bool
    serialized: SerializedKernel | None
    futures: dict[Target, Future[Build]] = field(default_factory=dict)
    needs: LaunchNeeds = field(default_factory=LaunchNeeds)
    last_legal: object = None
    """The arguments and grid of the last launch, if it broke no descriptor rule."""
    plain_grid: ProgramId | None = None
    """The grid of a launch since the last `drain`, if another like it would add nothing."""


_Pending = dict[tuple[KernelBuilds, Hashable], tuple[Frame, ...]]
"""Where each specialization was first launched, by its `Launch.tuning`."""


class Compiling(Check):
    """The check of grids, descriptors and builds. The first of `targets` is the emulated GPU.

    Without a `builder`, only the rules that need no compiler are applied.
    """

    def __init__(self, targets: Sequence[Target], builder: Builder | None = None) -> None:
        self.targets, self._builder = tuple(targets), builder
        self._has_tma = any(target.has_tma for target in targets)
        # The host specializes for the first target, and only AMD's backend looks at sizes.
        backends = [target.backend for target in targets]
        self._sizes_matter = backends[0] != "hip" and "hip" in backends
        self._seen: dict[Hashable, KernelBuilds] = {}
        self._tunings: dict[Hashable, dict[KernelBuilds, None]] = {}
        self._searching: set[Hashable] = set()
        self._pending: _Pending = {}
        self._unpeeked: _Pending = {}
        self._stalls: dict[KernelBuilds, Stall] = {}

    @property
    def specializations(self) -> list[KernelBuilds]:
        return list(self._seen.values())

    def active(self, checker: Checker) -> AbstractContextManager[object]:
        return closing(self._builder) if self._builder else nullcontext()

    def forked(self) -> None:
        if self._builder:
            self._builder.forked()
        self._seen, self._tunings, self._searching = {}, {}, set()
        self._pending, self._unpeeked, self._stalls = {}, {}, {}

    def narrow(self) -> None:
        self.targets = self.targets[:1]
        self._has_tma = self.targets[0].has_tma
        for seen in self._seen.values():
            seen.has_descriptors &= self._has_tma

    def before(self, launch: Launch) -> Outcome:
        """Apply the rules that need no compiler, and start the compiles that are new."""
        seen = self._specialization(launch)
        if launch.grid == seen.plain_grid and launch.tuning is None:
            return NOTHING
        if self._builder:
            if seen.serialized and not seen.futures:
                start = self._builder.build
                seen.futures = {target: start(seen.serialized, target) for target in self.targets}
            if (key := (seen, launch.tuning)) not in self._pending:
                self._pending[key] = self._unpeeked[key] = launch.frames
            if launch.tuning is not None:
                self._tunings.setdefault(launch.tuning, {})[seen] = None
                (self._searching.add if launch.trial else self._searching.discard)(launch.tuning)
        if launch.compile_only:  # No program runs, but the host's descriptors are still checked.
            launch = replace(launch, grid=(0, 0, 0))
        if launch.kernel.options.get("launch_cooperative_grid"):
            programs = max(seen.needs.cooperative_programs, math.prod(launch.grid))
            seen.needs.cooperative_programs = programs
        findings: tuple[Finding, ...] = ()
        if any(map(operator.gt, launch.grid, seen.largest_grid)):
            findings += tuple(builds.check_grid(launch, self.targets))
        if seen.has_descriptors:
            seen.needs.lacked_allocator |= not jit.has_allocator()
            findings += self._check_descriptors(seen, launch)
        elif not findings and launch.tuning is None and not launch.compile_only:
            seen.plain_grid = launch.grid
        return Outcome(findings=findings) if findings else NOTHING

    def after(self, launch: Launch, outcome: Outcome) -> Outcome:
        if stall := outcome.stall:
            seen = self._specialization(launch)
            if seen not in self._stalls or self._stalls[seen].waiting < stall.waiting:
                self._stalls[seen] = stall
        return self.descriptors(launch, outcome.descriptors) if outcome.descriptors else NOTHING

    def descriptors(self, launch: Launch, uses: Iterable[DescriptorUse]) -> Outcome:
        """Check what a run did with descriptors, on the lines that `before` did not report."""
        if not self._has_tma:
            return NOTHING
        reported = self._check_descriptors(self._specialization(launch), launch)
        found = descriptors.findings_for_uses(launch, uses)
        return Outcome(findings=builds.not_yet_reported(found, reported))

    def fits(self, launch: Launch) -> bool:
        """Wait to learn whether `triton.autotune` would keep this config on the first target.

        The compile stops once memory is allocated, which is quick. An unknown result fits.
        """
        if self._builder is None or (kernel := self._specialization(launch).serialized) is None:
            return True
        build = self._builder.build(kernel, self.targets[0], "memory").result()
        return not any(each.skippable for each in limits.of_build(build, self.targets[0]))

    def peek(self) -> Outcome:
        def is_ready(seen: KernelBuilds, tuning: Hashable) -> bool:
            configs = self._tunings.get(tuning, (seen,))
            futures = (future for each in configs for future in each.futures.values())
            return tuning not in self._searching and all(map(Future.done, futures))

        ready = {key: self._unpeeked.pop(key) for key in list(self._unpeeked) if is_ready(*key)}
        needs = {seen: seen.needs for seen, _ in ready}
        stalls = {seen: self._stalls[seen] for seen in needs if seen in self._stalls}
        return outcome_of(chain(self._check_builds(ready, needs), self._check_stalls(stalls)))

    def drain(self) -> Outcome:
        """Wait for the compiles of the launches since the last call, and check them."""
        if not self._pending and not self._stalls:
            return NOTHING
        pending, stalls, self._pending, self._stalls = self._pending, self._stalls, {}, {}
        needs = {seen: seen.needs for seen, _ in pending}
        for seen in needs:
            seen.needs, seen.plain_grid = LaunchNeeds(), None
        outcome = outcome_of(
            chain(self._check_builds(pending, needs, searches=True), self._check_stalls(stalls))
        )
        self._unpeeked = {}
        return outcome

    def build(self, seen: KernelBuilds, target: Target) -> Build:
        """Wait for a build. A failure that serializing may have caused is inconclusive."""
        if self._builder is None or seen.serialized is None:
            return Build.unknown("its source or arguments cannot be sent to the compiler's process")
        build = seen.futures[target].result()
        failure = build.failure
        if failure is None or failure.stage not in ("options", "front end"):
            return build
        if self._builder.round_trips(seen.serialized, self.targets[0]):
            return build
        return Build.unknown(f"it is not the same in the compiler's process ({failure.message})")

    def _specialization(self, launch: Launch) -> KernelBuilds:
        key: Hashable = launch.kernel
        if self._sizes_matter:
            sizes = (each.storage.size_bytes for each in launch.tensors)
            key = (key, *(size > serialization.SMALL_BYTES for size in sizes))
        if (seen := self._seen.get(key)) is None:
            with unwatched():  # Or it would count as the script's taking the tensors' addresses.
                serialized = self._serialize(launch)
            seen = self._seen[key] = KernelBuilds(
                kernel=launch.kernel,
                largest_grid=builds.largest_grid(launch.kernel, self.targets),
                has_descriptors=self._has_tma and descriptors.is_used_in(launch.kernel.ttir),
                serialized=serialized,
            )
        return seen

    def _check_descriptors(self, seen: KernelBuilds, launch: Launch) -> tuple[Finding, ...]:
        values = descriptors.values_of(launch), launch.grid
        findings = () if values == seen.last_legal else descriptors.findings_for_launch(launch)
        seen.last_legal = None if findings else values
        return findings

    def _check_stalls(self, stalls: Mapping[KernelBuilds, Stall]) -> Iterator[Finding]:
        for (seen, stall), target in product(stalls.items(), self.targets):
            if finding := waits.of_stall(seen.kernel, stall, self.build(seen, target), target):
                yield finding

    def _check_builds(
        self,
        pending: _Pending,
        needs: Mapping[KernelBuilds, LaunchNeeds],
        *,
        searches: bool = False,
    ) -> Iterator[Finding | Unchecked]:
        """If it `searches` for configs that fit, it runs the front end and waits for compiles."""

        @cache
        def nearest(seen: KernelBuilds, target: Target) -> str | None:
            if not (searches and self._builder and self._builder.has_own_triton):
                return None
            return nearest_fit(seen.kernel, self.build(seen, target), target, self._builder)

        @cache
        def configs(tuning: Hashable, target: Target) -> list[Build]:
            return [self.build(each, target) for each in self._tunings.get(tuning, ())]

        for (seen, tuning), frames in pending.items():
            for target in self.targets:
                yield from builds.check_build(
                    seen.kernel,
                    self.build(seen, target),
                    target,
                    frames=frames,
                    needs=needs[seen],
                    configs=configs(tuning, target),
                    emulated=self.targets[0],
                    nearest=partial(nearest, seen, target),
                )

    def _serialize(self, launch: Launch) -> SerializedKernel | None:
        function, call = launch.kernel.function, launch.call
        if self._builder is None or function is None or call is None:
            return None
        try:
            if self._builder.has_own_triton and launch.kernel.has_own_signature:
                source, _, options = launch.kernel.source
                return lowering.prepare_declared(source, options, self.targets)
            if self._builder.has_own_triton:
                return lowering.prepare(function, call.args, call.kwargs, self.targets)
            return serialization.serialize(function, call.args, call.kwargs)
        except Exception:  # This calls the arguments' own methods, which may raise anything.
            return None
