"""What a generated wrapper, such as a saved `output_code.py`, calls between its kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.compat.tensors import unwatched
from tilewright.host.device.memory import adopt, device_index
from tilewright.support.patches import Patches

Sizes = Sequence[int]


def _empty_cuda(original: object, size: Sizes, stride: Sizes, dtype: torch.dtype) -> Any:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _empty_pinned(original: object, size: Sizes, stride: Sizes, dtype: torch.dtype) -> Any:
    return torch.empty_strided(size, stride, dtype=dtype, device="cpu", pin_memory=True)


def _aligned(copy: Callable[[Any], Any], tensor: Any) -> Any:
    """The copy of a misaligned input is made in C++, where it would land on the host."""
    if copy(tensor) is tensor:
        return tensor
    from torch._inductor.utils import clone_preserve_strides

    return clone_preserve_strides(tensor)


def _assert_layout(
    check: Callable[..., None], tensor: Any, size: Sizes, stride: Sizes, *origin: Any
) -> None:
    """The kernels count on the strides that ATen gives on a GPU. The CPU's may differ."""
    if torch.is_tensor(tensor) and not all(type(each) is int for each in tensor.shape):
        # The prover's sizes are symbols, on which the check in C++ would abort.
        assert tensor.shape == tuple(size) and not _strides_differ(tensor, stride)
        return
    with unwatched():
        is_atens = bool(origin) and str(origin[0]).startswith("torch.ops.aten.")
        index = device_index(tensor) if is_atens and torch.is_tensor(tensor) else None
        if index is not None and tensor.shape == size and _strides_differ(tensor, stride):
            tensor.data = torch.empty_strided(size, stride, dtype=tensor.dtype).copy_(tensor)
            adopt(tensor, index)
        check(tensor, size, stride, *origin)


def _strides_differ(tensor: torch.Tensor, strides: Sizes) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return any(length > 1 and found != expected for length, found, expected in axes)


def install(patches: Patches) -> None:
    guards = torch._C._dynamo.guards
    patches.wrap(guards, "_empty_strided_cuda", _empty_cuda)
    patches.wrap(guards, "_empty_strided_cpu_pinned", _empty_pinned)
    patches.wrap(guards, "assert_size_stride", _assert_layout)
    for name in ("copy_misaligned", "copy_if_misaligned"):  # In torch 2.12, and after it.
        if hasattr(guards, name):
            patches.wrap(guards, name, _aligned)
