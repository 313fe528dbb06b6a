"""Def-use chains, and slices along them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tilewright.ir.control_flow import copies, jumps, returns
from tilewright.ir.nodes import Block, Module, Op, Region, Value
from tilewright.ir.operations import Trait, names_with

_CONTROL_FLOW = names_with(Trait.CONTROL_FLOW)
_ON_CHIP = ("tw.chip_load", "tw.chip_store", "tw.chip_elements")


def closure(starts: Iterable[Value], step: Callable[[Value], Iterable[Value]]) -> set[Value]:
    """Return `starts` and all that repeating `step` reaches from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(step(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


class DefUse:
    """The def-use chains of a parsed module or of a simplified kernel.

    - `definitions`: the operation that gives each result, in the order of execution.
    - `owners`: for a block argument, the operation whose region has the block.
    - `users`: the operations that take a value, once for each use.
    - `sources` and `destinations`: the values that control flow, or a buffer in shared or tensor
      memory, copies to and from a value.
    - `blocks` and `parents`: the block and the operation that directly enclose an operation.
    """

    def __init__(self, root: Module | Block) -> None:
        self.definitions: dict[Value, Op] = {}
        self.owners: dict[Value, Op] = {}
        self.users: defaultdict[Value, list[Op]] = defaultdict(list)
        self.sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self.destinations: defaultdict[Value, list[Value]] = defaultdict(list)
        self.blocks: dict[Op, Block] = {}
        self.parents: dict[Op, Op] = {}
        self._functions = root.functions if isinstance(root, Module) else {}
        if isinstance(root, Block):
            self._visit((root,), None)
        for function in self._functions.values():
            self._visit(function.body, None)
        self._link_on_chip()

    def _visit(self, region: Region, parent: Op | None) -> None:
        for block in region:
            if parent:
                self.owners.update(dict.fromkeys(block.arguments, parent))
                self.parents.update(dict.fromkeys(block.ops, parent))
            for op in block.ops:
                self.blocks[op] = block
                for operand in op.operands:
                    self.users[operand].append(op)
                for inner in op.regions:
                    self._visit(inner, op)
                if op.name in _CONTROL_FLOW:
                    self._link(copies(op, self._functions))
                for target, values in jumps(op):
                    self._link(zip(values, region[target].arguments, strict=True))
                for result in op.results:
                    self.definitions[result] = op

    def _link_on_chip(self) -> None:
        """A Gluon kernel's load from a buffer may be a copy of anything that is stored there."""
        accesses = [op for op in self.blocks if op.name in _ON_CHIP]
        stores = [op for op in accesses if op.name != "tw.chip_load" and op.value]
        for load in (op for op in accesses if op.results):
            sharing = (op for op in stores if not set(load.buffers).isdisjoint(op.buffers))
            self._link((op.value, load.result) for op in sharing)

    def _link(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for source, destination in pairs:
            self.sources[destination].append(source)
            self.destinations[source].append(destination)

    def loop_depth(self, item: Op | Value) -> int:
        """Return how many loops of its function enclose an operation or a value's definition."""
        if isinstance(item, Value) and item in self.definitions:
            item = self.definitions[item]
        parent = self.parents.get(item) if isinstance(item, Op) else self.owners.get(item)
        return self.loop_depth(parent) + parent.has(Trait.LOOP) if parent else 0

    def inputs(self, value: Value, through: Callable[[Op], object] = bool) -> Sequence[Value]:
        """Return the values that one is directly copied or computed from.

        Copies always count. Any other operation counts if `through` accepts it. An induction
        variable is computed from its loop's `lb` and `step`.
        """
        if sources := self.sources.get(value):
            return sources
        op = self.definitions.get(value) or self.owners.get(value)
        if op is None or not through(op):
            return ()
        if op.name == "scf.for":
            return op.lb, op.step
        returned = (each for region in op.regions for values in returns(region) for each in values)
        return *op.operands, *returned

    def backward_slice(
        self,
        values: Iterable[Value],
        through: Callable[[Op], object] = bool,
        only: Callable[[Value], object] = bool,
    ) -> set[Value]:
        """Return `values` and all that they are computed from, by way of operations that `through`
        accepts and values that `only` accepts."""
        return closure(filter(only, values), lambda each: filter(only, self.inputs(each, through)))
