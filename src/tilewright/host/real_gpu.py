"""Shows each distinct launch to an observer, and then lets it run on the real GPU."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from triton.compiler import CompilationError, CompiledKernel
from triton.runtime.jit import JITFunction, TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright import targets
from tilewright.errors import UsageError
from tilewright.finding import Finding, Unchecked
from tilewright.host import processes
from tilewright.host.device.memory import DEVICE
from tilewright.host.runtime.launcher import Launcher
from tilewright.launch import Launch
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches

Fetch = Callable[[int, int], NDArray[np.uint8]]
_MOST_REMEMBERED = 2**16
_NUMBERS = frozenset({int, bool, type(None), str})


class Observer(Protocol):
    def decide(self, launch: Launch, fetch: Fetch, /) -> Callable[[], None] | None:
        """Return what to call in place of this for a launch of the same shapes, if that will do."""

    def unchecked(self, unchecked: Unchecked, /) -> None: ...


@contextlib.contextmanager
def watch(observer: Observer) -> Iterator[None]:
    if not torch.cuda.is_available():
        raise UsageError("--on-gpu needs a GPU, and PyTorch finds none; --symbolic needs no GPU")
    with Patches() as patches:
        _Watcher(observer).install(patches)
        yield


class _Watcher:
    """The host's launcher builds each `Launch`, and takes this for its observer."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._seen: dict[Hashable, Callable[[], None]] = {}
        self._functions: dict[int, Any] = {}
        self._described: list[Launch] = []
        self._lock = threading.RLock()
        real = triton.runtime.driver.active.get_current_target()
        target = replace(
            targets.target("sm_90"), backend=real.backend, arch=real.arch, warp_size=real.warp_size
        )
        with Patches() as briefly:
            Launcher(target, self, all_configs=False).install(briefly)
            self._describe = JITFunction.run

    def install(self, patches: Patches) -> None:
        stock = JITFunction.run

        def run(function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            if not warmup:
                grid = self._before(function, grid, args, kwargs)
            return stock(function, *args, grid=grid, warmup=warmup, **kwargs)

        def unseen(what: str) -> Callable[..., Any]:
            def call(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
                reason = f"kernels that are {what} are not checked on a GPU"
                self.unchecked(Unchecked(kernel="", reason=reason, frames=user_stack()))
                return original(*args, **kwargs)

            return call

        patches.set(JITFunction, "run", run)
        patches.wrap(CompiledKernel, "__getitem__", unseen("launched in their compiled form"))
        patches.wrap(torch, "compile", unseen("launched under torch.compile"))
        processes.watch(patches, self)

    def launch(self, launch: Launch) -> None:
        self._described.append(launch)

    def finding(self, finding: Finding) -> None:
        """A kernel that does not compile is for Triton to tell."""

    def unchecked(self, unchecked: Unchecked) -> None:
        self._observer.unchecked(unchecked)

    def _before(self, function: Any, grid: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Look a launch up by its shapes, and return its grid.

        This is all that a training loop pays, so the common arguments take no call of their own.
        """
        if callable(grid):
            defaults = {each.name: each.default for each in function.params if each.has_default}
            grid = grid(defaults | dict(zip(function.arg_names, args, strict=False)) | kwargs)
        starts: list[int] = []
        parts: list[Any] = [id(function), tuple(grid), *kwargs]
        for value in (*args, *kwargs.values()):
            kind = type(value)
            if kind is torch.Tensor and not value.storage_offset():
                starts.append(value.data_ptr())
                parts += value.shape, value.stride(), value.dtype
            elif kind in _NUMBERS or (
                kind is float and _is_constant(function, value, args, kwargs)
            ):
                parts.append(value)
            else:
                parts.append(float if kind is float else _form(value, starts))
        key = (*parts, *map(starts.index, starts))
        if (again := self._seen.get(key)) is not None:
            again()
        elif again := self._decide(function, grid, args, kwargs):
            if len(self._seen) >= _MOST_REMEMBERED:
                self._seen.clear()
            self._seen[key] = again
            self._functions[id(function)] = function  # Kept, so that no other gets its id.
        return grid

    def _decide(
        self, function: Any, grid: Any, args: Any, kwargs: dict[str, Any]
    ) -> Callable[[], None] | None:
        tensors = list(_tensors((*args, *kwargs.values())))
        with self._lock, Patches() as patches:
            for tensor in tensors:  # The launcher describes only what it holds to be on the device.
                if id(storage := tensor.untyped_storage()) not in DEVICE.allocations:
                    patches.callback(DEVICE.allocations.pop, DEVICE.add(storage, 1).key)
            try:
                self._describe(function, *args, grid=grid, warmup=False, **kwargs)
            except Exception as error:
                if not isinstance(error, CompilationError):  # That one, Triton raises next.
                    reason = f"its launch could not be read: {type(error).__name__}: {error}"
                    name = function.__name__
                    self.unchecked(Unchecked(kernel=name, reason=reason, frames=user_stack()))
                return None
            if not self._described:
                return lambda: None
            return self._observer.decide(self._described.pop(), functools.partial(_fetch, tensors))


def _is_constant(function: Any, value: object, args: Any, kwargs: dict[str, Any]) -> bool:
    names = function.arg_names
    given = (args[at] if at < len(args) else kwargs.get(names[at]) for at in function.constexprs)
    return any(each is value for each in given)


def _form(value: Any, starts: list[int]) -> Hashable:
    """Say all that a decision may depend on. `starts` gathers the storages, which may be shared."""
    if isinstance(value, torch.Tensor):
        offset, dtype = int(value.storage_offset()), value.dtype
        starts.append(value.data_ptr() - offset * dtype.itemsize)
        return value.shape, value.stride(), dtype, offset
    if isinstance(value, TensorWrapper):
        return value.dtype, _form(value.base, starts)
    if isinstance(value, TensorDescriptor):
        return _form((value.base, value.shape, value.strides, value.block_shape), starts)
    if isinstance(value, tuple | list):
        return tuple(_form(item, starts) for item in value)
    return value if isinstance(value, Hashable) else repr(value)


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, TensorWrapper | TensorDescriptor):
            yield from _tensors([value.base])
        elif isinstance(value, tuple):
            yield from _tensors(value)


def _fetch(tensors: list[torch.Tensor], address: int, size_bytes: int) -> NDArray[np.uint8]:
    if torch.cuda.is_current_stream_capturing():
        raise UsageError("its addresses depend on data, which a CUDA graph's capture cannot read")
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if 0 <= (start := address - storage.data_ptr()) <= storage.nbytes() - size_bytes:
            part = tensor.new_empty(0, dtype=torch.uint8).set_(storage, start, (size_bytes,), (1,))
            return part.cpu().numpy()
    raise UsageError("its addresses depend on memory that is not an argument's")
