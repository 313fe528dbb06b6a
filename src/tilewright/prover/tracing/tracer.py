"""Runs a function repeatedly, on fake tensors of given sizes."""

import contextlib
import enum
import functools
import io
import math
import traceback
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tilewright import host, targets
from tilewright.compat import fake, modes
from tilewright.compat.fake import FakeTensor
from tilewright.compat.tensors import pytree, storage_key, unwatched, version
from tilewright.errors import UsageError
from tilewright.finding import Frame, Unchecked
from tilewright.host.device import CPU
from tilewright.prover.tracing import device, kept
from tilewright.prover.tracing.calls import Call
from tilewright.prover.tracing.checks import check_at
from tilewright.prover.tracing.launches import LaunchRecorder
from tilewright.prover.tracing.reads import MAX_REAL_ELEMENTS
from tilewright.prover.tracing.requires import is_met, with_symbolic_builtins
from tilewright.prover.tracing.sizes import ConcolicShapeEnv, hint
from tilewright.prover.tracing.trace import Expression, Input, SymbolicLayout, Trace, Untraceable
from tilewright.support.frames import module_of
from tilewright.support.patches import Patches

_NOT_THE_USERS = ("torch", "triton", "tilewright", "sympy", "contextlib")
_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


_NEEDS_CONTENTS = {
    False: "it needs the contents of a tensor on the host",
    True: "`requires` needs a tensor's contents as Python numbers: say it with comparisons,"
    " `all`, `min`, `max`, `diff` and `unique`",
}


class _Source(str):
    """Text that prints as itself inside a list or a dict."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class _NoLaunches:
    """The observer during a trace. Only what bypasses the `LaunchRecorder` reaches it."""

    def launch(self, launch: object) -> None:
        raise Untraceable("it launches a kernel that was compiled beforehand")

    def fits(self, launch: object) -> bool:
        return True

    def finding(self, finding: object) -> None:
        """A kernel that does not compile also raises an exception, which the trace reports."""

    def skip(self, unchecked: Unchecked, outputs: object) -> None:
        raise Untraceable(unchecked.reason)


def emulation() -> contextlib.AbstractContextManager[host.Session]:
    """Emulate a GPU for the runs: that of the check in progress, or sm_90."""
    return host.emulate(host.emulated_target() or targets.target("sm_90"), _NoLaunches())


class Tracer:
    """A call and its contract. `inputs` lists its distinct tensor and integer arguments.

    `held` gathers, over all runs, what they hold fixed apart from sizes.
    """

    def __init__(
        self, call: Call, sizes: Collection[str], requires: Callable[..., Any] | None
    ) -> None:
        function = getattr(call.function, "func", call.function)
        self.name = getattr(function, "__name__", type(function).__name__)
        self.call, self.held = call, dict[str, None]()
        self._sizes, self.contract = sizes, requires
        self._requires = call.adapted(with_symbolic_builtins(requires)) if requires else None
        found, self._tree = pytree.tree_flatten_with_path(list(call.values.values()))
        self._leaves = [leaf for _, leaf in found]
        self._numbers: dict[int, int] = {}
        self.floats: dict[int, str] = {}
        """The leaves that are traced as any float."""
        self.inputs: list[Input] = []
        tensors: dict[int, int] = {}
        for at, (path, leaf) in enumerate(found):
            name = list(call.values)[path[0].idx] + pytree.keystr(path[1:])  # type: ignore[attr-defined]
            if isinstance(leaf, torch.Tensor):
                self._numbers[at] = number = tensors.setdefault(id(leaf), len(self.inputs))
                if number == len(self.inputs):
                    self.inputs.append(_describe(name, leaf))
                else:
                    self.held[f"{name} is the same tensor as {self.inputs[number].name}"] = None
            elif type(leaf) is int:
                self._numbers[at] = len(self.inputs)
                is_size = name in sizes
                self.inputs.append(Input(name=name, dtype=None, shape=(leaf,), is_size=is_size))
            elif type(leaf) is float and math.isfinite(leaf):
                self.floats[at] = name
            elif type(leaf) is float:
                self.held[f"{name} is {leaf!r}"] = None

    def with_call(self, call: Call) -> "Tracer":
        return Tracer(call, self._sizes, self.contract)

    def hold_floats(self) -> None:
        self.held |= {f"{name} is {self._leaves[at]!r}": None for at, name in self.floats.items()}
        self.floats = {}

    def run(
        self,
        layouts: Sequence[SymbolicLayout],
        values: Mapping[str, int],
        *,
        symbolic: bool,
        contents: Sequence[NDArray[Any] | None] | None = None,
        changed: Mapping[str, Any] | None = None,
    ) -> Trace:
        """Given each input's `contents`, what the function reads from them has its true value."""
        signed = [it.name for it in self.inputs if it.dtype is None and not it.is_size]
        held = {} if changed else self.held
        sizes = ConcolicShapeEnv(values, signed, held, symbolic=symbolic, is_actual=bool(contents))
        fakes = device.FakeDevice(sizes)
        error, raised_at, check = None, None, None
        returned: tuple[int, ...] = ()
        required: tuple[Expression, ...] = ()
        with Patches() as patches:
            patches.enter_context(contextlib.redirect_stdout(io.StringIO()))
            patches.set(fake.LOG, "disabled", True)
            device.install(patches, fakes)
            for owner in (
                getattr(self.call.function, "__self__", self.call.function),
                *self._leaves,
            ):
                _restore_afterwards(patches, owner)
            with unwatched():
                made = [_fake(sizes, *pair) for pair in zip(self.inputs, layouts, strict=True)]
                sources = self._register(fakes, made, contents)
            start = len(sizes.conditions)
            recorder = LaunchRecorder(fakes, sources)
            recorder.install(patches)
            leaves = list(self._leaves)
            for at, number in self._numbers.items():
                leaves[at] = made[number]
            for at, name in self.floats.items():
                leaves[at] = sizes.real(name, leaves[at])
            arguments = self._unflatten(leaves) | dict(changed or {})
            try:
                sizes.in_requires = self._requires is not None
                if self._requires is None or is_met(self._requires(arguments)):
                    sizes.in_requires, required = False, tuple(sizes.checks)
                    args, kwargs = self.call.split(arguments)
                    returned = _returned_uninitialized(fakes, self.call.function(*args, **kwargs))
                else:
                    error = "it is false"
            except kept.NotTraced as part:
                raise Untraceable(f"it uses {part}") from None
            except Exception as raised:
                error, raised_at = _summary(raised)
                if "DataDependent" in type(raised).__name__:
                    raise Untraceable(_NEEDS_CONTENTS[sizes.in_requires]) from None
                if "fake" in type(raised).__module__ or "tensor subclass" in error:
                    raise Untraceable(f"fake tensors cannot do what it asks: {error}") from None
                check = raised_at and check_at(raised_at.file, raised_at.line, raises=True)
        tested = {check_at(it.file, it.line) for it in sizes.checks.values() if it}
        return Trace(
            launches=tuple(recorder.launches),
            guards=tuple(sizes.conditions),
            specialized=tuple(sizes.specialized),
            branches=tuple(sizes.conditions)[start:],
            checks=tuple(sizes.checks),
            required=required,
            statements=tuple(fakes.reads.statements),
            actual=sizes.actual,
            breaks_requires=sizes.in_requires,
            is_refused=sizes.in_requires or check is not None,
            refusal_has_guards=bool(sizes.checks) if sizes.in_requires else check in tested,
            requires_is_vague=fakes.reads.is_vague,
            requires_is_untested=sizes.requires_is_untested,
            error=error,
            raised_at=raised_at,
            last_read=sizes.last_read,
            returned_uninitialized=returned,
        )

    def _register(
        self,
        fakes: device.FakeDevice,
        made: Sequence[Any],
        contents: Sequence[NDArray[Any] | None] | None,
    ) -> dict[int, tuple[int, Any]]:
        """Tell the device which tensors are inputs. Return each one's number and dtype."""
        sources = {}
        for number, (example, tensor) in enumerate(zip(self.inputs, made, strict=True)):
            if example.dtype is not None:
                sources[storage_key(tensor)] = (number, tensor.dtype)
                fakes.input_names[storage_key(tensor)] = (example.name, example.item_bytes)
                fakes.reads.add_input(
                    number, tensor, _real(example, contents[number]) if contents else None
                )
        return sources

    def source(self, sources: Sequence[str]) -> str:
        """Write a call of the function, given the source text of each input."""
        numbers = list(self._numbers.values())
        texts, named = [], set()
        for at, leaf in enumerate(self._leaves):
            number = self._numbers.get(at)
            if number is None or numbers.count(number) == 1:
                texts.append(_Source(_written(leaf) if number is None else sources[number]))
            else:
                first = f"(same{number} := {sources[number]})"
                texts.append(_Source(f"same{number}" if number in named else first))
                named.add(number)
        args, kwargs = self.call.split(self._unflatten(texts))
        defaults = {name: _written(self.call.values[name]) for name in self.call.omitted}
        keywords = (f"{key}={it!r}" for key, it in kwargs.items() if defaults.get(key) != repr(it))
        return f"{self.name}({', '.join([*map(repr, args), *keywords])})"

    def _unflatten(self, leaves: list[Any]) -> dict[str, Any]:
        return dict(zip(self.call.values, pytree.tree_unflatten(leaves, self._tree), strict=True))


def _describe(name: str, tensor: torch.Tensor) -> Input:
    @functools.cache
    def values() -> NDArray[Any] | None:
        with unwatched(), modes.without_dispatch_modes():
            if tensor.is_meta or isinstance(tensor, FakeTensor):
                return None
            return tensor.detach().cpu().view(_SIGNED[tensor.element_size()]).numpy()

    with unwatched():
        if tensor.layout != torch.strided:
            raise UsageError(f"the example for `{name}` is not a strided tensor")
        is_integer = not (tensor.is_floating_point() or tensor.is_complex())
        return Input(
            name=name,
            dtype=str(tensor.dtype).removeprefix("torch."),
            shape=tuple(tensor.shape),
            strides=tensor.stride(),
            requires_grad=tensor.requires_grad,
            item_bytes=tensor.element_size(),
            values=values if is_integer else lambda: None,
        )


def _fake(sizes: ConcolicShapeEnv, example: Input, layout: SymbolicLayout) -> Any:
    shape, strides = list(map(sizes.build, layout.shape)), list(map(sizes.build, layout.strides))
    if example.dtype is None:
        return shape[0]
    made = torch.empty_strided(shape, strides, dtype=getattr(torch, example.dtype), device=CPU)
    return made.requires_grad_(example.requires_grad)


def _written(value: object) -> str:
    return f"{type(value).__name__}.{value.name}" if isinstance(value, enum.Enum) else repr(value)


def _restore_afterwards(patches: Patches, owner: Any) -> None:
    """What a run caches on an object has fake tensors in it, of sizes that the next one lacks."""
    if isinstance(owner, torch.Tensor | type | types.ModuleType):
        return
    for name in getattr(type(owner), "__slots__", ()):
        if not name.startswith("__") and hasattr(owner, name):
            patches.callback(object.__setattr__, owner, name, getattr(owner, name))
    if isinstance(attributes := getattr(owner, "__dict__", None), dict):
        patches.callback(attributes.update, dict(attributes))
        patches.callback(attributes.clear)


def _real(example: Input, values: NDArray[Any] | None) -> torch.Tensor | None:
    if values is None or values.size > MAX_REAL_ELEMENTS:
        return None
    with modes.without_dispatch_modes():
        return torch.from_numpy(np.array(values)).view(getattr(torch, str(example.dtype)))


def _returned_uninitialized(fakes: device.FakeDevice, result: object) -> tuple[int, ...]:
    """A tensor's version counts what PyTorch writes to it, and not what kernels do."""
    found = []
    with unwatched():
        for tensor in (it for it in pytree.tree_leaves(result) if isinstance(it, FakeTensor)):
            if (number := fakes.uninitialized(tensor)) is not None:
                sizes = (tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())
                own, whole = (hint(it) for it in sizes)
                if own == whole and version(tensor) == 0:
                    found.append(number)
    return tuple(found)


def _summary(error: Exception) -> tuple[str, Frame | None]:
    """Return an exception in one line, and the last line of the user's that it came through."""
    frames = [
        Frame(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if module_of(frame).partition(".")[0] not in _NOT_THE_USERS
    ]
    text = str(error).strip().partition("\n")[0]
    return type(error).__name__ + (f": {text}" if text else ""), frames[-1] if frames else None
