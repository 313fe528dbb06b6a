"""Holds a grid or a build against a target's limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.finding import Frame, Kind, ProgramId, Severity
from tilewright.targets.builds import Build, Dot
from tilewright.targets.gpus import Target

# Registers are split evenly between a multiprocessor's four schedulers (on AMD, its SIMDs).
_SCHEDULERS = 4
_SHARED_GRANULE_BYTES = 128


@dataclass(frozen=True, slots=True, kw_only=True)
class Violation:
    """A finding, less its launch. The stock autotuner passes over a `skippable` error."""

    kind: Kind
    severity: Severity = "error"
    message: str
    help: str | None = None
    frames: tuple[Frame, ...] = ()
    notes: tuple[str, ...] = ()
    skippable: bool = False


def largest_grid(target: Target, warps: int, cluster_size: int) -> ProgramId:
    x, y, z = target.max_grid
    if target.max_threads_per_grid_axis:
        x = min(x, target.max_threads_per_grid_axis // (warps * target.warp_size))
    return x // cluster_size, y, z


def of_grid(grid: ProgramId, target: Target, warps: int, cluster_size: int) -> Iterator[Violation]:
    if 0 in grid:  # Triton's launcher does nothing.
        return
    largest = largest_grid(target, warps, cluster_size)
    for axis, (size, limit) in enumerate(zip(grid, largest, strict=True)):
        if size > limit:
            given = "" if limit == target.max_grid[axis] else " of this size"
            yield Violation(
                kind="grid",
                message=f"the grid has {size} programs on axis {axis}, but {target.name} allows "
                f"{limit}{given}",
                help=f"move this dimension to axis 0, which allows {largest[0]}"
                if size <= largest[0]
                else "give each program more work, or split the launch",
            )


def of_cooperative_grid(programs: int, build: Build, target: Target) -> Iterator[Violation]:
    resident = resident_programs(build, target)
    if resident and programs > (limit := resident * target.multiprocessors // build.cluster_size):
        yield Violation(
            kind="grid",
            message=f"a cooperative launch has {programs} programs, but only {limit} fit at once "
            f"on the {target.product} ({resident} on each multiprocessor)",
            help="size the grid by the device, and loop over the rest in the kernel",
        )


def of_build(build: Build, target: Target) -> Iterator[Violation]:
    """Yield what stops a build from launching, or else what slows it."""
    if failure := build.failure:
        yield Violation(
            kind=failure.kind,
            message=f"does not compile for {target.name}: {failure.message}",
            help=failure.help,
            frames=failure.frames,
            notes=failure.details,
            skippable=failure.skippable,
        )
    elif errors := list(_shortages(build, target)):
        yield from errors
    else:
        yield from _slowdowns(build, target)


def fits(build: Build, target: Target) -> bool:
    """Whether a build is within the limits, as far as its figures are known."""
    return not any(_shortages(build, target))


def resident_programs(build: Build, target: Target) -> int | None:
    """Return how many programs a multiprocessor holds at once."""
    if build.registers is None or build.warps is None:
        return None
    shared = (build.shared_bytes or 0) + target.reserved_shared_bytes_per_block
    bounds = [
        target.max_blocks_per_multiprocessor,
        target.max_threads_per_multiprocessor // (build.warps * target.warp_size),
        _warps_with(build.registers, target) // build.warps,
    ]
    if shared:
        bounds.append(
            target.shared_bytes_per_multiprocessor // _round_up(shared, _SHARED_GRANULE_BYTES)
        )
    if build.tensor_memory_columns:
        bounds.append(target.tensor_memory_columns // build.tensor_memory_columns)
    return min(bounds)


def occupancy(build: Build, target: Target) -> float | None:
    """Return the share of a multiprocessor's warps that the kernel can keep resident."""
    if (resident := resident_programs(build, target)) is None or build.warps is None:
        return None
    return resident * build.warps * target.warp_size / target.max_threads_per_multiprocessor


def _shortages(build: Build, target: Target) -> Iterator[Violation]:
    warps = build.warps or 0
    most_warps = target.max_threads_per_block // target.warp_size
    threads = "threads"
    if build.registers and (allowed := _warps_with(build.registers, target)) < most_warps:
        most_warps, threads = allowed, f"threads of {build.registers} registers"
    smaller = "use smaller blocks or fewer `num_stages`"
    for need, limit, what, cure in (
        (build.shared_bytes or 0, target.shared_bytes_per_block, "bytes of shared memory", smaller),
        (
            build.tensor_memory_columns,
            target.tensor_memory_columns,
            "columns of tensor memory",
            smaller,
        ),
        (warps * target.warp_size, most_warps * target.warp_size, threads, "lower `num_warps`"),
    ):
        if need > limit:
            yield Violation(
                kind="resources",
                message=f"the kernel needs {need} {what}, but {target.name} allows {limit}",
                help=cure,
                skippable=True,
            )
    if build.cluster_size > target.max_cluster_size:
        yield Violation(
            kind="resources",
            message=f"the kernel needs clusters of {build.cluster_size} blocks, but {target.name} "
            f"allows {target.max_cluster_size}",
            help="lower `num_ctas`",
        )


def _slowdowns(build: Build, target: Target) -> Iterator[Violation]:
    if build.spill_bytes:
        yield Violation(
            kind="resources",
            severity="warning",
            message=f"the kernel spills {build.spill_bytes} bytes of registers to memory on "
            f"{target.name}, beyond the {build.registers} that a thread holds",
            help="use smaller blocks or more `num_warps`",
        )
    for dot in build.dots:
        if not dot.instructions or dot.emulated:
            yield _slow_dot(dot, target)


def _slow_dot(dot: Dot, target: Target) -> Violation:
    what = "`dot_scaled`" if dot.scaled else f"`dot` of {' and '.join(dot.element_types)}"
    if dot.instructions:
        used = dot.instructions[0]
        fate = f"is emulated on {target.name}: it runs in {used.element_types[0]}, as {used.name}"
    else:
        fate = f"does not use the matrix units of {target.name}"
    return Violation(
        kind="resources",
        severity="warning",
        message=f"this {what} {fate}",
        help=f"`tilewright targets {target.name}` lists the types and shapes that they take",
        frames=dot.frames,
    )


def _warps_with(registers: int, target: Target) -> int:
    """Return how many warps a multiprocessor has registers for."""
    each = _round_up(max(registers, 1), target.register_granule) * target.warp_size
    return target.registers_per_multiprocessor // _SCHEDULERS // each * _SCHEDULERS


def _round_up(amount: int, granule: int) -> int:
    return math.ceil(amount / granule) * granule
