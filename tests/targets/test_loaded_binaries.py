"""What the emulated driver reads from a binary."""

import re

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def normalize(x, N: tl.constexpr):
    row = tl.load(x + tl.arange(0, N))
    tl.store(x + tl.arange(0, N), row * tl.sum(row))


@pytest.mark.parametrize(("size", "spills"), [(64, False), (8192, True)])
def test_an_amd_kernel_s_registers_and_spills_are_those_of_its_assembly(compiled_for, size, spills):
    with compiled_for("gfx942", compile=False):
        x = torch.ones(size, device="cuda")
        kernel = normalize[(1,)](x, size, num_warps=1, waves_per_eu=8)
        registers, scratch = (
            int(re.search(rf"\.{name}:\s*(\d+)", kernel.asm["amdgcn"])[1])
            for name in ("vgpr_count", "private_segment_fixed_size")
        )
        assert (kernel.n_regs, kernel.n_spills) == (registers, scratch // 4)
    assert registers > 0 and (scratch > 0) is spills
