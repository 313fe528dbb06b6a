"""Turns a launch's grid, and its kernel's build for a target, into findings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.checks import limits
from tilewright.checks.limits import LimitViolation
from tilewright.finding import Finding, Frame, ProgramId, Unchecked, user_frames
from tilewright.launch import Kernel, Launch
from tilewright.targets import Build, Target

_NO_ALLOCATOR = LimitViolation(
    kind="descriptor",
    message="a descriptor that is made in a kernel needs scratch memory, but no allocator is set",
    help="call `triton.set_allocator(lambda size, alignment, stream: "
    'torch.empty(size, dtype=torch.int8, device="cuda"))` before the launch',
)


@dataclass(slots=True)
class LaunchNeeds:
    """What a kernel's launches needed, which can be checked only once it is compiled."""

    cooperative_programs: int = 0
    lacked_allocator: bool = False


def largest_grid(kernel: Kernel, targets: Sequence[Target]) -> ProgramId:
    """Return the largest grid that all the targets allow."""
    grids = [limits.largest_grid(target, *_program_size(kernel)) for target in targets]
    x, y, z = map(min, zip(*grids, strict=True))
    return x, y, z


def check_grid(launch: Launch, targets: Sequence[Target]) -> Iterator[Finding]:
    for target in targets:
        for violation in limits.of_grid(launch.grid, target, *_program_size(launch.kernel)):
            yield _finding(violation, launch.kernel, launch.frames)


def check_build(
    kernel: Kernel,
    build: Build,
    target: Target,
    *,
    frames: tuple[Frame, ...],
    needs: LaunchNeeds,
    configs: Sequence[Build],
    emulated: Target,
    nearest: Callable[[], str | None] = lambda: None,
) -> Iterator[Finding | Unchecked]:
    """Check the build of a kernel that was launched at `frames`, on the `emulated` GPU.

    Under an autotuner, `configs` are the builds of all its configs for the target. `nearest` looks
    for settings with which a kernel that is too large would fit.
    """
    if build.failure and build.failure.inconclusive:
        reason = f"it was not compiled for {target.name}: {build.failure.message}"
        yield Unchecked(kernel=kernel.name, reason=reason, frames=frames)
        return
    violations = list(limits.of_build(build, target))
    if build.failure and build.failure.from_specializing:
        violations = [_at_specialized_loop(each, kernel, target) for each in violations]
    if not any(each.severity == "error" for each in violations):
        violations += limits.of_cooperative_grid(needs.cooperative_programs, build, target)
        if build.scratch_bytes and needs.lacked_allocator:
            violations.append(_NO_ALLOCATOR)
    for violation in violations:
        notes = violation.notes
        if configs and (violation.skippable or violation.severity == "warning"):
            if any(_avoids(config, violation, target) for config in configs):
                continue
            if violation.skippable:
                notes += ("the autotuner has no config that works on this target",)
        if violation.kind == "resources" and violation.severity == "error" and (fit := nearest()):
            notes += (f"the nearest config that fits {target.name} has {fit}",)
        if violation.kind == "compile" and target.backend != emulated.backend:
            notes += (f"the script chose its kernels and their options for {emulated.name}",)
        yield _finding(replace(violation, notes=notes), kernel, frames)


def shortages(launch: Launch, build: Build, target: Target) -> Iterator[Finding]:
    """Report the limits that a launch's build exceeds."""
    for violation in limits.of_build(build, target):
        if violation.kind == "resources" and violation.severity == "error":
            yield _finding(violation, launch.kernel, launch.frames)


def not_yet_reported(found: Iterable[Finding], reported: Iterable[Finding]) -> tuple[Finding, ...]:
    """Drop each finding whose line already has one that is at least as severe."""
    seen = {(each.frames[:1], level) for each in reported for level in (each.severity, "warning")}
    return tuple(each for each in found if (each.frames[:1], each.severity) not in seen)


def _avoids(config: Build, violation: LimitViolation, target: Target) -> bool:
    """Whether the autotuner may avoid a violation by taking this config."""
    if config.failure and config.failure.inconclusive:
        return True
    return not any(
        other.severity == "error"
        or (violation.severity == "warning" and other.frames == violation.frames)
        for other in limits.of_build(config, target)
    )


def _at_specialized_loop(
    violation: LimitViolation, kernel: Kernel, target: Target
) -> LimitViolation:
    loops = [op.frames for op in kernel.module.walk() if "tt.warp_specialize" in op.attributes]
    lines = ", ".join(dict.fromkeys(str(frames[0].line) for frames in loops if frames))
    which = "this loop" if len(loops) == 1 else f"the loops on lines {lines}"
    return replace(
        violation,
        message=f"does not compile for {target.name}: Triton fails to specialize warps for {which}",
        frames=user_frames(loops[0]) if loops else violation.frames,
        notes=violation.notes or (violation.message.partition(": ")[2],),
        help="remove `warp_specialize=True`, without which it compiles, or set it only for the "
        "targets that take it",
    )


def _program_size(kernel: Kernel) -> tuple[int, int]:
    """Return a program's warps, and the blocks of its cluster."""
    return kernel.options.get("num_warps", 4), kernel.options.get("num_ctas", 1)


def _finding(violation: LimitViolation, kernel: Kernel, frames: tuple[Frame, ...]) -> Finding:
    notes = violation.notes
    if violation.kind in ("resources", "compile"):
        notes += (f"with {kernel.describe()}",)
    return Finding(
        kind=violation.kind,
        severity=violation.severity,
        message=violation.message,
        kernel=kernel.name,
        frames=violation.frames + frames,
        notes=notes,
        help=violation.help,
    )
