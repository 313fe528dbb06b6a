"""Fits the cost model's weights to recorded timings, and replays the search on them.

python benchmarks/tuner_fit.py [--fit]    # needs SciPy, and no GPU

The timings are in `tests/tuner/h100_timings.jsonl`, which `tuner_record.py` wrote.
"""

import argparse
import dataclasses
import statistics
from unittest import mock

import numpy as np
import tuner_kernels

from tilewright.tuner import space
from tilewright.tuner.cost_model import Weights

# Set before anything was timed. A fit starts from these, and is drawn towards them.
GUESSES = {
    "launch": 8000,
    "program": 600,
    "dispatch": 20,
    "iteration": 100,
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
    "float_element": 0.006,
    "integer_element": 0.001,
    "special_element": 0.05,
    "access_byte": 0.004,
    "warp_iteration": 5,
    "own_issue": 1,
    "own_matrix": 0.8,
    "own_l2": 0.5,
    "shallow": 0.3,
    "spill": 0.25,
    "sharpness": 2,
}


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
        for model, indices, logs, emphasis in samples:
            error = np.log(model.seconds(weights(point))[indices]) - logs
            level = error @ emphasis**2
            found += [(error - level) * emphasis, [0.3 * level]]  # The order matters most.
        return np.concatenate(found)

    # No rate may exceed the data sheet's.
    lowest = [
        -1e-9 if name in ("group_matrix", "warp_matrix", "dram") else -np.inf for name in start
    ]
    options = {"loss": "soft_l1", "f_scale": 0.05, "max_nfev": 40, "bounds": (lowest, np.inf)}
    return weights(least_squares(errors, origin, **options).x)


def held_out(recorded):
    """Replay each kernel's problems with weights that were fitted to the other kernels."""
    for kernel in dict.fromkeys(each.tuning.name for each in recorded):
        weights = fit([each for each in recorded if each.tuning.name != kernel])
        with mock.patch("tilewright.tuner.cost_model.Weights", return_value=weights):
            for each in (each for each in recorded if each.tuning.name == kernel):
                yield each, [each.regret(budget) for budget in (1, 8, 24)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true", help="print the weights for the model")
    arguments, recorded = parser.parse_args(), tuner_kernels.replay.load()
    if arguments.fit:
        for name, weight in dataclasses.asdict(fit(recorded)).items():
            print(f"    {name}: float = {float(f'{weight:.3g}')}")
        return
    print("time over the best after 1, 8 and 24 measurements; the usual list's over the last")
    usual = map(space.label, tuner_kernels.configs(tuner_kernels.TILES, tuner_kernels.USUAL_TILES))
    usual, rows, gains = list(usual), [], []
    for each, row in held_out(recorded):
        rows.append(row)
        if all(listed := [each.seconds.get(each.tuning.indices.get(label)) for label in usual]):
            gains.append(min(listed) / min(each.seconds.values()) / row[-1])
            row = [*row, gains[-1]]
        print(f"{each.name:28}", *(f"{figure:.3f}" for figure in row))
    means = map(statistics.geometric_mean, (*zip(*rows, strict=True), gains))
    print(f"{'geometric mean':28}", *(f"{figure:.3f}" for figure in means))


if __name__ == "__main__":
    main()
