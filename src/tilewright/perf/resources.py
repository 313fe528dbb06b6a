"""The parts of a GPU that can bound a launch, and the cycles for which some usage occupies each."""

import numpy as np

from tilewright.perf.calibration import Calibration
from tilewright.perf.usage import Usage
from tilewright.targets import Target

SCHEDULERS = 4
_INTEGER_LANES, _SPECIAL_LANES = 64, 16


def on_multiprocessor(usage: Usage, target: Target, c: Calibration) -> dict[str, float]:
    """Return the cycles of the resources that each multiprocessor has to itself."""
    lanes = target.warp_size
    return {
        "instructions": c.issue * usage.instructions / SCHEDULERS,
        "fp32": lanes * (usage.floats / target.float_lanes + usage.multiplies / _INTEGER_LANES),
        "integer": c.integer * lanes * usage.integers / _INTEGER_LANES,
        "special": c.special * lanes * usage.specials / _SPECIAL_LANES,
        "fp64": lanes * usage.doubles / target.double_lanes,
        "matrix": (c.warp_matrix * usage.warp_flops + c.group_matrix * usage.group_flops)
        / target.matrix_flops_per_cycle,
        "shared": c.shared_pass * usage.shared_passes
        + c.conflict * usage.conflicts
        + c.operand_pass * usage.operand_passes
        + c.global_pass * usage.global_passes
        + c.copy_pass * usage.copy_passes
        + c.spill_pass * usage.spill_passes
        + c.shuffle * usage.shuffles
        + c.barrier * usage.barriers
        + c.request * usage.requests,
        "link": c.link_read * usage.read_sectors
        + c.link_read_line * usage.read_lines
        + c.link_write * (usage.written_sectors + usage.atomic_sectors)
        + c.link_spill * usage.spill_passes
        + c.link_spill_miss * usage.spill_misses
        + c.link_write_line * usage.written_lines,
    }


def on_chip(usage: Usage, target: Target, c: Calibration) -> dict[str, float]:
    """Return the cycles of the resources that all multiprocessors share."""
    moved = usage.dram_read_bytes + usage.dram_written_bytes + 1
    dirty = c.dirty_share * target.l2_bytes
    evicted = dirty * -np.expm1(-c.eviction * moved / dirty) * (usage.dram_read_bytes / moved) ** c.dirty_power
    dram_bytes = c.dram_read * usage.dram_read_bytes + c.dram_write * usage.dram_written_bytes + evicted
    dram_bytes = np.maximum(dram_bytes, 0) + c.dram_line * np.maximum(usage.dram_lines - moved / 128, 0)
    l2 = (
        c.l2_read * (usage.read_sectors - usage.merged_sectors) + c.l2_merged * usage.merged_sectors + c.l2_partial * usage.partial_sectors + c.l2_spill * usage.spill_misses
        + c.l2_write * usage.written_sectors
        + c.l2_atomic * usage.atomic_sectors
        + c.l2_line * usage.read_lines
        + c.l2_write_line * usage.written_lines
    )
    return {
        "dram": dram_bytes * target.max_clock_hertz / target.dram_bytes_per_second,
        "l2": l2 / target.multiprocessors,
        "atomics": c.hot_atomic * usage.hottest_sectors + c.hot_line * usage.hottest_lines,
    }
