"""Appends operations to a block, and eliminates common subexpressions."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tilewright.finding import Frame
from tilewright.ir.enums import IntPredicate
from tilewright.ir.nodes import Op, Type, Value
from tilewright.ir.operations import Trait, names_with

I1, I32, I64 = Type("i1"), Type("i32"), Type("i64")
_MERGED = names_with(Trait.REARRANGES) | {
    *(name for name in names_with(Trait.PURE) if name.startswith(("arith.", "math."))),
    *("tt.addptr", "tt.make_range", "tt.get_program_id", "tt.get_num_programs"),
}


def shaped(kind: Type, shape: tuple[int, ...]) -> Type:
    return replace(kind, shape=shape)


class Writer:
    """An insertion point. New operations get its `frames` and `op_id`."""

    def __init__(self, *, lower_only: bool) -> None:
        self.lower_only = lower_only
        self.frames: tuple[Frame, ...] = ()
        self.op_id = 0
        self.definitions: dict[Value, Op] = {}
        self._ops: list[Op] = []
        self._known: ChainMap[object, Op] = ChainMap()

    @contextmanager
    def block(self, ops: list[Op]) -> Iterator[None]:
        """Append to `ops`, a block that everything written so far dominates."""
        outer = self._ops, self._known
        self._ops, self._known = ops, self._known.new_child()
        yield
        self._ops, self._known = outer

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What is written inside shares no subexpression with what came before."""
        outer, self._known = self._known, ChainMap()
        yield
        self._known = outer

    def add(self, op: Op) -> tuple[Value, ...]:
        if op.name in _MERGED and not self.lower_only:
            types = tuple(result.type for result in op.results)
            known = self._known.setdefault((op.name, op.operands, types, repr(op.attributes)), op)
            if known is not op:
                return known.results
        self._ops.append(op)
        self.definitions.update(dict.fromkeys(op.results, op))
        return op.results

    def many(
        self, name: str, operands: Sequence[Value], types: Sequence[Type], /, **attributes: Any
    ) -> tuple[Value, ...]:
        results = tuple(Value("", kind) for kind in types)
        op = Op(name, tuple(operands), results, attributes, frames=self.frames, id=self.op_id)
        return self.add(op)

    def one(self, name: str, operands: Sequence[Value], kind: Type, /, **attributes: Any) -> Value:
        return self.many(name, operands, [kind], **attributes)[0]

    def constant(self, value: float, kind: Type) -> Value:
        return self.one("arith.constant", [], kind, value=value)

    def binary(self, name: str, left: Value, right: Value) -> Value:
        return self.one(name, [left, right], left.type)

    def compare(self, predicate: IntPredicate, left: Value, right: Value) -> Value:
        kind = shaped(I1, left.type.shape)
        return self.one("arith.cmpi", [left, right], kind, predicate=predicate.value)

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        return self.one("arith.select", [condition, yes, no], yes.type)

    def wide(self, value: Value) -> Value:
        if value.type.element == "i64":
            return value
        return self.one("arith.extsi", [value], shaped(I64, value.type.shape))

    def spread(self, value: Value, shape: tuple[int, ...]) -> Value:
        """Splat a scalar, or broadcast a tensor of the same rank."""
        if value.type.shape == shape:
            return value
        name = "tt.broadcast" if value.type.shape else "tt.splat"
        return self.one(name, [value], shaped(value.type, shape))

    def uniform(self, value: Value) -> Value | None:
        """Return the scalar that all elements of a tensor are known to hold."""
        op = self.definitions.get(value)
        if op is None or not op.is_uniform:
            return None
        return op.src if op.name == "tt.splat" else self.constant(op.value, shaped(value.type, ()))
