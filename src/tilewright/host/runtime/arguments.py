"""Turn the Python arguments of a launch into those of its TTIR function."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from triton.runtime.jit import TensorWrapper

from tilewright.errors import UsageError
from tilewright.host.device import switch
from tilewright.host.device.memory import DEVICE, PINNED, Space
from tilewright.launch import Argument, Descriptor, Tensor

_Step = Callable[[list[Argument], str, Any], None]

_dtype_names: dict[Any, str] = {}


class Flattener:
    """The recipe for one signature, in which each parameter has Triton's name for its type."""

    def __init__(self, signature: Mapping[str, Any], names: Sequence[str]) -> None:
        self._count = len(names)
        self._steps = [
            (position, name, _step(signature[name]))
            for position, name in enumerate(names)
            if signature.get(name, "constexpr") != "constexpr"
        ]

    def __call__(self, values: Sequence[Any]) -> tuple[Argument, ...]:
        if len(values) != self._count:
            raise TypeError(f"the kernel takes {self._count} arguments ({len(values)} given)")
        flat: list[Argument] = []
        for position, name, step in self._steps:
            step(flat, name, values[position])
        return tuple(flat)


def _step(kind: Any) -> _Step:
    if isinstance(kind, tuple):
        steps = [(at, _step(inner)) for at, inner in enumerate(kind) if inner != "constexpr"]

        def spread(flat: list[Argument], name: str, values: Any) -> None:
            for at, step in steps:
                step(flat, f"{name}[{at}]", values[at])

        return spread
    if kind.startswith("*"):
        return _pointer
    if kind.startswith("tensordesc"):
        return _descriptor
    convert = float if kind.startswith(("fp", "bf")) else _integer
    return lambda flat, name, value: flat.append(convert(value))


def _pointer(flat: list[Argument], name: str, value: Any) -> None:
    if isinstance(value, torch.Tensor):
        flat.append(0 if value.is_meta else _tensor(name, value, value.dtype, len(flat)))
    elif value is None or isinstance(value, int):
        flat.append(value or 0)
    elif isinstance(value, TensorWrapper) and isinstance(value.base, torch.Tensor):
        flat.append(_tensor(name, value.base, value.dtype, len(flat)))
    else:
        flat.append(value.data_ptr())


def _descriptor(flat: list[Argument], name: str, value: Any) -> None:
    base = getattr(value.base, "base", value.base)
    shape, strides = tuple(map(int, value.shape)), tuple(map(int, value.strides))
    descriptor = Descriptor(
        _tensor(name, base, value.base.dtype, len(flat)),
        shape,
        strides,
        tuple(value.block_shape),
        pads_with_nan=value.padding == "nan",
        rounds_to_tf32=getattr(value, "round_f32_to_tf32", False),
    )
    flat += (descriptor, *shape, *strides)


def _tensor(name: str, tensor: torch.Tensor, dtype: Any, position: int) -> Tensor:
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    key = id(storage)
    if (allocation := DEVICE.allocations.get(key) or PINNED.allocations.get(key)) is None:
        if not tensor.numel():  # a null pointer, which a GPU accepts
            allocation = Space().add(storage, tensor.element_size())
        elif tensor.is_cuda:
            raise UsageError(f"`{name}` is on a real GPU: make the tensors inside the check")
        elif not tensor.is_cpu or switch.is_watching():
            raise ValueError(
                f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
            )
        else:  # it was made inside one of PyTorch's own calls, where the mode cannot see
            allocation = DEVICE.add(storage, tensor.element_size())
    if (dtype_name := _dtype_names.get(dtype)) is None:
        dtype_name = _dtype_names[dtype] = str(dtype).removeprefix("torch.")
    return Tensor(
        name,
        address,
        dtype_name,
        tensor.element_size(),
        tuple(tensor.shape),
        tensor.stride(),
        allocation.describe(storage),
    )


def _integer(value: Any) -> int:
    return int(operator.index(value))
