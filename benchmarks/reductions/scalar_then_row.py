"""In Liger's score centering 32 warps load one logit, which is overwritten with no barrier."""

import torch
import triton
import triton.language as tl


@triton.jit
def center(x, tokens, BLOCK: tl.constexpr):
    row = x + tl.program_id(0).to(tl.int64) * BLOCK
    offsets = tl.arange(0, BLOCK)
    total = tl.sum(tl.load(row + offsets))
    chosen = tl.load(row + tl.load(tokens + tl.program_id(0)))
    tl.store(row + offsets, tl.load(row + offsets) * 0 + chosen + total)


rows, wrong = 16384, 0
for _ in range(30):
    x = torch.ones(rows, 1024, device="cuda")
    center[(rows,)](x, torch.randint(0, 1024, (rows,), device="cuda"), BLOCK=1024, num_warps=32)
    wrong += int((x != 1025).any(1).sum())
print(
    "scalar_then_row:",
    "CONFIRMED" if wrong else "NOT SHOWN",
    f"({wrong} of {30 * rows} rows wrong)",
)
