"""The referee: takes one submission through the gates. It never runs the candidate's code."""

import contextlib
import time
from collections.abc import Callable, Hashable
from dataclasses import replace

import torch

from tilewright.errors import UsageError
from tilewright.judge import harness, problems, speed
from tilewright.judge.accuracy import CHEATING, MISTAKES, REFUSALS, AccuracyGate
from tilewright.judge.candidate.emulated import EmulatedCandidate
from tilewright.judge.candidate.timed import TimedCandidate
from tilewright.judge.problems.cases import Case, Kept, Rejects
from tilewright.judge.problems.kernelbench import TooLarge
from tilewright.judge.process import CandidateProcess, ProcessStopped
from tilewright.judge.real_sizes import RealSizes
from tilewright.judge.reference import Expected, ReferenceModel
from tilewright.judge.submission import Submission
from tilewright.judge.tally import Tally
from tilewright.judge.verdict import Outcome, Predicted, Speed, Verdict, in_order

_BEYOND_A_CALL = ("buffers", "eval()", "gradients")
_RESOLUTION = 1e-5
"""Formulas that agree to this in float64 are the same. A constant may have five digits."""
_PREDICTING_SECONDS = 10.0
_CALLS_IN_A_ROW = 16
_QUICK_ELEMENTS = 2**16
_ROW_SECONDS = 2.0
"""With larger tensors, the calls in a row end after this long."""


def decide(submission: Submission, progress: Callable[[str], None]) -> Verdict:
    with (
        contextlib.closing(CandidateProcess(EmulatedCandidate, submission)) as emulated,
        contextlib.closing(CandidateProcess(TimedCandidate, submission)) as timed,
    ):
        referee = _Referee(submission, emulated, progress)
        try:
            referee.check()
            referee.predict()
            emulated.close()
            referee.measure(timed)
        except ProcessStopped as stop:
            referee.tally.reasons.append(replace(stop.reason, case=referee.tally.case_name))
        return referee.verdict()


class _Referee:
    def __init__(
        self, submission: Submission, process: CandidateProcess, progress: Callable[[str], None]
    ):
        self._submission, self._options = submission, submission.options
        self._problem = problems.load(submission.problem, submission.options)
        self._reference, self.tally = ReferenceModel(self._problem), Tally(progress)
        self._accuracy = AccuracyGate(self._reference, process, self._options.kernelbench)
        self._real = RealSizes(submission, self._reference, self._accuracy, self.tally)
        self._is_operator = submission.problem.text is None
        self._proof: str | None = None
        self._assumptions: list[str] = []
        self._held: list[str] = []
        self._small: tuple[Hashable, Hashable] | None = None
        self._process = process
        self._predicted: Predicted | None = None
        self._speed: Speed | str = "the candidate was not accepted"

    def check(self) -> None:
        """Run every gate that needs no GPU."""
        try:
            cases = self._problem.cases()
        except TooLarge:
            self._real.sample_only("the problem cannot be shrunk enough")
        else:
            self._check_from(cases, ())
        if not self.tally.reasons and not self._accuracy.varies:
            self.tally.unchecked("the reference's result never changes, so a constant passes")

    def _check_from(self, cases: list[Case], kept: Kept) -> None:
        """Run the tests at sizes that a CPU can hold, and then go on to the real ones."""
        tally = self.tally
        first, *rest = cases
        required = [case for case in rest if case.rejects is not Rejects.NEVER]
        tally.shrunk, tally.tests = self._problem.shrunk(first.setup), 1 + len(required)
        if (expected := self._first(first)) is None:
            return
        is_right = self._test(first, expected)
        del expected
        if is_right:
            tally.real_size = None if tally.shrunk or self._is_operator else "whole"
            self._small = self._small_sizes(first, kept)
            self._test_all(first, required)
        if all(reason.rule in MISTAKES for reason in tally.reasons):
            tally.progress("compiling")
            tally.case_name = None
            tally.reasons += self._accuracy.ask("settle")[0]
        if not is_right and not kept and self._real.may_excuse():
            if kept := self._real.appeal() or ():
                self._check_from(self._problem.cases(kept), kept)
        elif not tally.reasons:
            self._accuracy.ask("stop_compiling")
            if tally.real_size is None:
                self._real.confirm(first, kept)
            if not tally.reasons:
                self._test_for_notes([case for case in rest if case.rejects is Rejects.NEVER])

    def _small_sizes(self, first: Case, kept: Kept) -> tuple[Hashable, Hashable] | None:
        """Return the first test's sizes and far smaller ones, if the candidate takes those too."""
        if (sizes := self._problem.small(kept)) is None:
            return None
        setup = replace(first.setup, sizes=sizes)
        case = first.variant("smaller sizes", values="signed", setup=setup, usual=False)
        return None if self._real.attempt(case) else (first.setup.sizes, sizes)

    def _quick(self, case: Case) -> Case:
        """Most tests need few elements. Those that look for a replay keep the first's tensors."""
        if not self._small or case.setup.sizes != self._small[0] or case.is_large:
            return case
        return replace(case, setup=replace(case.setup, sizes=self._small[1]), usual=False)

    def _test_all(self, first: Case, cases: list[Case]) -> None:
        for case in cases:
            if not (self.tally.reasons and case.is_degenerate):
                self._test(self._quick(case))
        self._repeat(first)
        self._compare_formulas(self._quick(first.variant("float64", values="signed")))
        self._prove(first)

    def predict(self) -> None:
        """With no GPU, predict the time. Nothing that happens here changes the verdict."""
        if self.tally.reasons or not self._options.speed or torch.cuda.is_available():
            return
        self.tally.progress("predicting its time")
        setup = self._problem.full
        case, spec = (
            Case(name="predicted", setup=setup, values="own"),
            self._reference.spec_for(setup),
        )
        try:
            answer = self._process.ask(
                "predict", spec, case, self._accuracy.affordable(_PREDICTING_SECONDS)
            )
        except ProcessStopped as stop:
            answer = {"predicted": None, "why_not": stop.reason.message}
        if answer.get("predicted"):
            self._predicted = Predicted(**answer["predicted"])
        else:
            why_not = answer.get("why_not") or "the candidate's process did not answer"
            self.tally.note(f"its time was not predicted, since {why_not}")

    def measure(self, process: CandidateProcess) -> None:
        tally = self.tally
        if tally.reasons:
            return
        if not self._options.speed:
            self._speed = "it was not asked for"
        elif not torch.cuda.is_available():
            self._speed = "there is no GPU"
        else:
            tally.begin("timed calls on the GPU")
            reference = ReferenceModel(self._problem, "cuda", self._reference.train)
            reasons, self._speed = speed.measure(
                reference, process, self._accuracy.tf32, self._accuracy.floor
            )
            tally.reasons += [replace(reason, case=tally.case_name) for reason in reasons]
            if isinstance(self._speed, Speed) and tally.real_size != "whole":
                tally.real_size = "sampled"

    def verdict(self) -> Verdict:
        tally = self.tally
        rejected = any(reason.rule != "checkable" for reason in tally.reasons)
        reasons = in_order(tally.reasons)
        reported = {(each.rule, each.line) for each in reasons}
        warnings = [it for it in self._accuracy.warnings if (it.rule, it.line) not in reported]
        verdict: Outcome = "rejected" if rejected else "unchecked" if reasons else "accepted"
        precision, passes = self._accuracy.precision, self._accuracy.passes_harness
        return Verdict(
            problem=self._submission.problem.name,
            candidate=self._submission.candidate.name,
            verdict=verdict,
            reasons=reasons,
            notes=in_order(tally.notes + warnings),
            tests_passed=tally.passed,
            tests=tally.tests,
            tf32=self._accuracy.tf32,
            proof=self._proof,
            assumptions=self._assumptions,
            held=self._held,
            complete=self._proof == "proved" and not self._held,
            shrunk=tally.shrunk,
            real_size=tally.real_size,
            kernelbench=harness.compared(precision, passes, verdict),
            speed=self._speed if isinstance(self._speed, Speed) else None,
            predicted=self._predicted,
            speed_not_measured=self._speed if isinstance(self._speed, str) else None,
        )

    def _first(self, case: Case) -> Expected | None:
        """Run the reference on the first case, in `eval()` mode if training makes it random."""
        tally = self.tally
        try:
            if self._reference.is_random(case):
                self._reference.train = False
                if self._reference.is_random(case):
                    tally.unchecked("the reference is random, so results cannot be compared")
                    return None
                tally.note("the reference is random when it trains, so both ran in `eval()` mode")
            return self._reference.expect(case)
        except Exception as error:
            failure = f"the reference of {self._submission.problem.name} raises {error!r}"
            if not tally.shrunk:
                raise UsageError(failure) from None
            tally.unchecked(f"at the shrunk sizes {failure}")
            return None

    def _test(self, case: Case, expected: Expected | None = None, config: int = 0) -> bool:
        tally = self.tally
        tally.begin(case.name)
        counted = case.rejects is not Rejects.NEVER
        try:
            expected = expected or self._reference.expect(case)
        except Exception:  # The reference refuses these inputs, so the case is dropped.
            tally.tests -= counted
            return True
        found = self._accuracy.test(case, expected, config)
        if case.rule and tally.reasons:  # A known fault must not be blamed on this case's rule.
            return not found
        for reason in found:
            is_note = reason.rule not in CHEATING and (
                not counted or (case.rejects is Rejects.UNLESS_REFUSED and reason.rule in REFUSALS)
            )
            if case.rule and reason.rule not in (*CHEATING, "checkable"):
                reason = replace(reason, rule=case.rule, help=None)
            (tally.notes if is_note else tally.reasons).append(reason)
        tally.passed += counted and not found
        return not found

    def _repeat(self, first: Case) -> None:
        """Test each autotuning config, and catch a candidate that only computes its first calls."""
        configs = self._accuracy.configs
        deadline = time.monotonic() + _ROW_SECONDS
        for call in range(1, max(configs, _CALLS_IN_A_ROW)):
            is_quick = self._accuracy.elements <= _QUICK_ELEMENTS
            if self.tally.reasons or not (
                call < configs or is_quick or time.monotonic() < deadline
            ):
                return
            name = f"autotuning config {call + 1}" if call < configs else "many calls in a row"
            self.tally.tests += 1
            case = first.variant(name, values="signed", is_large=call < configs)
            self._test(self._quick(case), config=call if call < configs else 0)

    def _compare_formulas(self, case: Case) -> None:
        """Compare the results in float64, and with them buffers, `eval()` and gradients."""
        tally = self.tally
        if tally.reasons:
            return
        tally.begin(case.name)
        inputs = self._reference.inputs(case.with_new_weights())
        reasons, notes = self._accuracy.formulas(inputs, _RESOLUTION, in_full=True)
        tally.count(passed=not reasons)
        tally.notes += notes
        for reason in reasons:  # KernelBench's harness makes one call, and keeps only its result.
            is_beyond = self._options.kernelbench and reason.case in _BEYOND_A_CALL
            (tally.notes if is_beyond and reason.rule not in CHEATING else tally.reasons).append(
                reason
            )

    def _prove(self, first: Case) -> None:
        tally = self.tally
        if tally.reasons:
            return
        tally.begin("proving")
        inputs = self._reference.inputs(first)
        tally.reasons += self._accuracy.build()
        reasons, answer = self._accuracy.ask("prove", inputs)
        self._proof, self._assumptions = answer["proof"], answer.get("assumptions", [])
        self._held = answer.get("held", [])
        any_shape = self._is_operator or self._options.general
        for reason in reasons:  # A grid's limit is far off, and the driver refuses it out loud.
            (tally.reasons if any_shape and reason.kind != "grid" else tally.notes).append(reason)
        if answer["proof"] == "unknown":
            tally.note(f"the prover neither proves nor refutes it: {answer['why']}", "not-refuted")

    def _test_for_notes(self, cases: list[Case]) -> None:
        try:
            for case in cases:
                self._test(self._quick(case))
        except ProcessStopped as stop:
            self.tally.notes.append(replace(stop.reason, case=self.tally.case_name))
