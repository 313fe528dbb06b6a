"""Compiles and samples every recorded config, as `tilewright profile` would. It needs no GPU.

python benchmarks/perf/analyse.py ANALYSES [GROUP...] [--only PREFIX]

A config takes about a second of one processor. The recordings were made with Triton 3.6, so use
that release. accuracy.py and fit.py read the output.
"""

import argparse
import importlib
import json
import lzma
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from cases import CASES
from record import METRICS

import tilewright
from tilewright.host import runtime
from tilewright.perf import lines, prediction
from tilewright.support.workers import Pool
from tilewright.targets.builder import Builder

TARGET = tilewright.target("h100")
RECORDED = Path(__file__).with_name("h100.jsonl")


def analyse(record):
    importlib.import_module(record["group"])
    case, rows = CASES[record["name"]], []
    with tilewright.check(TARGET, compile=False), closing(Builder(pool=Pool(1))) as builder:
        grid, given = case.make()
        for config, microseconds, *counters in record["rows"]:
            launch = runtime.describe(case.kernel, given, config, grid)
            found = prediction.start(launch, TARGET, builder).result()
            row = SimpleNamespace(case=case.name, group=case.group, family=case.family)
            row.config, row.microseconds = config, microseconds
            row.measured = dict(zip(METRICS, counters, strict=False))
            timing = lines.timing_of(found)
            row.counted = {name: timing.total(name) for name in METRICS}
            row.demand, row.limited_by = found.demand, found.limited_by
            rows.append(row)
    return rows


def for_each_record(function, groups, prefixes):
    """Call a function in parallel on the recorded cases. No groups or prefixes means all."""
    records = [
        each
        for each in map(json.loads, RECORDED.read_text().splitlines())
        if each["group"] in (groups or [each["group"]])
        and each["name"].startswith(tuple(prefixes or [""]))
    ]
    processes, context = len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context) as pool:
        return list(pool.map(function, records))


def load(path):
    with lzma.open(path) as file:
        return pickle.load(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("analyses", type=Path)
    parser.add_argument("groups", nargs="*")
    parser.add_argument("--only", action="append", help="take the cases that start with this")
    arguments = parser.parse_args()
    analyses = for_each_record(analyse, arguments.groups, arguments.only)
    with lzma.open(arguments.analyses, "w") as file:
        pickle.dump([row for rows in analyses for row in rows], file)


if __name__ == "__main__":
    main()
