"""FlagGems' index_put test may draw an index twice, and two programs then store to one element."""

import torch
import triton
import triton.language as tl


@triton.jit
def put(out, indices, values, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.load(indices + at), tl.load(values + at))


def call(programs=64, BLOCK=128):
    values, out = torch.arange(programs * BLOCK, device="cuda"), torch.zeros(BLOCK, device="cuda")
    put[(programs,)](out, values % BLOCK, values, BLOCK)
    return tuple(out.tolist())


distinct = len({call() for _ in range(20)})
print(
    "repeated_index:",
    "CONFIRMED" if distinct > 1 else "NOT SHOWN",
    f"({distinct} distinct results in 20 runs)",
)
