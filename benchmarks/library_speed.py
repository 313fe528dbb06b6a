"""Times the kernels of library_kernels.py with every check on, each beside PyTorch on the CPU.

    python benchmarks/library_speed.py [--set models|short|held-out] [PREFIX ...]

A kernel's time is that of its launcher, allocations included. PyTorch's is the lower of its times
in the kernel's dtypes and in fp32. docs/performance.md says what to install.
"""

import argparse
import functools
from statistics import geometric_mean

import timing
import torch
from library_kernels import CASES
from library_short import HELD_OUT, SHORT

import tilewright

SETS = {"models": CASES, "short": SHORT, "held-out": HELD_OUT}
TOLERANCE = 2e-2  # As a share of the largest value.


def timed(measure, function, originals, repeat):
    """Some functions work in place, so each call gets the original inputs again."""
    inputs = [each.clone() for each in originals]

    def restore():
        for each, original in zip(inputs, originals, strict=True):
            each.copy_(original)

    return measure(lambda: function(*inputs), repeat, restore)


def require_close(results, expected):
    for actual, wanted in zip(results, expected, strict=True):
        bound = TOLERANCE * float(wanted.nan_to_num(neginf=0).abs().max())
        torch.testing.assert_close(actual.float(), wanted.float(), rtol=0, atol=bound)


def measure(case, threads, repeat):
    """Return PyTorch's seconds and ours, and our page faults."""
    checked = functools.partial(tilewright.check, threads=threads, configs="first")
    torch.manual_seed(0)
    with checked() as first:  # Its end waits for the target's compiler, which would take a core.
        inputs, kernel, reference = case()
        results = [each.cpu() for each in kernel(*(each.cuda() for each in inputs))]
    wide = [each.float() if each.is_floating_point() else each for each in inputs]
    require_close(results, reference(*(each.clone() for each in wide)))
    with checked() as second:
        ours, faults = timed(timing.best, kernel, [each.cuda() for each in inputs], repeat)
    for report in (first, second):
        assert report.ok and report.launches and not report.unchecked, report
    theirs = min(timed(timing.yardstick, reference, each, repeat) for each in (inputs, wide))
    return theirs, ours, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""], metavar="PREFIX")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--set", choices=SETS, default="models")
    options = parser.parse_args()
    timing.keep_freed_memory()
    torch.set_num_threads(options.threads)
    print("| kernel | PyTorch, ms | Tilewright, ms | ratio | its page faults |")
    print("|---|---:|---:|---:|---:|")
    ratios = []
    for name, case in SETS[options.set].items():
        if name.startswith(tuple(options.prefixes)):
            theirs, ours, faults = measure(case, options.threads, options.repeat)
            ratios.append(ours / theirs)
            cells = f"{theirs * 1e3:.1f} | {ours * 1e3:.1f} | {ratios[-1]:.2f} | {faults:,}"
            print(f"| {name} | {cells} |", flush=True)
    print(f"| geometric mean | | | {geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main()
