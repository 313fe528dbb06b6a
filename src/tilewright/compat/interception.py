"""Ways to see ATen's operators as a CUDA build would, even inside a composite one."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet

from tilewright.compat import modes
from tilewright.compat.tensors import pytree

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]
"""An operator's overload, with its arguments."""

_AUTOGRAD = DispatchKeySet(DispatchKey.AutogradFunctionality).add(DispatchKey.ADInplaceOrView)


class _Thread(threading.local):
    keys: DispatchKeySet | None = None
    """Those of the active interceptor, until its handler is called."""


_thread = _Thread()


class Interceptor:
    """Sends some operators to `handler(op, args, kwargs)`, in the thread and block of `active`.

    A dispatch mode sees only what is left once autograd has taken composite operators apart. So
    this borrows the autocast key of a `backend` that no script of ours has, which comes earlier.
    """

    def __init__(
        self, backend: str, names: Callable[[], Iterable[str]], handler: Callable[..., Any]
    ) -> None:
        self._key, self._names, self._handler = f"Autocast{backend}", names, handler
        self._keys = DispatchKeySet(getattr(DispatchKey, self._key))
        self._libraries: list[Any] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self._lock:
            if not self._libraries:
                self._register()
        included = torch._C._dispatch_tls_local_include_set() | self._keys
        excluded = torch._C._dispatch_tls_local_exclude_set() - self._keys
        with torch._C._ForceDispatchKeyGuard(included, excluded), _waiting(self._keys):
            yield

    def _register(self) -> None:
        library: Any = torch.library.Library
        others, aten = self._libraries = [library(name, "IMPL") for name in ("_", "aten")]
        others.fallback(torch.library.fallthrough_kernel, self._key)
        for name in self._names():
            packet, _, overload = name.partition(".")
            op = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
            if op is not None:
                aten.impl(op, functools.partial(self._kernel, op), self._key)

    def _kernel(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(self._keys), _waiting(None):
            return self._handler(op, args, kwargs)


@contextlib.contextmanager
def _waiting(keys: DispatchKeySet | None) -> Iterator[None]:
    outer, _thread.keys = _thread.keys, keys
    try:
        yield
    finally:
        _thread.keys = outer


def resumed() -> contextlib.AbstractContextManager[None]:
    """Intercept the parts of a composite operator that a dispatch mode takes apart.

    The dispatcher switches off all autocast keys for the mode's handler.
    """
    if _thread.keys is None:
        return contextlib.nullcontext()
    excluded = torch._C._dispatch_tls_local_exclude_set() - _thread.keys.add(
        DispatchKey.AutocastCUDA
    )
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


def cuda_autocast_names() -> list[str]:
    """List the ATen overloads that CUDA's autocast has a rule for."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    return [name.removeprefix("aten::") for name in names if name.startswith("aten::")]


def with_cuda_autocast() -> contextlib.AbstractContextManager[None]:
    """Have the dispatcher look for CUDA's autocast rules, as it does for a real CUDA tensor."""
    return torch._C._IncludeDispatchKeyGuard(DispatchKey.AutocastCUDA)


def after_cuda_autocast(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """Return the call that PyTorch's own rule makes of this one for CUDA tensors, or raise."""
    stand_ins = pytree.tree_map_only(torch.Tensor, _OnCuda.of, (args, kwargs))
    hidden = modes.without_dispatch_modes if modes.dispatch_modes() else contextlib.nullcontext
    try:
        with hidden(), torch._C._ExcludeDispatchKeyGuard(_AUTOGRAD):
            op(*stand_ins[0], **stand_ins[1])
    except _Made as made:
        op, *rest = made.args
        args, kwargs = pytree.tree_map_only(_OnCuda, _OnCuda.converted, tuple(rest))
    return op, args, kwargs


class _Made(Exception):
    """Carries the call that an autocast rule makes, which is not to run on stand-ins."""


class _OnCuda(torch.Tensor):
    """Stands for a tensor, on CUDA and perhaps converted to another dtype."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    original: torch.Tensor

    @classmethod
    def of(cls, original: torch.Tensor, dtype: torch.dtype | None = None) -> "_OnCuda":
        made: _OnCuda = torch.Tensor._make_wrapper_subclass(
            cls, (1,), dtype=dtype or original.dtype, device=torch.device("cuda", 0)
        )
        made.original = original
        return made

    def converted(self) -> torch.Tensor:
        return self.original.to(self.dtype)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if op is torch.ops.aten.to.dtype:
            return cls.of(args[0].original, args[1])
        raise _Made(op, args, kwargs or {})
