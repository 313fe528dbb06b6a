"""The figures of the time model that no data sheet gives.

`benchmarks/perf/fit.py` fits them to microbenchmarks and kernels on an H100. Every other target
gets the same figures, applied to its own clock, bandwidth and rates.
"""

from dataclasses import dataclass

from tilewright.targets import Target

_PRODUCT = "NVIDIA H100 80GB HBM3"


def is_calibrated(target: Target) -> bool:
    return target.product == _PRODUCT


@dataclass(frozen=True, slots=True, kw_only=True)
class Calibration:
    """Times are in cycles. The names of the costs follow those of `Usage`."""

    # Overheads: of a launch, of starting a block and each of its warps, and of fetching code.
    launch: float = 6700
    dispatch: float = 158
    block_start: float = 200
    warp_start: float = 8
    cold_instruction: float = 2.0

    # Latencies.
    constant_latency: float = 25
    special_latency: float = 15
    shared_latency: float = 26
    shuffle_latency: float = 22
    matrix_latency: float = 65
    barrier_latency: float = 25
    fence_latency: float = 400
    l1_latency: float = 35
    l2_latency: float = 400
    dram_latency: float = 720
    bulk_latency: float = 200
    # A warp waits for its slowest sector, so the share that miss counts with this power.
    miss_power: float = 0.7
    # How far a program's warps wait for each other's turns at a pipe, from 0 to 1.
    lockstep: float = 0.7

    # What each pipe takes over its rated time.
    issue: float = 1.1
    integer: float = 1.05
    special: float = 1.05
    warp_matrix: float = 1.6
    group_matrix: float = 1.12

    # Costs in shared memory and L1.
    shared_pass: float = 1.0
    conflict: float = 1.0
    operand_pass: float = 1.0
    copy_pass: float = 0.5
    global_pass: float = 0.8
    spill_pass: float = 2.0
    shuffle: float = 1.0
    barrier: float = 1.0
    request: float = 0.7

    # Costs on a multiprocessor's link to L2.
    link_read_sector: float = 0.4
    link_read_line: float = 0.8
    link_written_sector: float = 0.6
    link_written_line: float = 1.0
    link_spill: float = 2.0
    link_spill_miss: float = 2.0

    # Costs in L2, which has as many parts as there are multiprocessors.
    l2_read_sector: float = 1.2
    l2_merged_sector: float = 0.2
    l2_read_line: float = 0.4
    l2_written_sector: float = 1.2
    l2_partial_sector: float = 1.5
    l2_written_line: float = 1.0
    l2_atomic_sector: float = 2.0
    l2_spill_miss: float = 6.0
    hottest_sector: float = 0.8
    hottest_line: float = 2.0

    # DRAM's time over its rated time, and the bytes that a line costs if only some of it moves.
    dram_read: float = 1.05
    dram_write: float = 1.03
    dram_partial_line: float = 30
    # The flush before a timed launch leaves this share of L2 dirty. Each new byte evicts some.
    dirty_share: float = 0.45
    eviction: float = 0.7
    eviction_power: float = 2.0

    # Times that overlap add up as a norm with these powers: 1 is a sum, and a large one a maximum.
    pipe_overlap: float = 12
    memory_overlap: float = 6
    latency_overlap: float = 3.0
    memory_latency_overlap: float = 2.0
    # How much of a whole wave's latency a last, partial one has, and a first one leaves exposed.
    tail: float = 0.8
    ramp: float = 0.5
