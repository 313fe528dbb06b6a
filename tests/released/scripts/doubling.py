"""Doubles a vector. The argument `short` leaves out its end, and `unmasked` goes past it."""

import sys

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=["n"])
@triton.jit
def kernel(x_ptr, y_ptr, n, MASKED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n, other=0.0)
    tl.store(y_ptr + at, 2 * x, mask=at < n if MASKED else None)


def double(x):
    y, n = torch.empty_like(x), x.numel()
    covered = 64 if "short" in sys.argv else n
    kernel[lambda meta: (triton.cdiv(covered, meta["BLOCK"]),)](x, y, n, "unmasked" not in sys.argv)
    return y


x = torch.ones(100, device="cuda")
assert torch.equal(double(x), 2 * x)
