"""The parts of a GPU that can bound a launch, and the cycles for which some usage occupies each.

An amount may be an array, with a figure for each of many launches.
"""

from typing import Any

import numpy as np

from tilewright.perf.calibration import Calibration
from tilewright.perf.usage import Usage
from tilewright.targets import Target

SCHEDULERS = 4
_INTEGER_LANES, _SPECIAL_LANES = 64, 16


def on_multiprocessor(usage: Usage, target: Target, c: Calibration) -> dict[str, Any]:
    """The resources that each multiprocessor has to itself. `link` leads from it to L2."""
    lanes = target.warp_size
    flops = c.warp_matrix * usage.warp_flops + c.group_matrix * usage.group_flops
    return {
        "instructions": c.issue * usage.instructions / SCHEDULERS,
        "fp32": lanes
        * (usage.floats / target.float_lanes + c.multiply * usage.multiplies / _INTEGER_LANES),
        "integer": c.integer * lanes * usage.integers / _INTEGER_LANES,
        "special": c.special * lanes * usage.specials / _SPECIAL_LANES,
        "fp64": lanes * usage.doubles / target.double_lanes,
        "matrix": flops / target.matrix_flops_per_cycle,
        "l1": c.shared_pass * usage.shared_passes
        + c.conflict * usage.conflicts
        + c.operand_pass * usage.operand_passes
        + c.copy_pass * usage.copy_passes
        + c.copied_line * usage.copied_lines
        + c.fence * usage.fences
        + c.global_pass * usage.global_passes
        + c.spill_pass * usage.spill_passes
        + c.shuffle * usage.shuffles
        + c.barrier * usage.barriers
        + c.request * usage.requests,
        "link": c.link_read_sector * usage.read_sectors
        + c.link_read_line * usage.read_lines
        + c.link_written_sector * (usage.written_sectors + usage.atomic_sectors)
        + c.link_written_line * usage.written_lines
        + c.link_spill * usage.spill_passes
        + c.link_spill_miss * usage.spill_misses,
    }


def on_chip(usage: Usage, target: Target, c: Calibration) -> dict[str, Any]:
    """The resources that all multiprocessors share."""
    l2 = (
        c.l2_read_sector * (usage.read_sectors - usage.merged_sectors)
        + c.l2_merged_sector * usage.merged_sectors
        + c.l2_read_line * usage.read_lines
        + c.l2_written_sector * usage.written_sectors
        + c.l2_partial_sector * usage.partial_sectors
        + c.l2_written_line * usage.written_lines
        + c.l2_atomic_sector * usage.atomic_sectors
        + c.l2_spill_miss * usage.spill_misses
    )
    cycles_per_byte = target.max_clock_hertz / target.dram_bytes_per_second
    return {
        "memory": _dram_bytes(usage, target, c) * cycles_per_byte,
        "l2": l2 / target.multiprocessors,
        "atomics": c.hottest_sector * usage.hottest_sectors + c.hottest_line * usage.hottest_lines,
    }


def _dram_bytes(usage: Usage, target: Target, c: Calibration) -> Any:
    """The dirty lines that a launch evicts are offset by those of its own that it leaves in L2."""
    read, written = usage.dram_read_bytes, usage.dram_written_bytes
    moved, dirty = np.maximum(read + written, 1), c.dirty_share * target.l2_bytes
    evicted = -dirty * np.expm1(-c.eviction * moved / dirty) * (read / moved) ** c.eviction_power
    return (
        c.dram_read * read
        + c.dram_write * written
        + c.partly_read_line * usage.partly_read_lines
        + c.partly_written_line * usage.partly_written_lines
        + c.early_fill * usage.early_fills
        + evicted
    )
