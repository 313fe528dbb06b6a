"""Constant propagation of a kernel's integers and addresses, for several programs at once.

Nothing is read from memory, so what depends on a load is unknown. A tensor is represented by its
last element. A loop's body is evaluated twice, whatever its trip count.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.finding import ProgramId
from tilewright.ir.control_flow import block_order, jumps
from tilewright.ir.nodes import Module, Op, Region, Type, Value
from tilewright.ir.operations import Trait, names_with

Integers = NDArray[np.int64]
Flags = bool | NDArray[np.bool_]
"""A flag for each program, or one for all."""

_SAMPLES = 2048
_GUESSED_EXTENT = 1024
"""The assumed value of a size that is read from memory."""

_BINARY: dict[str, Callable[[Integers, Integers], Integers]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "arith.divui": np.floor_divide,
    "arith.remsi": np.fmod,
    "arith.remui": np.fmod,
    "arith.minsi": np.minimum,
    "arith.minui": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.maxui": np.maximum,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
}
_COPIES = names_with(Trait.REARRANGES) | {"arith.extsi", "arith.extui", "arith.trunci"}
_UNSIGNED = names_with(Trait.UNSIGNED)


class Known(NamedTuple):
    """An integer or an address in each program. `values` has one item if all programs agree.

    `base` is the position of the parameter that a pointer was derived from, with no cast.
    """

    values: Integers
    is_guess: Flags = False
    base: int | None = None

    def in_program(self, index: int) -> int | None:
        """Return one program's value, or None if that is a guess."""
        return None if _item(self.is_guess, index) else _item(self.values, index)


@dataclass(frozen=True, slots=True)
class ControlState:
    """How often, and how surely, control reaches an operation.

    `runs` is how often each program executes it, and `is_certain` whether that rests on no guess.
    `is_repeat` marks the second evaluation of any of the enclosing `loops`.
    """

    runs: NDArray[np.float64]
    is_certain: Flags = True
    loops: tuple[Op, ...] = ()
    is_repeat: bool = False

    def surely_runs(self, index: int) -> bool:
        return bool(self.runs[index] and _item(self.is_certain, index))

    def branch(self, condition: Known | None, holds: bool) -> "ControlState":
        """Return the state of one side of a branch. An unknown condition holds half the time."""
        condition = condition or _UNKNOWN
        share = np.where(condition.is_guess, 0.5, (condition.values != 0) == holds)
        is_certain = self.is_certain & np.logical_not(condition.is_guess)
        return ControlState(self.runs * share, is_certain, self.loops, self.is_repeat)

    def joined(self, other: "ControlState") -> "ControlState":
        """Return the state of a block that both states jump to."""
        is_certain = (self.is_certain | (self.runs == 0)) & (other.is_certain | (other.runs == 0))
        return replace(self, runs=self.runs + other.runs, is_certain=is_certain)


@dataclass(slots=True)
class Visit:
    """One evaluation of an operation. For an `scf.for`, `state` is that of its body."""

    op: Op
    operands: list[Known | None]
    state: ControlState


Values = Sequence[Known | None]
_UNKNOWN = Known(np.zeros(1, np.int64), is_guess=True)


def estimate(
    module: Module, arguments: Sequence[int | None], grid: ProgramId, wanted: Callable[[Op], object]
) -> list[Visit]:
    """Visit the `wanted` operations in a sample of the grid, to estimate the work of a launch.

    A loop is evaluated in its first iteration, and by linear extrapolation in its last. Integers
    have 64 bits whatever their type, so that the arguments may be scaled up.
    """
    x, y, z = (max(size, 1) for size in grid)
    count = min(x * y * z, 2**62)
    flat = np.arange(min(count, _SAMPLES))
    if count > _SAMPLES:  # Evenly spaced samples could all have one coordinate on some axis.
        flat = np.append(np.random.default_rng(0).integers(count, size=_SAMPLES), [0, count - 1])
    programs = np.array([flat % x, flat // x % y, flat // x // y])
    return _Evaluator(module, (x, y, z), programs, wanted, exact=False).run(arguments)


def propagate(
    module: Module,
    arguments: Sequence[int | None],
    grid: ProgramId,
    programs: Sequence[ProgramId],
    wanted: Callable[[Op], object],
) -> list[Visit]:
    """Visit the `wanted` operations in some programs, with exact scalar arithmetic.

    Where an operation surely runs, each operand that is no guess has its true value. A loop is
    evaluated in its first two iterations. The value of a wanted `tt.make_tensor_descriptor` is a
    handle: the index of its visit.
    """
    ids = np.array(programs, np.int64).reshape(-1, 3).T
    return _Evaluator(module, grid, ids, wanted, exact=True).run(arguments)


@dataclass(slots=True)
class _Evaluator:
    module: Module
    grid: ProgramId
    programs: Integers
    wanted: Callable[[Op], object]
    exact: bool
    known: dict[Value, Known | None] = field(default_factory=dict)
    visits: list[Visit] = field(default_factory=list)

    def run(self, arguments: Sequence[int | None]) -> list[Visit]:
        entry, values = self.module.entry, []
        for at, (parameter, value) in enumerate(zip(entry.parameters, arguments, strict=True)):
            kind = parameter.type
            known = None if value is None or kind.is_float else self._constant(value, kind)
            values.append(Known(known.values, base=at) if known and kind.is_pointer else known)
        with np.errstate(all="ignore"):
            self._region(entry.body, values, ControlState(np.ones(self.programs.shape[1])))
        return self.visits

    def _constant(self, value: int, kind: Type) -> Known:
        return _constant(value, _bits(kind.element) if self.exact else 64)

    def _get(self, values: Sequence[Value]) -> list[Known | None]:
        return list(map(self.known.get, values))

    def _region(self, region: Region, arguments: Values, state: ControlState) -> Values:
        """Evaluate a region. Return what it yields, if it has a single block."""
        entries = {0: (arguments, state)}
        for index in block_order(region) if len(region) > 1 else range(len(region)):
            block, (arguments, state) = region[index], entries[index]
            self.known.update(zip(block.arguments, arguments, strict=False))
            for op in block.ops:
                self._op(op, state)
            end = block.terminator
            for order, (target, passed) in enumerate(jumps(end)):
                values, edge = self._get(passed), state
                if end.name == "cf.cond_br":
                    edge = state.branch(self.known.get(end.condition), holds=order == 0)
                if target in entries:
                    others, other_edge = entries[target]
                    taken = Known((edge.runs > 0).astype(np.int64), np.logical_not(edge.is_certain))
                    values, edge = self._merge(taken, values, others), edge.joined(other_edge)
                entries[target] = values, edge
        return self._get(region[0].terminator.operands) if len(region) == 1 else ()

    def _op(self, op: Op, state: ControlState) -> None:
        if op.name == "scf.for":
            self.known.update(zip(op.results, self._loop(op, state), strict=True))
            return
        if is_wanted := self.wanted(op):
            self.visits.append(Visit(op, self._get(op.operands), state))
        if op.name == "scf.if":
            condition = self.known.get(op.condition)
            yes = self._region(op.then_region, (), state.branch(condition, True))
            no = self._region(op.else_region, (), state.branch(condition, False))
            self.known.update(zip(op.results, self._merge(condition, yes, no), strict=True))
        elif op.name == "scf.while":
            for region in op.regions:
                self._region(region, (), replace(state, is_certain=False))
        elif op.name in ("tw.inline", "tw.partition"):
            self.known.update(zip(op.results, self._region(op.body, (), state), strict=False))
        elif op.name == "tt.call":
            self._region(self.module.functions[op.callee].body, self._get(op.operands), state)
        elif len(op.results) != 1 or (kind := op.result.type).is_float:
            return
        elif op.name == "arith.constant":
            value = op.attributes["value"]
            self.known[op.result] = self._constant(value, kind) if isinstance(value, int) else None
        elif not self.exact:
            self.known[op.result] = self._compute(op, self._get(op.operands))
        elif is_wanted and op.name == "tt.make_tensor_descriptor":
            self.known[op.result] = _constant(len(self.visits) - 1)
        elif not kind.shape:
            known = self._compute(op, operands := self._get(op.operands))
            self.known[op.result] = known and _wrapped(op, operands, known)

    def _compute(self, op: Op, operands: Values) -> Known | None:
        match op.name, operands:
            case name, [Known() as a, Known() as b] if name in _BINARY:
                return Known(_BINARY[name](a.values, b.values), a.is_guess | b.is_guess)
            case name, [source] if name in _COPIES:
                return source
            case "tt.addptr", [Known() as pointer, Known() as offset] if op.result.type.pointee:
                values = pointer.values + offset.values * op.result.type.pointee.item_bytes
                return Known(values, pointer.is_guess | offset.is_guess, pointer.base)
            case "tt.bitcast", [Known() as source]:
                return Known(source.values, source.is_guess)
            case "arith.cmpi", [Known() as a, Known() as b]:
                holds = op.predicate.compare(a.values, b.values)
                return Known(holds.astype(np.int64), a.is_guess | b.is_guess)
            case "arith.select", [condition, yes, no]:
                return self._merge(condition, [yes], [no])[0]
            case "arith.divsi", [None, Known() as b]:
                return Known(np.maximum(_GUESSED_EXTENT // b.values, 1), is_guess=True)
            case "tt.make_range", _:
                return _constant(op.end - 1)
            case "tt.get_program_id", _:
                return Known(self.programs[op.axis])
            case "tt.get_num_programs", _:
                return _constant(self.grid[op.axis])
        return None

    def _merge(self, condition: Known | None, yes: Values, no: Values) -> list[Known | None]:
        """Choose between two lists of values, in each program."""

        def choose(a: Known | None, b: Known | None) -> Known | None:
            if self.exact and (a or b):  # One side is enough for the programs that choose it.
                a, b = a or _UNKNOWN, b or _UNKNOWN
            if not (condition and a and b):
                return None
            is_guess = condition.is_guess | np.where(condition.values, a.is_guess, b.is_guess)
            values = np.where(condition.values, a.values, b.values)
            return Known(values, is_guess, a.base if a.base == b.base else None)

        return list(map(choose, yes, no))

    def _loop(self, op: Op, state: ControlState) -> Values:
        given = op.named(operands := self._get(op.operands))
        lb, ub, step = given.lb, given.ub, given.step or Known(np.ones(1, np.int64), True)
        length = ub.values - lb.values if lb and ub else _GUESSED_EXTENT
        trips = np.maximum(-(-length // np.where(step.values, step.values, 1)), 0)
        is_guess = (lb or _UNKNOWN).is_guess | (ub or _UNKNOWN).is_guess | step.is_guess
        if self.exact and lb and ub:  # `length` itself may have wrapped around.
            is_guess = is_guess | (step.values <= 0) | ((length > 0) != (ub.values > lb.values))
        is_certain = state.is_certain & np.logical_not(is_guess)
        inside = ControlState(state.runs * trips, is_certain, (*state.loops, op), state.is_repeat)
        if self.wanted(op):
            self.visits.append(Visit(op, operands, inside))
        first = [lb, *given.init_args]
        second = [lb and Known(lb.values + step.values), *self._region(op.body, first, inside)]
        if not self.exact:
            return self._last_iteration(op, first, second, Known(trips, is_guess), inside)
        again = ControlState(inside.runs * (trips > 1), is_certain, inside.loops, True)
        third = self._region(op.body, second, again)
        results = self._merge(Known(trips), second[1:], given.init_args)
        return self._merge(Known(trips // 2, is_guess | (trips > 2)), third, results)

    def _last_iteration(
        self, op: Op, first: Values, second: Values, trips: Known, inside: ControlState
    ) -> Values:
        """Evaluate the body with arguments that are extrapolated from the first two iterations."""

        def extrapolated(a: Known | None, b: Known | None, count: Integers) -> Known | None:
            if not (a and b and a.base == b.base):
                return None
            is_guess = trips.is_guess | a.is_guess | b.is_guess
            return Known(a.values + (b.values - a.values) * count, is_guess, a.base)

        def after(count: Integers) -> list[Known | None]:
            return [extrapolated(a, b, count) for a, b in zip(first, second, strict=True)]

        start = len(self.visits)
        yielded = self._region(op.body, after(trips.values - 1), replace(inside, is_repeat=True))
        results = after(trips.values)[1:]
        for index, (result, value) in enumerate(zip(results, yielded, strict=True)):
            if result and not (value and np.all(result.values == value.values)):
                results[index] = None  # It does not change by equal steps.
                for visit in self.visits[start:]:
                    visit.state = replace(visit.state, is_certain=False)
        return results


@functools.lru_cache(maxsize=1024)
def _constant(value: int, bits: int = 64) -> Known:
    half = 1 << bits - 1
    return Known(np.array([(value + half) % (2 * half) - half], np.int64))


@functools.cache
def _bits(element: str) -> int:
    return Type(element).bits


def _item(values: Any, index: int) -> Any:
    return values if type(values) is bool else values.item(index if values.size > 1 else 0)


def _wrapped(op: Op, operands: Values, result: Known) -> Known:
    """Sign-extend a result from its type's width. Make it a guess in the programs where it is
    undefined, or where an operand that is read as unsigned has its top bit set."""
    bits, values, is_guess = _bits(op.result.type.element), result.values, result.is_guess
    if op.name in _UNSIGNED or (op.name == "arith.cmpi" and op.predicate.is_unsigned):
        for operand in filter(None, operands):
            is_guess = is_guess | (operand.values < 0)
    if op.name.startswith(("arith.div", "arith.rem", "arith.sh")) and (rhs := operands[-1]):
        is_shift = op.name.startswith("arith.sh")
        is_guess = is_guess | (rhs.values.view(np.uint64) >= bits if is_shift else rhs.values == 0)
    if bits == 32:  # The usual width, done faster.
        values = values.astype(np.int32).astype(np.int64)
    elif bits < 64:
        values = values << 64 - bits >> 64 - bits
    return Known(values, is_guess, result.base)
