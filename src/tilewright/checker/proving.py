"""`tilewright prove`: finds the functions that launch a script's kernels, and proves each one."""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from typing import Any

from tilewright.checker.failure import error_text
from tilewright.checker.pipeline import Check, Checker
from tilewright.finding import NOTHING, Frame, Kind, Outcome, Unchecked
from tilewright.launch import Launch
from tilewright.prover.proof import Proof, prove_call
from tilewright.prover.tracing import callers
from tilewright.report import Report

KINDS: tuple[Kind, ...] = ("out-of-bounds", "index-overflow", "race", "grid", "compile")


class Proving(Check):
    """Collects the launching functions while the script runs, to prove them after it."""

    def __init__(self) -> None:
        self._callers: list[tuple[str, callers.Caller]] = []
        self._known: set[Hashable] = set()

    def active(self, checker: Checker) -> AbstractContextManager[None]:
        self._bounds = checker.settings.bounds
        return callers.recording()

    def before(self, launch: Launch) -> Outcome:
        name = launch.kernel.name
        try:
            if caller := callers.find(launch, self._known):
                self._callers.append((name, caller))
        except LookupError as error:
            reason = f"only the script's own sizes were checked, since {error}"
            return Outcome(unchecked=(Unchecked(kernel=name, reason=reason, frames=launch.frames),))
        return NOTHING

    def proofs(
        self, report: Report, max_elements: int, seconds: float
    ) -> Iterator[tuple[Frame, Proof]]:
        """Prove each function that was met, and put what is refuted or unknown in the report."""
        report.scope = "a proof is only about out-of-bounds, index-overflow, race and grid"
        incomplete = []
        for kernel, caller in () if report.interrupted else self._callers:
            function = caller.function
            try:
                proof = prove_call(
                    function,
                    caller.args,
                    caller.kwargs,
                    max_elements,
                    seconds,
                    caller.sizes,
                    self._bounds,
                )
            except Exception as error:
                proof = Proof(
                    function=function.__name__, verdict="unknown", reasons=(error_text(error),)
                )
            for finding in proof.findings:
                report.add(finding)
            if proof.verdict == "unknown":
                reason = f"{proof.function} has no proof for all shapes: {proof.reasons[0]}"
                report.add_unchecked(
                    Unchecked(kernel=kernel, reason=reason, frames=(caller.place,))
                )
            incomplete += [proof.function] * (proof.verdict == "proved" and not proof.complete)
            yield caller.place, proof
        if incomplete:
            said = f"proved, but not complete: {', '.join(dict.fromkeys(incomplete))}"
            if report.strict and not report.failure:
                report.failure = f"{said}; that fails a strict run"
            else:
                report.asides[said] = None


def as_json(proof: Proof) -> dict[str, Any]:
    """Its findings are among the report's."""
    data = asdict(replace(proof, findings=())) | {"complete": proof.complete}
    return {key: value for key, value in data.items() if key != "findings"}
