"""Breaks the waits of the kernels in gluon_kernels.py, and compares a check's verdicts with a GPU.

    python benchmarks/gluon_mutants.py --record FILE     on a Hopper GPU; needs only Triton
    python benchmarks/gluon_mutants.py [FILE]            checks each mutant, with that Triton

A mutant has one edit: a wait for groups, a commit or a fence is dropped; a wait leaves more in
flight or comes later; or an arrival or a TMA store comes sooner. No edit changes the order of the
operations on mbarriers, so none can hang. FILE has how often each gave a wrong result.
"""

import argparse
import ast
import copy
import importlib.util
import json
import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton

SOURCE = Path(__file__).with_name("gluon_kernels.py")
RECORDED = Path(__file__).with_name("gluon_mutants_h100.json")
SCALES, LAUNCHES, SECONDS = (1, 132, 2112), 100, 40
COUNTED = re.compile(r"(wait_group|store_wait|warpgroup_mma_wait)\((\d+)")
DROPPED = re.compile(r"(async_copy\.(wait|commit)_group|tma\.store_wait|fence_async_shared)\(")
LATER = re.compile(r"(async_copy\.wait_group|tma\.store_wait|mbarrier\.wait|fence_async_shared)\(")
SOONER = re.compile(r"(mbarrier\.arrive|tma_store|async_copy\.commit_group|fence_async_shared)\(")
ON_MBARRIER = re.compile(r"mbarrier\.|tma_load|barriers\(")


class Mutant(NamedTuple):
    subject: str
    name: str
    source: str


def edits(body: list[ast.stmt], at: int) -> Iterator[tuple[str, list[ast.stmt]]]:
    """Yield each edit of one statement, with the block that it leaves."""
    statement, rest = body[at], body[:at] + body[at + 1 :]
    text = ast.unparse(statement)
    if DROPPED.match(text):
        yield "dropped", rest
    for more in (1, 2) if COUNTED.search(text) else ():
        looser = COUNTED.sub(lambda found, more=more: f"{found[1]}({int(found[2]) + more}", text)
        yield f"leaves {more} more", [*body[:at], *ast.parse(looser).body, *body[at + 1 :]]
    for pattern, step, word in ((LATER, 1, "later"), (SOONER, -1, "sooner")):
        for distance in (1, 2, 3) if pattern.match(text) else ():
            if not 0 <= (to := at + step * distance) < len(body) or not can_pass(
                statement, body[to]
            ):
                break
            yield f"{distance} {word}", [*rest[:to], statement, *rest[to:]]


def can_pass(moved: ast.stmt, other: ast.stmt) -> bool:
    used = {each.id for each in ast.walk(moved) if isinstance(each, ast.Name)}
    names = (each for each in ast.walk(other) if isinstance(each, ast.Name))
    is_needed = any(isinstance(each.ctx, ast.Store) and each.id in used for each in names)
    return not is_needed and not all(ON_MBARRIER.search(ast.unparse(x)) for x in (moved, other))


def mutants() -> Iterator[Mutant]:
    """Each kernel as it is, and then its distinct mutants."""
    tree = ast.parse(SOURCE.read_text())
    functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
    for subject in (name[4:] for name in functions if name.startswith("run_")):
        seen = {original := ast.unparse(tree)}
        yield Mutant(subject, subject, original)
        called = [x.id for x in ast.walk(functions[subject]) if isinstance(x, ast.Name)]
        for name in [subject, *sorted(functions.keys() & called)]:
            counts: Counter[str] = Counter()
            for owner in (each for each in ast.walk(functions[name]) if hasattr(each, "body")):
                body = copy.copy(owner.body)
                for at in (at for at, each in enumerate(body) if not hasattr(each, "body")):
                    call = re.search(r"\w+_wait|wait_group|[\w.]+(?=\()|$", ast.unparse(body[at]))[
                        0
                    ]
                    call = "warpgroup_mma_wait" if "mma_wait" in ast.unparse(body[at]) else call
                    counts[call] += 1
                    for edit, owner.body in edits(body, at):
                        if (source := ast.unparse(tree)) not in seen:
                            seen.add(source)
                            yield Mutant(subject, f"{name}: {call} #{counts[call]} {edit}", source)
                    owner.body = body


def load(mutant: Mutant, folder: str) -> Any:
    path = Path(tempfile.mkdtemp(dir=folder)) / SOURCE.name
    path.write_text(mutant.source)
    spec = importlib.util.spec_from_file_location("mutant", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.SUBJECTS[mutant.subject]


def count_wrong(mutant: Mutant, folder: str, wrong: Any) -> None:
    """Two sets of inputs take turns, so that what a launch leaves on the chip misleads the next."""
    subject = load(mutant, folder)
    for scale in SCALES:
        cases = [subject(scale), subject(scale)]
        total = torch.zeros((), dtype=torch.int64, device="cuda")
        for launch, out, expected in cases * (LAUNCHES // 2):
            out.fill_(float("nan"))
            launch()
            total += (out != expected).any()
        wrong.value += int(total)


def record(path: Path, folder: str) -> None:
    """Each mutant has a process of its own, with a time limit."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "triton"])

    def run(mutant: Mutant) -> tuple[str, int | str]:
        wrong = context.Value("q", 0, lock=False)
        process = context.Process(target=count_wrong, args=(mutant, folder, wrong))
        process.start()
        process.join(SECONDS)
        process.kill()
        process.join()
        result = wrong.value if process.exitcode == 0 else f"exit status {process.exitcode}"
        print(mutant.name, result, flush=True)
        return mutant.name, result

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = dict(pool.map(run, mutants()))
    setting = {"gpu": torch.cuda.get_device_name(), "triton": triton.__version__}
    recorded = {**setting, "launches": len(SCALES) * LAUNCHES, "wrong": results}
    path.write_text(json.dumps(recorded, indent=1) + "\n")


def verdict(mutant: Mutant, folder: str) -> tuple[str, str]:
    import tilewright

    with tilewright.check("sm_90", compile=False) as report:
        launch, out, expected = load(mutant, folder)(2)
        launch()
        is_right = torch.equal(out, expected)
    for severity in ("error", "warning"):
        if found := [each for each in report.findings if each.severity == severity]:
            return severity, f"{found[0].kind}: {found[0].message}"
    return ("unchecked" if report.unchecked else "clean" if is_right else "wrong values"), ""


def compare(path: Path, folder: str, *, lists: bool) -> int:
    recorded, table = json.loads(path.read_text()), Counter[tuple[str, str]]()
    print(f"recorded on an {recorded['gpu']} with Triton {recorded['triton']}")
    print(f"checked with Triton {triton.__version__}\n")
    failures = 0
    for mutant in mutants():
        (here, why), wrong = verdict(mutant, folder), recorded["wrong"].get(mutant.name)
        there = ("wrong" if wrong else "right") if isinstance(wrong, int) else "did not run"
        is_original = mutant.name == mutant.subject
        table["original" if is_original else "mutant", there, here] += 1
        fails = here != "clean" if is_original else there == "wrong" and here != "error"
        failures += fails
        if fails or lists:
            print(f"{mutant.name}: {wrong} wrong there; {here} here. {why}")
    print("\n| kernel | on the GPU | here | count |\n|---|---|---|---|")
    for key, count in sorted(table.items()):
        print(f"| {' | '.join(key)} | {count} |")
    return int(failures > 0)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, default=RECORDED)
    parser.add_argument("--record", action="store_true", help="run on the GPU, and write FILE")
    parser.add_argument("--list", action="store_true", help="print every mutant's verdicts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.record:
            return compare(options.file, folder, lists=options.list)
        if not torch.cuda.is_available():
            sys.exit("--record needs a GPU")
        record(options.file, folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
