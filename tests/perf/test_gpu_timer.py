"""On an emulated GPU the times mean nothing, but the order of the work does."""

import pytest
import torch

import tilewright
from tilewright.perf.timer import GpuTimer, Hang, wait_for_device


@pytest.fixture
def timer(monkeypatch):
    with tilewright.check(compile=False, threads=1):
        monkeypatch.setattr(torch.cuda.get_device_properties(0), "L2_cache_size", 2**16)
        yield GpuTimer()


def test_four_times_the_cache_is_overwritten_before_each_timed_run(timer):
    seen = []

    def count_dirty_bytes():
        seen.append(4 * int(timer._filler.count_nonzero()))
        timer._filler.fill_(1)

    timer._filler.fill_(1)
    count_dirty_bytes()
    timer.time_call(count_dirty_bytes)
    times, _ = timer.time_queued(count_dirty_bytes, 2, lambda: seen.append("prepared"), 0.0)
    assert seen == [4 * 2**16, 0, "prepared", 0, "prepared", 0] and len(times) == 2


def test_replacing_pytorchs_timing_functions_afterwards_has_no_effect(timer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda.Event, "elapsed_time", lambda *_: -1.0)
        patch.setattr(torch.cuda.Event, "record", None)
        patch.setattr(torch.cuda, "synchronize", None)
        result, seconds = timer.time_call(lambda: 7)
    assert result == 7 and seconds >= 0


def test_only_work_that_does_not_end_is_a_hang(timer, monkeypatch):
    wait_for_device(0.01)
    with monkeypatch.context() as patch, pytest.raises(Hang, match=r"after 0\.01 s"):
        patch.setattr(torch.cuda.Event, "query", lambda _: False)
        wait_for_device(0.01)
