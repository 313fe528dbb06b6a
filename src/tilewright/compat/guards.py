"""Checks on the tensors of an operator's call. They are fast, and do not import Dynamo."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _any_requires_grad
from torch._C._dynamo import guards
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad

from tilewright.compat.tensors import is_strided_view, tensors_in

_unpack_dual: Callable[[torch.Tensor], Any] = forward_ad.unpack_dual


def needs_autograd(operands: tuple[Any, ...]) -> bool:
    """Whether autograd would have to record a call, in reverse or in forward mode."""
    if torch.is_grad_enabled() and _any_requires_grad(*operands):
        return True
    return forward_ad._current_level >= 0 and any(
        _unpack_dual(each).tangent is not None for each in tensors_in(operands)
    )


def is_addressable(tensor: torch.Tensor) -> bool:
    """Whether a tensor's values are at its address and strides. A fake tensor's count as such."""
    return isinstance(tensor, FakeTensor) or (
        is_strided_view(tensor)
        and not (tensor._is_zerotensor() or torch._is_functional_tensor(tensor))
    )


def tensor_guard(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Return a native function that tests whether other tensors, all distinct, match these.

    It compares type, dtype, device, shape, strides and dispatch keys. The keys tell a negated or a
    sparse tensor from a plain one.
    """
    guard: Any = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    check: Callable[..., bool] = guard.check
    return check
