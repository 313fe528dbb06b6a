"""Finds the function behind each launch of a running script, and the arguments it was given."""

import contextlib
import gc
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from tilewright.compat.tensors import pytree, unwatched
from tilewright.finding import Frame
from tilewright.launch import Launch
from tilewright.prover.tracing.slices import slice_launch

_LIBRARIES = ("torch.", "triton.", "tilewright.", "importlib.")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass(frozen=True, slots=True)
class Caller:
    """A call that makes a launch. `sizes` names the integers from which it makes its tensors."""

    place: Frame
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    sizes: tuple[str, ...] = ()


class _Entry:
    """A frame's trace function, which keeps the arguments that the frame was entered with."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments

    def __call__(self, frame: types.FrameType, event: str, value: object) -> "_Entry":
        return self


def _on_call(frame: types.FrameType, event: str, value: object) -> _Entry | None:
    code = frame.f_code
    if code.co_flags & _RESUMABLE or not code.co_flags & inspect.CO_OPTIMIZED:
        return None
    if str(frame.f_globals.get("__name__")).startswith(_LIBRARIES):
        return None
    frame.f_trace_lines = False
    return _Entry(dict(frame.f_locals))


@contextlib.contextmanager
def recording() -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(_on_call)
    try:
        yield
    finally:
        sys.settrace(before)


def find(launch: Launch, known: set[Hashable]) -> Caller | None:
    """Return the caller of the launch in progress, unless one like it is `known`.

    If that is no function of tensors, one is made from the lines that the launch depends on.
    Raises LookupError where neither can be done.
    """
    if not launch.frames:
        raise LookupError("no line of the script launches it")
    place = launch.frames[0]
    frame: types.FrameType | None = sys._getframe(1)
    while frame and (frame.f_code.co_filename, frame.f_lineno) != (place.file, place.line):
        frame = frame.f_back
    if frame is None:
        raise LookupError("it is replayed from a CUDA graph")
    with unwatched():
        caller = _called(frame)
        leaves = pytree.tree_leaves((caller.args, caller.kwargs)) if caller else []
        key = (caller.place if caller else place, *map(_signature, leaves))
        if key in known:
            return None
        known.add(key)
        if caller:
            _copy_declarations(frame.f_code, getattr(caller.function, "__func__", caller.function))
        return caller or Caller(place, *slice_launch(frame, launch))


def _called(frame: types.FrameType) -> Caller | None:
    if not isinstance(entry := frame.f_trace, _Entry):
        return None
    code, given = frame.f_code, entry.arguments
    names, more, keywords, _ = inspect.getargvalues(frame)
    args = [*(given[name] for name in names[: code.co_argcount]), *given.get(more or "", ())]
    kwargs = {name: given[name] for name in names[code.co_argcount :]}
    kwargs |= given.get(keywords or "", {})
    leaves = pytree.tree_leaves((args, kwargs))
    if not any(map(torch.is_tensor, leaves)) or any(isinstance(it, FunctionCtx) for it in leaves):
        return None
    cells = tuple(types.CellType(given.get(name)) for name in code.co_freevars)
    function: Callable[..., Any] = types.FunctionType(code, frame.f_globals, closure=cells)
    if names[:1] == ["self"]:
        function = types.MethodType(function, args.pop(0))
    return Caller(Frame(code.co_filename, code.co_firstlineno), function, tuple(args), kwargs)


def _copy_declarations(code: types.CodeType, function: Any) -> None:
    """A frame does not know its function, whose defaults and annotations name other calls."""
    functions = (it for it in gc.get_referrers(code) if isinstance(it, types.FunctionType))
    if original := next((it for it in functions if it is not function), None):
        function.__defaults__, function.__kwdefaults__ = (
            original.__defaults__,
            original.__kwdefaults__,
        )
        with contextlib.suppress(NameError):
            function.__annotations__ = original.__annotations__


def _signature(value: object) -> Hashable:
    """Calls that differ only in sizes and numbers share a proof."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.dim(), value.is_contiguous()
    return value if isinstance(value, bool | str | torch.dtype) else type(value).__name__
