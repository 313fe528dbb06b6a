"""Memory in which to run a launch without touching its own."""

import mmap
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import Unsupported
from tilewright.launch import Argument, Descriptor, Launch, Storage, Tensor, WriteMap, memory

Fetch = Callable[[int, int], NDArray[np.uint8]]
"""Gives the current bytes at an address of a launch's memory, wherever that is."""
_MAP_NORESERVE = 0x4000


def allocate(size_bytes: int) -> Storage:
    """Return a zeroed storage that costs memory only where it is touched."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    try:
        block = np.frombuffer(mmap.mmap(-1, size_bytes + 1, flags), np.uint8)
    except (OSError, OverflowError):
        raise Unsupported(f"a copy of {size_bytes:,} bytes, which could not be mapped") from None
    return Storage(block.ctypes.data, size_bytes, WriteMap(1), block)


def on_copies(launch: Launch, fetch: Fetch, needed: Collection[int] | None = None) -> Launch:
    """Move a launch to copies of its storages. Those whose addresses are not `needed` are zeros."""
    copies: dict[int, Storage] = {}
    for address, storage in {it.storage.address: it.storage for it in launch.tensors}.items():
        copies[address] = allocate(storage.size_bytes)
        if storage.size_bytes and (needed is None or address in needed):
            copies[address].bytes()[:] = fetch(address, storage.size_bytes)

    def moved(tensor: Tensor) -> Tensor:
        copy = copies[tensor.storage.address]
        address = copy.address + tensor.address - tensor.storage.address
        return replace(tensor, address=address, storage=copy)

    def argument(given: Argument) -> Argument:
        if isinstance(given, Descriptor):
            return replace(given, base=moved(given.base))
        return moved(given) if isinstance(given, Tensor) else given

    arguments = tuple(map(argument, launch.arguments))
    return replace(launch, arguments=arguments, allocations=lambda: list(copies.values()))


def for_addresses(launch: Launch, fetch: Fetch = memory) -> Launch:
    """Move a launch to copies that hold only what steers it, so that it goes to the same places.

    A table of pointers still leads to the original memory.
    """
    moved = on_copies(launch, fetch, {each.address for each in launch.steered_by})
    if not launch.uses_addresses:
        return replace(moved, call=None, survey=None)
    reachable = [*moved.allocations(), *launch.allocations()]
    return replace(moved, survey=None, allocations=lambda: reachable)
