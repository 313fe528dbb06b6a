"""Runs a function repeatedly, on fake tensors of given sizes."""

import contextlib
import inspect
import io
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from tilewright import host, targets
from tilewright.compat import fake
from tilewright.compat.fake import FakeTensor
from tilewright.compat.tensors import pytree, storage_key, unwatched, version
from tilewright.errors import UsageError
from tilewright.finding import Frame, Unchecked
from tilewright.host.device import CPU
from tilewright.prover.tracing import device
from tilewright.prover.tracing.launches import LaunchRecorder
from tilewright.prover.tracing.sizes import ConcolicShapeEnv
from tilewright.prover.tracing.trace import Input, SymbolicLayout, Trace, Untraceable
from tilewright.support.frames import module_of
from tilewright.support.patches import Patches

_NOT_THE_USERS = ("torch", "triton", "tilewright", "sympy", "contextlib")
_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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


class Tracer:
    """A function and its examples. `inputs` lists its distinct tensor and integer arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        sizes: Collection[str],
    ) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self._function = function
        names = [*_parameter_names(function, args, kwargs), *kwargs]
        self._keywords = list(kwargs)
        found, self._tree = pytree.tree_flatten_with_path([*args, *kwargs.values()])
        self._leaves = [leaf for _, leaf in found]
        self._numbers: dict[int, int] = {}
        self.inputs: list[Input] = []
        tensors: dict[int, int] = {}
        for at, (path, leaf) in enumerate(found):
            name = names[path[0].idx] + pytree.keystr(path[1:])  # type: ignore[attr-defined]
            if isinstance(leaf, torch.Tensor):
                self._numbers[at] = tensors.setdefault(id(leaf), len(self.inputs))
                if self._numbers[at] == len(self.inputs):
                    self.inputs.append(_describe(name, leaf))
            elif type(leaf) is int:
                self._numbers[at] = len(self.inputs)
                is_size = name in sizes
                self.inputs.append(Input(name=name, dtype=None, shape=(leaf,), is_size=is_size))

    def active(self) -> contextlib.AbstractContextManager[host.Session]:
        """Emulate a GPU for the runs: that of the check in progress, or sm_90."""
        return host.emulate(host.emulated_target() or targets.target("sm_90"), _NoLaunches())

    def run(
        self, layouts: Sequence[SymbolicLayout], values: Mapping[str, int], *, symbolic: bool
    ) -> Trace:
        sizes = ConcolicShapeEnv(values, symbolic=symbolic)
        fakes = device.FakeDevice(sizes)
        error, raised_at = None, None
        returned: tuple[int, ...] = ()
        with Patches() as patches:
            patches.enter_context(contextlib.redirect_stdout(io.StringIO()))
            patches.set(fake.LOG, "disabled", True)
            device.install(patches, fakes)
            with unwatched():
                made = [_fake(sizes, *pair) for pair in zip(self.inputs, layouts, strict=True)]
                tensors = ((n, it) for n, it in enumerate(made) if isinstance(it, torch.Tensor))
                sources = {storage_key(it): (n, it.dtype) for n, it in tensors}
            recorder = LaunchRecorder(fakes, sources)
            recorder.install(patches)
            leaves = list(self._leaves)
            for at, number in self._numbers.items():
                leaves[at] = made[number]
            args, kwargs = self._unflatten(leaves)
            try:
                returned = _returned_uninitialized(fakes, self._function(*args, **kwargs))
            except Exception as raised:
                error, raised_at = _summary(raised)
                if "DataDependent" in type(raised).__name__:
                    raise Untraceable("it needs the contents of a tensor on the host") from None
                if "fake" in type(raised).__module__ or "tensor subclass" in error:
                    raise Untraceable(f"fake tensors cannot do what it asks: {error}") from None
        return Trace(
            launches=tuple(recorder.launches),
            guards=tuple(sizes.conditions),
            specialized=tuple(sizes.specialized),
            error=error,
            raised_at=raised_at,
            last_read=sizes.last_read,
            returned_uninitialized=returned,
        )

    def call(self, sources: Sequence[str]) -> str:
        """Write a call of the function, given the source text of each input."""
        numbers = list(self._numbers.values())
        texts, named = [], set()
        for at, leaf in enumerate(self._leaves):
            number = self._numbers.get(at)
            if number is None or numbers.count(number) == 1:
                texts.append(_Source(repr(leaf) if number is None else sources[number]))
            else:
                first = f"(same{number} := {sources[number]})"
                texts.append(_Source(f"same{number}" if number in named else first))
                named.add(number)
        args, kwargs = self._unflatten(texts)
        words = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"{self.name}({', '.join(words)})"

    def _unflatten(self, leaves: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        values = pytree.tree_unflatten(leaves, self._tree)
        cut = len(values) - len(self._keywords)
        return values[:cut], dict(zip(self._keywords, values[cut:], strict=True))


def _parameter_names(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:
        return [f"args[{at}]" for at in range(len(args))]
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(f"the example arguments do not fit the function: {error}") from None
    positional = (it for it in signature.parameters.values() if it.kind < it.VAR_POSITIONAL)
    names = [parameter.name for parameter in positional][: len(args)]
    return [*names, *(f"args[{at}]" for at in range(len(args) - len(names)))]


def _describe(name: str, tensor: torch.Tensor) -> Input:
    def values() -> NDArray[Any] | None:
        with unwatched():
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
            values=values if is_integer else lambda: None,
        )


def _fake(sizes: ConcolicShapeEnv, example: Input, layout: SymbolicLayout) -> Any:
    shape, strides = list(map(sizes.build, layout.shape)), list(map(sizes.build, layout.strides))
    if example.dtype is None:
        return shape[0]
    made = torch.empty_strided(shape, strides, dtype=getattr(torch, example.dtype), device=CPU)
    return made.requires_grad_(example.requires_grad)


def _returned_uninitialized(fakes: device.FakeDevice, result: object) -> tuple[int, ...]:
    """A tensor's version counts what PyTorch writes to it, and not what kernels do."""
    found = []
    with unwatched():
        for tensor in (it for it in pytree.tree_leaves(result) if isinstance(it, FakeTensor)):
            if (number := fakes.uninitialized(tensor)) is not None:
                sizes = (tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())
                own, whole = (getattr(getattr(it, "node", None), "hint", it) for it in sizes)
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
