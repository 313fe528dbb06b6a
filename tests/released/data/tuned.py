"""The kernels of `tuning.sql`. Their text is part of the store's key, so do not edit them."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
import tuned_settings

import tilewright

SCALE = tl.constexpr(0.5)
ACCUMULATOR = tl.constexpr(tl.float32)
LIMITS = tl.constexpr((-4, 4))


class Bounds(NamedTuple):
    low: int
    high: int = 6


BOUNDS = tl.constexpr(Bounds(-6))


@triton.jit
def offsets(BLOCK: tl.constexpr):
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def load_block(x_ptr, n, BLOCK: tl.constexpr, other=0.0):
    at = offsets(BLOCK)
    return tl.load(x_ptr + at, mask=at < n, other=other)


@triton.constexpr_function
def squared(value):
    return value * value


@triton.jit
def plain(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.load(x_ptr + at, mask=at < n) + 1, mask=at < n)


@triton.jit
def helpers(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = offsets(BLOCK)
    tl.store(y_ptr + at, load_block(x_ptr, n, BLOCK) * squared(3), mask=at < n)


@triton.jit
def constexpr_globals(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n).to(ACCUMULATOR)
    tl.store(y_ptr + at, x * SCALE + LIMITS[1] + BOUNDS[0], mask=at < n)


@triton.jit
def module_attributes(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(y_ptr + at, tuned_settings.negate(x) + tuned_settings.OFFSET, mask=at < n)


@triton.jit
def enum_class(x_ptr, y_ptr, n, MODE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n)
    if tuned_settings.Mode.DOUBLE == MODE:
        x *= 2
    tl.store(y_ptr + at, x, mask=at < n)


@triton.jit(do_not_specialize=["n"])
def defaults_and_annotations(
    x_ptr, y_ptr, n: tl.int64, BLOCK: "tl.constexpr", gain: tl.float32 = 1.5, BIAS: tl.constexpr = 2
):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.load(x_ptr + at, mask=at < n) * gain + BIAS, mask=at < n)


@triton.jit
def wrong_at_128(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.load(x_ptr + at, mask=at < n) + (BLOCK == 128), mask=at < n)


CONFIGS = [triton.Config({"BLOCK": block}) for block in (32, 64, 128)]
LISTED = {"configs": CONFIGS}

# For each tuning: the kernel, the arguments of `autotune`, and the constants of the launch.
TUNINGS = {
    "plain": (plain, LISTED, {}),
    "helpers": (helpers, LISTED, {}),
    "constexpr_globals": (constexpr_globals, LISTED, {}),
    "module_attributes": (module_attributes, LISTED, {}),
    "enum_class": (enum_class, LISTED, {"MODE": tuned_settings.Mode.DOUBLE}),
    "defaults_and_annotations": (defaults_and_annotations, LISTED, {}),
    "space": (
        plain,
        {
            "space": {"BLOCK": [32, 64, 256], "num_warps": [4, 8]},
            "constraints": {"small": lambda meta: meta["BLOCK"] < 256},
            "budget": 5,
        },
        {},
    ),
    "inferred_space": (plain, {"budget": 2}, {}),
    "reference": (plain, LISTED | {"reference": lambda args: args["x_ptr"] + 1}, {}),
    "wrong_at_128": (wrong_at_128, LISTED, {}),
}


def launch(name, measure=None, n=None):
    """Launch a kernel under a new autotuner, and return that. Each name has its own `n`."""
    kernel, options, constants = TUNINGS[name]
    n = n or size(name)
    tuned = tilewright.autotune(key=["n"], measure=measure, **options)(kernel)
    x = torch.arange(n, dtype=torch.float32, device="cuda")
    tuned[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, torch.empty_like(x), n, **constants)
    return tuned


def size(name):
    return 300 + list(TUNINGS).index(name)
