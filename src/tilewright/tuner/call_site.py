"""One call of a tunable kernel, and what that call becomes with a given config."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilewright.compat import arguments, jit
from tilewright.compat.tensors import unwatched
from tilewright.finding import ProgramId
from tilewright.host import runtime
from tilewright.launch import Launch
from tilewright.targets import SerializedKernel, Target, lowering, serialization
from tilewright.tuner.space import Config

_ASSIGNMENTS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__iand__", "__ior__"}


class Call:
    """A call of `kernel`, which is what the autotuner wraps. No method launches it."""

    def __init__(
        self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any
    ) -> None:
        self.kernel, self.launch_grid = kernel, grid
        self.positional = arguments.by_name(kernel, args, {})
        self.given = {**self.positional, **kwargs}
        while not inspect.isfunction(kernel):
            kernel = kernel.fn
        parameters = inspect.signature(kernel).parameters.values()
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    @property
    def named(self) -> dict[str, Any]:
        """The arguments by name, with the defaults of those that are not given."""
        return {**self.defaults, **self.given}

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return arguments.tensors(self.given)


class CallSite(Call):
    """A call of a kernel whose IR can be read: not under `TRITON_INTERPRET`."""

    def __init__(
        self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any
    ) -> None:
        super().__init__(kernel, args, kwargs, grid)
        self.function = jit.jit_function(kernel)
        self.hooks_write = False
        """Whether a config's `pre_hook` has been seen to write to a tensor."""
        self._heuristics: list[tuple[str, Any]] = []
        while kernel is not self.function:
            self._heuristics += kernel.values.items() if isinstance(kernel, jit.Heuristics) else ()
            kernel = kernel.fn

    @property
    def open_constants(self) -> list[str]:
        """The `constexpr` parameters that neither the caller nor a heuristic sets."""
        taken = self.given.keys() | dict(self._heuristics).keys()
        return [p.name for p in self.function.params if p.is_constexpr and p.name not in taken]

    @property
    def fixed_constants(self) -> dict[str, Any]:
        """The `constexpr` arguments that the caller passes."""
        constant = [each.name for each in self.function.params if each.is_constexpr]
        return {name: self.given[name] for name in constant if name in self.given}

    def with_meta_tensors(self) -> "CallSite":
        """Return a call that compiles the same, but keeps none of the caller's memory alive."""
        with unwatched():
            return CallSite(self.kernel, (), arguments.map_leaves(_to_meta, self.given), (1,))

    def arguments(self, config: Config) -> dict[str, Any]:
        """Return what the jit function would get. The caller's own arguments stay as they are."""
        named = {**self.given, **config.all_kwargs()}
        if config.pre_hook is not None:
            named = {n: copy.copy(v) if arguments.is_descriptor(v) else v for n, v in named.items()}
            with _SkipWrites(self):
                config.pre_hook(named)
        for name, heuristic in self._heuristics:
            named[name] = heuristic(dict(named))
        return named

    def grid(self, named: Mapping[str, Any]) -> ProgramId:
        return jit.grid_sizes(self.launch_grid, {**self.defaults, **named})

    def grid_reads(self, config: Config) -> set[str]:
        """Return the names that the grid's callable looks up."""
        meta = _RecordingDict({**self.defaults, **self.arguments(config)})
        if callable(self.launch_grid):
            self.launch_grid(meta)
        return meta.read

    def serialize(self, named: Mapping[str, Any]) -> SerializedKernel:
        with unwatched():
            return serialization.serialize(self.function, (), named)

    def prepare(self, named: Mapping[str, Any], target: Target) -> SerializedKernel:
        """Return the call in a form that a compile worker takes, whatever its constants are."""
        with unwatched():
            return lowering.prepare(self.function, (), named, [target])

    def describe(self, config: Config) -> Launch:
        """Run Triton's front end. An error is Triton's own, or comes from the user's hooks."""
        return runtime.describe(self.function, (), self.arguments(config), self.launch_grid)


def _to_meta(name: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        size = value.untyped_storage().nbytes() // value.element_size()
        whole = torch.empty(size, dtype=value.dtype, device="meta")
        return whole.as_strided(value.shape, value.stride(), value.storage_offset())
    if arguments.tensor_of(value) is not None:
        value = copy.copy(value)
        value.base = _to_meta(name, value.base)
    return value


class _RecordingDict(dict[str, Any]):
    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)


class _SkipWrites(TorchFunctionMode):
    """A mode in which a hook can reshape descriptors, but not write to the call's tensors."""

    def __init__(self, site: CallSite) -> None:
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
