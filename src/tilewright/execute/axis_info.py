"""How wide the compiler can make the accesses that a hinted value goes into.

It vectorizes an access only if its AxisInfo analysis knows every term of the address to be aligned.
Here that knowledge is bounded from above: an operation that has no rule counts as aligned.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from tilewright.execute.facts import KernelFacts, follows_wraps
from tilewright.ir import Block, Function, Op, Trait, Value, names_with
from tilewright.ir.enums import IntPredicate
from tilewright.ir.simplify import Hint, flatten

VECTOR_BYTES = 16
_SUMS = ("arith.addi", "arith.subi", "tt.addptr")
_UNCHANGED = {"arith.extsi", "arith.extui", "arith.trunci", *names_with(Trait.REARRANGES)}
_UNCHANGED -= {"tt.join", "tt.cat"}
_ANY_NUMBER = ("tt.get_program_id", "tt.get_num_programs", "tw.access")
_LESS = (IntPredicate.SLT, IntPredicate.ULT)


class AxisInfoBound:
    """An upper bound on the AxisInfo of each value of `kernel`, the simplified `entry`."""

    def __init__(self, entry: Function, kernel: Block, facts: KernelFacts) -> None:
        self._facts, self._unaligned = facts, set[Value]()
        arguments = iter(kernel.arguments)
        for parameter, known in zip(entry.parameters, entry.parameter_attributes, strict=True):
            parts = [next(arguments) for _ in flatten(parameter.type)]
            if not parameter.type.is_tiled and "tt.divisibility" not in known:
                self._unaligned.update(parts)

    def widest(self, value: Value, *, contiguous: bool) -> int | None:
        """The most elements in one access whose address `value` goes into, if there is any.

        Multiplying a `contiguous` run makes the hint useless to the compiler.
        """
        widths, pending = {value: VECTOR_BYTES}, [value]
        while pending:
            source = pending.pop()
            for result, limit in self._onward(source, contiguous):
                width = VECTOR_BYTES if self._is_hinted(result) else min(widths[source], limit)
                if width > widths.get(result, 0):
                    widths[result] = width
                    pending.append(result)
        pointers = (op.ptr for op in self._facts.accesses)
        found = (
            min(widths[each], VECTOR_BYTES // each.type.pointee.item_bytes)
            for each in pointers
            if each in widths and each.type.pointee
        )
        return max(found, default=None)

    def widest_bytes(self, pointer: Value, axis: int) -> int:
        """The most bytes in one access along an axis. Its elements must all have the same mask."""
        assert pointer.type.pointee
        widths = (
            self._constancy(op.mask, axis)
            if op.name == "tw.access" and op.ptr is pointer and pointer.type.shape
            else VECTOR_BYTES
            for op in self._facts.users[pointer]
            if op.name != "tw.hint"
        )
        elements = max(widths, default=VECTOR_BYTES)
        return min(elements * pointer.type.pointee.item_bytes, VECTOR_BYTES)

    def _constancy(self, mask: Value | None, axis: int) -> int:
        """How many elements in a row a mask can be known to treat alike, whatever the arguments."""
        op, axis = self._varying(mask, axis)
        if op and op.name == "arith.andi":
            return min(self._constancy(each, axis) for each in op.operands)
        if op and op.name == "arith.cmpi" and op.predicate in _LESS:
            index, bound = self._varying(op.lhs, axis)[0], op.rhs
            maker = self._facts.definitions.get(bound)
            if index and maker and (index.name, maker.name) == ("tt.make_range", "arith.constant"):
                return self._divisors[bound]
        return VECTOR_BYTES

    def _varying(self, value: Value | None, axis: int) -> tuple[Op | None, int]:
        """Look through added axes for the operation that makes a value differ along one."""
        while value and value.type.shape[axis] > 1 and (op := self._facts.definitions.get(value)):
            if op.name not in ("tt.broadcast", "tt.expand_dims", "arith.extsi"):
                return op, axis
            axis -= op.name == "tt.expand_dims" and axis > op.axis
            value = op.src
        return None, axis

    def _onward(self, value: Value, contiguous: bool) -> Iterator[tuple[Value, int]]:
        yield from ((each, VECTOR_BYTES) for each in self._facts.destinations[value])
        for op in self._facts.users[value]:
            if op.name in ("tw.access", "arith.cmpi") or not op.results or not follows_wraps(op):
                continue
            if contiguous and op.name in _SUMS:
                terms = (self._divisors[each] for each in op.operands if each is not value)
                yield op.result, min(terms, default=VECTOR_BYTES)
            elif not (contiguous and op.name == "arith.muli"):
                yield from ((each, VECTOR_BYTES) for each in op.results)

    def _is_hinted(self, value: Value) -> bool:
        hints = (op for op in self._facts.users[value] if op.name == "tw.hint")
        return any(op.hint == Hint.DIVISIBILITY for op in hints)

    @cached_property
    def _divisors(self) -> Mapping[Value, int]:
        """The most, in elements, that the compiler can know all elements to be multiples of."""
        known = defaultdict(lambda: VECTOR_BYTES, dict.fromkeys(self._unaligned, 1))
        for value, op in self._facts.definitions.items():
            if not self._is_hinted(value):
                known[value] = math.gcd(_divisor(op, known), VECTOR_BYTES)
        return known


def _divisor(op: Op, known: Mapping[Value, int]) -> int:
    if op.name == "arith.constant" and isinstance(constant := op.value, int):
        return constant
    if op.name in _ANY_NUMBER or (op.name == "tt.make_range" and op.result.type.numel > 1):
        return 1
    if op.name == "arith.muli":
        return math.prod(known[each] for each in op.operands)
    if op.name in _SUMS or op.name in _UNCHANGED:
        return min(known[each] for each in op.operands)
    return VECTOR_BYTES
