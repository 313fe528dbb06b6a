"""Whether the program has given Triton the allocator that some kernels need."""

from triton.runtime import _allocation


def is_set() -> bool:
    return not isinstance(_allocation._allocator.get(), _allocation.NullAllocator)
