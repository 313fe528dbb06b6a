"""Runs the tuner on the recorded problems, and says how far its picks are from the best config.

python benchmarks/perf/picks.py [GROUP...] [--only PREFIX]      # needs no GPU

The first pick is that of `tilewright tune` with no GPU. Then it may look up 8 recorded times. The
recordings were made with Triton 3.6, so use that release.
"""

import argparse
import importlib
import os
import statistics
import tempfile
from unittest import mock

import analyse
import triton
from cases import CASES

import tilewright
from tilewright.tuner.context import TuningContext, using

OPTIONS = ("num_warps", "num_stages")


def as_config(settings):
    constants = {name: value for name, value in settings.items() if name not in OPTIONS}
    return triton.Config(constants, **{name: settings[name] for name in settings.keys() & OPTIONS})


def picks(record):
    """Return the time of each of the two picks over the best time."""
    importlib.import_module(record["group"])
    case = CASES[record["name"]]
    seconds = {as_config(settings): time / 1e6 for settings, time, *_ in record["rows"]}
    ratios = []
    with tempfile.TemporaryDirectory() as folder, tilewright.check(analyse.TARGET, compile=False):
        os.environ["TILEWRIGHT_TUNING_DB"] = os.path.join(folder, "tunings.db")
        grid, given = case.make()
        for listed, timing in ((1, {}), (0, {"measure": seconds.get, "budget": 8})):
            tuned = tilewright.autotune(list(map(as_config, case.configs)), **timing)(case.kernel)
            # The launch itself is left out, since at these sizes it would take minutes.
            with (
                using(TuningContext(shortlist=listed)),
                mock.patch.object(tuned, "_launch"),
            ):
                tuned[grid](*given)
            (chosen,) = tuned.cache.values()
            ratios.append(seconds[chosen] / min(seconds.values()))
    print(f"{case.name:36} {len(seconds):3} configs {ratios[0]:6.3f} {ratios[1]:6.3f}", flush=True)
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["held_out"])
    parser.add_argument("--only", action="append", help="take the cases that start with this")
    arguments = parser.parse_args()
    ratios = analyse.for_each_record(picks, arguments.groups, arguments.only)
    for name, column in zip(("first pick", "after 8"), zip(*ratios, strict=True), strict=True):
        print(f"{name}: {statistics.geometric_mean(column):.3f}, worst {max(column):.2f}")


if __name__ == "__main__":
    main()
