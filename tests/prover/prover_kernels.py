"""Launching functions for the prover's tests. With `faulty`, each has one fault at some shapes."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, FAULTY: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x_ptr + at, mask=at < n) + tl.load(y_ptr + at, mask=at < n)
    if FAULTY:
        tl.store(out_ptr + at, total)  # fault: tail mask
    else:
        tl.store(out_ptr + at, total, mask=at < n)


def add(x, y, faulty):
    out = torch.empty_like(x)
    n = x.numel()
    add_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, out, n, faulty, BLOCK=128)
    return out


@triton.jit
def strided_kernel(x_ptr, out_ptr, n, FAULTY: tl.constexpr, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        inside = (start + 0 * at if FAULTY else at) < n
        x = tl.load(x_ptr + at, mask=at < n)
        tl.store(out_ptr + at, 2 * x, mask=inside)  # fault: grid-stride bound


def grid_stride(x, faulty):
    out = torch.empty_like(x)
    programs = min(triton.cdiv(x.numel(), 64), 4)
    strided_kernel[(programs,)](x, out, x.numel(), faulty, BLOCK=64)
    return out


@triton.jit
def blocks_kernel(x_ptr, out_ptr, n, FAULTY: tl.constexpr, BLOCK: tl.constexpr):
    blocks = n // BLOCK if FAULTY else tl.cdiv(n, BLOCK)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        at = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, mask=at < n), mask=at < n)


def whole_blocks(x, faulty, make=torch.empty_like):
    out = make(x)
    blocks_kernel[(4,)](x, out, x.numel(), faulty, BLOCK=64)  # fault: short grid-stride bound
    return out


@triton.jit
def block_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n), mask=at < n)


def capped(x, faulty):
    out, blocks = torch.empty_like(x), triton.cdiv(x.numel(), 64)
    grid = (min(blocks, 65535) if faulty else blocks,)
    block_kernel[grid](x, out, x.numel(), BLOCK=64)  # fault: capped grid
    return out


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, a_pitch, b_pitch, FAULTY: tl.constexpr, TILE: tl.constexpr
):
    columns = tl.cdiv(N, TILE)
    m = tl.program_id(0) // columns * TILE + tl.arange(0, TILE)
    n = tl.program_id(0) % columns * TILE + tl.arange(0, TILE)
    k = tl.arange(0, TILE)
    a_ptrs = a_ptr + (m % M)[:, None] * a_pitch + k[None, :]
    b_ptrs = b_ptr + k[:, None] * b_pitch + (n % N)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(tl.cdiv(K, TILE)):
        left = K - step * TILE
        if FAULTY:  # noqa: SIM108
            a = tl.load(a_ptrs)  # fault: K-loop tail
        else:
            a = tl.load(a_ptrs, mask=k[None, :] < left, other=0.0)
        total = tl.dot(a, tl.load(b_ptrs, mask=k[:, None] < left, other=0.0), total)
        a_ptrs += TILE
        b_ptrs += TILE * b_pitch
    inside = (m[:, None] < M) & (n[None, :] < N)
    tl.store(c_ptr + m[:, None] * N + n[None, :], total, mask=inside)


def matmul(a, b, faulty):
    assert a.device.type == "cuda"
    (M, K), N = a.shape, b.to(a.device).shape[1]
    c = torch.empty(M, N, device=a.device)
    grid = (triton.cdiv(M, 16) * triton.cdiv(N, 16),)
    matmul_kernel[grid](a, b, c, M, N, K, a.stride(0), b.stride(0), faulty, TILE=16)
    return c


@triton.jit
def centre_kernel(x_ptr, out_ptr, total, cols, FAULTY: tl.constexpr, BLOCK: tl.constexpr):
    for first in range(0, cols, BLOCK):
        col = first + tl.arange(0, BLOCK)
        at = tl.program_id(0) * cols + col
        inside = at < total if FAULTY else col < cols
        x = tl.load(x_ptr + at, mask=inside, other=0.0)
        tl.store(out_ptr + at, x - tl.sum(x), mask=inside)  # fault: overlapping store


def centre(x, faulty):
    out = torch.empty_like(x)
    centre_kernel[(x.shape[0],)](x, out, x.numel(), x.shape[1], faulty, BLOCK=32)
    return out


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, FAULTY: tl.constexpr, BLOCK: tl.constexpr):
    block = tl.program_id(0) if FAULTY else tl.program_id(0).to(tl.int64)
    at = block * BLOCK + tl.arange(0, BLOCK)  # fault: int32 offset
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n), mask=at < n)


def copy(x, faulty):
    out = torch.empty_like(x)
    copy_kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x), faulty, BLOCK=1024)
    return out


@triton.jit
def softmax_kernel(x_ptr, out_ptr, pitch, cols, FAULTY: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    row = tl.program_id(0)
    x = tl.load(x_ptr + row * pitch + col, mask=(col < cols) | (FAULTY == 1), other=float("-inf"))
    weights = tl.exp(x - tl.max(x))
    tl.store(out_ptr + row * cols + col, weights / tl.sum(weights), mask=col < cols)


def softmax(x, faulty):
    rows, cols = x.shape
    assert cols <= 64, "a row must fit one block"
    out = torch.empty(rows, cols, device="cuda")
    softmax_kernel[(rows,)](x, out, x.stride(0), cols, faulty, BLOCK=triton.next_power_of_2(cols))
    return out


@triton.jit
def scatter_kernel(ids_ptr, rows_ptr, table_ptr, FAULTY: tl.constexpr, DIM: tl.constexpr):
    dim = tl.arange(0, DIM)
    row = tl.load(rows_ptr + tl.program_id(0) * DIM + dim)
    target = table_ptr + tl.load(ids_ptr + tl.program_id(0)) * DIM + dim
    if FAULTY:
        tl.store(target, tl.load(target) + row)
    else:
        tl.atomic_add(target, row)


def scatter_add(table, ids, rows, faulty):
    scatter_kernel[(ids.shape[0],)](ids, rows, table, faulty, DIM=table.shape[1])
