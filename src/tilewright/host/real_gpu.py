"""A session on a real GPU: each distinct launch is shown to the observer, and then runs there."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tilewright.compat import arguments, jit
from tilewright.errors import UsageError
from tilewright.host import processes, runtime
from tilewright.host.session import Observer, Session
from tilewright.launch import Launch
from tilewright.support import frames
from tilewright.support.patches import Patches

_MOST_REMEMBERED = 2**16
_NUMBERS = frozenset({int, bool, type(None), str})

frames.mark_as_wrapper(__name__)


class Watcher:
    """Looks each launch up by its shapes, and gives the observer those that are new.

    For any other, `repeated` gets the kernel's name. The observer sets `depends_on_data` while it
    has a launch that it must see again next time.
    """

    def __init__(self, observer: Observer, repeated: Callable[[str], object]) -> None:
        self.depends_on_data = False
        self._session, self._repeated = Session(observer), repeated
        self._seen: dict[Hashable, Any] = {}
        """Each entry holds its function, so that no other function gets the id in its key."""
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def active(self) -> Iterator[Session]:
        if not torch.cuda.is_available():
            raise UsageError(
                "--on-gpu needs a GPU, and PyTorch finds none; --symbolic needs no GPU"
            )

        def run(function: Any, args: Any, kwargs: dict[str, Any], grid: Any, warmup: bool) -> Any:
            if not warmup:
                grid = self._before(function, grid, args, kwargs)
            return stock(function, *args, grid=grid, warmup=warmup, **kwargs)

        def unseen(what: str) -> Callable[..., Any]:
            def call(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
                session.skip("", f"kernels that are {what} are not checked on a GPU")
                return original(*args, **kwargs)

            return call

        with self._session.active() as session, Patches() as patches:
            stock = jit.intercept_launches(patches, run)
            patches.wrap(
                jit.CompiledKernel, "__getitem__", unseen("launched in their compiled form")
            )
            patches.wrap(torch, "compile", unseen("launched under torch.compile"))
            processes.watch(patches, session)
            yield session

    def _before(self, function: Any, grid: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Look a launch up by its shapes, and return its grid.

        This is all that a training loop pays, so the common arguments are handled in line.
        """
        if callable(grid):
            defaults = {each.name: each.default for each in function.params if each.has_default}
            grid = grid(defaults | arguments.by_name(function, args, kwargs))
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
                parts.append(float if kind is float else _shape_of(value, starts))
        key = (*parts, *map(starts.index, starts))
        if key in self._seen:
            self._repeated(function.__name__)
        elif self._show(function, grid, args, kwargs):
            if len(self._seen) >= _MOST_REMEMBERED:
                self._seen.clear()
            self._seen[key] = function
        return grid

    def _show(self, function: Any, grid: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        """Give the observer a launch. Return whether its verdict holds for the same shapes."""
        try:
            launch = runtime.describe(function, args, kwargs, grid)
        except jit.CompilationError:
            return False  # Triton is about to raise it too.
        except Exception as error:
            reason = f"its launch could not be read: {type(error).__name__}: {error}"
            self._session.skip(function.__name__, reason)
            return False
        with self._lock:
            self.depends_on_data = False
            self._session.launch(launch)
            return not self.depends_on_data


def fetch(launch: Launch, address: int, size_bytes: int) -> NDArray[np.uint8]:
    """Copy some of a launch's memory from the GPU."""
    if torch.cuda.is_current_stream_capturing():
        raise UsageError("its addresses depend on data, which a CUDA graph's capture cannot read")
    assert launch.call is not None
    named = arguments.by_name(launch.kernel.function, launch.call.args, launch.call.kwargs)
    for tensor in arguments.tensors(named).values():
        storage = tensor.untyped_storage()
        if 0 <= (start := address - storage.data_ptr()) <= storage.nbytes() - size_bytes:
            part = tensor.new_empty(0, dtype=torch.uint8).set_(storage, start, (size_bytes,), (1,))
            return part.cpu().numpy()
    raise UsageError("its addresses depend on memory that is not an argument's")


def _is_constant(function: Any, value: object, args: Any, kwargs: dict[str, Any]) -> bool:
    names = function.arg_names
    given = (args[at] if at < len(args) else kwargs.get(names[at]) for at in function.constexprs)
    return any(each is value for each in given)


def _shape_of(value: Any, starts: list[int]) -> Hashable:
    """Return all of an argument but its data. `starts` gathers the storages, which may alias."""
    if isinstance(value, torch.Tensor):
        offset, dtype = int(value.storage_offset()), value.dtype
        starts.append(value.data_ptr() - offset * dtype.itemsize)
        return value.shape, value.stride(), dtype, offset
    if arguments.is_descriptor(value):
        return _shape_of((value.base, value.shape, value.strides, value.block_shape), starts)
    if arguments.tensor_of(value) is not None:
        return value.dtype, _shape_of(value.base, starts)
    if isinstance(value, tuple | list):
        return tuple(_shape_of(item, starts) for item in value)
    return value if isinstance(value, Hashable) else repr(value)
