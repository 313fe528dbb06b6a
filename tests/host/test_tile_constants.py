import torch
import triton
import triton.language as tl

import tilewright
from tilewright.host import runtime


@triton.jit
def scores(
    q, k, out, sums, L, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, SUMS: tl.constexpr
):
    m, d = tl.program_id(1) * BM + tl.arange(0, BM)[:, None], tl.arange(0, D)
    head = tl.program_id(0) * L * D
    queries, total = tl.load(q + head + m * D + d), tl.zeros([BM, BN], tl.float32)
    for start in range(0, L, BN):
        keys = tl.load(k + head + (start + tl.arange(0, BN)) * D + d[:, None])
        total = tl.dot(queries, keys, total)
    tl.store(out + m, tl.sum(total, 1, keep_dims=True))
    if SUMS:
        tl.store(sums + tl.program_id(1), tl.load(q))


def test_a_head_s_width_is_no_tile_and_nor_is_what_a_tensor_has_an_entry_for():
    with tilewright.check(compile=False):
        x = torch.empty(4096, device="cuda")

        def found(has_sums):
            launch = runtime.describe(scores, (x, x, x, x, 64, 32, 32, 32, has_sums), {}, (1, 2))
            return list(runtime.tile_constants(launch.kernel))

        assert found(False) == [("BM", 32, (1,)), ("BN", 32, ())]
        assert found(True) == [("BN", 32, ())]
