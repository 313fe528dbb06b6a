"""A PyTorch operator as a step. It is run on slices of its operands."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tilewright.compat.modes import schema
from tilewright.compat.tensors import pytree, tensors_in
from tilewright.judge.lazy import ranges
from tilewright.judge.lazy.axes import Arguments, Box, Labels, axes_of
from tilewright.judge.lazy.memory import Region
from tilewright.judge.lazy.ranges import Ranges
from tilewright.judge.lazy.steps import Budget, OutOfReach, Part, Wanted, Way, seeded

_PIECE_ELEMENTS, _LARGEST_PIECE_ELEMENTS = 2**22, 2**25 + 2**20
_FLOPS_PER_ELEMENT = 32
_MOST_BOXES = 8
_OVERWRITES = ("copy_", "fill_", "zero_")


class Target(NamedTuple):
    """A tensor that the operator writes: its result at a position, or its argument of a name."""

    key: int | str
    tensor: Tensor


class OperatorStep:
    """`passed` has a call's arguments by name. `region_of` finds the memory of a tensor that is not
    empty. A random operator runs from the `seed`."""

    def __init__(
        self,
        op: Any,
        passed: Arguments,
        results: Sequence[Tensor],
        region_of: Callable[[Tensor], Region],
        flops: int,
        seed: int,
    ) -> None:
        parameters, name = schema(op).arguments, op.overloadpacket.__name__
        given = {each.name: each.default_value for each in parameters} | {**passed}
        written = [each for each in parameters if each.is_write and each.name in passed]
        unread = {each.name for each in written if each.kwarg_only}
        if name in _OVERWRITES or name.endswith("_like") or name.startswith("new_"):
            unread.add("self")
        targets = [Target(*each) for each in enumerate(results)]
        targets += [Target(x.name, each) for x in written for each in tensors_in([passed[x.name]])]
        self._op, self._given, self._passed, self._unread = op, given, list(passed), unread
        self._region_of, self._flops, self._seed = region_of, flops, seed
        self.axes = axes_of(op, given, results)
        self._labels: dict[int | str, Labels] = dict(enumerate(self.axes.results))
        self._labels.update(self.axes.operands.items())
        for name, value in given.items():  # As `out` is.
            for at, result in enumerate(results):
                if value is result and at in self._labels:
                    self._labels[name] = self._labels[at]
        returned = set(map(id, results))
        self._changed = {each.key for each in targets if isinstance(each.key, str)}
        self._targets = [
            it
            for it in targets
            if it.tensor.numel() and (isinstance(it.key, int) or id(it.tensor) not in returned)
        ]
        self._operands = [
            (name, tensor)
            for name in passed
            for tensor in tensors_in([given[name]])
            if tensor.numel() and name not in unread
        ]
        self._extents = {
            label: length
            for key, tensor in reversed(self._targets)
            for label, length in zip(self._labels.get(key, ()), tensor.shape, strict=False)
            if label is not None
        }
        self.reads = {region_of(tensor) for _, tensor in self._operands}
        self.writes = {region_of(tensor) for _, tensor in self._targets}

    def touches(self, region: Region, where: Ranges, budget: Budget, *, writes: bool) -> bool:
        tensors = [tensor for _, tensor in (self._targets if writes else self._operands)]
        return any(len(ranges.boxes(where, tensor)[0]) for tensor in tensors)

    def part(self, wanted: Wanted, budget: Budget) -> Part:
        targets, reached = [], []
        for target in self._targets:
            where = wanted.get(self._region_of(target.tensor), ranges.NONE)
            if len(found := self._by_label(target, *ranges.boxes(where, target.tensor))):
                targets.append(target)
                reached.append(found)
        if not targets:
            return Part(lambda way: None)
        boxes = [
            {label: range(*ends) for label, ends in zip(self._extents, each.tolist(), strict=True)}
            for each in _clusters(np.concatenate(reached))
        ]
        shared = set(self._extents).intersection(*(self._labels.get(x.key, ()) for x in targets))
        pieces: list[Box] = []
        part = Part(partial(self._run, targets, pieces, budget))
        for piece in (each for box in boxes for each in self._pieces(box, shared)):
            pieces.append(piece)
            share = math.prod(len(piece[label]) / n for label, n in self._extents.items())
            part.work += self._elements(piece, unfolded=False)
            part.work += share * self._flops / _FLOPS_PER_ELEMENT
            if part.work > budget.work:
                raise OutOfReach(f"they need too much of `{self._name}`")
        for box in boxes:
            for name, tensor in self._operands:
                view = tensor[self._index(name, tensor, box)]
                part.reads.append((self._region_of(tensor), ranges.of_view(view)))
            for key, tensor in targets:
                view = tensor[self._index(key, tensor, box)]
                part.writes.append((self._region_of(tensor), ranges.of_view(view)))
        return part

    @property
    def _name(self) -> str:
        return str(self._op.overloadpacket.__name__)

    def _by_label(
        self, target: Target, starts: NDArray[np.int64], stops: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Turn boxes of a target into an array of a start and a stop, by box and by label."""
        found = np.zeros((len(starts), len(self._extents), 2), np.int64)
        labels = self._labels.get(target.key, ())
        for at, (label, length) in enumerate(self._extents.items()):
            found[:, at, 1] = length
            if label in labels and target.tensor.shape[axis := labels.index(label)] == length:
                found[:, at, 0], found[:, at, 1] = starts[:, axis], stops[:, axis]
        return found

    def _ranges(self, key: int | str, tensor: Tensor, box: Box) -> list[range]:
        """The indices of a tensor that belong to a box, along each axis."""
        found = [range(length) for length in tensor.shape]
        for axis, label in enumerate(self._labels.get(key, ())[: tensor.dim()]):
            if isinstance(key, str) and (window := self.axes.windows.get(label)):
                if len(box[label]) < self._extents[label]:
                    found[axis] = window.source(box[label], tensor.shape[axis])[0]
            elif tensor.shape[axis] == self._extents.get(label):
                found[axis] = box[label]
        return found

    def _index(self, key: int | str, tensor: Tensor, box: Box) -> tuple[slice, ...]:
        return tuple(slice(each.start, each.stop) for each in self._ranges(key, tensor, box))

    def _elements(self, box: Box, *, unfolded: bool = True) -> int:
        tensors = (*self._operands, *self._targets)
        sizes = [math.prod(map(len, self._ranges(key, tensor, box))) for key, tensor in tensors]
        return sum(sizes) + unfolded * self.axes.unfolds * max(sizes[0], sizes[-1])

    def _pieces(self, box: Box, labels: Collection[Hashable]) -> Iterator[Box]:
        """Halve a box for as long as that makes its tensors much smaller, and they are large."""
        size = self._elements(box)
        halves = [
            [box | {label: each[: len(each) // 2]}, box | {label: each[len(each) // 2 :]}]
            for label, each in box.items()
            if size > _PIECE_ELEMENTS and len(each) > 1 and label in labels
        ]
        best = min(halves, key=lambda pair: self._elements(pair[1]), default=None)
        if best and self._elements(best[1]) < 0.9 * size:
            for half in best:
                yield from self._pieces(half, labels)
        elif size > _LARGEST_PIECE_ELEMENTS:
            raise OutOfReach(f"`{self._name}` takes {size:,} elements at once")
        else:
            yield box

    def _run(self, targets: list[Target], pieces: list[Box], budget: Budget, way: Way) -> None:
        for box in pieces:
            budget.require_time()
            arguments = {
                name: pytree.tree_map_only(
                    Tensor, partial(self._operand, name, box, way), self._given[name]
                )
                for name in self._passed
            }
            with seeded(self._seed), way.mode():
                results = tensors_in([self._op(**arguments | {**self.axes.adjust(box)})])
            for key, tensor in targets:
                if isinstance(key, int):
                    made = results[key][self._wanted_of_result(key, box)]
                else:
                    at = [id(each) for each in tensors_in([self._given[key]])].index(id(tensor))
                    made = tensors_in([arguments[key]])[at]
                tensor[self._index(key, tensor, box)].copy_(made)

    def _operand(self, name: str, box: Box, way: Way, tensor: Tensor) -> Tensor:
        cut = tensor[self._index(name, tensor, box)]
        if not (way.wide and cut.is_floating_point() and cut.dim()):
            return cut.clone() if name in self._changed else cut
        cut = cut.to(torch.float64, copy=True)
        if way.jitter and name not in self._unread:
            for shape in (cut.shape[-1:], (*cut.shape[:-1], 1)):  # Far fewer numbers to draw.
                cut *= 1 + torch.empty(shape, dtype=cut.dtype).uniform_(-way.jitter, way.jitter)
        return cut

    def _wanted_of_result(self, position: int, box: Box) -> tuple[slice, ...]:
        """A window's result has a margin around the box."""
        index = [slice(None)] * len(labels := self._labels.get(position, ()))
        for axis, label in enumerate(labels):
            if window := self.axes.windows.get(label):
                first = window.source(box[label], self._operands[0][1].shape[axis])[1]
                index[axis] = slice(box[label].start - first, box[label].stop - first)
        return tuple(index)


def _clusters(boxes: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Cover many boxes with a few that do not overlap, by parting them at the widest gaps."""
    groups = [boxes]
    while len(groups) < _MOST_BOXES:
        gaps = (_widest_gap(group, label) for group in groups for label in range(boxes.shape[1]))
        share, group, label, middle = max(gaps, key=lambda each: each[0], default=(0, boxes, 0, 0))
        if share < 0.1:
            break
        is_low = group[:, label, 0] < middle
        groups = [*(each for each in groups if each is not group), group[is_low], group[~is_low]]
    return [np.stack([each[:, :, 0].min(0), each[:, :, 1].max(0)], 1) for each in groups]


def _widest_gap(boxes: NDArray[np.int64], label: int) -> tuple[float, NDArray[np.int64], int, int]:
    """Return the gap's share of the boxes' hull, the two arguments, and where the gap ends."""
    spans = ranges.union(boxes[:, label])
    if len(spans) == 1:
        return 0.0, boxes, label, 0
    at = int((gaps := spans[1:, 0] - spans[:-1, 1]).argmax())
    return gaps[at] / (spans[-1, 1] - spans[0, 0]), boxes, label, spans[at + 1, 0]
