"""Time casts, copies, reductions and norms on a GPU, beside PyTorch, Inductor, FlagGems and a copy.

    python benchmarks/ops_rows.py --jobs 16

Times are measured as in ops_layouts.py. Each library runs the same PyTorch expression: ours under
`enable()`, and FlagGems, if it is installed, under `use_gems()`. With `--jobs`, processes first
fill the compilers' caches. All autotuning and timing is then done by one process.
"""

import argparse
import contextlib
import functools
import importlib.util
import multiprocessing
import os
import statistics
import tempfile

import needs
import torch
import triton
from ops_layouts import copy_of, gpu_microseconds, host_microseconds, print_row
from torch.nn import functional

import tilewright

WARMING_SECONDS = 60
SETTINGS = {
    "bf16": (torch.bfloat16, (8192, 8192), (2**20, 64)),
    "fp32": (torch.float32, (8192, 8192), (2**20, 64)),
    "odd": (torch.bfloat16, (8191, 4099), (1000003, 61)),
}


def layer_norm(x, weight, bias):
    return functional.layer_norm(x, x.shape[-1:], weight, bias)


CASES = {
    "cast to fp8": ("x", lambda x: x.to(torch.float8_e4m3fn)),
    "transposed copy": ("x", lambda x: x.t().contiguous()),
    "masked_fill": ("x mask", lambda x, mask: x.masked_fill(mask, -1.0)),
    "cat": ("half half", lambda left, right: torch.cat([left, right], 1)),
    "sum rows": ("x", lambda x: x.sum(1)),
    "sum columns": ("x", lambda x: x.sum(0)),
    "sum narrow rows": ("narrow", lambda x: x.sum(1)),
    "amax rows": ("x", lambda x: x.amax(1)),
    "argmax rows": ("x", lambda x: x.argmax(1)),
    "var rows": ("x", lambda x: x.var(1)),
    "softmax rows": ("x", lambda x: x.softmax(1)),
    "softmax columns": ("x", lambda x: x.softmax(0)),
    "softmax narrow": ("narrow", lambda x: x.softmax(1)),
    "layer_norm": ("x row row", layer_norm),
    "layer_norm narrow": ("narrow short short", layer_norm),
    "rms_norm": ("x row", lambda x, weight: functional.rms_norm(x, x.shape[-1:], weight, 1e-6)),
    "cumsum rows": ("x", lambda x: x.cumsum(1)),
}


def inputs_of(case, dtype, wide, narrow):
    shapes = {"x": wide, "mask": wide, "half": (wide[0], wide[1] // 2), "row": wide[1:]}
    shapes |= {"narrow": narrow, "short": narrow[1:]}
    drawn = {name: functools.partial(torch.randn, it, device="cuda") for name, it in shapes.items()}
    return [
        drawn[it]() > 0 if it == "mask" else drawn[it]().to(dtype) for it in CASES[case][0].split()
    ]


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, options={"autotune_local_cache": False})


def libraries(names):
    """Return for each library what switches it on, and what it makes of a function."""
    found = {"Tilewright": (tilewright.enable, None), "PyTorch": (contextlib.nullcontext, None)}
    found["Inductor"] = contextlib.nullcontext, compiled
    if "FlagGems" in names and importlib.util.find_spec("flag_gems"):
        found["FlagGems"] = importlib.import_module("flag_gems").use_gems, None
    return {name: each for name, each in found.items() if name in names}


def check(result, function, inputs):
    exact = function(*(each.double() if each.is_floating_point() else each for each in inputs))
    if result.itemsize == 1 or not result.is_floating_point():
        assert torch.equal(result.double(), function(*inputs).double())
    else:
        error = (result.double() - exact).norm() / exact.norm()
        assert error < 4 * torch.finfo(result.dtype).eps, error


def measure(names, setting, case, timer=gpu_microseconds):
    inputs, function = inputs_of(case, *SETTINGS[setting]), CASES[case][1]
    times = {}
    for name, (switch, prepare) in libraries(names).items():
        call = functools.partial(prepare(function) if prepare else function, *inputs)
        try:
            with switch():
                result = call()
                times[name] = timer(call)
        except Exception as error:
            if name == "Tilewright":
                raise
            print(f"{name} fails on {case}: {error!r:.200}")
            times[name] = float("nan")
        if name == "Tilewright":
            check(result, function, inputs)
            copy = copy_of(inputs, result)
    return {**times, "copy": timer(copy)}


def warm(names, job):
    os.environ["FLAGGEMS_CACHE_DIR"] = tempfile.mkdtemp()  # Its tuning here is disturbed.
    measure(names, *job, timer=lambda call: 0)


def time_setting(names, setting):
    rows = []
    for case in CASES:
        rows.append(row := measure(names, setting, case))
        if len(rows) == 1:
            print_row(f"\n{setting}, in microseconds ", [*row, "over copy"])
        over = f"{row['Tilewright'] / row['copy']:.2f}x"
        print_row(case, [*(f"{each:.1f}" for each in row.values()), over])
    ratios = ([row[name] / row["copy"] for row in rows if row[name] > 0] for name in rows[0])
    print_row(
        "geometric mean over copy", [f"{statistics.geometric_mean(it):.3f}x" for it in ratios]
    )


def alone_and_in_a_graph(call):
    """A graph's replay does not wait for the host."""
    eager = gpu_microseconds(call)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return [f"{each:.1f}" for each in (eager, gpu_microseconds(graph.replay))]


def time_lists():
    labels = ["Tilewright", "in a graph", "PyTorch", "in a graph"]
    print_row("\n128 tensors of fp32, in microseconds ", labels)
    sizes = [768, 768 * 768, 768 * 768, 768 * 3072] * 32
    x, y, z = ([torch.rand(size, device="cuda") + 1 for size in sizes] for _ in range(3))
    calls = {"mul_": (x, 1.0), "addcdiv_": (x, y, z, [0.0] * len(x)), "sqrt": (y,), "norm": (y,)}
    for name, inputs in calls.items():
        call = functools.partial(getattr(torch, f"_foreach_{name}"), *inputs)
        with tilewright.enable():
            ours = alone_and_in_a_graph(call)
        print_row(f"_foreach_{name}", [*ours, *alone_and_in_a_graph(call)])


def time_host():
    print_row("\nhost time of a call, in microseconds ", ["enable()", "PyTorch", "ratio"])
    calls = {
        case: functools.partial(function, *inputs_of(case, torch.bfloat16, (16, 1024), (256, 64)))
        for case, (_, function) in CASES.items()
    }
    long = torch.randn(2**20, device="cuda")
    lists = [list(torch.randn(100, 1024, device="cuda")) for _ in range(3)]
    calls |= {
        "add": functools.partial(torch.add, lists[0][0], lists[0][1]),
        "fill_": functools.partial(lists[0][0].fill_, 1.0),
        "copy_": functools.partial(lists[0][0].copy_, lists[0][1]),
        "sum of one long row": long.sum,
        "_foreach_mul_, 100 tensors": functools.partial(torch._foreach_mul_, lists[0], 1.0),
        "_foreach_sqrt, 100 tensors": functools.partial(torch._foreach_sqrt, lists[0]),
        "_foreach_norm, 100 tensors": functools.partial(torch._foreach_norm, lists[0]),
        "_foreach_addcdiv_, 100 tensors": functools.partial(
            torch._foreach_addcdiv_, *lists, [0.0] * 100
        ),
    }
    for case, call in calls.items():
        with tilewright.enable():
            ours = host_microseconds(call, calls=100)
        theirs = host_microseconds(call, calls=100)
        print_row(case, [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}x"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--settings", nargs="*", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--beside", nargs="*", default=["PyTorch", "Inductor", "FlagGems"])
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    needs.gpu()
    names = ["Tilewright", *options.beside]
    if options.jobs > 1:
        jobs = [(setting, case) for case in CASES for setting in options.settings]
        with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
            pool.map_async(functools.partial(warm, names), jobs, 1).wait(WARMING_SECONDS)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    time_host()
    time_lists()
    for setting in options.settings:
        time_setting(names, setting)


if __name__ == "__main__":
    main()
