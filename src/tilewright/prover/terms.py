"""Integer terms in a normal form: polynomials over atoms, each with a known interval.

A condition is a term that is 0 or 1. Atoms are interned, so terms compare quickly.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from weakref import WeakValueDictionary

CONDITIONS = frozenset({"nonnegative", "zero", "nonzero", "and", "or"})
_MAX_MONOMIALS = 4096
_numbers = itertools.count()
_by_number = attrgetter("number")


class Undecidable(Exception):
    """The prover has no rule for something. The message says what, in a user's words."""


@dataclass(eq=False, repr=False)
class Atom:
    """A factor that is not a polynomial: a variable, a quotient, a choice, a comparison, ...

    `label` names a variable's owner or an uninterpreted function. `rank` orders elimination: an
    atom ranks above its operands, and a later variable above an earlier one.
    """

    kind: str
    operands: tuple["Term", ...]
    label: Hashable
    low: int
    high: int
    rank: tuple[int, int, int]
    number: int


Monomial = tuple[Atom, ...]


class Term:
    """A sum of products of atoms. Its value is always between `low` and `high`."""

    __slots__ = ("_hash", "high", "low", "parts")

    def __init__(self, parts: Mapping[Monomial, int]) -> None:
        self.parts = parts
        self._hash: int | None = None
        self.low = self.high = 0
        for monomial, factor in parts.items():
            low = high = factor
            for atom in monomial:
                ends = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high = min(ends), max(ends)
            self.low += low
            self.high += high

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.parts.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.parts == other.parts

    def __add__(self, other: "Term | int") -> "Term":
        return _collect(self.parts, term(other).parts.items())

    def __sub__(self, other: "Term | int") -> "Term":
        return _collect(self.parts, ((key, -factor) for key, factor in term(other).parts.items()))

    def __neg__(self) -> "Term":
        return self * -1

    def __mul__(self, other: "Term | int") -> "Term":
        if isinstance(other, int):
            return Term({key: factor * other for key, factor in self.parts.items() if other})
        if len(self.parts) * len(other.parts) > _MAX_MONOMIALS:
            raise Undecidable("its index arithmetic is too long to expand")
        pairs = itertools.product(self.parts.items(), other.parts.items())
        return _collect({}, ((_times(a, b), m * n) for (a, m), (b, n) in pairs))

    @property
    def value(self) -> int | None:
        """The term's value, if it has only one."""
        return self.low if self.low == self.high else None

    @property
    def atom(self) -> Atom | None:
        """The atom that this term is, if it is nothing more."""
        if len(self.parts) != 1:
            return None
        ((monomial, factor),) = self.parts.items()
        return monomial[0] if factor == 1 and len(monomial) == 1 else None

    def top(self) -> Atom | None:
        """Return the factor of the highest rank."""
        return max(itertools.chain(*self.parts), key=attrgetter("rank"), default=None)

    def split(self, divisor: "Term") -> tuple["Term", "Term"]:
        """Return `whole` and `rest` with `self == whole * divisor + rest`, by monomials."""
        if len(divisor.parts) != 1:
            return ZERO, self
        ((atoms, scale),) = divisor.parts.items()
        whole, rest = {}, {}
        for monomial, factor in self.parts.items():
            others = _without(monomial, atoms) if factor % scale == 0 else None
            if others is None:
                rest[monomial] = factor
            else:
                whole[others] = factor // scale
        return Term(whole), Term(rest)


def _times(left: Monomial, right: Monomial) -> Monomial:
    return tuple(sorted(left + right, key=_by_number)) if left and right else left + right


def _without(monomial: Monomial, atoms: Monomial) -> Monomial | None:
    others = list(monomial)
    for atom in atoms:
        if atom not in others:
            return None
        others.remove(atom)
    return tuple(others)


def _collect(start: Mapping[Monomial, int], more: Iterable[tuple[Monomial, int]]) -> Term:
    parts = dict(start)
    for monomial, factor in more:
        if total := parts.get(monomial, 0) + factor:
            parts[monomial] = total
        else:
            del parts[monomial]
    return Term(parts)


def term(value: "Term | Atom | int") -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, Atom):
        return Term({(value,): 1})
    return Term({(): int(value)} if value else {})


ZERO = FALSE = term(0)
ONE = TRUE = term(1)
_interned: WeakValueDictionary[Hashable, Atom] = WeakValueDictionary()


def variable(low: int, high: int, label: Hashable = None) -> Term:
    """Return a new variable. It is a constant if its range leaves no choice."""
    if low == high:
        return term(low)
    number = next(_numbers)
    return term(Atom("variable", (), label, low, high, (number, 0, number), number))


def fresh_copy(original: Atom) -> Term:
    """Return a new variable with the range and the rank of `original`."""
    number = next(_numbers)
    rank = (original.rank[0], 0, number)
    return term(Atom("variable", (), original.label, original.low, original.high, rank, number))


def compound(
    kind: str, operands: tuple[Term, ...], low: int, high: int, label: Hashable = None
) -> Term:
    """Return the interned atom with these parts. Kind `apply` calls the function `label`."""
    if low == high:
        return term(low)
    key = (kind, operands, label, low, high)
    atom = _interned.get(key)
    if atom is None:
        ranks = (top.rank for operand in operands if (top := operand.top()))
        level, depth, _ = max(ranks, default=(-1, 0, 0))
        number = next(_numbers)
        atom = Atom(kind, operands, label, low, high, (level, depth + 1, number), number)
        _interned[key] = atom
    return term(atom)


def atoms(terms: Iterable[Term]) -> Iterator[Atom]:
    """Yield every atom in `terms` once, each after those that it is made of."""
    seen: set[Atom] = set()

    def visit(inside: Iterable[Term]) -> Iterator[Atom]:
        for each in inside:
            for atom in itertools.chain(*each.parts):
                if atom not in seen:
                    seen.add(atom)
                    yield from visit(atom.operands)
                    yield atom

    return visit(terms)


def product(factors: Iterable[Term]) -> Term:
    return math.prod(factors, start=ONE)


def total(addends: Iterable[Term]) -> Term:
    return _collect({}, (part for addend in addends for part in addend.parts.items()))
