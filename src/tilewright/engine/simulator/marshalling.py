"""Copies a launch's arrays into simulated HBM, and its results back out."""

import copy
import sys
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from tilewright.engine.simulator.dtypes import Array, dtype_of, is_torch
from tilewright.engine.simulator.errors import Rejected
from tilewright.engine.simulator.language import NKIObject, NkiTensor
from tilewright.engine.simulator.run import ChipRun
from tilewright.engine.simulator.storage import (
    NEVER_WRITTEN,
    WRITTEN,
    MemoryRegion,
    NkiAllocation,
    NkiStorage,
)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def tree_map(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copy the containers that a kernel can take or return, applying `change` to each leaf."""
    if isinstance(value, tuple | list):
        items = [tree_map(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        return {key: tree_map(item, change) for key, item in value.items()}
    if isinstance(value, NKIObject) and not isinstance(value, Enum):
        duplicate = copy.copy(value)
        vars(duplicate).update(tree_map(vars(value), change))
        return duplicate
    return change(value)


class Marshaller:
    """The arguments of one run. It works on copies; only `results` changes the user's arrays."""

    def __init__(self, run: ChipRun) -> None:
        self._run = run
        self._arrays: dict[int, tuple[Any, NkiStorage]] = {}

    def argument(self, name: str, value: Any) -> Any:
        def copy_in(item: Any) -> Any:
            if not is_array(item):
                return item
            if id(item) not in self._arrays:
                self._arrays[id(item)] = item, _copy_to_hbm(name, item)
            return NkiTensor.of(self._arrays[id(item)][1])

        return tree_map(value, copy_in)

    def check_outputs(self, returned: Any) -> None:
        """Report the uninitialized values that would reach the caller."""
        tree_map(returned, self._check_output)
        for _, storage in self._arrays.values():
            if storage.changed:
                self._report_taint(storage.shadow, f"the argument {storage.allocation}")

    def results(self, returned: Any) -> Any:
        """Update the arguments that were written, and convert what the kernel returned."""
        originals = {storage: array for array, storage in self._arrays.values()}
        as_torch = any(map(is_torch, originals.values()))
        for storage, array in originals.items():
            if storage.changed:
                content = _content(NkiTensor.of(storage)).reshape(array.shape)
                target = array.detach() if is_torch(array) else array
                target[...] = _to_torch(content) if is_torch(array) else content

        def copy_out(item: Any) -> Any:
            if not isinstance(item, NkiTensor):
                return item
            return _to_torch(_content(item)) if as_torch else _content(item)

        return tree_map(returned, copy_out)

    def _check_output(self, item: Any) -> None:
        if not isinstance(item, NkiTensor):
            return
        storage, alloc = item.storage, item.storage.allocation
        if alloc.region is not MemoryRegion.shared_hbm:
            self._run.report(
                "compile",
                f"an output must be in `nl.shared_hbm`, but this is in `nl.{alloc.region.value}`",
                at=alloc.stack,
            )
        shadow = _content(item, shadow=True)
        self._report_taint(shadow, "the kernel's output")
        unwritten = np.argwhere(shadow == NEVER_WRITTEN)
        if len(unwritten) and not storage.gaps_expected:
            self._run.report(
                "uninitialized",
                f"{alloc} is returned with {len(unwritten):,} of its {item.size:,} elements never "
                f"written, from {unwritten[0].tolist()} to {unwritten[-1].tolist()}",
                at=alloc.stack,
                help="check that the loops cover the last, partial tile",
                severity="warning" if self._run.data_dependent else "error",
            )

    def _report_taint(self, shadow: Array, where: str) -> None:
        for origin in np.unique(shadow[(shadow != WRITTEN) & (shadow != NEVER_WRITTEN)]):
            self._run.report_taint(int(origin), where)


def _to_numpy(array: Any) -> Array:
    if not is_torch(array):
        return np.asarray(array)
    raw = array.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy()
    return np.asarray(raw.view(dtype_of(array.dtype).numpy).reshape(array.shape))


def _to_torch(content: Array) -> Any:
    torch = sys.modules["torch"]
    if (dtype := getattr(torch, content.dtype.name, None)) is None:
        return torch.from_numpy(content.astype(np.float32))
    return torch.from_numpy(content.reshape(-1).view(np.uint8)).view(dtype).reshape(content.shape)


def _copy_to_hbm(name: str, array: Any) -> NkiStorage:
    try:
        dtype = dtype_of(array.dtype)
    except Rejected as error:
        raise Rejected(f"`{name}` cannot be passed to a kernel: {error}") from None
    shape = tuple(array.shape) or (1,)
    alloc = NkiAllocation(name=name, shape=shape, dtype=dtype, region=MemoryRegion.shared_hbm)
    storage = NkiStorage(alloc)
    storage.data.view(dtype.numpy)[:] = _to_numpy(array).reshape(-1)
    storage.shadow[:] = WRITTEN
    return storage


def _content(tensor: NkiTensor, *, shadow: bool = False) -> Array:
    """Copy a result's elements, or the shadow of each one's first byte."""
    storage, size = tensor.storage, tensor.dtype.itemsize
    dtype = np.uint8 if shadow else tensor.dtype.numpy
    if tensor.out_of_bounds or not tensor.size:
        return np.zeros(tensor.shape, dtype)
    strides = [stride * size for stride in tensor.strides]
    buffer = storage.shadow if shadow else storage.data
    return np.ndarray(tensor.shape, dtype, buffer, tensor.offset * size, strides).copy()
