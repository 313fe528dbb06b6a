"""The parts of a module. Values, operations and blocks are compared by identity."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from tilewright.finding import Frame
from tilewright.ir.operations import OPERATIONS, UNKNOWN, Effect, OpInfo, Trait
from tilewright.ir.printer import Printer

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

    def __str__(self) -> str:
        scalar = f"{self.element}<{self.pointee}>" if self.pointee else self.element
        return "x".join([*map(str, self.shape), scalar])


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """An operation's result or a block's argument. Its `name`, from the text, is not unique."""

    name: str
    type: Type


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Op:
    """An operation. `frames` runs from its own line out through the calls that were inlined.

    Operands, regions and attributes can be read by their names in the table of operations:
    `op.ptr` is a value, `op.mask` a value or None, `op.init_args` a tuple, `op.body` a region,
    `op.axis` a number and `op.predicate` a member of its enum (None if an enum is not given).

    `attributes` holds numbers, strings, or tuples and dicts of them. A dense constant is one number
    if all its elements are equal. `successors` index the enclosing region. `id` is the line of the
    module's text on which the operation ends, counted from 1.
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

    @property
    def info(self) -> OpInfo:
        return OPERATIONS.get(self.name, UNKNOWN)

    def has(self, traits: Trait) -> bool:
        return traits in self.info.traits

    @property
    def effect(self) -> Effect:
        """What this operation itself, its regions aside, may do to global memory."""
        effect = self.info.effect
        return effect if isinstance(effect, Effect) else effect(self.attributes)

    @property
    def address(self) -> Value | None:
        """The pointer, block pointer or descriptor that a load, store or atomic goes through."""
        return self.operands[0] if self.info.address else None

    @property
    def is_uniform(self) -> bool:
        """Whether this is a splat, or a constant whose elements are all equal."""
        constant = self.name == "arith.constant" and not isinstance(self.value, tuple)
        return constant or self.name == "tt.splat"

    def named(self, values: Sequence[Any], names: Sequence[str] = ()) -> SimpleNamespace:
        """Return `values`, which has one item for each operand, under the operands' names.

        `names` are for an operation that has no row in the table.
        """
        names = names or self.info.operands
        sizes = self.attributes.get("operandSegmentSizes")
        if sizes is None:  # Then all optional and variadic operands have one length.
            varying = sum(name[-1] in "?*" for name in names)
            length = (len(values) - len(names) + varying) // max(varying, 1)
            sizes = [length if name[-1] in "?*" else 1 for name in names]
        found, start = {}, 0
        for name, size in zip(names, sizes, strict=True):
            group, start = values[start : start + size], start + size
            found[name.rstrip("?*")] = group if name[-1] == "*" else group[0] if size else None
        return SimpleNamespace(**found)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `copy` and `pickle` look for hooks before the fields are set.
            raise AttributeError(name)
        info = self.info
        if name in info.regions:
            return self.regions[info.regions.index(name)]
        if name in info.enums:
            return info.enums[name](self.attributes[name]) if name in self.attributes else None
        if name in self.attributes:
            return self.attributes[name]
        if name in (operands := vars(self.named(self.operands))):
            return operands[name]
        raise AttributeError(f"{self.name} has no operand, region or attribute {name!r}")

    def walk(self) -> Iterator["Op"]:
        """Yield this operation, then all those inside it."""
        yield self
        for region in self.regions:
            for block in region:
                yield from block.walk()

    def __str__(self) -> str:
        return "\n".join(Printer().op(self))

    def __repr__(self) -> str:
        return f"<{self.name} {' '.join(value.name for value in self.results)}>"


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    arguments: tuple[Value, ...]
    ops: tuple[Op, ...]

    @property
    def terminator(self) -> Op:
        return self.ops[-1]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield from op.walk()

    def __str__(self) -> str:
        return "\n".join(Printer().block(self, "^0"))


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
            yield from block.walk()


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

    def __str__(self) -> str:
        return "\n\n".join("\n".join(Printer().function(each)) for each in self.functions.values())
