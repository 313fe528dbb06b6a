"""Checks each launch against its targets: the grid, the descriptors, and what the compiler says."""

import math
import operator
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from tilewright.checks import descriptors, limits
from tilewright.checks.limits import Violation
from tilewright.compat import allocator
from tilewright.finding import DescriptorUse, Finding, Frame, Outcome, ProgramId, Unchecked
from tilewright.launch import Kernel, Launch
from tilewright.targets import Target, packing
from tilewright.targets.builder import Builder
from tilewright.targets.builds import Build, Failure
from tilewright.targets.serialized import SerializedKernel

_NOTHING = Outcome()
_NO_ALLOCATOR = Violation(
    kind="descriptor",
    message="a descriptor that is made in a kernel needs scratch memory, but no allocator is set",
    help="call `triton.set_allocator(lambda size, alignment, stream: "
    'torch.empty(size, dtype=torch.int8, device="cuda"))` before the launch',
)


@dataclass(eq=False, kw_only=True)
class Specialization:
    """A kernel as the targets' compilers see it, and what its launches have asked of them."""

    kernel: Kernel
    frames: tuple[Frame, ...]
    largest_grid: ProgramId
    has_descriptors: bool
    parcel: SerializedKernel | None = None
    builds: dict[Target, Future[Build]] = field(default_factory=dict)
    cooperative_programs: int = 0
    lacked_allocator: bool = False
    last_legal: object = None


class Compiling:
    """The script sees the first of `targets`. Without `compile`, only the rules are applied."""

    def __init__(
        self,
        targets: Sequence[Target],
        python: str | os.PathLike[str] | None = None,
        compile: bool = True,
    ) -> None:
        self.targets = tuple(targets)
        self._builder = Builder(python) if compile else None
        self._has_tma = any(target.has_tma for target in targets)
        # The host specializes for the first target, and only AMD's backend looks at sizes.
        backends = [target.backend for target in targets]
        self._sizes_matter = backends[0] != "hip" and "hip" in backends
        self._seen: dict[Hashable, Specialization] = {}
        self._tunings: dict[Hashable, dict[Specialization, None]] = {}
        self._due: dict[tuple[Specialization, Hashable], tuple[Frame, ...]] = {}

    @property
    def specializations(self) -> list[Specialization]:
        return list(self._seen.values())

    def submit(self, launch: Launch) -> Outcome:
        """Apply the rules that need no compiler, and start the compiles that are new."""
        seen = self._specialization(launch)
        if self._builder:
            if not seen.builds:
                seen.builds = {target: self._start(seen, target) for target in self.targets}
            self._due.setdefault((seen, launch.tuning), launch.frames)
            if launch.tuning is not None:
                self._tunings.setdefault(launch.tuning, {})[seen] = None
            if launch.kernel.options.get("launch_cooperative_grid"):
                seen.cooperative_programs = max(seen.cooperative_programs, math.prod(launch.grid))
        findings: tuple[Finding, ...] = ()
        if any(map(operator.gt, launch.grid, seen.largest_grid)):
            findings += tuple(self._grid_findings(launch))
        if seen.has_descriptors:
            seen.lacked_allocator |= not allocator.is_set()
            findings += self._foresee(seen, launch)
        return Outcome(findings=findings) if findings else _NOTHING

    def descriptors(self, launch: Launch, uses: Iterable[DescriptorUse]) -> Outcome:
        """Judge what a run did with descriptors, beyond what `submit` foresaw on each line."""
        if not self._has_tma:
            return _NOTHING
        foreseen = self._foresee(self._specialization(launch), launch)
        said = {
            (each.frames[:1], level) for each in foreseen for level in (each.severity, "warning")
        }
        found = descriptors.findings_for_uses(launch, uses)
        return Outcome(
            findings=tuple(each for each in found if (each.frames[:1], each.severity) not in said)
        )

    def fits(self, launch: Launch) -> bool:
        """Wait to learn whether the stock autotuner would keep this config on the first target.

        Only memory is allocated, which is quick. What is not known counts as fitting.
        """
        if self._builder is None:
            return True
        seen, target = self._specialization(launch), self.targets[0]
        if seen.parcel is None:
            return True
        build = self._builder.build(seen.parcel, target, "memory").result()
        return not any(problem.skippable for problem in limits.of_build(build, target))

    def drain(self) -> Outcome:
        """Wait for the compiles of all that was submitted since the last time, and judge them."""
        if not self._due:
            return _NOTHING
        due, self._due = self._due, {}
        findings: list[Finding] = []
        unchecked: list[Unchecked] = []
        interrupted = False
        try:
            for (seen, tuning), frames in due.items():
                for target in self.targets:
                    for said in self._judge(seen, tuning, target, frames):
                        findings += [said] if isinstance(said, Finding) else []
                        unchecked += [said] if isinstance(said, Unchecked) else []
        except KeyboardInterrupt:
            interrupted = True
        for seen, _ in due:
            seen.cooperative_programs, seen.lacked_allocator = 0, False
        return Outcome(
            findings=tuple(findings), unchecked=tuple(unchecked), interrupted=interrupted
        )

    def build(self, seen: Specialization, target: Target) -> Build:
        """Wait for a build. One whose failure may be the journey's says that it is in transit."""
        build = seen.builds[target].result()
        if build.failure is None or build.failure.stage not in ("options", "front end"):
            return build
        if self._builder and seen.parcel and self._builder.travels(seen.parcel, self.targets[0]):
            return build
        return _lost(f"it is not the same in the compiler's process ({build.failure.message})")

    def close(self) -> None:
        if self._builder:
            self._builder.close()

    def _specialization(self, launch: Launch) -> Specialization:
        key: Hashable = launch.kernel
        if self._sizes_matter:
            key = (
                key,
                *(
                    each.storage.size_bytes > packing.SMALL_BYTES
                    for each in descriptors.tensors_of(launch)
                ),
            )
        if (seen := self._seen.get(key)) is None:
            largest = [limits.largest_grid(target, *_block(launch)) for target in self.targets]
            x, y, z = map(min, zip(*largest, strict=True))
            seen = self._seen[key] = Specialization(
                kernel=launch.kernel,
                frames=launch.frames,
                largest_grid=(x, y, z),
                has_descriptors=self._has_tma and descriptors.is_used_in(launch.kernel.ttir),
                parcel=_pack(launch) if self._builder else None,
            )
        return seen

    def _start(self, seen: Specialization, target: Target) -> Future[Build]:
        if self._builder and seen.parcel:
            return self._builder.build(seen.parcel, target)
        lost: Future[Build] = Future()
        lost.set_result(_lost("its source or arguments cannot be sent to the compiler's process"))
        return lost

    def _grid_findings(self, launch: Launch) -> Iterator[Finding]:
        for target in self.targets:
            for problem in limits.of_grid(launch.grid, target, *_block(launch)):
                yield _finding(problem, launch.kernel, launch.frames)

    def _foresee(self, seen: Specialization, launch: Launch) -> tuple[Finding, ...]:
        values = descriptors.values_of(launch), launch.grid
        findings = () if values == seen.last_legal else descriptors.findings_for_launch(launch)
        seen.last_legal = None if findings else values
        return findings

    def _judge(
        self, seen: Specialization, tuning: Hashable, target: Target, frames: tuple[Frame, ...]
    ) -> Iterator[Finding | Unchecked]:
        build = self.build(seen, target)
        if build.failure and build.failure.stage == "transit":
            reason = f"it was not compiled for {target.name}: {build.failure.message}"
            yield Unchecked(kernel=seen.kernel.name, reason=reason, frames=frames)
            return
        problems = list(limits.of_build(build, target))
        if not any(problem.severity == "error" for problem in problems):
            problems += limits.of_cooperative_grid(seen.cooperative_programs, build, target)
            if build.scratch_bytes and seen.lacked_allocator:
                problems.append(_NO_ALLOCATOR)
        for problem in problems:
            if tuning is not None and (problem.skippable or problem.severity == "warning"):
                configs = self._tunings[tuning]
                if any(self._is_better(other, target, problem) for other in configs):
                    continue
                if problem.skippable:
                    note = "the autotuner has no config that works on this target"
                    problem = replace(problem, notes=(*problem.notes, note))
            if problem.kind == "compile" and target.backend != self.targets[0].backend:
                note = f"the script chose its kernels and their options for {self.targets[0].name}"
                problem = replace(problem, notes=(*problem.notes, note))
            yield _finding(problem, seen.kernel, frames)

    def _is_better(self, config: Specialization, target: Target, problem: Violation) -> bool:
        """Whether the autotuner can escape a problem by taking this config."""
        build = self.build(config, target)
        if build.failure and build.failure.stage == "transit":
            return True
        return not any(
            other.severity == "error"
            or (problem.severity == "warning" and other.frames == problem.frames)
            for other in limits.of_build(build, target)
        )


def _pack(launch: Launch) -> SerializedKernel | None:
    if launch.call is None or launch.kernel.function is None:
        return None
    try:
        return packing.pack(launch.kernel.function, launch.call.args, launch.call.kwargs)
    except Exception:  # Packing calls the arguments' own methods, which may raise anything.
        return None


def _lost(reason: str) -> Build:
    return Build(failure=Failure(stage="transit", message=reason))


def _block(launch: Launch) -> tuple[int, int]:
    """Return a program's warps, and the blocks of its cluster."""
    return launch.kernel.options.get("num_warps", 4), launch.kernel.options.get("num_ctas", 1)


def _finding(problem: Violation, kernel: Kernel, frames: tuple[Frame, ...]) -> Finding:
    notes = problem.notes
    if problem.kind in ("resources", "compile"):
        notes += (f"with {describe(kernel)}",)
    return Finding(
        kind=problem.kind,
        severity=problem.severity,
        message=problem.message,
        kernel=kernel.name,
        frames=problem.frames + frames,
        notes=notes,
        help=problem.help,
    )


def describe(kernel: Kernel) -> str:
    """Return a specialization's constants, and the options that matter most to its size."""
    options = {name: kernel.options.get(name) for name in ("num_warps", "num_stages")}
    settings = {**kernel.constants, **options}
    return ", ".join(
        f"{name}={value!s:.60}" for name, value in settings.items() if value is not None
    )
