"""In FlagGems' triangular solve one thread signals the grid while other warps still store."""

import torch
import triton
import triton.language as tl


@triton.jit
def hand_over(tiles, arrived, stale, count, TILE: tl.constexpr, THREADS: tl.constexpr):
    pair = tl.program_id(0) // 2
    offsets, threads = tl.arange(0, TILE), tl.arange(0, THREADS)
    tiles += pair * count * TILE
    if tl.program_id(0) % 2 == 0:  # As there, one program has tiles to update, and one has none.
        for at in range(count):
            tl.store(tiles + at * TILE + offsets, tl.load(tiles + at * TILE + offsets) + 1)
    tl.atomic_add(arrived + pair + threads * 0, 1, mask=threads == 0, sem="release")
    while tl.atomic_add(arrived + pair, 0, sem="acquire") < 2:
        pass
    tl.store(stale + tl.program_id(0), tl.sum(1 - tl.load(tiles + (count - 1) * TILE + offsets)))


pairs, count, TILE, wrong = 32, 128, 1024, 0
for _ in range(20):
    tiles = torch.zeros(pairs, count, TILE, device="cuda", dtype=torch.int32)
    arrived, stale = (torch.zeros(2 * pairs, device="cuda", dtype=torch.int32) for _ in range(2))
    hand_over[(2 * pairs,)](tiles, arrived, stale, count, TILE=TILE, THREADS=256, num_warps=8)
    wrong += int(stale.count_nonzero())
print(
    "early_signal:",
    "CONFIRMED" if wrong else "NOT SHOWN",
    f"({wrong} of {20 * pairs} hand-overs came before the stores)",
)
