"""Times every config of some cases on a GPU, and reads its counters with Nsight Compute.

python benchmarks/perf/record.py OUTPUT.jsonl GROUP... [--only PREFIX]

A group is a file of cases here. A row of the output has a config, its microseconds as
`triton.testing.do_bench` measures them, and the METRICS.
"""

import argparse
import csv
import importlib
import io
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time

import torch
import triton
from cases import CASES

from tilewright.perf.timer import GpuTimer

METRICS = {
    f"{action}_{what}": f"l1tex__t_{what}_pipe_lsu_mem_global_op_{op}.sum"
    for action, op in (("load", "ld"), ("store", "st"))
    for what in ("requests", "sectors")
} | {
    "instructions": "smsp__inst_executed.sum",
    "shared_passes": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "dram_read_bytes": "dram__bytes_read.sum",
    "dram_write_bytes": "dram__bytes_write.sum",
    "l2_read_sectors": "lts__t_sectors_srcunit_tex_op_read.sum",
}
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
    """Yield each config that fits the GPU, after launching it once."""
    grid, given = case.make()
    for config in case.configs:

        def launch(config=config):
            case.kernel[grid](*given, **config)

        try:
            launch()
        except triton.OutOfResources:
            continue
        yield config, launch


def microseconds(timer, launch):
    """The host stays ahead of the GPU, as it does in `do_bench` unless it is busy."""
    (first,), _ = timer.time_queued(launch, 1, lambda: None, 3e-4)
    times, _ = timer.time_queued(launch, 3 if first > 1e-3 else 9, lambda: None, 2e-4)
    return round(1e6 * statistics.median(times), 2)


def under_profiler(cases):
    """Run this file again under ncu, and return the counters of each launch."""
    names = "|".join({each.kernel.__name__ for each in cases})
    command = ["ncu", "--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none"]
    command += ["--metrics", ",".join(METRICS.values()), "-k", f"regex:^({names})$"]
    command += [sys.executable, *sys.argv, "--launch-only"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *rows = csv.DictReader(io.StringIO(text[text.index('"ID"') :]))
    return [[round(float(row[it].replace(",", ""))) for it in METRICS.values()] for row in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("groups", nargs="+")
    parser.add_argument("--only", action="append", help="take the cases that start with this")
    parser.add_argument("--launch-only", action="store_true", help=argparse.SUPPRESS)
    arguments, started = parser.parse_args(), time.perf_counter()
    cases = chosen(arguments)
    if arguments.launch_only:
        for case in cases:
            list(launchers(case))
        return torch.cuda.synchronize()

    def save(step):
        with open(arguments.output, "w") as output:
            for case in cases:
                record = {"name": case.name, "rows": rows[case.name]}
                print(json.dumps(record, separators=",:"), file=output)
        print(f"{step} after {time.perf_counter() - started:.0f} s", flush=True)

    tasks = [(each.group, each.name, part) for each in cases for part in range(_PARTS)]
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(compile_part, tasks, chunksize=1)
    print(f"compiled after {time.perf_counter() - started:.0f} s", flush=True)
    timer = GpuTimer(256 * 2**20)
    rows = {
        case.name: [[config, microseconds(timer, launch)] for config, launch in launchers(case)]
        for case in cases
    }
    save("timed")
    every = (row for each in rows.values() for row in each)
    for row, counters in zip(every, under_profiler(cases), strict=True):
        row += counters
    save("profiled")


if __name__ == "__main__":
    main()
