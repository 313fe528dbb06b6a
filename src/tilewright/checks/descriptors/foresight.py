"""Works out what a launch will do with its descriptors, without running it.

It follows the integer arithmetic of the first programs through the first turns of each loop. A
value that comes from memory is unknown, and so is whatever follows from it or depends on it, so
everything that is reported does happen.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import ir
from tilewright.checks.descriptors.rules import Geometry
from tilewright.finding import Frame, ProgramId

Value = int | Geometry | None
"""An argument: an integer, an address, a descriptor from the host, or something unknown."""

_TURNS = 2


def _quotient(a: int, b: int) -> int | None:
    return None if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[..., int | None]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _quotient,
    "arith.remsi": lambda a, b: a - b * (_quotient(a, b) or 0) if b else None,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.extsi": int,
    "arith.trunci": int,
    "arith.select": lambda condition, a, b: a if condition else b,
    "tt.bitcast": int,
}
# In the order of MLIR's `CmpIPredicate`. The unsigned ones follow, and are left unknown.
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


@dataclass(frozen=True, slots=True)
class Use:
    """Like a `DescriptorUse`, but any value may be unknown."""

    action: str
    frames: tuple[Frame, ...]
    layout: Geometry
    inner_offset: int | None
    program: ProgramId


def foresee(module: ir.Module, arguments: Sequence[Value], grid: ProgramId) -> Iterator[Use]:
    """`arguments` has a value for each parameter of the entry function."""
    for program in ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)):
        if all(map(operator.lt, program, grid)):
            walk = _Walk(program, grid)
            walk.region(module.entry.body, arguments)
            yield from walk.uses


class _Walk:
    def __init__(self, program: ProgramId, grid: ProgramId) -> None:
        self.uses: list[Use] = []
        self._program, self._grid = program, grid
        self._known: dict[ir.Value, Any] = {}

    def region(self, region: ir.Region, arguments: Sequence[Any]) -> list[Any]:
        """Follow a region as far as its branches are known, and return what it yields."""
        block = region[0]
        for _ in region:
            self._bind(block.arguments, arguments)
            for op in block.ops[:-1]:
                self._bind(op.results, self._evaluate(op, self._values(op.operands)))
            last = block.ops[-1]
            arguments = self._values(last.operands)
            if last.name == "cf.br":
                block = region[last.successors[0]]
            elif last.name == "cf.cond_br" and arguments[0] is not None:
                way = 0 if arguments[0] else 1
                block = region[last.successors[way]]
                arguments = self._values(last.segments()[1 + way])
            else:
                break
        return list(arguments)

    def _values(self, values: Sequence[ir.Value]) -> list[Any]:
        return [self._known.get(value) for value in values]

    def _bind(self, names: Sequence[ir.Value], values: Sequence[Any]) -> None:
        for place, name in enumerate(names):
            value = values[place] if place < len(values) else None
            if isinstance(value, int) and name.type.is_integer:
                half = 1 << name.type.bits - 1
                value = (value + half) % (2 * half) - half
            elif isinstance(value, int) and not name.type.is_pointer:
                value = None
            self._known[name] = None if name.type.shape else value

    def _evaluate(self, op: ir.Op, inputs: list[Any]) -> Sequence[Any]:
        if op.name == "tt.make_tensor_descriptor":
            return [self._make(op, inputs)]
        if op.name.startswith("tt.descriptor_") and inputs[0] is not None:
            offset = inputs[2] if op.name.endswith(("gather", "scatter")) else inputs[-1]
            self.uses.append(Use(op.name[3:], op.frames, inputs[0], offset, self._program))
        elif op.name == "scf.for":
            return self._loop(op, *inputs)
        elif None not in inputs:
            return self._compute(op, inputs)
        return ()

    def _compute(self, op: ir.Op, inputs: list[Any]) -> Sequence[Any]:
        match op.name:
            case name if name in _ARITHMETIC:
                return [_ARITHMETIC[name](*inputs)]
            case "arith.constant" if isinstance(op.attributes["value"], int):
                return [op.attributes["value"]]
            case "arith.cmpi" if op.attributes["predicate"] < len(_COMPARISONS):
                return [int(_COMPARISONS[op.attributes["predicate"]](*inputs))]
            case "tt.get_program_id":
                return [self._program[op.attributes["axis"]]]
            case "tt.get_num_programs":
                return [self._grid[op.attributes["axis"]]]
            case "tt.addptr" if op.result.type.pointee:
                return [inputs[0] + inputs[1] * op.result.type.pointee.item_bytes]
            case "scf.if" if branch := op.regions[0 if inputs[0] else 1]:
                return self.region(branch, ())
        return ()

    def _loop(self, op: ir.Op, start: Any, stop: Any, step: Any, *first: Any) -> Sequence[Any]:
        if None in (start, stop, step) or step <= 0:
            return ()
        carried: Sequence[Any] = first
        for index in range(start, stop, step)[:_TURNS]:
            carried = self.region(op.regions[0], [index, *carried])
        return carried if start + _TURNS * step >= stop else ()

    def _make(self, op: ir.Op, inputs: list[Any]) -> Geometry:
        block = op.result.type.pointee
        assert block is not None
        rank = len(block.shape)
        layout = Geometry(
            item_bytes=block.item_bytes,
            block_shape=block.shape,
            base_address=inputs[0],
            shape=tuple(inputs[1 : 1 + rank]),
            strides=tuple(inputs[1 + rank :]),
        )
        self.uses.append(Use(op.name[3:], op.frames, layout, None, self._program))
        return layout
