"""What it costs that a launch's programs differ in length, as under a causal mask or in a batch of
sequences."""

import heapq
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.perf.flow import Loop, Straight
from tilewright.perf.sampling import Sample

_MOST_WAVES = 32
"""With more, all places are kept equally busy, and only a very long program ends late."""


class Imbalance(NamedTuple):
    """The last program ends `lateness` times as late as with equal ones, and the busiest
    multiprocessor has `overload` times its share."""

    lateness: float = 1.0
    overload: float = 1.0


def of(
    kernel: Loop, costs: Mapping[Straight, float], sample: Sample, wave: int, multiprocessors: int
) -> Imbalance:
    """`costs` are what the average program spends in each block of code. Programs start in order,
    each when one of the `wave` places is free."""
    lengths = _lengths(kernel, costs, sample)
    if np.ptp(lengths) <= 1e-3 * lengths.mean():
        return Imbalance()
    waves, queued = (-(-sample.grid_size // each) for each in (wave, multiprocessors))
    if waves > _MOST_WAVES:
        lengths = lengths / lengths.mean()
        starts = (lengths.cumsum() - lengths) * sample.grid_size / len(lengths) / wave
        return Imbalance(lateness=max(float((starts + lengths).max() / waves), 1.0))
    nearest = np.searchsorted(sample.programs, np.arange(sample.grid_size))
    lengths = lengths[np.minimum(nearest, len(lengths) - 1)]
    places = [(0.0, at) for at in range(min(wave, sample.grid_size))]
    for length in (lengths / lengths.mean()).tolist():
        heapq.heapreplace(places, (places[0][0] + length, places[0][1]))
    ends, numbers = np.array(places).T
    loads = np.bincount(numbers.astype(int) % multiprocessors, ends)
    return Imbalance(float(ends.max() / waves), float(loads.max() / queued))


def _lengths(loop: Loop, costs: Mapping[Straight, float], sample: Sample) -> NDArray[Any]:
    """Return what each sampled program spends in a loop, or in the kernel."""
    lengths = np.zeros(len(sample.programs))
    for inner in loop.loops:
        lengths += _lengths(inner, costs, sample)
    for block in (each for each in loop.blocks if each.runs and costs.get(each)):
        runs = loop.trips
        if runs is None or block.runs != loop.runs:
            runs = _runs_of(block, sample)
        lengths += costs[block] * runs / np.mean(runs)
    return lengths


def _runs_of(block: Straight, sample: Sample) -> Any:
    """A block follows the rarest of its operations that runs at least as often as it does. Any
    rarer one is predicated, and so is issued even by the programs that skip it."""
    ops = sorted({each.op_id for each in block.instructions} & sample.runs.keys())
    leaders = (sample.runs[at] for at in ops if sample.runs[at].mean() > 0.99 * block.runs)
    return min(leaders, key=np.mean, default=1)
