"""Casts, copies and fills."""

import functools
import itertools
from functools import partial
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from tilewright.compat.tensors import suggested_memory_format
from tilewright.ops import dtypes, layout, outputs
from tilewright.ops.composed import Call, composed, fitted, require, scalar
from tilewright.ops.errors import UnsupportedCall
from tilewright.ops.formats import Pair
from tilewright.ops.layout import TensorGeometry
from tilewright.ops.rows.plan import axes


@scalar
def _copy(x: tensor) -> tensor:
    return x


@scalar
def _masked_fill(x: tensor, mask: tensor, value: tensor) -> tensor:
    return tl.where(mask, value, x)


@scalar
def _masked_fill_complex(z: Pair, mask: tensor, value: Pair) -> Pair:
    return tl.where(mask, value[0], z[0]), tl.where(mask, value[1], z[1])


def _convert(call: Call, out: Tensor, x: Tensor) -> Tensor:
    require(out.is_complex() or not x.is_complex(), "PyTorch warns that it drops imaginary parts")
    call.fill(out, _copy, x)
    return out


def _layout_like(x: Tensor, memory_format: Any = None) -> TensorGeometry:
    formats = {torch.channels_last: 4, torch.channels_last_3d: 5}
    require(formats.get(memory_format, x.dim()) == x.dim(), f"its rank is not {memory_format}'s")
    if memory_format in (None, torch.preserve_format):
        geometry = outputs.geometry_of(x)
        if geometry.is_dense() or not x.numel():
            return geometry
        return TensorGeometry(geometry.shape, layout.output_strides(geometry.shape, [geometry]))
    return outputs.geometry_of(torch.empty(x.shape, device="meta", memory_format=memory_format))


def _target(call: Call, x: Tensor) -> Tensor:
    """Return the tensor that an operator writes: `x` in place, or else a new one like it."""
    call.check(x)
    return x if call.outs else call.empty(x, _layout_like(x))


@composed(_copy)
def clone(call: Call, x: Tensor, *, memory_format: Any = None) -> Tensor:
    call.check(x)
    return _convert(call, call.empty(x, _layout_like(x, memory_format)), x)


@composed(_copy, in_place=True)
def copy(call: Call, x: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    call.check(x)
    call.check(src)
    require(call.outs or outputs.geometry_of(x).is_dense(), "the result would have gaps")
    return _convert(call, _target(call, x), src)


@composed(_copy)
def _to_copy(
    call: Call,
    x: Tensor,
    *,
    dtype: torch.dtype | None = None,
    layout: Any = None,
    device: Any = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    memory_format: Any = None,
) -> Tensor:
    call.check(x)
    require(device is None or device == x.device, "it copies to another device")
    require(layout in (None, torch.strided) and not pin_memory, "the result is sparse or pinned")
    require(call.schedule.backend.has(dtype or x.dtype), f"it does not take {dtype}")
    return _convert(call, call.empty(x, _layout_like(x, memory_format), dtype), x)


@composed(_copy, in_place=True, varying=["value"])
def fill(call: Call, x: Tensor, value: Any) -> Tensor:
    call.fill(out := _target(call, x), _copy, fitted(value, x.dtype))
    return out


@composed(_copy, in_place=True)
def zero(call: Call, x: Tensor) -> Tensor:
    call.fill(out := _target(call, x), _copy, 0)
    return out


@composed(_masked_fill, in_place=True, varying=["value"])
def masked_fill(call: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    call.check(x, dtypes.ALL | dtypes.COMPLEX)
    call.check(mask, [torch.bool])
    shape = layout.broadcast([tuple(x.shape), tuple(mask.shape)])
    out = x if call.outs else call.empty(x, layout.contiguous(shape))
    formula = _masked_fill_complex if x.is_complex() else _masked_fill
    call.fill(out, formula, x, mask, fitted(value, x.dtype), kept=1)
    return out


@composed(_copy, out=True)
def cat(call: Call, tensors: list[Tensor], dim: int = 0) -> Tensor:
    require(isinstance(tensors, list | tuple) and tensors, "it has no tensors")
    for each in (*tensors, *call.outs):
        call.check(each)
    # PyTorch skips a vector of no elements, whatever the others' shape.
    parts = [each for each in tensors if each.shape != (0,)] or tensors[:1]
    require(parts[0].dim() and type(dim) is int, "it has no such axis")
    (axis,) = axes(dim, parts[0].dim())
    others = {(each.dim(), each.shape[:axis], each.shape[axis + 1 :]) for each in parts}
    require(len(others) == 1, "its tensors differ in shape")
    shape = list(parts[0].shape)
    shape[axis] = sum(each.shape[axis] for each in parts)
    out = _concatenated(call, tensors, shape)
    starts = itertools.accumulate((it.shape[axis] * out.stride(axis) for it in parts), initial=0)
    places = [
        (call.schedule.view(out, TensorGeometry(tuple(each.shape), out.stride()), start), each)
        for each, start in zip(parts, starts, strict=False)
        if each.numel()
    ]
    call.schedule.together(partial(call.fill, place, _copy, each) for place, each in places)
    return out


def _concatenated(call: Call, tensors: list[Tensor], shape: list[int]) -> Tensor:
    """Return the output, which has the memory format that all inputs have."""
    found = {each.dtype for each in tensors}
    require(len(found) == 1 or found.isdisjoint(dtypes.FLOAT8), "its tensors differ in dtype")
    dtype = functools.reduce(torch.promote_types, found)
    formats = set(map(suggested_memory_format, tensors))
    memory_format = formats.pop() if len(formats) == 1 else torch.contiguous_format
    geometry = outputs.geometry_of(torch.empty(shape, device="meta", memory_format=memory_format))
    if not call.outs:
        return call.empty(tensors[0], geometry, dtype)
    out: Tensor = call.outs[0]
    require(out.dtype == dtype and out.shape == geometry.shape, "the output is not the result's")
    outputs.check([(out, dtype, geometry.shape)], [])
    shared = (each.untyped_storage() is out.untyped_storage() for each in tensors)
    require(not any(shared), "the output shares memory with an input")
    return out


def _scattered(call: Call, grad: Tensor, sizes: list[int], view: Any) -> Tensor:
    """Return zeros, but for `grad` in a view of them, which is given on a tensor without memory."""
    call.check(grad)
    try:
        place = view(torch.empty(sizes, device="meta"))
    except (IndexError, RuntimeError, TypeError) as error:
        raise UnsupportedCall(str(error)) from None
    require(place.shape == grad.shape and grad.numel(), "the gradient does not fill the view")
    out = call.empty(grad, layout.contiguous(sizes))
    call.fill(out, _copy, 0)
    _convert(
        call, call.schedule.view(out, outputs.geometry_of(place), place.storage_offset()), grad
    )
    return out


@composed(_copy)
def slice_backward(
    call: Call,
    grad_output: Tensor,
    input_sizes: list[int],
    dim: int,
    start: int,
    end: int,
    step: int,
) -> Tensor:
    view = partial(torch.ops.aten.slice.Tensor, dim=dim, start=start, end=end, step=step)
    return _scattered(call, grad_output, input_sizes, view)


@composed(_copy)
def select_backward(
    call: Call, grad_output: Tensor, input_sizes: list[int], dim: int, index: int
) -> Tensor:
    return _scattered(call, grad_output, input_sizes, partial(torch.select, dim=dim, index=index))
