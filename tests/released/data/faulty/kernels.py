"""The faults of `baseline.json`. The text of a faulty line is part of its fingerprint."""

import triton
import triton.language as tl


@triton.jit
def load_row(x_ptr, N: tl.constexpr):
    return tl.load(x_ptr + tl.arange(0, N) + 1)


@triton.jit
def past_the_end(x_ptr, y_ptr, N: tl.constexpr):
    tl.store(y_ptr + tl.arange(0, N), load_row(x_ptr, N))


@triton.jit
def repeated_line(x_ptr, y_ptr, N: tl.constexpr):
    at = tl.arange(0, N)
    total = tl.zeros((N,), tl.float32)
    total += tl.load(x_ptr + at)
    at += 1
    total += tl.load(x_ptr + at)
    tl.store(y_ptr + tl.arange(0, N), total)


@triton.jit
def racing_sum(x_ptr, total_ptr):
    total = tl.load(total_ptr)
    tl.store(total_ptr, total + tl.load(x_ptr + tl.program_id(0)))


@triton.jit
def masked_sum(x_ptr, total_ptr, n, N: tl.constexpr):
    at = tl.arange(0, N)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(total_ptr, tl.sum(x))


@triton.jit
def reverse(x_ptr, scratch_ptr, y_ptr, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(scratch_ptr + at, tl.load(x_ptr + at))
    back = tl.load(scratch_ptr + N - 1 - at)
    tl.store(y_ptr + at, back)


@triton.jit
def divide(x_ptr, divisor):
    tl.store(x_ptr, tl.program_id(0) // divisor)


@triton.jit
def hinted(x_ptr, start):
    first = tl.multiple_of(start * 3, 16)
    tl.store(x_ptr + first + tl.arange(0, 16), 1.0)


@triton.jit
def nothing():
    pass
