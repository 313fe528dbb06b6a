"""Softmax and the norm layers, with their derivatives."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton.language import tensor
from triton.language.extra import libdevice

from tilewright.ops import layout
from tilewright.ops.composed import Call, composed, require, row
from tilewright.ops.dtypes import FLOATS, widened
from tilewright.ops.formula import Formula, jit
from tilewright.ops.library.common import INFINITY, divide, larger


@row
def _softmax_row(x: tensor) -> tensor:
    weights = tl.exp(x - tl.max(x))
    return weights * (1 / tl.sum(weights))


@row
def _safe_softmax_row(x: tensor) -> tensor:
    """A row in which everything is masked out gives zeros."""
    top = tl.reduce(x, 0, larger)
    weights = tl.exp(x - top)
    return tl.where(top == -INFINITY, 0, weights * (1 / tl.sum(weights)))


@row
def _log_softmax_row(x: tensor) -> tensor:
    shifted = x - tl.max(x)
    return shifted - libdevice.log(tl.sum(tl.exp(shifted)))


@row
def _softmax_backward_row(grad_output: tensor, output: tensor) -> tensor:
    return output * (grad_output - tl.sum(grad_output * output))


@row
def _log_softmax_backward_row(grad_output: tensor, output: tensor) -> tensor:
    return grad_output - tl.exp(output) * tl.sum(grad_output)


def _along(call: Call, formula: Formula, x: Tensor, dim: int, dtype: Any) -> Any:
    call.check(x, FLOATS)
    dtype = dtype or x.dtype
    require(type(dim) is int and dtype in FLOATS, "it takes one axis, and gives floats")
    return call.rows(formula, x, dim=dim, results=[dtype], first_as=dtype)


def _widening(x: Tensor, half_to_float: bool) -> torch.dtype | None:
    require(not half_to_float or x.dtype is torch.float16, "half_to_float needs float16")
    return torch.float32 if half_to_float else None


def _backward(
    call: Call, formula: Formula, grad: Tensor, output: Tensor, dim: int, dtype: torch.dtype
) -> Any:
    call.check(grad, FLOATS)
    call.check(output, [grad.dtype])
    is_narrowed = (grad.dtype, dtype) == (torch.float32, torch.float16)
    require(dtype is grad.dtype or is_narrowed, "its inputs differ in dtype")
    require(grad.shape == output.shape and type(dim) is int, "its inputs differ in shape")
    return call.rows(formula, grad, output, dim=dim, results=[dtype])


@composed(_softmax_row, stands_for=["_softmax", "_safe_softmax", "_softmax_backward_data"])
def softmax(call: Call, x: Tensor, dim: int, dtype: Any = None) -> Any:
    return _along(call, _softmax_row, x, dim, dtype)


@composed(_softmax_row, out=True)
def _softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Any:
    return _along(call, _softmax_row, x, dim, _widening(x, half_to_float))


@composed(_safe_softmax_row)
def _safe_softmax(call: Call, x: Tensor, dim: int, dtype: Any = None) -> Any:
    return _along(call, _safe_softmax_row, x, dim, dtype)


@composed(_softmax_backward_row, out=True)
def _softmax_backward_data(
    call: Call, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Any:
    return _backward(call, _softmax_backward_row, grad_output, output, dim, input_dtype)


@composed(_log_softmax_row, stands_for=["_log_softmax", "_log_softmax_backward_data"])
def log_softmax(call: Call, x: Tensor, dim: int, dtype: Any = None) -> Any:
    return _along(call, _log_softmax_row, x, dim, dtype)


@composed(_log_softmax_row, out=True)
def _log_softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Any:
    return _along(call, _log_softmax_row, x, dim, _widening(x, half_to_float))


@composed(_log_softmax_backward_row, out=True)
def _log_softmax_backward_data(
    call: Call, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Any:
    return _backward(call, _log_softmax_backward_row, grad_output, output, dim, input_dtype)


@jit
def _mean(x: tensor) -> tensor:
    return divide(tl.sum(x), x.shape[0].to(x.dtype))


@jit
def _affine(x: tensor, weight: tensor, bias: tensor = None) -> tensor:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


@row
def _layer_norm_row(x: tensor, weight: tensor, bias: tensor, eps: tensor) -> Any:
    mean = _mean(x)
    centered = x - mean
    rstd = libdevice.rsqrt(_mean(centered * centered) + eps)
    return _affine(centered * rstd, weight, bias), mean, rstd


@row
def _layer_norm_backward_row(
    grad_out: tensor, x: tensor, mean: tensor, rstd: tensor, weight: tensor
) -> tensor:
    normalized, grad = (x - mean) * rstd, _affine(grad_out, weight)
    count = x.shape[0].to(x.dtype)
    return (grad * count - tl.sum(grad) - normalized * tl.sum(grad * normalized)) * (rstd / count)


@row
def _layer_norm_backward_column(grad_out: tensor, x: tensor, mean: tensor, rstd: tensor) -> Any:
    return tl.sum(grad_out * ((x - mean) * rstd)), tl.sum(grad_out)


@row
def _rms_norm_row(x: tensor, weight: tensor, eps: tensor) -> Any:
    rstd = libdevice.rsqrt(_mean(x * x) + eps)
    return _affine(x * rstd, weight), rstd


@row
def _rms_norm_backward_row(grad_out: tensor, x: tensor, rstd: tensor, weight: tensor) -> tensor:
    normalized, grad = x * rstd, _affine(grad_out, weight)
    return rstd * (grad - normalized * _mean(grad * normalized))


@row
def _rms_norm_backward_column(grad_out: tensor, x: tensor, rstd: tensor) -> tensor:
    return tl.sum(grad_out * (x * rstd))


def _normalized(call: Call, x: Tensor, shape: Sequence[int], *parameters: Any) -> range:
    """Return the last axes, which have `shape`, as do the parameters that are given."""
    call.check(x, FLOATS)
    require(isinstance(shape, list | tuple) and 0 < len(shape) <= x.dim(), "it has no such axes")
    require(x.shape[-len(shape) :] == tuple(shape), "its last axes are not the normalized shape")
    for each in parameters:
        if each is not None:
            call.check(each, [x.dtype])
            require(each.shape == tuple(shape), "a parameter does not have the normalized shape")
    return range(x.dim() - len(shape), x.dim())


def _statistics(call: Call, grad: Tensor, x: Tensor, dim: range, *saved: Tensor) -> list[Tensor]:
    """Return the saved statistics with an axis of size 1 for each normalized one."""
    call.check(grad, [x.dtype])
    require(grad.shape == x.shape, "its inputs differ in shape")
    geometry = layout.contiguous([*x.shape[: dim.start], *[1] * len(dim)])
    for each in saved:
        call.check(each, [x.dtype, widened(x.dtype)])
        is_whole = each.is_contiguous() and each.numel() == math.prod(geometry.shape)
        require(
            is_whole or each.shape == geometry.shape,
            "a statistic does not have one value for each row",
        )
    return [it if it.shape == geometry.shape else call.schedule.view(it, geometry) for it in saved]


@composed(_layer_norm_row)
def native_layer_norm(
    call: Call, x: Tensor, normalized_shape: Any, weight: Any, bias: Any, eps: float
) -> Any:
    dim, wide = _normalized(call, x, normalized_shape, weight, bias), widened(x.dtype)
    return call.rows(
        _layer_norm_row, x, weight, bias, eps, dim=dim, keepdim=True, results=[x.dtype, wide, wide]
    )


@composed(_layer_norm_row, stands_for=["native_layer_norm", "native_layer_norm_backward"])
def layer_norm(
    call: Call,
    x: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    return native_layer_norm(call, x, normalized_shape, weight, bias, eps)[0]


@composed(_layer_norm_backward_row)
def native_layer_norm_backward(
    call: Call,
    grad_out: Tensor,
    x: Tensor,
    normalized_shape: Any,
    mean: Tensor,
    rstd: Tensor,
    weight: Any,
    bias: Any,
    output_mask: Sequence[bool],
) -> Any:
    dim = _normalized(call, x, normalized_shape, weight, bias)
    inputs = grad_out, x, *_statistics(call, grad_out, x, dim, mean, rstd)
    grads = [None, None, None]
    for parameter, is_wanted in zip((weight, bias), output_mask[1:], strict=True):
        require(parameter is not None or not is_wanted, "a parameter with a gradient is missing")
    if output_mask[0]:
        grads[0] = call.rows(_layer_norm_backward_row, *inputs, weight, dim=dim, results=[x.dtype])
    if output_mask[1] or output_mask[2]:
        across, both = range(dim.start), [x.dtype] * 2
        grads[1:] = call.rows(
            _layer_norm_backward_column, *inputs, dim=across, results=both, sums=True
        )
    return tuple(
        it if is_wanted else None for it, is_wanted in zip(grads, output_mask, strict=True)
    )


@composed(_rms_norm_row)
def _fused_rms_norm(call: Call, x: Tensor, normalized_shape: Any, weight: Any, eps: Any) -> Any:
    dim, wide = _normalized(call, x, normalized_shape, weight), widened(x.dtype)
    eps = torch.finfo(wide).eps if eps is None else eps
    return call.rows(_rms_norm_row, x, weight, eps, dim=dim, keepdim=True, results=[x.dtype, wide])


@composed(_rms_norm_row, stands_for=["_fused_rms_norm", "_fused_rms_norm_backward"])
def rms_norm(
    call: Call, x: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Any:
    return _fused_rms_norm(call, x, normalized_shape, weight, eps)[0]


@composed(_rms_norm_backward_row)
def _fused_rms_norm_backward(
    call: Call,
    grad_out: Tensor,
    x: Tensor,
    normalized_shape: Any,
    rstd: Tensor,
    weight: Any,
    output_mask: Sequence[bool],
) -> Any:
    dim = _normalized(call, x, normalized_shape, weight)
    inputs = grad_out, x, *_statistics(call, grad_out, x, dim, rstd)
    require(weight is not None or not output_mask[1], "a parameter with a gradient is missing")
    grads = [None, None]
    if output_mask[0]:
        grads[0] = call.rows(_rms_norm_backward_row, *inputs, weight, dim=dim, results=[x.dtype])
    if output_mask[1]:
        across = range(dim.start)
        grads[1] = call.rows(
            _rms_norm_backward_column, *inputs, dim=across, results=[x.dtype], sums=True
        )
    return tuple(grads)
