"""Times a candidate on a real GPU."""

import mmap
from functools import partial
from typing import Any

import torch

from tilewright.judge import models, problems
from tilewright.judge.candidate.loading import Candidate
from tilewright.judge.models import ModelSpec
from tilewright.judge.problems.cases import Case, make_inputs
from tilewright.judge.submission import Submission
from tilewright.judge.tolerance import sample
from tilewright.judge.wire import Answer
from tilewright.perf.timer import GpuTimer


class TimedCandidate:
    """A candidate on a real GPU. Each public method handles one of the referee's requests.

    It makes each case's inputs from the seed, since they may be too large to send.
    """

    def __init__(self, submission: Submission, checking: mmap.mmap) -> None:
        self._problem = problems.load(submission.problem, submission.options)
        self._timer = GpuTimer()  # Made first, since the candidate may replace PyTorch's timers.
        self._candidate = Candidate(submission)
        self._inputs: list[Any] = []
        self._outputs: list[torch.Tensor] = []

    def build(self, spec: ModelSpec) -> Answer:
        self._candidate.build(self._problem.entry, spec)
        return self._answer()

    def call(self, case: Case) -> Answer:
        seconds, self._outputs = 0.0, []
        with torch.device("cuda"):
            inputs = make_inputs(self._problem, case)
        self._inputs = models.places_for(inputs, "dense", self._inputs)
        write = partial(models.write, inputs, self._inputs)
        with self._candidate.running():
            call = partial(self._candidate.model, *self._inputs)
            result, seconds = self._timer.time_call(call, write)
            self._outputs = self._candidate.tensors(result) or []
        return self._answer(seconds=seconds, forms=models.forms_of(self._outputs))

    def sample(self, seed: int) -> Answer:
        """The seed comes after the call, so the candidate cannot know what will be compared."""
        return self._answer(outputs=sample(self._outputs, seed))

    def _answer(self, **more: Any) -> Answer:
        return {"reasons": self._candidate.take(), **more}
