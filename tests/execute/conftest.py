import os

import pytest

import tilewright


@pytest.fixture
def device():
    """A device for a test of results: the executor, or with TILEWRIGHT_TEST_GPU=1 a real GPU."""
    if os.environ.get("TILEWRIGHT_TEST_GPU"):
        yield
        return
    with tilewright.check(compile=False) as report:
        yield
    assert not report.findings, str(report)
    assert not report.unchecked, str(report)
    assert report.launches > 0
