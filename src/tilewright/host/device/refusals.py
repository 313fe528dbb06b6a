"""Calls that PyTorch's CPU kernels accept and its CUDA kernels refuse.

A CPU build cannot be asked about these. The dtypes and the words are those that torch 2.11 gave on
an H200, but for the error of a GPU without fp8, which is from reports in PyTorch's tracker. Dtypes
that a later release may well add, such as 8-bit floats in `abs`, are left out.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.compat.interception import Interceptor
from tilewright.compat.tensors import tensors_in
from tilewright.host.device import names
from tilewright.host.session import emulated_target

_INTEGERS = {
    torch.uint8: "Byte",
    torch.int8: "Char",
    torch.int16: "Short",
    torch.int32: "Int",
    torch.int64: "Long",
}
_FP8 = {
    torch.float8_e4m3fn: "Float8_e4m3fn",
    torch.float8_e5m2: "Float8_e5m2",
    torch.float8_e4m3fnuz: "Float8_e4m3fnuz",
    torch.float8_e5m2fnuz: "Float8_e5m2fnuz",
}
_HALVES = {torch.float16: "Half", torch.bfloat16: "BFloat16"}
_NO_BLAS = _INTEGERS | _FP8
_KERNELS = {
    **dict.fromkeys(("addbmm", "addmm", "mm"), ("addmm_cuda", _NO_BLAS)),
    **dict.fromkeys(("addmv", "mv"), ("addmv_impl_cuda", _NO_BLAS)),
    **dict.fromkeys(("baddbmm", "bmm"), ("baddbmm_cuda", _NO_BLAS)),
    **dict.fromkeys(("dot", "vdot"), ("dot", _NO_BLAS)),
    "avg_pool2d": ("avg_pool2d_out_cuda_frame", _INTEGERS),
    "avg_pool3d": ("avg_pool3d_out_cuda", _INTEGERS),
    "max_pool1d": ("max_pool2d_with_indices_out_cuda_frame", _INTEGERS),
    "max_pool2d_with_indices": ("max_pool2d_with_indices_out_cuda_frame", _INTEGERS),
    "max_pool3d_with_indices": ("max_pool3d_with_indices_out_frame", _INTEGERS),
    "upsample_bicubic2d": ("upsample_bicubic2d_out_frame", _INTEGERS),
    "upsample_bilinear2d": ("upsample_bilinear2d_out_frame", _INTEGERS),
    "_upsample_bilinear2d_aa": ("upsample_bilinear2d_out_frame", _INTEGERS),
    "igamma": ("igamma_cuda", _HALVES),
    "igammac": ("igammac_cuda", _HALVES),
    "histc": ("histc", _HALVES),
}
"""For an ATen operator, the name of its CUDA kernel, and the dtypes that this lacks."""
_SCALED_PRODUCTS = ("_scaled_mm", "_scaled_mm_v2")
_MAY_REACH_THEM = names.PRODUCTS | {
    *("bilinear", "inner", "interpolate", "linalg_matrix_power", "matrix_power", "tensordot"),
    *(f"{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)),
    *("addbmm_", "addmm_", "addmv_", "baddbmm_", "_int_mm", *_SCALED_PRODUCTS),
    *_KERNELS,
}
_FIRST_WITH_FP8 = (8, 9)

_FLOAT32_ONLY = {
    *("bincount", "cdist", "cholesky", "cholesky_inverse", "cholesky_solve", "ctc_loss", "det"),
    *("geqrf", "inverse", "logdet", "lu", "lu_solve", "orgqr", "ormqr", "pinverse", "qr"),
    *("slogdet", "svd", "triangular_solve"),
}
_ONLY_MOVE_OR_COMPARE = names.REARRANGES | {
    *("channel_shuffle", "count_nonzero", "eq", "equal", "fill", "getitem", "index", "index_copy"),
    *("index_fill", "index_put", "isin", "isnan", "masked_fill", "masked_scatter", "masked_select"),
    *("ne", "pad", "pixel_shuffle", "pixel_unshuffle", "scatter", "setitem", "take_along_dim"),
    *("tril", "triu", "where"),
}
"""CUDA does no arithmetic on 8-bit floats, and gains more of these with each release."""


def has_on_cuda(name: str, dtype: torch.dtype) -> bool:
    """Whether CUDA may have an operator in a narrow float that the CPU lacks it in."""
    if dtype in _FP8:
        return name.strip("_") in _ONLY_MOVE_OR_COMPARE
    if name.startswith("fft_"):
        return dtype is torch.float16
    return name not in _FLOAT32_ONLY and not name.startswith(("linalg_", "special_"))


def is_refusal(error: Exception) -> bool:
    return any(str(error).startswith(f'"{kernel}" ') for kernel, _ in _KERNELS.values())


def may_refuse(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if name not in _MAY_REACH_THEM or not (operands := tensors_in((*args, *kwargs.values()))):
        return False
    return operands[0].dtype in (_KERNELS[name][1] if name in _KERNELS else _NO_BLAS)


def as_on_cuda(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make a call, and raise CUDA's error if it reaches an operator that CUDA would refuse."""
    with _INTERCEPTOR.active():
        return func(*args, **kwargs)


def check(op: Any, args: tuple[Any, ...]) -> None:
    """Raise CUDA's error if it would refuse this call of an ATen overload."""
    name, target = op.overloadpacket.__name__.removesuffix("_"), emulated_target()
    if name in _KERNELS:
        _check_dtype(name, tensors_in(args))
    elif target is not None and target.backend == "cuda":
        if name == "convolution":
            _check_convolution(args[0], args[1], args[6], args[8])
        elif name == "_int_mm":
            _check_int_mm(*args[:2])
        elif name in _SCALED_PRODUCTS:
            _check_scaled_mm(args[0], args[1], target.capability)


def _checked(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    check(op, args)
    return op(*args, **kwargs)


def _check_dtype(name: str, operands: list[Tensor]) -> None:
    """Mixed dtypes get another error, and an empty product needs no kernel."""
    (kernel, lacking), dtype = _KERNELS[name], operands[0].dtype
    is_empty = kernel != "dot" and not all(each.numel() for each in operands)
    if dtype in lacking and not is_empty and all(each.dtype is dtype for each in operands):
        raise NotImplementedError(f"\"{kernel}\" not implemented for '{lacking[dtype]}'")


def _check_convolution(x: Tensor, weight: Tensor, transposed: bool, groups: int) -> None:
    if x.dtype not in _NO_BLAS or x.dtype is not weight.dtype or not x.numel():
        return
    if groups > 1 and groups == x.shape[1] and x.dim() < 5 and not transposed:
        kernel = "conv_depthwise2d_forward_cuda"
        raise NotImplementedError(f"\"{kernel}\" not implemented for '{_NO_BLAS[x.dtype]}'")
    if x.dtype in (torch.uint8, torch.int8, torch.int32):
        raise RuntimeError("GET was unable to find an engine to execute this computation")
    raise RuntimeError(f"getCudnnDataTypeFromScalarType() not supported for {_NO_BLAS[x.dtype]}")


def _check_int_mm(a: Tensor, b: Tensor) -> None:
    if a.dim() != 2 or b.dim() != 2:
        return
    if len(a) <= 16:
        raise RuntimeError(f"self.size(0) needs to be greater than 16, but got {len(a)}")
    for name, size in (("self", a.shape[1]), ("mat2", b.shape[1])):
        if not size or size % 8:
            raise RuntimeError(
                f"{name}.size(1) needs to be greater than 0 and a multiple of 8, but got {size}"
            )


def _check_scaled_mm(a: Tensor, b: Tensor, capability: tuple[int, int]) -> None:
    if capability < _FIRST_WITH_FP8:
        raise RuntimeError(
            "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or"
            " 8.9, or ROCm MI300+"
        )
    if a.dim() != 2 or b.dim() != 2 or not a.numel() or not b.numel():
        return
    if a.shape[1] % 16:
        raise RuntimeError(
            "Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape:"
            f" ({len(a)}x{a.shape[1]})."
        )
    if len(b) % 16 or b.shape[1] % 16:
        raise RuntimeError(f"mat2 shape ({len(b)}x{b.shape[1]}) must be divisible by 16")
    if a.dtype is b.dtype is torch.float8_e5m2:
        raise ValueError("Multiplication of two Float8_e5m2 matrices is not supported")
    is_misplaced = (a.stride(0) == 1 and len(a) > 1) or b.stride(1) == 1
    if is_misplaced and capability < (10, 0):  # Later GPUs may take other layouts.
        raise RuntimeError(
            "Only multiplication of row-major and column-major matrices is supported by cuBLASLt"
        )


def _overloads() -> list[str]:
    operators = [*_KERNELS, "convolution", "_int_mm", *_SCALED_PRODUCTS]
    return [f"{name}{variant}" for name in operators for variant in ("", "_", ".out")]


_INTERCEPTOR = Interceptor("HPU", _overloads, _checked)
