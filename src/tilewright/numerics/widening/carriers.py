"""Finds the pointers and integers that can be widened along with the floats that they carry.

A pointer to floats can point into a twin, unless it is cast to another type. An integer that holds
a float's bits can grow to 64 bits, if all that happens to it means the same at any width. That is
so for `tl.sort`, for `tl.atomic_max` of floats, and for code that reads or sets a sign.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

from tilewright import ir
from tilewright.ir import Op, Trait, Type, Value
from tilewright.ir.enums import IntPredicate, RMWOp

_BITWISE = ("arith.andi", "arith.ori", "arith.xori")
_ADVANCES = (
    *("tt.addptr", "tt.advance", "tt.make_tensor_ptr", "tt.make_tensor_descriptor"),
    "tw.advance_descriptor",
)
_SHIFTS = ("arith.shrui", "arith.shrsi")
BITCASTS = ("tt.bitcast", "arith.bitcast")


def carried(kind: Type) -> Type:
    """The scalar type that a value holds or points to."""
    return Type((kind.pointee or kind).element)


def at_64_bits(constant: int, bits: int) -> int | None:
    """Widen a mask of the sign, of the rest, of both or of neither."""
    sign = 1 << bits - 1
    masks = {0: 0, sign: -(1 << 63), sign - 1: (1 << 63) - 1, 2 * sign - 1: -1}
    return masks.get(constant % (2 * sign))


class Carriers:
    """`wide` has the pointers and integers to widen, given the parameters that stay `narrow`."""

    def __init__(self, module: ir.Module, narrow: Collection[int]) -> None:
        self.chains = ir.DefUse(module)
        self._ties: defaultdict[Value, list[Value]] = defaultdict(list)
        self._floats: defaultdict[Value, set[str]] = defaultdict(set)
        self._pinned = {
            value
            for at, value in enumerate(module.entry.parameters)
            if at in narrow or not carried(value.type).is_float
        }
        for value, sources in self.chains.sources.items():
            self._tie([value, *sources])
        for op in module.walk():
            self._visit(op)
        self.wide: set[Value] = set()
        seen: set[Value] = set()
        for seed in [*module.entry.parameters, *self._floats]:
            if seed not in seen and _may_carry(seed):
                group = ir.closure([seed], self._ties.__getitem__)
                seen |= group
                self.wide |= group if self._can_widen(group) else set()

    def constant(self, value: Value) -> int | None:
        """The integer that all elements of a value are known to hold."""
        op = self.chains.definitions.get(value)
        is_known = op and op.name == "arith.constant" and op.is_uniform and value.type.is_integer
        return op.value if op and is_known else None

    def _can_widen(self, group: set[Value]) -> bool:
        kinds = {carried(value.type) for value in group}
        kinds |= {Type(element) for value in group for element in self._floats.get(value, ())}
        floats, widths = [kind for kind in kinds if kind.is_float], {kind.bits for kind in kinds}
        return len(floats) == len(widths) == 1 and group.isdisjoint(self._pinned)

    def _visit(self, op: Op) -> None:
        """Tie what must have one width, and pin whatever else the operation touches."""
        free: set[Value] = set()
        for group in self._groups(op):
            self._tie(group)
            free.update(group)
        if op.name in BITCASTS:
            for one, other in ((op.src, op.result), (op.result, op.src)):
                if other.type.is_float and one.type.is_integer:
                    self._floats[one].add(other.type.element)
        if op.has(Trait.CONTROL_FLOW) or op.has(Trait.TERMINATOR):
            bounds = op.operands[:3] if op.name == "scf.for" else ()
            self._pinned.update(bounds, op.body[0].arguments[:1] if bounds else ())
        else:
            inner = (value for each in op.regions for value in _borders(each))
            self._pinned.update({*op.operands, *op.results, *inner} - free)

    def _groups(self, op: Op) -> Iterator[list[Value]]:
        values = [*op.operands, *op.results]
        if op.address:
            is_arithmetic = op.attributes.get("atomic_rmw_op") in (*_BITWISE_UPDATES, RMWOp.ADD)
            if not is_arithmetic and op.name != "tt.descriptor_reduce":
                given = vars(op.named(op.operands))
                data = [given.get(name) for name in ("other", "value", "val", "cmp", "src")]
                yield self._besides_masks([op.address, *filter(None, data), *op.results])
            elif carried(op.address.type).is_float:
                yield [op.address]
        elif op.name in _ADVANCES:
            yield [op.operands[0], op.result]
        elif op.name in BITCASTS or op.has(Trait.REARRANGES):
            yield values
        elif op.name in _BITWISE or op.name == "arith.select":
            yield self._besides_masks(values[op.name == "arith.select" :])
        elif op.name == "arith.cmpi" and op.predicate in _ANY_WIDTH:
            yield self._besides_masks(list(op.operands))
        elif op.name in _SHIFTS and self.constant(op.rhs) == op.lhs.type.bits - 1:
            yield [op.lhs]
        elif op.name == "tt.reduce":
            yield from (
                [*values, *_borders(op.combine_op)][at :: len(op.results)]
                for at in range(len(op.results))
            )
        elif op.name in ("tt.print", "tw.mark"):
            yield from ([value] for value in values)

    def _besides_masks(self, values: list[Value]) -> list[Value]:
        """A constant may have other users, so it is not tied: it is made again at the new width."""
        constants = {value: self.constant(value) for value in values}
        return [
            value
            for value, constant in constants.items()
            if constant is None or at_64_bits(constant, value.type.bits) is None
        ]

    def _tie(self, values: list[Value]) -> None:
        for one, other in itertools.pairwise(filter(_may_carry, values)):
            self._ties[one].append(other)
            self._ties[other].append(one)


_BITWISE_UPDATES = (RMWOp.AND, RMWOp.OR, RMWOp.XOR)
_ANY_WIDTH = (IntPredicate.EQ, IntPredicate.NE, IntPredicate.SLT, IntPredicate.SGE)


def _may_carry(value: Value) -> bool:
    return not value.type.is_float


def _borders(region: ir.Region) -> list[Value]:
    """The values that enter a region, then those that leave it."""
    ends = (block.terminator for block in region if not block.terminator.successors)
    return [*region[0].arguments, *(value for end in ends for value in end.operands)]
