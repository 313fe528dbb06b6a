"""The default runner: each launch runs on the CPU executor."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from tilewright import execute, host
from tilewright.checker.pipeline import Checker
from tilewright.finding import Frame
from tilewright.launch import Launch, Storage, Tensor

if TYPE_CHECKING:
    from tilewright.replay import Replay

_MOST_PROFILES = 16
"""Of one kernel, on the HTML page."""
_NO_STOP = "a check does not stop at the breakpoint in `{}`; `tilewright debug` does"


class Execute:
    """Runs each launch on the emulated GPU, with all run-time checks on."""

    uses_real_gpu = False
    shows_python_calls = True
    """The debugger turns this off, and deals with a kernel's `print` and `breakpoint` itself."""

    @contextlib.contextmanager
    def open(self, checker: Checker) -> Iterator[host.Session]:
        self._checker, settings = checker, checker.settings
        self._profiled: defaultdict[Frame, set[Hashable]] = defaultdict(set)
        self._options = execute.Options(
            threads=settings.threads,
            bounds=settings.bounds,
            views_of=_views_of,
            nan=settings.nan,
            watches_nans=settings.comparisons and not settings.nan,
            hang_seconds=settings.hang_seconds,
            conflicts=settings.compile,
            multiprocessors=settings.targets[0].multiprocessors if settings.targets else 0,
        )
        if not settings.targets:  # Only NKI kernels are checked, so there is no GPU.
            with host.Session(checker).active() as session:
                yield session
            return
        with host.emulate(
            settings.targets[0],
            checker,
            configs=settings.configs,
            devices=settings.devices,
            eager=settings.eager,
        ) as session:
            execute.prepare()
            session.multiply = functools.partial(execute.multiply, threads=settings.threads)
            with session.hooks.survey_needed.calling(self._rehearse):
                yield session

    def run(self, launch: Launch) -> None:
        options = replace(self._options, survey=launch.survey) if launch.survey else self._options
        if self._checker.settings.profile and self._is_first(launch):
            options = replace(options, profile=True)
        if launch.kernel.python_calls and self.shows_python_calls and not launch.trial:
            self._run_with_python_calls(launch, options)
        else:
            self._checker.executed(launch, execute.run(launch, options))

    def _rehearse(self, launch: Launch) -> None:
        if launch.survey and launch.survey.found is None:  # An outer check may have done it.
            execute.rehearse(launch, replace(self._options, bounds="storage"))

    def replay(self, launch: Launch) -> "Replay":
        """Keep what it takes to run a launch again. Call this before the launch runs."""
        from tilewright.replay import Replay  # It imports torch.

        return Replay(launch, self._options)

    def _run_with_python_calls(self, launch: Launch, options: execute.Options) -> None:
        from tilewright.replay import Prints

        calls = launch.kernel.python_calls
        replay = self.replay(launch) if "print" in calls and min(launch.grid) > 0 else None
        outcome = execute.run(launch, options)
        if replay and not (outcome.unchecked or outcome.interrupted):
            Prints(replay).show()
        if "breakpoint" in calls:
            self._checker.report.asides[_NO_STOP.format(launch.kernel.name)] = None
        self._checker.executed(launch, outcome)

    def _is_first(self, launch: Launch) -> bool:
        """The HTML page shows each distinct launch once, so only that one pays for a profile."""
        kernel, seen = launch.kernel, self._profiled[launch.kernel.definition]
        key = kernel, launch.grid, *(each.shape for each in launch.tensors)
        if launch.trial or min(launch.grid) <= 0 or key in seen or len(seen) >= _MOST_PROFILES:
            return False
        seen.add(key)
        return self._checker.reports_on(kernel.name)


def _views_of(storage: Storage) -> list[Tensor]:
    from tilewright.host import views  # It imports torch.

    return views.views_of(storage)
