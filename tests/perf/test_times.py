"""The limits here are an H100's data sheet: 3.35 TB/s, 989 TFLOP/s in bf16 and 67 in fp32."""

import json
import sys
from pathlib import Path

import pytest
import torch
import triton.language as tl
from perf import perf_kernels as kernels
from perf.perf_kernels import empty, line_with, ragged

import tilewright
from tilewright.errors import Unsupported
from tilewright.perf.lines import timing_of

BENCHMARKS = Path(__file__).parents[2] / "benchmarks" / "perf"


def copy(predict, n, block=1024):
    return predict(kernels.copy, (n // block,), empty(n), empty(n), n, 1, block)


def product(predict, N, K=4096, dtype=torch.bfloat16, block=128, **options):
    a, b, c = (empty(N, each, dtype=dtype) for each in (K, K, N))
    return predict(kernels.product, (N // block,) * 2, a, b, c, N, K, K, block, **options)


def test_a_large_copy_runs_near_the_bandwidth_and_a_small_one_costs_a_launch(predict):
    large, small = copy(predict, 2**27), copy(predict, 2**12)
    assert large.limited_by == "memory" and 1 < large.seconds / (2**30 / 3.35e12) < 1.2
    assert timing_of(large).limit_microseconds == pytest.approx(2**30 / 3.35e6, rel=0.02)
    assert small.limited_by == "launch" and 3e-6 < small.seconds < 7e-6


def test_a_branch_that_one_program_takes_costs_next_to_nothing(predict):
    programs, n = 8192, 8192 * 1024
    plain = copy(predict, n).seconds
    ended = predict(kernels.copy_with_masked_end, (programs,), empty(n), empty(n), n - 5, 1024)
    predicated = predict(kernels.copy_and_count, (programs,), empty(n), empty(n), empty(2), 1024)
    assert ended.seconds == pytest.approx(plain, rel=0.1)
    assert predicated.seconds == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("rows", [20_000, 200_000])
def test_a_launch_waits_for_one_long_program_that_no_sample_would_hold(predict, rows):
    lengths = torch.ones(rows)
    lengths[12346] = 50_000
    skewed, alone = predict(*ragged(lengths)), predict(*ragged(lengths[12346:12347]))
    assert skewed.demand.sample.counted < rows and skewed.limited_by == "tail"
    assert 0.7 < skewed.seconds / alone.seconds < 1.5
    assert timing_of(skewed).total("store_sectors") == pytest.approx(128 * (rows + 49_999))


@pytest.mark.parametrize(
    "target", [*map(tilewright.target, ["h100", "mi300x"])], ids=["h100", "amd"]
)
def test_accesses_that_the_compiler_merges_from_two_arms_both_count(predict):
    n = 2**25
    found = predict(kernels.copy_in_arms, (n // 1024,), empty(n), empty(n), 1024)
    assert {timing_of(found).total(f"{it}_sectors") for it in ("load", "store")} == {n // 8}
    assert found.seconds == pytest.approx(copy(predict, n).seconds, rel=0.1)


def test_what_only_the_later_programs_read_comes_from_dram_too(predict):
    programs, tiles = 2**14, 32
    x, y, z = (empty(programs * tiles * 1024) for _ in range(3))
    found = predict(kernels.copy_two_tensors, (programs,), x, y, z, tiles, 1024)
    assert 1 < found.seconds / (2 * x.nbytes / 3.35e12) < 1.2


def test_a_product_counts_its_flops_on_the_line_of_its_dot(predict):
    timing, flops = timing_of(product(predict, 4096)), 2 * 4096**3
    (dot,) = (each for each in timing.lines if each.tensor_core_flops)
    assert (dot.frame.line, dot.tensor_core_flops) == (line_with("tl.dot("), flops)
    assert timing.limit_microseconds == pytest.approx(flops / 989e6, rel=0.01)
    assert 1.2 < timing.microseconds / timing.limit_microseconds < 3
    assert sum(each.share for each in timing.lines) == pytest.approx(1)


def test_one_program_too_many_for_a_wave_costs_another_wave(predict):
    full, over = (
        predict(kernels.iterate, (n,), empty(n * 1024), 20_000, tl.float32) for n in (132, 133)
    )
    assert over.seconds > 1.6 * full.seconds and over.limited_by == "tail"
    assert predict(kernels.iterate, (8,), empty(8192), 20_000, tl.float32).limited_by == "occupancy"


@pytest.mark.parametrize(
    ("kind", "lanes", "bound"),
    [(tl.float32, 128, {"fp32", "instructions"}), (tl.float64, 64, {"fp64"})],
)
def test_an_unrolled_loop_takes_as_long_as_its_pipe_needs(predict, kind, lanes, bound):
    programs, steps = 132 * 16, 3001
    found = predict(kernels.iterate, (programs,), empty(programs * 1024), steps, kind)
    least = 16 * 1024 * steps / lanes / 1.98e9
    assert found.limited_by in bound and 1 < found.seconds / least < 1.5


def test_a_kernel_that_does_not_fit_has_no_time(predict):
    with pytest.raises(Unsupported, match="bytes of shared memory, but sm_90 allows"):
        product(predict, 256, num_stages=20)


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [*map(tilewright.target, ["t4", "a100", "b200", "mi300x", "rx9070xt"])],
    ids=lambda it: it.name,
)
def test_other_targets_follow_their_data_sheets(predict, target):
    moved = timing_of(copy(predict, 2**27))
    assert not moved.calibrated and moved.total("load_sectors") == 2**24
    assert 1 < moved.microseconds / (2**30 / target.dram_bytes_per_second * 1e6) < 1.5
    multiplied = timing_of(product(predict, 4096, dtype=torch.float16, block=64))
    assert 1 < multiplied.microseconds / multiplied.limit_microseconds < 12


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["paged", "convolve", "max_pool", "unpack_int4", "sort_rows", "forces"]
)
def test_kernels_that_it_was_not_fitted_to_agree_with_an_h100(predict, monkeypatch, name):
    """The times were taken with Triton 3.6. Another release makes somewhat different code."""
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    import held_out

    records = map(json.loads, (BENCHMARKS / "h100.jsonl").read_text().splitlines())
    record = next(each for each in records if each["name"].startswith(name))
    config, microseconds, *_ = min(record["rows"], key=lambda row: row[1])
    case = sys.modules[held_out.case.__module__].CASES[record["name"]]
    grid, arguments = case.make()
    found = predict(case.kernel, grid, *arguments, **config)
    assert found.seconds * 1e6 == pytest.approx(microseconds, rel=0.35)
