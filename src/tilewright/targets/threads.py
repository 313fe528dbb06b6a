"""Which thread makes each access of a compiled kernel, and where its barriers are, as plain data.

Operations are known by their serial: the line on which they end in the kernel's TTIR.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any

# In the compiled code: whether it is a barrier or else an access, and the serial it came from.
Event = tuple[bool, int]
Place = tuple[int, int]


@dataclass(frozen=True, slots=True)
class LinearLayout:
    """What each bit of a register's number, and of a thread's, flips in a lane's row-major index.

    Threads that differ only in bits that flip nothing hold copies. All of them load, but only the
    one with those bits clear stores.
    """

    registers: Sequence[int]
    threads: Sequence[int]

    @property
    def copies(self) -> int:
        return sum(1 << bit for bit, flips in enumerate(self.threads) if not flips)


@dataclass(frozen=True, slots=True)
class Block:
    events: Sequence[Event]
    successors: Sequence[int]


@dataclass(frozen=True, slots=True)
class ThreadMap:
    """`layouts` lacks the accesses that the compiler removed, and has None for those whose
    threads cannot be told. `writers` are the serials of the stores and atomics. `awaited` are
    those of the TMA loads that all threads wait for before they go on."""

    layouts: Mapping[int, LinearLayout | None]
    blocks: Sequence[Block]
    writers: Sequence[int] = ()
    awaited: Sequence[int] = ()

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "ThreadMap":
        layouts = {
            int(serial): each and LinearLayout(**each) for serial, each in data["layouts"].items()
        }
        blocks = [
            Block([tuple(event) for event in each["events"]], each["successors"])
            for each in data["blocks"]
        ]
        return ThreadMap(layouts, blocks, data["writers"], data["awaited"])

    @property
    def idle_threads(self) -> int:
        """The bits of a thread's number that no writing thread has set."""
        layouts = (self.layouts[serial] for serial in self.writers)
        return reduce(and_, (layout.copies if layout else 0 for layout in layouts), -1)

    @property
    def has_barriers(self) -> bool:
        return any(barrier for block in self.blocks for barrier, _ in block.events)

    def has(self, serial: int) -> bool:
        return bool(self._places((False, serial)))

    def separates(self, first: int, second: int, passed: Collection[int]) -> bool:
        """Whether a barrier lies between two accesses: on every path from one to the other, or on
        some path, and made for one of the operations `passed` on the way."""
        starts = self._places((False, first))
        if (False, second) not in self._events_after(starts, stops=lambda event: event[0]):
            return True
        on_the_way = (
            serial for barrier, serial in set(self._events_after(starts))
            if barrier and serial in passed and serial not in (first, second)
        )  # fmt: skip
        return any(
            (False, second) in self._events_after(self._places((True, serial)))
            for serial in on_the_way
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
