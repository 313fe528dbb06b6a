import contextlib

import pytest

import tilewright
from tilewright.host import runtime
from tilewright.perf import prediction
from tilewright.targets.builder import Builder


@pytest.fixture(scope="package")
def builder():
    with contextlib.closing(Builder()) as started:
        yield started


@pytest.fixture
def target():
    return tilewright.target("h100")


@pytest.fixture
def predict(builder, target):
    """`predict(kernel, grid, *args)` gives a launch's `Prediction`, without making the launch."""

    def run(kernel, grid, *args, **kwargs):
        launch = runtime.describe(kernel, args, kwargs, grid)
        return prediction.start(launch, target, builder).result()

    with tilewright.check(target, compile=False):
        yield run
