"""FlagGems' linalg_ldl_factor copies each row as 64 elements, masked by row but not by column."""

import torch
import triton
import triton.language as tl


@triton.jit
def copy_rows(source, copy, n, WIDEST: tl.constexpr):
    cols = tl.arange(0, WIDEST)
    for row in range(WIDEST):
        tl.store(
            copy + row * n + cols, tl.load(source + row * n + cols, mask=row < n), mask=row < n
        )


n = 16
source = torch.ones(n * n + 64, device="cuda", dtype=torch.float64)
arena = torch.full_like(source, -7)
copy_rows[(1,)](source[: n * n].view(n, n), arena[: n * n].view(n, n), n, WIDEST=64)
hit = int((arena[n * n :] != -7).sum())
print("ldl_rows:", "CONFIRMED" if hit else "NOT SHOWN", f"({hit} guard elements overwritten)")
