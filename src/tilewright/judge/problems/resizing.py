"""Chooses other sizes for a problem, by trying them on meta tensors."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

import torch

from tilewright.compat.tensors import tensors_in
from tilewright.judge.problems import cost
from tilewright.judge.problems.sizes import ResizableFile, Sizes, inputs_of

_FLOPS_PER_ELEMENT = 512
_TILE = 128
"""Sizes stay multiples of a common tile size if possible, since a kernel may rely on that."""
_SMALL = 70
_MANY_OPERATORS = 4000


@dataclass(frozen=True, slots=True)
class _MetaRun:
    """A run on meta tensors: the inputs' shapes, the cost, and whether the reference `runs`."""

    shapes: tuple[tuple[int, ...], ...]
    cost: cost.CallCost
    runs: bool


class Resizer:
    """A search for other sizes.

    `_shaping` indexes the sizes that affect an input's shape, and `leading` those of the batch.
    It `is_slow` if each try takes seconds, as for a recurrent network.
    """

    def __init__(self, file: ResizableFile, max_elements: int) -> None:
        self._file, self._max_elements = file, max_elements
        self._meta_run = cache(self._try)
        self._first = self._meta_run(file.original)
        self.is_slow = bool(self._first and self._first.cost.operators > _MANY_OPERATORS)
        self._shaping: list[int] = []
        self.leading: list[int] = []
        for at in range(len(file.original)) if self._first else ():
            doubled = self._meta_run(_changed(file.original, [at], lambda size: 2 * size))
            if self._first and doubled and doubled.shapes != self._first.shapes:
                self._shaping.append(at)
                if doubled.shapes[0][:1] != self._first.shapes[0][:1]:
                    self.leading.append(at)

    def excess(self, sizes: Sizes) -> float:
        """Return how many times too large these sizes are, or 0 if that is not known."""
        if (run := self._meta_run(sizes)) is None:
            return 0.0
        return max(run.cost.elements, run.cost.flops / _FLOPS_PER_ELEMENT) / self._max_elements

    @cached_property
    def real_numbers(self) -> set[int]:
        """The sizes, and the products of an input's lengths."""
        shapes = self._first.shapes if self._first else ()
        parts = (combinations(each, n) for each in shapes for n in range(len(each) + 1))
        return {*self._file.original, *(math.prod(lengths) for each in parts for lengths in each)}

    def shrunk(self, kept: Collection[int] = (), share: float = 1.0) -> Sizes:
        """Halve sizes until a CPU can hold the problem: the batch first, then the largest.

        With a `share`, go on until it takes only that much of what is allowed.
        """
        sizes, every = self._file.original, range(len(self._file.original))
        has_products = bool(self._first and self._first.cost.flops)
        steps: list[tuple[Collection[int], int]] = [
            (self.leading, _TILE if has_products else 4),
            (every, _TILE),
            (self.leading, 2),
            (every, 16),
            (every, 4),
        ]
        for places, floor in steps:
            while self.excess(sizes) > share and (
                smaller := self._halved(sizes, places, floor, kept)
            ):
                sizes = smaller
        return sizes

    def odd(self, sizes: Sizes) -> Sizes:
        return self._each(sizes, self._shaping, lambda size: min(size, _SMALL + size % 13) - 2 | 1)

    def longer(self, sizes: Sizes) -> Sizes:
        """Lengthen the rows, to catch a kernel that assumes a row fits in one tile."""
        rest = [at for at in self._shaping if at not in self.leading]
        sizes = self._each(sizes, self.leading, lambda size: 3) if rest else sizes
        return self._each(sizes, rest[-1:] or self.leading, lambda size: 4 * size + 3)

    def with_batch(self, sizes: Sizes, batch: int) -> Sizes:
        return self._each(sizes, self.leading, lambda size: batch)

    def _halved(
        self, sizes: Sizes, places: Collection[int], floor: int, kept: Collection[int]
    ) -> Sizes | None:
        before = self._meta_run(sizes)
        for at in sorted(places, key=lambda at: -sizes[at]):
            if sizes[at] >= 2 * floor and at not in kept:
                smaller = self._each(sizes, [at], lambda size: size // 2 | size % 2)
                after = self._meta_run(smaller)
                is_allowed = all(smaller[each] == sizes[each] for each in kept)
                if is_allowed and before and after and after.cost != before.cost:
                    return smaller
        return None

    def _each(self, sizes: Sizes, places: list[int], change: Callable[[int], int]) -> Sizes:
        """Change each size if the reference still runs: alone, or else with all equal sizes."""
        start, limit = sizes, max(4.0, self.excess(sizes))
        never_runs = not (self._first and self._first.runs)
        for at in places:
            if sizes[at] != start[at]:  # It has changed along with an equal one.
                continue
            equal = [other for other, size in enumerate(sizes) if size == start[at]]
            for group in (equal,) if never_runs else ([at], equal):
                run = self._meta_run(changed := _changed(sizes, group, change))
                if run and (run.runs or never_runs) and self.excess(changed) <= limit:
                    sizes = changed
                    break
        return sizes

    def _try(self, sizes: Sizes) -> _MetaRun | None:
        """A reference that reads its inputs' values fails on meta tensors, whatever the sizes."""
        with torch.device("meta"):
            try:
                scope = self._file.run(sizes)
                inputs = inputs_of(scope)
                shapes = tuple(tuple(tensor.shape) for tensor in tensors_in(inputs))
            except Exception:
                return None
            try:
                model = scope["Model"](*scope["get_init_inputs"]())
                return _MetaRun(shapes, cost.measure(model, inputs), runs=True)
            except Exception:
                return _MetaRun(shapes, cost.measure(lambda *_: None, inputs), runs=False)


def _changed(sizes: Sizes, places: list[int], change: Callable[[int], int]) -> Sizes:
    return tuple(change(size) if at in places else size for at, size in enumerate(sizes))
