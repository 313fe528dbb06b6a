"""These run on a real GPU where there is one."""

import warnings

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tilewright

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="times on a real GPU")
N = 1024
WRONG, FAULTS, HANGS = 1, 2, 3


@pytest.fixture(autouse=True)
def _no_fallback():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*is measured in this process")
        yield


@triton.jit
def add_to(total, x, flag, BLOCK: tl.constexpr, FLAW: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FLAW == 2:
        tl.store(total + tl.load(flag + 1), 0.0)
    if FLAW == 3:
        count = tl.full([], 0, tl.int64)
        while (tl.load(flag, volatile=True) == 0) & (count < 10**8):
            count += 1
    if FLAW != 1:
        tl.store(total + at, tl.load(total + at) + tl.load(x + at))


def run_add_to(flaws, **options):
    configs = [triton.Config({"BLOCK": 128 << at % 3, "FLAW": f}) for at, f in enumerate(flaws)]
    kernel = tilewright.autotune(configs, **options)(add_to)
    total, x = torch.ones(N, device="cuda"), torch.arange(N, device="cuda").float()
    flag = torch.tensor([0, 2**40], device="cuda")
    kernel[lambda meta: (N // meta["BLOCK"],)](total, x, flag)
    assert torch.equal(total, x + 1)
    assert kernel.best_config.kwargs["FLAW"] == 0
    return kernel


def test_configs_that_are_wrong_fault_or_hang_are_recorded_and_skipped(timing_device, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HANG_SECONDS", "0.5")
    flaws = [WRONG, 0, 0, FAULTS, HANGS]
    with pytest.warns(UserWarning, match="does not give the same outputs"):
        first = run_add_to(flaws)
    again = run_add_to(flaws)
    assert again._latest.new_trials == 0
    for kernel in (first, again):
        assert "outvoted: between configs, 1023 of the 1024" in kernel.why(FLAW=WRONG)
        assert "faulted: CUDA error: an illegal memory access" in kernel.why(FLAW=FAULTS)
        assert "hung: it was still running after 0.5 s" in kernel.why(FLAW=HANGS)


def test_the_reference_outweighs_a_wrong_majority(timing_device):
    kernel = run_add_to([WRONG, WRONG, 0], reference=lambda named: named["total"] + named["x"])
    assert kernel.why(FLAW=WRONG).count("wrong: 1023 of the 1024 elements of `total` differ") == 2


@triton.jit
def scale_rows(source, out, factors, ROWS: tl.constexpr, WIDTH: tl.constexpr = 32):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tile = source.load([tl.program_id(0) * ROWS, 0]) * factors[0] * tl.load(factors[1])
    tl.store(out + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], tile)


def test_descriptors_tuples_and_views_reach_the_worker_as_they_are(timing_device):
    def shape_block(named):
        named["source"].block_shape = [named["ROWS"], 32]

    whole = torch.randn(3, 64, 32, device="cuda")
    kernel = tilewright.autotune(
        [triton.Config({}, pre_hook=shape_block)],
        space={"ROWS": [16, 32]},
        reference=lambda named: {"out": whole[1] * 6},
    )(scale_rows)
    factors = (2.0, torch.full((1,), 3.0, device="cuda"))
    source = TensorDescriptor.from_tensor(whole[1], [8, 32])
    kernel[lambda meta: (64 // meta["ROWS"],)](source, whole[2], factors)
    assert len(kernel.configs_timings) == 2
    torch.testing.assert_close(whole[2], whole[1] * 6)


@needs_a_gpu
@pytest.mark.parametrize("do_bench", [None, triton.testing.do_bench])
def test_hooks_keep_the_measuring_in_this_process(do_bench):
    calls = []
    with pytest.warns(UserWarning, match="does not give the same outputs"):
        kernel = run_add_to(
            [WRONG, 0, 0],
            pre_hook=lambda named, reset_only=False: calls.append(reset_only),
            do_bench=do_bench,
        )
    assert calls[-1] and calls.count(False) > 10
    assert all(0.001 < times[0] < 0.5 for times in kernel.configs_timings.values())
