"""PyTorch's own kernels, for the operators that a library's CUDA kernels leave to it.

Without such a library, CUDA's rules are applied to a whole call. With one that would change what
its kernels get, so they are applied here, to each ATen operator that the call comes down to.
"""

from collections.abc import Callable
from typing import Any

from tilewright.compat import modes
from tilewright.host.device import precision, refusals
from tilewright.host.device.cuda_only.variants import VARIANTS


def call(op: Any, kernel: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an operator's CPU `kernel`, so that it gives or raises what the CUDA kernel would."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten":
        return kernel(*args, **kwargs)
    if refusals.may_refuse(name, args, kwargs):
        refusals.check(op, args)
    if modes.schema(op).is_mutable:
        return kernel(*args, **kwargs)
    if name in VARIANTS:
        return VARIANTS[name](kernel, *args, **kwargs)
    if dtype := precision.poor_dtype(name, args, kwargs):
        return precision.accurately(name, kernel, args, kwargs, dtype)
    return kernel(*args, **kwargs)
