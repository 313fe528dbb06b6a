"""What a run of a marked kernel leaves: the markers that were passed, with their operands."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.execute import abi, results
from tilewright.execute.abi import Event, Status
from tilewright.execute.compiled import Site
from tilewright.finding import Finding, Kind, ProgramId, user_frames
from tilewright.launch import Tensor

_SEEN_AS: dict[Kind, tuple[Event, ...]] = {
    "out-of-bounds": (Event.OUTSIDE_STORAGE, Event.OUTSIDE_VIEW, Event.OUTSIDE_BUFFER),
    "missing-wait": (Event.HAZARD,),
    "misaligned": (Event.MISALIGNED,),
    "race": (Event.RACE, Event.PARTITIONS_RACE),
    "assertion": (Event.FAILED,),
    "division-by-zero": (Event.FAILED, Event.REACHED_SINK),
    "bad-hint": (Event.FALSE_HINT, Event.FAILED),
    "descriptor": (Event.DESCRIPTOR,),
    "uninitialized": (Event.REACHED_SINK, Event.MISUSE),
    "index-overflow": (Event.REACHED_SINK,),
    "nan": (Event.REACHED_SINK,),
}
"""The events behind each kind of finding, the likeliest first."""


class Operand(NamedTuple):
    """Elements as unsigned integers of their size. For pointers, `buffers` index `tensors`."""

    bits: NDArray[Any]
    buffers: NDArray[np.int32] | None


@dataclass(eq=False, slots=True)
class Trace:
    """A request to trace a launch, which `execute.trace` fills in.

    `wanted` has a byte for each marker, and `program` is None for all of them.
    The run ends early, and the trace `is_cut`, at `max_bytes` of operands or `max_marks`.
    """

    wanted: bytes
    program: ProgramId | None
    max_bytes: int
    max_marks: int

    grid: ProgramId = (1, 1, 1)
    is_cut: bool = False
    hangs: bool = False
    tensors: Sequence[Tensor | None] = ()
    _sites: Sequence[Site] = ()
    _records: Sequence[results.Record] = ()
    _marks: Any = None
    _data: Any = None
    _struct: Any = None

    def start(self) -> int:
        """Return the address of an empty struct Trace. Pages cost nothing until they are used."""
        self._marks = np.empty((self.max_marks, 3), np.int64)
        self._data = np.empty(self.max_bytes + 1, np.uint8)
        (x, y, z), (width, height, _) = self.program or (-1, 0, 0), self.grid
        self._struct = abi.structs.Trace(
            program=x + width * (y + height * z),
            wanted=np.frombuffer(self.wanted, np.uint8).ctypes.data,
            marks=ctypes.cast(self._marks.ctypes.data, ctypes.POINTER(abi.structs.Mark)),
            data=self._data.ctypes.data,
            max_count=self.max_marks,
            max_bytes=self.max_bytes,
        )
        return ctypes.addressof(self._struct)

    def finish(self, status: int, sites: Sequence[Site], tensors: Sequence[Tensor | None]) -> None:
        self.is_cut, self.hangs = status == Status.TRACE_FULL, status == Status.HUNG
        self._sites, self.tensors = sites, tensors
        self._marks.resize((min(self._struct.count, self.max_marks), 3), refcheck=False)
        self._data.resize(min(self._struct.bytes, self.max_bytes), refcheck=False)
        self._records = [x for x in results.records() if x.program == self._struct.program]
        if self.program is not None and any(site.partition for site in sites):
            self._separate_partitions()

    def _separate_partitions(self) -> None:
        """Put the marks of a warp-specialized program's partitions one after the other."""
        sites = self._marks[:, 1]
        partitions = np.array([site.partition for site in self._sites])[sites]
        is_alone = np.array([not site.details.get("specialized") for site in self._sites])[sites]
        order = np.lexsort((partitions, np.cumsum(is_alone)))
        self._marks, places = self._marks[order], np.argsort(order)

        def moved(record: results.Record) -> results.Record:
            own = partitions[: record.moment] == self._sites[record.site].partition
            return replace(record, moment=int(places[: record.moment][own].max(initial=-1)) + 1)

        self._records = list(map(moved, self._records))

    @property
    def size_bytes(self) -> int:
        return int(self._data.nbytes + self._marks.nbytes)

    @property
    def programs(self) -> list[ProgramId]:
        """The program of each mark. Those of one program are in the order it passed them."""
        z, y, x = (ids.tolist() for ids in np.unravel_index(self._marks[:, 0], self.grid[::-1]))
        return list(zip(x, y, z, strict=True))

    @property
    def markers(self) -> list[int]:
        """The marker of each mark."""
        numbers = np.array([site.details.get("marker", -1) for site in self._sites], np.int64)
        return list(numbers[self._marks[:, 1]].tolist())

    def operands(self, mark: int) -> list[Operand]:
        """Return views of the trace, which must not be changed."""
        _, site, offset = self._marks[mark].tolist()

        def view(start: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
            return np.ndarray(shape, dtype, self._data, offset + start)

        return [
            Operand(view(data, shape, f"u{size}"), None if ids is None else view(ids, shape, "i4"))
            for shape, size, data, ids in self._sites[site].details["operands"]
        ]

    def moment_of(self, finding: Finding) -> int | None:
        """Count the marks before the traced program met a fault, if it did.

        For a fault in arithmetic, this is when the result reached a store, an address or a branch.
        """

        def is_there(record: results.Record) -> bool:
            frames = user_frames(self._sites[record.site].frames)
            return frames == finding.frames[: len(frames)]

        for event in _SEEN_AS.get(finding.kind, ()):
            if found := [x.moment for x in self._records if x.event == event and is_there(x)]:
                return min(found)
        return None
