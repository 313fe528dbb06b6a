"""The least that a launch must compute and move, and how fast the hardware could do that."""

from collections import Counter
from dataclasses import dataclass

from tilewright import ir
from tilewright.perf.caches import SECTOR_BYTES, Misses
from tilewright.perf.prediction import Prediction
from tilewright.targets import Target

_PRODUCTS = ("tt.dot", "tt.dot_scaled")
_FREE = ("arith.constant", "arith.select", "arith.extf", "arith.truncf", "arith.bitcast")
_OTHER_BITS = {"f64": 256}
"""The matrix units take doubles at a sixteenth of the 16-bit rate."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Roofline:
    """`flops` is by operation id, and `on_matrix_units` has the ids of those that run there."""

    flops: Counter[int]
    on_matrix_units: frozenset[int]
    least_bytes: float
    compute_seconds: float
    memory_seconds: float

    @property
    def seconds(self) -> float:
        return max(self.compute_seconds, self.memory_seconds)

    @classmethod
    def of(cls, prediction: Prediction) -> "Roofline":
        demand, flops, seconds = prediction.demand, Counter[int](), Counter[bool]()
        sample, target = demand.sample, demand.target
        missed = {
            frame.line
            for dot in demand.listing.build.dots
            if not dot.instructions
            for frame in dot.frames
        }
        on_units = set()
        for op in prediction.launch.kernel.module.walk():
            if (each := _flops(op)) and op.id in sample.runs:
                count = each * sample.runs[op.id].mean() * sample.grid_size
                if is_product := op.name in _PRODUCTS and op.id not in missed:
                    on_units.add(op.id)
                flops[op.id] += count
                seconds[is_product] += count / _peak(op, target, is_product)
        least = least_bytes(prediction)
        return cls(
            flops=flops,
            on_matrix_units=frozenset(on_units),
            least_bytes=least,
            compute_seconds=max(seconds.values(), default=0.0),
            memory_seconds=least / target.dram_bytes_per_second,
        )


def least_bytes(prediction: Prediction) -> float:
    """Each byte that is read counts once, and so does each that is written."""
    sample = prediction.demand.sample
    return sum(
        min(
            sample.misses.get(op_id, Misses()).first * each.touched_sectors * SECTOR_BYTES,
            each.bytes,
        )
        for op_id, each in sample.traffic.items()
    )


def _flops(op: ir.Op) -> int:
    """Only floats count, but for a product of integers."""
    if op.name in _PRODUCTS:
        packed = op.name == "tt.dot_scaled" and op.a_elem_type == ir.enums.ScaleDotElemType.E2M1
        return 2 * op.result.type.numel * op.operands[0].type.shape[-1] * (2 if packed else 1)
    if op.name in ("tt.reduce", "tt.scan"):
        return sum(each.type.numel for each in op.operands if each.type.is_float)
    is_arithmetic = op.name.startswith(("arith.", "math.", "tt.precise", "tt.extern"))
    if is_arithmetic and op.name not in _FREE and op.result.type.is_float:
        return op.result.type.numel * (2 if op.name == "math.fma" else 1)
    return 0


def _peak(op: ir.Op, target: Target, on_matrix_units: bool) -> float:
    kind = op.operands[0].type
    if on_matrix_units:
        rate = target.matrix_flops_per_cycle * 16 / _OTHER_BITS.get(kind.element, kind.bits)
        return rate * target.clock_hertz * target.multiprocessors
    lanes = target.double_lanes if kind.element == "f64" else target.float_lanes
    return 2 * lanes * target.max_clock_hertz * target.multiprocessors
