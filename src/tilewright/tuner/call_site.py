"""One call of a tunable kernel, and what it becomes with a given config. Nothing is launched."""

import copy
import dataclasses
import hashlib
import operator
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from triton.compiler import ASTSource, make_backend
from triton.runtime import Heuristics, driver
from triton.runtime.jit import JITFunction, create_function_from_signature

from tilewright import ir
from tilewright.checks import descriptors
from tilewright.finding import ProgramId
from tilewright.host import effects
from tilewright.host.device.memory import unwatched
from tilewright.host.runtime import frontend
from tilewright.targets import packing
from tilewright.targets.serialized import FunctionItem, SerializedKernel

_ASSIGNMENTS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__iand__", "__ior__"}


@dataclass(frozen=True, slots=True)
class Buffer:
    """A tensor argument. `extent` counts the elements from its first to its last."""

    name: str
    extent: int
    size_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """A config's IR, with a value for each of its parameters, where one is known.

    `is_closed` says that the kernel reaches memory through its tensor arguments alone.
    """

    module: ir.Module
    arguments: tuple[Buffer | int | None, ...]
    grid: ProgramId
    reads: frozenset[str]
    writes: frozenset[str]
    is_closed: bool


def innermost(kernel: Any) -> Any:
    """Return the jit function under any wrappers, or None if there is none, as when interpreted."""
    while kernel is not None and not isinstance(kernel, JITFunction):
        kernel = getattr(kernel, "fn", None)
    return kernel


def source_digest(function: Any) -> str:
    """Hash a kernel's text and all that it refers to, but not where it stands."""
    items = [
        dataclasses.replace(item, module="", qualified_name="", file="", line=0, indent=0)
        if isinstance(item, FunctionItem)
        else item
        for item in pickle.loads(packing.pack(function, (), {}).items)
    ]
    return hashlib.sha256(repr(items).encode()).hexdigest()


def tensors(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors in an argument, which may be a tuple, a descriptor or another wrapper."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, tuple):
        for at, item in enumerate(value):
            yield from tensors(f"{name}[{at}]", item)
    elif hasattr(value, "base"):
        yield from tensors(name, value.base)


def is_descriptor(value: Any) -> bool:
    return hasattr(value, "block_shape") and hasattr(value, "base")


class Site:
    """`kernel` is what the autotuner wraps, and `given` holds the call's arguments by name."""

    def __init__(self, kernel: Any, given: Mapping[str, Any], grid: Any) -> None:
        self.kernel, self.given, self.launch_grid = kernel, given, grid
        self.function = innermost(kernel)
        self.hooks_write = False
        """Whether a config's `pre_hook` has been seen to write to a tensor."""
        self._heuristics: list[tuple[str, Any]] = []
        while kernel is not self.function:
            self._heuristics += kernel.values.items() if isinstance(kernel, Heuristics) else ()
            kernel = kernel.fn
        self.defaults = {
            each.name: each.default for each in self.function.params if each.has_default
        }

    @property
    def open_constants(self) -> list[str]:
        """The `constexpr` parameters that neither the caller nor a heuristic sets."""
        taken = self.given.keys() | dict(self._heuristics).keys()
        return [p.name for p in self.function.params if p.is_constexpr and p.name not in taken]

    @property
    def fixed_constants(self) -> dict[str, Any]:
        constant = [each.name for each in self.function.params if each.is_constexpr]
        return {name: self.given[name] for name in constant if name in self.given}

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return dict(pair for item in self.given.items() for pair in tensors(*item))

    def hollow(self) -> "Site":
        """Return a site that compiles alike, but holds on to none of the caller's memory."""
        with unwatched():
            return Site(self.kernel, {n: _hollow(each) for n, each in self.given.items()}, (1,))

    def arguments(self, config: Any) -> dict[str, Any]:
        """Return what the jit function would get. The caller's own arguments stay as they are."""
        named = {**self.given, **config.all_kwargs()}
        if config.pre_hook is not None:
            named = {n: copy.copy(v) if is_descriptor(v) else v for n, v in named.items()}
            with _ReadOnly(self):
                config.pre_hook(named)
        for name, heuristic in self._heuristics:
            named[name] = heuristic(dict(named))
        return named

    def grid(self, named: Mapping[str, Any]) -> ProgramId:
        sizes = (
            self.launch_grid({**self.defaults, **named})
            if callable(self.launch_grid)
            else self.launch_grid
        )
        x, y, z, *_ = *map(operator.index, sizes), 1, 1
        return x, y, z

    def grid_reads(self, config: Any) -> set[str]:
        """Return the names that the grid's callable looks up."""
        meta = _Watched({**self.defaults, **self.arguments(config)})
        if callable(self.launch_grid):
            self.launch_grid(meta)
        return meta.read

    def parcel(self, named: Mapping[str, Any]) -> SerializedKernel:
        with unwatched():
            return packing.pack(self.function, (), named)

    def descriptor_faults(self, named: Mapping[str, Any], tma: bool) -> list[str]:
        """Return the rules that the host's descriptors break."""
        return [
            f"`{name}`: {finding.message}"
            for name, value in named.items()
            if is_descriptor(value)
            for finding in descriptors.findings_for_host(value, "", (), tma=tma)
        ]

    def read(self, config: Any) -> Reading:
        """Run the front end. An error is Triton's own, or that of the user's hooks."""
        named = self.arguments(config)
        backend, bind = self._binder
        with unwatched():
            bound, types, _ = bind(**named)
            flat = [
                each
                for (name, value), (kind, *_) in zip(bound.items(), types, strict=True)
                for each in _flatten(name, kind, value)
            ]
        options, *rest = self.function._pack_args(backend, dict(named), bound, types, None)
        module = ir.parse(frontend.ttir(ASTSource(self.function, *rest), backend, options))
        loaded, stored, updated = effects.accessed_parameters(module)
        names = {at: each.name for at, each in enumerate(flat) if isinstance(each, Buffer)}
        return Reading(
            module=module,
            arguments=tuple(flat),
            grid=self.grid(named),
            reads=frozenset(names[at] for at in (loaded | updated) & names.keys()),
            writes=frozenset(names[at] for at in (stored | updated) & names.keys()),
            is_closed=loaded | stored | updated <= names.keys(),
        )

    @cached_property
    def _binder(self) -> tuple[Any, Any]:
        backend = make_backend(driver.active.get_current_target())
        function = self.function
        return backend, create_function_from_signature(function.signature, function.params, backend)


def _flatten(name: str, kind: Any, value: Any) -> Iterator[Buffer | int | None]:
    if isinstance(kind, tuple):
        for at, inner in enumerate(kind):
            yield from _flatten(f"{name}[{at}]", inner, value[at])
    elif kind != "constexpr":
        tensor = next((each for _, each in tensors(name, value)), None)
        if tensor is None:
            yield value if isinstance(value, int) else None
        else:
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            extent = 1 + sum((size - 1) * stride for size, stride in steps)
            yield Buffer(name, extent, min(extent, tensor.numel()) * tensor.element_size())
        if kind.startswith("tensordesc"):
            yield from (*value.shape, *value.strides)


def _hollow(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        size = value.untyped_storage().nbytes() // value.element_size()
        whole = torch.empty(size, dtype=value.dtype, device="meta")
        return whole.as_strided(value.shape, value.stride(), value.storage_offset())
    if isinstance(value, tuple):
        items = map(_hollow, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if any(tensors("", value)):
        value = copy.copy(value)
        value.base = _hollow(value.base)
    return value


class _Watched(dict[str, Any]):
    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)


class _ReadOnly(TorchFunctionMode):
    """Lets a hook shape its descriptors, but leaves out its writes to the site's tensors."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self._site = site

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        in_place = name.endswith("_") and not name.endswith("__")
        target = args[0] if in_place or name in _ASSIGNMENTS else kwargs.get("out")
        if isinstance(target, torch.Tensor):
            ours = (each.untyped_storage() for each in self._site.tensors.values())
            if any(target.untyped_storage() is storage for storage in ours):
                self._site.hooks_write = True
                return target
        return func(*args, **kwargs)
