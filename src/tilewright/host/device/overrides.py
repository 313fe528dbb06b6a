"""Operators whose kernel is Python code, registered through `torch.library`.

That covers custom operators, and libraries that replace ATen's CUDA kernels. The dispatcher would
pick the CPU kernel for our tensors, so a dispatch mode sends these operators to the CUDA key.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload, OpOverloadPacket
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from tilewright.compat import interception
from tilewright.compat.dispatcher import is_registered
from tilewright.compat.modes import DispatchMode
from tilewright.compat.tensors import storage_of, tensors_in, unwatched
from tilewright.host.device import built_in, switch
from tilewright.host.device.memory import adopt, first_device, on_device
from tilewright.host.device.order import capture
from tilewright.host.device.places import CPU, cuda, current_device, named_index, names_device
from tilewright.support.patches import Patches

_CUDA_KEYS = DispatchKeySet(DispatchKey.CUDA)
_AUTOGRAD_KEYS = DispatchKeySet(DispatchKey.AutogradFunctionality)
_RUNNABLE_KEYS = ("", "Autograd", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "CUDA")
_redispatch = OpOverload.redispatch


class _AtenKernels:
    """The CUDA kernels that libraries have put in the place of ATen's, by operator."""

    def __init__(self) -> None:
        self.live: dict[str, Callable[..., Any]] = {}
        self._entries: dict[int, dict[str, str]] = {}
        """For each library, the operator behind each of its entries in PyTorch's own registry."""

    def register(self, impl: Callable[..., None], library: Any, *args: Any, **kwargs: Any) -> None:
        self.any()
        # A library may have a thousand entries, so the new ones are caught in a set of their own.
        added: set[str] = set()
        entries, library._op_impls = library._op_impls, added
        try:
            impl(library, *args, **kwargs)
        finally:
            entries |= added
            library._op_impls = entries
        kernel = args[1] if len(args) > 1 else kwargs["fn"]
        if (getattr(kernel, "__module__", None) or "").startswith("torch."):
            return  # PyTorch's own operators have CPU kernels too.
        for entry in added:
            space, name, key = entry.rsplit("/", 2)
            if (space, key) == ("aten", "CUDA"):
                name = f"aten::{name.removesuffix('.default')}"
                self._entries.setdefault(id(library), {})[entry] = name
                keys = (_CUDA_KEYS,) if kwargs.get("with_keyset") else ()
                self.live[name] = functools.partial(kernel, *keys)

    def any(self) -> bool:
        """Whether any is registered. A library that is destroyed takes all its kernels with it."""
        for library, entries in list(self._entries.items()):
            if next(iter(entries)) not in torch.library._impls:
                for entry in entries.keys() - torch.library._impls:
                    self.live.pop(entries.pop(entry), None)
                if not entries:
                    del self._entries[library]
        return bool(self.live)

    def has(self, name: str) -> bool:
        """Whether any overload of an operator has one."""
        return f"aten::{name}" in (each.partition(".")[0] for each in self.live)


ATEN = _AtenKernels()


def register_cuda_kernel(library: Any, *args: Any, **kwargs: Any) -> None:
    """`Library.impl`, in a way that an emulation that starts later will also know of."""
    ATEN.register(torch.library.Library.impl, library, *args, **kwargs)


def _has_python_kernel(op: OpOverload, *keys: str) -> bool:
    stem = op._name.replace("::", "/")
    entries = (f"{stem}{suffix}/{key}" for suffix in ("", ".default") for key in keys)
    return not torch.library._impls.isdisjoint(entries)


def is_python(op: OpOverload) -> bool:
    """Whether the kernel that an operator runs here is Python code."""
    return _has_python_kernel(op, "CPU", *(() if op.namespace == "aten" else _RUNNABLE_KEYS))


def _cuda_kernel(op: OpOverload) -> Callable[..., Any] | None:
    if op.namespace == "aten":
        return ATEN.live.get(op._name)
    if _has_python_kernel(op, "CUDA"):
        return functools.partial(_redispatch, op, _CUDA_KEYS)
    return None


def _without_false_nones(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A mode gets the default of `ScalarType x=None`, which PyTorch refuses as an argument."""
    if op.namespace == "aten":
        return args, kwargs
    given = list(zip(op._schema.arguments, args, strict=False))
    false = [
        value is None and it.has_default_value() and not isinstance(it.type, torch.OptionalType)
        for it, value in given
    ]
    first = false.index(True) if any(false) else len(args)
    named = {
        it.name: value
        for (it, value), skip in zip(given[first:], false[first:], strict=True)
        if not skip
    }
    return args[:first], {**named, **kwargs}


class _ToCuda(DispatchMode):
    """Sends operators to their Python CUDA kernels, during one call on the device."""

    def __init__(self, operands: list[torch.Tensor]) -> None:
        super().__init__()
        self._on_cpu = {id(storage_of(tensor)) for tensor in operands if not on_device(tensor)}

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = _without_false_nones(op, args, kwargs or {})
        if (kernel := _cuda_kernel(op)) is None:
            with unwatched():
                if not is_registered(op, DispatchKey.CompositeImplicitAutograd):
                    return built_in.call(op, op, args, kwargs)
                with self, interception.resumed():  # Its parts may have overrides.
                    return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        with unwatched():
            operands = tensors_in((*args, *kwargs.values()))
            made = [tensor for tensor in operands if id(storage_of(tensor)) not in self._on_cpu]
            adopt(made, first_device(operands))
        if kwargs.get("device") is not None:
            kwargs["device"] = cuda(current_device())
        with torch._C._EnableTorchFunction(), switch.watching():
            return kernel(*args, **kwargs)


def dispatch(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Make a call for the device, using the registered kernels."""
    operands = tensors_in((*args, *kwargs.values()))
    with _ToCuda(operands):
        # Under vmap and forward mode, `requires_grad` does not tell that there is a derivative.
        is_transformed = (
            torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
        )
        if is_transformed or any(tensor.requires_grad for tensor in operands):
            return func(*args, **kwargs)
        # Autograd would take a composite operator apart before the mode could see it.
        with torch._C._ExcludeDispatchKeyGuard(_AUTOGRAD_KEYS):
            return func(*args, **kwargs)


class _BackwardToCuda(_ToCuda):
    """The engine's tensors have no place. All count as CUDA's, but for gradients that have crossed
    to the host, and what is computed from them."""

    def __init__(self) -> None:
        super().__init__([])
        self._on_host = weakref.WeakValueDictionary[int, torch.UntypedStorage]()

    def keep_on_host(self, values: Any) -> None:
        storages = map(storage_of, tensors_in([values]))
        self._on_host.update((id(each), each) for each in storages if each is not None)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        operands = tensors_in(args) if self._on_host else []
        if not any(id(storage_of(each)) in self._on_host for each in operands):
            return super().__torch_dispatch__(op, types, args, kwargs)
        with unwatched():
            self.keep_on_host(result := op(*args, **(kwargs or {})))
        return result


def keep_on_host(gradients: Any) -> None:
    """Leave these gradients to the CPU's kernels, for the rest of the backward pass."""
    if isinstance(mode := _python_dispatch._get_current_dispatch_mode(), _BackwardToCuda):
        mode.keep_on_host(gradients)


def for_backward(is_on_device: bool) -> contextlib.AbstractContextManager[Any]:
    """Use the registered kernels for the autograd engine's own operators."""
    if is_on_device and ATEN.any():
        return _BackwardToCuda()
    return contextlib.nullcontext()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Suspend `for_backward` in a custom backward, where the mode handles each call by itself."""
    if isinstance(_python_dispatch._get_current_dispatch_mode(), _ToCuda):
        with _python_dispatch._pop_mode_temporarily():
            yield
    else:
        yield


class _Running(threading.local):
    calls: tuple[tuple[OpOverload, tuple[Any, ...], dict[str, Any]], ...] = ()
    """The custom operators that this thread is in, with their arguments."""


running = _Running()


def is_custom(func: object) -> bool:
    return isinstance(func, (OpOverload, OpOverloadPacket)) and not str(func).startswith("aten.")


def call_custom(
    otherwise: Callable[..., Any], op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Call a custom operator. If it is Python code, that code must see the device."""
    overloads = [op] if isinstance(op, OpOverload) else [getattr(op, o) for o in op.overloads()]
    if not any(_has_python_kernel(overload, *_RUNNABLE_KEYS) for overload in overloads):
        return otherwise(args, kwargs)
    if len(overloads) > 1:
        overloads = [
            getattr(op, torch._C._jit_resolve_packet(op._qualified_op_name, *args, **kwargs))
        ]
    op, operands = overloads[0], tensors_in((*args, *kwargs.values()))
    for_device = any(map(on_device, operands)) or names_device(kwargs.get("device"))
    to_cuda = for_device and _has_python_kernel(op, "CUDA")
    casts = for_device and _has_python_kernel(op, "AutocastCUDA")
    with (
        _ToCuda(operands) if to_cuda else contextlib.nullcontext(),
        interception.with_cuda_autocast() if casts else contextlib.nullcontext(),
        switch.watching(),
    ):
        outer, running.calls = running.calls, (*running.calls, (op, args, kwargs))
        try:
            return torch._C._dispatch_call_boxed(op._handle, *args, **kwargs)
        finally:
            running.calls = outer


def _fall_back(op: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`OpOverload.redispatch`, by which a registered kernel hands a call back to PyTorch."""
    if op.namespace != "aten" or not switch.is_watching():
        return _redispatch(op, keys, *args, **kwargs)
    with unwatched():
        place = kwargs.get("device")
        device = first_device(args) if place is None else named_index(place)
        if device is not None and place is not None:
            kwargs["device"] = CPU
        kernel: Callable[..., Any] = functools.partial(_redispatch, op, keys)
        if capture.active and keys.has(DispatchKey.CPU):
            kernel = op  # A redispatch would bypass the mode that records the graph.
        if device is None:
            return kernel(*args, **kwargs)
        result = built_in.call(op, kernel, args, kwargs)
        adopt(result, device)
    return result


def install(patches: Patches) -> None:
    patches.wrap(torch.library.Library, "impl", ATEN.register)
    patches.set(OpOverload, "redispatch", _fall_back)
