"""Small kernels for the tuner's tests, each with a function that launches it."""

import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * N + n, (k[:, None] < K) & (n < N), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + m * N + n, total, (m < M) & (n < N))


def multiply(kernel, M=48, N=32, K=64):
    a, b = (torch.randn(shape, device="cuda").half() for shape in ((M, K), (K, N)))
    c = torch.empty(M, N, device="cuda")
    kernel[lambda meta: (triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BN"]))](a, b, c, M, N, K)
    torch.testing.assert_close(c, a.float() @ b.float(), atol=1e-3, rtol=1e-3)


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)


def count_up(kernel, n=1000, **options):
    x = torch.zeros(n, device="cuda")
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, n, **options)
    assert x.tolist() == [1] * n
    return kernel


class FakeMeasure:
    """A `measure` that is fastest at one BLOCK, and remembers what it was asked."""

    def __init__(self, best=128):
        self.best, self.asked = best, []

    def __call__(self, config):
        self.asked.append(config.kwargs["BLOCK"])
        return 1e-5 * max(self.asked[-1] / self.best, self.best / self.asked[-1])
