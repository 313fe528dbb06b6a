"""Triton's test_atomic_cas takes its lock with `relaxed`, so a load may be served from L1."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(data, lock, earlier, TAKE: tl.constexpr, WARM: tl.constexpr):
    offsets = tl.arange(0, 128)
    while tl.atomic_cas(lock, 0, 1, TAKE) == 1:
        if WARM:  # The other half of each line, which nothing writes.
            tl.store(earlier + tl.program_id(0), tl.sum(tl.load(data + 2 * offsets + 1)))
    tl.store(data + 2 * offsets, tl.load(data + 2 * offsets) + 1)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def lost(take, warm, programs=2000):
    sizes = 256, 1, programs
    data, lock, earlier = (torch.zeros(n, device="cuda", dtype=torch.int32) for n in sizes)
    add_one[(programs,)](data, lock, earlier, take, warm)
    return programs - int(data[::2].min())


alone, warm, acquired = lost("relaxed", False), lost("relaxed", True), lost("acquire", True)
print(
    "lock_without_acquire:",
    "CONFIRMED" if alone + warm and not acquired else "NOT SHOWN",
    f"({alone} of 2000 updates lost; {warm} if waiters read nearby; {acquired} with acquire)",
)
