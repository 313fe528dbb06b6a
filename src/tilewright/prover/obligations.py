"""A launch's proof obligations: each that `Facts` cannot discharge is yielded for the solver."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilewright.prover import races
from tilewright.prover.algebra import (
    Substitution,
    all_of,
    at_most,
    equal,
    negate,
    quotient,
    remainder,
    within,
)
from tilewright.prover.facts import Facts
from tilewright.prover.rules.values import ElementAccess, SymbolicExecution
from tilewright.prover.symbolic_launch import SymbolicTensor
from tilewright.prover.terms import ONE, ZERO, Term
from tilewright.prover.verification import Kind, VerificationCondition

_MAX_CHOICES = 2


def open_conditions(execution: SymbolicExecution) -> Iterator[VerificationCondition]:
    yield from out_of_bounds(execution)
    yield from overflows(execution)
    yield from races.open_conditions(execution)


def out_of_bounds(execution: SymbolicExecution) -> Iterator[VerificationCondition]:
    seen = set()
    for access in (case for each in execution.accesses for case in _split(each, _MAX_CHOICES)):
        execution.check_deadline()
        key = access.view, access.offset_bytes, access.width_bytes, access.facts.conditions
        if key in seen:
            continue
        seen.add(key)
        frames, facts, fault = access.frames, access.facts, negate(_inside(access))
        if not facts.exclude(fault):
            vc = VerificationCondition(
                execution, "out-of-bounds", frames, facts, fault, access.view
            )
            yield replace(
                vc, leaves_storage=_leaves_storage(access), offset_bytes=access.offset_bytes
            )
    for frames, facts, fault in execution.gathers:
        if not facts.exclude(fault):
            yield VerificationCondition(execution, "out-of-bounds", frames, facts, fault)


def _leaves_storage(access: ElementAccess) -> Term | None:
    """None if the view is all of its storage, so that leaving one is leaving the other."""
    view = access.view
    is_dense = all(stride == ONE for _, stride in _axes(view, access.facts))
    if is_dense and view.elements * view.item_bytes == view.storage_bytes:
        return None
    last = view.storage_bytes - access.width_bytes
    return negate(within(view.start_bytes + access.offset_bytes, 0, last))


def _split(access: ElementAccess, depth: int) -> Iterator[ElementAccess]:
    """Split on each `tl.where` in the address, so that each case is a sum of strides."""
    factors = itertools.chain(*access.offset_bytes.parts)
    choice = next((atom for atom in factors if atom.kind == "choice"), None)
    if choice is None or not depth:
        yield access
        return
    condition, then, otherwise = choice.operands
    for holds, value in ((condition, then), (negate(condition), otherwise)):
        if not access.facts.exclude(holds):
            offset = Substitution({choice: value})(access.offset_bytes)
            case = replace(access, offset_bytes=offset, facts=access.facts.assuming(holds))
            yield from _split(case, depth - 1)


def overflows(execution: SymbolicExecution) -> Iterator[VerificationCondition]:
    seen = set()
    for facts, overflow in execution.overflow_conditions:
        execution.check_deadline()
        key, fault = (overflow, facts.conditions), overflow.condition
        if key not in seen and not facts.exclude(fault):
            kind: Kind = "index-overflow" if overflow.direct else "wrap"
            yield VerificationCondition(execution, kind, overflow.frames, facts, fault)
        seen.add(key)


def _inside(access: ElementAccess) -> Term:
    """Whether every element that the access covers belongs to its view."""
    view, facts = access.view, access.facts
    covered = [*range(0, access.width_bytes, view.item_bytes), access.width_bytes - 1]
    positions = dict.fromkeys(quotient(access.offset_bytes + at, view.item_bytes) for at in covered)
    axes = _axes(view, facts)
    filled = (at_most(1, size) for size in view.shape)
    return all_of([*filled, *(_has_coordinates(position, axes, facts) for position in positions)])


def _axes(view: SymbolicTensor, facts: Facts) -> list[tuple[Term, Term]]:
    """Return the sizes and strides from the outermost in, with contiguous axes merged."""
    pairs = zip(view.shape, view.strides, strict=True)
    axes = [(size, stride) for size, stride in pairs if size != ONE and stride != ZERO]

    def adjoining() -> Iterator[tuple[tuple[Term, Term], ...]]:
        for outer, inner in itertools.permutations(axes, 2):
            if outer[1] == inner[0] * inner[1]:
                yield outer, inner

    while pair := next(adjoining(), None):
        outer, inner = pair
        axes.remove(outer)
        axes[axes.index(inner)] = (outer[0] * inner[0], inner[1])
    strides = [stride for _, stride in axes]
    return sorted(axes, key=lambda axis: -sum(facts.nonnegative(axis[1] - by) for by in strides))


def _has_coordinates(position: Term, axes: list[tuple[Term, Term]], facts: Facts) -> Term:
    """Divide by each stride in turn. A position is an element's if all coordinates are in range."""
    conditions = []
    for size, stride in axes:
        coordinate, rest = position.split(stride)
        if not facts.below(rest, stride):
            coordinate, rest = quotient(position, stride), remainder(position, stride)
        conditions += [at_most(1, stride), within(coordinate, 0, size - 1)]
        position = rest
    return all_of([*conditions, equal(position, 0)])
