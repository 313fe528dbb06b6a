import contextlib
import os

import pytest

import tilewright


@pytest.fixture
def on():
    """`on(target)` gives a test of results a device: the executor, or with TILEWRIGHT_TEST_GPU=1 a
    real Hopper GPU."""
    reports = []
    with contextlib.ExitStack() as stack:

        def enter(target="sm_90"):
            if not os.environ.get("TILEWRIGHT_TEST_GPU"):
                reports.append(stack.enter_context(tilewright.check(target, compile=False)))
            elif target != "sm_90":
                pytest.skip(f"needs {target}")

        yield enter
    for report in reports:
        assert report.launches and not report.findings and not report.unchecked, str(report)
