"""Executes a kernel for a program of unknown id, and lists its accesses and overflow conditions."""

import time
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from tilewright import ir
from tilewright.errors import Unsupported
from tilewright.ir.simplify import flatten, simplify
from tilewright.launch import Kernel
from tilewright.prover.algebra import less, negate, within
from tilewright.prover.facts import Facts
from tilewright.prover.rules import control, elementwise, loops, memory, tiles
from tilewright.prover.rules.values import (
    UNKNOWN_ORIGIN,
    Element,
    ElementAccess,
    Index,
    Overflow,
    Rule,
    Scope,
    Tile,
    limits,
    uniform,
)
from tilewright.prover.solver import SolverTimeout, clock
from tilewright.prover.symbolic_launch import (
    SymbolicArgument,
    SymbolicDescriptor,
    SymbolicLaunch,
    SymbolicTensor,
)
from tilewright.prover.terms import ZERO, Term, Undecidable, term, variable

RULES: dict[str, Rule] = (
    elementwise.RULES | tiles.RULES | memory.RULES | control.RULES | loops.RULES
)
_MAX_PROGRAMS = 2**31 - 1
_lowered: WeakKeyDictionary[Kernel, tuple[ir.Block, set[ir.Value]]] = WeakKeyDictionary()


class SymbolicExecution:
    """One pass over a kernel. It treats all storages but those in `written` as constant, and
    notes in `trusted` those for which it relied on that."""

    def __init__(self, symbolic: SymbolicLaunch, deadline: float, written: set[int]) -> None:
        kernel, self.unsigned = _lower(symbolic.kernel)
        self.grid = symbolic.grid
        self.views: Sequence[SymbolicTensor] = list(symbolic.views())
        self.accesses: list[ElementAccess] = []
        self.overflow_conditions: dict[tuple[Facts, Overflow], None] = {}
        self.written = written
        self.trusted: set[int] = set()
        self._deadline, self._frames = deadline, symbolic.frames
        self._next_check = 0.0
        self._indices: dict[tuple[int, int], Term] = {}
        self._root = Scope(self, Facts(symbolic.facts))
        self.ids = tuple(
            variable(0, max(min(size.high, _MAX_PROGRAMS) - 1, 0), self._root) for size in self.grid
        )
        scope = self._root.inner(*map(less, self.ids, self.grid))
        parameters = symbolic.kernel.module.entry.parameters
        pairs = zip(symbolic.arguments, parameters, strict=True)
        parts = [part for argument, value in pairs for part in self._parts(argument, value.type)]
        scope.values.update(zip(kernel.arguments, map(uniform, parts), strict=True))
        control.run_region(scope, kernel.ops[0].body, ())
        self.written = {access.view.storage for access in self.accesses if access.writes}

    def symbolic_index(self, shape: tuple[int, ...]) -> Index:
        for axis, size in enumerate(shape):
            if (axis, size) not in self._indices:
                self._indices[axis, size] = variable(0, size - 1, self._root)
        return tuple(self._indices[key] for key in enumerate(shape))

    def is_constant(self, view: SymbolicTensor) -> bool:
        if view.storage in self.written:
            return False
        self.trusted.add(view.storage)
        return True

    def run(self, scope: Scope, block: ir.Block, arguments: Sequence[Tile]) -> ir.Op:
        self.check_deadline()
        values, own = scope.values, scope.values.maps[0]
        own.update(zip(block.arguments, arguments, strict=True))
        for op in block.ops[:-1]:
            made = _rule(op)(scope, op, *(values[operand] for operand in op.operands))
            own.update(zip(op.results, [made] if isinstance(made, Tile) else made, strict=True))
        return block.terminator

    def check_deadline(self) -> None:
        """The CPU clock is slow to read, and cannot run faster than the wall clock."""
        if (now := time.monotonic()) >= self._next_check:
            if (left := self._deadline - clock()) < 0:
                raise SolverTimeout
            self._next_check = now + left

    def _parts(self, argument: SymbolicArgument, kind: ir.Type) -> Iterator[Element]:
        """Yield the scalars that a parameter is flattened to."""
        if isinstance(argument, SymbolicDescriptor):
            yield self._pointer(argument.base)
            yield from map(Element, argument.shape + argument.strides)
            yield from (Element(variable(0, 1)) for _ in ("pads with NaN", "rounds to tf32"))
        elif isinstance(argument, SymbolicTensor):
            yield self._pointer(argument)
        elif kind.pointee:
            yield from (Element(ZERO, origin=UNKNOWN_ORIGIN) for _ in flatten(kind))
        elif argument is None:
            yield Element(variable(*limits(kind)))
        elif argument.value is not None:
            yield Element(elementwise.literal(argument.value, kind))
        else:  # An annotation may give the parameter a type that is too narrow.
            misfit = negate(within(argument, *limits(kind)))
            self._root.must_not_overflow([Overflow(self._frames, misfit, direct=False)])
            yield Element(argument)

    def _pointer(self, view: SymbolicTensor) -> Element:
        return Element(ZERO, origin=term(self.views.index(view)))


def _lower(kernel: Kernel) -> tuple[ir.Block, set[ir.Value]]:
    if kernel not in _lowered:
        try:
            block = simplify(kernel.module, lower_only=True)
        except Unsupported as error:
            raise Undecidable(f"it has {error}") from None
        _lowered[kernel] = block, elementwise.read_as_unsigned(block)
    return _lowered[kernel]


def _rule(op: ir.Op) -> Rule:
    if op.name not in RULES:
        raise Undecidable(f"the prover has no rule for {op.name}")
    if op.regions and op.has(ir.Trait.PURE) and any(inner.effect for inner in op.walk()):
        raise Undecidable("it may touch memory inside a combining function")
    return RULES[op.name]


def interpret(symbolic: SymbolicLaunch, deadline: float) -> SymbolicExecution:
    """Execute the kernel, and again if it treated a tensor as constant and then wrote to it."""
    written: set[int] = set()
    while True:
        try:
            execution = SymbolicExecution(symbolic, deadline, written)
        except RecursionError:
            raise Undecidable("its index arithmetic is nested too deeply") from None
        if not execution.trusted & execution.written:
            return execution
        written |= execution.written
