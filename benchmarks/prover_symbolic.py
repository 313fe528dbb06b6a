"""`tilewright check --symbolic` beside TileLens's sanitizer, on the workloads.

    pip install --target /tmp/tilelens tilelens==3.1.1 triton==3.8.0
    python benchmarks/prover_symbolic.py --peer-path /tmp/tilelens

Each workload launches twice, and gives the CPU seconds of both. Every launch is decided afresh,
with an empty disk cache. TileLens needs minutes for embedding_bag, so both get 1/32 of it.
"""

import argparse
import os
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOADS = sorted(Path(__file__).with_name("workloads").glob("*.py"))
PEER = """
import sys
from importlib.metadata import entry_points
sys.argv[0] = "tile-sanitizer"
entry_points(group="console_scripts")["tile-sanitizer"].load()()
"""


def decide_afresh(script: str, *arguments: str) -> None:
    from tilewright.checker import Settings, make_checker
    from tilewright.checker.symbolic import Decide
    from tilewright.prover import TIMEOUT_SECONDS
    from tilewright.prover.single import Decider

    class Forgetful(Decide):
        def run(self, launch):
            self.decider = Decider(TIMEOUT_SECONDS)
            super().run(launch)

    sys.argv = [script, *arguments]
    with make_checker(Settings(compile=False), runner=Forgetful()).active() as report:
        runpy.run_path(script, run_name="__main__")
    sys.exit(report.exit_status)


def launches(command: list[str], must_pass: bool, **variables: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TILEWRIGHT_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
    seconds = [float(each) for each in re.findall(r"launch_cpu_seconds=(\S+)", done.stdout)]
    if len(seconds) != 2 or (must_pass and done.returncode):
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-path", required=True, help="a PYTHONPATH that has TileLens")
    parser.add_argument("--ours", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        decide_afresh(*options.ours)

    ours = [sys.executable, __file__, "--peer-path", options.peer_path, "--ours"]
    peer = [sys.executable, "-c", PEER]
    print("| ms | first | second | second, --scale 10 | TileLens, first | TileLens, second |")
    ratios = []
    for workload in WORKLOADS:
        scale = 1 / 32 if workload.stem == "embedding_bag" else 1
        at_one, at_ten = ([str(workload), "--scale", str(scale * times)] for times in (1, 10))
        mine, larger = launches(ours + at_one, True), launches(ours + at_ten, True)
        # The sanitizer computes no results, so the workload's own comparison fails.
        theirs = launches(peer + at_one, False, PYTHONPATH=options.peer_path, WORKLOAD_DEVICE="cpu")
        ratios.append([their / my for my, their in zip(mine, theirs, strict=True)])
        figures = " | ".join(f"{1e3 * each:,.1f}" for each in (*mine, larger[1], *theirs))
        print(f"| {workload.stem} | {figures} |", flush=True)
    first, second = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"faster by {first:.0f}x at the first launch, and {second:.0f}x at the second")


if __name__ == "__main__":
    main()
