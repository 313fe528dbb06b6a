"""ATen operators that PyTorch has for CUDA alone.

Those that tests of kernels use as references get a CPU kernel. Any other stops the script
here though it would not on a GPU, so it is reported as unchecked.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decompositions

from tilewright.compat.tensors import unwatched
from tilewright.host.device import products
from tilewright.host.device.cuda_only import attention, cells
from tilewright.host.session import emulation
from tilewright.support.patches import Patches

_NO_CPU_KERNEL = re.compile(
    r"Could not run '(?P<operator>[^']+)' with arguments from the 'CPU' backend"
    r"|(?P<feature>.+) is not implemented on the CPU"
)


def _convolution(
    x: Any, weight: Any, padding: Any, stride: Any, dilation: Any, groups: int, *_: Any
) -> Any:
    return torch.convolution(x, weight, None, stride, padding, dilation, False, [0], groups)


def _transposed_convolution(
    x: Any, weight: Any, padding: Any, extra: Any, stride: Any, dilation: Any, groups: int, *_: Any
) -> Any:
    return torch.convolution(x, weight, None, stride, padding, dilation, True, extra, groups)


def _depthwise_convolution(
    x: Any, weight: Any, size: Any, bias: Any, stride: Any, padding: Any, dilation: Any
) -> Any:
    return torch.convolution(x, weight, bias, stride, padding, dilation, False, [0], x.shape[1])


def _product(name: str, *args: Any, out: Any = None, **factors: Any) -> Any:
    """A product whose last argument is the dtype of its result."""
    *operands, dtype = args
    with products.in_order_of_k(name):
        result = getattr(torch, name)(*(each.float() for each in operands), **factors).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


_STAND_INS: dict[str, Callable[..., Any]] = {
    **attention.STAND_INS,
    **cells.STAND_INS,
    **{
        f"{name}.{overload}": functools.partial(_product, name)
        for name in ("addmm", "baddbmm", "bmm", "mm")
        for overload in ("dtype", "dtype_out")
    },
    "_conv_depthwise2d": _depthwise_convolution,
    "conv_depthwise3d": _depthwise_convolution,
    "cudnn_batch_norm": decompositions.cudnn_batch_norm,
    "cudnn_batch_norm_backward": decompositions.cudnn_batch_norm_backward,
    "cudnn_convolution": _convolution,
    "cudnn_convolution_transpose": _transposed_convolution,
}


def _as_one_operator(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The autograd engine calls with the mode on, and with gradients not yet marked as CUDA."""
    with unwatched():
        return kernel(*args, **kwargs)


def report_if_missing(error: RuntimeError) -> None:
    """Report a failed operator as unchecked, if it only failed because it has no CPU kernel."""
    if (session := emulation()) and (found := _NO_CPU_KERNEL.match(str(error))):
        what = found["operator"] or found["feature"]
        session.skip("", f"PyTorch has no CPU kernel for `{what}`, so it did not run")


def install(patches: Patches) -> None:
    library = patches.enter_context(torch.library._scoped_library("aten", "IMPL"))
    for name, kernel in _STAND_INS.items():
        if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CPU"):
            library.impl(name, functools.partial(_as_one_operator, kernel), "CPU")
