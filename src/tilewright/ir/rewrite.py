"""Copies a module, and lets a subclass change types and operations on the way."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.ir.control_flow import block_order
from tilewright.ir.nodes import Block, Function, Module, Op, Region, Type, Value
from tilewright.ir.simplify.writer import Writer


class Rewrite:
    """One pass. `new[value]` is the copy of a value, and `writer` inserts at the current place.

    Every function gains parameters of the types in `added`, which calls hand on. `given` has them
    for the function that is being copied.
    """

    added: tuple[Type, ...] = ()

    def __init__(self) -> None:
        self.new: dict[Value, Value] = {}
        self.writer = Writer(lower_only=True)
        self.given: tuple[Value, ...] = ()

    def type_of(self, value: Value) -> Type:
        """The type of a value's copy."""
        return value.type

    def visit(self, op: Op) -> Sequence[Value]:
        """Write what replaces an operation, and return what replaces its results."""
        return self.copy(op)

    def copy(
        self,
        op: Op,
        operands: Iterable[Value] | None = None,
        types: Iterable[Type] | None = None,
        **attributes: object,
    ) -> tuple[Value, ...]:
        """Write an operation again, by default on the copies of its operands."""
        used = tuple(map(self.new.__getitem__, op.operands) if operands is None else operands)
        kinds = map(self.type_of, op.results) if types is None else types
        copy = replace(
            op,
            operands=used + (self.given if op.name == "tt.call" else ()),
            results=tuple(map(Value, (each.name for each in op.results), kinds)),
            attributes={**op.attributes, **attributes},
            regions=tuple(map(self.region, op.regions)),
        )
        self.writer.frames, self.writer.op_id = op.frames, op.id
        return self.writer.add(copy)

    def run(self, module: Module) -> Module:
        return Module({name: self._function(each) for name, each in module.functions.items()})

    def _function(self, function: Function) -> Function:
        self.given = tuple(Value("", kind) for kind in self.added)
        entry, *rest = self.region(function.body)
        body = (replace(entry, arguments=entry.arguments + self.given), *rest)
        attributes = function.parameter_attributes + ({},) * len(self.added)
        return replace(function, body=body, parameter_attributes=attributes)

    def region(self, region: Region) -> Region:
        for value in (each for block in region for each in block.arguments):
            self.new[value] = Value(value.name, self.type_of(value))
        bodies: list[list[Op]] = [[] for _ in region]
        for index in block_order(region) if region else ():
            with self.writer.block(bodies[index]):
                for op in region[index].ops:
                    self.writer.frames, self.writer.op_id = op.frames, op.id
                    self.new.update(zip(op.results, self.visit(op), strict=True))
        unreachable = (Op("tw.unreachable", (), (), {}),)
        return tuple(
            Block(tuple(map(self.new.__getitem__, block.arguments)), tuple(ops) or unreachable)
            for block, ops in zip(region, bodies, strict=True)
        )
