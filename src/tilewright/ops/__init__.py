"""ATen's operators as Triton kernels: `tilewright.ops.reciprocal(x)`, `.add_(x, y)`, `.sum(x)`, ...

`Backend`, `Tiling`, `RowTiling` and `register` are for those who write a back end. The
other names that are no operators are for Tilewright's other packages, and are not public.
"""

from tilewright.ops import backends, dispatch, overrides
from tilewright.ops.backends import Backend
from tilewright.ops.decorator import Generated
from tilewright.ops.formula import syntax_tree
from tilewright.ops.library import OPERATORS
from tilewright.ops.operators import AtenOperator as _AtenOperator
from tilewright.ops.overrides import register
from tilewright.ops.rows.tiling import RowTiling
from tilewright.ops.rows.tracing import RowFormula
from tilewright.ops.tiling import Tiling

__all__ = [
    "OPERATORS",
    "Backend",
    "Generated",
    "RowFormula",
    "RowTiling",
    "Tiling",
    "backends",
    "register",
    "syntax_tree",
]
__all__.extend(OPERATORS)
globals().update(OPERATORS)


def __getattr__(name: str) -> _AtenOperator:
    """Return an operator that the back end adds. To type checkers, this is any operator."""
    added = overrides.find(backends.current()).added if dispatch.exists(name) else {}
    if name not in added:
        raise AttributeError(f"tilewright.ops has no operator {name!r}")
    return added[name]
