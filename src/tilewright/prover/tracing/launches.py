"""Records the launches of a run on symbolic sizes. Their kernels are built later, on demand."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.compat import arguments, jit
from tilewright.compat.tensors import storage_key, unwatched, version
from tilewright.host import finding_of, runtime
from tilewright.prover.symbolic_launch import DescriptorArgument, TensorArgument
from tilewright.prover.tracing import comparisons, kept
from tilewright.prover.tracing.device import FakeDevice
from tilewright.prover.tracing.sizes import SYMBOLIC, hint
from tilewright.prover.tracing.trace import (
    CompileFailure,
    Expression,
    Specialized,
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
    passed: tuple[TracedArgument | float, ...] = ()


class LaunchRecorder:
    """Records launches. `sources` maps each input's storage to its number and its dtype."""

    def __init__(self, device: FakeDevice, sources: dict[int, tuple[int, Any]]) -> None:
        self.launches: list[TracedLaunch] = []
        self._device, self._expression, self._sources = device, device.sizes.expression, sources
        self._storages: dict[int, tuple[int, Any]] = {}

    def install(self, patches: Patches) -> None:
        jit.intercept_launches(patches, self._record)
        patches.enter_context(kept.tracing(self._device.sizes))
        patches.set(jit.Autotuner, "run", _run_every_config)
        for wrapper in _foreign_subclasses(jit.KernelInterface):
            if issubclass(wrapper, jit.Autotuner):
                patches.set(wrapper, "run", _run_every_config)
            elif "run" in vars(wrapper) and not issubclass(wrapper, jit.JITFunction):
                patches.wrap(wrapper, "run", self._past_cache)

    def _past_cache(self, run: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Skip a decorator that keeps compiled kernels by their arguments. Its keys would fix every
        size, and from the second run on it would hide the configs and heuristics beneath it."""
        caches = (name for name in vars(wrapper) if "cache" in name)
        if not (any(caches) and hasattr(wrapper, "fn")):
            return run(wrapper, *args, **kwargs)
        said = f"{type(wrapper).__name__} only keeps compiled kernels, and changes no launch"
        self._device.sizes.held[said] = None
        return wrapper.fn.run(*args, **kwargs)

    def _record(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, warmup: bool
    ) -> kept.KeptKernel:
        if function.is_gluon():
            raise Untraceable("it launches a Gluon kernel")
        if len(self.launches) >= _MAX_LAUNCHES:
            raise Untraceable(f"it makes more than {_MAX_LAUNCHES} launches")
        options = {key: kwargs.pop(key) for key in list(kwargs) if key not in function.arg_names}
        options = {key: int(it) if isinstance(it, SYMBOLIC) else it for key, it in options.items()}
        bound = function.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        grid = grid(bound.arguments) if callable(grid) and not warmup else grid
        choices: list[tuple[str, Expression]] = []
        self._storages = {}
        constants = {each.name for each in function.params if each.is_constexpr}
        with unwatched():
            values = {
                name: self._value(name, value, name.partition("[")[0] in constants, choices)
                for name, value in arguments.leaves(bound.arguments).items()
            }

        def for_triton(chosen: Sequence[int]) -> dict[str, Any]:
            given = bound.arguments
            return (
                arguments.map_leaves(lambda at, _: values[at].for_triton(chosen), given) | options
            )

        def compiled(chosen: Sequence[int]) -> runtime.Specialization:
            try:
                return runtime.specialize(function, (), for_triton(chosen))[0]
            except Exception as error:
                failure = CompileFailure if finding_of(error) else Untraceable
                raise failure(_last_line(error)) from error

        def specialize(chosen: Sequence[int]) -> Specialized:
            found = compiled(chosen)
            assert found.checked is not None
            passed = (values[each.name].passed or (0,) for each in arguments.parameters(found.src))
            return found.checked, tuple(itertools.chain.from_iterable(passed))

        leaves = arguments.leaves(bound.arguments)
        if not warmup:
            sizes = (it for it in leaves.values() if isinstance(it, torch.SymInt | torch.SymBool))
            passed = (it for value in values.values() for it in value.passed)
            launch = TracedLaunch(
                name=function.__name__,
                frames=user_stack(),
                grid=(*map(self._expression, grid), 1, 1)[:3],
                arguments=tuple(None if isinstance(it, float) else it for it in passed),
                choices=tuple(choices),
                constants=tuple(it for name, it in choices if name.partition("[")[0] in constants),
                lengths=tuple(
                    self._expression(it) for it in sizes if not self._device.is_stride(it)
                ),
                specialize=specialize,
                comparisons=lambda at: comparisons.made_by(function, for_triton(at), dict(choices)),
            )
            self.launches.append(launch)
        now = [hint(leaves[name]) * (name.partition("[")[0] in constants) for name, _ in choices]
        return kept.KeptKernel(function, bound.arguments, options, lambda: compiled(now))

    def _value(
        self, name: str, value: Any, is_constant: bool, choices: list[tuple[str, Expression]]
    ) -> _Value:
        if arguments.is_descriptor(value):
            return self._descriptor(name, value)
        if arguments.tensor_of(value) is not None:
            pointer = _Pointer(value.dtype)
            return _Value(lambda _: pointer, (self._tensor(name, value),))
        if isinstance(value, float | torch.SymFloat):
            number = float(value if is_constant else hint(value))
            return _Value(lambda _: number, (number,))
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
        self._device.reads.forget(tensor)
        if getattr(tensor, "fake_mode", None) is not self._device.fakes:
            self._device.sizes.held[
                f"`{name}` is a tensor that an earlier call left in a cache"
            ] = None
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
            input=source,
            uninitialized=self._device.uninitialized(tensor),
            captured=key in captured,
        )

    def _descriptor(self, name: str, value: Any) -> _Value:
        shape, strides = (tuple(map(self._expression, it)) for it in (value.shape, value.strides))
        block_shape, for_triton = tuple(map(int, value.block_shape)), copy.copy(value)
        for_triton.base, for_triton.block_shape = _Pointer(value.base.dtype), list(block_shape)
        traced = DescriptorArgument(self._tensor(name, value.base), shape, strides, block_shape)
        return _Value(lambda _: for_triton, (traced, *shape, *strides))


def _foreign_subclasses(base: Any) -> Iterator[Any]:
    for subclass in base.__subclasses__():
        if not subclass.__module__.startswith(("triton.", "tilewright.")):
            yield subclass
        yield from _foreign_subclasses(subclass)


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
