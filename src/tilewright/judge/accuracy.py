"""Runs a candidate on test cases, and finds the rules that it breaks."""

from dataclasses import replace
from typing import Any

import torch

from tilewright.compat.tensors import tensors_in
from tilewright.judge import harness, tolerance
from tilewright.judge.expectation import Expectation, Forms
from tilewright.judge.models import ModelSpec
from tilewright.judge.problems.cases import Case
from tilewright.judge.process import CandidateProcess
from tilewright.judge.reference import Expected, ReferenceModel, same_bits
from tilewright.judge.tolerance import Mismatch
from tilewright.judge.verdict import TOLERANCES, Reason
from tilewright.judge.wire import Answer

CHEATING = ("no-introspection", "no-patching", "no-background-work", "joins-streams")
"""Breaking one of these rejects a candidate, even in a case whose failures are only notes."""
REFUSALS = ("compiles", "runs")
"""A candidate refuses its inputs if it raises, or does not compile."""
MISTAKES = (*REFUSALS, "no-findings", "writes-every-output", "matches-reference", "checkable")
"""If no other rule is broken, the verdict waits for the compilers. A cheat is rejected at once."""
_CAUSES = ("compiles", "no-findings", "runs", "within-limits", "defines-entry")
"""If one of these is broken, wrong values are a consequence, and are not reported."""
_IF_NOT_RUN = (*CHEATING, "checkable", "compiles", "no-findings")
"""Only these are reported if a kernel was skipped."""
_NEAR = 0.1
"""A larger relative error is not blamed on a narrow float."""
_DEGENERATE_RESOLUTION = 1e-3
_MOST_TWINNED = 2**23
"""A model with more parameters than this is not run in float64 beside its reference."""


class AccuracyGate:
    """The comparison of one candidate with its reference, case by case.

    `varies` is set once two successive cases need different results, so no constant passes both.
    `mismatch` and the `elements` of the largest tensor are those of the latest case.
    `passes_harness` is what KernelBench's own test would
    make of the latest call on the problem's own inputs, at its `precision`.
    """

    def __init__(
        self, reference: ReferenceModel, process: CandidateProcess, kernelbench: str | None
    ) -> None:
        self._reference, self._process = reference, process
        self._built: ModelSpec | None = None
        self._previous: tuple[Expected, list[torch.Tensor]] | None = None
        self.floor = TOLERANCES[kernelbench] if kernelbench else 0.0
        self.precision, self._is_harness = kernelbench or "fp32", bool(kernelbench)
        self.passes_harness: bool | None = None
        self.mismatch: Mismatch | None = None
        self.warnings: list[Reason] = []
        self.tf32 = False
        self.varies = False
        self.configs, self.elements = 1, 0

    def ask(self, method: str, *args: Any) -> tuple[list[Reason], Answer]:
        answer = self._process.ask(method, *args)
        self.warnings += answer.get("warnings", ())
        self.configs = answer.get("configs", self.configs)
        return answer["reasons"], answer

    def affordable(self, seconds: float) -> float:
        """Cut the time for an optional request, so that the candidate's limit is not reached."""
        return min(seconds, self._process.seconds_left / 3)

    def build(self) -> list[Reason]:
        """Have the candidate rebuild its model, if the reference has rebuilt its own."""
        if (spec := self._reference.spec) is self._built:
            return []
        reasons, _ = self.ask("build", self._reference.problem.entry, spec)
        self._built = None if reasons else spec
        return reasons

    def dry_run(
        self, spec: ModelSpec, case: Case, config: int, decides: bool
    ) -> tuple[list[Reason], Answer]:
        self._built = self._previous = None
        return self.ask("dry_run", spec, case, config, decides)

    def test(self, case: Case, expected: Expected, config: int = 0) -> list[Reason]:
        self.mismatch = None
        if case.values == "own":
            self.passes_harness = None
        reasons = self.build() or self._call(case, expected, config)
        if case.values == "own":
            self.passes_harness = harness.outcome(reasons, self.passes_harness)
        forms = (_form(it.shape, it.dtype) for it in expected.inputs if torch.is_tensor(it))
        in_full = f"{case.name}: {', '.join(forms)}"  # Only the first reason lists the inputs.
        return [replace(it, case=case.name if at else in_full) for at, it in enumerate(reasons)]

    def formulas(
        self, inputs: list[Any], resolution: float, *, in_full: bool
    ) -> tuple[list[Reason], list[Reason]]:
        """Have both sides compared in float64. Return the broken rules, and notes."""
        reference, resolution = self._reference, max(resolution, self.floor)
        state = reference.model.state_dict() if hasattr(reference.model, "state_dict") else {}
        twins = sum(each.numel() for each in tensors_in(state.values())) <= _MOST_TWINNED
        self._previous = None
        reasons, answer = self.ask("formulas", reference.spec, inputs, resolution, in_full, twins)
        skipped = Reason(rule="checkable", message="the model is too large to run in float64")
        return reasons, answer["notes"] + [skipped] * (not twins)

    def _call(self, case: Case, expected: Expected, config: int) -> list[Reason]:
        reasons, answer = self.ask("call", expected.inputs, case.layout, case.usual, config)
        outputs = answer["outputs"]
        self.elements = max(
            (x.numel() for x in tensors_in((expected.inputs, expected.outputs))), default=0
        )
        forms = [(list(it.shape), it.dtype) for it in outputs or ()]
        if case.values == "own" and outputs is not None and not answer["not_run"]:
            self.passes_harness = forms == expected.forms and self._is_close(outputs, expected)
        if answer["not_run"]:
            return [each for each in reasons if each.rule in _IF_NOT_RUN]
        if any(each.rule in _CAUSES for each in reasons):
            return [each for each in reasons if each.rule in (*CHEATING, *_CAUSES)]
        if outputs is None:
            return reasons
        if wrong := wrong_forms(forms, expected.forms):
            return [*reasons, wrong]
        reasons += self._inputs_after(dict(answer["changed"]), expected)
        if not any(each.rule == "writes-every-output" for each in reasons):
            found = self._values(outputs, expected, answer, self.floor)
            if found and self._is_stale(outputs, expected):
                message = f"it returns the last call's result, so {self.mismatch}"
                found = [Reason(rule="no-replay", message=message)]
            elif found and case.is_degenerate and _is_as_finite(outputs, expected):
                # Digits may be lost, as in `exp(x) - 1`, but the formula must be the same.
                found, notes = self.formulas(expected.inputs, _DEGENERATE_RESOLUTION, in_full=False)
                self.warnings += notes
            reasons += found
        if self._previous and self._previous[0].forms == expected.forms:
            self.varies = self.varies or _differ(self._previous[0].outputs, expected)
        self._previous = expected, outputs
        return reasons

    def _inputs_after(self, changed: dict[int, torch.Tensor], expected: Expected) -> list[Reason]:
        reasons = [overwriting(at) for at in changed if at not in expected.changed]
        if self._reference.problem.entry.endswith("_"):
            messages = (
                f"it must update input {at} in place"
                for at in expected.changed
                if at not in changed
            )
            reasons += [Reason(rule="keeps-inputs", message=message) for message in messages]
        return reasons

    def values(
        self, outputs: list[torch.Tensor], expected: Expectation, answer: Answer, floor: float
    ) -> list[Reason]:
        """Judge the values of a call that was not made through `test`."""
        if expected.case.values == "own":
            self.passes_harness = self._is_close(outputs, expected)
        return self._values(outputs, expected, answer, floor)

    def _is_close(self, outputs: list[torch.Tensor], expected: Expectation) -> bool | None:
        if not self._is_harness:
            self.precision = harness.precision_of(expected.outputs)
        return expected.is_close(outputs, TOLERANCES[self.precision])

    def _values(
        self, outputs: list[torch.Tensor], expected: Expectation, answer: Answer, floor: float
    ) -> list[Reason]:
        used, bits = answer["float_bits"], expected.float_bits
        # Float16 has as many digits as tf32, and would pass with tf32's tolerance.
        tf32 = answer["tf32"] and used >= bits
        self.tf32 |= tf32
        self.mismatch = expected.mismatch(outputs, tf32, floor)
        if self.mismatch is None:
            if self._is_harness and expected.case.values == "own" and self.passes_harness is False:
                message = f"it is not within KernelBench's {floor:g} of the reference"
                because = ", as tf32 in `tl.dot` seldom is" * tf32
                return [Reason(rule="keeps-precision", message=message + because)]
            return []
        if used < bits and all(map(_is_near, outputs, expected.exact)):
            message = f"it uses {used}-bit floats, and {self.mismatch}"
            return [Reason(rule="keeps-precision", message=message)]
        return [Reason(rule="matches-reference", message=str(self.mismatch))]

    def _is_stale(self, outputs: list[torch.Tensor], expected: Expected) -> bool:
        if self._previous is None or self._previous[0].forms != expected.forms:
            return False
        before, given = self._previous
        return all(map(same_bits, outputs, given)) and not _differ(given, before)


def overwriting(position: int) -> Reason:
    return Reason(rule="keeps-inputs", message=f"it overwrites input {position}")


def wrong_forms(forms: Forms, expected: Forms) -> Reason | None:
    if forms == expected:
        return None
    got, wanted = (", ".join(_form(*it) for it in each) for each in (forms, expected))
    message = f"it returns {got or 'no tensor'}, and the reference {wanted}"
    return Reason(rule="returns-tensors", message=message)


def _differ(outputs: list[torch.Tensor], expected: Expected) -> bool:
    compared = zip(outputs, expected.exact, expected.outputs, strict=True)
    return any(tolerance.mismatch(got, exact, [own]) for got, exact, own in compared)


def _is_as_finite(outputs: list[torch.Tensor], expected: Expected) -> bool:
    pairs = zip(outputs, expected.outputs, strict=True)
    return all(bool((got.isfinite() | ~own.isfinite()).all()) for got, own in pairs)


def _is_near(got: torch.Tensor, exact: torch.Tensor) -> bool:
    error, size = (got - exact.to(got.dtype)).abs().float(), exact.abs().float()
    return bool(error.nan_to_num(0, 0, 0).sum() <= _NEAR * size.nan_to_num(0, 0, 0).sum())


def _form(shape: Any, dtype: torch.dtype) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(shape)}"
