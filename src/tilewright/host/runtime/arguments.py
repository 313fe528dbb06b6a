"""Turns the Python arguments of a launch into those of its TTIR function."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.compat import arguments, python_calls
from tilewright.compat.tensors import wrapped_by
from tilewright.errors import UsageError
from tilewright.host.device import places, switch
from tilewright.host.device.memory import DEVICE, Allocation, Space, allocation_of, on_device
from tilewright.launch import Argument, Descriptor, Storage, Tensor, WriteMap

Locate = Callable[[torch.Tensor, Any, str, int], Tensor | int]
"""Describes a tensor, given its dtype, name and position. 0 stands for a null pointer."""
_HOST, _TENSOR = Space(), torch.Tensor


class Flattener:
    """Flattens the arguments of one `ASTSource`."""

    def __init__(self, source: Any) -> None:
        self._count = len(source.fn.arg_names)
        self._steps = [
            (each.name, each.type[0], each.path[0], each if each.path[1:] else None)
            for each in arguments.parameters(source)
        ]

    def __call__(self, values: Sequence[Any], locate: Locate) -> tuple[Argument, ...]:
        if len(values) != self._count:
            raise TypeError(f"the kernel takes {self._count} arguments ({len(values)} given)")
        flat: list[Argument] = []
        for name, initial, at, nested in self._steps:
            value = nested.value(values) if nested else values[at]
            if type(value) is _TENSOR and initial == "*":
                flat.append(locate(value, value.dtype, name, len(flat)))
            elif initial == "*":
                flat.append(_pointer(name, value, locate, len(flat)))
            elif initial in "iu":
                flat.append(value if type(value) is int else int(operator.index(value)))
            elif initial == "t":  # As in `tensordesc`.
                descriptor = _descriptor(name, value, locate, len(flat))
                is_im2col = hasattr(value, "pixel_box_lower_corner")
                flat += (descriptor.base if is_im2col else descriptor, *descriptor.shape)
                flat += (*descriptor.strides, *(_im2col_geometry(value) if is_im2col else ()))
            else:
                flat.append(float(value))
        return tuple(flat)


def on_emulated_gpu(
    held: dict[str, int], tensor: torch.Tensor, dtype: Any, name: str, position: int
) -> Tensor | int:
    """Describe a tensor, and refuse it as a GPU would if a kernel cannot reach it.

    If it is on a GPU, that one's index is noted in `held`.
    """
    storage = tensor.untyped_storage()
    on_gpu = DEVICE.allocations.get(id(storage))
    if (allocation := on_gpu or _other_allocation(tensor, name, position)) is None:
        return 0
    address = tensor.data_ptr()
    if address and (on_gpu or allocation.key in DEVICE.allocations):
        held[name] = allocation.device
    start, size = storage.data_ptr(), storage.nbytes()
    key = address, dtype, tensor.dtype, tensor.shape, tensor.stride(), start, size
    if (known := allocation.passed.get(name)) is None or known[0] != key:
        described = _tensor(name, tensor, dtype, allocation.describe(storage))
        known = allocation.passed[name] = key, described
    return known[1]


def _other_allocation(tensor: torch.Tensor, name: str, position: int) -> Allocation | None:
    """Find the allocation of a tensor that is not known to be on a GPU, if it has memory."""
    storage = tensor.untyped_storage()
    if (pinned := allocation_of(storage)) is not None:
        return pinned
    if tensor.is_meta or (wrapped_by(tensor) and on_device(tensor)):
        return None
    if not tensor.numel():  # Its pointer is null, which a GPU accepts.
        return Space().add(storage, tensor.element_size())
    if tensor.is_cuda:
        raise UsageError(f"`{name}` is on a real GPU: make the tensors inside the check")
    if tensor.is_cpu and python_calls.wants_interpreter():  # That takes CPU tensors too.
        return _HOST.add(storage, tensor.element_size())
    if not tensor.is_cpu or switch.is_watching():
        raise ValueError(
            f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
        )
    # It was made inside one of PyTorch's own calls, where the mode is off.
    return DEVICE.add(storage, tensor.element_size(), places.current_device())


def on_any_device() -> Locate:
    """Return a `Locate` for one launch, whose storages are described and not tracked."""
    known: dict[int, Storage] = {}

    def locate(tensor: torch.Tensor, dtype: Any, name: str, position: int) -> Tensor:
        storage = tensor.untyped_storage()
        described = Storage(storage.data_ptr(), storage.nbytes(), WriteMap(1))
        return _tensor(name, tensor, dtype, known.setdefault(id(storage), described))

    return locate


def _pointer(name: str, value: Any, locate: Locate, position: int) -> Tensor | int:
    if (tensor := arguments.tensor_of(value)) is None:
        return (value or 0) if value is None or isinstance(value, int) else value.data_ptr()
    return locate(tensor, value.dtype, name, position)


def _descriptor(name: str, value: Any, locate: Locate, position: int) -> Descriptor:
    if not isinstance(base := _pointer(name, value.base, locate, position), Tensor):
        raise ValueError(f"the base of the descriptor `{name}` is not a tensor with memory")
    return Descriptor(
        base,
        tuple(map(int, value.shape)),
        tuple(map(int, value.strides)),
        tuple(value.block_shape),
        pads_with_nan=value.padding == "nan",
        rounds_to_tf32=getattr(value, "round_f32_to_tf32", False),
    )


def _im2col_geometry(value: Any) -> list[int]:
    """For each axis its step, then its lower corner, then its upper one: see `ir.gluon.im2col`."""
    lower, upper = value.pixel_box_lower_corner, value.pixel_box_upper_corner
    steps = value.element_strides or [1] * len(value.shape)
    return [*map(int, [*steps, 0, *lower, 0, 0, *upper, 0]), int(value.padding == "nan")]


def _tensor(name: str, tensor: torch.Tensor, dtype: Any, storage: Storage) -> Tensor:
    address, item_bytes = tensor.data_ptr(), tensor.element_size()
    shape, strides = tuple(tensor.shape), tensor.stride()
    return Tensor(name, address, dtype_name(dtype), item_bytes, shape, strides, storage)


@functools.cache
def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
