"""Records the launches of a run on symbolic sizes. Their kernels are built later, on demand."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction, TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright.host.device.memory import unwatched
from tilewright.host.failures import finding_of
from tilewright.launch import Kernel
from tilewright.prover.tracing.device import FakeDevice
from tilewright.prover.tracing.sizes import SYMBOLIC
from tilewright.prover.tracing.trace import (
    Expression,
    Refused,
    SymbolicLayout,
    TracedArgument,
    TracedDescriptor,
    TracedLaunch,
    TracedTensor,
    Untraceable,
)
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches

# Neither is 1 or a multiple of 16, so Triton builds the kernel that is right for any value.
_ANY_INT32, _ANY_INT64 = 3, 2**32 + 3
_INT32 = 2**31
_MOST_LAUNCHES = 1000


@dataclass(frozen=True, slots=True)
class _Pointer:
    """All that Triton asks of a tensor when it specializes."""

    dtype: Any

    def data_ptr(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class _Value:
    """An argument: what to show Triton once the choices are made, and what the IR is given."""

    shown: Callable[[Sequence[int]], Any]
    passed: tuple[TracedArgument, ...] = ()
    items: tuple["_Value", ...] = ()


class Recorder:
    """`sources` has the number and the dtype of each of the function's inputs, by its storage."""

    def __init__(self, device: FakeDevice, sources: dict[int, tuple[int, Any]]) -> None:
        self.launches: list[TracedLaunch] = []
        self._device, self._plain, self._sources = device, device.sizes.plain, sources
        self._storages: dict[int, tuple[int, Any]] = {}

    def install(self, patches: Patches) -> None:
        def run(function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
            if warmup:
                raise Untraceable("it compiles a kernel ahead of its launch (`warmup`)")
            self._record(function, grid, args, kwargs)

        patches.set(JITFunction, "run", run)
        patches.set(Autotuner, "run", _run_every_config)

    def _record(
        self, function: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if function.is_gluon():
            raise Untraceable("it launches a Gluon kernel")
        if len(self.launches) >= _MOST_LAUNCHES:
            raise Untraceable(f"it makes more than {_MOST_LAUNCHES} launches")
        options = {key: kwargs.pop(key) for key in list(kwargs) if key not in function.arg_names}
        options = {key: int(it) if isinstance(it, SYMBOLIC) else it for key, it in options.items()}
        bound = function.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        grid = grid(bound.arguments) if callable(grid) else grid
        choices: list[tuple[str, Expression]] = []
        self._storages = {}
        with unwatched():
            values = {
                each.name: self._value(
                    each.name, bound.arguments[each.name], each.is_constexpr, choices
                )
                for each in function.params
            }

        def specialize(chosen: Sequence[int]) -> tuple[Kernel, tuple[TracedArgument, ...]]:
            shown = {name: value.shown(chosen) for name, value in values.items()}
            try:
                found = JITFunction.run(function, grid=None, warmup=True, **shown, **options)
            except Exception as error:
                raise (Refused if finding_of(error) else Untraceable)(_last_line(error)) from error
            kinds = found.src.signature
            passed = (it for name, value in values.items() for it in _flat(value, kinds[name]))
            return found.checked, tuple(passed)

        launch = TracedLaunch(
            name=function.__name__,
            frames=user_stack(),
            grid=(*map(self._plain, grid), 1, 1)[:3],
            arguments=tuple(it for value in values.values() for it in value.passed),
            choices=tuple(choices),
            specialize=specialize,
        )
        self.launches.append(launch)

    def _value(
        self, name: str, value: Any, is_constant: bool, choices: list[tuple[str, Expression]]
    ) -> _Value:
        if isinstance(value, tuple):
            parts = enumerate(value)
            items = tuple(self._value(f"{name}[{n}]", it, is_constant, choices) for n, it in parts)
            make = getattr(type(value), "_make", tuple)
            passed = tuple(it for item in items for it in item.passed)
            return _Value(lambda chosen: make(item.shown(chosen) for item in items), passed, items)
        if isinstance(value, torch.Tensor | TensorWrapper):
            pointer = _Pointer(value.dtype)
            return _Value(lambda _: pointer, (self._tensor(name, value),))
        if isinstance(value, TensorDescriptor):
            return self._descriptor(name, value)
        if isinstance(value, float | torch.SymFloat):
            number = float(value) if is_constant else 1.0
            return _Value(lambda _: number, (None,))
        if not isinstance(value, SYMBOLIC):
            return _Value(lambda _: value, (int(value),) if isinstance(value, int) else ())
        plain, at = self._plain(value), len(choices)
        if is_constant or isinstance(value, torch.SymBool):
            convert = int if isinstance(value, torch.SymInt) else bool
            choices.append((name, plain))
            return _Value(lambda chosen: convert(chosen[at]), (plain,))
        choices.append((name, ("or", ("<", plain, -_INT32), (">=", plain, _INT32))))
        return _Value(lambda chosen: _ANY_INT64 if chosen[at] else _ANY_INT32, (plain,))

    def _layout(self, shape: Sequence[Any], strides: Sequence[Any]) -> SymbolicLayout:
        return SymbolicLayout(tuple(map(self._plain, shape)), tuple(map(self._plain, strides)))

    def _tensor(self, name: str, value: Any) -> TracedTensor:
        tensor = self._device.fake(value.base if isinstance(value, TensorWrapper) else value)
        storage = tensor.untyped_storage()
        # The storage is kept, so that no other gets its address.
        number, _ = self._storages.setdefault(storage._cdata, (len(self._storages), storage))
        captured = (fake.untyped_storage()._cdata for _, fake in self._device.captured.values())
        source, dtype = self._sources.get(storage._cdata, (None, None))
        return TracedTensor(
            name=name,
            dtype=str(value.dtype).removeprefix("torch."),
            item_bytes=tensor.element_size(),
            layout=self._layout(tensor.shape, tensor.stride()),
            storage=number,
            start_bytes=("*", self._plain(tensor.storage_offset()), tensor.element_size()),
            storage_bytes=self._plain(storage.nbytes()),
            source=source if dtype == value.dtype and not _has_changed(tensor) else None,
            blank=self._device.blank(tensor),
            captured=storage._cdata in captured,
        )

    def _descriptor(self, name: str, value: Any) -> _Value:
        layout, shown = self._layout(value.shape, value.strides), copy.copy(value)
        shown.base, shown.block_shape = (
            _Pointer(value.base.dtype),
            list(map(int, value.block_shape)),
        )
        traced = TracedDescriptor(self._tensor(name, value.base), layout, tuple(shown.block_shape))
        return _Value(lambda _: shown, (traced, *layout.shape, *layout.strides))


def _has_changed(tensor: torch.Tensor) -> bool:
    return not tensor.is_inference() and tensor._version > 0


def _flat(value: _Value, kind: Any) -> Iterator[TracedArgument]:
    if isinstance(kind, tuple):
        for item, inner in zip(value.items, kind, strict=True):
            yield from _flat(item, inner)
    elif kind != "constexpr":
        yield from value.passed or (0,)


def _run_every_config(tuner: Any, /, *args: Any, **kwargs: Any) -> None:
    """Any config may win, and all of them run while the autotuner measures."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    try:
        for config in tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs:
            if config.pre_hook is not None:
                config.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())
    finally:
        tuner.nargs = None


def _last_line(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    return text.strip().splitlines()[-1] if text.strip() else type(error).__name__
