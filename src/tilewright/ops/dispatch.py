"""ATen's overloads, and Python kernels for them that can fall back to PyTorch's own."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch

from tilewright import host
from tilewright.compat import dispatcher, modes
from tilewright.compat.schemas import aten_names
from tilewright.host.device import register_cuda_kernel
from tilewright.ops.errors import RejectedCall
from tilewright.ops.runner import log

PythonKernel = Callable[..., Any]
"""Takes an overload's arguments. Raises a `RejectedCall` to fall back."""

_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class AtenOverload:
    """One overload. `outs` are the keywords of its outputs, and `inputs` its other arguments."""

    def __init__(self, op: Any) -> None:
        self.op, self.schema = op, modes.schema(op)
        arguments = self.schema.arguments
        self.inputs = [each for each in arguments if not each.is_out]
        self.outs: tuple[str, ...] = tuple(each.name for each in arguments if each.is_out)

    def fits(self, signature: inspect.Signature) -> bool:
        """Whether a function takes the inputs, both with and without those that have defaults."""
        for given in (self.inputs, [each for each in self.inputs if not each.has_default_value()]):
            keywords = {each.name: each for each in given if each.kwarg_only}
            try:
                signature.bind(*given[: len(given) - len(keywords)], **keywords)
            except TypeError:
                return False
        return True

    def wrap_numbers(self, args: tuple[Any, ...]) -> list[Any]:
        """Make a tensor again of the 2 in `x + 2`, which the dispatcher has unwrapped.

        Python cannot make a wrapped number, so this is a 0-dim tensor with the same result type.
        """
        wrapped = list(args)
        for at, (argument, value) in enumerate(zip(self.inputs, args, strict=False)):
            if type(value) in _WIDEST and isinstance(argument.type, torch.TensorType):
                other = next((each for each in args if isinstance(each, torch.Tensor)), value)
                is_huge = type(value) is int and value >= 2**63
                dtype = torch.uint64 if is_huge else _WIDEST[type(value)]
                exact = torch.tensor(value, dtype=dtype, device="cpu")
                wanted = torch.result_type(other, value)
                wrapped[at] = (
                    exact if torch.result_type(other, exact) == wanted else exact.to(wanted)
                )
        return wrapped


@functools.cache
def overloads(name: str) -> tuple[AtenOverload, ...]:
    """Return the overloads of `aten::name` that have kernels, rather than a decomposition.

    A kernel for one that decomposes would leave autograd without a derivative.
    """
    packet = getattr(torch.ops.aten, name)
    ops = [getattr(packet, overload) for overload in packet.overloads()]
    return tuple(AtenOverload(op) for op in ops if dispatcher.has_own_kernels(op))


def exists(name: str) -> bool:
    return name in _names()


@functools.cache
def _names() -> frozenset[str]:
    return frozenset(aten_names())


def binding(name: str) -> Any:
    """Return PyTorch's own function for `aten::name`.

    `torch.ops` is the last resort: it prints the arguments for each overload that they do not
    fit, and so waits for the GPU.
    """
    namespaces = (torch, torch.Tensor, *dispatcher.BINDINGS, torch.ops.aten)
    return next(getattr(each, name) for each in namespaces if hasattr(each, name))


def original(overload: AtenOverload, dispatch_key: str) -> Callable[..., Any]:
    """Return PyTorch's kernel, as a function of a call's arguments and keywords."""
    op, keys = overload.op, dispatcher.keys_of(dispatch_key)
    try:
        kernel = torch.library.get_kernel(op, dispatch_key)
    except RuntimeError:
        kernel = None  # This build of PyTorch lacks the device, so it will be emulated.

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        wrapped = overload.wrap_numbers(args)
        if kernel is None or host.emulation() is not None:
            return op.redispatch(dispatcher.CPU_KEYS, *wrapped, **kwargs)
        return kernel.call_boxed(keys, *wrapped, **kwargs)

    return call


def replace_kernel(
    library: Any,
    dispatch_key: str,
    overload: AtenOverload,
    kernel: PythonKernel,
    fall_back: Callable[..., Any],
) -> None:
    """Register `kernel` through a `torch.library.Library`, for a real or an emulated device."""
    op, name = overload.op, overload.op.overloadpacket.__name__

    @dispatcher.hidden_from_dynamo
    def replacement(*args: Any, **kwargs: Any) -> Any:
        try:
            return kernel(*args, **kwargs)
        except RejectedCall as reason:
            log.debug("%s is left to PyTorch: %s", name, reason)
        return fall_back(args, kwargs)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        # An emulation that starts later must know of this kernel too.
        register_cuda_kernel(library, op, replacement, dispatch_key)
