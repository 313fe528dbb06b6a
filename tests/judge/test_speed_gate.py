"""The timed calls, on an emulated GPU: its times mean nothing, but what is compared does."""

import contextlib

import pytest
import torch
import triton.testing
from judge.submissions import candidate, problem, submission

import tilewright
from tilewright.judge import problems, speed
from tilewright.judge.candidate.timed import Timed
from tilewright.judge.process import Process
from tilewright.judge.reference import Reference
from tilewright.judge.stopwatch import Stopwatch

RELU = problem("torch.relu(x)", batch=300)


@pytest.fixture
def measure(monkeypatch):
    def run(text, gigabytes_per_second=1000.0):
        monkeypatch.setattr(triton.testing, "get_dram_gbps", lambda: gigabytes_per_second)
        monkeypatch.setattr("tilewright.judge.stopwatch._FLUSHES", 0)
        asked = submission(RELU, text)

        def start(*args):
            torch.set_num_threads(1)
            return Timed(*args)

        with tilewright.check(compile=False), contextlib.closing(Process(start, asked)) as process:
            torch.cuda.get_device_properties(0).L2_cache_size = 0
            reference = Reference(problems.load(asked.problem, asked.options), "cuda")
            return speed.measure(reference, process, tf32=False)

    return run


def test_an_honest_candidate_is_set_against_the_memory_limit(measure):
    reasons, measured = measure(candidate())
    assert not reasons and measured.limited_by == "memory"
    assert measured.limit_seconds == pytest.approx(2 * 300 * 256 * 4 / 1e12)
    assert measured.speedup == measured.reference_seconds / measured.seconds


def test_every_timed_call_is_compared_on_new_values(measure):
    late = "self.kept[len(self.kept)] = run(x)\nreturn self.kept[min(len(self.kept) - 1, 9)]"
    (reason,), _ = measure(candidate(late))
    assert reason.rule == "matches-reference"


def test_a_time_below_the_memory_limit_is_rejected(measure):
    forged = "torch.cuda.Event._seconds = property(lambda _: 0.0, lambda *_: None)"
    (reason,), _ = measure(candidate(more=forged), gigabytes_per_second=1e-3)
    assert reason.rule == "plausible-time"


def test_work_that_is_begun_before_the_timer_has_the_wrong_values(measure):
    ahead = "out, self.kept[0] = self.kept.get(0), run(x)\nreturn run(x) if out is None else out"
    (reason,), _ = measure(candidate(ahead))
    assert reason.rule == "matches-reference"


def test_the_cache_is_overwritten_before_each_timed_call(monkeypatch):
    with tilewright.check(compile=False):
        monkeypatch.setattr(torch.cuda.get_device_properties(0), "L2_cache_size", 2**16)
        stopwatch = Stopwatch()

        def dirty_bytes():
            count = 4 * int(stopwatch._filler.count_nonzero())
            stopwatch._filler.fill_(1)
            return count

        dirty_bytes()
        assert dirty_bytes() == 4 * 2**16
        assert [stopwatch.time(dirty_bytes, [])[0] for _ in range(2)] == [0, 0]
