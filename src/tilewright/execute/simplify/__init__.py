"""Rewrites a module into one block of fewer kinds of operation.

Calls are inlined, equal pure operations merged, and block pointers and descriptors become plain
pointers with masks. The result uses these operations of our own:

- `tw.inline`: a region that is run once, and may branch and return early;
- `tw.access`: any memory operation, with a `Transfer` attribute and the operands of `Operands`;
- `tw.descriptor`: reports the values that a descriptor was given;
- `tw.hint`: checks the hints on one value;
- `tw.passed`: notes that a stretch of the original operations has run.
"""

from tilewright.execute.simplify.accesses import Operands, Transfer, flatten
from tilewright.execute.simplify.rewriter import simplify

__all__ = ["Operands", "Transfer", "flatten", "simplify"]
