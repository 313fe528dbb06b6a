"""Fits the cost model's weights to recorded timings, and replays the search on them.

python benchmarks/tuner_fit.py [--fit]    # needs SciPy, and no GPU

The timings are `tuner_record.py`'s, from an H100 80GB HBM3 with Triton 3.6.
"""

import argparse
import dataclasses
import json
import statistics
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import numpy as np
import tuner_kernels
from tuner_record import tuned

import tilewright
from tilewright.targets.builds import Build
from tilewright.tuner import session, space
from tilewright.tuner.call_site import Site
from tilewright.tuner.job import Job
from tilewright.tuner.meters import AT_ONCE
from tilewright.tuner.model import Weights
from tilewright.tuner.rounds import Rounds
from tilewright.tuner.search import Search
from tilewright.tuner.trials import Trial

RECORDED = Path(__file__).with_name("tuner_timings.jsonl")
TARGET = tilewright.target("h100")
# Set before anything was timed. A fit starts from these, and is drawn towards them.
GUESSES = {
    "launch": 8000,
    "program": 600,
    "dispatch": 20,
    "turn": 100,
    "reduction": 60,
    "memory_latency": 900,
    "pipelined_latency": 900,
    "group_matrix": 1.3,
    "warp_matrix": 1.7,
    "group_shared_byte": 0.008,
    "warp_shared_byte": 0.008,
    "l2_byte": 0.02,
    "store_byte": 0.03,
    "row_bytes": 24,
    "dram": 1.2,
    "float_lane": 0.006,
    "integer_lane": 0.001,
    "special_lane": 0.05,
    "access_byte": 0.004,
    "warp_turn": 5,
    "own_issue": 1,
    "own_matrix": 0.8,
    "own_l2": 0.5,
    "shallow": 0.3,
    "spill": 0.25,
    "sharpness": 2,
}


class Recorded:
    """A problem's timings, as a meter and as a compiler."""

    depth, width, started = "loadable", 1, AT_ONCE

    def __init__(self, problem, record, noise=0.01):
        self.name, self.noise, self.random = problem.name, noise, np.random.default_rng(0)
        kernel = tuned(problem)

        def survey(*args, grid, warmup):
            site = Site(kernel.fn, dict(zip(kernel.arg_names, args, strict=False)), grid)
            job = Job(kernel, kernel._request, site, TARGET)
            self.tuning = job._open()
            self.model = self.tuning.survey(job._prober)

        with mock.patch.object(kernel, "run", survey):
            problem.launcher()(kernel)
        self.tuning.compile, self.seconds, self.builds = self.compile, {}, {}
        for *values, microseconds, shared, registers, spilt in record["rows"]:
            label = space.text(dict(zip(record["settings"], values, strict=True)))
            if (at := self.tuning.places.get(label)) is None:
                continue
            self.builds[at] = Build(shared_bytes=shared, registers=registers, spill_bytes=spilt)
            if microseconds:
                self.seconds[at] = microseconds / 1e6

    def compile(self, at, depth):
        build = Future()
        build.set_result(self.builds[at] if at in self.seconds else Build(shared_bytes=2**18))
        return build

    def trials(self, places, witnesses, timed):
        wobble = self.random.lognormal(0, self.noise)
        return [Trial(status="ran", seconds=self.seconds[at] * wobble) for at in places]

    def regret(self, budget=24, beliefs=None, neighbours=()):
        """Search afresh, and return the winner's recorded time over the best."""
        tuning = self.tuning
        tuning.trials, tuning.builds, tuning.excluded = {}, {}, {}
        self.model.learn({})
        search = Search(self.model, tuning.configs, neighbours, beliefs)
        with mock.patch.object(session.Session, "compilers", 16):
            Rounds(tuning, self, self.model, lambda *_: None).search(search, budget)
        winner = min(tuning.timings, key=tuning.timings.get)
        return self.seconds[winner] / min(self.seconds.values())


def load(prefix=""):
    problems = {each.name: each for each in tuner_kernels.FITTED}
    records = map(json.loads, RECORDED.read_text().splitlines())
    records = [each for each in records if each["name"].startswith(prefix)]
    with tilewright.check(TARGET, compile=False):
        return [Recorded(problems[each["name"]], each) for each in records]


def fit(recorded):
    """Fit logarithms, so that the weights stay positive. Fast configs count most."""
    from scipy.optimize import least_squares

    start = GUESSES
    origin, samples = np.log(list(start.values())), []
    for each in recorded:
        each.model.learn(each.builds)
        logs = np.log(list(each.seconds.values()))
        emphasis = np.exp(logs.min() - logs) ** 1.5
        samples.append((each.model, list(each.seconds), logs, emphasis / np.linalg.norm(emphasis)))

    def weights(point):
        return Weights(**dict(zip(start, np.exp(point).tolist(), strict=True)))

    def errors(point):
        found = [0.03 * (point - origin)]
        for model, places, logs, emphasis in samples:
            error = np.log(model.seconds(weights(point))[places]) - logs
            level = error @ emphasis**2
            found += [(error - level) * emphasis, [0.3 * level]]  # The order matters most.
        return np.concatenate(found)

    # Nothing beats a data sheet.
    lowest = [
        -1e-9 if name in ("group_matrix", "warp_matrix", "dram") else -np.inf for name in start
    ]
    options = {"loss": "soft_l1", "f_scale": 0.05, "max_nfev": 40, "bounds": (lowest, np.inf)}
    return weights(least_squares(errors, origin, **options).x)


def held_out(recorded):
    """Replay each kernel's problems with weights that were fitted to the other kernels."""
    for kernel in dict.fromkeys(each.tuning.name for each in recorded):
        weights = fit([each for each in recorded if each.tuning.name != kernel])
        with mock.patch("tilewright.tuner.model.Weights", return_value=weights):
            for each in (each for each in recorded if each.tuning.name == kernel):
                yield each, [each.regret(budget) for budget in (1, 8, 24)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true", help="print the weights for the model")
    arguments, recorded = parser.parse_args(), load()
    if arguments.fit:
        for name, weight in dataclasses.asdict(fit(recorded)).items():
            print(f"    {name}: float = {float(f'{weight:.3g}')}")
        return
    print("time over the best after 1, 8 and 24 measurements; the usual list's over the last")
    usual = map(space.label, tuner_kernels.configs(tuner_kernels.TILES, tuner_kernels.USUAL_TILES))
    usual, rows, gains = list(usual), [], []
    for each, row in held_out(recorded):
        rows.append(row)
        if all(listed := [each.seconds.get(each.tuning.places.get(label)) for label in usual]):
            gains.append(min(listed) / min(each.seconds.values()) / row[-1])
            row = [*row, gains[-1]]
        print(f"{each.name:28}", *(f"{figure:.3f}" for figure in row))
    means = map(statistics.geometric_mean, (*zip(*rows, strict=True), gains))
    print(f"{'geometric mean':28}", *(f"{figure:.3f}" for figure in means))


if __name__ == "__main__":
    main()
