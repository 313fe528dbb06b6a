"""Compares predicted times and counters with those that an H100 gave. It needs no GPU.

python benchmarks/perf/accuracy.py ANALYSES [GROUP...]

ANALYSES is the file that analyse.py writes. The default group is `held_out`.
"""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

import analyse
import numpy as np

from tilewright.perf import model, timeline
from tilewright.perf.calibration import Calibration

COUNTERS = ("load_requests", "load_sectors", "store_requests", "store_sectors")


def microseconds(demand):
    work = demand.workload(*timeline.path(demand, Calibration()))
    return (
        model.cycles(work, demand.target, Calibration()).total / demand.target.max_clock_hertz * 1e6
    )


def print_times(rows, predicted):
    """`pick` is the time of the config that is predicted to be fastest, over the best time."""
    cases = defaultdict(list)
    for row, time in zip(rows, predicted, strict=True):
        if row.group != "micro":
            cases[row.case].append((time, row.microseconds))
    errors, picks = [], []
    print(f"{'predicted over measured':36} least median  most  pick")
    for name, pairs in cases.items():
        ratios = np.divide(*np.transpose(pairs))
        errors += list(abs(ratios - 1))
        picks.append(min(pairs, key=lambda pair: pair[0])[1] / min(time for _, time in pairs))
        print(f"{name:36}", *(f"{x:5.2f}" for x in (*np.quantile(ratios, [0, 0.5, 1]), picks[-1])))
    print(
        f"{len(errors)} launches of {len(cases)} problems: median error {np.median(errors):.1%}, "
        f"{np.mean(np.array(errors) <= 0.4):.1%} within 40%, "
        f"pick {statistics.geometric_mean(picks):.3f}"
    )


def print_counters(rows):
    misses, profiled = defaultdict(int), [row for row in rows if row.measured]
    for row in profiled:
        pairs = ((row.counted[name], row.measured[name]) for name in COUNTERS)
        misses[row.case] += any(abs(ours - theirs) > 0.02 * theirs for ours, theirs in pairs)
    agreeing = len(profiled) - sum(misses.values())
    print(f"all four counters are within 2% in {agreeing} of {len(profiled)} launches")
    for name, count in misses.items():
        if count:
            print(f"  not in {count} of {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("analyses", type=Path)
    parser.add_argument("groups", nargs="*", default=["held_out"])
    arguments = parser.parse_args()
    rows = [row for row in analyse.load(arguments.analyses) if row.group in arguments.groups]
    print_times(rows, [microseconds(row.demand) for row in rows])
    print_counters(rows)


if __name__ == "__main__":
    main()
