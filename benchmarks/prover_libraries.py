"""The verdict of `tilewright.prove` for ten launchers from each of six libraries.

    python benchmarks/prover_libraries.py [--verbose] [--run-examples] [--timeout S] [NAME ...]

A launcher is a public function at the top of a module that launches a kernel of the same module.
Those for other vendors' devices are left out. Of each library, the ten are taken whose dotted names
have the lowest SHA-256. No `requires` is given. The printed call of each refutation is also run,
whole, under `tilewright.check`. docs/prove-results.md says what to install.
"""

import argparse
import ast
import collections
import hashlib
import importlib
import importlib.util
import math
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import triton
from prover_launchers import EXAMPLES, SERVING, Keywords

import tilewright
from tilewright.prover import MAX_ELEMENTS, TIMEOUT_SECONDS
from tilewright.prover.proof import prove_call

COUNT = 10
OTHER_VENDORS = "backends|third_party|amd|xpu|npu|rocm"
NEED_A_PROCESS_GROUP = {"gather_sampler_output"}
MAX_RUN_ELEMENTS = 2**28


def launchers(path):
    """Yield the names of a file's launchers."""
    text = path.read_text()
    tree = ast.parse(text if "triton.jit" in text else "")
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    kernels = {
        node.name
        for node in functions
        if any("triton.jit" in ast.unparse(each) for each in node.decorator_list)
    }
    for function in (it for it in functions if it in tree.body and it.name not in kernels):
        calls = (it.func for it in ast.walk(function) if isinstance(it, ast.Call))
        launched = {ast.unparse(it.value) for it in calls if isinstance(it, ast.Subscript)}
        if launched & kernels and not function.name.startswith("_"):
            yield function.name


def chosen(folder):
    package = importlib.util.find_spec(folder.partition("/")[0])
    root = Path(package.submodule_search_locations[0]).parent
    paths = (path.relative_to(root) for path in (root / folder).rglob("*.py"))
    names = [
        ".".join([*path.with_suffix("").parts, name])
        for path in paths
        if not re.search(OTHER_VENDORS, str(path))
        for name in launchers(root / path)
        if name not in NEED_A_PROCESS_GROUP
    ]
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:COUNT]


def load(name):
    """Importing unsloth itself would patch transformers, so only its kernels' modules are run."""
    packages = ("unsloth_zoo", "unsloth", "unsloth.kernels") if name.startswith("unsloth") else ()
    for package in (each for each in packages if each not in sys.modules):
        sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module), function)


def arguments(example):
    torch.manual_seed(0)
    with torch.device("cuda"):
        *args, last = example()
    return (args, last) if isinstance(last, Keywords) else ([*args, last], {})


def errors(call):
    """Run a call on the executor, and return the kinds of its errors."""
    with tilewright.check(compile=False, configs="first") as report:
        call()
    return {finding.kind for finding in report.findings if finding.severity == "error"}


def rerun(proof, function):
    """Say what the executor finds in the printed call of a refutation."""
    shapes = proof.counterexample.shapes.values()
    if sum(map(math.prod, shapes)) > MAX_RUN_ELEMENTS:
        return "too large to run whole"
    names = vars(sys.modules[function.__module__]) | {
        "torch": torch,
        "triton": triton,
        proof.function: function,
    }
    try:
        found = errors(lambda: eval(proof.counterexample.call, names))
    except Exception as error:
        return f"not run: {type(error).__name__}: {error}"
    return f"the call shows {', '.join(sorted(found)) or 'no fault'}"


def outcome(proof):
    if proof.verdict == "refuted":
        return f"refuted: {proof.findings[0].kind}"
    return "complete" if proof.complete else proof.verdict


def measure(name, example, options):
    with tilewright.check(compile=False):  # The libraries look for a GPU when they are imported.
        function = load(name)
        args, kwargs = arguments(example)
        start = time.thread_time()
        proof = prove_call(function, args, kwargs, MAX_ELEMENTS, options.timeout)
        seconds = time.thread_time() - start
    note = rerun(proof, function) if proof.counterexample else "".join(proof.reasons[:1])
    print(f"| {name} | {outcome(proof)} | {len(proof.held)} | {seconds:.1f} | {note} |", flush=True)
    if options.verbose:
        print(proof, end="\n\n", flush=True)
    return outcome(proof), seconds


def run_example(name, example):
    def call():
        function = load(name)
        args, kwargs = arguments(example)
        function(*args, **kwargs)

    print(f"{name}: {', '.join(errors(call)) or 'no error'}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only the launchers with one of these in the name")
    parser.add_argument("--verbose", action="store_true", help="print each proof")
    parser.add_argument("--run-examples", action="store_true", help="run them, and prove nothing")
    parser.add_argument("--timeout", type=float, default=TIMEOUT_SECONDS)
    options = parser.parse_args()
    by_rule = {
        name: examples[name.rpartition(".")[2]]
        for folder, examples in EXAMPLES.items()
        for name in chosen(folder)
    }
    for title, calls in (("chosen by the rule", by_rule), ("attention and MoE", SERVING)):
        wanted = [it for it in calls if any(part in it for part in options.names or [""])]
        if options.run_examples:
            for name in wanted:
                run_example(name, calls[name])
        elif results := [measure(name, calls[name], options) for name in wanted]:
            counts = collections.Counter(verdict for verdict, _ in results)
            median = statistics.median(seconds for _, seconds in results)
            decided = len(results) - counts["unknown"]
            print(f"{title}: {decided} of {len(results)} have a verdict, median {median:.1f} s")
            print(*(f"  {count} {verdict}" for verdict, count in counts.most_common()), sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:  # All start cold, and leave nothing behind.
        for variable in ("TILEWRIGHT_CACHE_DIR", "FLAGGEMS_CACHE_DIR", "UNSLOTH_COMPILE_LOCATION"):
            os.environ[variable] = str(Path(scratch, variable))
        main()
