"""The kernels, spaces and shapes whose timings were recorded, and that the model is fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import triton
import triton.language as tl

import tilewright


@dataclass(frozen=True)
class TuningProblem:
    """`launcher()` makes the tensors, and returns a function that launches a kernel on them."""

    name: str
    kernel: triton.JITFunction
    key: list[str]
    launcher: Callable
    space: dict | None = None
    templates: list | None = None
    usual: list = field(default_factory=list)

    def tuned(self, **more):
        options = {"key": self.key, "space": self.space, **more}
        return tilewright.autotune(self.templates, **options)(self.kernel)


def random(*shape, dtype=torch.float16):
    return torch.randn(shape, device="cuda", dtype=dtype)


@triton.jit
def linear(x, w, bias, y, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(x + m[:, None] * K + k[None, :], mask=m[:, None] < M, other=0.0)
        right = tl.load(w + n[None, :] * K + k[:, None], mask=n[None, :] < N, other=0.0)
        total = tl.dot(left, right, total)
    total = tl.maximum(total + tl.load(bias + n, mask=n < N)[None, :], 0)
    inside = (m[:, None] < M) & (n[None, :] < N)
    tl.store(y + m[:, None] * N + n[None, :], total.to(tl.bfloat16), mask=inside)


@triton.jit
def batched(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    batch, m, n = tl.program_id(2), tl.program_id(0) * BM, tl.program_id(1) * BN
    left = tl.make_tensor_descriptor(a + batch * M * K, [M, K], [K, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b + batch * K * N, [K, N], [N, 1], [BK, BN])
    out = tl.make_tensor_descriptor(c + batch * M * N, [M, N], [N, 1], [BM, BN])
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        total = tl.dot(left.load([m, k]), right.load([k, n]), total)
    out.store([m, n], total.to(tl.float16))


@triton.jit
def gated(x, up, down, y, H, D: tl.constexpr, BM: tl.constexpr, BH: tl.constexpr):
    m, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    rows = tl.load(x + m[:, None] * D + d[None, :])
    total = tl.zeros([BM, D], tl.float32)
    for start in range(0, H, BH):
        tile = (start + tl.arange(0, BH))[:, None] * D + d[None, :]
        hidden = tl.dot(rows, tl.load(up + tile).T)
        total = tl.dot((hidden * tl.sigmoid(hidden)).to(tl.float16), tl.load(down + tile), total)
    tl.store(y + m[:, None] * D + d[None, :], total.to(tl.float16))


@triton.jit
def log_sum_exp(x, y, N, BLOCK: tl.constexpr):
    peak, mass = float("-inf"), 0.0
    for start in range(0, N, BLOCK):
        n = start + tl.arange(0, BLOCK)
        values = tl.load(x + tl.program_id(0) * N + n, mask=n < N, other=float("-inf"))
        new_peak = tl.maximum(peak, tl.max(values.to(tl.float32)))
        mass, peak = mass * tl.exp(peak - new_peak) + tl.sum(tl.exp(values - new_peak)), new_peak
    tl.store(y + tl.program_id(0), peak + tl.log(mass))


@triton.jit
def axpy(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


MATMUL_SPACE = {
    "BM": [16, 32, 64, 128, 256],
    "BN": [32, 64, 128, 256],
    "BK": [32, 64, 128, 256],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4, 5],
}
LARGE_TILES = {"BM": [64, 128, 256], "BN": [64, 128, 256], "BK": [32, 64, 128]}
MNK = ["M", "N", "K"]


def _square_grid(M, N, batch=1):
    return lambda meta: (triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BN"]), batch)


def problem(kernel, shape, key, make, **rest):
    """`make(*shape)` returns the grid and the arguments."""

    def launcher():
        grid, arguments = make(*shape)
        return lambda tuned, **settings: tuned[grid](*arguments, **settings)

    name = f"{kernel.__name__} {'x'.join(map(str, shape))}"
    return TuningProblem(name, kernel, key, launcher, **rest)


def _linear(M, N, K):
    tensors = [random(*shape, dtype=torch.bfloat16) for shape in ((M, K), (N, K), (N,), (M, N))]
    return _square_grid(M, N), (*tensors, M, N, K)


def _batched(batch, M, N, K):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    tensors = random(batch, M, K), random(batch, K, N), random(batch, M, N)
    return _square_grid(M, N, batch), (*tensors, M, N, K)


def _gated(M, H, D):
    tensors = random(M, D), random(H, D) / 8, random(H, D) / 8, random(M, D)
    return lambda meta: (M // meta["BM"],), (*tensors, H, D)


def _log_sum_exp(M, N):
    return (M,), (random(M, N), random(M, dtype=torch.float32), N)


def _axpy(n):
    x, y = (random(n, dtype=torch.float32) for _ in range(2))
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),), (x, y, n)


FITTED = [
    *(
        problem(linear, shape, MNK, _linear, space=MATMUL_SPACE)
        for shape in (
            (3072, 3072, 2048),
            (768, 1536, 768),
            (32, 6144, 3072),
            (256, 384, 6144),
            (192, 5120, 2560),
            (6144, 96, 1536),
        )
    ),
    problem(
        batched,
        (6, 1536, 1536, 1024),
        MNK,
        _batched,
        space=LARGE_TILES | {"num_warps": [4, 8], "num_stages": [2, 3, 4]},
    ),
    problem(
        gated,
        (49152, 768, 128),
        ["H"],
        _gated,
        space={"BM": [32, 64, 128, 256], "BH": [32, 64, 128], "num_warps": [4, 8]}
        | {"num_stages": [1, 2, 3]},
    ),
    problem(log_sum_exp, (2048, 12000), ["N"], _log_sum_exp),
    problem(log_sum_exp, (16384, 1536), ["N"], _log_sum_exp),
    problem(axpy, (6_000_000,), ["n"], _axpy),
]
