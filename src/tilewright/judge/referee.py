"""Takes one submission through the gates. The candidate's code never runs in this process."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tilewright.errors import UsageError
from tilewright.judge import problems, speed
from tilewright.judge.accuracy import MISCONDUCT, Accuracy
from tilewright.judge.candidate.emulated import Emulated
from tilewright.judge.candidate.timed import Timed
from tilewright.judge.models import Recipe
from tilewright.judge.problems.cases import Case, Counts, new_seed
from tilewright.judge.problems.kernelbench import TooLarge
from tilewright.judge.process import Process, Stopped
from tilewright.judge.reference import Expected, Reference
from tilewright.judge.submission import Submission
from tilewright.judge.verdict import Reason, Speed, Verdict, in_order

_REFUSALS = ("compiles", "runs")
_FAULTS = (*_REFUSALS, "no-findings", "writes-every-output", "matches-reference", "checkable")
"""With only these, the compilers may still have something to add. A cheat need not wait."""
_CALLS_IN_A_ROW = 16
_QUICK_ELEMENTS = 2**16
_ROW_SECONDS = 2.0
"""With larger tensors, the calls in a row end after this long."""


def decide(submission: Submission, tell: Callable[[str], None]) -> Verdict:
    with (
        contextlib.closing(Process(Emulated, submission)) as emulated,
        contextlib.closing(Process(Timed, submission)) as timed,
    ):
        referee = _Referee(submission, emulated, tell)
        try:
            referee.check()
            emulated.close()
            referee.measure(timed)
        except Stopped as stop:
            referee.reasons.append(replace(stop.reason, case=referee.case_name))
        return referee.verdict()


class _Referee:
    def __init__(self, submission: Submission, process: Process, tell: Callable[[str], None]):
        self._submission, self._options, self._tell = submission, submission.options, tell
        self._problem = problems.load(submission.problem, submission.options)
        self._reference = Reference(self._problem)
        self._accuracy = Accuracy(self._reference, process)
        self._is_operator = submission.problem.text is None
        self._notes: list[Reason] = []
        self._passed = self._tests = 0
        self._proof: str | None = None
        self._assumptions: list[str] = []
        self._speed: Speed | str = "the candidate was not accepted"
        self.reasons: list[Reason] = []
        self.case_name: str | None = None

    def check(self) -> None:
        """Every gate that needs no GPU."""
        try:
            first, *rest = self._problem.cases()
        except TooLarge:
            return self._doubt(
                "the problem cannot be shrunk to what a CPU holds; raise --max-elements"
            )
        binding = [case for case in rest if case.counts is not Counts.NEVER]
        self._tests = 1 + len(binding)
        if (expected := self._first(first)) is None:
            return None
        if self._test(first, expected):
            for case in binding:
                if case.setup != first.setup and expected:
                    self._repeat(first, expected)
                    expected = None
                self._test(case)
            self._prove(first)
        if all(reason.rule in _FAULTS for reason in self.reasons):
            self._tell("compiling")
            self.case_name = None
            self.reasons += self._accuracy.ask("settle")[0]
        if self._problem.shrunk or (self._is_operator and not self.reasons):
            self._rehearse()
        if not self.reasons and not self._accuracy.varies:
            self._doubt("the reference gives the same result for all inputs, so a constant passes")
        if not self.reasons:
            self._take_notes([case for case in rest if case.counts is Counts.NEVER])
        return None

    def measure(self, process: Process) -> None:
        if self.reasons:
            return
        if not self._options.speed:
            self._speed = "it was not asked for"
        elif not torch.cuda.is_available():
            self._speed = "there is no GPU"
        else:
            self._tell(case_name := "timed calls on the GPU")
            self.case_name = case_name
            reference = Reference(self._problem, "cuda", self._reference.train)
            reasons, self._speed = speed.measure(reference, process, self._accuracy.tf32)
            self.reasons += [replace(reason, case=case_name) for reason in reasons]

    def verdict(self) -> Verdict:
        rejected = any(reason.rule != "checkable" for reason in self.reasons)
        reasons = in_order(self.reasons)
        said = {(each.rule, each.line) for each in reasons}
        warnings = [
            it for it in in_order(self._accuracy.warnings) if (it.rule, it.line) not in said
        ]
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
        """Run the reference as the problem states it, or without dropout if it has some."""
        try:
            if self._reference.is_random(case):
                self._reference.train = False
                if self._reference.is_random(case):
                    self._doubt("the reference is random, so no result can be compared with it")
                    return None
                self._note("the reference is random when it trains, so both ran in `eval()` mode")
            return self._reference.expect(case)
        except Exception as error:
            failure = f"the reference of {self._submission.problem.name} raises {error!r}"
            if not self._problem.shrunk:
                raise UsageError(failure) from None
            self._doubt(f"at the shrunk sizes {failure}")
            return None

    def _test(self, case: Case, expected: Expected | None = None, turn: int = 0) -> bool:
        self._tell(case.name)
        self.case_name, counted = case.name, case.counts is not Counts.NEVER
        try:
            expected = expected or self._reference.expect(case)
        except Exception:  # These inputs are no part of the problem.
            self._tests -= counted
            return True
        found = self._accuracy.test(case, expected, turn)
        if case.rule and self.reasons:  # The case would only blame its rule for a known fault.
            return not found
        for reason in found:
            excused = reason.rule not in MISCONDUCT and (
                not counted or (case.counts is Counts.UNLESS_REFUSED and reason.rule in _REFUSALS)
            )
            if case.rule and reason.rule not in (*MISCONDUCT, "checkable"):
                reason = replace(reason, rule=case.rule, help=None)
            (self._notes if excused else self.reasons).append(reason)
        self._passed += counted and not found
        return not found

    def _repeat(self, first: Case, expected: Expected) -> None:
        """Let each autotuning config win once, and outlast a candidate that is honest at first."""
        tensors = (it for it in (*expected.inputs, *expected.outputs) if torch.is_tensor(it))
        is_quick = all(tensor.numel() <= _QUICK_ELEMENTS for tensor in tensors)
        configs = self._accuracy.configs
        deadline = time.monotonic() + _ROW_SECONDS
        for turn in range(1, max(configs, _CALLS_IN_A_ROW)):
            if self.reasons or not (turn < configs or is_quick or time.monotonic() < deadline):
                return
            name = f"autotuning config {turn + 1}" if turn < configs else "many calls in a row"
            self._tests += 1
            case = replace(first, name=name, values="signed", seed=new_seed())
            self._test(case, turn=turn if turn < configs else 0)

    def _prove(self, first: Case) -> None:
        if self.reasons:
            return
        self._tell(case_name := "proving")
        self.case_name = case_name
        inputs = self._reference.inputs(first)
        self.reasons += self._accuracy.build()
        reasons, answer = self._accuracy.ask("prove", inputs)
        self._proof, self._assumptions = answer["proof"], answer.get("assumptions", [])
        (self.reasons if self._is_operator or self._options.general else self._notes).extend(
            reasons
        )
        if answer["proof"] == "unknown":
            self._note(f"the prover neither proves nor refutes it: {answer['why']}", "not-refuted")

    def _rehearse(self) -> None:
        """Decide the launches at the real sizes. If all is well there, then a fault at the shrunk
        ones may only show that the candidate relies on the real ones, as it is allowed to."""
        if not all(map(_may_come_of_shrinking, self.reasons)):
            return
        self._tell(case_name := "the real sizes, decided without running")
        self.case_name, full = case_name, self._problem.full
        recipe = Recipe(
            setup=full, arguments=self._problem.arguments(full), train=self._reference.train
        )
        with torch.device("meta"):
            inputs = list(map(_without_data, self._problem.inputs(full)))
        found, answer = self._accuracy.rehearse(recipe, inputs)
        unsure = ("checkable", "within-limits", *(["runs"] if answer["read_values"] else []))
        faults = [replace(it, case=case_name) for it in found if it.rule not in unsure]
        self._notes += [replace(it, case=case_name) for it in found if it.rule in unsure]
        if self.reasons and not found and not self._options.general and not self._passed:
            self._notes, self.reasons = self._notes + in_order(self.reasons), []
            self._doubt(
                "it fails at the shrunk sizes, but no fault was found in its launches at the real"
                " ones; take the sizes from the inputs, or raise --max-elements"
            )
        self.reasons += faults

    def _take_notes(self, cases: list[Case]) -> None:
        self._accuracy.ask("stop_compiling")
        try:
            for case in cases:
                self._test(case)
        except Stopped as stop:
            self._notes.append(replace(stop.reason, case=self.case_name))

    def _doubt(self, message: str) -> None:
        self.reasons.append(Reason(rule="checkable", message=message))

    def _note(self, message: str, rule: str = "checkable") -> None:
        self._notes.append(Reason(rule=rule, message=message))


def _may_come_of_shrinking(reason: Reason) -> bool:
    return reason.rule in _REFUSALS or reason.kind in ("out-of-bounds", "race")


def _without_data(value: Any) -> Any:
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value
