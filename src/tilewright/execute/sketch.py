"""Finds where a launch's programs would go, at a small part of the cost of running them.

A sketch computes only addresses and masks. It touches no memory but that which steers it.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tilewright import ir
from tilewright.errors import Unsupported
from tilewright.execute import abi, driver, library, native
from tilewright.execute.options import Options
from tilewright.launch import Kernel, Launch, Reached, Survey

_FIRST_PROGRAMS, _MOST_PROGRAMS = 16, 2**20
_MEASURABLE_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Sketch:
    """The reads or the writes of a launch, by their `effect`. An atomic is both.

    The methods name programs by their index in the grid, with x fastest. They raise Unsupported if
    the kernel cannot be run, or will not be done by the `deadline` of `time.process_time`.
    """

    launch: Launch
    effect: ir.Effect
    options: Options
    deadline: float

    def programs_in(self, ranges: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[int]]:
        """Return the programs that touch some ranges of addresses, which are sorted rows of a start
        and a stop. Also return one program that leaves a storage, if any does."""
        hits, strays = [], list[int]()
        for programs, marks in self._marked(ranges):
            hits.append(programs[marks & abi.SKETCH_HITS != 0])
            strays = strays or programs[marks & abi.SKETCH_STRAYS != 0][:1].tolist()
        return np.concatenate(hits[::-1]), strays

    def touches(self, ranges: NDArray[np.int64]) -> bool:
        return any((marks & abi.SKETCH_HITS).any() for _, marks in self._marked(ranges))

    def reached_by(self, programs: NDArray[np.int64]) -> list[Reached]:
        """List the bytes that some programs touch, and maybe short gaps between them."""
        survey = Survey(accesses=True)
        self._run(programs, survey, 0, 0, 0, 0)
        return survey.found or []

    def _marked(
        self, ranges: NDArray[np.int64]
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.uint8]]]:
        """Yield ever larger batches of programs with their marks, from the end of the grid."""
        ranges, total = np.ascontiguousarray(ranges), math.prod(self.launch.grid)
        left, count = total, _FIRST_PROGRAMS
        while left:
            programs = np.arange(max(0, left - count), left)
            marks, started = np.zeros(len(programs), np.uint8), time.process_time()
            left -= len(programs)
            self._run(programs, None, ranges.ctypes.data, len(ranges), marks.ctypes.data, left)
            yield programs, marks
            now = time.process_time()
            is_measured = count > _FIRST_PROGRAMS and now - started > _MEASURABLE_SECONDS
            if left and now + is_measured * (now - started) * left / count > self.deadline:
                raise Unsupported(f"the addresses of {total:,} programs in time")
            count = min(4 * count, _MOST_PROGRAMS)

    def _run(self, programs: NDArray[np.int64], survey: Survey | None, *wanted: int) -> None:
        launch = replace(self.launch, kernel=_sketched(self.launch.kernel, self.effect))
        with driver.lock:
            if native.load(self.launch, tracks_taint=False, finds_nans=False).compiled.synchronizes:
                raise Unsupported("programs that depend on each other")
            library.load().tw_begin_sketch(*wanted)
            driver.compute(launch, replace(self.options, programs=programs, survey=survey))


@lru_cache(maxsize=256)
def _sketched(kernel: Kernel, effect: ir.Effect) -> Kernel:
    return replace(kernel, bare=True, sketches=effect)
