"""Whether two programs can touch one byte.

Equal addresses give one nonlinear equation. It is delinearized: split, like a number in a mixed
radix, into an equation for each digit. Those are mostly linear.
"""

import functools
import itertools
import math
from collections.abc import Iterator

from tilewright.prover.algebra import Substitution, any_of, differ, equal, within
from tilewright.prover.facts import Facts
from tilewright.prover.rules.values import ElementAccess, Scope, SymbolicExecution
from tilewright.prover.terms import TRUE, ZERO, Atom, Term, Undecidable, atoms, fresh_copy, term
from tilewright.prover.verification import VerificationCondition


def open_conditions(execution: SymbolicExecution) -> Iterator[VerificationCondition]:
    other = Substitution(lambda atom: fresh_copy(atom) if _is_per_program(atom) else None)
    other_ids = tuple(map(other, execution.ids))
    apart = any_of(map(differ, execution.ids, other_ids))
    shared = [access for access in execution.accesses if access.view.storage in execution.written]
    discharged = set()
    for first, second in itertools.combinations_with_replacement(shared, 2) if apart.high else ():
        if first.view.storage != second.view.storage:
            continue
        if not (first.writes or second.writes) or not (first.plain or second.plain):
            continue
        execution.check_deadline()
        key = tuple((_address(a), a.width_bytes, a.facts.conditions) for a in (first, second))
        if key in discharged:
            continue
        facts = first.facts.assuming(*map(other, second.facts.conditions))
        distance = _address(first) - other(_address(second))
        width = first.width_bytes
        whole, rest = distance.split(term(width))
        aligned = width == second.width_bytes and rest == ZERO
        if aligned:
            overlap = [equal(digit, 0) for digit in _digits(whole, facts)]
        else:
            overlap = [within(distance, 1 - width, second.width_bytes - 1)]
        if any(map(facts.exclude, overlap)) or (facts := facts.assuming(*overlap)).exclude(apart):
            discharged.add(key)
            continue
        values_differ = functools.partial(_values_differ, first, second, other) if aligned else None
        frames = (first if first.writes else second).frames
        yield VerificationCondition(
            execution, "race", frames, facts, apart, first.view, other_ids, values_differ
        )


def _is_per_program(atom: Atom) -> bool:
    """Whether each program has its own value of this variable."""
    return isinstance(atom.label, Scope)


def _address(access: ElementAccess) -> Term:
    return access.view.start_bytes + access.offset_bytes


def _values_differ(first: ElementAccess, second: ElementAccess, other: Substitution) -> Term:
    """Two writes of the same value are no race."""
    if first.stored is None or second.stored is None:
        return TRUE
    try:
        return differ(first.stored(), other(second.stored()))
    except (Undecidable, RecursionError):
        return TRUE


def _digits(difference: Term, facts: Facts) -> list[Term]:
    """Return terms that are all zero exactly when `difference` is."""
    common = math.gcd(*difference.parts.values())
    if common > 1:
        difference = difference.split(term(common))[0]
    for radix in _radices(difference):
        high, low = difference.split(radix)
        if facts.nonnegative(radix - 1 - low) and facts.nonnegative(radix - 1 + low):
            return _digits(high, facts) + _digits(low, facts)
    return [difference]


def _radices(difference: Term) -> list[Term]:
    """Return the factors that all programs share in each product, the largest first."""
    found: dict[Term, None] = {}
    for monomial, factor in difference.parts.items():
        shared = tuple(
            atom for atom in monomial if not any(map(_is_per_program, atoms([term(atom)])))
        )
        if shared != monomial:
            found[Term({shared: abs(factor)})] = None
    found.pop(term(1), None)
    return sorted(found, key=lambda radix: -radix.high)
