"""Kernels whose pointers reach a write through a loop, a branch or a call."""

import triton
import triton.language as tl


@triton.jit
def carried(a, b, c, count):
    for _ in range(count):
        tl.store(b, tl.load(a))
        a, b = a + 1, b + 1


@triton.jit
def swapped(a, b, c, count):
    for _ in range(count):
        tl.store(b, tl.load(a))
        a, b = b, a


@triton.jit
def chosen(a, b, c, count):
    tl.atomic_add(b if count > 2 else c, tl.load(a))


@triton.jit(noinline=True)
def move(source, out):
    tl.store(out, tl.load(source))


@triton.jit
def called(a, b, c, count):
    move(a, c)


@triton.jit
def sign(x):
    if x < 0:
        return -1
    if x > 0:
        return 1
    return 0


@triton.jit
def branching_inside(a, b, c, count):
    offsets = tl.arange(0, 4)
    tl.store(b + offsets, tl.map_elementwise(sign, tl.load(a + offsets)))
