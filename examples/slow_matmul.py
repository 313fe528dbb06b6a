"""A matmul whose rows are 2,050 elements apart. `tilewright profile` says what that costs."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, N, K, stride, BLOCK: tl.constexpr):
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        a = tl.load(a_ptr + m[:, None] * stride + k[None, :])
        b = tl.load(b_ptr + n[None, :] * stride + k[:, None])
        total = tl.dot(a, b, total)
    tl.store(c_ptr + m[:, None] * N + n[None, :], total)


size = 2048
a, b = torch.randn(2, size, size + 2, device="cuda", dtype=torch.bfloat16)[..., :size]
c = torch.empty(size, size, device="cuda", dtype=torch.bfloat16)
matmul[size // 128, size // 128](a, b, c, size, size, a.stride(0), BLOCK=128, num_warps=8)
