"""Questions about tensors and tracers that PyTorch answers only in private."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._C import _any_requires_grad
from torch._C._dynamo import eval_frame, guards
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad

from tilewright import host

_Function = TypeVar("_Function", bound=Callable[..., Any])
_unpack_dual: Callable[[torch.Tensor], Any] = forward_ad.unpack_dual


def needs_autograd(operands: tuple[Any, ...]) -> bool:
    """Whether autograd would have to record a call, for either of its modes."""
    if _any_requires_grad(*operands) and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and any(
        isinstance(each, torch.Tensor) and _unpack_dual(each).tangent is not None
        for each in operands
    )


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether a kernel can reach the tensor's values through its address and strides."""
    if isinstance(tensor, FakeTensor):
        return True
    return (
        tensor.layout is torch.strided
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not (tensor.is_nested or tensor._is_zerotensor() or torch._is_functional_tensor(tensor))
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def likeness(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Return a quick test that other tensors, all distinct, are like these in all but memory.

    It compares type, dtype, device, shape, strides and dispatch keys, which tell of a negated or
    a sparse tensor.
    """
    native: Any = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    check: Callable[..., bool] = native.check
    if host.emulation() is None:
        return check
    devices = [each.device for each in tensors]  # Emulated ones are all alike to native code.
    return lambda *others: check(*others) and [each.device for each in others] == devices


def hidden_from_dynamo(function: _Function) -> _Function:
    """Keep `torch.compile` from tracing a function that the dispatcher calls, and its callees.

    `torch.compiler.disable` would import Dynamo, which takes seconds, and slow every call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
