"""The parts of a module. Values, operations and blocks are compared by identity."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.finding import Frame

_WIDTH = re.compile(r"(?:[su]?i|b?f)(\d+)")


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar (empty `shape`) or a tensor of `element`.

    `element` is MLIR's name (`i1`, `f32`, `bf16`, `f8E4M3FN`), `ptr` or `tensordesc`. The last two
    have a `pointee`, which is a tensor for a descriptor or a block pointer.
    """

    element: str
    shape: tuple[int, ...] = ()
    pointee: "Type | None" = None

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_integer(self) -> bool:
        return self.element.lstrip("su").startswith("i")

    @property
    def is_float(self) -> bool:
        return self.element.startswith(("f", "bf"))

    @property
    def is_pointer(self) -> bool:
        """Whether this is a plain pointer or a tensor of them."""
        return self.pointee is not None and not self.is_tiled

    @property
    def is_tiled(self) -> bool:
        """Whether this is a descriptor or a block pointer."""
        return self.pointee is not None and bool(self.pointee.shape)

    @property
    def bits(self) -> int:
        width = _WIDTH.match(self.element)
        return int(width[1]) if width else 64

    @property
    def item_bytes(self) -> int:
        return max(1, self.bits // 8)


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """An operation's result or a block's argument. `name` is the printer's, and is not unique."""

    name: str
    type: Type


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Op:
    """An operation. `frames` runs from its own line out through the calls that were inlined.

    Attributes are numbers, strings, or tuples and dicts of them; an enum is its number. A dense
    constant is one number if all its elements are equal. `successors` index the enclosing region.
    `id` is the line of the module's text on which the operation ends, counted from 1.
    """

    name: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: Mapping[str, Any]
    regions: tuple["Region", ...] = ()
    successors: tuple[int, ...] = ()
    frames: tuple[Frame, ...] = ()
    id: int = 0

    @property
    def result(self) -> Value:
        return self.results[0]

    def segments(self) -> tuple[tuple[Value, ...], ...]:
        """Split the operands into the groups of an operation that has optional ones."""
        rest = iter(self.operands)
        sizes = self.attributes["operandSegmentSizes"]
        return tuple(tuple(next(rest) for _ in range(size)) for size in sizes)

    def walk(self) -> Iterator["Op"]:
        """Yield this operation, then all those inside it."""
        yield self
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield from op.walk()

    def __repr__(self) -> str:
        return f"<{self.name} {' '.join(value.name for value in self.results)}>"


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    arguments: tuple[Value, ...]
    ops: tuple[Op, ...]


Region = tuple[Block, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A function. It has several blocks only if it returns early."""

    name: str
    body: Region
    public: bool
    parameter_attributes: tuple[Mapping[str, Any], ...]

    @property
    def parameters(self) -> tuple[Value, ...]:
        return self.body[0].arguments

    def walk(self) -> Iterator[Op]:
        for block in self.body:
            for op in block.ops:
                yield from op.walk()


@dataclass(frozen=True, slots=True, eq=False)
class Module:
    """A kernel, and the functions it calls that were not inlined."""

    functions: Mapping[str, Function]

    @property
    def entry(self) -> Function:
        return next(function for function in self.functions.values() if function.public)

    def walk(self) -> Iterator[Op]:
        for function in self.functions.values():
            yield from function.walk()
