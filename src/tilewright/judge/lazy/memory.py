"""The memory of a recording's tensors. It takes room only where it is written."""

import contextlib
import ctypes
import mmap
import os
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tilewright.judge.lazy import ranges
from tilewright.judge.lazy.ranges import Ranges
from tilewright.launch import memory, next_number

PERIOD = mmap.PAGESIZE // 2 * (2**23 // mmap.PAGESIZE + 5)
"""A large random tensor repeats after this many elements. That is some 4 million, which fill whole
pages, and with pages of 4 KiB it is a prime number of them, so that no stride falls in step."""
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_UNTOUCHED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_DROP_SECONDS = 0.01
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Region:
    """The memory of one storage. It outlives the storage, so its address is never used again.

    A region that `is_blank` holds floats from `torch.empty`.
    """

    is_blank = False

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.address, self.size, self.owner = address, size, owner
        self.number = next_number()

    @property
    def whole(self) -> Ranges:
        return ranges.between(self.address, self.address + self.size)

    def bytes(self) -> Tensor:
        return torch.frombuffer(memory(self.address, self.size).data, dtype=torch.uint8)

    def view(self, like: Tensor) -> Tensor:
        """A plain tensor with the layout of another, on a storage object of its own."""
        count = self.size // like.itemsize
        flat = torch.frombuffer(memory(self.address, self.size).data, dtype=like.dtype, count=count)
        return flat.as_strided(like.shape, like.stride(), like.storage_offset())

    def reset(self) -> None:
        raise NotImplementedError

    def poison(self, where: Ranges) -> None:
        for start, stop in ranges.union(where, gap=mmap.PAGESIZE).tolist():
            ctypes.memset(start, 0xFF, stop - start)


class Given(Region):
    """A storage that was made outside the recording."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        super().__init__(storage.data_ptr(), storage.nbytes(), storage)
        self._contents = memory(self.address, self.size).copy()

    def reset(self) -> None:
        memory(self.address, self.size)[:] = self._contents


class Virtual(Region):
    """Memory that reads as zeros, and takes no room, until it is written."""

    def __init__(self, size: int) -> None:
        self._mapping = mmap.mmap(-1, size, _UNTOUCHED)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        super().__init__(address, size, self._mapping)
        self._no_huge_pages()

    def tensor(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
        flat = torch.frombuffer(self._mapping, dtype=dtype)
        return flat.new_empty(0).set_(flat.untyped_storage(), 0, shape, strides)

    def reset(self) -> None:
        self._map(0, self.size, _UNTOUCHED, -1)
        self._no_huge_pages()

    def repeat(self, pattern: Tensor) -> None:
        """Fill the region with copies of a pattern, all of which are the same physical pages."""
        data = pattern.view(torch.uint8).numpy()
        if len(data) == self.size:
            memory(self.address, self.size)[:] = data
            return
        data = np.tile(data, 1 + bool(len(data) % mmap.PAGESIZE))  # Items of one byte need two.
        with open(os.memfd_create("tilewright"), "wb") as file:
            file.write(data.data)
            file.flush()
            for start in range(0, self.size, len(data)):
                self._map(start, min(len(data), self.size - start), mmap.MAP_PRIVATE, file.fileno())

    def _map(self, start: int, size: int, flags: int, file: int) -> None:
        flags |= _MAP_FIXED | _MAP_NORESERVE
        if _libc.mmap(self.address + start, size, _READ_WRITE, flags, file, 0) == -1:
            raise MemoryError(os.strerror(ctypes.get_errno()))

    def _no_huge_pages(self) -> None:
        _libc.madvise(self.address, self.size, mmap.MADV_NOHUGEPAGE)


@contextlib.contextmanager
def kept_unmapped(*, is_needed: bool) -> Iterator[list[Region]]:
    """Yield a list for regions that repeat a pattern and are only read, and keep unmapping those.

    They share their pages, but each mapping of a page would count as resident memory.
    """
    done, repeating = threading.Event(), list[Region]()

    def drop() -> None:
        while not done.wait(_DROP_SECONDS):
            for region in repeating:
                _libc.madvise(region.address, region.size, mmap.MADV_DONTNEED)

    if not is_needed:
        yield repeating
        return
    (thread := threading.Thread(target=drop, name="tilewright-unmap")).start()
    try:
        yield repeating
    finally:
        done.set()
        thread.join()
