"""Which elements each warp moves with each instruction of an access, from the compiled layouts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.execute.counting import Requests
from tilewright.perf.caches import LINE_BYTES
from tilewright.perf.operations import Operations
from tilewright.targets.listings import BY_THREADS, Listing, Unit
from tilewright.targets.threads import LinearLayout


@dataclass(frozen=True, slots=True, kw_only=True)
class ThreadAccess:
    """An access that threads make. Each warp issues `instructions` for one run of it, and each of
    those moves `lane_bytes` for a thread. They carry the id of the access that `emitted` them."""

    emitted: int
    unit: Unit
    lane_bytes: int
    item_bytes: int
    instructions: int
    skips_l1: bool
    layout: LinearLayout

    def requests(self, warp_size: int) -> Requests:
        """Of the threads that hold copies of an element, all load it, but only one does more."""
        registers = _flips(_distinct(self.layout.registers)[self.vector.bit_length() - 1 :])
        threads = _flips(self.layout.threads)
        elements = registers[:, None] ^ threads
        if self.unit != Unit.LOAD:
            elements[:, np.arange(len(threads)) & self.layout.copies != 0] = -1
        # With no cache to go through, a copy is served 128 bytes at a time.
        is_direct = self.unit == Unit.COPY and self.skips_l1
        merging = min(LINE_BYTES // self.lane_bytes, warp_size) if is_direct else warp_size
        return Requests(elements.reshape(-1, warp_size), self.lane_bytes, merging)

    @property
    def vector(self) -> int:
        return self.lane_bytes // self.item_bytes


def thread_accesses(listing: Listing, operations: Operations) -> dict[int, ThreadAccess]:
    """Describe the accesses by id, leaving out those that the compiler removed or gave to TMA."""
    emitted = defaultdict[int, Counter[tuple[Unit, int, bool]]](Counter)
    for block in listing.blocks:
        for each in (each for each in block.instructions if each.unit in BY_THREADS):
            emitted[each.op_id][each.unit, each.size_bytes, each.skips_l1] += 1
    accesses = {}
    for op_id, kinds in emitted.items():
        if (layout := listing.layouts.get(op_id)) and op_id in operations.accesses:
            ((unit, size_bytes, skips_l1), _), *_ = kinds.most_common()
            item_bytes = operations.item_bytes(op_id)
            held = 2 ** len(_distinct(layout.registers))
            vector = min(max(size_bytes // item_bytes, 1), held)
            accesses[op_id] = ThreadAccess(
                emitted=op_id,
                unit=unit,
                lane_bytes=vector * item_bytes,
                item_bytes=item_bytes,
                instructions=held // vector,
                skips_l1=skips_l1,
                layout=layout,
            )
    return accesses | _merged(accesses, listing, operations)


def _merged(
    emitted: dict[int, ThreadAccess], listing: Listing, operations: Operations
) -> dict[int, ThreadAccess]:
    """The compiler makes one access of like ones in the arms of a branch, with the id of one."""

    def is_twin(one: int, other: int) -> bool:
        first, second = operations.accesses[one], operations.accesses[other]
        return (
            first.effect == second.effect
            and listing.layouts[one] == listing.layouts[other]
            and operations.item_bytes(one) == operations.item_bytes(other)
            and operations.are_in_different_arms(one, other)
        )

    merged = {}
    for op_id in operations.accesses.keys() - emitted.keys():
        twins = (it for it in emitted if listing.layouts.get(op_id) and is_twin(op_id, it))
        if (twin := min(twins, key=lambda it: abs(it - op_id), default=None)) is not None:
            merged[op_id] = emitted[twin]
    return merged


def _distinct(bases: Sequence[int]) -> list[int]:
    return list(filter(None, bases))


def _flips(bases: Sequence[int]) -> NDArray[np.int32]:
    """Return, for each number, the XOR of the bases of its bits."""
    table = np.zeros(1, np.int32)
    for basis in bases:
        table = np.concatenate([table, table ^ basis])
    return table
