"""Rewrites a module into one block of fewer kinds of operation.

Calls are inlined, common subexpressions eliminated, and block pointers and descriptors become plain
pointers with masks. The result uses these operations of our own:

- `tw.inline`: a region that is run once, and may branch and return early;
- `tw.access`: any memory operation, described by its `Access` attribute;
- `tw.descriptor`: reports the values that a descriptor was given;
- `tw.round_to_tf32`: rounds what is loaded through a descriptor that asks for it;
- `tw.unreachable`: the whole of a block that nothing jumps to;
- `tw.hint`: checks the hints on one value;
- `tw.executed`: notes that a `BasicBlock` of the original operations has run.
"""

from tilewright.ir.simplify.accesses import REWRITES, Action, Ordering, Update, flatten
from tilewright.ir.simplify.rewriter import BasicBlock, Hint, simplify
from tilewright.ir.simplify.sketches import sketch_of

REWRITTEN = frozenset({*REWRITES, "tt.call"})
"""The operations that never appear in the result."""

__all__ = [
    "REWRITTEN",
    "Action",
    "BasicBlock",
    "Hint",
    "Ordering",
    "Update",
    "flatten",
    "simplify",
    "sketch_of",
]
