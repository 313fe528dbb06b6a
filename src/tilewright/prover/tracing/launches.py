"""Records the launches of a run on symbolic sizes. Their kernels are built later, on demand."""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.compat import arguments, jit
from tilewright.compat.tensors import storage_key, unwatched, version
from tilewright.host import finding_of, runtime
from tilewright.launch import Kernel
from tilewright.prover.symbolic_launch import DescriptorArgument, TensorArgument
from tilewright.prover.tracing.device import FakeDevice
from tilewright.prover.tracing.sizes import SYMBOLIC
from tilewright.prover.tracing.trace import (
    CompileFailure,
    Expression,
    TracedArgument,
    TracedLaunch,
    Untraceable,
)
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches

# Neither is 1 or a multiple of 16, so Triton builds the kernel that is right for any value.
_ANY_INT32, _ANY_INT64 = 3, 2**32 + 3
_INT32 = 2**31
_MAX_LAUNCHES = 1000


@dataclass(frozen=True, slots=True)
class _Pointer:
    """A stand-in for a tensor, with all that Triton reads when it specializes."""

    dtype: Any

    def data_ptr(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class _Value:
    """An argument: what Triton specializes on, given the choices, and what the IR is passed."""

    for_triton: Callable[[Sequence[int]], Any]
    passed: tuple[TracedArgument, ...] = ()


class LaunchRecorder:
    """Records launches. `sources` maps each input's storage to its number and its dtype."""

    def __init__(self, device: FakeDevice, sources: dict[int, tuple[int, Any]]) -> None:
        self.launches: list[TracedLaunch] = []
        self._device, self._expression, self._sources = device, device.sizes.expression, sources
        self._storages: dict[int, tuple[int, Any]] = {}

    def install(self, patches: Patches) -> None:
        jit.intercept_launches(patches, self._record)
        patches.set(jit.Autotuner, "run", _run_every_config)

    def _record(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, warmup: bool
    ) -> None:
        if warmup:
            raise Untraceable("it compiles a kernel ahead of its launch (`warmup`)")
        if function.is_gluon():
            raise Untraceable("it launches a Gluon kernel")
        if len(self.launches) >= _MAX_LAUNCHES:
            raise Untraceable(f"it makes more than {_MAX_LAUNCHES} launches")
        options = {key: kwargs.pop(key) for key in list(kwargs) if key not in function.arg_names}
        options = {key: int(it) if isinstance(it, SYMBOLIC) else it for key, it in options.items()}
        bound = function.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        grid = grid(bound.arguments) if callable(grid) else grid
        choices: list[tuple[str, Expression]] = []
        self._storages = {}
        constants = {each.name for each in function.params if each.is_constexpr}
        with unwatched():
            values = {
                name: self._value(name, value, name.partition("[")[0] in constants, choices)
                for name, value in arguments.leaves(bound.arguments).items()
            }

        def specialize(chosen: Sequence[int]) -> tuple[Kernel, tuple[TracedArgument, ...]]:
            for_triton = arguments.map_leaves(
                lambda name, _: values[name].for_triton(chosen), bound.arguments
            )
            try:
                found, _ = runtime.specialize(function, (), for_triton | options)
            except Exception as error:
                failure = CompileFailure if finding_of(error) else Untraceable
                raise failure(_last_line(error)) from error
            assert found.checked is not None
            passed = (values[each.name].passed or (0,) for each in arguments.parameters(found.src))
            return found.checked, tuple(itertools.chain.from_iterable(passed))

        launch = TracedLaunch(
            name=function.__name__,
            frames=user_stack(),
            grid=(*map(self._expression, grid), 1, 1)[:3],
            arguments=tuple(it for value in values.values() for it in value.passed),
            choices=tuple(choices),
            specialize=specialize,
        )
        self.launches.append(launch)

    def _value(
        self, name: str, value: Any, is_constant: bool, choices: list[tuple[str, Expression]]
    ) -> _Value:
        if arguments.is_descriptor(value):
            return self._descriptor(name, value)
        if arguments.tensor_of(value) is not None:
            pointer = _Pointer(value.dtype)
            return _Value(lambda _: pointer, (self._tensor(name, value),))
        if isinstance(value, float | torch.SymFloat):
            number = float(value) if is_constant else 1.0
            return _Value(lambda _: number, (None,))
        if not isinstance(value, SYMBOLIC):
            return _Value(lambda _: value, (int(value),) if isinstance(value, int) else ())
        expression, at = self._expression(value), len(choices)
        if is_constant or isinstance(value, torch.SymBool):
            convert = int if isinstance(value, torch.SymInt) else bool
            choices.append((name, expression))
            return _Value(lambda chosen: convert(chosen[at]), (expression,))
        choices.append((name, ("or", ("<", expression, -_INT32), (">=", expression, _INT32))))
        return _Value(lambda chosen: _ANY_INT64 if chosen[at] else _ANY_INT32, (expression,))

    def _tensor(self, name: str, value: Any) -> TensorArgument[Expression]:
        real = arguments.tensor_of(value)
        assert real is not None
        tensor = self._device.fake(real)
        storage, key = tensor.untyped_storage(), storage_key(tensor)
        # The storage is kept, so that no other gets its address.
        number, _ = self._storages.setdefault(key, (len(self._storages), storage))
        captured = (storage_key(fake) for _, fake in self._device.captured.values())
        source, dtype = self._sources.get(key, (None, None))
        return TensorArgument(
            name=name,
            dtype=str(value.dtype).removeprefix("torch."),
            item_bytes=tensor.element_size(),
            shape=tuple(map(self._expression, tensor.shape)),
            strides=tuple(map(self._expression, tensor.stride())),
            storage=number,
            start_bytes=("*", self._expression(tensor.storage_offset()), tensor.element_size()),
            storage_bytes=self._expression(storage.nbytes()),
            source=source if dtype == value.dtype and not version(tensor) else None,
            uninitialized=self._device.uninitialized(tensor),
            captured=key in captured,
        )

    def _descriptor(self, name: str, value: Any) -> _Value:
        shape, strides = (tuple(map(self._expression, it)) for it in (value.shape, value.strides))
        block_shape, for_triton = tuple(map(int, value.block_shape)), copy.copy(value)
        for_triton.base, for_triton.block_shape = _Pointer(value.base.dtype), list(block_shape)
        traced = DescriptorArgument(self._tensor(name, value.base), shape, strides, block_shape)
        return _Value(lambda _: for_triton, (traced, *shape, *strides))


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
