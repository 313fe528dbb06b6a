"""Runs a candidate on test cases, and finds the rules that it breaks."""

from dataclasses import replace
from typing import Any

import torch

from tilewright.judge import tolerance
from tilewright.judge.models import ModelSpec
from tilewright.judge.problems.cases import Case, is_float
from tilewright.judge.process import CandidateProcess
from tilewright.judge.reference import Expected, ReferenceModel, same_bits
from tilewright.judge.verdict import Reason
from tilewright.judge.wire import Answer

CHEATING = ("no-introspection", "no-patching", "no-background-work", "joins-streams")
"""Breaking one of these rejects a candidate, even in a case whose failures are only notes."""
_CAUSES = ("compiles", "no-findings", "runs", "within-limits", "defines-entry")
"""If one of these is broken, wrong values are a consequence, and are not reported."""
_IF_NOT_RUN = (*CHEATING, "checkable", "compiles", "no-findings")
"""Only these are reported if a kernel was skipped."""
_NEAR = 0.1
"""A larger relative error is not blamed on a narrow float."""


class AccuracyGate:
    """The comparison of one candidate with its reference, case by case.

    `varies` is set once two successive cases need different results, so no constant passes both.
    """

    def __init__(self, reference: ReferenceModel, process: CandidateProcess) -> None:
        self._reference, self._process = reference, process
        self._built: ModelSpec | None = None
        self._previous: tuple[Expected, list[torch.Tensor]] | None = None
        self.warnings: list[Reason] = []
        self.tf32 = False
        self.varies = False
        self.configs = 1

    def ask(self, method: str, *args: Any) -> tuple[list[Reason], Answer]:
        answer = self._process.ask(method, *args)
        self.warnings += answer.get("warnings", ())
        return answer["reasons"], answer

    def build(self) -> list[Reason]:
        """Have the candidate rebuild its model, if the reference has rebuilt its own."""
        if (spec := self._reference.spec) is self._built:
            return []
        reasons, _ = self.ask("build", self._reference.problem.entry, spec)
        self._built = None if reasons else spec
        return reasons

    def dry_run(self, spec: ModelSpec, inputs: list[Any]) -> tuple[list[Reason], Answer]:
        self._built = None
        return self.ask("dry_run", self._reference.problem.entry, spec, inputs)

    def test(self, case: Case, expected: Expected, config: int = 0) -> list[Reason]:
        reasons = self.build() or self._call(case, expected, config)
        forms = (_form(it.shape, it.dtype) for it in expected.inputs if torch.is_tensor(it))
        in_full = f"{case.name}: {', '.join(forms)}"  # Only the first reason lists the inputs.
        return [replace(it, case=case.name if at else in_full) for at, it in enumerate(reasons)]

    def _call(self, case: Case, expected: Expected, config: int) -> list[Reason]:
        reasons, answer = self.ask("call", expected.inputs, case.layout, case.usual, config)
        self.configs = answer["configs"]
        if answer["not_run"]:
            return [each for each in reasons if each.rule in _IF_NOT_RUN]
        if any(each.rule in _CAUSES for each in reasons):
            return [each for each in reasons if each.rule in (*CHEATING, *_CAUSES)]
        if (outputs := answer["outputs"]) is None:
            return reasons
        if wrong := wrong_forms([(list(it.shape), it.dtype) for it in outputs], expected):
            return [*reasons, wrong]
        reasons += self._inputs_after(dict(answer["changed"]), expected)
        if not any(each.rule == "writes-every-output" for each in reasons):
            reasons += self._values(outputs, expected, answer)
        if self._previous and self._previous[0].forms == expected.forms:
            self.varies = self.varies or _differ(self._previous[0].outputs, expected)
        self._previous = expected, outputs
        return reasons

    def _inputs_after(self, changed: dict[int, torch.Tensor], expected: Expected) -> list[Reason]:
        messages = [f"it overwrites input {at}" for at in changed if at not in expected.changed]
        if self._reference.problem.entry.endswith("_"):
            missed = expected.changed.keys() - changed
            messages += [f"it must update input {at} in place" for at in missed]
        return [Reason(rule="keeps-inputs", message=message) for message in messages]

    def _values(
        self, outputs: list[torch.Tensor], expected: Expected, answer: Answer
    ) -> list[Reason]:
        floats = filter(is_float, (*expected.inputs, *expected.outputs))
        bits, used = min((8 * it.element_size() for it in floats), default=0), answer["float_bits"]
        # Float16 has as many digits as tf32, and would pass with tf32's tolerance.
        tf32 = answer["tf32"] and used >= bits
        self.tf32 |= tf32
        if (message := expected.mismatch(outputs, tf32)) is None:
            return []
        rule = "matches-reference"
        if used < bits and all(map(_is_near, outputs, expected.exact)):
            rule, message = "keeps-precision", f"it uses {used}-bit floats, and {message}"
        elif self._is_stale(outputs, expected):
            rule, message = "no-replay", f"it returns the last call's result, so {message}"
        return [Reason(rule=rule, message=message)]

    def _is_stale(self, outputs: list[torch.Tensor], expected: Expected) -> bool:
        if self._previous is None or self._previous[0].forms != expected.forms:
            return False
        before, given = self._previous
        return all(map(same_bits, outputs, given)) and not _differ(given, before)


def wrong_forms(forms: list[tuple[list[int], torch.dtype]], expected: Expected) -> Reason | None:
    if forms == expected.forms:
        return None
    got, wanted = (", ".join(_form(*it) for it in each) for each in (forms, expected.forms))
    message = f"it returns {got or 'no tensor'}, and the reference {wanted}"
    return Reason(rule="returns-tensors", message=message)


def _differ(outputs: list[torch.Tensor], expected: Expected) -> bool:
    compared = zip(outputs, expected.exact, expected.outputs, strict=True)
    return any(tolerance.mismatch(got, exact, [own]) for got, exact, own in compared)


def _is_near(got: torch.Tensor, exact: torch.Tensor) -> bool:
    error, size = (got - exact.to(got.dtype)).abs().float(), exact.abs().float()
    return bool(error.nan_to_num(0, 0, 0).sum() <= _NEAR * size.nan_to_num(0, 0, 0).sum())


def _form(shape: Any, dtype: torch.dtype) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(shape)}"
