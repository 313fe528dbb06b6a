"""Which storages are on the emulated device.

The mark is on the storage, so it follows every view and alias, and it ends with the storage. It
outlives `emulate`: a tensor that a fixture made under one check is still on the device in the next.
"""

import ctypes
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from tilewright.launch import Storage, WriteMap

unwatched = torch._C.DisableTorchFunction
"""A context in which tensors answer as the CPU tensors that they are."""

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# In torch 2.9, a storage that only a garbage cycle and C++ hold loses its weak references.
_HIDES_FROM_COLLECTOR = torch.__version__ < "2.11"


class Allocation(weakref.ref[torch.UntypedStorage]):
    """A storage that kernels can reach."""

    __slots__ = ("_described", "key", "written")
    key: int
    written: WriteMap
    _described: Storage | None

    def describe(self, storage: torch.UntypedStorage) -> Storage:
        address, size = storage.data_ptr(), storage.nbytes()
        known = self._described
        if known is None or known.address != address or known.size_bytes != size:
            flags = self.written.flags
            if flags is not None and len(flags) != -(-size // self.written.granule):
                self.written.flags = None  # it was resized
            known = self._described = Storage(address, size, self.written)
        return known


class Space:
    """A set of live storages. PyTorch keeps one Python object for a storage's whole life."""

    def __init__(self) -> None:
        self.allocations: dict[int, Allocation] = {}

    def add(self, storage: torch.UntypedStorage, granule: int) -> Allocation:
        key = id(storage)
        if (allocation := self.allocations.get(key)) is None:
            allocation = self.allocations[key] = Allocation(storage, self._forget)
            allocation.key = key
            allocation.written = WriteMap(granule)
            allocation._described = None
            if _HIDES_FROM_COLLECTOR:
                ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(storage))
        return allocation

    def find(self, tensor: torch.Tensor) -> Allocation | None:
        return self.allocations.get(id(storage_of(tensor)))

    def storages(self) -> list[Storage]:
        described = []
        for allocation in self.allocations.copy().values():
            if (storage := allocation()) is not None:
                storage._fix_weakref()  # type: ignore[attr-defined]  # so that it owns its memory
                described.append(allocation.describe(storage))
        return described

    def _forget(self, allocation: Any) -> None:
        self.allocations.pop(allocation.key, None)


DEVICE = Space()
PINNED = Space()


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Return the storage of a tensor's values, or None if it has none."""
    try:
        if type(tensor) in _PLAIN_TYPES:
            return tensor.untyped_storage()
        with unwatched():
            return tensor.untyped_storage()
    except RuntimeError:
        return _inner_storage(tensor)


def _inner_storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return storage_of(torch._C._functorch.get_unwrapped(tensor))
    with unwatched(), torch.no_grad():
        if tensor.is_sparse:
            return tensor._values().untyped_storage()
        if tensor.layout in (
            torch.sparse_csr,
            torch.sparse_csc,
            torch.sparse_bsr,
            torch.sparse_bsc,
        ):
            return tensor.values().untyped_storage()
    return None


def on_device(tensor: torch.Tensor) -> bool:
    return id(storage_of(tensor)) in DEVICE.allocations


def adopt(value: object) -> None:
    """Put a tensor, or those in a nest of tuples and lists, on the device without a copy."""
    if isinstance(value, torch.Tensor):
        storage = storage_of(value)
        if storage is not None and id(storage) not in DEVICE.allocations and not value.is_meta:
            DEVICE.add(storage, value.element_size())
    elif isinstance(value, (tuple, list)):
        for item in value:
            adopt(item)


def tensors_in(values: Iterable[object]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, tuple) or (
            isinstance(value, list) and value and not isinstance(value[0], (int, float))
        ):
            found += tensors_in(value)
    return found


def reachable_storages() -> list[Storage]:
    return [storage for storage in DEVICE.storages() + PINNED.storages() if storage.size_bytes]
