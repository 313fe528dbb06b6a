"""`--symbolic` and `--on-gpu`: each launch is decided from its shapes, and need not be run."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tilewright import execute
from tilewright.checker.pipeline import Checker, excuse
from tilewright.checker.settings import Settings
from tilewright.compat.versions import require_supported
from tilewright.finding import Outcome, Unchecked
from tilewright.launch import Launch
from tilewright.prover import TIMEOUT_SECONDS
from tilewright.prover.single import Decider, Decision, Fetch
from tilewright.report import Report
from tilewright.report.text import visible
from tilewright.report.words import counted
from tilewright.support.patches import Patches

if TYPE_CHECKING:
    from tilewright.checker.deferral import Deferral

_KINDS = "out-of-bounds, index-overflow and race"


class SymbolicChecker(Checker):
    """A launch that is decided runs only if the script goes on to use its results."""

    _deferral: "Deferral"

    def __init__(self, settings: Settings, report: Report | None = None) -> None:
        super().__init__(settings, report)
        self._decider = Decider(TIMEOUT_SECONDS)
        self._trials_skipped = 0

    @contextlib.contextmanager
    def active(self) -> Iterator[Report]:
        with super().active() as report, Patches() as patches:
            from tilewright.checker.deferral import Deferral

            self._deferral = Deferral(self._run_late)
            self._deferral.install(patches)
            try:
                yield report
            finally:
                if not_run := len(self._deferral) + self._trials_skipped:
                    report.scope = (
                        f"{counted(not_run, 'launch')} decided and not run:"
                        f" of the run-time kinds, only {_KINDS} were checked there"
                    )

    def _run(self, launch: Launch, options: execute.Options) -> None:
        decision = self._decider.decide(launch, self._deferral.fetch)
        self._gather(Outcome(findings=decision.findings))
        if decision.doubt:
            self._deferral.flush()
            super()._run(launch, options)
        elif launch.trial:  # Its effects would be undone.
            self._trials_skipped += 1
        else:
            self._deferral.add(launch)

    def _run_late(self, launch: Launch) -> None:
        try:
            super()._run(launch, self._options_for(launch))
        except Exception as error:
            self._skip(launch, excuse(error))


class GpuChecker(Checker):
    """Kernels run on the real GPU, each once it has been decided."""

    def __init__(self, settings: Settings, report: Report | None = None) -> None:
        super().__init__(settings, report)
        self._decider = Decider(TIMEOUT_SECONDS)
        self._copied: set[object] = set()
        self.report.scope = f"the kernels ran on the GPU: only {_KINDS} were checked"

    @contextlib.contextmanager
    def active(self) -> Iterator[Report]:
        require_supported()
        from tilewright.host import real_gpu

        with real_gpu.watch(self):
            yield self.report

    def decide(self, launch: Launch, fetch: Fetch) -> Callable[[], None] | None:
        if not self._reports_on(launch.kernel.name):
            self._pass_over()
            return self._pass_over
        self._count()
        try:
            decision = self._decider.decide(launch, fetch)
            ran = bool(decision.doubt) and self._run_copy(launch, decision, fetch)
        except Exception as error:
            decision, ran = Decision(doubt=excuse(error), lasting=False), False
        self._tell(Outcome(findings=decision.findings))
        if decision.doubt and not ran:
            doubt = Unchecked(
                kernel=launch.kernel.name, reason=decision.doubt, frames=launch.frames
            )
            self._gather(Outcome(unchecked=(doubt,)))
        return self._count if decision.lasting and not ran else None

    def unchecked(self, unchecked: Unchecked) -> None:
        self._gather(Outcome(unchecked=(unchecked,)))

    def _run_copy(self, launch: Launch, decision: Decision, fetch: Fetch) -> bool:
        """Give a kernel's first undecided launch to the executor. More would slow the script."""
        if decision.opaque or launch.kernel in self._copied:
            return False
        self._copied.add(launch.kernel)
        findings = self._decider.run_copy(launch, fetch)
        self._tell(Outcome(findings=tuple(findings or ())))
        return findings is not None

    def _tell(self, outcome: Outcome) -> None:
        """Say it now: the kernel is about to run, and the script may go on for hours."""
        known = len(self.report.findings) if outcome.findings else 0
        self._gather(outcome)
        for new in self.report.findings[known:] if outcome.findings else ():
            line = f"{new.file}:{new.line}: {new.severity}[{new.kind}]: {new.message}"
            print(f"tilewright: {visible(line)}", file=sys.stderr, flush=True)

    def _count(self) -> None:
        self.report.launches += 1

    def _pass_over(self) -> None:
        self.report.passed_over += 1
