"""Puts together the pipeline that the settings ask for."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from tilewright.checker.pipeline import Check, Checker, Runner
from tilewright.checker.settings import Settings
from tilewright.compat.versions import require_supported
from tilewright.finding import NOTHING, Kind, Outcome
from tilewright.launch import Launch
from tilewright.report import Report


class _Stage(Check):
    def __init__(self, stage: Any) -> None:
        self.stage = stage

    def active(self, checker: Checker) -> Any:
        return contextlib.closing(self.stage)

    def fits(self, launch: Launch) -> bool:
        return not hasattr(self.stage, "fits") or bool(self.stage.fits(launch))

    def before(self, launch: Launch) -> Any:
        return self.stage.submit(replace(launch, grid=(0, 0, 0)) if launch.compile_only else launch)

    def after(self, launch: Launch, outcome: Outcome) -> Any:
        if hasattr(self.stage, "ran") and (outcome.conflicts or outcome.more_conflicts):
            return self.stage.ran(launch, outcome)
        if hasattr(self.stage, "descriptors") and outcome.descriptors:
            return self.stage.descriptors(launch, outcome.descriptors)
        return NOTHING

    def drain(self) -> Any:
        return self.stage.drain()


def _adapted(stage: Any) -> Check:
    return stage if isinstance(stage, Check) else _Stage(stage)


def make_checker(
    settings: Settings,
    report: Report | None = None,
    *,
    runner: Runner | None = None,
    more_checks: Sequence[Check] = (),
    kinds: Collection[Kind] | None = None,
) -> Checker:
    """Return a checker with the checks for the settings' targets. By default, launches execute."""
    from tilewright.checker.execution import Execute

    checks = list(more_checks)
    if settings.targets:
        require_supported()  # The next imports need a Triton that we know.
        from tilewright.checker.barriers import Barriers
        from tilewright.checker.compiling import Compiling

        compiling = Compiling(settings.targets, settings.python, settings.compile)
        checks += map(_adapted, [compiling, Barriers(settings.targets, compiling.builder)])
    if settings.chips:
        from tilewright.checker.engines import Engines

        checks.append(Engines())
    return Checker(settings, runner or Execute(), checks, report, kinds)
