"""The prover's values: a tile is a function from an element's index to a term."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tilewright import ir
from tilewright.finding import Frame
from tilewright.prover.algebra import all_of, any_of, choose, less, negate
from tilewright.prover.facts import Facts
from tilewright.prover.symbolic_launch import SymbolicTensor
from tilewright.prover.terms import Term, term, variable

Index = tuple[Term, ...]
UNKNOWN_ORIGIN = term(-1)


@dataclass(frozen=True, slots=True)
class Overflow:
    """An overflow condition: the arithmetic at `frames` wraps around when `condition` holds.

    A `direct` one is an `index-overflow` if it reaches an address or a mask. One that has passed
    through a division, or bounds a loop, is not a fault, but a proof must rule it out too.
    """

    frames: tuple[Frame, ...]
    condition: Term
    direct: bool = True


@dataclass(frozen=True, slots=True)
class Element:
    """One element of a tile.

    An integer's `value` is the machine's, read as signed, unless one of `overflows` holds.
    A pointer's counts bytes from the first element of the tensor numbered `origin`.
    A float's is opaque: equal terms mean equal bits.
    """

    value: Term
    overflows: tuple[Overflow, ...] = ()
    origin: Term | None = None


def overflows_of(*elements: Element) -> tuple[Overflow, ...]:
    return tuple(dict.fromkeys(overflow for element in elements for overflow in element.overflows))


def indirect(overflows: Iterable[Overflow]) -> tuple[Overflow, ...]:
    return tuple(replace(overflow, direct=False) for overflow in overflows)


def only_if(condition: Term, overflows: Iterable[Overflow]) -> tuple[Overflow, ...]:
    guarded = (replace(each, condition=all_of([condition, each.condition])) for each in overflows)
    return tuple(each for each in guarded if each.condition.value != 0)


def limits(kind: ir.Type) -> tuple[int, int]:
    return (0, 1) if kind.element == "i1" else (-(1 << kind.bits - 1), (1 << kind.bits - 1) - 1)


def either(condition: Element, then: Element, otherwise: Element) -> Element:
    holds = condition.value
    overflows = (*condition.overflows, *only_if(holds, then.overflows))
    overflows += only_if(negate(holds), otherwise.overflows)
    origin = then.origin and otherwise.origin and choose(holds, then.origin, otherwise.origin)
    return Element(choose(holds, then.value, otherwise.value), overflows, origin)


class Tile:
    """A scalar or a tensor, evaluated lazily at the indices that are asked for."""

    __slots__ = ("_elements", "_rule")

    def __init__(self, rule: Callable[[Index], Element]) -> None:
        self._rule = rule
        self._elements: dict[Index, Element] = {}

    def at(self, index: Index = ()) -> Element:
        if index not in self._elements:
            self._elements[index] = self._rule(index)
        return self._elements[index]


def uniform(element: Element) -> Tile:
    return Tile(lambda _: element)


@dataclass(frozen=True, slots=True, kw_only=True)
class ElementAccess:
    """One element of a memory operation. Its mask is on when `facts` hold.

    It is `plain` if it is neither atomic nor volatile.
    """

    frames: tuple[Frame, ...]
    view: SymbolicTensor
    offset_bytes: Term
    width_bytes: int
    facts: Facts
    writes: bool
    plain: bool
    stored: Callable[[], Term] | None = None


class Program(Protocol):
    """The one program, of unknown id, that stands for all those of the grid."""

    unsigned: set[ir.Value]
    ids: tuple[Term, ...]
    grid: tuple[Term, ...]
    views: Sequence[SymbolicTensor]
    accesses: list[ElementAccess]
    overflow_conditions: dict[tuple[Facts, Overflow], None]

    def symbolic_index(self, shape: tuple[int, ...]) -> Index:
        """Return an index that stands for every element of a tile."""

    def is_constant(self, view: SymbolicTensor) -> bool:
        """Whether the launch leaves this tensor as it is."""

    def run(self, scope: "Scope", block: ir.Block, arguments: Sequence[Tile]) -> ir.Op:
        """Execute a block in `scope`, and return its terminator."""

    def check_deadline(self) -> None:
        """Raise if the time is up."""


@dataclass(eq=False, slots=True)
class Scope:
    """A point in the program, with its path condition. A `dry_run` records no accesses."""

    program: Program
    facts: Facts
    values: ChainMap[ir.Value, Tile] = field(default_factory=ChainMap)
    dry_run: bool = False
    parent: "Scope | None" = None

    def inner(self, *conditions: Term) -> "Scope":
        facts = self.facts.assuming(*conditions)
        return replace(self, facts=facts, values=self.values.new_child(), parent=self)

    def encloses(self, other: object) -> bool:
        return isinstance(other, Scope) and (other is self or self.encloses(other.parent))

    def unknown(self, kind: ir.Type) -> Term:
        return variable(*limits(kind), self)

    def any_index(self, shape: tuple[int, ...]) -> Index:
        return tuple(variable(0, size - 1, self) for size in shape)

    def checked(self, op: ir.Op, kind: ir.Type, value: Term, *operands: Element) -> Element:
        """Return the result of arithmetic that wraps if `value` does not fit `kind`."""
        low, high = limits(kind)
        if low <= value.low and value.high <= high:
            return Element(value, overflows_of(*operands))
        overflow = Overflow(op.frames, any_of([less(high, value), less(value, low)]))
        return Element(value, (*overflows_of(*operands), overflow))

    def wrapped_around(self, element: Element, kind: ir.Type) -> Element:
        """Drop the direct overflow conditions, for an operation that uses wrapping on purpose.
        Where one holds, the value is unknown."""
        direct = [overflow.condition for overflow in element.overflows if overflow.direct]
        if not direct:
            return element
        wrapped = any_of(each for each in direct if not self.facts.exclude(each))
        value = element.value
        if any(len(monomial) > 3 for monomial in value.parts) and wrapped.value != 0:
            value = self.unknown(kind)  # A hash: not worth the solver's time.
        value = choose(wrapped, self.unknown(kind), value)
        return Element(value, tuple(each for each in element.overflows if not each.direct))

    def must_not_overflow(self, overflows: Iterable[Overflow], facts: Facts | None = None) -> None:
        if not self.dry_run:
            for overflow in overflows:
                self.program.overflow_conditions[facts or self.facts, overflow] = None

    def branch_on(self, tile: Tile) -> Term:
        """Return a scalar that decides a branch or bounds a loop."""
        self.must_not_overflow(indirect(tile.at().overflows))
        return tile.at().value


Rule = Callable[..., Tile | Sequence[Tile]]
