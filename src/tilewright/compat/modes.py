"""PyTorch's stacks of torch function modes and dispatch modes, and operators' schemas."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import _get_current_function_mode_stack
from torch.utils import _python_dispatch

function_modes: Callable[[], list[Any]] = _get_current_function_mode_stack
dispatch_modes: Callable[[], list[Any]] = _python_dispatch._get_current_dispatch_mode_stack
push_function_mode = torch._C._push_on_torch_function_stack
without_dispatch_modes: Callable[[], Any] = _python_dispatch._disable_current_modes


class DispatchMode(_python_dispatch.TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A dispatch mode that does not import Dynamo, which takes seconds."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or Dynamo would compile nothing while the mode is on."""
        return True


def remove_function_mode(mode: object) -> int:
    """Take a mode off this thread's stack, wherever it is. Return how many were beneath it."""
    entries = function_modes()
    _restack(entries, [entry for entry in entries if entry is not mode])
    return next((at for at, entry in enumerate(entries) if entry is mode), 0)


def insert_function_mode(mode: object, depth: int) -> None:
    entries = function_modes()
    _restack(entries, [*entries[:depth], mode, *entries[depth:]])


def _restack(old: list[Any], new: list[Any]) -> None:
    for _ in old:
        torch._C._pop_torch_function_stack()
    for entry in new:
        push_function_mode(entry)


@contextlib.contextmanager
def beneath_others(mode: DispatchMode) -> Iterator[None]:
    """Make a dispatch mode the last to see each operator, whichever are active or come later."""

    def restack(change: Callable[[list[Any]], list[Any]]) -> None:
        count = torch._C._len_torch_dispatch_stack()
        popped = [torch._C._pop_torch_dispatch_stack(None) for _ in range(count)]
        for entry in change(popped[::-1]):
            torch._C._push_on_torch_dispatch_stack(entry)

    restack(lambda entries: [mode, *entries])
    try:
        yield
    finally:
        restack(lambda entries: [entry for entry in entries if entry is not mode])


@contextlib.contextmanager
def reentered(mode: DispatchMode) -> Iterator[None]:
    """Let a mode see the operators that its own handler calls."""
    torch._C._push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def in_builtin_backward() -> bool:
    """Whether the autograd engine is in a node of PyTorch's own, and not of a custom Function."""
    node = torch._C._current_autograd_node()
    return node is not None and not isinstance(node, BackwardCFunction)


def schema(op: Any) -> Any:
    return op._schema


def by_name(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a call's arguments under their names in the operator's schema."""
    return {**dict(zip((each.name for each in op._schema.arguments), args, strict=False)), **kwargs}


def written_arguments(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], also: Collection[str] = ()
) -> list[Any]:
    """Return the arguments that an operator's schema says it writes, and `also` the ones named."""
    arguments = op._schema.arguments
    if op.namespace == "c10d" and op._opname.endswith("_"):  # Their schemas do not say it.
        also = (*also, arguments[0].name)
    named = by_name(op, args, kwargs)
    return [named.get(each.name) for each in arguments if each.is_write or each.name in also]


def is_view(op: Any) -> bool:
    """Whether an operator gives a view, or changes only a tensor's shape and strides."""
    return bool(op.is_view or torch.Tag.inplace_view in op.tags)


def has_subclass(types: Sequence[type[torch.Tensor]]) -> bool:
    """Whether one of an operator's tensors has a `__torch_dispatch__` of its own."""
    return any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types)


def is_operator(op: Any) -> bool:
    """Whether this is an ordinary operator, and not one that takes functions, like `cond`."""
    return isinstance(op, torch._ops.OpOverload)


@functools.cache
def is_composite(op: Any) -> bool:
    """Whether on a CPU an operator does nothing but call others."""
    keys = torch._C.DispatchKey
    if not torch._C._dispatch_has_kernel(op.name()):
        return False
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return has(keys.CompositeImplicitAutograd) and not has(keys.CPU)


def call_kernel(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run an operator's CPU kernel without first offering the call to the dispatch modes."""
    return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)


def decompose(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run a composite operator's C++ kernel. `op.decompose` would prefer one in Python."""
    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
