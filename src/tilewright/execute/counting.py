"""Runs some programs of a launch for what a GPU would see of them: how often each operation runs,
the requests and sectors of each access, and a sample of the cache lines that they visit.

Where it can, this runs a sketch, which computes only addresses, masks and control flow. Otherwise
it runs the whole kernel on scratch memory. Either way, the launch's tensors stay as they are.
"""

import contextlib
import ctypes
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import Unsupported
from tilewright.execute import abi, driver, library, native, scratch
from tilewright.execute.compiled import Compiled
from tilewright.execute.options import Options
from tilewright.ir import Effect
from tilewright.ir.simplify import Action
from tilewright.launch import Kernel, Launch

Integers = NDArray[np.int64]
_SUMS = ("runs", "bytes", "touched_sectors", "touched_lines")
_REQUEST_SUMS = tuple(name for name, _ in abi.structs.RequestCounts._fields_)


class Requests(NamedTuple):
    """How warps make an access. `elements` has a row for each request, with the index of the first
    element that each lane moves, or -1 if the lane is idle. Each group of `merging_lanes` fetches a
    sector once."""

    elements: NDArray[np.int32]
    lane_bytes: int
    merging_lanes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Traffic:
    """What the `runs` of one access added up to. `bytes` are those of its active elements.

    A request is one instruction of one warp with some active `lanes`. It has distinct
    `addresses`, 32-byte `sectors` and 128-byte `lines`, and would have the `fewest_sectors` if its
    bytes were adjacent. The `touched` figures count for each row of the tile instead, whatever
    threads move it.

    Each row's address and length is a multiple of `alignment`, and the elements of the last were
    `step` bytes apart. For an atomic, `hottest` counts the
    touched sectors of the 512 bytes that have most.
    """

    runs: float = 0
    bytes: float = 0
    requests: float = 0
    lanes: float = 0
    addresses: float = 0
    sectors: float = 0
    lines: float = 0
    fewest_sectors: float = 0
    touched_sectors: float = 0
    touched_lines: float = 0
    hottest: float = 0
    alignment: int = 0
    step: int = 0


class Visits(NamedTuple):
    """Every visit to a sample of the lines. Each stands for `weights` lines' visits.

    `programs` are positions among those that were run, `progress` is the share of that program's
    accesses that came before, and `sectors` has a bit for each that was touched.
    """

    lines: Integers
    sectors: Integers
    programs: Integers
    progress: NDArray[np.float64]
    op_ids: Integers
    weights: NDArray[np.float64]


@dataclass(frozen=True, slots=True, kw_only=True)
class Counts:
    """By operation id: the `traffic` of all the `programs`, and the `runs` in each of them.

    `work` measures what counting cost, in steps of a nanosecond or two.
    """

    programs: Integers
    traffic: dict[int, Traffic]
    runs: dict[int, Integers]
    visits: Visits
    work: int


def count(
    launch: Launch,
    programs: Integers,
    requests: Mapping[int, Requests],
    options: Options,
    *,
    counts_runs: bool = True,
) -> Counts:
    """`programs` are sorted indices in the grid. If they wait for each other, all are run.

    Raises Unsupported.
    """
    with driver.lock:
        launch, compiled = _instrumented(launch)
        if runs_all := compiled.synchronizes or compiled.cancels:
            programs = np.arange(math.prod(launch.grid))
        buffers = _Buffers(compiled, len(programs), requests, counts_runs)
        chosen = None if runs_all else programs
        options = replace(options, programs=chosen, threads=1)
        driver.compute(launch, options, before_attempt=buffers.begin)
        return buffers.counts(programs)


def count_runs(launch: Launch, options: Options) -> dict[int, Integers]:
    """Return each operation's runs in every program, from the control flow alone.

    Raises Unsupported if that cannot be run apart from the rest.
    """
    with driver.lock:
        launch, compiled = _sketched(launch, Effect.NONE)
        buffers = _Buffers(compiled, math.prod(launch.grid), {}, counts_runs=True)
        driver.compute(launch, replace(options, threads=1), before_attempt=buffers.begin)
        return buffers.runs()


def _sketched(launch: Launch, effect: Effect) -> tuple[Launch, Compiled]:
    steering, effects = launch.kernel.steered_by, launch.kernel.effects
    may_update_others = steering.other_memory and effects.updates.other_memory
    if steering.parameters & effects.writes.parameters or may_update_others:
        raise Unsupported("a sketch of a kernel that writes what steers it")
    sketch = replace(launch, kernel=_counting(launch.kernel, effect))
    return sketch, native.load(sketch, tracks_taint=False, finds_nans=False).compiled


def _instrumented(launch: Launch) -> tuple[Launch, Compiled]:
    with contextlib.suppress(Unsupported):
        return _sketched(launch, Effect.READ | Effect.WRITE)
    kernel = launch.kernel
    if kernel.effects.writes.other_memory:
        raise Unsupported("a part of a kernel that writes through a table of pointers")
    whole = replace(scratch.for_addresses(launch), kernel=_counting(kernel, None))
    return whole, native.load(whole, tracks_taint=False, finds_nans=False).compiled


@lru_cache(maxsize=256)
def _counting(kernel: Kernel, sketches: Effect | None) -> Kernel:
    twin = replace(kernel, bare=True, counts=True, sketches=sketches)
    vars(twin).update(module=kernel.module, digest=kernel.digest)
    return twin


class _Buffers:
    """The memory of a struct Counting."""

    def __init__(
        self, compiled: Compiled, programs: int, requests: Mapping[int, Requests], counts_runs: bool
    ) -> None:
        self._compiled, self._requests = compiled, requests
        self._steps = np.zeros(programs, np.int64)
        self._block_runs = np.zeros((programs * counts_runs, len(compiled.basic_blocks)), np.int64)
        self._visits = np.empty((abi.LINE_LOGS, abi.LOG_VISITS), np.dtype(abi.structs.LineVisit))
        self._counted = {
            at: site for at, site in enumerate(compiled.sites) if site.details.get("counted")
        }

    def begin(self) -> None:
        """Start from nothing. The runtime may give a run up, and ask for another."""
        self._steps[:] = self._block_runs[:] = 0
        self._sites = (abi.structs.SiteCounts * len(self._compiled.sites))()
        self._heats: dict[int, Integers] = {}
        self._struct = struct = abi.structs.Counting(
            sites=self._sites,
            steps=self._steps.ctypes.data,
            block_runs=self._block_runs.ctypes.data if self._block_runs.size else None,
        )
        for at, site in self._counted.items():
            made = self._requests.get(site.details["op_id"])
            if made and made.elements.max() < site.numel:
                self._sites[at].request_count, struct.warp_size = made.elements.shape
                self._sites[at].elements = made.elements.ctypes.data
                self._sites[at].lane_bytes = made.lane_bytes
                self._sites[at].merging_lanes = made.merging_lanes
            if site.action == Action.ATOMIC_UPDATE:
                self._heats[at] = np.zeros(abi.HEAT_SLOTS, np.int64)
                self._sites[at].heat = self._heats[at].ctypes.data
        for log, visits in zip(struct.logs, self._visits, strict=True):
            log.visits = ctypes.cast(visits.ctypes.data, ctypes.POINTER(abi.structs.LineVisit))
            log.limit = 2**64 - 1
        library.load().tw_begin_counting(ctypes.byref(struct))

    def runs(self) -> dict[int, Integers]:
        runs: dict[int, Any] = defaultdict(int)
        for block, column in zip(self._compiled.basic_blocks, self._block_runs.T, strict=True):
            for op_id in set(block.op_ids):
                runs[op_id] = runs[op_id] + column if op_id in runs else column
        return dict(runs)

    def counts(self, programs: Integers) -> Counts:
        return Counts(
            programs=programs,
            traffic=self._traffic(),
            runs=self.runs(),
            visits=self._logged(),
            work=self._struct.work,
        )

    def _traffic(self) -> dict[int, Traffic]:
        """A function that is called twice has two sites for each access."""
        places = defaultdict(list)
        for at, site in self._counted.items():
            places[site.details["op_id"]].append(at)
        traffic = {}
        for op_id, indices in places.items():
            sites = [self._sites[at] for at in indices]
            sums = {name: sum(getattr(each, name) for each in sites) for name in _SUMS}
            sums |= {name: sum(getattr(it.counts, name) for it in sites) for name in _REQUEST_SUMS}
            heat = np.sum([self._heats[at] for at in indices if at in self._heats], axis=0)
            bits = math.gcd(*(each.alignments for each in sites))
            hottest = float(heat.max() - np.median(heat))  # Places share the slots.
            shape = {"alignment": bits & -bits, "step": sites[-1].step}
            traffic[op_id] = Traffic(**sums, **shape, hottest=hottest)
        return traffic

    def _logged(self) -> Visits:
        logs = self._struct.logs
        kept = np.concatenate(
            [all_[: log.count] for log, all_ in zip(logs, self._visits, strict=True)]
        )
        weights = [2**64 / max(log.limit, 1) for log in logs]
        op_ids = np.array([site.details.get("op_id", 0) for site in self._compiled.sites], np.int64)
        return Visits(
            lines=kept["line"].astype(np.int64),
            sectors=kept["sectors"].astype(np.int64),
            programs=kept["program"].astype(np.int64),
            progress=kept["step"] / self._steps[kept["program"]],
            op_ids=op_ids[kept["site"]],
            weights=np.repeat(weights, [log.count for log in logs]),
        )
