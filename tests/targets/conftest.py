import contextlib
from dataclasses import dataclass, field

import pytest

from tilewright import host
from tilewright.checker.compiling import Compiling
from tilewright.targets import target
from tilewright.targets.builder import Builder


@pytest.fixture(scope="session")
def builder():
    """One set of workers for all the tests that need no fresh ones."""
    with contextlib.closing(Builder()) as shared:
        yield shared


@dataclass
class Seen:
    """An observer that hands each launch to the targets' checks, and does not run it."""

    compiling: Compiling
    findings: list = field(default_factory=list)
    skipped: list = field(default_factory=list)
    launches: list = field(default_factory=list)

    def launch(self, launch):
        self.launches.append(launch)
        self.take(self.compiling.before(launch))

    def fits(self, launch):
        return self.compiling.fits(launch)

    def take(self, outcome):
        self.findings += outcome.findings
        self.skipped += outcome.unchecked

    def finding(self, finding):
        self.findings.append(finding)

    def skip(self, unchecked, outputs=()):
        self.skipped.append(unchecked)

    @property
    def messages(self):
        assert not self.skipped
        return [finding.message for finding in self.findings]


@pytest.fixture
def compiled_for(builder):
    """`with compiled_for("sm_90") as seen:` checks the launches made inside it."""

    @contextlib.contextmanager
    def checking(*names, compile=True, configs="all"):
        targets = [target(name) for name in names]
        seen = Seen(Compiling(targets, builder if compile else None))
        with host.emulate(targets[0], seen, configs=configs):
            yield seen
        seen.take(seen.compiling.drain())

    return checking
