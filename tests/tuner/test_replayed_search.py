"""Replays timings that `benchmarks/tuner_record.py` took on an H100."""

import math

import pytest
import torch
from tuner import recorded_problems, replay
from tuner.tuner_samples import count_up, increment

import tilewright
from tilewright.tuner.search import Neighbour


@pytest.fixture
def recorded(emulated, monkeypatch):
    def empty(*shape, dtype=torch.float16):
        return torch.empty(shape, device="cuda", dtype=dtype)

    monkeypatch.setattr(recorded_problems, "random", empty)
    return lambda name: replay.load(name)[0]


@pytest.mark.parametrize("name", ["linear 3072x3072x2048", "linear 256x384x6144", "gated"])
def test_24_measurements_come_within_3_percent_of_the_best(recorded, name):
    problem = recorded(name)
    assert problem.regret(24) < 1.03
    assert len(problem.tuning.trials) == 24 < len(problem.seconds) / 2


def test_measurements_and_neighbours_overrule_the_model(recorded):
    problem = recorded("linear 3072x3072x2048")
    problem.depth = "memory"  # One config at a time, as with `measure`.
    for at, config in enumerate(problem.tuning.configs):
        if at in problem.seconds:  # Small tiles and few stages, which the model thinks worst.
            sizes = (*config.kwargs.values(), config.num_stages)
            problem.seconds[at] = 1e-6 * math.prod(sizes) ** 0.3
    assert problem.regret(1) > 2
    assert problem.regret(24) < 1.1
    trials = problem.tuning.trials.items()
    ratios = {problem.tuning.indices[label]: t.seconds / t.predicted for label, t in trials}
    assert problem.regret(1, neighbours=[Neighbour(1.0, ratios)]) < 1.5


def test_a_new_key_starts_from_what_the_store_knows_of_its_neighbour(emulated):
    asked = []

    def measure(config):
        asked.append(config.num_warps)
        return 1e-3 / config.num_warps

    space = {"BLOCK": [256], "num_warps": [1, 2, 4, 8, 16, 32]}
    for n, budget in ((1000, 6), (1008, 1)):
        count_up(
            tilewright.autotune(key=["n"], space=space, measure=measure, budget=budget)(increment),
            n,
        )
    assert asked[0] != 32 and asked[6:] == [32]
