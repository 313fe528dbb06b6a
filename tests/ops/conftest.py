"""These tests run on a real GPU where there is one, and under the checker elsewhere."""

import logging

import pytest
import torch

import tilewright


@pytest.fixture
def checked():
    """The report of a check on an emulated GPU. The test fails if a kernel has a finding."""
    with tilewright.check(compile=False) as report:
        yield report
    assert not report.findings and not report.unchecked, str(report)


@pytest.fixture
def real_or_emulated_gpu(request):
    torch.manual_seed(0)
    if not torch.cuda.is_available():
        request.getfixturevalue("checked")


@pytest.fixture
def calls(caplog):
    """`calls()` lists the calls that our kernels took since it was last asked."""
    caplog.set_level(logging.DEBUG, logger="tilewright.ops")

    def taken():
        labels = [line for line in caplog.messages if line.startswith("TILEWRIGHT_")]
        caplog.clear()
        return labels

    return taken
