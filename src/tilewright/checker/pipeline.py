"""The way of each launch through the checks."""

import contextlib
import math
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from tilewright import execute, host
from tilewright.checker.barriers import Barriers
from tilewright.checker.failure import record_failure
from tilewright.checker.poisoned import PoisonedBuffers
from tilewright.checker.settings import Settings
from tilewright.checker.unwritten import RecentOutputs
from tilewright.errors import UsageError
from tilewright.finding import Finding, Frame, Outcome, Unchecked
from tilewright.launch import Launch
from tilewright.report import Report

if TYPE_CHECKING:
    from tilewright.checker.compiling import Compiling

# A grid that the GPU refuses is still run, for its other faults, if it is no larger than this.
_QUICK_PROGRAMS = 2**20
_active: list["Checker"] = []


class Stage(Protocol):
    """A way to check launches besides running them. It may answer at once, or when drained."""

    def submit(self, launch: Launch) -> Outcome: ...

    def drain(self) -> Outcome: ...

    def close(self) -> None: ...


class Checker:
    """Observes the launches on an emulated GPU, and fills `report`."""

    def __init__(self, settings: Settings, report: Report | None = None) -> None:
        self.settings = settings
        self.report = report or settings.new_report()
        self._stages: list[Stage] = []
        self._barriers = Barriers(settings.targets)
        self._aftermath = PoisonedBuffers()
        self._recent = RecentOutputs()
        self._profiled: set[Frame] = set()
        self._options = execute.Options(
            threads=settings.threads,
            nan=settings.nan,
            hang_seconds=settings.hang_seconds,
            conflicts=settings.compile,
        )

    @cached_property
    def compiling(self) -> "Compiling":
        # This imports Triton, which must wait until the host has found its version supported.
        from tilewright.checker.compiling import Compiling

        return Compiling(self.settings.targets, self.settings.python, self.settings.compile)

    @contextlib.contextmanager
    def active(self) -> Iterator[Report]:
        """Check the launches made inside this block. The report is whole once it is left."""
        with contextlib.ExitStack() as stack:
            self._stages = []
            if self.settings.targets:
                stack.enter_context(
                    host.emulate(self.settings.targets[0], self, configs=self.settings.configs)
                )
                execute.prepare()
                self._stages += [self.compiling, self._barriers]
            if self.settings.chips:
                from tilewright.checker.engines import Engines

                self._stages.append(engines := Engines(self, self._reports_on))
                stack.enter_context(engines.active())
            stack.callback(self._close)
            _active.append(self)
            stack.callback(_active.remove, self)
            try:
                yield self.report
            except KeyboardInterrupt:
                self.report.interrupted = True
                raise
            except Exception as error:
                record_failure(self.report, "the block", error)
                raise
            finally:
                self.settle()

    def settle(self) -> None:
        """Wait for the answers that are still due, and explain a failure if there was one."""
        if self.report.failure:
            self.report.unwritten = self._recent.gaps()
        for stage in () if self.report.interrupted else self._stages:
            try:
                self._gather(stage.drain())
            except Exception as error:
                self.report.add_unchecked(Unchecked(kernel="", reason=excuse(error)))

    def forget_outputs(self) -> None:
        """Keep the launches so far out of the explanation of a later failure."""
        self._recent.clear()

    def launch(self, launch: Launch) -> None:
        try:
            self._check(launch)
        except Exception as error:  # A bug of ours must not pass for a failure of the script.
            self._skip(launch, excuse(error))

    def fits(self, launch: Launch) -> bool:
        """Whether the stock autotuner would keep this config."""
        return not self._stages or self.compiling.fits(launch)

    def finding(self, finding: Finding) -> None:
        if self._reports_on(finding.kernel):
            self.report.add(finding)

    def unchecked(self, unchecked: Unchecked) -> None:
        """Take note of something that the host could not hand over, and so did not run."""
        self.report.not_run.add(unchecked.kernel)
        self._gather(Outcome(unchecked=(unchecked,)))

    def _check(self, launch: Launch) -> None:
        # The host passes some autotuning configs with an empty grid, only to have them compiled.
        runs = not launch.trial or launch.grid != (0, 0, 0)
        if not self._reports_on(launch.kernel.name):
            self.report.passed_over += runs
            if runs:
                self._run(launch, self._options)
            return
        self.report.launches += runs
        refused = False
        for stage in self._stages:
            outcome = stage.submit(launch)
            self._gather(outcome)
            for finding in outcome.findings:
                refused |= finding.kind == "grid"
        if refused and (programs := math.prod(launch.grid)) > _QUICK_PROGRAMS:
            self._skip(launch, f"its {programs:,} programs were not run, as the GPU refuses them")
        elif runs:
            self._run(launch, self._options_for(launch))

    def _run(self, launch: Launch, options: execute.Options) -> None:
        outcome = execute.run(launch, options)
        if outcome.unchecked:
            self.report.not_run.add(launch.kernel.name)
            self._aftermath.not_run(launch)
        elif outcome.findings or self._aftermath:
            outcome = self._aftermath.judge(launch, outcome)
        if outcome.profile:
            self.report.profiles[launch.kernel.definition] = outcome.profile
        if not launch.trial:
            self._recent.record(launch)
        if (outcome.conflicts or outcome.more_conflicts) and self._reports_on(launch.kernel.name):
            self._gather(self._barriers.ran(launch, outcome))
        if outcome.descriptors:
            self._gather(self.compiling.descriptors(launch, outcome.descriptors))
        self._gather(outcome)

    def _options_for(self, launch: Launch) -> execute.Options:
        """A page shows the first launch of each kernel, so only that one pays for a profile."""
        wanted = self.settings.profile and not launch.trial and min(launch.grid) > 0
        if not wanted or launch.kernel.definition in self._profiled:
            return self._options
        self._profiled.add(launch.kernel.definition)
        return replace(self._options, profile=True)

    def _skip(self, launch: Launch, reason: str) -> None:
        self._aftermath.not_run(launch)
        self.unchecked(Unchecked(kernel=launch.kernel.name, reason=reason, frames=launch.frames))

    def _gather(self, outcome: Outcome) -> None:
        for finding in outcome.findings:
            self.finding(finding)
        for unchecked in outcome.unchecked:
            if self._reports_on(unchecked.kernel):
                self.report.add_unchecked(unchecked)
        if outcome.interrupted:
            self.report.interrupted = True
            raise KeyboardInterrupt

    def _reports_on(self, kernel: str) -> bool:
        pattern = self.settings.kernel
        return pattern is None or not kernel or fnmatchcase(kernel, pattern)

    def _close(self) -> None:
        for stage in self._stages:
            stage.close()


def excuse(error: Exception) -> str:
    if isinstance(error, UsageError):
        return str(error)
    if sys.flags.dev_mode:
        traceback.print_exception(error)
    return f"an internal error stopped the check: {type(error).__name__}: {error}"


def _leave_stages_to_parent() -> None:
    for checker in _active:
        checker._stages.clear()


os.register_at_fork(after_in_child=_leave_stages_to_parent)


def innermost() -> Checker | None:
    """Return the checker that launches go to now, if there is one."""
    return _active[-1] if _active else None
