"""PyTorch's dispatcher: which kernels an operator has, and Python kernels in their place."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

_Function = TypeVar("_Function", bound=Callable[..., Any])

_COMPOSITE_BUT_FOR_CUDA = ("aten::_fused_rms_norm",)
"""A build without CUDA does not show that these have a kernel there."""

CPU_KEYS = DispatchKeySet(DispatchKey.CPU)
BINDINGS: tuple[Any, ...] = (torch._C._nn, torch._C._special, torch._C._linalg)  # type: ignore[attr-defined]


def is_registered(op: Any, key: DispatchKey) -> bool:
    """Whether the dispatcher has a kernel. The operator itself also counts those for tracing."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def has_own_kernels(op: Any) -> bool:
    """False for an overload that only decomposes into others, or exists only in TorchScript."""
    has = functools.partial(is_registered, op)
    if op.name() in _COMPOSITE_BUT_FOR_CUDA:
        return True
    return torch._C._dispatch_has_kernel(op.name()) and (
        has(DispatchKey.CPU) or not has(DispatchKey.CompositeImplicitAutograd)
    )


def keys_of(name: str) -> DispatchKeySet:
    return DispatchKeySet(getattr(DispatchKey, name))


def unregister(library: Any) -> None:
    """Remove all that was registered through a `torch.library.Library`."""
    library._destroy()


def hidden_from_dynamo(function: _Function) -> _Function:
    """Keep `torch.compile` from tracing a function that the dispatcher calls, and its callees.

    `torch.compiler.disable` would import Dynamo, which takes seconds, and slow every call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
