"""Sets of addresses, as arrays with a start and a stop in each row."""

from mmap import PAGESIZE

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Ranges = NDArray[np.int64]

NONE: Ranges = np.zeros((0, 2), np.int64)
_SHORT_GAP_BYTES, _MOST_RANGES = 64, 2**18


def between(start: int, stop: int) -> Ranges:
    return np.array([[start, stop]], np.int64)


def union(*parts: Ranges, gap: int = 0) -> Ranges:
    """Sort ranges, and join those that are at most `gap` bytes apart."""
    rows = np.concatenate([NONE, *parts])
    rows = rows[np.argsort(rows[:, 0])]
    stops = np.maximum.accumulate(rows[:, 1])
    firsts = np.flatnonzero(rows[1:, 0] > stops[:-1] + gap) + 1
    if not len(rows):
        return rows
    return np.stack([rows[np.r_[0, firsts], 0], stops[np.r_[firsts - 1, -1]]], 1)


def within(ranges: Ranges, start: int, stop: int) -> Ranges:
    clipped = ranges.clip(start, stop)
    return clipped[clipped[:, 0] < clipped[:, 1]]


def page_bytes(ranges: Ranges) -> int:
    """The size of the pages that some ranges touch."""
    pages = np.stack([ranges[:, 0] // PAGESIZE, -(-ranges[:, 1] // PAGESIZE)], 1)
    return int(np.diff(union(pages)).sum()) * PAGESIZE


def _axes(view: Tensor) -> list[tuple[int, int, int]]:
    """The stride in bytes, length and number of each axis that moves, from the narrowest."""
    pairs = enumerate(zip(view.stride(), view.shape, strict=True))
    return sorted((step * view.itemsize, n, at) for at, (step, n) in pairs if step and n > 1)


def of_view(view: Tensor) -> Ranges:
    """The bytes of a tensor. Short gaps count too, and so do all if there are very many."""
    if not view.numel():
        return NONE
    starts, width = np.array([view.data_ptr()]), view.itemsize
    for at, (stride, length, _) in enumerate(axes := _axes(view)):
        is_many = np.prod([each[1] for each in axes[at:]]) > _MOST_RANGES
        if len(starts) == 1 and (is_many or stride <= width + _SHORT_GAP_BYTES):
            width += (length - 1) * stride
        else:
            starts = (starts + stride * np.arange(length)[:, None]).ravel()
    return union(np.stack([starts, starts + width], 1))


def of_elements(view: Tensor, places: NDArray[np.int64]) -> Ranges:
    """The bytes of some elements, which are counted in row-major order."""
    starts = np.full(len(places), view.data_ptr())
    indices = np.unravel_index(places, tuple(view.shape)) if view.dim() else ()
    for index, stride in zip(indices, view.stride(), strict=True):
        starts += index * stride * view.itemsize
    return union(np.stack([starts, starts + view.itemsize], 1))


def boxes(ranges: Ranges, view: Tensor) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each range that meets a view: along each axis, the start and the stop of the indices
    that it may reach."""
    axes, start = _axes(view), view.data_ptr()
    reach, is_nested = view.itemsize, True
    for stride, length, _ in axes:
        is_nested &= stride >= reach
        reach += (length - 1) * stride
    rest = within(ranges, start, start + reach * bool(view.numel())) - (start, start + 1)
    starts = np.zeros((len(rest), view.dim()), np.int64)
    stops = starts + np.array(view.shape, np.int64)
    is_narrow = np.full(len(rest), is_nested)
    for stride, length, axis in reversed(axes):
        indices, rest = np.divmod(rest, stride)
        first, last = indices.clip(max=length - 1).T
        starts[is_narrow, axis], stops[is_narrow, axis] = first[is_narrow], last[is_narrow] + 1
        is_narrow &= indices[:, 0] == indices[:, 1]
    return starts, stops
