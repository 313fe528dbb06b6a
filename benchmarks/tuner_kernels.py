"""The kernels, spaces and shapes that the tuner is evaluated on.

Those that it is fitted to are in `tests/tuner`, which importing this module puts on the path.
"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from tuner import replay as replay
from tuner.recorded_problems import FITTED as FITTED
from tuner.recorded_problems import LARGE_TILES, MATMUL_SPACE, MNK, problem, random


def configs(names, rows, **more):
    return [
        triton.Config(dict(zip(names, row, strict=False)), *row[len(names) :], **more)
        for row in rows
    ]


@triton.jit
def _tile_of(pid, rows, columns, GROUP: tl.constexpr):
    band = GROUP * columns
    top = pid // band * GROUP
    height = tl.minimum(rows - top, GROUP)
    return top + pid % band % height, pid % band // height


@triton.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = _tile_of(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN), 8)
    m, n, k = row * BM + tl.arange(0, BM), column * BN + tl.arange(0, BN), tl.arange(0, BK)
    a += (m % M)[:, None] * K + k[None, :]
    b += k[:, None] * N + (n % N)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        left = tl.load(a, mask=k[None, :] < K - step * BK, other=0.0)
        right = tl.load(b, mask=k[:, None] < K - step * BK, other=0.0)
        total = tl.dot(left, right, total)
        a += BK
        b += BK * N
    inside = (m[:, None] < M) & (n[None, :] < N)
    tl.store(c + m[:, None] * N + n[None, :], total.to(tl.float16), mask=inside)


@triton.jit
def tma_matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = _tile_of(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN), 8)
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        total = tl.dot(a.load([row * BM, k]), b.load([column * BN, k]).T, total)
    c.store([row * BM, column * BN], total.to(tl.float16))


@triton.jit
def attention(q, k, v, out, L, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    first, head = tl.program_id(0) * BM, tl.program_id(1) * L * D
    m, d = first + tl.arange(0, BM), tl.arange(0, D)
    queries = tl.load(q + head + m[:, None] * D + d[None, :])
    peak = tl.full([BM], float("-inf"), tl.float32)
    mass, total = tl.zeros([BM], tl.float32), tl.zeros([BM, D], tl.float32)
    for start in range(0, first + BM, BN):
        n = start + tl.arange(0, BN)
        tile = head + n[:, None] * D + d[None, :]
        scores = tl.dot(queries, tl.load(k + tile).T) * scale
        scores = tl.where(n[None, :] <= m[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        mass, peak = mass * shrink + tl.sum(weights, 1), new_peak
        total = tl.dot(weights.to(tl.float16), tl.load(v + tile), total * shrink[:, None])
    tl.store(out + head + m[:, None] * D + d[None, :], (total / mass[:, None]).to(tl.float16))


@triton.jit
def layer_norm(x, weight, bias, y, N, BLOCK: tl.constexpr):
    x += tl.program_id(0) * N
    y += tl.program_id(0) * N
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        n = start + tl.arange(0, BLOCK)
        values = tl.load(x + n, mask=n < N, other=0.0).to(tl.float32)
        sums += values
        squares += values * values
    mean = tl.sum(sums) / N
    scale = tl.rsqrt(tl.sum(squares) / N - mean * mean + 1e-5)
    for start in range(0, N, BLOCK):
        n = start + tl.arange(0, BLOCK)
        values = (tl.load(x + n, mask=n < N).to(tl.float32) - mean) * scale
        values = values * tl.load(weight + n, mask=n < N) + tl.load(bias + n, mask=n < N)
        tl.store(y + n, values, mask=n < N)


TILES = ("BM", "BN", "BK")
# Tiles, warps and stages of the kind that is passed from project to project.
USUAL_TILES = [
    (128, 256, 64, 8, 3),
    (64, 256, 32, 4, 4),
    (128, 128, 32, 4, 4),
    (128, 64, 32, 4, 4),
    (64, 128, 32, 4, 4),
    (128, 32, 32, 4, 4),
]


def _flat_grid(M, N):
    return lambda meta: (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),)


def _matmul(M, N, K):
    return _flat_grid(M, N), (random(M, K), random(K, N), random(M, N), M, N, K)


def _tma_matmul(M, N, K):
    tensors = random(M, K), random(N, K), random(M, N)
    return _flat_grid(M, N), (
        *(TensorDescriptor.from_tensor(t, [16, 16]) for t in tensors),
        M,
        N,
        K,
    )


def _shape_blocks(named):
    for name, sides in (("a", ("BM", "BK")), ("b", ("BN", "BK")), ("c", ("BM", "BN"))):
        named[name].block_shape = [named[side] for side in sides]


def _attention(heads, L, D):
    tensors = [random(heads, L, D) for _ in range(4)]
    return lambda meta: (L // meta["BM"], heads), (*tensors, L, 1.4427 * D**-0.5, D)


def _layer_norm(M, N):
    return (M,), (random(M, N), random(N), random(N), random(M, N), N)


HELD_OUT = [
    *(
        problem(
            matmul,
            shape,
            MNK,
            _matmul,
            # Tiles below the smallest matrix instruction have their best chance where M is least.
            space=MATMUL_SPACE | ({"BM": [8, *MATMUL_SPACE["BM"]]} if shape[0] == 16 else {}),
            usual=configs(TILES, USUAL_TILES),
        )
        for shape in (
            (4096, 4096, 4096),
            (1024, 1024, 1024),
            (512, 512, 8192),
            (16, 4096, 4096),
            (128, 4096, 4096),
            (8192, 64, 4096),
        )
    ),
    problem(
        attention,
        (32, 2048, 64),
        ["L"],
        _attention,
        space={"BM": [32, 64, 128, 256], "BN": [32, 64, 128], "num_warps": [4, 8]}
        | {"num_stages": [1, 2, 3, 4]},
        usual=configs(
            ("BM", "BN"), [(m, n, w, 3) for m in (64, 128) for n, w in ((32, 4), (64, 4), (64, 8))]
        ),
    ),
    problem(
        layer_norm,
        (4096, 5120),
        ["N"],
        _layer_norm,
        usual=configs(("BLOCK",), [(1024, 4), (2048, 8), (4096, 8), (8192, 16)]),
    ),
    problem(
        tma_matmul,
        (2048, 4096, 2048),
        MNK,
        _tma_matmul,
        templates=[triton.Config({}, pre_hook=_shape_blocks)],
        space=LARGE_TILES | {"num_warps": [4, 8], "num_stages": [2, 3, 4, 5]},
        usual=configs(TILES, USUAL_TILES, pre_hook=_shape_blocks),
    ),
]
