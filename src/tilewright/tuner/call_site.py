"""One call of a tunable kernel, and what it becomes with a given config. Nothing is launched."""

import copy
import dataclasses
import hashlib
import math
import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilewright import ir
from tilewright.checks import descriptors
from tilewright.compat import arguments, jit
from tilewright.compat.arguments import is_descriptor as is_descriptor
from tilewright.compat.tensors import unwatched
from tilewright.finding import ProgramId
from tilewright.host import runtime
from tilewright.launch import Argument, Descriptor, Tensor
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


def source_digest(function: Any) -> str:
    """Hash a kernel's text and all that it refers to, but not where it stands."""
    items = [
        dataclasses.replace(item, module="", qualified_name="", file="", line=0, indent=0)
        if isinstance(item, FunctionItem)
        else item
        for item in pickle.loads(packing.pack(function, (), {}).items)
    ]
    return hashlib.sha256(repr(items).encode()).hexdigest()


def tensors(name: str, value: Any) -> Iterable[tuple[str, torch.Tensor]]:
    return arguments.tensors({name: value}).items()


class Site:
    """`kernel` is what the autotuner wraps, and `given` holds the call's arguments by name."""

    def __init__(self, kernel: Any, given: Mapping[str, Any], grid: Any) -> None:
        self.kernel, self.given, self.launch_grid = kernel, given, grid
        self.function = jit.jit_function(kernel)
        self.hooks_write = False
        """Whether a config's `pre_hook` has been seen to write to a tensor."""
        self._heuristics: list[tuple[str, Any]] = []
        while kernel is not self.function:
            self._heuristics += kernel.values.items() if isinstance(kernel, jit.Heuristics) else ()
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
        return arguments.tensors(self.given)

    def hollow(self) -> "Site":
        """Return a site that compiles alike, but holds on to none of the caller's memory."""
        with unwatched():
            return Site(self.kernel, arguments.map_leaves(_hollow, self.given), (1,))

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
        return jit.grid_sizes(self.launch_grid, {**self.defaults, **named})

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
        launch = runtime.describe(self.function, (), self.arguments(config), self.launch_grid)
        flat, effects = tuple(map(_known, launch.arguments)), launch.kernel.effects
        names = {at: each.name for at, each in enumerate(flat) if isinstance(each, Buffer)}
        return Reading(
            module=launch.kernel.module,
            arguments=flat,
            grid=launch.grid,
            reads=frozenset(names[at] for at in effects.reads.parameters & names.keys()),
            writes=frozenset(names[at] for at in effects.writes.parameters & names.keys()),
            is_closed=all(
                each.parameters <= names.keys() and not each.other_memory
                for each in (effects.reads, effects.writes)
            ),
        )


def _known(argument: Argument) -> Buffer | int | None:
    tensor = argument.base if isinstance(argument, Descriptor) else argument
    if not isinstance(tensor, Tensor):
        return tensor if isinstance(tensor, int) else None
    steps = zip(tensor.shape, tensor.strides, strict=True)
    extent = 1 + sum((size - 1) * stride for size, stride in steps)
    return Buffer(tensor.name, extent, min(extent, math.prod(tensor.shape)) * tensor.item_bytes)


def _hollow(name: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        size = value.untyped_storage().nbytes() // value.element_size()
        whole = torch.empty(size, dtype=value.dtype, device="meta")
        return whole.as_strided(value.shape, value.stride(), value.storage_offset())
    if arguments.tensor_of(value) is not None:
        value = copy.copy(value)
        value.base = _hollow(name, value.base)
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
