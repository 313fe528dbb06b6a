"""The operators that the Iluvatar back end overrides."""

from triton.language import tensor

from tilewright.ops.decorator import pointwise


@pointwise
def reciprocal(x: tensor) -> tensor:
    """Uses `/`, so that the vendor's compiler need not support `tl.div_rn`."""
    return 1.0 / x
