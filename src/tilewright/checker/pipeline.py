"""The pipeline: each launch goes to the checks and to a runner, and their findings to a report."""

import contextlib
import math
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from typing import Protocol, TypeVar

from tilewright.checker.failure import error_text, record_failure
from tilewright.checker.poisoned import PoisonedBuffers
from tilewright.checker.settings import Settings
from tilewright.checker.unwritten import RecentOutputs
from tilewright.finding import NOTHING, Finding, Kind, Outcome, Unchecked
from tilewright.host import Session, questions
from tilewright.host.inductor import at_users_lines
from tilewright.launch import Launch, Storage
from tilewright.report import Report
from tilewright.support.frames import user_stack

# A grid that the GPU refuses is still run, for its other faults, if it is no larger than this.
_QUICK_PROGRAMS = 2**20
_RAISED_BY_TRITON: tuple[Kind, ...] = ("compile", "descriptor")


class Runner(Protocol):
    """Carries launches out, and tells the checker what came of them."""

    uses_real_gpu: bool
    """If so, a kernel that is skipped by the check still runs and writes its outputs."""

    def open(self, checker: "Checker") -> AbstractContextManager[Session]:
        """Start the session whose launches go to `checker`."""

    def run(self, launch: Launch) -> None: ...


class Check:
    """Looks for faults beside the runner. Each step does nothing unless it is overridden."""

    def active(self, checker: "Checker") -> AbstractContextManager[object]:
        """Hold whatever the check needs while the session lasts."""
        return nullcontext()

    def fits(self, launch: Launch) -> bool:
        """Whether the target has the resources to launch this autotuning config."""
        return True

    def before(self, launch: Launch) -> Outcome:
        """Look at a launch that the runner is about to get, or one that is `compile_only`."""
        return NOTHING

    def after(self, launch: Launch, outcome: Outcome) -> Outcome:
        """Look at what the executor saw in a launch, if it saw anything."""
        return NOTHING

    def drain(self) -> Outcome:
        """Wait for the answers that are still due, as from a compiler."""
        return NOTHING

    def peek(self) -> Outcome:
        """Return the answers that have come since the last call. `drain` gives them again.

        It must not wait. It is called from another thread, while no step but `drain` is running.
        """
        return NOTHING

    def show(self, report: Report) -> None:
        """Add what has come from other processes to a copy of the report."""

    def gather(self, report: Report) -> None:
        """Move what has come from other processes into the report. It must not wait."""

    def forked(self) -> None:
        """This is a forked child: drop the parent's pending work, and its worker processes."""

    def forget(self) -> None:
        """Keep the launches so far out of the explanation of a later failure."""

    def narrow(self) -> None:
        """Judge only the first target from now on, in `drain` too."""


_Check = TypeVar("_Check", bound=Check)


class Checker:
    """A session's observer, which fills `report`. With `kinds`, other findings are dropped."""

    def __init__(
        self,
        settings: Settings,
        runner: Runner,
        checks: Sequence[Check] = (),
        report: Report | None = None,
        kinds: Collection[Kind] | None = None,
    ) -> None:
        self.settings, self.report = settings, report or settings.new_report()
        self.runner, self._checks, self._kinds = runner, list(checks), kinds
        self._befores = [each.before for each in checks if type(each).before is not Check.before]
        self._poisoned = PoisonedBuffers()
        self._recent = RecentOutputs()
        self._stepping = threading.RLock()
        self._early: list[Finding] = []
        self.follows_forks = False
        """Whether the checks go on in a forked child."""
        self.on_start: Callable[[], None] = lambda: None
        """Called once the set-up is over, and the checked code is about to run."""
        self.on_news: Callable[[], None] = lambda: None
        """Called when the report has a new entry."""

    @contextlib.contextmanager
    def active(self) -> Iterator[Report]:
        """Check the launches made inside this block. The report is complete once it is left."""
        with contextlib.ExitStack() as stack:
            session = stack.enter_context(self.runner.open(self))
            stack.enter_context(session.hooks.forked.calling(self._forked))
            stack.enter_context(session.hooks.remarked.calling(self._remark))
            if self.settings.targets[1:]:
                stack.enter_context(questions.noticed(session, self._narrow))
            for check in self._checks:
                stack.enter_context(check.active(self))
            self.on_start()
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
        report = self.report
        if report.failure:
            report.unwritten = self._recent.gaps()
        self._decide_provisional()
        report.activity = "waiting for the compiler"
        try:
            for check in () if report.interrupted else self._checks:
                try:
                    self.add(check.drain())
                except Exception as error:
                    report.add_unchecked(Unchecked(kernel="", reason=error_text(error)))
        finally:
            report.activity = ""
            early, self._early = self._early, []
            _add_new(report, early if report.interrupted else ())
            for check in self._checks:
                check.gather(report)

    def peek(self) -> None:
        """Take the answers that have come, for `so_far`. Any thread may call this.

        They enter the report only in `settle`, so that its order does not depend on timing.
        """
        if self._stepping.acquire(blocking=False):
            try:
                for check in self._checks:
                    with contextlib.suppress(Exception):  # `drain` will meet it too, and report it.
                        findings = at_users_lines(check.peek()).findings
                        self._early += filter(self._is_wanted, findings)
            finally:
                self._stepping.release()

    def so_far(self) -> Report:
        """Return a copy of the report, with the answers that were peeked at."""
        report = self.report.copy()
        _add_new(report, self._early[:])
        for check in self._checks:
            check.show(report)
        return report

    def forget_outputs(self) -> None:
        """Keep the launches so far out of the explanation of a later failure."""
        self._recent.clear()
        for check in self._checks:
            check.forget()

    def find(self, kind: type[_Check]) -> _Check:
        return next(check for check in self._checks if isinstance(check, kind))

    # What the session calls.

    def launch(self, launch: Launch) -> None:
        report, name = self.report, launch.kernel.name
        if report.provisional:  # The script went on, so it caught the exception.
            self._decide_provisional()
        report.activity = name
        try:
            is_refused, is_reported = False, self.settings.kernel is None or self.reports_on(name)
            with self._stepping:
                for before in self._befores if is_reported else ():
                    if (outcome := before(launch)) is not NOTHING:
                        self.add(outcome)
                        is_refused |= any(finding.kind == "grid" for finding in outcome.findings)
            if launch.compile_only:
                return
            if 0 in launch.grid:  # No program runs, so nothing is checked.
                report.has_empty_grids = True
            elif is_reported:
                report.launches += 1
            else:
                report.passed_over += 1
            if is_refused and (programs := math.prod(launch.grid)) > _QUICK_PROGRAMS:
                reason = f"its {programs:,} programs were not run, as the GPU refuses them"
                self.skip_launch(launch, reason)
            else:
                self.runner.run(launch)
        except Exception as error:  # A bug of ours must not pass for a failure of the script.
            self.skip_launch(launch, error_text(error))
        finally:
            report.activity = ""

    def fits(self, launch: Launch) -> bool:
        self.report.activity = launch.kernel.name
        try:
            with self._stepping:
                return all(check.fits(launch) for check in self._checks)
        finally:
            self.report.activity = ""

    def finding(self, finding: Finding) -> None:
        if finding.severity == "warning" and finding.kind in _RAISED_BY_TRITON:
            self.report.provisional.append(finding)
        self.add(Outcome(findings=(finding,)))

    def skip(self, unchecked: Unchecked, outputs: Collection[Storage] = ()) -> None:
        """Report work that is not checked. Every kernel that is not run comes through here."""
        if not self.runner.uses_real_gpu:
            self.report.not_run.add(unchecked.kernel)
            self._poisoned.add(outputs, unchecked.kernel)
        self.add(Outcome(unchecked=(unchecked,)))

    # What runners and checks call.

    def reports_on(self, kernel: str) -> bool:
        """Whether a kernel's name matches the user's pattern. Other kernels run, unreported."""
        pattern = self.settings.kernel
        return pattern is None or not kernel or fnmatchcase(kernel, pattern)

    def count(self, kernel: str) -> None:
        if self.reports_on(kernel):
            self.report.launches += 1
        else:
            self.report.passed_over += 1

    def add(self, outcome: Outcome) -> None:
        revision = self.report.revision
        if outcome.findings or outcome.unchecked:
            outcome = at_users_lines(outcome)
        for finding in filter(self._is_wanted, outcome.findings):
            self.report.add(finding)
        for unchecked in outcome.unchecked:
            if self.reports_on(unchecked.kernel):
                self.report.add_unchecked(unchecked)
        if self.report.revision != revision:
            self.on_news()
        if outcome.interrupted:
            self.report.interrupted = True
            raise KeyboardInterrupt

    def executed(self, launch: Launch, outcome: Outcome) -> None:
        """Take in the executor's outcome, whose `unchecked` means that it declined the launch."""
        if outcome.unchecked:
            for unchecked in outcome.unchecked:
                self.skip(unchecked, launch.may_write)
            return
        if outcome.findings or self._poisoned:
            outcome = self._poisoned.filter(launch, outcome)
        if outcome.profile:
            self.report.profiles[outcome.profile.identity] = outcome.profile
        if not launch.trial:
            self._recent.record(launch)
        if outcome is not NOTHING:
            with self._stepping:
                for check in self._checks if self.reports_on(launch.kernel.name) else ():
                    self.add(check.after(launch, outcome))
            self.add(outcome)

    def skip_launch(self, launch: Launch, reason: str) -> None:
        unchecked = Unchecked(kernel=launch.kernel.name, reason=reason, frames=launch.frames)
        self.skip(unchecked, launch.may_write)

    def _is_wanted(self, finding: Finding) -> bool:
        is_asked_for = self._kinds is None or finding.kind in self._kinds
        return is_asked_for and self.reports_on(finding.kernel)

    def _decide_provisional(self) -> None:
        if self.report.provisional:
            self.report.provisional.clear()
            self.on_news()

    def _remark(self, sentence: str) -> None:
        self.report.asides[sentence] = None

    def _narrow(self) -> None:
        """The code has asked which GPU it has, so its launches may suit only that one."""
        with self._stepping:
            for check in self._checks:
                check.narrow()
        first, *others = (each.name for each in self.settings.targets)
        reason = (
            f"the launches for {', '.join(others)}, since this line asks which GPU it has and is "
            f"told {first}; give each target its own `check`, or use the command or pytest"
        )
        self.add(Outcome(unchecked=(Unchecked(kernel="", reason=reason, frames=user_stack()),)))

    def _forked(self) -> None:
        """The checks' worker processes, and whoever shows the report, belong to the parent."""
        self._stepping, self._early = threading.RLock(), []
        if not self.follows_forks:
            self._checks, self._befores, self.on_news = [], [], lambda: None
        for check in self._checks:
            check.forked()


def _add_new(report: Report, findings: Sequence[Finding]) -> None:
    for finding in [each for each in findings if not report.has(each)]:
        report.add(finding)
