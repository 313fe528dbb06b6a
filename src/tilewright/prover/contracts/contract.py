"""Tells a fault of the function from an input that no caller may pass.

Each witness is tested against all that the example satisfies. What it breaks is assumed, and the
solver is asked again. If no witness is left, the fewest such assumptions stay, and the proof holds
them. A witness that breaks none is a fault.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.prover.algebra import at_most, less
from tilewright.prover.contracts import indices
from tilewright.prover.contracts.assumption import Assumption
from tilewright.prover.contracts.indices import IndexTensor
from tilewright.prover.contracts.items import Items, Key, items_in, key_of, keys_in, steering_views
from tilewright.prover.contracts.relations import Relations, TieState, divisions, told_in
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.space import ShapeSpace
from tilewright.prover.solver import Model, SolverTimeout, clock, solve
from tilewright.prover.terms import ONE, Term, variable
from tilewright.prover.tracing.trace import AT, LATER, Statement, Trace
from tilewright.prover.verification import VerificationCondition, Witness

_PRUNING_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Breach(Witness):
    """A witness that keeps all of `statements`. With a `doubt`, it may yet be no valid input."""

    case: KernelCase
    statements: tuple[Statement, ...]
    doubt: str | None = None


class Contract:
    """What has been `assumed` so far, beyond what the function and `requires` state.

    Unless `is_examples_call`, a flag has another value, at which the example may not be valid.
    """

    def __init__(
        self,
        space: ShapeSpace,
        example: Trace,
        *,
        is_examples_call: bool = True,
        ties: TieState = "tested",
    ) -> None:
        """`example` is the trace of the example, with no size tied."""
        self.assumed: dict[Assumption, None] = {}
        self._space, self._divisions = space, list(divisions(space, example))
        self._told = told_in(example)
        self._is_examples_call, self._ties = is_examples_call, ties
        self._tensor = functools.cache(functools.partial(IndexTensor, space))
        self._ordered: dict[tuple[object, ...], list[Statement]] = {}

    def conditions(self, case: KernelCase, vc: VerificationCondition) -> list[Term]:
        """Return what the assumptions so far say about an obligation."""
        if not self.assumed:
            return []
        items = Items(self._space, case, vc.conditions)
        return [*items.aliases, *items.instances(self._assumed(items))]

    def breach(
        self, case: KernelCase, vc: VerificationCondition, given: Sequence[Term], deadline: float
    ) -> Breach | None:
        """Look for a fault that nothing explains. `given` has the guards of the case's path."""
        items = Items(self._space, case, vc.conditions)
        stated = self._stated(case, deadline)
        base = [*given, *items.aliases, *items.instances([*stated, *self._assumed(items)])]
        if (witness := vc.witness(base, deadline)) is None:
            return None
        found, doubt = self._candidates(case, vc, items, witness.model)
        candidates = {it: items.instances(it.statements) for it in found if it not in self.assumed}
        added: list[Assumption] = []

        def attempt(chosen: Sequence[Assumption], until: float) -> Witness | None:
            return vc.witness([*base, *(it for each in chosen for it in candidates[each])], until)

        while witness:
            holds, rest = witness.model.__getitem__, (it for it in candidates if it not in added)
            broken = next((it for it in rest if not all(map(holds, candidates[it]))), None)
            if broken is None:
                kept = tuple(it for each in (*self.assumed, *candidates) for it in each.statements)
                statements = (*stated, *kept)
                return Breach(vc, witness.conditions, witness.model, case, statements, doubt)
            added.append(broken)
            witness = attempt(added, deadline)
        for each in added[:-1]:
            with contextlib.suppress(SolverTimeout):
                fewer = [it for it in added if it != each]
                added = (
                    added if attempt(fewer, min(deadline, clock() + _PRUNING_SECONDS)) else fewer
                )
        self.assumed |= dict.fromkeys(added)
        return None

    def stated_conditions(
        self, case: KernelCase, vc: VerificationCondition, deadline: float
    ) -> list[Term]:
        items = Items(self._space, case, vc.conditions)
        return [*items.aliases, *items.instances(self._stated(case, deadline))]

    def _stated(self, case: KernelCase, deadline: float) -> tuple[Statement, ...]:
        """Return what the path's checks say of the inputs that no kernel has written to."""
        found: list[Statement] = []
        for each in case.trace.statements:
            if not keys_in([each]) & case.written_before:
                if (key := (each, case.trace.guards)) not in self._ordered:
                    self._ordered[key] = self._with_order(case, each, deadline)
                found += self._ordered[key]
        return tuple(found)

    def _with_order(
        self, case: KernelCase, statement: Statement, deadline: float
    ) -> list[Statement]:
        """If a statement orders each item and the next, add that it orders any two."""
        key, *others = keys_in([statement])
        if others or not isinstance(key, int) or statement.count is None or statement.pairs:
            return [statement]
        space, count = self._space, self._space.extent(key)
        if len(items_in(statement)) == 1:
            is_whole = space.term(statement.count) == space.term(count)
            is_whole &= items_in(statement)[0][1] == AT
            return [replace(statement, count=None) if is_whole else statement]
        at, items = variable(0, space.limit), Items(space, case, ())
        step = items.item(key, at + 1) - items.item(key, at)
        given = [*map(space.term, case.trace.guards), less(at + 1, space.term(count))]
        given += items.instances([statement], {key: [at, at + ONE]})
        rise, distance = ("-", ("item", key, LATER), ("item", key, AT)), ("-", LATER, AT)
        for least, bound in ((1, distance), (0, 0)):
            if not solve([*given, at_most(step, least - 1)], deadline):
                return [statement, Statement((">=", rise, bound), count, pairs=True)]
        return [statement]

    def _assumed(self, items: Items) -> list[Statement]:
        every = (it for each in self.assumed for it in each.statements)
        return [it for it in every if keys_in([it]) <= items.loaded.keys()]

    def _candidates(
        self, case: KernelCase, vc: VerificationCondition, items: Items, at: Model
    ) -> tuple[list[Assumption], str | None]:
        """Return what the example satisfies, the likeliest contract first, and any doubt left."""
        space, trace = self._space, case.trace
        required = keys_in(it for it in trace.statements if it.is_required)
        required = set() if trace.requires_is_vague else required
        keys = [key for key in reversed(items.loaded) if key not in required]
        shape = case.traced.view(vc.view.name).shape if vc.view else ()
        indexed = [
            shape[axis]
            for key in items.loaded
            for axis in indices.indexed_axes(space, case, vc, key)
        ]
        relations = Relations(space, case, vc, indexed, self._ties, self._told)
        found = [it for key in keys for it in self._about(case, vc, key, at)]
        found += [*self._divisions, *relations.likely()]
        for key, example in enumerate(space.inputs):
            if example.is_signed_tensor and key not in required and key not in case.written_before:
                found += self._tensor(key).offsets()
        found += [it for key in keys for it in self._less_likely(case, vc, key)]
        found += relations.no_tighter()

        doubt = None
        inputs = [self._tensor(key) for key in keys if isinstance(key, int)]
        bounded = {it.tensor for it in found if it.is_upper_bound}
        is_plain = indexed and all(tensor.name in bounded for tensor in inputs)
        is_unexplained = vc.kind == "out-of-bounds" and not is_plain
        if vc.has_unknowns:  # They may come of any index.
            steering = dict.fromkeys(key_of(case, it) for it in steering_views(vc.execution))
            inputs = [
                self._tensor(it) for it in steering if isinstance(it, int) and it not in required
            ]
        if inputs and (len(items.loaded) > 1 or is_unexplained or vc.has_unknowns):
            same = [tensor.same_values() for tensor in inputs]
            found += [*filter(None, same), *relations.no_smaller()]
            doubt = None if all(same) else _values_of(inputs)
        if inputs and vc.kind == "race":
            is_shown = self._is_examples_call and all(it.values is not None for it in inputs)
            doubt = doubt if is_shown else _values_of(inputs)
        if relations.loose and not self._is_examples_call:
            doubt = f"{relations.loose[0].name} may have to be larger then"
        return list(dict.fromkeys(found)), doubt

    def _about(
        self, case: KernelCase, vc: VerificationCondition, key: Key, at: Model
    ) -> Iterator[Assumption]:
        tensor = self._tensor(key)
        yield from tensor.offsets()
        yield from tensor.lower_bound()
        if vc.kind == "race":
            yield from tensor.distinct()
            yield from tensor.order(())
        is_bounded = any(it.is_upper_bound and it.tensor == tensor.name for it in self.assumed)
        if vc.kind == "out-of-bounds" or not is_bounded:
            yield from tensor.far_from_overflow() if vc.kind in ("wrap", "index-overflow") else ()
            yield from tensor.upper_bounds(indices.capacities(self._space, case, vc, key, at))

    def _less_likely(
        self, case: KernelCase, vc: VerificationCondition, key: Key
    ) -> Iterator[Assumption]:
        tensor = self._tensor(key)
        shape = case.traced.view(vc.view.name).shape if vc.view else ()
        lengths = [*map(self._space.term, shape), *indices.told(self._space, case)]
        yield from tensor.order([it for it in dict.fromkeys(lengths) if it.value != 1])
        yield from tensor.lower_bound(1)
        yield from tensor.alignment()
        yield from tensor.distinct()


def _values_of(tensors: Sequence[IndexTensor]) -> str:
    listed = ", ".join(tensor.name for tensor in tensors)
    return f"that depends on which values of {listed} are valid: state them with `requires`"
