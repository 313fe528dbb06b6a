"""The walk that copies a module, applying each rewrite on the way."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tilewright.errors import Unsupported
from tilewright.finding import Frame
from tilewright.ir.control_flow import block_order, jumps
from tilewright.ir.nodes import Block, Function, Module, Op, Region, Value
from tilewright.ir.operations import Trait, names_with
from tilewright.ir.simplify import accesses, discards, loops
from tilewright.ir.simplify.accesses import Parts
from tilewright.ir.simplify.writer import Writer

Hint = IntEnum("Hint", "DIVISIBILITY CONTIGUITY CONSTANCY", start=0)

_MAX_CALL_DEPTH = 64
_CONTROL_FLOW = names_with(Trait.CONTROL_FLOW)
_COMBINER_RETURNS = ("tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return")
_HINTS = tuple(f"{dialect}.{hint.name.lower()}" for hint in Hint for dialect in ("tt", "tw"))


@dataclass(frozen=True, slots=True)
class BasicBlock:
    """A run of original operations, by id, that execute one after another. It `branches` if
    control flow ends it, and not a memory access."""

    op_ids: Sequence[int]
    branches: bool


def simplify(module: Module, *, lower_only: bool = False) -> Block:
    """Return the kernel as a block of one `tw.inline`. Its arguments are the flattened parameters.

    With `lower_only`, calls and memory operations are lowered, and nothing is optimized or
    instrumented for the executor. That is the form to reason about.
    """
    writer = Writer(lower_only=lower_only)
    ops: list[Op] = []
    rewriter = _Rewriter(module, writer, {} if lower_only else discards.guards(module), (), 0)
    parameters = rewriter.declare(module.entry.parameters)
    with writer.block(ops):
        rewriter.inline(module.entry, ())
    return Block(parameters, tuple(ops))


class _Rewriter:
    """Copies one call of one function. `callers` is where it was called from."""

    def __init__(
        self,
        module: Module,
        writer: Writer,
        guards: Mapping[Op, discards.Guard],
        callers: tuple[Frame, ...],
        depth: int,
    ) -> None:
        self._module, self._writer, self._callers, self._depth = module, writer, callers, depth
        self._guards = guards
        self._hoisted: set[Op] = set()
        self._parts: dict[Value, Parts] = {}

    def declare(self, values: Sequence[Value]) -> Parts:
        for value in values:
            kinds = accesses.flatten(value.type)
            self._parts[value] = tuple(Value(value.name, kind) for kind in kinds)
        return self._flat(values)

    def inline(self, function: Function, results: Parts) -> None:
        frames = self._writer.frames
        entry, *rest = function.body
        body = self._region((Block((), entry.ops), *rest), {})
        self._writer.add(Op("tw.inline", (), results, {}, (body,), frames=frames))

    def _flat(self, values: Iterable[Value]) -> Parts:
        return tuple(part for value in values for part in self._parts[value])

    def _bind(self, values: Iterable[Value], parts: Iterable[Value]) -> None:
        rest = iter(parts)
        for value in values:
            self._parts[value] = tuple(next(rest) for _ in accesses.flatten(value.type))

    def _region(self, region: Region, owner: Mapping[str, Any]) -> Region:
        if not region:
            return ()
        arguments = [self.declare(block.arguments) for block in region]
        bodies: list[list[Op]] = [[] for _ in region]
        first, *rest = block_order(region)
        with self._writer.block(bodies[first]):
            for index, argument in enumerate(region[first].arguments):
                self._check_hints(argument, owner, f"_arg{index}")
            self._copy_all(region[first])
            for index in rest:
                with self._writer.block(bodies[index]):
                    self._copy_all(region[index])
        unreachable = (Op("tw.unreachable", (), (), {}),)
        return tuple(map(Block, arguments, (tuple(ops) or unreachable for ops in bodies)))

    def _copy_all(self, block: Block) -> None:
        passed: list[int] = []
        for op in block.ops:
            frames = self._writer.frames = op.frames + self._callers
            self._writer.op_id = op.id
            if self._writer.lower_only:
                self._copy(op)
                continue
            leaves = op is block.terminator and op.name not in _COMBINER_RETURNS
            branches = leaves or op.name in _CONTROL_FLOW
            if branches or (passed and op.name in accesses.REWRITES):
                self._writer.many("tw.executed", [], [], block=BasicBlock(tuple(passed), branches))
                passed.clear()
            passed.append(op.id)
            if op not in self._hoisted:
                self._copy(op)
            self._writer.frames = frames
            for result in op.results[:1]:
                self._check_hints(result, op.attributes, "")

    def _copy(self, op: Op) -> None:
        writer, frames = self._writer, self._writer.frames
        if rewrite := accesses.REWRITES.get(op.name):
            parts = map(self._parts.__getitem__, op.operands)
            given = op.named([each if len(each) > 1 else each[0] for each in parts])
            if op in self._guards:
                given.used = self._used_elements(op)
            self._bind(op.results, rewrite(writer, op, given))
        elif op.name == "tt.call":
            self._call(op)
        elif op.name == "arith.select" and op.result.type.is_tiled:
            (condition,), *sides = (self._parts[value] for value in op.operands)
            pairs = zip(*sides, strict=True)
            self._bind(op.results, [writer.select(condition, *pair) for pair in pairs])
        else:
            attributes = {k: v for k, v in op.attributes.items() if not k.startswith(_HINTS)}
            if op.name == "cf.cond_br":
                passed = (len(self._flat(values)) for _, values in jumps(op))
                attributes["operandSegmentSizes"] = (1, *passed)
            regions = []
            for region in op.regions:
                writer.frames = frames
                owner = op.attributes if op.name == "scf.for" else {}
                with writer.apart() if op.name == "tw.partition" else nullcontext():
                    regions.append(self._region(region, owner))
            writer.frames = frames
            operands, results = self._flat(op.operands), self.declare(op.results)
            copy = Op(op.name, operands, results, attributes, tuple(regions), op.successors, frames)
            rewrites_loop = op.name == "scf.for" and not writer.lower_only
            self._bind(op.results, loops.add(writer, copy) if rewrites_loop else writer.add(copy))

    def _used_elements(self, load: Op) -> Value:
        writer, guard = self._writer, self._guards[load]
        for op in guard.hoisted:
            if op not in self._hoisted:
                self._hoisted.add(op)
                writer.frames, writer.op_id = op.frames + self._callers, op.id
                self._copy(op)
        writer.frames, writer.op_id = load.frames + self._callers, load.id
        (used,) = self._parts[guard.condition]
        if not guard.wanted:
            used = writer.binary("arith.xori", used, writer.constant(1, used.type))
        return writer.spread(used, load.result.type.shape)

    def _call(self, op: Op) -> None:
        if self._depth > _MAX_CALL_DEPTH:
            raise Unsupported("a recursive call", op.frames)
        callee = self._module.functions[op.callee]
        inner = _Rewriter(
            self._module, self._writer, self._guards, self._writer.frames, self._depth + 1
        )
        inner._bind(callee.parameters, self._flat(op.operands))
        inner.inline(callee, self.declare(op.results))

    def _check_hints(self, value: Value, attributes: Mapping[str, Any], suffix: str) -> None:
        """Add a check for each hint, at the hint's own line where the host has noted it."""
        if self._writer.lower_only or not (value.type.is_integer or value.type.is_pointer):
            return
        writer, frames = self._writer, self._writer.frames
        for hint in Hint:
            name = hint.name.lower()
            if (amounts := attributes.get(f"tt.{name}{suffix}")) is None:
                continue
            if place := attributes.get(f"tw.{name}_at{suffix}") or attributes.get(f"tw.{name}_at"):
                line, column, file = place.split(":", 2)
                callers = (frames[at + 1 :] for at, x in enumerate(frames) if x.file == file)
                writer.frames = (Frame(file, int(line), int(column)), *next(callers, ()))
            groups = attributes.get(f"tt.contiguity{suffix}", 1)
            writer.many(
                "tw.hint", self._parts[value], [], hint=hint, amounts=amounts, groups=groups
            )
            writer.frames = frames
