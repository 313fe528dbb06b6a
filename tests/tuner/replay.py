"""Replays the search on timings from an H100 80GB HBM3 with Triton 3.6.

`benchmarks/tuner_record.py` records them.
"""

import json
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import numpy as np
from tuner.recorded_problems import FITTED

import tilewright
from tilewright.targets import Build
from tilewright.tuner import context, space
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.job import TuningJob
from tilewright.tuner.scheduler import Scheduler
from tilewright.tuner.search import BayesianSearch
from tilewright.tuner.timers import ConfigTimer
from tilewright.tuner.trials import Trial

RECORDED = Path(__file__).with_name("h100_timings.jsonl")
TARGET = tilewright.target("h100")


class Recorded(ConfigTimer):
    """A problem's timings, which take the place of both the compiler and the GPU."""

    depth = "loadable"

    def __init__(self, problem, record, noise=0.01):
        self.name, self.noise, self.random = problem.name, noise, np.random.default_rng(0)
        kernel = problem.tuned()

        def analyze(*args, grid, warmup):
            site = CallSite(kernel.fn, args, {}, grid)
            self.tuning = TuningJob(kernel, kernel.request, site, TARGET)._analyze()
            self.model = self.tuning.model

        with mock.patch.object(kernel, "run", analyze):
            problem.launcher()(kernel)
        self.tuning.compile, self.seconds, self.builds = self.compile, {}, {}
        for *values, microseconds, shared, registers, spilled in record["rows"]:
            label = space.text(dict(zip(record["settings"], values, strict=True)))
            if (at := self.tuning.indices.get(label)) is None:
                continue
            self.builds[at] = Build(shared_bytes=shared, registers=registers, spill_bytes=spilled)
            if microseconds:
                self.seconds[at] = microseconds / 1e6

    def compile(self, at, depth):
        build = Future()
        build.set_result(self.builds[at] if at in self.seconds else Build(shared_bytes=2**18))
        return build

    def trials(self, indices, against, timed):
        noise = self.random.lognormal(0, self.noise)
        return [Trial(status="ran", seconds=self.seconds[at] * noise) for at in indices]

    def regret(self, budget=24, neighbours=()):
        """Search afresh, and return the winner's recorded time over the best."""
        tuning = self.tuning
        tuning.trials, tuning.builds, tuning.excluded = {}, {}, {}
        self.model.learn({})
        search = BayesianSearch(self.model, tuning.configs, neighbours)
        with mock.patch.object(context.TuningContext, "compilers", 16):
            Scheduler(tuning, self, None).search(search, budget)
        winner = min(tuning.timings, key=tuning.timings.get)
        return self.seconds[winner] / min(self.seconds.values())


def load(prefix=""):
    problems = {each.name: each for each in FITTED}
    records = map(json.loads, RECORDED.read_text().splitlines())
    records = [each for each in records if each["name"].startswith(prefix)]
    with tilewright.check(TARGET, compile=False):
        return [Recorded(problems[each["name"]], each) for each in records]
