"""`nki.jit`, whose kernels hand each call to the active check."""

import functools
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any, Protocol

from tilewright.engine.simulator.run import running
from tilewright.errors import UsageError


class LaunchHandler(Protocol):
    def handle(self, kernel: "NkiKernel", arguments: Mapping[str, Any]) -> Any: ...

    def skip(self, reason: str) -> None: ...


handlers: list[LaunchHandler] = []


def handler() -> LaunchHandler:
    if not handlers:
        raise UsageError(
            "this kernel was made under a check, and runs only under one for trn1 to trn3"
        )
    return handlers[-1]


class NkiKernel:
    """A jitted function. `grid` is the `n` of `kernel[n]`; `old` means from `neuronxcc.nki`."""

    __name__: str

    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, Any], old: bool, grid: Any = None
    ) -> None:
        functools.update_wrapper(self, function)
        self.function, self.options, self.old, self.grid = function, options, old, grid

    def __getitem__(self, grid: Any) -> "NkiKernel":
        cores = grid[0] if isinstance(grid, tuple) and len(grid) == 1 else grid
        return NkiKernel(self.function, self.options, self.old, cores)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if running.core:  # One kernel calls another, which a device compile inlines.
            return self.function(*args, **kwargs)
        return handler().handle(self, signature(self.function).bind(*args, **kwargs).arguments)


def _jit(old: bool, /, fn: Any = None, **options: Any) -> Any:
    if fn is None:
        return functools.partial(_jit, old, **options)
    if not callable(fn):
        raise TypeError(f"a kernel must be a function, not {type(fn).__name__}")
    return fn if isinstance(fn, NkiKernel) else NkiKernel(fn, options, old)


jit, old_jit = functools.partial(_jit, False), functools.partial(_jit, True)


def simulate(kernel: Any) -> Any:
    return jit(kernel)


def old_simulate(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    return old_jit(kernel)(*args, **kwargs)
