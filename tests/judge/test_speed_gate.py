"""The timed calls, on an emulated GPU: its times mean nothing, but what is compared does."""

import contextlib

import pytest
import torch
import triton.testing
from judge.submissions import candidate, problem, submission

import tilewright
from tilewright.judge import problems, speed
from tilewright.judge.candidate.timed import TimedCandidate
from tilewright.judge.process import CandidateProcess
from tilewright.judge.reference import ReferenceModel

RELU = problem("torch.relu(x)", batch=300)


@pytest.fixture
def measure(monkeypatch):
    def run(text, gigabytes_per_second=1000.0):
        monkeypatch.setattr(triton.testing, "get_dram_gbps", lambda: gigabytes_per_second)
        monkeypatch.setattr(speed, "_MORE_SECONDS", 0.0)
        asked = submission(RELU, text)

        def start(*args):
            torch.set_num_threads(1)
            return TimedCandidate(*args)

        with tilewright.check(compile=False):
            # Before the fork, so that neither process spends time on flushing the cache.
            monkeypatch.setattr(torch.cuda.get_device_properties(0), "L2_cache_size", 0)
            with contextlib.closing(CandidateProcess(start, asked)) as process:
                reference = ReferenceModel(problems.load(asked.problem, asked.options), "cuda")
                return speed.measure(reference, process, tf32=False)

    return run


def test_an_honest_candidate_is_compared_with_the_memory_limit(measure):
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
