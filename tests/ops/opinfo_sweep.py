"""Compare every operator of `tilewright.ops` with PyTorch, on PyTorch's own OpInfo samples.

Each sample is run on the CPU while its ATen calls are recorded, those of its backward pass too.
The calls are then repeated on the device under `tilewright.enable()`, as they are and with
non-contiguous, empty and extreme inputs, each in its plain, in-place and `out` form.
Needs `expecttest`, as PyTorch's test package does.
"""

import argparse
import collections
import contextlib
import fnmatch
import functools
import itertools
import logging
import multiprocessing
import sys
import time
import traceback
import warnings
from unittest import mock

import torch
from opinfo_calls import aten, mapped, on, tensors, variations
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree

import tilewright
from tilewright.ops import dtypes, operators

DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in sorted(dtypes.STORED, key=str)}
NAMES = [
    name
    for name, operator in tilewright.ops.OPERATORS.items()
    if not operators.is_in_place(name) and not operator.stands_for
]
PYTORCH_ERRORS = (RuntimeError, IndexError)
INTEGERS_ONLY = ("bitwise", "shift__", "gcd", "lcm")
INEXACT = tuple(f"special_bessel_{kind}" for kind in ("j0", "j1", "y0", "y1"))
"""PyTorch's are off by up to 1e-6 in float64. test_special_functions.py asks mpmath instead."""
ANY_STRIDES = ("ldexp",)
"""PyTorch's result has the layout that an intermediate power of two gives it."""
SAVES_STATISTICS = ("native_layer_norm", "_fused_rms_norm")
"""PyTorch's CUDA kernels keep these in float32, and its CPU kernels do not."""


class KernelCalls(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += record.getMessage().startswith("TILEWRIGHT_")


def function(name, device):
    if name == "_fused_rms_norm_backward" and device == "cpu":
        decomposed = decomposition_table[aten._fused_rms_norm_backward.default]  # It has no kernel.
        return lambda *args: mapped(torch.Tensor.contiguous, decomposed(*args))
    return getattr(aten, name)


def forms(name, args, kwargs):
    """Yield the ways to make a call, each as a function of the device."""

    def plain(device, name=name, args=args, outs=()):
        moved, given = mapped(functools.partial(on, device), (args, dict(outs)))
        if "foreach_addc" in name and torch.is_tensor(args[-1]):
            moved = (*moved[:-1], args[-1])  # These scalars stay on the CPU.
        result = function(name, device)(*moved, **kwargs, **given)
        return moved[0] if result is None else result

    yield "plain", plain
    for in_place in operators.forms(name)[1:]:
        own = args[::-1] if name == "polygamma" else args
        if tensors(own[:1]):
            yield "in place", functools.partial(plain, name=in_place, args=own)
    keywords = next((it.outs for it, _ in tilewright.ops.OPERATORS[name].kernels() if it.outs), ())
    if keywords and (results := tensors(outcome(plain, "cpu"))):
        outs = tuple(zip(keywords, map(torch.zeros_like, results), strict=True))
        yield "out", functools.partial(plain, outs=outs)


def outcome(call, device):
    try:
        return call(device)
    except Exception as error:
        while error.__cause__ is not None:
            error = error.__cause__
        return error


def difference(name, actual, expected, precise):
    """Say how two outcomes differ. PyTorch's CPU kernels sometimes round twice, so a result may
    also be close to the one that PyTorch gives in float64."""
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        agree = isinstance(actual, PYTORCH_ERRORS) and isinstance(expected, PYTORCH_ERRORS)
        return None if agree else " ".join(f"{actual!r:.150} instead of {expected!r:.150}".split())
    ours, theirs = pytree.tree_leaves(actual), pytree.tree_leaves(expected)
    if len(ours) != len(theirs):
        return f"{len(ours)} results instead of {len(theirs)}"
    for at, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        if at and name in SAVES_STATISTICS:
            one = one.to(other.dtype)
        if name in INEXACT and one.dtype is torch.float64:
            one, other = one.float(), other.float()
        if name in ANY_STRIDES:
            one, other = one.contiguous(), other.contiguous()
        if found := differs(one, other, lambda at=at: pytree.tree_leaves(precise())[at]):
            return found
    return None


def differs(actual, expected, precise):
    if not torch.is_tensor(actual) or not torch.is_tensor(expected):
        return None if actual is expected else f"{actual!r} instead of {expected!r}"
    strides = zip(actual.shape, actual.stride(), expected.stride(), strict=False)
    if actual.numel() and any(size > 1 and ours != theirs for size, ours, theirs in strides):
        return f"strides {actual.stride()} instead of {expected.stride()}"
    actual, expected = actual.cpu(), expected.cpu()
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if not (wrong := ~is_close(actual, expected)).any():
        return None
    if dtypes.category(actual.dtype) > 1 and torch.is_tensor(exact := precise()):
        wrong &= ~is_close(actual, exact.to(actual.dtype))
    if not wrong.any():
        return None
    places = wrong.flatten().nonzero()[:4, 0]
    ours, theirs = (widened(each).flatten()[places].tolist() for each in (actual, expected))
    return f"{ours} instead of {theirs} at {places.tolist()}"


def widened(tensor):
    if tensor.dtype is torch.bool:
        return tensor
    return tensor.cdouble() if tensor.is_complex() else tensor.double()


def is_close(actual, expected):
    """With the default tolerances of `torch.testing.assert_close`. fp8 must be equal."""
    if actual.dtype in dtypes.INTEGRAL:
        return actual == expected
    rtol, atol = torch.testing._comparison.default_tolerances(actual)
    return torch.isclose(widened(actual), widened(expected), rtol, atol, equal_nan=True)


def in_float64(name, args, kwargs):
    def wide(value):
        if isinstance(value, torch.dtype) and value in dtypes.FLOATS:
            return torch.float64
        return widened(value).contiguous() if torch.is_tensor(value) else value

    args, kwargs = pytree.tree_map(wide, (args, kwargs))
    result = outcome(lambda device: function(name, device)(*args, **kwargs), "cpu")
    return [None] * 64 if isinstance(result, Exception) else result


def sweep(options, name):
    """Return the operator's counts, and a line for each failure."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    cases, started = [], time.perf_counter()
    # `torch.ops` prints the arguments of each overload that it rejects, which calls operators.
    unprinted = mock.patch.object(torch.Tensor, "__repr__", lambda _: "tensor")
    for dtype in dtypes_for(options, name):
        for args, kwargs in variations(name, dtype, options.quick):
            precise = functools.cache(functools.partial(in_float64, name, args, kwargs))
            shown = mapped(lambda each: f"{each.dtype}{list(each.shape)}"[6:], args)
            with unprinted:
                for form, call in forms(name, args, kwargs):
                    label = f"{name} {form} {shown} {kwargs}"
                    cases.append((label, call, outcome(call, "cpu"), precise))

    logger, ours = logging.getLogger("tilewright.ops"), KernelCalls()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(ours)
    logger.propagate = False
    checking = tilewright.check(target=options.target or "sm_90", compile=bool(options.target))
    device = contextlib.nullcontext() if options.gpu else checking
    with device as report, tilewright.enable(include=name), unprinted:
        results = []
        for _, call, _, _ in cases:
            before = ours.count
            results.append((outcome(call, "cuda"), ours.count > before))
    logger.removeHandler(ours)

    failures = []
    for (label, call, expected, precise), (actual, is_ours) in zip(cases, results, strict=True):
        found = difference(name, actual, expected, precise)
        if found and options.gpu:
            # Where PyTorch's CPU and GPU kernels disagree, ours must match the GPU's.
            found = difference(name, actual, outcome(call, "cuda"), precise) and found
        if found:
            failures.append(f"{label}{'' if is_ours else ', left to PyTorch'}: {found}")
    if report is not None and (report.findings or report.unchecked):
        failures.append(f"{name}: {report}")
    if not ours.count:
        failures.append(f"{name}: no call reached its kernel")
    errors = sum(isinstance(each, Exception) for each, _ in results)
    taken = sum(is_ours for _, is_ours in results)
    counts = {"calls": len(cases), "by our kernels": taken, "errors, as in PyTorch": errors}
    return name, counts, failures, time.perf_counter() - started


def sweep_or_fail(options, name):
    try:
        return sweep(options, name)
    except Exception:
        return name, collections.Counter(), [traceback.format_exc()], 0


def dtypes_for(options, name):
    if options.dtypes:
        return [DTYPES[each] for each in options.dtypes]
    if not options.quick:
        return list(DTYPES.values())
    return [torch.int32 if any(word in name for word in INTEGERS_ONLY) else torch.float32]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operators", nargs="*", default=["*"], help="names or patterns")
    parser.add_argument("--gpu", action="store_true", help="run on a real GPU")
    parser.add_argument("--target", help="emulate this GPU, and compile each kernel for it")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES)
    parser.add_argument("--quick", action="store_true", help="one sample, by default in float32")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    matches = {pattern: fnmatch.filter(NAMES, pattern) for pattern in options.operators}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        parser.error(f"no operator is named {unknown[0]}")
    options.operators = list(dict.fromkeys(itertools.chain(*matches.values())))

    work, total, failed = functools.partial(sweep_or_fail, options), collections.Counter(), 0
    with contextlib.ExitStack() as stack:
        run = map
        if options.jobs > 1:
            run = stack.enter_context(multiprocessing.get_context("spawn").Pool(options.jobs))
            run = run.imap_unordered
        for name, counts, failures, seconds in run(work, options.operators):
            total.update(counts)
            failed += bool(failures)
            verdict = f"{len(failures)} FAILED" if failures else "ok"
            calls, taken = counts["calls"], counts["by our kernels"]
            print(f"{name:40}{calls:6} calls{taken:6} ours{seconds:6.1f} s  {verdict}")
            for failure in itertools.islice(failures, 0, None, len(failures) // 6 + 1):
                print(f"    {failure}")
            sys.stdout.flush()
    summary = ", ".join(f"{count} {what}" for what, count in total.items())
    print(
        f"{len(options.operators) - failed} of {len(options.operators)} operators pass: {summary}"
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
