"""Loops. The body is executed once, at an unknown iteration, so the trip count costs nothing.

A loop-carried value that grows by the same amount in each iteration has a closed form. A dry run
of the body, with a placeholder for the value, finds it. Any other loop-carried value is unknown.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from tilewright import ir
from tilewright.prover.algebra import (
    Substitution,
    all_of,
    any_of,
    at_most,
    equal,
    less,
    maximum,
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
    uniform,
)
from tilewright.prover.terms import ZERO, Atom, Term, atoms, fresh_copy, variable

_Body = Callable[[Scope, Sequence[Tile]], Sequence[Tile]]
_MAX_ITERATIONS = 2**63


class _Carried:
    """The values that a loop carries, as functions of the number of iterations done."""

    def __init__(
        self, scope: Scope, op: ir.Op, initial: Sequence[Tile], body: _Body, max_iterations: int
    ) -> None:
        self._frames = op.frames
        self._kinds = [value.type for value in (op.init_args if op.name == "scf.for" else op.inits)]
        self._initial, self._body, self._max_iterations = initial, body, max_iterations
        self._dry_run = scope.inner(dry_run=True)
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
        mixes_carried = any(overflow.frames == self._frames for overflow in overflows)
        keeps_origin = new.origin == first.origin and not mixes_carried
        origin = first.origin and (first.origin if keeps_origin else UNKNOWN_ORIGIN)
        maybe = (replace(overflow, condition=variable(0, 1, scope)) for overflow in overflows)
        return Element(scope.unknown(kind), (*first.overflows, *maybe), origin)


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
