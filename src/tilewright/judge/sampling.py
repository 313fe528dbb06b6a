"""Tests a candidate at the problem's real sizes, on a sample of its results."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tilewright.compat.modes import DispatchMode
from tilewright.compat.tensors import tensors_in
from tilewright.judge import harness, tolerance
from tilewright.judge.accuracy import AccuracyGate, overwriting, wrong_forms
from tilewright.judge.expectation import (
    JITTERS,
    Expectation,
    convolves,
    largest_changes,
    narrowest_float,
)
from tilewright.judge.lazy import Budget, OutOfReach, Recording, Way, ranges
from tilewright.judge.problems.cases import Case, Setup, make_inputs
from tilewright.judge.reference import ReferenceModel, outputs_of
from tilewright.judge.submission import Options
from tilewright.judge.tolerance import Mismatch
from tilewright.judge.verdict import Reason
from tilewright.judge.wire import Answer

Places = list[NDArray[np.int64]]


class _Sample(NamedTuple):
    """Runs of `length` elements: at the end, and if some are at `random` places, at the start too.

    It may take a share of the `work` that is allowed, and so many times the usual `time`.
    """

    length: int
    random: int
    work: float
    time: float = 1.0


_SAMPLES = (
    _Sample(2**16, 4, 1 / 128),
    _Sample(2**10, 1, 1 / 16),
    _Sample(2**4, 1, 1 / 8),
    _Sample(1, 0, 1, 5),
)
"""A large sample is worth having only if it is cheap, and the smallest even if it is not."""
_SLOW_SECONDS = 2.0
_SHARE_OF_SECONDS = 1 / 24
_DEGENERATE_FLOOR = 2e-3
_TF32_ROUNDING = 2**-12


@dataclass(slots=True)
class Trial:
    """What came of a test. Unless its values were `compared`, `why_not` may have the reason."""

    reasons: list[Reason] = field(default_factory=list)
    notes: list[Reason] = field(default_factory=list)
    compared: bool = False
    why_not: str = ""
    is_slow: bool = False

    @property
    def is_right(self) -> bool:
        return self.compared and not self.reasons


class Sampler:
    """Both sides are recorded, each in its own process, and then asked for the same elements."""

    def __init__(self, reference: ReferenceModel, accuracy: AccuracyGate, options: Options) -> None:
        self._reference, self._accuracy, self._options = reference, accuracy, options
        self._elements = options.max_elements
        self._recording = Recording(self._elements)
        self._built: Setup | None = None
        self._too_large, self._why_not = 0, ""
        self._decided: set[int] = set()
        self._previous: _Sampled | None = None

    def test(
        self, case: Case, config: int = 0, *, thorough: bool = False, hint: Mismatch | None = None
    ) -> Trial:
        """A `thorough` test starts with a larger sample. `hint` names one more element for it."""
        try:
            outputs = self._record(case)
        except Exception as error:
            outputs, self._why_not = [], f"the reference raises {error!r} when it is only recorded"
            self._spec = self._reference.spec_for(replace(case.setup, new_weights=False))
        trial, answer = self._dry_run(case, config)
        if not trial.reasons and outputs and answer["forms"] is not None:
            self._compare(trial, case, outputs, answer, thorough, hint)
        elif case.values == "own" and trial.reasons:
            self._accuracy.passes_harness = harness.outcome(trial.reasons, None)
        trial.why_not = trial.why_not or self._why_not
        trial.reasons[:] = (replace(each, case=case.name) for each in trial.reasons)
        return trial

    def coverage(self, case: Case, smaller: Sequence[Setup], *, temporaries: bool = True) -> Trial:
        """See that the latest call goes to the ends of its inputs, outputs and `temporaries`.

        An end that it does not read counts only if it reads that end at all the `smaller` sizes.
        """
        answer = self._ends(temporaries)
        if answer["unwritten"]:
            message = "the last element of the output is never written"
            return Trial([Reason(rule="writes-every-output", message=message, case=case.name)])
        unknown = [name for name, is_read in answer["read"].items() if is_read is None]
        unread = [name for name, is_read in answer["read"].items() if smaller and is_read is False]
        for setup in smaller if unread else ():
            self._built, self._spec = None, self._reference.spec_for(setup)
            self._dry_run(replace(case, setup=setup), 0)
            read = self._ends(temporaries)["read"]
            unread = [name for name in unread if read.get(name)]
        trial = Trial()
        for name in unread:
            message = f"it never reads the end of {name}, as it does at smaller sizes"
            trial.reasons.append(Reason(rule="matches-reference", message=message, case=case.name))
        for name in unknown[:1]:
            message = f"whether it reads the end of {name} could not be found out"
            trial.notes.append(Reason(rule="checkable", message=message, case=case.name))
        return trial

    @property
    def has_windows(self) -> bool:
        """Whether the reference convolves or pools, and so may itself leave an end unread."""
        return self._recording.has_windows

    def _ends(self, temporaries: bool) -> Answer:
        seconds = self._accuracy.affordable(self._seconds * _SAMPLES[-1].time)
        return self._accuracy.ask("coverage", seconds / 2, temporaries)[1]

    @property
    def _seconds(self) -> float:
        return self._options.seconds * _SHARE_OF_SECONDS * torch.get_num_threads()

    def _record(self, case: Case) -> list[Tensor]:
        """Record the reference's call, in `eval()` mode if training makes it random."""
        recording, reference = self._recording, self._reference
        with recording.active():
            if self._built != case.setup:
                self._built, self._spec = case.setup, reference.spec_for(case.setup)
                before = len(recording.draws)
                self._model = self._spec.build(reference.problem.reference(case.setup), "cpu")
                self._draws = recording.draws[before:]
            inputs = make_inputs(reference.problem, case)
            first, before = len(recording.steps), len(recording.draws)
            outputs = outputs_of(self._model, inputs)
        self._float_bits = narrowest_float((*inputs, *outputs))
        self._changed = recording.changed(tensors_in(inputs), first)
        if len(recording.draws) == before:
            return outputs
        if not reference.train:
            raise OutOfReach("it is random")
        self._built, reference.train = None, False
        return self._record(case)

    def _dry_run(self, case: Case, config: int) -> tuple[Trial, Answer]:
        decides = config not in self._decided
        self._decided.add(config)
        found, answer = self._accuracy.dry_run(self._spec, case, config, decides)
        unsure = ("checkable", "within-limits", *(["runs"] if answer["guessed"] else []))
        trial = Trial([each for each in found if each.rule not in unsure])
        trial.notes = [replace(each, case=case.name) for each in found if each.rule in unsure]
        trial.why_not = answer["guessed"] or (
            "the call does not end" if not answer["forms"] else ""
        )
        return trial, answer

    def _compare(
        self,
        trial: Trial,
        case: Case,
        outputs: list[Tensor],
        answer: Answer,
        thorough: bool,
        hint: Mismatch | None,
    ) -> None:
        forms = [(shape, getattr(torch, dtype)) for shape, dtype in answer["forms"]]
        trial.why_not = trial.why_not or self._recording.guessed or ""
        if trial.why_not:
            return
        if wrong := wrong_forms(forms, [(list(each.shape), each.dtype) for each in outputs]):
            trial.reasons.append(wrong)
            self._accuracy.passes_harness = False
        elif answer["draws"][: len(self._draws)] != self._draws:
            trial.why_not = "it draws its parameters in other pieces than the reference"
        elif sample := self._sample(trial, case, outputs, answer, thorough, hint):
            self._judge(trial, *sample, answer)

    def _sample(
        self,
        trial: Trial,
        case: Case,
        outputs: list[Tensor],
        answer: Answer,
        thorough: bool,
        hint: Mismatch | None,
    ) -> tuple["_Sampled", list[Tensor]] | None:
        """Try ever smaller samples, until one is within the reach of both sides."""
        for level in range(max(self._too_large, 0 if thorough else 1), len(_SAMPLES)):
            sample, started = _SAMPLES[level], time.process_time()
            places, seconds = list(_places(outputs, sample, hint)), self._seconds * sample.time
            try:
                expected = _Sampled(case, outputs, places, self._computing(outputs, places, sample))
                expected.convolves, expected.float_bits = convolves(self._model), self._float_bits
                trial.reasons, got = self._accuracy.ask(
                    "sample", places, self._accuracy.affordable(seconds), sample.time > 1
                )
                if trial.reasons:
                    return None
                if got["outputs"] is None:
                    raise OutOfReach(got["why_not"])
                trial.is_slow = time.process_time() - started + got["seconds"] > 2 * _SLOW_SECONDS
                return expected, got["outputs"]
            except OutOfReach as error:
                self._too_large, self._why_not = level + 1, str(error)
        return None

    def _computing(
        self, outputs: list[Tensor], places: Places, sample: _Sample
    ) -> Callable[[Way], list[Tensor]]:
        def compute(way: Way) -> list[Tensor]:
            """What could be computed as written is worth waiting for in the other ways."""
            seconds = self._seconds * sample.time if way == Way() else math.inf
            budget = Budget.of(self._elements, seconds, has_turns=sample.time > 1)
            budget.work *= sample.work
            return self._recording.values(outputs, places, budget, way)

        return compute

    def _judge(self, trial: Trial, expected: "_Sampled", got: list[Tensor], answer: Answer) -> None:
        accuracy, trial.compared = self._accuracy, True
        overwritten = (at for at in answer["changed"] if at not in self._changed)
        trial.reasons += map(overwriting, overwritten)
        floor = max(accuracy.floor, _DEGENERATE_FLOOR * expected.case.is_degenerate)
        trial.reasons += accuracy.values(got, expected, answer, floor)
        if trial.reasons and any(map(_has_unwritten, got)):
            message = f"it depends on memory that is never written: {trial.reasons[0].message}"
            trial.reasons[:] = [Reason(rule="writes-every-output", message=message)]
        accuracy.varies |= self._previous is not None and expected.differs_from(self._previous)
        self._previous = expected


class _Sampled(Expectation):
    """The reference's results at some `places`. `compute` gives them, in a way of running."""

    def __init__(
        self,
        case: Case,
        whole: list[Tensor],
        places: Places,
        compute: Callable[[Way], list[Tensor]],
    ) -> None:
        self.case = case
        self.forms = [(list(each.shape), each.dtype) for each in whole]
        self._places, self._compute = places, compute
        started = time.process_time()
        self.outputs = compute(Way())
        # A slow one is a long reduction, which PyTorch adds up well and which hides little.
        self._is_slow = time.process_time() - started > _SLOW_SECONDS
        self.exact = self.outputs if self._is_slow else compute(Way(wide=True))

    def mismatch(self, got: list[Tensor], tf32: bool, floor: float = 0.0) -> Mismatch | None:
        if (found := super().mismatch(got, tf32, floor)) is None:
            return None
        at = found.output or 0
        index = np.unravel_index(self._places[at][found.index[0]], self.forms[at][0])
        return replace(found, index=tuple(map(int, index)), is_sample=True)

    def differs_from(self, other: "_Sampled") -> bool:
        """Whether the results differ at a place that both samples have."""
        for at, (ours, theirs) in enumerate(zip(self._places, other._places, strict=True)):
            _, here, there = np.intersect1d(ours, theirs, return_indices=True)
            exact, own = self.exact[at][here], self.outputs[at][here]
            if tolerance.mismatch(other.outputs[at][there], exact, [own]):
                return True
        return False

    def _under(self, mode: Callable[[], DispatchMode]) -> list[Tensor]:
        return self._compute(Way(mode=mode))

    def _sensitivities(self, tf32: bool) -> list[Tensor]:
        """A small sample may miss the reference's larger errors, so the jitter is generous."""
        epsilons = (torch.finfo(x.dtype).eps for x in self.outputs if x.is_floating_point())
        jitter = max(32 * torch.finfo(torch.float32).eps, tf32 * _TF32_ROUNDING, *epsilons)
        ways = [Way(wide=True, jitter=jitter)] * (1 if self._is_slow else JITTERS)
        return largest_changes(self.exact, map(self._compute, ways))


def _places(
    outputs: list[Tensor], sample: _Sample, hint: Mismatch | None
) -> Iterator[NDArray[np.int64]]:
    length, random_runs = sample.length, sample.random
    source = random.SystemRandom()
    for at, output in enumerate(outputs):
        last = max(output.numel() - length, 0)
        starts = [last, *[0] * bool(random_runs)]
        starts += [source.randint(0, last) for _ in range(random_runs)]
        if hint and at == (hint.output or 0) and len(hint.index) == output.dim():
            place = np.ravel_multi_index(hint.index, output.shape, mode="clip") if hint.index else 0
            starts.append(min(int(place), last))
        runs = ranges.union(np.array(starts)[:, None] + [0, min(length, output.numel())])
        yield np.concatenate([np.arange(*run) for run in runs])


def _has_unwritten(sample: Tensor) -> bool:
    return sample.is_floating_point() and bool(
        (sample.view(torch.uint8).view(-1, sample.itemsize) == 0xFF).all(1).any()
    )
