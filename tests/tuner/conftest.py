import os
from pathlib import Path

import pytest
import torch

import tilewright
from tilewright.tuner import context, timers


@pytest.fixture(autouse=True)
def store_path(tmp_path, monkeypatch):
    path = tmp_path / "data" / "tuning.sqlite"
    monkeypatch.setenv("TILEWRIGHT_TUNING_DB", str(path))
    return path


@pytest.fixture(autouse=True)
def _no_forecasts(request, monkeypatch):
    """Each takes a whole compile, so a test that is about them asks for `forecasts`."""
    if "forecasts" not in request.fixturenames:
        monkeypatch.setattr("tilewright.tuner.forecasts.COUNT", 0)


@pytest.fixture
def forecasts(monkeypatch):
    monkeypatch.setattr("tilewright.tuner.forecasts.COUNT", 4)


@pytest.fixture(scope="package", autouse=True)
def _workers():
    yield
    context.current().close()


@pytest.fixture
def emulated():
    with tilewright.check(compile=False, threads=1) as report:
        yield report


@pytest.fixture
def emulated_workers(monkeypatch):
    """Have the measuring workers emulate their GPU."""
    monkeypatch.setattr(timers, "_SERVICE", "emulated_worker")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture
def timing_device(request, monkeypatch):
    """A GPU for the tuner to time on: the real one, if there is one."""
    if torch.cuda.is_available():
        yield
        return
    request.getfixturevalue("emulated_workers")
    monkeypatch.setattr(context.TuningContext, "has_gpu", True)
    with tilewright.check(compile=False, threads=1):
        yield
