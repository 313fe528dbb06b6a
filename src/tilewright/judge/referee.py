"""The referee: takes one submission through the gates. It never runs the candidate's code."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from tilewright.errors import UsageError
from tilewright.judge import problems, speed
from tilewright.judge.accuracy import CHEATING, AccuracyGate
from tilewright.judge.candidate.emulated import EmulatedCandidate
from tilewright.judge.candidate.timed import TimedCandidate
from tilewright.judge.problems.cases import Case, Rejects
from tilewright.judge.problems.kernelbench import TooLarge
from tilewright.judge.process import CandidateProcess, ProcessStopped
from tilewright.judge.reference import Expected, ReferenceModel, copies
from tilewright.judge.submission import Submission
from tilewright.judge.verdict import Reason, Speed, Verdict, in_order

_REFUSALS = ("compiles", "runs")
"""A candidate refuses its inputs if it raises, or does not compile."""
_MISTAKES = (*_REFUSALS, "no-findings", "writes-every-output", "matches-reference", "checkable")
"""If no other rule is broken, the verdict waits for the compilers. A cheat is rejected at once."""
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
            emulated.close()
            referee.measure(timed)
        except ProcessStopped as stop:
            referee.reasons.append(replace(stop.reason, case=referee.case_name))
        return referee.verdict()


class _Referee:
    def __init__(
        self, submission: Submission, process: CandidateProcess, progress: Callable[[str], None]
    ):
        self._submission, self._options, self._progress = submission, submission.options, progress
        self._problem = problems.load(submission.problem, submission.options)
        self._reference = ReferenceModel(self._problem)
        self._accuracy = AccuracyGate(self._reference, process)
        self._is_operator = submission.problem.text is None
        self._notes: list[Reason] = []
        self._passed = self._tests = 0
        self._proof: str | None = None
        self._assumptions: list[str] = []
        self._speed: Speed | str = "the candidate was not accepted"
        self.reasons: list[Reason] = []
        self.case_name: str | None = None

    def check(self) -> None:
        """Run every gate that needs no GPU."""
        try:
            first, *rest = self._problem.cases()
        except TooLarge:
            return self._unchecked("the problem cannot be shrunk enough; raise --max-elements")
        required = [case for case in rest if case.rejects is not Rejects.NEVER]
        self._tests = 1 + len(required)
        if (expected := self._first(first)) is None:
            return None
        if self._test(first, expected):
            for case in required:
                if case.setup != first.setup and expected:
                    self._repeat(first, expected)
                    expected = None
                self._test(case)
            self._prove(first)
        if all(reason.rule in _MISTAKES for reason in self.reasons):
            self._progress("compiling")
            self.case_name = None
            self.reasons += self._accuracy.ask("settle")[0]
        if self._problem.shrunk or (self._is_operator and not self.reasons):
            self._dry_run()
        if not self.reasons and not self._accuracy.varies:
            self._unchecked("the reference's result never changes, so a constant passes")
        if not self.reasons:
            self._test_for_notes([case for case in rest if case.rejects is Rejects.NEVER])
        return None

    def measure(self, process: CandidateProcess) -> None:
        if self.reasons:
            return
        if not self._options.speed:
            self._speed = "it was not asked for"
        elif not torch.cuda.is_available():
            self._speed = "there is no GPU"
        else:
            self._begin("timed calls on the GPU")
            reference = ReferenceModel(self._problem, "cuda", self._reference.train)
            reasons, self._speed = speed.measure(reference, process, self._accuracy.tf32)
            self.reasons += [replace(reason, case=self.case_name) for reason in reasons]

    def verdict(self) -> Verdict:
        rejected = any(reason.rule != "checkable" for reason in self.reasons)
        reasons = in_order(self.reasons)
        reported = {(each.rule, each.line) for each in reasons}
        warnings = [it for it in self._accuracy.warnings if (it.rule, it.line) not in reported]
        return Verdict(
            problem=self._submission.problem.name,
            candidate=self._submission.candidate.name,
            verdict="rejected" if rejected else "unchecked" if reasons else "accepted",
            reasons=reasons,
            notes=in_order(self._notes + warnings),
            tests_passed=self._passed,
            tests=self._tests,
            tf32=self._accuracy.tf32,
            proof=self._proof,
            assumptions=self._assumptions,
            shrunk=self._problem.shrunk,
            speed=self._speed if isinstance(self._speed, Speed) else None,
            speed_not_measured=self._speed if isinstance(self._speed, str) else None,
        )

    def _first(self, case: Case) -> Expected | None:
        """Run the reference on the first case, in `eval()` mode if training makes it random."""
        try:
            if self._reference.is_random(case):
                self._reference.train = False
                if self._reference.is_random(case):
                    self._unchecked("the reference is random, so results cannot be compared")
                    return None
                self._note("the reference is random when it trains, so both ran in `eval()` mode")
            return self._reference.expect(case)
        except Exception as error:
            failure = f"the reference of {self._submission.problem.name} raises {error!r}"
            if not self._problem.shrunk:
                raise UsageError(failure) from None
            self._unchecked(f"at the shrunk sizes {failure}")
            return None

    def _test(self, case: Case, expected: Expected | None = None, config: int = 0) -> bool:
        self._begin(case.name)
        counted = case.rejects is not Rejects.NEVER
        try:
            expected = expected or self._reference.expect(case)
        except Exception:  # The reference refuses these inputs, so the case is dropped.
            self._tests -= counted
            return True
        found = self._accuracy.test(case, expected, config)
        if case.rule and self.reasons:  # A known fault must not be blamed on this case's rule.
            return not found
        for reason in found:
            is_note = reason.rule not in CHEATING and (
                not counted or (case.rejects is Rejects.UNLESS_REFUSED and reason.rule in _REFUSALS)
            )
            if case.rule and reason.rule not in (*CHEATING, "checkable"):
                reason = replace(reason, rule=case.rule, help=None)
            (self._notes if is_note else self.reasons).append(reason)
        self._passed += counted and not found
        return not found

    def _repeat(self, first: Case, expected: Expected) -> None:
        """Test each autotuning config, and catch a candidate that only computes its first calls."""
        tensors = (it for it in (*expected.inputs, *expected.outputs) if torch.is_tensor(it))
        is_quick = all(tensor.numel() <= _QUICK_ELEMENTS for tensor in tensors)
        configs = self._accuracy.configs
        deadline = time.monotonic() + _ROW_SECONDS
        for call in range(1, max(configs, _CALLS_IN_A_ROW)):
            if self.reasons or not (call < configs or is_quick or time.monotonic() < deadline):
                return
            name = f"autotuning config {call + 1}" if call < configs else "many calls in a row"
            self._tests += 1
            self._test(first.variant(name, values="signed"), config=call if call < configs else 0)

    def _prove(self, first: Case) -> None:
        if self.reasons:
            return
        self._begin("proving")
        inputs = self._reference.inputs(first)
        self.reasons += self._accuracy.build()
        reasons, answer = self._accuracy.ask("prove", inputs)
        self._proof, self._assumptions = answer["proof"], answer.get("assumptions", [])
        any_shape = self._is_operator or self._options.general
        (self.reasons if any_shape else self._notes).extend(reasons)
        if answer["proof"] == "unknown":
            self._note(f"the prover neither proves nor refutes it: {answer['why']}", "not-refuted")

    def _dry_run(self) -> None:
        """Have the prover decide the launches at the real sizes.

        A candidate may rely on those sizes, so a fault at only the shrunk ones is not a rejection.
        """
        if not all(map(_may_be_due_to_shrinking, self.reasons)):
            return
        self._begin("the real sizes, decided without running")
        full = self._problem.full
        spec = self._reference.spec_for(full)
        with torch.device("meta"):
            inputs = self._problem.inputs(full)
        found, answer = self._accuracy.dry_run(spec, copies(inputs, "meta"))
        inconclusive = ("checkable", "within-limits", *(["runs"] if answer["read_values"] else []))
        found = [replace(it, case=self.case_name) for it in found]
        self._notes += [it for it in found if it.rule in inconclusive]
        if self.reasons and not found and not self._options.general and not self._passed:
            self._notes, self.reasons = self._notes + in_order(self.reasons), []
            self._unchecked(
                "it fails at the shrunk sizes, but no fault was found in its launches at the real"
                " ones; take the sizes from the inputs, or raise --max-elements"
            )
        self.reasons += [it for it in found if it.rule not in inconclusive]

    def _test_for_notes(self, cases: list[Case]) -> None:
        self._accuracy.ask("stop_compiling")
        try:
            for case in cases:
                self._test(case)
        except ProcessStopped as stop:
            self._notes.append(replace(stop.reason, case=self.case_name))

    def _begin(self, case_name: str) -> None:
        self._progress(case_name)
        self.case_name = case_name

    def _unchecked(self, message: str) -> None:
        self.reasons.append(Reason(rule="checkable", message=message))

    def _note(self, message: str, rule: str = "checkable") -> None:
        self._notes.append(Reason(rule=rule, message=message))


def _may_be_due_to_shrinking(reason: Reason) -> bool:
    return reason.rule in _REFUSALS or reason.kind in ("out-of-bounds", "race")
