"""Rewrites a module into one block of fewer kinds of operation.

Calls are inlined, equal pure operations merged, and block pointers and descriptors become plain
pointers with masks. The result uses these operations of our own:

- `tw.inline`: a region that is run once, and may branch and return early;
- `tw.access`: any memory operation, with an `Access` attribute and the operands of `Operands`;
- `tw.descriptor`: reports the values that a descriptor was given;
- `tw.hint`: checks the hints on one value;
- `tw.executed`: notes that a `BasicBlock` of the original operations has run.
"""

from tilewright.ir.simplify.accesses import (
    REWRITES,
    Access,
    Action,
    Operands,
    Ordering,
    Update,
    flatten,
)
from tilewright.ir.simplify.rewriter import BasicBlock, Hint, simplify

REWRITTEN = frozenset({*REWRITES, "tt.call"})
"""The operations that never appear in the result."""

__all__ = [
    "REWRITTEN",
    "Access",
    "Action",
    "BasicBlock",
    "Hint",
    "Operands",
    "Ordering",
    "Update",
    "flatten",
    "simplify",
]
