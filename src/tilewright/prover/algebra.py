"""Builds comparisons, choices and quotients, simplified as far as intervals allow."""

import math
from collections.abc import Callable, Iterable, Mapping

from tilewright.prover.terms import (
    CONDITIONS,
    FALSE,
    TRUE,
    ZERO,
    Atom,
    Term,
    compound,
    product,
    term,
    total,
)


def reduced(value: Term) -> Term:
    """Divide out a common factor, rounding down. The result is nonnegative when `value` is."""
    common = math.gcd(*(factor for monomial, factor in value.parts.items() if monomial))
    if common <= 1:
        return value
    return Term({key: part for key, factor in value.parts.items() if (part := factor // common)})


def nonnegative(value: Term) -> Term:
    if value.low >= 0 or value.high < 0:
        return term(value.low >= 0)
    return compound("nonnegative", (reduced(value),), 0, 1)


def at_most(left: Term | int, right: Term | int) -> Term:
    return nonnegative(term(right) - left)


def less(left: Term | int, right: Term | int) -> Term:
    return nonnegative(term(right) - left - 1)


def within(value: Term, low: Term | int, high: Term | int) -> Term:
    """Whether `low <= value <= high`."""
    return all_of([at_most(low, value), at_most(value, high)])


def equal(left: Term | int, right: Term | int) -> Term:
    difference = term(left) - right
    if difference.value is not None or difference.low > 0 or difference.high < 0:
        return term(difference.value == 0)
    if (atom := difference.atom) and atom.kind in CONDITIONS:
        return negate(difference)
    return compound("zero", (difference,), 0, 1)


def differ(left: Term | int, right: Term | int) -> Term:
    return negate(equal(left, right))


def negate(condition: Term) -> Term:
    atom = condition.atom
    if atom is None or atom.kind not in CONDITIONS:
        return at_most(condition, 0)
    if atom.kind == "nonnegative":
        return less(atom.operands[0], 0)
    if atom.kind in ("and", "or"):
        return (any_of if atom.kind == "and" else all_of)(map(negate, atom.operands))
    return compound("nonzero" if atom.kind == "zero" else "zero", atom.operands, 0, 1)


def members(kind: str, condition: Term) -> tuple[Term, ...]:
    """Return the operands of an `and` or an `or`, or else the condition alone."""
    atom = condition.atom
    return atom.operands if atom and atom.kind == kind else (condition,)


def _connect(kind: str, conditions: Iterable[Term], neutral: Term, decisive: Term) -> Term:
    parts = dict.fromkeys(part for each in conditions for part in members(kind, each))
    parts.pop(neutral, None)
    if decisive in parts:
        return decisive
    return compound(kind, tuple(parts), 0, 1) if len(parts) > 1 else next(iter(parts), neutral)


def all_of(conditions: Iterable[Term]) -> Term:
    return _connect("and", conditions, TRUE, FALSE)


def any_of(conditions: Iterable[Term]) -> Term:
    return _connect("or", conditions, FALSE, TRUE)


def choose(condition: Term, then: Term, otherwise: Term) -> Term:
    if condition.value is not None or then == otherwise:
        return then if condition.value else otherwise
    low, high = min(then.low, otherwise.low), max(then.high, otherwise.high)
    return compound("choice", (condition, then, otherwise), low, high)


def minimum(left: Term, right: Term) -> Term:
    difference = left - right
    if difference.high <= 0 or difference.low >= 0:
        return left if difference.high <= 0 else right
    return compound("minimum", (left, right), min(left.low, right.low), min(left.high, right.high))


def maximum(left: Term, right: Term) -> Term:
    return -minimum(-left, -right)


def quotient(dividend: Term, divisor: Term | int) -> Term:
    """Divide, rounding down. A divisor below 1 counts as 1, so that every term has a value."""
    divisor = term(divisor)
    if divisor.high <= 1:
        return dividend
    whole, rest = dividend.split(divisor) if divisor.low >= 1 else (ZERO, dividend)
    ends = [a // b for a in (rest.low, rest.high) for b in (max(divisor.low, 1), divisor.high)]
    return whole + compound("quotient", (rest, divisor), min(ends), max(ends))


def remainder(dividend: Term, divisor: Term | int) -> Term:
    """Return what `quotient` leaves, which is never negative."""
    divisor = term(divisor)
    if divisor.high <= 1:
        return ZERO
    rest = dividend.split(divisor)[1] if divisor.low >= 1 else dividend
    if divisor.low >= 1 and (times := quotient(rest, divisor).value) is not None:
        return rest - divisor * times
    high = min(divisor.high - 1, rest.high) if rest.low >= 0 else divisor.high - 1
    return compound("remainder", (rest, divisor), 0, high)


def power_of_two_above(value: Term) -> Term:
    """Return the least power of two that is at least `value`, or 0 if `value` is not positive."""
    low, high = (1 << (end - 1).bit_length() if end > 0 else 0 for end in (value.low, value.high))
    return compound("power", (value,), low, high)


def variadic(combine: Callable[[Iterable[Term]], Term]) -> Callable[..., Term]:
    def spread(*parts: Term) -> Term:
        return combine(parts)

    return spread


_BUILDERS: dict[str, Callable[..., Term]] = {
    "nonnegative": nonnegative,
    "zero": lambda value: equal(value, ZERO),
    "nonzero": lambda value: differ(value, ZERO),
    "and": variadic(all_of),
    "or": variadic(any_of),
    "choice": choose,
    "minimum": minimum,
    "quotient": quotient,
    "remainder": remainder,
    "power": power_of_two_above,
}


class Substitution:
    """Replaces atoms throughout terms. `rule` gives None for an atom that it leaves alone."""

    def __init__(self, rule: Callable[[Atom], Term | None] | Mapping[Atom, Term]) -> None:
        self._rule = rule if callable(rule) else rule.get
        self._known: dict[Atom, Term] = {}

    def __call__(self, original: Term) -> Term:
        parts = original.parts.items()
        return total(product(map(self._meaning, monomial)) * factor for monomial, factor in parts)

    def _meaning(self, atom: Atom) -> Term:
        if atom not in self._known:
            replacement = self._rule(atom)
            self._known[atom] = self._rebuild(atom) if replacement is None else replacement
        return self._known[atom]

    def _rebuild(self, atom: Atom) -> Term:
        operands = tuple(map(self, atom.operands))
        if operands == atom.operands:
            return term(atom)
        if atom.kind in _BUILDERS:
            return _BUILDERS[atom.kind](*operands)
        return compound(atom.kind, operands, atom.low, atom.high, atom.label)
