"""Times every config of some cases on a GPU, and reads its counters with Nsight Compute.

python benchmarks/perf/record.py OUTPUT.jsonl GROUP... [--only PREFIX]

A group is a file of cases here. A row of the output has a config, its microseconds as
`triton.testing.do_bench` measures them, and the METRICS if there was time to read them.
"""

import argparse
import contextlib
import csv
import importlib
import io
import json
import multiprocessing
import os
import random
import subprocess
import sys
import time
from functools import partial

import torch
import triton
from cases import CASES

METRICS = {
    f"{action}_{what}": f"l1tex__t_{what}_pipe_lsu_mem_global_op_{op}.sum"
    for action, op in (("load", "ld"), ("store", "st"))
    for what in ("requests", "sectors")
} | {"instructions": "smsp__inst_executed.sum"}
_PARTS = 8


def chosen(arguments):
    for group in arguments.groups:
        importlib.import_module(group)
    return [
        each
        for each in CASES.values()
        if each.group in arguments.groups and each.name.startswith(tuple(arguments.only or [""]))
    ]


def compile_part(task):
    """Fill Triton's cache, so that the process that measures has nothing to wait for."""
    group, name, part = task
    importlib.import_module(group)
    case = CASES[name]
    grid, given = case.make()
    for config in case.configs[part::_PARTS]:
        case.kernel.warmup(*given, grid=grid, **config)


def launchers(case):
    """Return a function for each config."""
    grid, given = case.make()
    return [partial(case.kernel[grid], *given, **config) for config in case.configs]


def timed(case):
    rows = []
    for config, launch in zip(case.configs, launchers(case), strict=True):
        with contextlib.suppress(triton.OutOfResources):
            milliseconds = triton.testing.do_bench(launch, 0.1, 2.5, return_mode="median")
            rows.append([config, round(1e3 * milliseconds, 2)])
    return rows


def launch_in_turns(cases, seconds):
    """Profiling is slow, so the cases take turns, each with its configs in a random order."""
    random.seed(0)
    turns = [
        (turn, case.name, at, launch)
        for case in cases
        for turn, (at, launch) in enumerate(
            random.sample([*enumerate(launchers(case))], len(case.configs))
        )
    ]
    deadline = time.monotonic() + seconds
    for _, name, at, launch in sorted(turns, key=lambda each: each[0]):
        with contextlib.suppress(triton.OutOfResources):
            launch()
            print(json.dumps([name, at]), file=sys.stderr)
        if time.monotonic() > deadline:
            break
    torch.cuda.synchronize()


def profiled(cases):
    """Run this file again under ncu. Yield the case, the config and the counters of each launch."""
    names = "|".join({each.kernel.__name__ for each in cases})
    command = ["ncu", "--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none"]
    command += ["--cache-control", "none", "--metrics", ",".join(METRICS.values())]
    command += ["-k", f"regex:^({names})$", sys.executable, *sys.argv, "--launch-only"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    _, *rows = csv.DictReader(io.StringIO(done.stdout[done.stdout.index('"ID"') :]))
    launches = (json.loads(line) for line in done.stderr.splitlines() if line.startswith('["'))
    for (name, at), row in zip(launches, rows, strict=True):
        counters = [round(float(row[each].replace(",", ""))) for each in METRICS.values()]
        yield name, CASES[name].configs[at], counters


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("groups", nargs="+")
    parser.add_argument("--only", action="append", help="take the cases that start with this")
    parser.add_argument("--ncu-seconds", type=float, default=60, help="how long to read counters")
    parser.add_argument("--launch-only", action="store_true", help=argparse.SUPPRESS)
    arguments, started = parser.parse_args(), time.perf_counter()
    if not torch.cuda.device_count():
        sys.exit("this needs a GPU, and torch sees none")
    cases = chosen(arguments)
    if arguments.launch_only:
        launch_in_turns(cases, arguments.ncu_seconds)
        return

    def save(step):
        with open(arguments.output, "w") as output:
            for case in cases:
                record = {"name": case.name, "group": case.group, "rows": rows[case.name]}
                print(json.dumps(record, separators=",:"), file=output)
        print(f"{step} after {time.perf_counter() - started:.0f} s", flush=True)

    tasks = [(each.group, each.name, part) for each in cases for part in range(_PARTS)]
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(compile_part, tasks, chunksize=1)
    rows = {case.name: timed(case) for case in cases}
    save("timed")
    for name, config, counters in profiled(cases) if arguments.ncu_seconds else ():
        next(row for row in rows[name] if row[0] == config).extend(counters)
    save("profiled")


if __name__ == "__main__":
    main()
