"""Tells when a store past a descriptor's extent can do no harm."""

import math
from collections.abc import Iterable

from tilewright.checks.descriptors.rules import ALIGNMENT_BYTES, Geometry
from tilewright.launch import Tensor


def is_harmless(geometry: Geometry, tensors: Iterable[Tensor]) -> bool:
    """Whether the bytes after a row are an argument's own elements, and were never written.

    Only the first row and the last are looked at.
    """
    shape = [size for size in geometry.shape if size is not None]
    strides = [stride for stride in geometry.strides if stride is not None]
    if geometry.base_address is None or not len(shape) == len(strides) == len(geometry.shape):
        return False
    last_row = sum((size - 1) * stride for size, stride in zip(shape[:-1], strides, strict=False))
    ends = [
        geometry.base_address + (row + shape[-1]) * geometry.item_bytes for row in (0, last_row)
    ]
    return any(all(_is_uninitialized(tensor, end) for end in ends) for tensor in tensors)


def _is_uninitialized(tensor: Tensor, start: int) -> bool:
    stop = start + -start % ALIGNMENT_BYTES
    elements = math.prod(tensor.shape)
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.strides, strict=True))
    inside = tensor.address <= start and stop <= tensor.address + elements * tensor.item_bytes
    written = tensor.storage.written
    if span != elements or not inside or written.flags is None:
        return False
    first, last = ((at - tensor.storage.address) // written.granule for at in (start, stop - 1))
    return not written.flags[first : last + 1].any()
