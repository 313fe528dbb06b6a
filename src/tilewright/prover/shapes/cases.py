"""Turns a traced launch into a `SymbolicLaunch` for each kernel that it can compile to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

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
from tilewright.prover.symbolic_launch import SymbolicLaunch, map_numbers, views_in
from tilewright.prover.terms import CONDITIONS, ONE, TRUE, Atom, Term, term
from tilewright.prover.tracing.trace import Trace, TracedLaunch


@dataclass(slots=True)
class KernelCase:
    """One kernel of the launch numbered `launch` in a trace, with the sizes that lead to it.

    PyTorch tests many sizes for being 1, which multiplies the paths and seldom matters. Such
    `unit_guards` are left out of the facts, as are those on numbers read from tensors. Unless the
    proof sets `needs_unit_guards`, the case also covers the paths that differ only in them.
    Earlier launches may have changed the inputs in `written_before`.
    """

    symbolic: SymbolicLaunch
    trace: Trace
    launch: int
    unit_guards: tuple[Term, ...] = ()
    written_before: frozenset[int] = frozenset()
    needs_unit_guards: bool = False

    @property
    def traced(self) -> TracedLaunch:
        return self.trace.launches[self.launch]


def written_inputs(symbolic: SymbolicLaunch) -> set[int]:
    """Return the inputs that a launch may write to."""
    writes = symbolic.kernel.effects.writes
    chosen = [it for at, it in enumerate(symbolic.arguments) if at in writes.parameters]
    views = symbolic.views() if writes.other_memory else views_in(chosen)
    return {view.input for view in views if view.input is not None}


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
        arguments=tuple(
            None if isinstance(each, float) else map_numbers(space.term, each) for each in arguments
        ),
        floats=tuple(each for each in arguments if isinstance(each, float)),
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
