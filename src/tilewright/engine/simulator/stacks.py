"""Call stacks in the user's kernel. They are cheap to capture, and become frames on demand."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any

from tilewright.finding import Frame
from tilewright.support.frames import column, module_of

Stack = tuple[tuple[CodeType, int, int], ...]

_SIMULATOR = f"{__package__}."
_LIBRARIES = {"jax", "ml_dtypes", "numpy", "scipy", "torch", *sys.stdlib_module_names}


@functools.cache
def is_users_module(name: str) -> bool:
    return name.partition(".")[0] not in _LIBRARIES and not name.startswith(_SIMULATOR)


def call_kernel(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call a kernel's function. Its stacks end at this frame."""
    bound = inspect.BoundArguments(inspect.signature(function), arguments)
    return function(*bound.args, **bound.kwargs)


def stack(innermost: FrameType | None = None) -> Stack:
    """Return the kernel's calls on a core's thread, from the innermost outwards."""
    frame: FrameType | None = innermost or sys._getframe(1)
    calls = []
    while frame is not None and frame.f_code is not call_kernel.__code__:
        if is_users_module(module_of(frame)):
            calls.append((frame.f_code, frame.f_lineno, frame.f_lasti))
        frame = frame.f_back
    return tuple(calls) if frame else ()


def raised_at(error: BaseException) -> tuple[Stack, bool]:
    """Return the kernel's calls in a traceback, and whether the simulator raised the error."""
    calls, ours = [], False
    trace = error.__traceback__
    while trace is not None:
        if is_users_module(module := module_of(trace.tb_frame)):
            ours = False
            calls.append((trace.tb_frame.f_code, trace.tb_lineno, trace.tb_lasti))
        ours |= module.startswith(_SIMULATOR)
        trace = trace.tb_next
    return tuple(reversed(calls)), ours


def frames(calls: Iterable[tuple[CodeType, int, int]]) -> tuple[Frame, ...]:
    return tuple(Frame(code.co_filename, line, column(code, at)) for code, line, at in calls)
