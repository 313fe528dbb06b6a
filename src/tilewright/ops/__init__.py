"""ATen's pointwise operators as Triton kernels: `tilewright.ops.reciprocal(x)`, `.add_(x, y)`, ...

`Backend` and `Tiling` are for those who write a back end. `OPERATORS`, `Pointwise` and `backends`
are for Tilewright's other packages, and are not public.
"""

from tilewright.ops import backends
from tilewright.ops.aten import AtenOperator as _AtenOperator
from tilewright.ops.backends import Backend
from tilewright.ops.decorator import Pointwise
from tilewright.ops.library import OPERATORS
from tilewright.ops.tiling import Tiling

__all__ = ["OPERATORS", "Backend", "Pointwise", "Tiling", "backends"]
__all__.extend(OPERATORS)
globals().update(OPERATORS)


def __getattr__(name: str) -> _AtenOperator:
    """Tells type checkers that the operators exist. At run time only unknown names get here."""
    raise AttributeError(f"tilewright.ops has no operator {name!r}")
