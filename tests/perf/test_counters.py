"""Each expected figure is worked out by hand: a warp has 32 threads, and a sector 32 bytes."""

import pytest
import torch
from perf import perf_kernels as kernels
from perf.perf_kernels import empty, line_with

from tilewright.perf.lines import timing_of

COUNTERS = ("load_requests", "load_sectors", "store_requests", "store_sectors")


def counters(prediction):
    return [timing_of(prediction).total(name) for name in COUNTERS]


def line(prediction, text):
    return next(it for it in timing_of(prediction).lines if it.frame.line == line_with(text))


@pytest.mark.parametrize(
    ("n", "stride", "start", "expected", "vector_bytes"),
    [
        (4096, 1, 0, [32, 512, 32, 512], 16),
        # The last warps have no active thread, and make no request.
        (3072 + 128, 1, 0, [25, 400, 25, 400], 16),
        # Each thread has its own sector to load.
        (4096, 8, 0, [128, 4096, 32, 512], 4),
        # A thread has four adjacent elements and loads one at a time. The last cross a sector.
        (4096, 1, 1, [128, 32 * 65, 32, 512], 4),
    ],
)
def test_requests_and_sectors_follow_the_layout_and_the_addresses(
    predict, n, stride, start, expected, vector_bytes
):
    x = empty(4096 * 8 + 1)[start:]
    found = predict(kernels.copy, (4,), x, empty(4096), n, stride, 1024)
    assert counters(found) == expected
    load = line(found, "values = tl.load")
    assert (load.vector_bytes, load.fewest_sectors) == (vector_bytes, n // 8)


def test_a_gather_is_counted_at_the_indices_that_it_is_given(predict):
    def sectors(places):
        found = predict(kernels.gather, (8,), empty(8192), places.int().cuda(), empty(1024), 128)
        return counters(found)[1] - 1024 // 8

    assert sectors(torch.zeros(1024)) == 32
    assert sectors(torch.arange(1024)) == 128
    assert sectors(torch.arange(1024) * 8) == 1024


def test_a_sample_of_a_large_grid_of_unequal_programs_gives_the_whole_grid_s_counts(predict):
    programs = 64 * 20_000
    found = predict(kernels.triangle, (programs,), empty(64 * 512), empty(programs), 0, 512)
    assert found.demand.sample.counted < programs / 50
    steps = programs * 65 / 2
    assert counters(found) == pytest.approx([4 * steps, 64 * steps, programs, programs], rel=0.005)


@pytest.mark.parametrize(("N", "passes"), [(4096, 1), (2**17, 2)])
def test_a_second_pass_comes_from_dram_only_if_the_rows_in_flight_outgrow_l2(predict, N, passes):
    rows = 1024
    found = predict(kernels.two_passes, (rows,), empty(rows, N), empty(rows, N), N, 1024)
    timing = timing_of(found)
    assert timing.total("dram_bytes") == pytest.approx((passes + 1) * rows * N * 4, rel=0.03)
    assert timing.least_bytes == pytest.approx(2 * rows * N * 4, rel=0.03)


def test_a_kernel_that_steers_itself_is_counted_on_copies(predict):
    counter, y = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.zeros(6400, device="cuda")
    found = predict(kernels.take_turns, (50,), counter, y, 128)
    assert counters(found)[2:] == [200, 800]
    assert timing_of(found).least_bytes >= y.nbytes
    assert not counter.any() and not y.any()


def test_atomics_on_one_address_queue_and_spread_ones_do_not(predict):
    n = 2**17
    same, apart = (
        predict(kernels.add_up, (n // 128,), empty(n), empty(8 * n), by, 128) for by in (0, 8)
    )
    assert line(same, "tl.atomic_add(sums").contended_atomics == n
    assert line(apart, "tl.atomic_add(sums").contended_atomics < n / 100
    assert same.limited_by == "atomics" and same.seconds > 5 * apart.seconds
