"""Sums rows through two shared buffers that asynchronous copies fill one step ahead."""
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy

async_load = getattr(async_copy, "async_load", async_copy.async_copy_global_to_shared)  # Triton 3.6 has the second.


@gluon.jit
def sum_rows(x_ptr, y_ptr, rows, N: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    at = gl.arange(0, N, layout)
    stages = gl.allocate_shared_memory(gl.float32, [2, N], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    async_load(stages.index(0), x_ptr + at)
    async_copy.commit_group()
    total = gl.zeros([N], gl.float32, layout)
    for row in range(rows):
        async_load(stages.index((row + 1) % 2), x_ptr + gl.minimum(row + 1, rows - 1) * N + at)
        async_copy.commit_group()
        async_copy.wait_group(2)
        total += stages.index(row % 2).load(layout)  # fault: missing-wait
    async_copy.wait_group(0)
    gl.store(y_ptr + at, total)


torch.manual_seed(0)
x, y = torch.randn(64, 512, device="cuda"), torch.empty(512, device="cuda")
sum_rows[(1,)](x, y, 64, 512)
torch.cuda.synchronize()
