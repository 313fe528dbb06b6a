"""Turns a traced launch into a `SymbolicLaunch` for each kernel that it can compile to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.prover.algebra import (
    Substitution,
    all_of,
    any_of,
    at_most,
    differ,
    equal,
    members,
    within,
)
from tilewright.prover.shapes.space import ShapeSpace
from tilewright.prover.solver import Model, solve
from tilewright.prover.symbolic_launch import SymbolicLaunch, map_numbers
from tilewright.prover.terms import CONDITIONS, ONE, TRUE, Atom, Term, term
from tilewright.prover.tracing.trace import TracedLaunch


def choices(space: ShapeSpace, launch: TracedLaunch) -> list[Term]:
    return [space.term(expression) for _, expression in launch.choices]


def models(
    choices: Sequence[Term], facts: Sequence[Term], first: Model, deadline: float
) -> Iterator[Model]:
    """Yield sizes for each combination of values that `choices` can have."""
    model: Model | None = first
    facts = list(facts)
    while model:
        yield model
        facts.append(any_of(differ(choice, model[choice]) for choice in choices))
        model = solve(facts, deadline)


def specialize(
    space: ShapeSpace, launch: TracedLaunch, facts: Sequence[Term], model: Model
) -> SymbolicLaunch:
    """Return the launch for all sizes that make the same choices as those of `model`."""
    chosen = [(choice, model[choice]) for choice in choices(space, launch)]
    kernel, arguments = launch.specialize([value for _, value in chosen])
    found = SymbolicLaunch(
        kernel=kernel,
        grid=tuple(map(space.term, launch.grid)),
        arguments=tuple(map_numbers(space.term, each) for each in arguments),
        frames=launch.frames,
    )
    known = [*facts, *(at_most(view.elements, space.limit) for view in found.views())]
    known += [at_most(view.storage_bytes, space.limit * view.item_bytes) for view in found.views()]
    known += [_holds(choice, value) for choice, value in chosen]
    return _simplified(replace(found, facts=members("and", all_of(known))))


def _holds(choice: Term, value: int) -> Term:
    atom = choice.atom
    return choice if value and atom and atom.kind in CONDITIONS else equal(choice, value)


def _simplified(found: SymbolicLaunch) -> SymbolicLaunch:
    """Use each equation among the facts to eliminate a variable."""
    kept: list[Term] = []
    while solved := next(filter(None, map(_solved, found.facts)), None):
        atom, value = solved
        change = Substitution({atom: value})
        found = found.rewritten(change)
        kept = [*map(change, kept), _definition(atom, value)]
    return replace(found, facts=tuple(fact for fact in (*found.facts, *kept) if fact != TRUE))


def _solved(fact: Term) -> tuple[Atom, Term] | None:
    atom = fact.atom
    if atom is None or atom.kind != "zero" or (top := atom.operands[0].top()) is None:
        return None
    slope, rest = atom.operands[0].split(term(top))
    if slope not in (ONE, -ONE) or not (top.kind == "variable" or rest.value is not None):
        return None
    return top, -rest * slope


def _definition(atom: Atom, value: Term) -> Term:
    power = value.value
    if atom.kind == "power" and power and power.bit_count() == 1 and power > 0:
        return within(atom.operands[0], power // 2 + 1, power)
    return equal(term(atom), value)
