"""What is known, or assumed, of the integers in a tensor that addresses depend on."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.prover.algebra import all_of, any_of, at_most, differ, equal, negate, within
from tilewright.prover.rules.memory import LoadedFrom
from tilewright.prover.symbolic_launch import SymbolicTensor
from tilewright.prover.terms import ONE, Atom, Term, atoms, term


@dataclass(frozen=True, slots=True, kw_only=True)
class ValueSummary:
    """The range and order of a tensor's integers.

    Each is at least `low` and at most all of `highs`, or else it is `sentinel`: a lone negative
    value, like the -100 of an ignored label.
    """

    low: int
    highs: tuple[Term, ...]
    sentinel: int | None = None
    ascending: bool = False
    distinct: bool = False

    def allows(self, other: "ValueSummary") -> bool:
        """Whether `other` implies this summary. The bounds of both must be constants."""
        return (
            self.low <= other.low
            and other.highs[0].low <= self.highs[0].low
            and other.sentinel in (None, self.sentinel)
            and other.ascending >= self.ascending
            and other.distinct >= self.distinct
        )


def summary(values: NDArray[Any], *, ordered: bool) -> ValueSummary | None:
    """Summarize real integers. Checking their order costs more, and only races need it."""
    if not values.size:
        return None
    low, high, sentinel = int(values.min()), int(values.max()), None
    if low < 0 <= high and (rest := int(values.min(where=values != low, initial=high))) >= 0:
        low, sentinel = rest, low
    is_row = ordered and values.ndim == 1 and values.size > 1
    return ValueSummary(
        low=low,
        highs=(term(high),),
        sentinel=sentinel,
        ascending=is_row and bool((values[:-1] <= values[1:]).all()),
        distinct=is_row and len(np.unique(values)) == values.size,
    )


def reads(terms: Iterable[Term]) -> dict[SymbolicTensor, list[Atom]]:
    """Return the integers loaded in `terms`, by their tensor."""
    found: dict[SymbolicTensor, list[Atom]] = {}
    for atom in atoms(terms):
        if isinstance(atom.label, LoadedFrom):
            found.setdefault(atom.label.view, []).append(atom)
    return found


def conditions(
    terms: Iterable[Term], of: Callable[[SymbolicTensor], ValueSummary | None]
) -> list[Term]:
    """Return what the contents of their tensors say about the integers loaded in `terms`."""
    return [
        condition
        for view, loaded in reads(terms).items()
        if (contents := of(view))
        for condition in _about(view, loaded, contents)
    ]


def _about(view: SymbolicTensor, loaded: list[Atom], contents: ValueSummary) -> Iterator[Term]:
    for value in map(term, loaded):
        usual = all_of([at_most(contents.low, value), *(at_most(value, n) for n in contents.highs)])
        sentinel = [] if contents.sentinel is None else [equal(value, contents.sentinel)]
        yield any_of([usual, *sentinel])
    if view.strides != (ONE,) or not (contents.ascending or contents.distinct):
        return
    for a, b in itertools.permutations(loaded, 2):
        (here,), (there,) = a.operands, b.operands
        unordered = negate(all_of([at_most(0, here), within(there, here + 1, view.shape[0] - 1)]))
        if contents.ascending:
            yield any_of([unordered, at_most(term(a), term(b))])
        if contents.distinct:
            yield any_of([unordered, differ(term(a), term(b))])
