"""Older names of what `control_flow` and the table of operations hold."""

from collections.abc import Iterator

from tilewright.ir.control_flow import block_order, copies, jumps
from tilewright.ir.nodes import Op, Value
from tilewright.ir.operations import Trait, names_with

__all__ = ["MOVES", "RETURNS", "block_order", "carried", "is_uniform", "jumps"]
MOVES = names_with(Trait.REARRANGES)
RETURNS = frozenset(
    ["scf.yield", "tt.return", "tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return"]
)


def is_uniform(op: Op) -> bool:
    return op.is_uniform


def carried(op: Op) -> Iterator[tuple[Value, Value]]:
    if op.has(Trait.CONTROL_FLOW):
        yield from copies(op, {})
        for region in op.regions:
            for block in region:
                for target, values in jumps(block.terminator):
                    yield from zip(values, region[target].arguments, strict=True)
