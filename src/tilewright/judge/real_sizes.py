"""Decides what holds at a problem's real sizes, when its tests ran at smaller ones.

A candidate need be right only at the real sizes, so what it does there has the last word.
"""

from dataclasses import replace

from tilewright.judge.accuracy import MISTAKES, REFUSALS, AccuracyGate
from tilewright.judge.problems.cases import Case, Kept
from tilewright.judge.problems.sizes import numbers_in
from tilewright.judge.reference import ReferenceModel
from tilewright.judge.sampling import Sampler, Trial
from tilewright.judge.submission import Submission
from tilewright.judge.tally import Tally
from tilewright.judge.tolerance import Mismatch
from tilewright.judge.verdict import Reason, in_order

_DUE_TO_SIZES = (*MISTAKES, "returns-tensors", "keeps-precision")
_GROSS_SHARE = 0.05
"""A sample could miss a fault in a smaller share of the elements."""
_COMMON_NUMBERS = frozenset([*range(32), *(2**n for n in range(11))])
"""These are more likely a tile's size, or a constant of the formula."""
_RAISE_LIMITS = "; raise --max-elements and --seconds"


class RealSizes:
    def __init__(
        self,
        submission: Submission,
        reference: ReferenceModel,
        accuracy: AccuracyGate,
        tally: Tally,
    ) -> None:
        self._submission, self._problem, self._reference = submission, reference.problem, reference
        self._accuracy, self._tally = accuracy, tally
        self._sampler = Sampler(reference, accuracy, submission.options)
        self._own = Case(name="the real sizes", setup=self._problem.full, values="own")
        self._signed = self._own.variant(self._own.name, values="signed").with_new_weights()

    def attempt(self, case: Case) -> list[Reason]:
        """Return how a case fails, and enter nothing. One that the reference refuses passes."""
        self._tally.begin(case.name)
        try:
            expected = self._reference.expect(case)
        except Exception:
            return []
        accuracy, warnings = self._accuracy, len(self._accuracy.warnings)
        passes, found = accuracy.passes_harness, accuracy.test(case, expected)
        if self._problem.shrunk(case.setup):
            accuracy.passes_harness = passes
            del accuracy.warnings[warnings:]
        return found

    def confirm(self, first: Case, kept: Kept) -> None:
        """Try each size that was shrunk at its real value, and then a sample with all of them."""
        tally, nearer = self._tally, self._problem.nearer_sizes(kept)
        failures, hint = list[Reason](), None
        for name, (_, setup) in nearer.items():
            case = first.variant(name, values="signed", setup=setup, usual=False)
            if not self._problem.shrunk(setup):
                return self._confirm_whole(case)
            if failures := self.attempt(case.with_new_weights()):
                hint = self._accuracy.mismatch
                break
            tally.count(passed=True)
        smaller = [first.setup, *(setup for _, setup in nearer.values())]
        trial = self._enter(self._sample(self._own, hint=hint))
        if trial.is_right and not trial.is_slow:
            self._enter(self._sample(self._signed, hint=hint))
        if tally.reasons:  # A call that was run whole says more about the same fault.
            alike = [each for each in failures if each.rule == tally.reasons[0].rule]
            tally.reasons[:0] = () if kept or self._has_literal_sizes() else alike
        elif trial.compared:
            tally.notes += failures
            # The mean of a part of a random input is too near that of the whole to tell by.
            if not self._sampler.has_windows:
                self._enter(self._sampler.coverage(self._own, smaller, temporaries=False))
        else:
            self._enter(self._sampler.coverage(self._own, smaller))
            tally.real_size = "each size" if nearer else None
            if failures or tally.reasons:
                self._accuracy.passes_harness = None
                self._settle_unsampled(failures, trial.why_not)
            else:
                tally.note(_no_sample(trial.why_not))
        return None

    def may_excuse(self) -> bool:
        """Whether the first test may have failed only because the problem was shrunk."""
        rules = {reason.rule for reason in self._tally.reasons}
        is_open = bool(self._tally.shrunk) and not self._submission.options.general
        if not is_open or not rules <= {*_DUE_TO_SIZES} or rules <= {"checkable"}:
            return False
        return not self._is_sparse() or self._has_literal_sizes()

    def appeal(self) -> Kept | None:
        """See whether a candidate that fails at the shrunk sizes is right at the real ones.

        Return the sizes to keep real in a new round of tests, if there is to be one.
        """
        tally, accuracy, is_literal = self._tally, self._accuracy, self._has_literal_sizes()
        failures, tally.reasons = in_order(tally.reasons), []
        is_elusive = self._is_sparse() or (not is_literal and _has_kind(failures, "race"))
        passes, accuracy.passes_harness = None if is_literal else accuracy.passes_harness, None
        accuracy.warnings.clear()
        trial = self._sample(self._own, thorough=is_literal, hint=accuracy.mismatch)
        if trial.reasons:
            is_same = {it.rule for it in failures} & {it.rule for it in trial.reasons}
            tally.reasons = failures if is_same and not is_literal else trial.reasons
        elif kept := self._sizes_that_work():
            tally.notes += failures
            return kept
        elif trial.compared and not (is_elusive or tally.reasons):
            tally.notes += failures
            self.sample_only("it needs the real sizes", trial)
        elif not tally.reasons:
            if not trial.compared:
                self._enter(self._sampler.coverage(self._own, ()))
            self._settle_unsampled(
                failures, "one could miss such a fault" if trial.compared else trial.why_not
            )
        if accuracy.passes_harness is None and tally.reasons:
            accuracy.passes_harness = passes
        return None

    def sample_only(self, cause: str, own: Trial | None = None) -> None:
        """Run the tests on samples at the real sizes, since there are no others to run them at.

        `own` is the trial on the problem's own inputs, if that has been made.
        """
        tally = self._tally
        tally.shrunk, tally.tests, tally.passed = {}, 0, 0
        others = [each for each in self._own.with_other_values() if not (each.rule or each.nudged)]
        pending = [(case, 0) for case in (self._own, *others, self._signed)]
        for at, (case, config) in enumerate(pending):
            trial = self._enter(own or self._sample(case, config, thorough=True))
            own = None
            if not trial.is_right:
                if not trial.reasons:
                    tally.unchecked(f"{cause}, and {_no_sample(trial.why_not)}{_RAISE_LIMITS}")
                return
            if not at:
                del pending[2 if trial.is_slow else len(pending) :]
                names = (f"autotuning config {n + 1}" for n in range(1, self._accuracy.configs))
                pending += [(others[0].variant(name), n) for n, name in enumerate(names, 1)]
        tally.note(f"{cause}, so float64, buffers, `eval()` and gradients were not compared")

    def _confirm_whole(self, signed: Case) -> None:
        tally = self._tally
        tally.real_size = "whole"
        for case in (replace(signed, values="own"), signed.with_new_weights()):
            if not tally.reasons:
                tally.reasons += self.attempt(case)
                tally.count(passed=not tally.reasons)
        if not tally.reasons:  # Only a dry run compiles for these sizes.
            self._enter(self._sample(self._own))

    def _sizes_that_work(self) -> Kept:
        for name, (kept, setup) in self._problem.nearer_sizes().items():
            if not (found := self.attempt(replace(self._own, name=name, setup=setup))):
                return kept
            if not self._problem.shrunk(setup):
                self._tally.reasons += found
                break
        return ()

    def _settle_unsampled(self, failures: list[Reason], why_not: str) -> None:
        """With no sample, wrong values at other sizes reject, unless the sizes are literals."""
        tally = self._tally
        is_refusal = all(each.rule in (*REFUSALS, "checkable") for each in failures)
        if tally.reasons:
            tally.notes += failures
        elif is_refusal or _has_kind(failures, "out-of-bounds") or self._has_literal_sizes():
            tally.notes += failures
            tally.unchecked(f"it fails at shrunk sizes, and {_no_sample(why_not)}{_RAISE_LIMITS}")
        else:
            tally.reasons += failures

    def _is_sparse(self) -> bool:
        found = self._accuracy.mismatch
        return found is not None and found.count < _GROSS_SHARE * found.total

    def _has_literal_sizes(self) -> bool:
        """The source only decides what more to try. It never stands in for a test."""
        numbers = numbers_in(self._submission.candidate.text or "")
        return any(map(self._problem.is_real_size, numbers - _COMMON_NUMBERS))

    def _sample(
        self, case: Case, config: int = 0, *, thorough: bool = False, hint: Mismatch | None = None
    ) -> Trial:
        self._tally.begin(case.name)
        self._reference.forget()
        return self._sampler.test(case, config, thorough=thorough, hint=hint)

    def _enter(self, trial: Trial) -> Trial:
        tally = self._tally
        tally.reasons += trial.reasons
        tally.notes += trial.notes
        if trial.compared or trial.reasons:
            tally.count(passed=trial.is_right)
        if trial.compared:
            tally.real_size = tally.real_size or "sampled"
        return trial


def _has_kind(reasons: list[Reason], kind: str) -> bool:
    return any(each.kind == kind for each in reasons)


def _no_sample(why_not: str) -> str:
    return f"there is no sample at the real sizes, since {why_not}"
