"""Questions about tensors that PyTorch answers only through private interfaces."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.utils import _pytree as pytree

__all__ = [
    "has_plain_storage",
    "is_strided_view",
    "negated_view",
    "pytree",
    "storage_key",
    "storage_of",
    "tensors_in",
    "unwatched",
    "version",
    "wrapped_by",
]

unwatched = torch._C.DisableTorchFunction
"""A context with no torch function modes, in which emulated CUDA tensors are plain CPU tensors."""

negated_view = torch._neg_view

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Return the storage of a tensor's values, or None if it has none."""
    try:
        if type(tensor) in PLAIN_TENSORS:
            return tensor.untyped_storage()
        if inner := wrapped_by(tensor):
            return storage_of(inner[0])
        with unwatched():
            return tensor.untyped_storage()
    except RuntimeError:
        return _inner_storage(tensor)


def wrapped_by(tensor: Any) -> list[torch.Tensor]:
    """Return the tensors that hold the values of a subclass such as `DTensor`."""
    if type(tensor) in PLAIN_TENSORS or not hasattr(type(tensor), "__tensor_flatten__"):
        return []
    with unwatched():
        try:
            parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        except AttributeError:  # It is still being made.
            return []
    return [each for each in parts if isinstance(each, torch.Tensor)]


def _inner_storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return storage_of(torch._C._functorch.get_unwrapped(tensor))
    with unwatched(), torch.no_grad():
        if tensor.is_sparse:
            return tensor._values().untyped_storage()
        return tensor.values().untyped_storage() if tensor.layout in _COMPRESSED else None


def is_strided_view(tensor: torch.Tensor) -> bool:
    """Whether a tensor's shape and strides address its own storage."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def suggested_memory_format(tensor: torch.Tensor) -> torch.memory_format:
    """Return the memory format that a tensor's strides are most like."""
    return suggest_memory_format(tensor) if tensor.dim() in (4, 5) else torch.contiguous_format


def storage_key(tensor: torch.Tensor) -> int:
    """Return a number that identifies a tensor's storage while that lives, even a fake one."""
    return int(tensor.untyped_storage()._cdata)


def version(tensor: torch.Tensor) -> int | None:
    """Count PyTorch's in-place writes to a tensor. An inference tensor keeps no count."""
    return None if tensor.is_inference() else int(tensor._version)


def tensors_in(values: Iterable[object]) -> list[torch.Tensor]:
    """List the tensors among an operator's arguments. This is much faster than a pytree walk."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, tuple) or (
            isinstance(value, list) and value and not isinstance(value[0], (int, float))
        ):
            found += tensors_in(value)
    return found


def has_plain_storage(tensor: torch.Tensor) -> bool:
    """Whether a tensor is a strided view of real memory, and means nothing beyond its items."""
    is_special = tensor.is_meta or tensor.is_quantized or tensor._is_zerotensor()
    return is_strided_view(tensor) and not is_special and not torch._is_functional_tensor(tensor)
