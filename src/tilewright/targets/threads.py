"""Which thread makes each access of a compiled kernel, and where its barriers are, as plain data.

An operation's id is the line on which it ends in the kernel's TTIR.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

# A barrier (True) or a memory access (False) in the compiled code, and its operation's id.
Event = tuple[bool, int]
# A block's number, and the index of an event in it.
Place = tuple[int, int]


@dataclass(frozen=True, slots=True)
class LinearLayout:
    """Triton's linear layout: for each bit of a register's number and of a thread's, the bits
    that it flips in the row-major index of an element.

    Threads that differ only in bits that flip nothing hold copies. All of them load, but only the
    one with those bits clear stores.
    """

    registers: Sequence[int]
    threads: Sequence[int]

    @property
    def copies(self) -> int:
        return sum(1 << bit for bit, flips in enumerate(self.threads) if not flips)


@dataclass(frozen=True, slots=True)
class LlvmBlock:
    """A basic block of the LLVM IR."""

    events: Sequence[Event]
    successors: Sequence[int]


@dataclass(frozen=True, slots=True)
class ThreadMap:
    """The layout of each global access, by operation id, and the kernel's control-flow graph.

    `layouts` lacks the accesses that the compiler removed, and has None for those whose threads
    are unknown. `writers` are the stores and atomics. `awaited` are the TMA loads that all threads
    wait for before they go on.
    """

    layouts: Mapping[int, LinearLayout | None]
    blocks: Sequence[LlvmBlock]
    writers: Sequence[int] = ()
    awaited: Sequence[int] = ()

    @property
    def idle_threads(self) -> int:
        """The bits of a thread's number that no writing thread has set."""
        layouts = (self.layouts[op_id] for op_id in self.writers)
        return reduce(and_, (layout.copies if layout else 0 for layout in layouts), -1)

    @property
    def has_barriers(self) -> bool:
        return any(barrier for block in self.blocks for barrier, _ in block.events)

    def has(self, op_id: int) -> bool:
        return bool(self._places((False, op_id)))

    def separates(self, first: int, second: int, passed: Collection[int]) -> bool:
        """Whether a barrier runs between two accesses.

        Either every path from one to the other has a barrier, or some path has one that belongs
        to an operation in `passed`, which are those known to have run between the two.
        """
        starts = self._places((False, first))
        if (False, second) not in self._events_after(starts, stops=lambda event: event[0]):
            return True
        on_the_way = (
            op_id for barrier, op_id in set(self._events_after(starts))
            if barrier and op_id in passed and op_id not in (first, second)
        )  # fmt: skip
        return any(
            (False, second) in self._events_after(self._places((True, op_id)))
            for op_id in on_the_way
        )

    def _places(self, event: Event) -> list[Place]:
        return [
            (number, index)
            for number, block in enumerate(self.blocks)
            for index, each in enumerate(block.events)
            if each == event
        ]

    def _events_after(
        self, places: list[Place], stops: Callable[[Event], bool] = lambda _: False
    ) -> Iterator[Event]:
        pending, seen = [(number, index + 1) for number, index in places], set()
        while pending:
            if (place := pending.pop()) in seen:
                continue
            seen.add(place)
            number, index = place
            block = self.blocks[number]
            if index == len(block.events):
                pending += [(successor, 0) for successor in block.successors]
            elif not stops(block.events[index]):
                yield block.events[index]
                pending.append((number, index + 1))
