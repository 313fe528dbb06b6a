"""Reads a module in MLIR's generic form, which prints one operation or block label a line.

Triton's bindings do not expose every attribute, and xDSL takes a millisecond or two an operation,
which is more than the rest of a cached launch.
"""

import re
from dataclasses import replace
from typing import Any

from tilewright.ir import syntax
from tilewright.ir.nodes import Block, Function, Module, Op, Region, Value

_HEAD = re.compile(r'(?:(%[^=]*) = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])? ?(.*)')
_LABEL = re.compile(r"\^bb\d+")


class ParseError(ValueError):
    """The text is not a module in the generic form."""


def parse(text: str) -> Module:
    reader = _Reader(text)
    try:
        (body,) = reader.op().regions
    except (ValueError, LookupError, StopIteration) as error:
        raise ParseError(f"cannot read this line of Triton's IR: {reader.last[:200]}") from error
    functions = [_function(op) for op in body[0].ops if op.name == "tt.func"]
    return Module({function.name: function for function in functions})


def _function(op: Op) -> Function:
    (body,) = op.regions
    return Function(
        name=op.attributes["sym_name"],
        body=body,
        public=op.attributes.get("sym_visibility", "public") == "public",
        parameter_attributes=op.attributes.get("arg_attrs", ({},) * len(body[0].arguments)),
    )


class _Reader:
    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.split("\n")]
        self._locations = syntax.Locations.of(lines)
        numbers = [at for at, line in enumerate(lines, 1) if line and line[0] not in "#!/"]
        self._numbers = numbers[::-1]
        self._lines = [lines[at - 1] for at in self._numbers]
        self._values: dict[str, Value] = {}
        self._forward: dict[Value, str] = {}
        self.last = ""

    def _take(self) -> str:
        self.last = self._lines.pop()
        return self.last

    def op(self) -> Op:
        head = _HEAD.fullmatch(self._take())
        if head is None:
            raise ValueError("not an operation")
        results, name, operands, successors, rest = head.groups("")
        names = operands.split(", ") if operands else []
        used = [self._values.get(operand) for operand in names]
        attributes: dict[str, Any] = {}
        if rest.startswith("<{"):
            properties, rest = syntax.bracketed(rest)
            attributes = syntax.dictionary(properties[1:-1])
        regions = []
        while rest in ("({", "}, {"):
            regions.append(self._region())
            rest = self._take()
        rest = rest.removeprefix("}) ")
        if rest.startswith("{"):
            extra, rest = syntax.bracketed(rest)
            attributes |= syntax.dictionary(extra)
        operand_types, rest = syntax.bracketed(rest.removeprefix(": "))
        result_types, _, location = rest.removeprefix("-> ").partition(" loc(")
        if None in used:
            used = list(map(self._use, names, used, syntax.split(operand_types)))
        return Op(
            name=name,
            operands=tuple(filter(None, used)),
            results=self._define(results, result_types),
            attributes=attributes,
            regions=tuple(regions),
            successors=tuple(int(label[3:]) for label in _LABEL.findall(successors)),
            frames=self._locations.frames(location[:-1]),
            id=self._numbers[len(self._lines)],
        )

    def _use(self, name: str, known: Value | None, kind: str) -> Value:
        """Return a placeholder for a value whose block dominates this one but is printed later."""
        if known is not None:
            return known
        value = Value(name, syntax.type_(kind))
        self._forward[value] = name
        return value

    def _define(self, names: str, types: str) -> tuple[Value, ...]:
        kinds = syntax.split(types[1:-1]) if types.startswith("(") else [types]
        flat: list[str] = []
        for group in filter(None, names.split(", ")):
            stem, _, count = group.partition(":")
            flat += [f"{stem}#{index}" for index in range(int(count))] if count else [stem]
        return tuple(map(self._new, flat, kinds))

    def _new(self, name: str, kind: str) -> Value:
        value = self._values[name] = Value(name, syntax.type_(kind))
        return value

    def _region(self) -> Region:
        outer = len(self._values)
        blocks = []
        while not self._lines[-1].startswith("}"):
            blocks.append(self._block())
        if self._forward and len(blocks) > 1:
            blocks = list(map(self._resolve, blocks))
        while len(self._values) > outer:
            self._values.popitem()
        return tuple(blocks)

    def _block(self) -> Block:
        arguments = []
        if label := _LABEL.match(self._lines[-1]):
            rest = self._take()[label.end() :]
            for argument in syntax.split(syntax.bracketed(rest)[0]) if rest[0] == "(" else ():
                name, _, kind = argument.partition(": ")
                arguments.append(self._new(name, kind.partition(" loc(")[0]))
        ops = []
        while not self._lines[-1].startswith(("}", "^")):
            ops.append(self.op())
        return Block(tuple(arguments), tuple(ops))

    def _resolve(self, block: Block) -> Block:
        """Replace the placeholders of `_use`, once the region's values are all known."""

        def resolved(op: Op) -> Op:
            operands = (self._values.get(self._forward.get(x, ""), x) for x in op.operands)
            regions = (tuple(map(self._resolve, region)) for region in op.regions)
            return replace(op, operands=tuple(operands), regions=tuple(regions))

        return Block(block.arguments, tuple(map(resolved, block.ops)))
