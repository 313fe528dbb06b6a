"""The figures of the time model that no data sheet gives."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Calibration:
    launch: float = 6500
    dispatch: float = 158
    turnover: float = 400
    cold_instruction: float = 1.0
    # latencies
    constant_latency: float = 25
    special_latency: float = 18
    shared_latency: float = 28
    shuffle_latency: float = 25
    matrix_latency: float = 70
    barrier_latency: float = 25
    fence_latency: float = 600
    l1_latency: float = 40
    l2_latency: float = 380
    dram_latency: float = 690
    bulk_latency: float = 170
    miss_exponent: float = 0.7
    lockstep: float = 0.7
    # throughputs
    issue: float = 1.05
    integer: float = 1.0
    special: float = 1.0
    warp_matrix: float = 1.5
    group_matrix: float = 1.1
    shared_pass: float = 1.0
    conflict: float = 1.0
    operand_pass: float = 1.0
    global_pass: float = 1.0
    spill_pass: float = 1.5
    shuffle: float = 1.5
    barrier: float = 2.0
    request: float = 1.0
    link_read: float = 0.5
    link_read_line: float = 0.3
    link_write: float = 0.8
    link_write_line: float = 0.5
    l2_read: float = 1.2
    l2_write: float = 1.5
    l2_line: float = 0.5
    l2_atomic: float = 3.0
    hot_atomic: float = 1.5
    dram_read: float = 1.05
    dram_write: float = 1.02
    dram_line: float = 6
    dirty_share: float = 0.4
    sharpness: float = 4
    overlap: float = 2.5
    chip_overlap: float = 4
    ramp: float = 0.5
    eviction: float = 0.5
    dirty_power: float = 2
    l2_write_line: float = 1.0
    tail: float = 0.7
    warp_start: float = 10
    copy_pass: float = 0.5
    link_spill: float = 1.5
    link_spill_miss: float = 1.5
    l2_spill: float = 3
    l2_merged: float = 0.3
    l2_partial: float = 2
    hot_line: float = 1
    chip_sharpness: float = 6
