"""The runners of `--symbolic` and `--on-gpu`, which have the prover decide each launch."""

import contextlib
import functools
import sys
from collections.abc import Iterator

from tilewright import host
from tilewright.checker.deferral import DeferredLaunches
from tilewright.checker.execution import Execute
from tilewright.checker.failure import error_text
from tilewright.checker.pipeline import Checker
from tilewright.execute.scratch import Fetch
from tilewright.finding import Finding, Outcome, Unchecked
from tilewright.host import real_gpu
from tilewright.launch import Kernel, Launch
from tilewright.prover import TIMEOUT_SECONDS
from tilewright.prover.single import Decider, Decision
from tilewright.report import counted, visible

_KINDS = "out-of-bounds, index-overflow and race"


class Decide:
    """Decides each launch from its shapes, and runs it only if the script uses its results."""

    uses_real_gpu = False

    def __init__(self) -> None:
        self._execute = Execute()
        self._deferred = DeferredLaunches(self._run_late)
        self._trials_skipped = 0

    @contextlib.contextmanager
    def open(self, checker: Checker) -> Iterator[host.Session]:
        self._checker, bounds = checker, checker.settings.bounds
        # Whether a stray does harm shows best in a whole run, on memory whose writes are known.
        self._runs_strays = bounds == "auto"
        self.decider = Decider(TIMEOUT_SECONDS, "storage" if self._runs_strays else bounds)
        with self._execute.open(checker) as session, self._deferred.watching(session):
            try:
                yield session
            finally:
                if not_run := len(self._deferred) + self._trials_skipped:
                    checker.report.scope = (
                        f"{counted(not_run, 'launch')} decided and not run:"
                        f" of the run-time kinds, only {_KINDS} were checked there"
                    )

    def run(self, launch: Launch) -> None:
        decision = self.decider.decide(launch, self._deferred.fetch)
        self._checker.add(Outcome(findings=decision.findings))
        if decision.undecided_reason or (decision.strays and self._runs_strays):
            self._deferred.flush()
            self._execute.run(launch)
        elif launch.trial:  # Its effects would be undone.
            self._trials_skipped += 1
        else:
            self._deferred.add(launch)

    def _run_late(self, launch: Launch) -> None:
        try:
            self._execute.run(launch)
        except Exception as error:
            self._checker.skip_launch(launch, error_text(error))


class DecideOnGpu:
    """Decides each distinct launch from its shapes, and lets all of them run on the real GPU."""

    uses_real_gpu = True

    def __init__(self) -> None:
        self._copied: set[Kernel] = set()

    def open(self, checker: Checker) -> contextlib.AbstractContextManager[host.Session]:
        checker.report.scope = f"the kernels ran on the GPU: only {_KINDS} were checked"
        self._decider = Decider(TIMEOUT_SECONDS, checker.settings.bounds)
        self._checker, self._watcher = checker, real_gpu.Watcher(checker, checker.count)
        return self._watcher.active()

    def run(self, launch: Launch) -> None:
        if not self._checker.reports_on(launch.kernel.name):
            return
        fetch = functools.partial(real_gpu.fetch, launch)
        try:
            decision = self._decider.decide(launch, fetch)
            ran = bool(decision.undecided_reason) and self._run_copy(launch, decision, fetch)
        except Exception as error:
            decision = Decision(undecided_reason=error_text(error), depends_on_data=True)
            ran = False
        self._report_now(decision.findings)
        if decision.undecided_reason and not ran:
            name, reason = launch.kernel.name, decision.undecided_reason
            self._checker.skip(Unchecked(kernel=name, reason=reason, frames=launch.frames))
        self._watcher.depends_on_data = ran or decision.depends_on_data

    def _run_copy(self, launch: Launch, decision: Decision, fetch: Fetch) -> bool:
        """Give a kernel's first undecided launch to the executor. More would slow the script."""
        if decision.may_reach_other_memory or launch.kernel in self._copied:
            return False
        self._copied.add(launch.kernel)
        findings = self._decider.run_copy(launch, fetch)
        self._report_now(tuple(findings or ()))
        return findings is not None

    def _report_now(self, findings: tuple[Finding, ...]) -> None:
        """Print new findings at once: the kernel is about to run, and the script may take hours."""
        if not findings:
            return
        report = self._checker.report
        known = len(report.findings)
        self._checker.add(Outcome(findings=findings))
        for new in report.findings[known:]:
            line = f"{new.file}:{new.line}: {new.severity}[{new.kind}]: {new.message}"
            print(f"tilewright: {visible(line)}", file=sys.stderr, flush=True)
