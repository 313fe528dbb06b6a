"""Runs a script to find the functions that launch its kernels, and proves each for all shapes."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from tilewright.checker.pipeline import excuse
from tilewright.checker.settings import Settings
from tilewright.checker.symbolic import SymbolicChecker
from tilewright.finding import Finding, Frame, Unchecked
from tilewright.launch import Launch
from tilewright.report import Report

if TYPE_CHECKING:
    from tilewright.prover.shapes.proof import Proof
    from tilewright.prover.tracing.callers import Caller

_KINDS = ("out-of-bounds", "index-overflow", "race", "compile")


class Proving(SymbolicChecker):
    """A fault at the script's own sizes is reported too, as `--symbolic` would report it."""

    def __init__(self, settings: Settings, report: Report) -> None:
        super().__init__(settings, report)
        self._callers: list[tuple[str, Caller]] = []
        self._known: set[Hashable] = set()

    @contextlib.contextmanager
    def active(self) -> Iterator[Report]:
        with super().active() as report:
            from tilewright.prover.tracing import callers

            with callers.recording():
                yield report
        report.scope = "a proof is only about out-of-bounds, index-overflow and race"

    def launch(self, launch: Launch) -> None:
        from tilewright.prover.tracing import callers

        name = launch.kernel.name
        try:
            if self._reports_on(name) and (caller := callers.find(launch, self._known)):
                self._callers.append((name, caller))
        except LookupError as error:
            reason = f"only the script's own sizes were checked, since {error}"
            self.report.add_unchecked(Unchecked(kernel=name, reason=reason, frames=launch.frames))
        super().launch(launch)

    def finding(self, finding: Finding) -> None:
        if finding.kind in _KINDS:
            super().finding(finding)

    def proofs(self, max_elements: int, seconds: float) -> Iterator[tuple[Frame, "Proof"]]:
        """Prove each function that was met, and put what is refuted or unknown in the report."""
        from tilewright.prover.shapes.proof import Proof, prove_call

        for kernel, caller in self._callers:
            function = caller.function
            try:
                proof = prove_call(
                    function, caller.args, caller.kwargs, max_elements, seconds, caller.sizes
                )
            except Exception as error:
                proof = Proof(
                    function=function.__name__, verdict="unknown", reasons=(excuse(error),)
                )
            for finding in proof.findings:
                self.report.add(finding)
            if proof.verdict == "unknown":
                reason = f"{proof.function} has no proof for all shapes: {proof.reasons[0]}"
                self.report.add_unchecked(
                    Unchecked(kernel=kernel, reason=reason, frames=(caller.place,))
                )
            yield caller.place, proof
