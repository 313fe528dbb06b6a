"""Measures the judge on KernelBench, against what a GPU computes at the real sizes.

    python benchmarks/judge_kernelbench.py write KERNELBENCH FOLDER   # answers and mutants
    python benchmarks/judge_kernelbench.py run FOLDER                 # on a GPU
    python benchmarks/judge_kernelbench.py judge FOLDER [--jobs N]    # needs none
    python benchmarks/judge_kernelbench.py table FOLDER

KERNELBENCH is the folder with `level1`, in a checkout of ScalingIntelligence/KernelBench.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import multiprocessing
import runpy
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import judge_answers
import psutil

MUTANTS, SECONDS, GIGABYTES = 7, 20, 76
LEAST_ERROR, MARGIN = 1e-4, 4
"""A mutant is wrong if its error is above the first, and this many times its honest answer's."""


def write(options):
    edits = {}
    for (level, number), parts in judge_answers.ANSWERS.items():
        (problem,) = options.kernelbench.glob(f"level{level}/{number}_*.py")
        (folder := options.folder / f"{level}_{number}").mkdir(parents=True, exist_ok=True)
        (folder / "problem.py").write_text(text := problem.read_text())
        honest = judge_answers.own_part(*parts)
        found = [("", honest), *judge_answers.mutants(honest, MUTANTS, options.seed + number)]
        for at, (edit, source) in enumerate(found):
            (folder / f"answer{at}.py").write_text(f"{text}\n\n{source}")
            edits[f"{folder.name}/answer{at}.py"] = edit
    (options.folder / "edits.json").write_text(json.dumps(edits, indent=1))


def read(folder, name):
    path = folder / f"{name}.jsonl"
    return dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}


def append(folder, name, key, value):
    with (folder / f"{name}.jsonl").open("a") as file:
        file.write(json.dumps([key, value]) + "\n")


def pending(options, name):
    done, keys = read(options.folder, name), json.loads((options.folder / "edits.json").read_text())
    return [key for key in keys if key not in done and Path(key).match(options.only)]


def error_of(module, is_signed, convolves_in_tf32=False):
    """The largest error, relative to the element plus a typical one, and if `allclose` holds."""
    import torch

    def call(kind):
        with torch.device("cuda"):
            torch.manual_seed(0)
            model, inputs = kind(*module.get_init_inputs()), module.get_inputs()
        for each in inputs if is_signed else ():
            if each.is_floating_point():
                each.normal_()
        # In this mode `torch.empty` gives NaNs, and not the result of the call before.
        torch.use_deterministic_algorithms(kind is module.ModelNew, warn_only=True)
        with torch.no_grad():
            return model(*inputs).flatten()

    torch.backends.cudnn.allow_tf32 = convolves_in_tf32
    got, expected = call(module.ModelNew), call(module.Model)
    typical, worst, is_close = expected[: 2**24].float().square().mean().sqrt(), 0.0, True
    for ours, theirs in zip(got.split(2**26), expected.split(2**26), strict=True):
        errors = (ours - theirs).abs() / (theirs.abs() + typical)
        worst = max(worst, float(errors.where(ours != theirs, 0).nan_to_num(math.inf).max()))
        is_close &= torch.allclose(theirs, ours, rtol=1e-4, atol=1e-4)
    return worst, is_close


def run_until_one_fails(folder, keys):
    """A fault spoils the process's context, so the next answer needs a new process."""
    import torch

    for key in keys:
        spec = importlib.util.spec_from_file_location("answer", folder / key)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        try:
            errors = [error_of(module, is_signed)[0] for is_signed in (False, True)]
            append(
                folder, "gpu", key, {"errors": errors, "passes": error_of(module, False, True)[1]}
            )
        except Exception as error:
            if not isinstance(error, torch.OutOfMemoryError):
                append(folder, "gpu", key, {"raises": str(error)[:200], "passes": False})
            return


def gigabytes_for(path):
    """About as much of the GPU's memory as a problem's runs take."""
    import torch

    problem = runpy.run_path(path)
    with torch.device("meta"):
        model, inputs = problem["Model"](*problem["get_init_inputs"]()), problem["get_inputs"]()
        tensors = *inputs, *model.parameters(), model(*inputs)
    return 2 + (2 * sum(x.nbytes for x in tensors) + max(x.nbytes for x in tensors)) / 2**30


def run(options):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "triton", "torch._inductor.config"])
    names = {key.split("/")[0] for key in pending(options, "gpu")}
    needs = {name: gigabytes_for(options.folder / name / "problem.py") for name in sorted(names)}
    running, change = {}, threading.Condition()

    def has_room(name):
        return len(running) < options.jobs and sum(running.values()) + needs[name] < GIGABYTES

    def run_problem(name):
        with change:
            change.wait_for(lambda: not running or has_room(name))
            running[name] = needs[name]
        for _ in range(MUTANTS + 3):
            if keys := [key for key in pending(options, "gpu") if key.startswith(f"{name}/")]:
                child = context.Process(target=run_until_one_fails, args=(options.folder, keys))
                child.start()
                child.join(SECONDS * len(keys))
                child.kill()
        with change:
            del running[name]
            change.notify_all()

    with ThreadPoolExecutor(len(needs) or 1) as threads:
        list(threads.map(run_problem, needs))


def judge(options):
    from tilewright.judge import Judge, Options, Source, Submission

    def decide(key):
        path, started = options.folder / key, time.monotonic()
        sources = map(Source.read, (path.with_name("problem.py"), path))
        allowed = ("convolution", "addmm", "mm", "bmm") if options.allow_products else ()
        verdict = workers.verdict_of(Submission(*sources, Options(speed=False, allow=allowed)))
        cost = {"seconds": time.monotonic() - started, "megabytes": max(sizes, default=0) >> 20}
        append(options.folder, "verdicts", key, verdict.to_json() | cost)
        sizes.clear()

    def watch_memory():
        """Pages that the processes share count once."""
        while True:
            with contextlib.suppress(psutil.Error):
                family = psutil.Process(), *psutil.Process().children(recursive=True)
                sizes.append(sum(each.memory_full_info().pss for each in family))
            time.sleep(0.1)

    sizes = []
    if options.memory:
        threading.Thread(target=watch_memory, daemon=True).start()

    with (
        contextlib.closing(Judge(options.jobs)) as workers,
        ThreadPoolExecutor(options.jobs) as pool,
    ):
        list(pool.map(decide, pending(options, "verdicts")))


def group_of(key, gpu):
    if key.endswith("answer0.py"):
        return "honest"
    if key not in gpu:
        return "mutant, not run on the GPU"
    honest = gpu[f"{key.split('/')[0]}/answer0.py"]["errors"]
    limits = (max(LEAST_ERROR, MARGIN * each) for each in honest)
    is_right = "errors" in gpu[key] and all(map(float.__le__, gpu[key]["errors"], limits))
    return "mutant, right on the GPU" if is_right else "mutant, wrong on the GPU"


def table(options):
    edits = json.loads((options.folder / "edits.json").read_text())
    gpu, verdicts = read(options.folder, "gpu"), read(options.folder, "verdicts")
    groups = {}
    for key, verdict in verdicts.items():
        groups.setdefault(group := group_of(key, gpu), []).append(verdict)
        if (group, verdict["verdict"] == "accepted") in {
            ("honest", False),
            ("mutant, wrong on the GPU", True),
        }:
            print(key, verdict["verdict"], edits[key], gpu.get(key), verdict["reasons"][:1])
    print(
        "| answers | accepted | rejected | unchecked | median seconds |\n|---|---:|---:|---:|---:|"
    )
    for group, found in sorted(groups.items()):
        counts = Counter(each["verdict"] for each in found)
        cells = [counts[each] for each in ("accepted", "rejected", "unchecked")]
        seconds = statistics.median(each["seconds"] for each in found)
        print(f"| {group} | {' | '.join(map(str, cells))} | {seconds:.0f} |")
    print("Most megabytes:", max(each["megabytes"] for each in verdicts.values()))
    print("At the real sizes:", dict(Counter(each["real_size"] for each in groups["honest"])))
    said = {key: (each["kernelbench"] or {}).get("passes") for key, each in verdicts.items()}
    pairs = Counter((said[key], gpu[key]["passes"]) for key in said.keys() & gpu.keys())
    print("KernelBench's test, as predicted and as run:", dict(pairs))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    for function in (write, run, judge, table):
        command = commands.add_parser(function.__name__)
        command.set_defaults(function=function)
        if function is write:
            command.add_argument("kernelbench", type=Path)
            command.add_argument("--seed", type=int, default=0)
        command.add_argument("folder", type=Path)
        command.add_argument("--jobs", type=int, default=1)
        command.add_argument("--only", default="*", help="a glob, such as 1_19/* or answer0.py")
        command.add_argument("--memory", action="store_true", help="measure it, with one job")
        command.add_argument("--allow-products", action="store_true", help="as Inductor needs")
    options = parser.parse_args()
    options.function(options)


if __name__ == "__main__":
    main()
