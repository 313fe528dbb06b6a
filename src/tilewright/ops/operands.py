"""Check the arguments of a call, and separate their types from their values."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.compat.guards import is_addressable
from tilewright.ops.backends import Backend
from tilewright.ops.errors import InvalidCall, UnsupportedCall
from tilewright.ops.formula import Parameters
from tilewright.ops.launches import Argument, parts, plain
from tilewright.ops.promotion import Constexpr, Inputs, Priority, RuntimeInput

_INT64 = range(-(2**63), 2**63)


@dataclass(frozen=True, slots=True)
class Operands:
    """A call's arguments. In `values`, a 0-dim tensor on the CPU has become a number.

    `passed` are the arguments of a kernel for these values.
    """

    inputs: Inputs
    values: tuple[Any, ...]
    passed: tuple[Any, ...]
    outs: tuple[torch.Tensor | None, ...]
    device: torch.device

    @property
    def loaded(self) -> list[torch.Tensor]:
        return [value for value in self.values if isinstance(value, torch.Tensor)]


def gather(
    parameters: Parameters, args: Sequence[Any], outs: Sequence[Any], backend: Backend
) -> Operands:
    inputs: list[RuntimeInput | Constexpr] = []
    values, devices = [], []
    passed: list[Any] = []
    for at, (name, given) in enumerate(zip(parameters.names, args, strict=True)):
        what, value = f"{parameters.function}'s `{name}`", plain(given)
        if value is None or at in parameters.constants:
            inputs.append(_constant(what, value))
        elif isinstance(value, torch.Tensor):
            check_tensor(what, value, backend)
            priority = Priority.DIMENSIONED if value.dim() else Priority.ZERO_DIM
            device = value.device
            on_cpu = priority is Priority.ZERO_DIM and device.type == "cpu" != backend.device
            inputs.append(RuntimeInput(value.dtype, priority, loaded=not on_cpu))
            devices += [] if on_cpu else [device]
            value = value.item() if on_cpu else _resolved(value)
        else:
            value, dtype = _number(what, value)
            inputs.append(RuntimeInput(dtype, Priority.NUMBER, loaded=False))
        values.append(value)
        if isinstance(inputs[-1], Constexpr):
            passed.append(value)
        else:
            passed += parts(given if isinstance(given, Argument) else value)
    for out in outs:
        if out is not None:
            _check_out(f"{parameters.function}'s output", out, backend)
            devices.append(out.device)
    device = _one_device(parameters.function, devices, backend)
    return Operands(tuple(inputs), tuple(values), tuple(passed), tuple(outs), device)


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg() if tensor.is_neg() or tensor.is_conj() else tensor


def _constant(what: str, value: Any) -> Constexpr:
    if isinstance(value, torch.Tensor) or type(value).__hash__ is None:
        raise UnsupportedCall(f"{what} is a constexpr, so it cannot be a {type(value).__name__}")
    return Constexpr(value, type(value))


def _number(what: str, value: Any) -> tuple[Any, torch.dtype]:
    if isinstance(value, bool | torch.SymBool):
        return value, torch.bool
    if isinstance(value, torch.SymInt):
        return value, torch.int64
    if isinstance(value, torch.SymFloat):
        return value, torch.get_default_dtype()
    if isinstance(value, numbers.Integral):
        if int(value) not in _INT64:
            raise UnsupportedCall(f"{what} is {value}, which does not fit in an int64")
        return int(value), torch.int64
    if isinstance(value, numbers.Real):
        return float(value), torch.get_default_dtype()
    if isinstance(value, numbers.Complex):
        return complex(value), torch.promote_types(torch.get_default_dtype(), torch.complex64)
    raise UnsupportedCall(f"{what} must be a tensor or a real number, not a {type(value).__name__}")


def check_tensor(what: str, tensor: torch.Tensor, backend: Backend) -> None:
    if not backend.has(tensor.dtype):
        raise UnsupportedCall(f"{what} is {tensor.dtype}, which the {backend.name} back end lacks")
    if not is_addressable(tensor):
        raise UnsupportedCall(f"{what} is not a strided tensor with memory of its own")


def _check_out(what: str, out: Any, backend: Backend) -> None:
    if not isinstance(out, torch.Tensor):
        raise UnsupportedCall(f"{what} must be a tensor, not a {type(out).__name__}")
    check_tensor(what, out, backend)
    if out.is_neg() or out.is_conj():
        raise UnsupportedCall(f"{what} is a {'negated' if out.is_neg() else 'conjugated'} view")


def _one_device(function: str, devices: Sequence[torch.device], backend: Backend) -> torch.device:
    if others := [device for device in devices if device != devices[0]]:
        raise InvalidCall(
            "Expected all tensors to be on the same device, but found at least two devices,"
            f" {devices[0]} and {others[0]}!"
        )
    if not devices or devices[0].type != backend.device:
        found = f"its tensors are on {devices[0]}" if devices else "it got none"
        raise UnsupportedCall(
            f"{function} needs a tensor on a {backend.device} device, but {found}."
            " tilewright.check() provides such a device without a GPU"
        )
    return devices[0]


def refuse_complex(parameters: Parameters, operands: Operands) -> None:
    """A function of the user's would get pairs, which only the library's are written for."""
    for name, each in zip(parameters.names, operands.inputs, strict=True):
        if isinstance(each, RuntimeInput) and each.dtype.is_complex:
            raise UnsupportedCall(
                f"{parameters.function}'s `{name}` is {each.dtype}: pass its parts separately"
            )
