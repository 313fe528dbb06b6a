"""ATen's overloads, and Python kernels in their place that can hand a call back."""

import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.library import Library

from tilewright import host
from tilewright.host.device import register_cuda_kernel
from tilewright.ops.tensor_tests import hidden_from_dynamo

Kernel = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Takes a call's positional and keyword arguments. Returns NotImplemented to hand it back."""

_CPU_KEYS = DispatchKeySet(DispatchKey.CPU)
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


@dataclass(frozen=True, slots=True)
class Overload:
    """`out` is the output's keyword, if it has one, and `inputs` names the other arguments."""

    op: Any
    inputs: tuple[str, ...]
    out: str | None


@functools.cache
def overloads(name: str) -> tuple[Overload, ...]:
    """Return the overloads of `aten::name` that have kernels, rather than a decomposition.

    A kernel for one that decomposes would leave autograd without a derivative.
    """
    return tuple(_overloads(getattr(torch.ops.aten, name))) if hasattr(torch.ops.aten, name) else ()


def _overloads(packet: Any) -> Iterator[Overload]:
    for name in packet.overloads():
        op = getattr(packet, name)
        if not torch._C._dispatch_has_kernel(op.name()):
            continue  # It exists in TorchScript only.
        has = op.has_kernel_for_dispatch_key
        if has(DispatchKey.CPU) or not has(DispatchKey.CompositeImplicitAutograd):
            arguments = op._schema.arguments
            inputs = tuple(each.name for each in arguments if not each.is_out)
            yield Overload(op, inputs, next((each.name for each in arguments if each.is_out), None))


def binding(name: str) -> Any:
    """Return PyTorch's own function for `aten::name`.

    `torch.ops` is the last resort: it prints the arguments for each overload that they do not
    fit, and so waits for the GPU.
    """
    homes = (torch, torch.Tensor, torch._C._nn, torch.ops.aten)
    return next(getattr(home, name) for home in homes if hasattr(home, name))


class Replacements:
    """Kernels that stand in for PyTorch's on one dispatch key, real or emulated, until `remove`."""

    def __init__(self, dispatch_key: str) -> None:
        self._key = dispatch_key
        self._library = Library("aten", "IMPL")  # type: ignore[no-untyped-call]

    def add(self, overload: Overload, kernel: Kernel) -> None:
        op = overload.op
        try:
            original = torch.library.get_kernel(op, self._key)
        except RuntimeError:
            original = None  # This build of PyTorch lacks the device, so it will be emulated.

        @hidden_from_dynamo
        def replacement(keys: Any, *args: Any, **kwargs: Any) -> Any:
            result = kernel(args, kwargs)
            if result is not NotImplemented:
                return result
            args = _with_tensors_for_numbers(op, args)
            if original is None or host.emulation() is not None:
                return op.redispatch(_CPU_KEYS, *args, **kwargs)
            return original.call_boxed(keys, *args, **kwargs)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            # An emulation that starts later must know of this kernel too.
            register_cuda_kernel(self._library, op, replacement, self._key, with_keyset=True)

    def remove(self) -> None:
        self._library._destroy()  # type: ignore[no-untyped-call]


def _with_tensors_for_numbers(op: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Undo the dispatcher's unwrapping of the 2 in `x + 2`, which Python cannot wrap again.

    A 0-dim tensor stands in, of a dtype that leads to the same result type.
    """
    places = [
        at
        for at, (argument, value) in enumerate(zip(op._schema.arguments, args, strict=False))
        if isinstance(argument.type, torch.TensorType) and type(value) in _WIDEST
    ]
    restored = list(args)
    for at in places:
        number = args[at]
        other = next((each for each in args if isinstance(each, torch.Tensor)), number)
        dtype = torch.uint64 if type(number) is int and number >= 2**63 else _WIDEST[type(number)]
        exact = torch.tensor(number, dtype=dtype, device="cpu")
        wanted = torch.result_type(other, number)
        restored[at] = exact if torch.result_type(other, exact) == wanted else exact.to(wanted)
    return tuple(restored)
