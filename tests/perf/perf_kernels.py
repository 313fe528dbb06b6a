"""Small kernels whose traffic can be worked out by hand."""

import torch
import triton
import triton.language as tl


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, device="cuda", dtype=dtype)


def line_with(text):
    """The number of the only line of this file that has some text."""
    with open(__file__, encoding="utf-8") as file:
        (number,) = (at for at, line in enumerate(file, 1) if text in line)
    return number


@triton.jit
def copy(x, y, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at * stride, mask=at < n)
    tl.store(y + at, values, mask=at < n)


@triton.jit
def gather(x, places, y, BLOCK: tl.constexpr):
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + own, tl.load(x + tl.load(places + own)))


@triton.jit
def triangle(x, y, N, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, (tl.program_id(0) % 64 + 1) * BLOCK, BLOCK):
        total += tl.load(x + start + tl.arange(0, BLOCK))
    tl.store(y + tl.program_id(0), tl.sum(total))


@triton.jit
def two_passes(x, y, N, BLOCK: tl.constexpr):
    row, peak = tl.program_id(0) * N + tl.arange(0, BLOCK), tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        peak = tl.maximum(peak, tl.load(x + row + start))
    for start in range(0, N, BLOCK):
        tl.store(y + row + start, tl.load(x + start + row) / peak)


@triton.jit
def take_turns(counter, y, BLOCK: tl.constexpr):
    turn = tl.atomic_add(counter, 1)
    tl.store(y + turn * BLOCK + tl.arange(0, BLOCK), 1.0)


@triton.jit
def add_up(x, sums, spread, BLOCK: tl.constexpr):
    lane = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(sums + lane * spread, tl.load(x + lane), sem="relaxed")


@triton.jit
def product(a, b, c, N, K, stride, BLOCK: tl.constexpr, PRECISION: tl.constexpr = None):
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, K, 32):
        k = start + tl.arange(0, 32)
        left = tl.load(a + m * stride + k[None, :])
        right = tl.load(b + n * stride + k[:, None])
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(c + m * N + n, total)


@triton.jit
def iterate(x, steps, TYPE: tl.constexpr):
    place = x + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    state = tl.load(place).to(TYPE)
    for _ in range(steps):
        state = state * state + 0.25
    tl.store(place, state)


@triton.jit
def copy_with_masked_end(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    at = start + tl.arange(0, BLOCK)
    if n - start >= BLOCK:
        tl.store(y_ptr + at, tl.exp(tl.load(x_ptr + at)))
    else:
        tl.store(y_ptr + at, tl.exp(tl.load(x_ptr + at, at < n)), at < n)


@triton.jit
def copy_and_count(x_ptr, y_ptr, count_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.load(x_ptr + at))
    if tl.program_id(0) == tl.num_programs(0) - 1:
        tl.store(count_ptr + 1, tl.load(count_ptr) + 1)


@triton.jit
def copy_ragged(x_ptr, y_ptr, starts_ptr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    for tile in range(tl.load(starts_ptr + row), tl.load(starts_ptr + row + 1)):
        at = tile * BLOCK + tl.arange(0, BLOCK)
        tl.store(y_ptr + at, tl.load(x_ptr + at))


def ragged(lengths):
    """The kernel, grid and arguments with which each program copies so many tiles."""
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int().cuda()
    x, y = (empty(int(starts[-1]) * 1024) for _ in range(2))
    return copy_ragged, (len(lengths),), x, y, starts, 1024


@triton.jit
def copy_in_arms(x_ptr, y_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if tl.program_id(0) % 2:
        tl.store(y_ptr + at, tl.exp(tl.load(x_ptr + at)))
        return
    tl.store(y_ptr + at, tl.log(tl.load(x_ptr + at)))


@triton.jit
def copy_two_tensors(x_ptr, y_ptr, z_ptr, tiles, BLOCK: tl.constexpr):
    first = tl.program_id(0) * tiles * BLOCK + tl.arange(0, BLOCK)
    if tl.program_id(0) < tl.num_programs(0) // 2:
        for tile in range(tiles):
            tl.store(y_ptr + first + tile * BLOCK, tl.load(x_ptr + first + tile * BLOCK))
    else:
        for tile in range(tiles):
            tl.store(y_ptr + first + tile * BLOCK, -tl.load(z_ptr + first + tile * BLOCK))
