"""Microbenchmarks, each of which loads one part of the GPU."""

import torch
import triton
import triton.language as tl
from cases import case, data, floats, indices, tiles

M = 2**20


@triton.jit
def nothing(x, n, PROGRAMS: tl.constexpr):
    tl.store(x, 0.0, mask=n < 0)


@case("launch", nothing, (), PROGRAMS=[1, 132, 2048, 32768, 262144], num_warps=[1, 4, 16])
def _nothing():
    return lambda meta: (meta["PROGRAMS"],), (floats(1), 3)


@triton.jit
def stream(x, y, READS: tl.constexpr, WRITES: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at) if READS else at.to(tl.float32)
    if WRITES:
        tl.store(y + at, values)
    else:
        tl.store(y + tl.program_id(0), tl.max(values))


@case(
    "bandwidth",
    stream,
    *((n,) for n in (2**14, M // 4, M, 4 * M, 12 * M, 64 * M)),
    where=lambda READS, WRITES, **_: READS or WRITES,
    READS=[0, 1],
    WRITES=[0, 1],
    BLOCK=[512, 4096],
)
def _stream(n):
    return tiles((n, "BLOCK")), (floats(n), floats(n))


@triton.jit
def strided(x, y, STRIDE: tl.constexpr, SCATTERS: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    if SCATTERS:
        tl.store(x + at * STRIDE, tl.load(y + at))
    else:
        tl.store(y + at, tl.load(x + at * STRIDE))


@case("sectors", strided, (2 * M,), STRIDE=[2, 4, 8, 16, 32, 64], SCATTERS=[0, 1])
def _strided(n):
    return (n // 1024,), (floats(64 * n), floats(n))


@triton.jit
def reread(x, y, span, steps, STRIDE: tl.constexpr, PROGRAMS: tl.constexpr):
    total = tl.zeros([2048], tl.float32)
    for step in range(steps):
        start = (tl.program_id(0) * 37 + step) * 2048 * STRIDE % span
        total += tl.load(x + tl.multiple_of(start, 2048) + tl.arange(0, 2048) * STRIDE)
    tl.store(y + tl.program_id(0), tl.sum(total))


@case(
    "caches",
    reread,
    *((n,) for n in (2**14, M, 4 * M, 8 * M, 16 * M)),
    where=lambda STRIDE, PROGRAMS, **_: STRIDE == 1 or PROGRAMS > 132,
    STRIDE=[1, 8],
    PROGRAMS=[8, 132, 1056],
    num_warps=[8],
)
def _reread(span):
    return lambda meta: (meta["PROGRAMS"],), (floats(span + 2**15), floats(2048), span, 96)


@triton.jit
def chase(links, y, STEPS: tl.constexpr):
    at = 0
    for _ in range(STEPS):
        at = tl.load(links + at)
    tl.store(y, at)


@case("latency", chase, (4,), (8 * M,), STEPS=[50, 400], num_warps=[1])
def _chase(n):
    return (1,), (indices((torch.arange(n) + 4128) % n), indices([0]))


@triton.jit
def pipe(x, steps, KIND: tl.constexpr, PROGRAMS: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    if KIND == "double":
        values = values.to(tl.float64)
    for _ in range(steps):
        if KIND == "special":
            values = tl.exp2(-values)
        elif KIND == "integer":
            bits = values.to(tl.int32, bitcast=True)
            values = ((bits ^ bits >> 7) * 40503).to(tl.float32, bitcast=True)
        elif KIND == "sum":
            values = values * 0.5 + tl.sum(values) * 1e-4
        elif KIND == "divide":
            values = 3.0 / (values + 2.0)
        else:
            values = values * 0.999 + 0.5
    tl.store(x + at, values)


@case(
    "pipes",
    pipe,
    (600,),
    KIND=["float", "double", "special", "integer", "sum", "divide"],
    PROGRAMS=[132, 2112],
    BLOCK=[256, 2048],
    num_warps=[1, 8],
)
def _pipe(steps):
    return lambda meta: (meta["PROGRAMS"],), (floats(2112 * 2048), steps)


@triton.jit
def products(x, y, steps, BM: tl.constexpr, BN: tl.constexpr, PROGRAMS: tl.constexpr):
    m, n, k = tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, 64)
    a, b = tl.load(x + m[:, None] * 64 + k), tl.load(x + k[:, None] * BN + n)
    total = tl.zeros([BM, BN], tl.float32)
    for _ in range(steps):
        total = tl.dot(a, b, total)
    tl.store(y + tl.program_id(0) * BM + m, tl.sum(total, 1))


@case(
    "matrix units",
    products,
    (200,),
    where=lambda BM, BN, num_warps, **_: 4096 * num_warps >= BM * BN,
    BM=[32, 64, 128],
    BN=[32, 128, 256],
    PROGRAMS=[132, 528],
    num_warps=[4, 8],
)
def _products(steps):
    return lambda meta: (meta["PROGRAMS"],), (data(2**16), floats(M), steps)


@triton.jit
def updates(y, LINES: tl.constexpr, BLOCK: tl.constexpr, STRIDE: tl.constexpr):
    at = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)) * STRIDE % (LINES * 32)
    tl.atomic_add(y + at, 1.0, sem="relaxed")


@case("atomics", updates, (), LINES=[1, 32, 4096, 2**18], BLOCK=[1, 512], STRIDE=[1, 33])
def _updates():
    return (8192,), (floats(2**23),)
