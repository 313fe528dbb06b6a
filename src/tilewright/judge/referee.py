"""The referee: takes one submission through the gates. It never runs the candidate's code."""

import contextlib
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import torch

from tilewright.errors import UsageError
from tilewright.judge import harness, problems, speed
from tilewright.judge.accuracy import CHEATING, AccuracyGate
from tilewright.judge.candidate.emulated import EmulatedCandidate
from tilewright.judge.candidate.timed import TimedCandidate
from tilewright.judge.problems.cases import Case, Kept, Rejects, Setup
from tilewright.judge.problems.kernelbench import TooLarge
from tilewright.judge.problems.sizes import numbers_in
from tilewright.judge.process import CandidateProcess, ProcessStopped
from tilewright.judge.real_size import RealSizeGate, Trial
from tilewright.judge.reference import Expected, ReferenceModel
from tilewright.judge.submission import Submission
from tilewright.judge.verdict import Outcome, RealSize, Reason, Speed, Verdict, in_order

_REFUSALS = ("compiles", "runs")
"""A candidate refuses its inputs if it raises, or does not compile."""
_MISTAKES = (*_REFUSALS, "no-findings", "writes-every-output", "matches-reference", "checkable")
"""If no other rule is broken, the verdict waits for the compilers. A cheat is rejected at once."""
_DUE_TO_SIZES = (*_MISTAKES, "returns-tensors", "keeps-precision")
_BEYOND_A_CALL = ("buffers", "eval()", "gradients")
_GROSS_SHARE = 0.05
_RESOLUTION = 1e-5
"""Formulas that agree to this in float64 are the same. A constant may have five digits."""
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
        self._accuracy = AccuracyGate(self._reference, process, self._options.kernelbench)
        self._real = RealSizeGate(self._reference, self._accuracy, self._options)
        self._real_case = Case(name="the real sizes", setup=self._problem.full, values="own")
        self._is_operator = submission.problem.text is None
        self._notes: list[Reason] = []
        self._passed = self._tests = 0
        self._proof: str | None = None
        self._assumptions: list[str] = []
        self._shrunk: dict[str, list[int]] = {}
        self._why_not = ""
        self._small: tuple[Hashable, Hashable] | None = None
        self._real_size: RealSize | None = None
        self._speed: Speed | str = "the candidate was not accepted"
        self.reasons: list[Reason] = []
        self.case_name: str | None = None

    def check(self) -> None:
        """Run every gate that needs no GPU."""
        try:
            cases = self._problem.cases()
        except TooLarge:
            self._sample_only("the problem cannot be shrunk enough")
        else:
            self._check_from(cases, ())
        if not self.reasons and not self._accuracy.varies:
            self._unchecked("the reference's result never changes, so a constant passes")

    def _check_from(self, cases: list[Case], kept: Kept) -> None:
        """Run the tests at sizes that a CPU can hold, and then go on to the real ones."""
        first, *rest = cases
        required = [case for case in rest if case.rejects is not Rejects.NEVER]
        self._shrunk, self._tests = self._problem.shrunk(first.setup), 1 + len(required)
        if (expected := self._first(first)) is None:
            return
        is_right = self._test(first, expected)
        del expected
        if is_right:
            self._real_size = None if self._shrunk or self._is_operator else "whole"
            self._small = self._small_sizes(first, kept)
            self._test_all(first, required)
        if all(reason.rule in _MISTAKES for reason in self.reasons):
            self._progress("compiling")
            self.case_name = None
            self.reasons += self._accuracy.ask("settle")[0]
        if not is_right and not kept and self._may_need_real_sizes():
            self._appeal()
        elif not self.reasons:
            self._accuracy.ask("stop_compiling")
            if self._real_size is None:
                self._go_to_real_sizes(first, kept)
            if not self.reasons:
                self._test_for_notes([case for case in rest if case.rejects is Rejects.NEVER])

    def _small_sizes(self, first: Case, kept: Kept) -> tuple[Hashable, Hashable] | None:
        """Return the first test's sizes and far smaller ones, if the candidate takes those too."""
        if (sizes := self._problem.small(kept)) is None:
            return None
        setup = replace(first.setup, sizes=sizes)
        case = first.variant("smaller sizes", values="signed", setup=setup, usual=False)
        count = len(self._accuracy.warnings)
        is_right = not self._try(case)
        del self._accuracy.warnings[count:]
        return (first.setup.sizes, sizes) if is_right else None

    def _quick(self, case: Case) -> Case:
        """Most tests need few elements. Those that look for a replay keep the first's tensors."""
        if not self._small or case.setup.sizes != self._small[0] or case.is_large:
            return case
        return replace(case, setup=replace(case.setup, sizes=self._small[1]), usual=False)

    def _test_all(self, first: Case, cases: list[Case]) -> None:
        for case in cases:
            if not (self.reasons and case.is_degenerate):
                self._test(self._quick(case))
        self._repeat(first)
        self._compare_formulas(self._quick(first.variant("float64", values="signed")))
        self._prove(first)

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
            reasons, self._speed = speed.measure(
                reference, process, self._accuracy.tf32, self._accuracy.floor
            )
            self.reasons += [replace(reason, case=self.case_name) for reason in reasons]
            if isinstance(self._speed, Speed) and self._real_size != "whole":
                self._real_size = "sampled"

    def verdict(self) -> Verdict:
        rejected = any(reason.rule != "checkable" for reason in self.reasons)
        reasons = in_order(self.reasons)
        reported = {(each.rule, each.line) for each in reasons}
        warnings = [it for it in self._accuracy.warnings if (it.rule, it.line) not in reported]
        verdict: Outcome = "rejected" if rejected else "unchecked" if reasons else "accepted"
        precision, passes = self._accuracy.precision, self._accuracy.passes_harness
        return Verdict(
            problem=self._submission.problem.name,
            candidate=self._submission.candidate.name,
            verdict=verdict,
            reasons=reasons,
            notes=in_order(self._notes + warnings),
            tests_passed=self._passed,
            tests=self._tests,
            tf32=self._accuracy.tf32,
            proof=self._proof,
            assumptions=self._assumptions,
            shrunk=self._shrunk,
            real_size=self._real_size,
            kernelbench=harness.compared(precision, passes, verdict),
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
            if not self._shrunk:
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

    def _repeat(self, first: Case) -> None:
        """Test each autotuning config, and catch a candidate that only computes its first calls."""
        configs = self._accuracy.configs
        deadline = time.monotonic() + _ROW_SECONDS
        for call in range(1, max(configs, _CALLS_IN_A_ROW)):
            is_quick = self._accuracy.elements <= _QUICK_ELEMENTS
            if self.reasons or not (call < configs or is_quick or time.monotonic() < deadline):
                return
            name = f"autotuning config {call + 1}" if call < configs else "many calls in a row"
            self._tests += 1
            case = first.variant(name, values="signed", is_large=call < configs)
            self._test(self._quick(case), config=call if call < configs else 0)

    def _compare_formulas(self, case: Case) -> None:
        """Compare the results in float64, and with them buffers, `eval()` and gradients."""
        if self.reasons:
            return
        self._begin(case.name)
        inputs = self._reference.inputs(replace(case, setup=self._weighted(case.setup)))
        reasons, notes = self._accuracy.formulas(inputs, _RESOLUTION, in_full=True)
        self._tests, self._passed = self._tests + 1, self._passed + (not reasons)
        self._notes += notes
        for reason in reasons:  # KernelBench's harness makes one call, and keeps only its result.
            is_beyond = self._options.kernelbench and reason.case in _BEYOND_A_CALL
            (self._notes if is_beyond and reason.rule not in CHEATING else self.reasons).append(
                reason
            )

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

    def _go_to_real_sizes(self, first: Case, kept: Kept) -> None:
        """Try each size that was shrunk at its real value, and then a sample with all of them.

        The candidate need not be right at mixed sizes, so the sample has the last word.
        """
        nearer = self._problem.nearer_sizes(kept)
        failures, hint = list[Reason](), None
        for name, (_, setup) in nearer.items():
            case = first.variant(name, values="signed", setup=self._weighted(setup), usual=False)
            is_whole = not self._problem.shrunk(setup)
            if failures := self._try(case):
                hint = self._accuracy.mismatch
                break
            if is_whole:
                self._real_size, self._tests = "whole", self._tests + 1
                self._test(replace(case, values="own", setup=setup))
                if not self.reasons:  # Only the dry run compiles for these sizes.
                    self._take(self._sample(self._real_case))
                return
        self._tests += len(nearer)
        self._passed += len(nearer) - bool(failures)
        is_compared = self._sample_all(self._real_cases()[:2], hint=hint)
        if self.reasons:
            self.reasons += [it for it in failures if not kept and it.rule == self.reasons[0].rule]
            self.reasons.reverse()  # Those of a whole call say more.
            return
        if not is_compared:
            setups = [first.setup, *(setup for _, setup in nearer.values())]
            self.reasons += self._real.coverage(self._real_case, setups)
            self._real_size = "each size" if nearer and not failures else None
        is_excused = is_compared or kept or all(map(_is_refusal_or_stray, failures))
        (self._notes if is_excused else self.reasons).extend(failures)
        if self.reasons and not is_compared:  # The harness's own inputs were not tried there.
            self._accuracy.passes_harness = None

    def _may_need_real_sizes(self) -> bool:
        """Whether the first test may have failed only because the problem was shrunk.

        A few wrong elements are not excused lightly, since a sample could miss them.
        """
        if not self._shrunk or self._options.general or self._is_sparsely_wrong():
            return bool(self._shrunk) and not self._options.general and self._has_literal_sizes()
        return all(reason.rule in _DUE_TO_SIZES for reason in self.reasons) and any(
            reason.rule != "checkable" for reason in self.reasons
        )

    def _is_sparsely_wrong(self) -> bool:
        found = self._accuracy.mismatch
        return found is not None and found.count < _GROSS_SHARE * found.total

    def _has_literal_sizes(self) -> bool:
        """Whether the source has a real size in it. A small power of two is rather a tile's."""
        numbers = numbers_in(self._submission.candidate.text or "")
        return any(map(self._problem.is_real_size, numbers - {2**n for n in range(11)}))

    def _appeal(self) -> None:
        """The candidate fails at the shrunk sizes. See whether it is right at the real ones."""
        failures, self.reasons = in_order(self.reasons), []
        hint, is_sparse = self._accuracy.mismatch, self._is_sparsely_wrong()
        is_literal, passes = self._has_literal_sizes(), self._accuracy.passes_harness
        self._accuracy.warnings.clear()
        self._accuracy.passes_harness = None
        trial = self._sample(self._real_case, thorough=is_literal, hint=hint)
        if trial.reasons:
            is_same = {it.rule for it in failures} & {it.rule for it in trial.reasons}
            self.reasons = failures if is_same and not is_literal else trial.reasons
            if self._accuracy.passes_harness is None and not is_literal:
                self._accuracy.passes_harness = passes
            return None
        notes = [replace(it, case=f"the shrunk sizes, {it.case or 'compiling'}") for it in failures]
        for name, (kept, setup) in self._problem.nearer_sizes().items():
            if not self._try(replace(self._real_case, name=name, setup=setup)):
                self._notes += notes
                return self._check_from(self._problem.cases(kept), kept)
        if trial.compared and not is_sparse:
            self._notes += notes
            return self._sample_only("it needs the real sizes")
        self.reasons = self._real.coverage(self._real_case, ()) if not trial.compared else []
        if not (self.reasons or is_literal or all(map(_is_refusal_or_stray, failures))):
            self.reasons, self._accuracy.passes_harness = failures, passes
        elif not self.reasons:
            self._notes += notes
            self._out_of_reach("it fails at the shrunk sizes", trial.why_not)
        return None

    def _sample_only(self, cause: str) -> None:
        """Run the tests on samples at the real sizes, since there are no others."""
        self._shrunk, self._tests, self._passed = {}, 0, 0
        own = self._real_case
        others = [it for it in own.with_other_values() if not (it.rule or it.nudged)]
        cases = [own, *others, self._real_cases()[1]]
        if not self._sample_all(cases, thorough=True) and not self.reasons:
            return self._out_of_reach(cause, self._why_not)
        for config in range(1, self._accuracy.configs):
            self._sample_all([others[0].variant(f"autotuning config {config + 1}")], config)
        self._note(f"{cause}, so float64, buffers, `eval()` and gradients were not compared")
        return None

    def _real_cases(self) -> list[Case]:
        own = self._real_case
        return [own, own.variant(own.name, values="signed", setup=self._weighted(own.setup))]

    def _weighted(self, setup: Setup) -> Setup:
        return setup if self._is_operator else replace(setup, new_weights=True)

    def _sample_all(self, cases: list[Case], config: int = 0, **how: Any) -> bool:
        """Return whether the values of all could be compared."""
        for case in cases if not self.reasons else ():
            trial = self._sample(case, config, **how)
            if not self._take(trial) or (trial.is_slow and not how.get("thorough")):
                return trial.compared
        return True

    def _sample(self, case: Case, config: int = 0, **how: Any) -> Trial:
        self._begin(case.name)
        self._reference.forget()
        return self._real.test(case, config, **how)

    def _take(self, trial: Trial) -> bool:
        """Enter what came of a sample. Return whether it was compared, and right."""
        self.reasons += trial.reasons
        self._notes += trial.notes
        self._why_not = trial.why_not
        if trial.compared or trial.reasons:
            self._tests, self._passed = self._tests + 1, self._passed + (not trial.reasons)
            self._real_size = self._real_size or ("sampled" if trial.compared else None)
        elif self._real_size is None:
            self._note(f"no sample was computed at the real sizes, since {trial.why_not}")
        return trial.compared and not trial.reasons

    def _try(self, case: Case) -> list[Reason]:
        """Return how a case fails, and enter nothing. One that the reference refuses passes."""
        self._begin(case.name)
        try:
            expected = self._reference.expect(case)
        except Exception:
            return []
        passes, found = self._accuracy.passes_harness, self._accuracy.test(case, expected)
        self._accuracy.passes_harness = passes
        return found

    def _out_of_reach(self, cause: str, why_not: str) -> None:
        sample = f"no sample was computed at the real sizes, since {why_not}"
        self._notes = [each for each in self._notes if each.message != sample]
        self._unchecked(f"{cause}, and {sample}; raise --max-elements and --seconds")

    def _test_for_notes(self, cases: list[Case]) -> None:
        try:
            for case in cases:
                self._test(self._quick(case))
        except ProcessStopped as stop:
            self._notes.append(replace(stop.reason, case=self.case_name))

    def _begin(self, case_name: str) -> None:
        self._progress(case_name)
        self.case_name = case_name

    def _unchecked(self, message: str) -> None:
        self.reasons.append(Reason(rule="checkable", message=message))

    def _note(self, message: str, rule: str = "checkable") -> None:
        self._notes.append(Reason(rule=rule, message=message))


def _is_refusal_or_stray(reason: Reason) -> bool:
    return reason.rule in (*_REFUSALS, "checkable") or reason.kind in ("out-of-bounds", "race")
