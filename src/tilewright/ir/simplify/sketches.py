"""Cuts a simplified kernel down to a sketch: the addresses and masks of its reads or its writes."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.errors import Unsupported
from tilewright.ir.def_use import DefUse
from tilewright.ir.nodes import Block, Op, Value
from tilewright.ir.operations import Effect, Trait

_STEERING = ("lb", "ub", "step", "condition")


def sketch_of(kernel: Block, effect: Effect, *, whole_flow: bool = False) -> Block:
    """Mark the accesses with an `effect` as `sketched`, and keep only what they need.

    Every other value becomes poison. A load that steers is still made. With `whole_flow`, every
    branch and loop is kept, and the `tw.executed` that note the way through them.
    """
    chains = DefUse(kernel)
    sketched = {op for op in kernel.walk() if effect & op.effect}
    if any(op.name in ("tw.allocate", "tw.partition") for op in kernel.walk()):
        raise Unsupported("a sketch of a Gluon kernel with buffers or partitions")
    if other := next((op for op in sketched if op.name != "tw.access"), None):
        raise Unsupported(f"a sketch of {other.name}")
    steps = [op for op in kernel.walk() if whole_flow and op.name == "tw.executed"]
    needed = _needed(chains, sketched, [op for op in steps if _is_control_flow(chains, op)])

    def rewritten(op: Op) -> Iterator[Op]:
        if op in sketched:
            unused = tuple(Value("", each.type) for each in op.results)
            yield replace(op, results=unused, attributes={**op.attributes, "sketched": True})
        if op in needed and op.has(Trait.CONTROL_FLOW):
            yield replace(op, regions=tuple(tuple(map(cut, each)) for each in op.regions))
        elif op in needed or op.has(Trait.TERMINATOR):
            yield op
        else:
            yield from (Op("ub.poison", (), (each,), {}, id=op.id) for each in op.results)

    def cut(block: Block) -> Block:
        return replace(block, ops=tuple(new for op in block.ops for new in rewritten(op)))

    return cut(kernel)


def _is_control_flow(chains: DefUse, op: Op) -> bool:
    """Whether only loops and branches enclose an operation, and no reduction."""
    parent = chains.parents.get(op)
    return not parent or (parent.has(Trait.CONTROL_FLOW) and _is_control_flow(chains, parent))


def _needed(chains: DefUse, accesses: set[Op], kept: list[Op]) -> set[Op]:
    """The operations that decide whether some others run, and where the accesses go."""
    ops, values = set[Op](), set[Value]()
    pending: list[Op | Value | None] = [
        each for op in accesses for each in (op.ptr, op.mask, chains.parents.get(op))
    ]
    pending += kept
    while pending:
        item = pending.pop()
        if isinstance(item, Value) and item not in values:
            values.add(item)
            pending += *chains.inputs(item), chains.definitions.get(item), chains.owners.get(item)
        elif isinstance(item, Op) and item not in ops:
            ops.add(item)
            pending.append(chains.parents.get(item))
            if item.has(Trait.CONTROL_FLOW):
                ends = (block.terminator for region in item.regions for block in region)
                for op in (item, *ends):
                    pending += map(vars(op.named(op.operands)).get, _STEERING)
    return ops
