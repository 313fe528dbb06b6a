"""Fits the time model's calibration to recorded timings. It needs SciPy, and no GPU.

python benchmarks/perf/fit.py ANALYSES [--leave-out]

ANALYSES is the file that analyse.py writes. This prints the lines for `perf/calibration.py`. With
`--leave-out`, it judges each family by a calibration that was fitted without it.
"""

import argparse
from dataclasses import asdict, fields, replace
from pathlib import Path

import accuracy
import analyse
import numpy as np
from scipy.optimize import least_squares

from tilewright.perf import model, timeline
from tilewright.perf.calibration import Calibration
from tilewright.perf.usage import AMOUNTS, Usage

NAMES = [each.name for each in fields(Calibration)]
PULL, ROOM = 0.2, 0.1
# A fit stays within ROOM of these, which are read off the microbenchmarks or the hardware's rates.
MEASURED = {
    "launch": 7500,
    "dispatch": 158,
    "l1_latency": 35,
    "dram_latency": 700,
    "shared_latency": 26,
    "shuffle_latency": 22,
    "special_latency": 15,
    "group_matrix": 1.05,
    "shared_pass": 1,
    "conflict": 1,
    "issue": 1.05,
    "dram_read": 1.07,
    "dram_write": 1.02,
}
NO_FASTER_THAN_RATED = ("issue", "integer", "special", "warp_matrix", "group_matrix")
NO_FASTER_THAN_RATED += ("dram_read", "dram_write")
IN_TIMELINE = [
    *(name for name in NAMES if name.endswith(("_latency", "_pass", "_matrix"))),
    *("miss_power", "lockstep", "issue", "conflict", "link_read_sector", "link_read_line"),
]


class Problem:
    """Following the code is slow, so a program's path is linearized around one calibration."""

    def __init__(self, rows):
        self.rows = rows
        self.times = np.array([row.microseconds for row in rows])
        loads = [row.demand.workload(*timeline.path(row.demand, Calibration())) for row in rows]

        def column(items, name):
            return np.array([getattr(each, name) for each in items], float)

        usage = Usage(**{name: column([it.usage for it in loads], name) for name in AMOUNTS})
        others = (each.name for each in fields(model.Workload) if each.name != "usage")
        self.work = model.Workload(usage=usage, **{name: column(loads, name) for name in others})
        _, self.cases, counts = np.unique([row.case for row in rows], False, True, True)
        best = np.array([self.times[self.cases == each].min() for each in self.cases])
        is_kernel = np.array([row.group != "micro" for row in rows])
        # A case with many configs counts for more, but not in proportion. Among its fast configs
        # the order matters too, since a tuner picks from those.
        self.weights = (counts[self.cases] / 16) ** -0.25
        self.closeness = is_kernel * (best / self.times) ** 3

    def move_to(self, calibration):
        self.origin, self.paths = calibration, self._paths(calibration)

    def differentiate(self):
        nudged = {
            name: replace(self.origin, **{name: 1.1 * getattr(self.origin, name)})
            for name in IN_TIMELINE
        }
        self.slopes = {
            name: (self._paths(each) / self.paths - 1) / 0.1 for name, each in nudged.items()
        }

    def cycles(self, c):
        changes = (
            it * (getattr(c, n) / getattr(self.origin, n) - 1) for n, it in self.slopes.items()
        )
        work = replace(self.work, path=self.paths * np.maximum(1 + sum(changes), 0.2))
        return model.cycles(work, analyse.TARGET, c)

    def microseconds(self, calibration):
        return self.cycles(calibration).total / analyse.TARGET.max_clock_hertz * 1e6

    def fit(self, chosen):
        """Logarithms are fitted, so that every figure stays positive."""
        prior = np.log(list((asdict(Calibration()) | MEASURED).values()))

        def calibration(point):
            return Calibration(**dict(zip(NAMES, np.exp(point).tolist(), strict=True)))

        def residuals(point):
            errors = np.log(self.microseconds(calibration(point)) / self.times)
            totals = np.maximum(np.bincount(self.cases, self.closeness), 1e-9)
            levels = (np.bincount(self.cases, errors * self.closeness) / totals)[self.cases]
            order = 1.5 * (errors - levels) * self.closeness
            parts = (each * self.weights * chosen for each in (errors, order))
            return np.concatenate([*parts, PULL * (point - prior)])

        room = np.array([ROOM if name in MEASURED else np.inf for name in NAMES])
        rated = [0 if name in NO_FASTER_THAN_RATED else -np.inf for name in NAMES]
        least, most = np.maximum(prior - room, rated), prior + room
        start = np.clip(np.log(list(asdict(self.origin).values())), least + 1e-3, most - 1e-3)
        options = {"bounds": (least, most), "loss": "soft_l1", "f_scale": 0.08, "max_nfev": 15}
        return calibration(least_squares(residuals, start, **options).x)

    def _paths(self, calibration):
        return np.array([timeline.path(row.demand, calibration).cycles for row in self.rows])


def leave_out(problem):
    predicted, families = problem.times.copy(), np.array([row.family for row in problem.rows])
    for family in {row.family for row in problem.rows if row.group != "micro"}:
        inside = families == family
        predicted[inside] = problem.microseconds(problem.fit(~inside))[inside]
    return predicted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("analyses", type=Path)
    parser.add_argument("--leave-out", action="store_true")
    arguments = parser.parse_args()
    rows = [row for row in analyse.load(arguments.analyses) if row.group in ("micro", "fitted")]
    problem = Problem(rows)
    problem.move_to(Calibration())
    problem.differentiate()
    for _ in range(3):
        problem.move_to(problem.fit(True))
    for name, value in asdict(problem.origin).items():
        print(f"    {name}: float = {float(f'{value:.3g}')}")
    predicted = leave_out(problem) if arguments.leave_out else problem.microseconds(problem.origin)
    accuracy.print_times(rows, predicted)


if __name__ == "__main__":
    main()
