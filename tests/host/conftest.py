import pytest

from tilewright import host
from tilewright.targets import target


class Recorder:
    """An observer that keeps what it is told. It runs a launch only if given a `runner`."""

    def __init__(self):
        self.launches, self.findings, self.skipped = [], [], []
        self.runner = lambda launch: None

    def launch(self, launch):
        self.launches.append(launch)
        self.runner(launch)

    def finding(self, finding):
        self.findings.append(finding)

    def fits(self, launch):
        return True

    def skip(self, unchecked, outputs):
        self.skipped.append(unchecked)


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def recording_gpu(recorder):
    with host.emulate(target("sm_90"), recorder):
        yield recorder
