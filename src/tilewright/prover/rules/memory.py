"""Loads, stores and atomics, which the simplifier has all made `tw.access`."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

from tilewright import ir
from tilewright.ir.simplify import Ordering
from tilewright.prover.algebra import any_of, equal
from tilewright.prover.rules.elementwise import anything
from tilewright.prover.rules.values import (
    Element,
    ElementAccess,
    Index,
    Rule,
    Scope,
    Tile,
    either,
    limits,
    uniform,
)
from tilewright.prover.symbolic_launch import SymbolicTensor
from tilewright.prover.terms import TRUE, ZERO, Term, Undecidable, compound, term

_UNMASKED = uniform(Element(TRUE))


@dataclass(frozen=True, slots=True)
class LoadedFrom:
    """The label of the uninterpreted function from a position in `view` to the integer there."""

    view: SymbolicTensor


def _access(scope: Scope, op: ir.Op, *operands: Tile) -> Sequence[Tile]:
    given = op.named(operands)
    given.mask = given.mask or _UNMASKED
    if not scope.dry_run:
        _record(scope, op, given)
    return [_loaded(scope, op, given)] if op.effect == ir.Effect.READ else anything(scope, op)


def _record(scope: Scope, op: ir.Op, given: SimpleNamespace) -> None:
    program, kind, effect = scope.program, op.ptr.type, op.effect
    pointee = kind.pointee
    assert pointee is not None
    index = program.symbolic_index(kind.shape)
    mask = given.mask.at(index)
    scope.must_not_overflow(mask.overflows)
    if mask.value.value == 0:
        return
    pointer, active = given.ptr.at(index), scope.facts.assuming(mask.value)
    scope.must_not_overflow(pointer.overflows, active)
    if pointer.origin is None or pointer.origin.low < 0:
        raise Undecidable("it uses a pointer that does not come from a tensor argument")

    def stored() -> Term:
        element: Element = given.value.at(index)
        exact = active.exclude(any_of(overflow.condition for overflow in element.overflows))
        return element.value if exact else scope.unknown(pointee)

    for origin in _origins(pointer.origin):
        from_there = equal(pointer.origin, origin)
        access = ElementAccess(
            frames=op.frames,
            view=program.views[origin],
            offset_bytes=pointer.value,
            width_bytes=pointee.item_bytes,
            facts=active if from_there == TRUE else active.assuming(from_there),
            writes=ir.Effect.WRITE in effect,
            plain=not (ir.Effect.ATOMIC in effect or Ordering.VOLATILE in op.access.flags),
            stored=None if ir.Effect.READ in effect else stored,
        )
        program.accesses.append(access)


def _origins(origin: Term) -> list[int]:
    """Return the tensors that a tree of choices may pick."""
    if atom := origin.atom:
        return sorted({*_origins(atom.operands[1]), *_origins(atom.operands[2])})
    return [origin.low]


def _loaded(scope: Scope, op: ir.Op, given: SimpleNamespace) -> Tile:
    """A tensor that the launch never writes is a function of the position. Others are unknown."""
    kind, (unknown,) = op.result.type, anything(scope, op)

    def fetched(index: Index) -> Element:
        pointer = given.ptr.at(index)
        origin = None if pointer.origin is None else pointer.origin.value
        if origin is None or origin < 0:
            return unknown.at(index)
        view = scope.program.views[origin]
        if view.storage in scope.program.written:
            return unknown.at(index)
        scope.program.trusted.add(view.storage)
        position, rest = pointer.value.split(term(view.item_bytes))
        if kind.is_integer and kind.item_bytes == view.item_bytes and rest == ZERO:
            found = compound("apply", (position,), *limits(kind), LoadedFrom(view))
        else:
            address = pointer.value + view.start_bytes
            found = compound("apply", (address,), *limits(kind), (view.storage, kind.element))
        return Element(found)

    def at(index: Index) -> Element:
        padding = given.other.at(index) if given.other else anything(scope, op)[0].at()
        return either(Element(given.mask.at(index).value), fetched(index), padding)

    return Tile(at)


RULES: dict[str, Rule] = {"tw.access": _access}
