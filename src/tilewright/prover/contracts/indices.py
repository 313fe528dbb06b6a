"""What the example's index tensors satisfy, relative to the other arguments."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.prover import contents
from tilewright.prover.algebra import quotient
from tilewright.prover.contracts.assumption import Assumption
from tilewright.prover.contracts.items import Key, key_of
from tilewright.prover.shapes import wording
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.space import ShapeSpace, depends_on_reads
from tilewright.prover.solver import Model
from tilewright.prover.terms import ONE, ZERO, Term, atoms, product, term
from tilewright.prover.tracing.trace import AT, LATER, Expression, Statement
from tilewright.prover.verification import VerificationCondition

_MAX_LISTED = 512
_FAR_FROM_OVERFLOW = 2**30
_LEAST_ALIGNMENT = 8


class IndexTensor:
    """A tensor that addresses depend on. One that the function computes has no example."""

    def __init__(self, space: ShapeSpace, key: Key) -> None:
        self._space, self._key = space, key
        self.name = space.inputs[key].name if isinstance(key, int) else key[0]
        self.values: NDArray[Any] | None = None
        self._count: Expression = 0
        self._is_row = False
        if isinstance(key, int) and (values := space.inputs[key].values()) is not None:
            self.values, self._count = values if values.size else None, space.extent(key)
            self._is_row = space.layouts[key].strides == (1,) and values.size > 1
        self._item, self._later = ("item", key, AT), ("item", key, LATER)

    def _each(self, words: str, condition: Expression, *, is_upper: bool = False) -> Assumption:
        return Assumption(words, self.name, (Statement(condition, None),), is_upper)

    def _pairs(self, condition: Expression) -> Statement:
        return Statement(condition, self._count, pairs=True)

    @functools.cached_property
    def _sorted(self) -> NDArray[Any]:
        return np.zeros(1, np.int64) if self.values is None else np.unique(self.values)

    def _sizes_equal_to(self, number: int) -> list[Term]:
        """Return the other arguments' sizes, and counts of elements, that are `number`."""
        space = self._space
        found = [space.term(it.name) for it in space.sizes if it.owner != self._key]
        tensors = (it for at, it in enumerate(space.layouts) if at != self._key)
        found += [product(map(space.term, it.shape[:2])) for it in tensors if len(it.shape) > 1]
        return [it for it in dict.fromkeys(found) if space.example[it] == number]

    def offsets(self) -> Iterator[Assumption]:
        values, key = self.values, self._key
        if values is None or not self._is_row or values[0] or (values[:-1] > values[1:]).any():
            return
        for length in self._sizes_equal_to(int(values[-1])):
            statements = (
                Statement(("==", ("item", key, 0), 0), None),
                Statement(("==", ("item", key, ("-", self._count, 1)), length), None),
                Statement(("and", ("<=", 0, self._item), ("<=", self._item, length)), None),
                self._pairs(("<=", self._item, self._later)),
            )
            words = f"start at 0, never decrease and end at {wording.of(length)}"
            yield Assumption(words, self.name, statements, is_upper_bound=True)

    def lower_bound(self, least: int = 0) -> Iterator[Assumption]:
        """A lone negative value, like the -100 of an ignored label, is an exception to it."""
        lowest, second = int(self._sorted[0]), int(self._sorted[:2][-1])
        if lowest < 0 and second >= least:
            either = ("or", (">=", self._item, least), ("==", self._item, lowest))
            yield self._each(f"are at least {least} (or else {lowest})", either)
        elif lowest >= least or not least:
            low = min(lowest, least)
            yield self._each(f"are at least {low}", (">=", self._item, low))

    def upper_bounds(self, sizes: Sequence[Term]) -> Iterator[Assumption]:
        """Yield the loosest first. A lone larger value may be padding, which a mask leaves out."""
        highest, value = int(self._sorted[-1]), self._space.example.__getitem__
        highs = dict.fromkeys(high for size in sizes for high in (size, size - 1))
        highest = highest if self.values is not None else 1  # Or all its values might have to be 0.
        for high in sorted(highs, key=value, reverse=True):
            inside: Expression = ("<=", self._item, high)
            words = f"are {wording.upper(high)}"
            if value(high) >= highest:
                yield self._each(words, inside, is_upper=True)
            elif high + 1 in sizes and len(self._sorted) > 1 and value(high) >= self._sorted[-2]:
                padding = next(iter(self._sizes_equal_to(highest)), term(highest))
                either = ("or", inside, ("==", self._item, padding))
                yield self._each(f"{words} (or else {wording.of(padding)})", either)

    def far_from_overflow(self) -> Iterator[Assumption]:
        if self._sorted[-1] < _FAR_FROM_OVERFLOW:
            yield self._each("are below 2**30", ("<", self._item, _FAR_FROM_OVERFLOW))

    def distinct(self) -> Iterator[Assumption]:
        """Padding may repeat: a negative value, or a largest one that equals a size."""
        if self.values is None:
            return
        unique, counts = np.unique(self.values, return_counts=True)
        repeated, differ = unique[counts > 1].tolist(), ("!=", self._item, self._later)
        if not repeated:
            yield Assumption("all differ", self.name, (self._pairs(differ),))
        elif len(repeated) == 1 and (repeated[0] < 0 or repeated[0] == unique[-1]):
            paddings = [term(repeated[0])] if repeated[0] < 0 else self._sizes_equal_to(repeated[0])
            for padding in paddings:
                statement = self._pairs(("or", differ, ("==", self._item, padding)))
                yield Assumption(
                    f"all differ, but for {wording.of(padding)}", self.name, (statement,)
                )

    def order(self, lengths: Sequence[Term]) -> Iterator[Assumption]:
        """Yield that the values ascend, and by steps that are at most each of `lengths`."""
        if self.values is None or not self._is_row or (self.values[:-1] > self.values[1:]).any():
            return
        yield Assumption(
            "never decrease", self.name, (self._pairs(("<=", self._item, self._later)),)
        )
        if not any(self.offsets()):
            return
        steps, count = np.diff(self.values), ("-", self._count, 1)
        step = ("-", ("item", self._key, ("+", AT, 1)), self._item)
        for length in lengths:
            if self._space.example[length] >= steps.max():
                words = f"rise by at most {wording.of(length)} at a time"
                yield Assumption(words, self.name, (Statement(("<=", step, length), count),))
        if steps.min() > 0:
            yield Assumption("always rise", self.name, (Statement((">", step, 0), count),))

    def alignment(self) -> Iterator[Assumption]:
        bits = int(np.bitwise_or.reduce(self._sorted))
        if (unit := bits & -bits) >= _LEAST_ALIGNMENT and len(self._sorted) != 2:
            yield self._each(f"are multiples of {unit}", ("==", ("%", self._item, unit), 0))

    def same_values(self) -> Assumption | None:
        """The last resort, for a contract between tensors that we cannot put into words."""
        if self.values is None or self.values.size > _MAX_LISTED:
            return None
        assert isinstance(self._key, int)
        example, layout = self._space.inputs[self._key], self._space.layouts[self._key]
        places = np.tensordot(example.strides, np.indices(example.shape), 1).astype(np.int64)
        pairs = zip(places.ravel().tolist(), self.values.ravel().tolist(), strict=True)
        listed = (("or", ("!=", AT, at), ("==", self._item, value)) for at, value in pairs)
        low, high = int(self._sorted[0]), int(self._sorted[-1])
        sizes = [*layout.shape, *layout.strides]
        statements = (
            *(Statement(("==", it, self._space.at_examples(it)), None) for it in sizes),
            Statement(("and", ("<=", low, self._item), ("<=", self._item, high), *listed), None),
        )
        return Assumption("are those of the example", self.name, statements)


def indexed_axes(
    space: ShapeSpace, case: KernelCase, vc: VerificationCondition, key: Key
) -> list[int]:
    """Return the axes of the accessed view along which the values of a tensor move the address."""
    view, found = vc.view, set()
    if view is None or vc.offset_bytes is None:
        return []
    usual = list(map(space.at_examples, case.traced.view(view.name).strides))
    steps = {axis: it * view.item_bytes for axis, it in enumerate(view.strides) if it != ZERO}
    for monomial, factor in vc.offset_bytes.parts.items():
        part = Term({monomial: factor})
        fitting = [axis for axis, step in steps.items() if part.split(step)[1] == ZERO]
        if fitting and key in _outermost_keys(case, part):
            found.add(max(fitting, key=lambda axis: (usual[axis], -axis)))
    return sorted(found)


def _outermost_keys(case: KernelCase, value: Term) -> set[Key]:
    """Name the tensors whose values make up `value`, but not those that only say where to load."""
    found: set[Key] = set()
    for atom in itertools.chain(*value.parts):
        if atom.kind == "apply":
            found |= {
                key_of(case, view)
                for view, it in contents.reads([term(atom)]).items()
                if atom in it
            }
        else:
            operands = atom.operands[1:] if atom.kind == "choice" else atom.operands
            found = found.union(*(_outermost_keys(case, each) for each in operands))
    return found


def capacities(
    space: ShapeSpace, case: KernelCase, vc: VerificationCondition, key: Key, at: Model
) -> list[Term]:
    """Return how many things of each kind the accessed view holds, for an index to count.

    A cache holds pages and slots. A table of pages holds its width times the page's size. A
    flat buffer holds its length divided by a block's.
    """
    if vc.view is None or vc.kind != "out-of-bounds":
        views = (case.traced.view(it.name) for it in vc.execution.views)
        shapes = [list(map(space.term, view.shape)) for view in views]
        return _plain([it for shape in shapes for it in (product(shape), *shape)])
    view = case.traced.view(vc.view.name)
    shape, axes = list(map(space.term, view.shape)), indexed_axes(space, case, vc, key)
    ends = axes or range(len(shape))
    found = [product(shape[first : last + 1]) for last in ends for first in range(last + 1)]
    found.append(product(shape[axis] for axis in axes) if axes else product(shape))
    slabs, rest = space.term(view.storage_bytes).split(product(shape) * view.item_bytes)
    found += [slabs] if rest == ZERO and slabs != ONE else []  # It may be the first of a stack.
    numbers = told(space, case)
    divisions = (it for it in atoms([vc.offset_bytes or ZERO]) if it.kind == "quotient")
    of_indexes = (it for it in divisions if not axes or contents.reads(it.operands))
    for divisor in dict.fromkeys(it.operands[1] for it in of_indexes):
        named = [it for it in numbers if at[it] == at[divisor] and it.value is None]
        found += [shape[axis] * it for axis in ends for it in named or [divisor]]
    blocks = [it for it in (*numbers, *_block_sizes(case, vc, key)) if it.high > 1]
    found += [quotient(shape[axis], it) for axis in ends for it in blocks if it != shape[axis]]
    if len(shape) == 1:  # An index may start a window, or pick a pair of offsets.
        found += [shape[0] - it + 1 for it in numbers if it.value is None and it != shape[0]]
        found += [shape[0] - 1] * ("int" in view.dtype)
    return _plain(found)


def _block_sizes(case: KernelCase, vc: VerificationCondition, key: Key) -> Iterator[Term]:
    """Yield the numbers of elements by which one more of an index moves the address."""
    assert vc.view is not None
    for monomial, factor in vc.offset_bytes.parts.items() if vc.offset_bytes else ():
        step = term(factor // vc.view.item_bytes)
        if step not in vc.view.strides and key in _outermost_keys(case, Term({monomial: 1})):
            yield step


def told(space: ShapeSpace, case: KernelCase) -> list[Term]:
    """Return the integers and constants of a launch, as they come from the sizes."""
    scalars = (it for it in case.traced.arguments if isinstance(it, int | str | tuple))
    return _plain(list(map(space.term, scalars)))


def _plain(terms: list[Term]) -> list[Term]:
    def is_of_sizes(value: Term) -> bool:
        variables = (it for it in atoms([value]) if it.kind in ("variable", "apply"))
        return all(isinstance(it.label, str) for it in variables) and not depends_on_reads([value])

    return list(filter(is_of_sizes, dict.fromkeys(terms)))
