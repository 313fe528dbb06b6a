"""Loops. The body is executed once, at an unknown iteration, so the trip count costs nothing.

A loop-carried value that grows by the same amount in each iteration has a closed form. A dry run
of the body, with a placeholder for the value, finds it. The scalars of a `while` loop that only
rise or only fall, like the ends of a binary search, keep that bound. Any other value is unknown.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from tilewright import ir
from tilewright.prover.algebra import (
    Substitution,
    all_of,
    any_of,
    at_most,
    choose,
    equal,
    less,
    maximum,
    minimum,
    negate,
    quotient,
)
from tilewright.prover.rules.control import run_region
from tilewright.prover.rules.values import (
    UNKNOWN_ORIGIN,
    Element,
    Index,
    Overflow,
    Rule,
    Scope,
    Tile,
    indirect,
    limits,
    only_if,
    overflows_of,
    uniform,
)
from tilewright.prover.solver import SolverTimeout, clock, solve
from tilewright.prover.terms import TRUE, ZERO, Atom, Term, atoms, fresh_copy, variable

_Body = Callable[[Scope, Sequence[Tile]], Sequence[Tile]]
_MAX_ITERATIONS = 2**63
_DIRECTION_SECONDS = 0.25


class _Carried:
    """The values that a loop carries, as functions of the number of iterations done."""

    def __init__(
        self, scope: Scope, op: ir.Op, initial: Sequence[Tile], body: _Body, max_iterations: int
    ) -> None:
        self._frames = op.frames
        self._kinds = [value.type for value in (op.init_args if op.name == "scf.for" else op.inits)]
        self._initial, self._body, self._max_iterations = initial, body, max_iterations
        self._dry_run = scope.inner(dry_run=True)
        self.goes_on: Term | None = None
        """The dry run of a `while` loop sets this to its test."""
        self._placeholders = list(map(self._placeholder, initial, self._kinds))

    def after(self, iterations: Term, scope: Scope) -> list[Tile]:
        def tile(position: int) -> Tile:
            return Tile(lambda index: self._element(position, index, iterations, scope))

        return [tile(position) for position in range(len(self._initial))]

    def _placeholder(self, initial: Tile, kind: ir.Type) -> Tile:
        """A dummy overflow condition taints all that the placeholder flows into, even `x - x`."""

        def at(index: Index) -> Element:
            taint = Overflow(self._frames, variable(0, 1, self._dry_run), direct=False)
            return Element(self._dry_run.unknown(kind), (taint,), initial.at(index).origin)

        return Tile(at)

    @cached_property
    def _yielded(self) -> Sequence[Tile]:
        return self._body(self._dry_run, self._placeholders)

    def _varies(self, atom: Atom) -> bool:
        return self._dry_run.encloses(atom.label)

    def _element(self, position: int, index: Index, iterations: Term, scope: Scope) -> Element:
        kind = self._kinds[position]
        if kind.is_float:
            return Element(scope.unknown(kind))
        first, old = self._initial[position].at(index), self._placeholders[position].at(index)
        new = self._yielded[position].at(index)
        step = new.value - old.value
        overflows = [each for each in new.overflows if each not in old.overflows]
        if new.origin == first.origin and not any(map(self._varies, atoms([step]))):
            earlier = variable(0, self._max_iterations, scope)

            def at_earlier(atom: Atom) -> Term | None:
                if atom is old.value.atom:
                    return first.value + earlier * step
                return fresh_copy(atom) if self._varies(atom) else None

            then = Substitution(at_earlier)
            past = (replace(overflow, condition=then(overflow.condition)) for overflow in overflows)
            wrapped = first.overflows + only_if(less(earlier, iterations), past)
            return Element(first.value + iterations * step, wrapped, first.origin)
        if bounded := self._bounded(position, scope):
            return bounded
        mixes_carried = any(overflow.frames == self._frames for overflow in overflows)
        keeps_origin = new.origin == first.origin and not mixes_carried
        origin = first.origin and (first.origin if keeps_origin else UNKNOWN_ORIGIN)
        maybe = (replace(overflow, condition=variable(0, 1, scope)) for overflow in overflows)
        return Element(scope.unknown(kind), (*first.overflows, *maybe), origin)

    @cached_property
    def _directions(self) -> dict[int, int]:
        """Give 1 for each scalar that never falls, and -1 for each that never rises."""
        found: dict[int, int] = {}
        for at, kind in enumerate(self._kinds if self.goes_on else ()):
            if self.goes_on and kind.is_integer and not kind.shape:
                step = self._yielded[at].at().value - self._placeholders[at].at().value
                for sign in (1, -1):
                    with suppress(SolverTimeout):
                        backwards = [self.goes_on, less(step * sign, 0)]
                        if not solve(backwards, clock() + _DIRECTION_SECONDS):
                            found[at] = sign
        return found

    def _bounded(self, position: int, scope: Scope) -> Element | None:
        """Such a scalar has its first value, or one that some iteration has given it."""
        if position not in self._directions or self.goes_on is None:
            return None
        first, old, new = (
            {at: tiles[at].at() for at in self._directions}
            for tiles in (self._initial, self._placeholders, self._yielded)
        )
        taints = {each.condition.atom for each in overflows_of(*old.values())}
        found = overflows_of(*new.values())
        overflows = [each for each in found if taints.isdisjoint(atoms([each.condition]))]
        if any(each.frames == self._frames for each in overflows):
            return None  # It depends on another carried value, which may have overflowed.

        def some_iteration() -> Substitution:
            state = {
                old[at].value.atom: (maximum if sign > 0 else minimum)(
                    scope.unknown(self._kinds[at]), first[at].value
                )
                for at, sign in self._directions.items()
            }
            return Substitution(
                lambda atom: state.get(atom) or (fresh_copy(atom) if self._varies(atom) else None)
            )

        changes, value = TRUE, new[position].value
        if (
            (atom := value.atom)
            and atom.kind == "choice"
            and old[position].value in atom.operands[1:]
        ):
            holds, then, otherwise = atom.operands
            changes, value = (
                (negate(holds), otherwise) if then == old[position].value else (holds, then)
            )
        last, wrapping = some_iteration(), some_iteration()
        is_changed = all_of([variable(0, 1, scope), last(self.goes_on), last(changes)])
        past = (replace(each, condition=wrapping(each.condition)) for each in overflows)
        wrapped = overflows_of(*first.values()) + only_if(wrapping(self.goes_on), past)
        return Element(choose(is_changed, last(value), first[position].value), wrapped)


def _for(scope: Scope, op: ir.Op, lb: Tile, ub: Tile, by: Tile, *init_args: Tile) -> Sequence[Tile]:
    start, stop, step = map(scope.branch_on, (lb, ub, by))
    frames, highest = op.frames, limits(op.lb.type)[1]
    unmodelled = [less(step, 1)]
    if op.attributes.get("unsignedCmp"):
        unmodelled += [less(start, 0), less(stop, 0)]
    scope.must_not_overflow([Overflow(frames, any_of(unmodelled), direct=False)])
    trips = maximum(quotient(stop - start + step - 1, step), ZERO)
    last_iteration = max((stop - start - 1).high // max(step.low, 1), 0)

    def run(outer: Scope, carried: Callable[[Term, Scope], Sequence[Tile]]) -> Sequence[Tile]:
        iteration = variable(0, last_iteration, outer)
        counter = start + iteration * step
        inside = outer.inner(less(counter, stop), at_most(1, step))
        inside.must_not_overflow([Overflow(frames, less(highest, counter + step), direct=False)])
        return run_region(inside, op.body, [uniform(Element(counter)), *carried(iteration, inside)])

    def dry_run(outer: Scope, placeholders: Sequence[Tile]) -> Sequence[Tile]:
        return run(outer, lambda *_: placeholders)

    carried = _Carried(scope, op, init_args, dry_run, last_iteration)
    run(scope.inner(), carried.after)
    return carried.after(trips, scope)


def _while(scope: Scope, op: ir.Op, *initial: Tile) -> Sequence[Tile]:
    (before,), after = op.before, op.after

    def test(outer: Scope, values: Sequence[Tile]) -> tuple[Element, list[Tile]]:
        condition, *passed = outer.run(before, values)
        return condition.at(), passed

    def dry_run(outer: Scope, placeholders: Sequence[Tile]) -> Sequence[Tile]:
        condition, passed = test(outer, placeholders)
        carried.goes_on = condition.value
        return run_region(outer.inner(condition.value), after, passed)

    carried = _Carried(scope, op, initial, dry_run, _MAX_ITERATIONS)

    def any_iteration() -> tuple[Term, Term]:
        """Return an iteration, and what holds if it is reached: the test before it passed."""
        iteration = variable(0, _MAX_ITERATIONS, scope)
        previous = variable(0, _MAX_ITERATIONS, scope)
        inner = scope.inner(dry_run=True)
        passed, _ = test(inner, carried.after(previous, inner))
        follows = all_of([equal(iteration, previous + 1), passed.value])
        return iteration, any_of([equal(iteration, 0), follows])

    iteration, reached = any_iteration()
    here = scope.inner(reached)
    condition, passed = test(here, carried.after(iteration, here))
    here.must_not_overflow(indirect(condition.overflows))
    run_region(here.inner(condition.value), after, passed)

    iteration, reached = any_iteration()
    end = scope.inner(dry_run=True)
    condition, results = test(end, carried.after(iteration, end))
    scope.facts = scope.facts.assuming(reached, negate(condition.value))
    return results


RULES: dict[str, Rule] = {"scf.for": _for, "scf.while": _while}
