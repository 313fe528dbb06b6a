"""PyTorch's rules for an `out=` or in-place tensor: its dtype, shape and overlaps."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tilewright.ops import layout
from tilewright.ops.errors import InvalidCall
from tilewright.ops.layout import Sizes, TensorGeometry

_ADVICE = "Please clone() the tensor before performing the operation."


class OverlapCheck(NamedTuple):
    """A check that an output and another operand, both given by position, do not overlap.

    With `may_coincide`, they may be exactly the same memory. As in PyTorch, only dense tensors are
    checked. `fails` takes the output's address minus the other's.
    """

    out: int
    other: int
    out_bytes: int
    other_bytes: int
    may_coincide: bool

    def fails(self, offset_bytes: int) -> bool:
        return -self.out_bytes < offset_bytes < self.other_bytes and not (
            self.may_coincide and offset_bytes == 0
        )


def geometry_of(tensor: torch.Tensor) -> TensorGeometry:
    return TensorGeometry(tuple(tensor.shape), tuple(tensor.stride()))


def check(results: Sequence[tuple[Any, torch.dtype, Sizes]], inputs: Sequence[Any]) -> None:
    """Check each given output against its result's dtype and shape, and the other operands."""
    for at, (out, dtype, shape) in enumerate(results):
        _check_alone(out, dtype, shape, is_input=any(out is each for each in inputs))
        for each in inputs:
            if each is not out:
                _check_overlap(out, each, other_is_input=True)
        for earlier, *_ in results[:at]:
            _check_overlap(out, earlier, other_is_input=False)


def _check_alone(out: torch.Tensor, dtype: torch.dtype, shape: Sizes, *, is_input: bool) -> None:
    sizes, strides = geometry_of(out)
    is_expanded = any(stride == 0 and size > 1 for size, stride in zip(sizes, strides, strict=True))
    if is_expanded and out.numel():
        raise InvalidCall(
            "unsupported operation: more than one element of the written-to tensor refers to a"
            f" single memory location. {_ADVICE}"
        )
    if is_input and not layout.same(sizes, shape):
        raise InvalidCall(
            f"output with shape {list(sizes)} doesn't match the broadcast shape {list(shape)}"
        )
    if not torch.can_cast(dtype, out.dtype):
        result, wanted = _aten_name(dtype), _aten_name(out.dtype)
        raise InvalidCall(f"result type {result} can't be cast to the desired output type {wanted}")


def _aten_name(dtype: torch.dtype) -> str:
    legacy = torch.empty(0, dtype=dtype, device="cpu").type()  # Such as `torch.LongTensor`.
    return legacy.removeprefix("torch.").removesuffix("Tensor")


def overlap_checks(operands: Sequence[object], first_out: int) -> Iterator[OverlapCheck]:
    dense = {
        at: each
        for at, each in enumerate(operands)
        if isinstance(each, torch.Tensor) and each.numel() and geometry_of(each).is_dense()
    }
    outs = [(at, out) for at, out in dense.items() if at >= first_out]
    for (other_at, other), (at, out) in itertools.product(dense.items(), outs):
        if other_at < at:
            out_bytes, other_bytes = out.numel() * out.itemsize, other.numel() * other.itemsize
            same_layout = out_bytes == other_bytes and layout.same(out.stride(), other.stride())
            may_coincide = other_at < first_out and bool(same_layout)
            yield OverlapCheck(at, other_at, out_bytes, other_bytes, may_coincide)


def _check_overlap(out: torch.Tensor, other: torch.Tensor, *, other_is_input: bool) -> None:
    if out.untyped_storage() is not other.untyped_storage():
        return
    offset: Any = out.storage_offset() * out.itemsize - other.storage_offset() * other.itemsize
    if any(overlap.fails(offset) for overlap in overlap_checks([other, out], int(other_is_input))):
        raise InvalidCall(
            "unsupported operation: some elements of the input tensor and the written-to tensor"
            f" refer to a single memory location. {_ADVICE}"
        )


def resize(out: torch.Tensor, geometry: TensorGeometry) -> None:
    if out.numel():
        warnings.warn(
            "An output with one or more elements was resized since it had shape"
            f" {list(out.shape)}, which does not match the required output shape"
            f" {list(geometry.shape)}. Resize it to zero elements first, with t.resize_(0).",
            stacklevel=9,
        )
    out.resize_(geometry.shape).as_strided_(*geometry)
