"""What the judge puts into the checker's pipeline."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from tilewright import host
from tilewright.checker import Checker
from tilewright.finding import Finding, Outcome, Unchecked
from tilewright.launch import Launch
from tilewright.prover.single import Decider
from tilewright.report import Report

_DECIDING_SECONDS = 5.0


@dataclass(eq=False, repr=False, kw_only=True)
class UnsilencedReport(Report):
    """A report whose findings no comment of a candidate's can silence."""

    found: list[Finding] = field(default_factory=list)

    def add(self, finding: Finding) -> bool:
        self.found.append(finding)
        return True


class DecideOnly:
    """A runner that runs nothing: the prover decides each launch from its shapes."""

    uses_real_gpu = False

    @contextlib.contextmanager
    def open(self, checker: Checker) -> Iterator[host.Session]:
        self._checker, settings = checker, checker.settings
        with host.emulate(settings.targets[0], checker, configs=settings.configs) as session:
            yield session

    def run(self, launch: Launch) -> None:
        try:
            decision = Decider(_DECIDING_SECONDS).decide(launch, _no_contents)
            findings, doubt = decision.findings, decision.undecided_reason
        except _NeedsContents:
            findings, doubt = (), "its addresses depend on the contents of a tensor"
        doubts = (Unchecked(kernel=launch.kernel.name, reason=doubt),) if doubt else ()
        self._checker.add(Outcome(findings=findings, unchecked=doubts))


class _NeedsContents(Exception):
    pass


def _no_contents(address: int, size_bytes: int) -> NoReturn:
    raise _NeedsContents
