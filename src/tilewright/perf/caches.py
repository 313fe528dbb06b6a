"""Estimates what misses L1 and L2, from every visit to a sample of the cache lines.

Programs run in waves, and those of a wave advance together. A visit hits if its sector was visited
more recently than a line takes to be evicted. That time follows from the gaps between visits, as in
Xiang et al., "HOTL: a higher order theory of locality".
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.execute.counting import Integers, Visits
from tilewright.targets import Build, Target, resources

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

SECTOR_BYTES, LINE_BYTES = 32, 128
_SECTORS = (1, 2, 4, 8)
_HALVES = (3, 12)
"""DRAM is read in bursts of two sectors."""
_LEAST_L1_BYTES, _USEFUL_L2 = 16 << 10, 0.8
_CLUSTERS = 8
"""The multiprocessors of a GPC merge their reads of a line, if they come at about the same time."""
_SAME_TIME = 0.05
"""As a share of a program's run."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Misses:
    """For each sector that an access touches: the sectors that it fetches into L1, that DRAM reads
    and that DRAM writes, the lines and sectors that are new to L2, and the sectors that are read or
    written for the `first` time.

    The rest are shares of its sectors: those that wait for L2 or for DRAM, if only because another
    program is fetching them, and those whose read is `merged` with another multiprocessor's.
    """

    l1: float = 0.0
    dram_reads: float = 0.0
    dram_writes: float = 0.0
    new_lines: float = 0.0
    new_sectors: float = 0.0
    first: float = 0.0
    wait_for_l2: float = 0.0
    wait_for_dram: float = 0.0
    merged: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Caches:
    """`wave` programs run at once, on `multiprocessors` that each have `l1_bytes`."""

    wave: int
    multiprocessors: int
    l1_bytes: float
    l2_bytes: float

    @classmethod
    def of(cls, build: Build, target: Target) -> "Caches":
        return cls(
            wave=resources.resident_on_device(build, target) or 1,
            multiprocessors=target.multiprocessors,
            l1_bytes=l1_bytes(build, target),
            l2_bytes=_USEFUL_L2 * target.l2_bytes,
        )


def l1_bytes(build: Build, target: Target) -> int:
    """What is left of L1 beside the shared memory of the resident programs."""
    each = (build.shared_bytes or 0) + target.reserved_shared_bytes_per_block
    left = target.l1_bytes - each * (resources.resident_programs(build, target) or 1)
    return max(left, _LEAST_L1_BYTES)


def misses(
    visits: Visits,
    caches: Caches,
    *,
    reads: Collection[int],
    writes: Collection[int],
    first_counted: int,
) -> dict[int, Misses]:
    """Return the misses of each access, by id, in the programs from `first_counted` on."""
    times = visits.programs // caches.wave + visits.progress
    order = np.lexsort((visits.programs, times))
    visits, times = Visits._make(each[order] for each in visits), times[order]
    is_read, is_write = (np.isin(visits.op_ids, list(each)) for each in (reads, writes))
    is_any, places = is_read | is_write, visits.programs % caches.multiprocessors
    l1_lines = visits.lines * caches.multiprocessors + places
    l1 = _Cache(l1_lines, visits, is_read, caches.l1_bytes * caches.multiprocessors)
    l2 = _Cache(visits.lines, visits, is_any, caches.l2_bytes)
    clusters = _Lines(visits.lines * _CLUSTERS + places * 37 // 16 % _CLUSTERS)

    def joins(earlier: Integers) -> Flags:
        """Flag the visits that come soon after an earlier one, by another program."""
        is_soon = (earlier >= 0) & (times - times[earlier] < _SAME_TIME)
        joining: Flags = is_soon & (visits.programs != visits.programs[earlier])
        return joining

    def waits(cache: _Cache, fetches: Flags) -> Flags:
        """A line that is on its way is waited for, by other programs and by the rest of a tile."""
        earlier = cache.lines.latest(fetches)
        waiting: Flags = fetches | joins(earlier) | ((earlier >= 0) & (times == times[earlier]))
        return waiting

    sectors = sum(visits.sectors & each > 0 for each in _SECTORS)
    past_l1 = np.sum([l1.misses(each, is_read) for each in _SECTORS], axis=0)
    past_l2 = is_read * np.sum([l2.misses(each, is_any) for each in _HALVES], axis=0)
    missed = {
        "l1": past_l1,
        "dram_reads": 2 * past_l2,
        "dram_writes": sum(l2.misses(each, is_write) for each in _SECTORS),
        "new_lines": l2.misses(sum(_SECTORS), is_any),
        "new_sectors": sum(l2.misses(each, is_any) for each in _SECTORS),
        "first": sum(
            wanted & (l2.lines.latest(wanted) < 0)
            for kind in (is_read, is_write)
            for wanted in (kind & (visits.sectors & each > 0) for each in _SECTORS)
        ),
        "wait_for_l2": sectors * waits(l1, past_l1 > 0),
        "wait_for_dram": sectors * waits(l2, past_l2 > 0),
        "merged": sum(
            wanted & joins(clusters.latest(wanted))
            for wanted in (is_read & (visits.sectors & each > 0) for each in _SECTORS)
        ),
    }
    op_ids, indices = np.unique(visits.op_ids, return_inverse=True)
    weights = visits.weights * (visits.programs >= first_counted)
    touched = np.bincount(indices, weights * sectors)
    sums = {name: np.bincount(indices, weights * each) for name, each in missed.items()}
    return {
        op_id: Misses(**{name: float(each[at] / touched[at]) for name, each in sums.items()})
        for at, op_id in enumerate(op_ids.tolist())
        if touched[at]
    }


class _Lines:
    """Visits in the order of time, grouped by their line."""

    def __init__(self, lines: Integers) -> None:
        self._order = np.argsort(lines, kind="stable")
        self._lines = lines[self._order]

    def latest(self, among: Flags) -> Integers:
        """For each visit, return the last earlier one to its line, `among` some, or else -1."""
        places = np.where(among[self._order], np.arange(len(among)), -1)
        before = np.maximum.accumulate(np.concatenate([[-1], places]))[:-1]
        is_found = (before >= 0) & (self._lines[before] == self._lines)
        latest = np.empty_like(self._order)
        latest[self._order] = np.where(is_found, self._order[before], -1)
        return latest


class _Cache:
    """A cache that evicts the least recently used line. Time is counted in visits to it."""

    def __init__(self, lines: Integers, visits: Visits, comes: Flags, size_bytes: float) -> None:
        weights = visits.weights * comes
        self.lines, self._sectors, self._times = _Lines(lines), visits.sectors, np.cumsum(weights)
        self._lifetime = _lifetime(self._gaps(comes), weights, size_bytes / LINE_BYTES)

    def misses(self, sectors: int, among: Flags) -> Flags:
        """Flag the visits, `among` some, that want one of the `sectors` and do not find it."""
        wanted = among & (self._sectors & sectors > 0)
        missed: Flags = wanted & (self._gaps(wanted) >= self._lifetime)
        return missed

    def _gaps(self, among: Flags) -> Floats:
        latest = self.lines.latest(among)
        return np.where(latest >= 0, self._times - self._times[latest], np.inf)


def _lifetime(gaps: Floats, weights: Floats, lines: float) -> float:
    """Return the length of a stretch of visits that has so many distinct `lines`, on average."""
    if weights[np.isinf(gaps)].sum() <= lines:
        return np.inf
    order = np.argsort(gaps)
    gaps, shares = np.minimum(gaps[order], weights.sum()), weights[order] / weights.sum()
    footprints = np.cumsum(shares * gaps) + gaps * (1 - np.cumsum(shares))
    return float(np.interp(lines, [0, *footprints], [0, *gaps]))
