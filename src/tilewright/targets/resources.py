"""A build's use of a target's resources: whether it fits, and its occupancy."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tilewright.targets.builds import Build
from tilewright.targets.gpus import Target

# Registers are split evenly between a multiprocessor's four schedulers (on AMD, its SIMDs).
_SCHEDULERS = 4
_SHARED_GRANULE_BYTES = 128


class Shortage(NamedTuple):
    """A resource that a program needs more of than it may have. `registers` counts threads."""

    resource: Literal["shared memory", "tensor memory", "threads", "registers", "cluster"]
    need: int
    limit: int


def shortages(build: Build, target: Target) -> Iterator[Shortage]:
    """Yield the limits that a build exceeds, as far as its figures are known."""
    count = (build.warps or 0) * target.warp_size
    threads = Shortage("threads", count, target.max_threads_per_block)
    if build.registers:
        allowed = _warps_with(build.registers, target) * target.warp_size
        if allowed < threads.limit:
            threads = Shortage("registers", count, allowed)
    for each in (
        Shortage("shared memory", build.shared_bytes or 0, target.shared_bytes_per_block),
        Shortage("tensor memory", build.tensor_memory_columns, target.tensor_memory_columns),
        threads,
        Shortage("cluster", build.cluster_size, target.max_cluster_size),
    ):
        if each.need > each.limit:
            yield each


def fits(build: Build, target: Target) -> bool:
    return not any(shortages(build, target))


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


def _warps_with(registers: int, target: Target) -> int:
    """Return how many warps a multiprocessor has registers for."""
    each = _round_up(max(registers, 1), target.register_granule) * target.warp_size
    return target.registers_per_multiprocessor // _SCHEDULERS // each * _SCHEDULERS


def _round_up(amount: int, granule: int) -> int:
    return math.ceil(amount / granule) * granule
