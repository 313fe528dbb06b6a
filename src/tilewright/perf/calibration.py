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
    launch: float = 7240
    dispatch: float = 156
    block_start: float = 121
    warp_start: float = 6.94
    cold_instruction: float = 2.75

    # Latencies.
    constant_latency: float = 24.8
    special_latency: float = 13.6
    shared_latency: float = 23.5
    shuffle_latency: float = 19.9
    matrix_latency: float = 73.4
    barrier_latency: float = 22.1
    fence_latency: float = 284
    l1_latency: float = 31.7
    l2_latency: float = 530
    dram_latency: float = 674
    bulk_latency: float = 235
    # A warp waits for its slowest sector, so the share that miss counts with this power.
    miss_power: float = 1.17
    # How much longer a wait for memory is when memory is saturated.
    congestion: float = 0.702
    # How far a program's warps wait for each other's turns at a pipe, from 0 to 1.
    lockstep: float = 0.789

    # What each pipe takes over its rated time.
    issue: float = 1.16
    multiply: float = 1.57
    integer: float = 1.04
    special: float = 1.05
    warp_matrix: float = 1.16
    group_matrix: float = 1.0

    # Costs in shared memory and L1.
    shared_pass: float = 1.1
    conflict: float = 1.11
    operand_pass: float = 1.08
    copy_pass: float = 0.469
    copied_line: float = 0.0773
    global_pass: float = 0.646
    spill_pass: float = 3.03
    shuffle: float = 0.715
    barrier: float = 0.411
    fence: float = 6.45
    request: float = 0.494

    # Costs on a multiprocessor's link to L2.
    link_read_sector: float = 0.239
    link_read_line: float = 1.03
    link_written_sector: float = 0.322
    link_written_line: float = 1.82
    link_spill: float = 1.31
    link_spill_miss: float = 0.904

    # Costs in L2, which has as many parts as there are multiprocessors.
    l2_read_sector: float = 0.888
    l2_merged_sector: float = 0.0703
    l2_read_line: float = 0.431
    l2_written_sector: float = 1.0
    l2_partial_sector: float = 2.14
    l2_written_line: float = 0.778
    l2_atomic_sector: float = 2.43
    l2_spill_miss: float = 8.41
    hottest_sector: float = 0.773
    hottest_line: float = 2.02

    # DRAM's time over its rated time, and the bytes that a line costs if only some of it moves.
    dram_read: float = 1.0
    dram_write: float = 1.0
    partly_read_line: float = 60.5
    partly_written_line: float = 114
    early_fill: float = 23.4
    # The flush before a timed launch leaves this share of L2 dirty. Each new byte evicts some.
    dirty_share: float = 0.642
    eviction: float = 1.58
    eviction_power: float = 2.05

    # Times that overlap add up as a norm with these powers: 1 is a sum, and a large one a maximum.
    pipe_overlap: float = 10.6
    memory_overlap: float = 2.51
    compute_overlap: float = 2.88
    latency_overlap: float = 3.0
    memory_latency_overlap: float = 2.41
    # How much of a whole wave's latency a last, partial one has, and a first one leaves exposed.
    tail: float = 0.738
    ramp: float = 0.447
