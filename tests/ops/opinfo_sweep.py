"""Compare every operator of `tilewright.ops` with PyTorch, on PyTorch's own OpInfo samples.

Each sample is run on the CPU while its ATen calls are recorded, those of its backward pass too.
The calls are then repeated on the device under `tilewright.enable()`, as they are and with
non-contiguous, empty and extreme inputs, each in its plain, in-place and `out` form.
Needs `expecttest`, as PyTorch's test package does.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import logging
import math
import multiprocessing
import sys
import warnings
from unittest import mock

import torch

import tilewright
from tilewright.compat.modes import DispatchMode
from tilewright.ops.dtypes import TRITON_NAMES

DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in TRITON_NAMES}
NAMES = [name for name in tilewright.ops.OPERATORS if not name.endswith("_")]
FLOAT_EXTREMES = (
    -math.inf,
    -1e4,
    -20.5,
    -1,
    -0.5,
    -0.0,
    0,
    1e-3,
    1,
    2.5,
    3,
    90,
    math.inf,
    math.nan,
)
DIVISIONS = ("div", "floor_divide", "fmod", "remainder")
"""On integers these have no answer for a zero divisor, and the checker says so."""


class Recorder(DispatchMode):
    def __init__(self, name):
        super().__init__()
        self.name, self.calls = name, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ == self.name:
            self.calls.append((mapped(torch.Tensor.detach, args), kwargs or {}))
        return op(*args, **(kwargs or {}))


class KernelCalls(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += record.getMessage().startswith("TILEWRIGHT_")


def mapped(change, args):
    return tuple(change(each) if torch.is_tensor(each) else each for each in args)


def recorded_calls(name, dtype, quick):
    from torch.testing._internal.common_methods_invocations import op_db

    forward = name.removesuffix("_backward")
    for info in op_db:
        if info.name.removeprefix("nn.functional.") != forward:
            continue
        if dtype not in info.supported_dtypes("cpu") or (
            name != forward and not dtype.is_floating_point
        ):
            continue
        recorder = Recorder(name)
        for sample in info.sample_inputs("cpu", dtype, requires_grad=name != forward):
            with recorder:
                result = info.op(sample.input, *sample.args, **sample.kwargs)
                if name != forward:
                    result.backward(torch.randn_like(result))
        yield from recorder.calls[:1] if quick else recorder.calls


def non_contiguous(tensor):
    spaced = torch.empty((*reversed(tensor.shape), 2), dtype=tensor.dtype)[..., 1]
    return spaced.permute(tuple(reversed(range(tensor.dim())))).copy_(tensor)


def extremes(name, args):
    """Give the tensors among `args` every combination of their dtypes' special values."""
    columns = []
    for position, tensor in enumerate(filter(torch.is_tensor, args)):
        if tensor.dtype.is_floating_point:
            values = FLOAT_EXTREMES
        elif tensor.dtype is torch.bool:
            values = (False, True)
        else:
            limits = torch.iinfo(tensor.dtype)
            values = [
                n for n in (limits.min + 1, -7, -1, 0, 1, 2, 7, limits.max) if n >= limits.min
            ]
            values = [n for n in values if n or position == 0 or name not in DIVISIONS]
        columns.append(torch.tensor(values, dtype=tensor.dtype))
    places = torch.meshgrid([torch.arange(len(each)) for each in columns], indexing="ij")
    spread = (column[place.flatten()] for column, place in zip(columns, places, strict=True))
    return mapped(lambda _: next(spread), args)


def variations(name, dtype, quick):
    seen = set()
    for args, kwargs in recorded_calls(name, dtype, quick):
        yield args, kwargs
        if not quick:
            yield mapped(non_contiguous, args), kwargs
        kinds = (
            *(each.dtype if torch.is_tensor(each) else type(each) for each in args),
            str(kwargs),
        )
        if kinds not in seen:
            seen.add(kinds)
            yield extremes(name, args), kwargs
            yield mapped(lambda each: each.new_empty(3, 0), args), kwargs


def on(device, tensor):
    """Copy a tensor with the gaps between its elements."""
    memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
    return memory.to(device, copy=True).as_strided(
        tensor.shape, tensor.stride(), tensor.storage_offset()
    )


def forms(name, args, kwargs):
    """Yield the ways to make a call, each as a function of the device."""
    aten = torch.ops.aten

    def plain(device, name=name, out=None):
        moved = mapped(functools.partial(on, device), args)
        keyword = "grad_input" if name.endswith("_backward") else "out"
        outs = {} if out is None else {keyword: on(device, out)}
        return getattr(aten, name)(*moved, **kwargs, **outs)

    yield "plain", plain
    if hasattr(aten, f"{name}_") and torch.is_tensor(args[0]):
        yield "in place", functools.partial(plain, name=f"{name}_")
    if torch.is_tensor(result := outcome(plain, "cpu")):
        yield "out", functools.partial(plain, out=torch.zeros_like(result))


def outcome(call, device):
    try:
        return call(device)
    except RuntimeError as error:
        return error


def difference(actual, expected, precise):
    """Say how two outcomes differ. PyTorch's CPU kernels sometimes round twice, so a result may
    also be close to the one that PyTorch gives in float64."""
    if not torch.is_tensor(actual) or not torch.is_tensor(expected):
        agree = torch.is_tensor(actual) == torch.is_tensor(expected)
        return None if agree else f"{actual!r} instead of {expected!r}"
    strides = zip(actual.shape, actual.stride(), expected.stride(), strict=False)
    if actual.numel() and any(size > 1 and ours != theirs for size, ours, theirs in strides):
        return f"strides {actual.stride()} instead of {expected.stride()}"
    actual, expected = actual.cpu(), expected.cpu()
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if not (wrong := ~is_close(actual, expected)).any():
        return None
    if actual.is_floating_point():
        wrong &= ~is_close(actual, precise().to(actual.dtype))
    return f"{actual[wrong][:4]} instead of {expected[wrong][:4]}" if wrong.any() else None


def is_close(actual, expected):
    """With the default tolerances of `torch.testing.assert_close`."""
    if not actual.is_floating_point():
        return actual == expected
    rtol, atol = torch.testing._comparison.default_tolerances(actual)
    return torch.isclose(actual.double(), expected.double(), rtol, atol, equal_nan=True)


def in_float64(name, args, kwargs):
    widened = mapped(lambda each: each if each.dtype is torch.bool else each.double(), args)
    return getattr(torch.ops.aten, name)(*widened, **kwargs)


def sweep(options, name):
    """Return the operator's counts, and a line for each failure."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cases = []
    for dtype in dtypes_for(options, name):
        for args, kwargs in variations(name, dtype, options.quick):
            precise = functools.partial(in_float64, name, args, kwargs)
            for form, call in forms(name, args, kwargs):
                shown = mapped(lambda each: f"{each.dtype}{list(each.shape)}", args)
                cases.append(
                    (f"{name} {form} {shown} {kwargs}", call, outcome(call, "cpu"), precise)
                )

    logger, ours = logging.getLogger("tilewright.ops"), KernelCalls()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(ours)
    logger.propagate = False
    checking = tilewright.check(target=options.target or "sm_90", compile=bool(options.target))
    device = contextlib.nullcontext() if options.gpu else checking
    # `torch.ops` prints the arguments of each overload that it rejects, which calls operators.
    unprinted = mock.patch.object(torch.Tensor, "__repr__", lambda _: "tensor")
    with device as report, tilewright.enable(include=name), unprinted:
        results = [outcome(call, "cuda") for _, call, _, _ in cases]
    logger.removeHandler(ours)

    failures = []
    for (label, call, expected, precise), actual in zip(cases, results, strict=True):
        found = difference(actual, expected, precise)
        if found and options.gpu and torch.is_tensor(on_gpu := outcome(call, "cuda")):
            # Where PyTorch's CPU and GPU kernels disagree, ours must match the GPU's.
            found = difference(actual, on_gpu, precise) and found
        if found:
            failures.append(f"{label}: {found}")
    if report is not None and (report.findings or report.unchecked):
        failures.append(f"{name}: {report}")
    if not ours.count:
        failures.append(f"{name}: no call reached its kernel")
    errors = sum(not torch.is_tensor(each) for each in results)
    counts = {"calls": len(cases), "by our kernels": ours.count, "errors, as in PyTorch": errors}
    return name, counts, failures


def dtypes_for(options, name):
    if options.dtypes:
        return [DTYPES[each] for each in options.dtypes]
    if not options.quick:
        return list(DTYPES.values())
    return [torch.int32 if name.startswith("bitwise") else torch.float32]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operators", nargs="*", default=NAMES)
    parser.add_argument("--gpu", action="store_true", help="run on a real GPU")
    parser.add_argument("--target", help="emulate this GPU, and compile each kernel for it")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES)
    parser.add_argument("--quick", action="store_true", help="one sample, by default in float32")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    work, total, failed = functools.partial(sweep, options), collections.Counter(), 0
    with contextlib.ExitStack() as stack:
        run = map
        if options.jobs > 1:
            run = stack.enter_context(multiprocessing.get_context("spawn").Pool(options.jobs))
            run = run.imap_unordered
        for name, counts, failures in run(work, options.operators):
            total.update(counts)
            failed += bool(failures)
            verdict = f"{len(failures)} FAILED" if failures else "ok"
            print(f"{name:22}{counts['calls']:6} calls{counts['by our kernels']:6} ours  {verdict}")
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
