"""Kernels and launchers for the tests of flags and contracts."""

import torch
import triton
import triton.language as tl

import tilewright


@triton.jit
def copy(x_ptr, y_ptr, n, MASKED: tl.constexpr, AXIS: tl.constexpr):
    at = tl.program_id(AXIS) * 64 + tl.arange(0, 64)
    if MASKED:
        tl.store(y_ptr + at, tl.load(x_ptr + at, at < n, 0.0), at < n)
    else:
        tl.store(y_ptr + at, tl.load(x_ptr + at))


def launch(x, masked=True, axis=0, y=None):
    y, programs = torch.empty_like(x) if y is None else y, triton.cdiv(x.numel(), 64)
    copy[(1, programs) if axis else (programs,)](x, y, x.numel(), masked, axis)
    return y


@triton.jit
def per_head(q_ptr, k_ptr, out_ptr, group):
    head, at = tl.program_id(0), tl.arange(0, 64)
    product = tl.load(q_ptr + head * 64 + at) * tl.load(k_ptr + head // group * 64 + at)
    tl.store(out_ptr + head * 64 + at, product)


@triton.jit
def put(v_ptr, cache_ptr, slots_ptr, PAGE: tl.constexpr, page_stride, slot_stride):
    slot, at = tl.load(slots_ptr + tl.program_id(0)), tl.arange(0, 64)
    to = cache_ptr + slot // PAGE * page_stride + slot % PAGE * slot_stride
    tl.store(to + at, tl.load(v_ptr + tl.program_id(0) * 64 + at))


def paged(v, cache, slots):
    assert v.shape[1] == cache.shape[2] == 64
    put[(v.shape[0],)](v, cache, slots, cache.shape[1], cache.stride(0), cache.stride(1))


@triton.jit
def segments(x_ptr, starts_ptr, out_ptr, BEYOND: tl.constexpr):
    begin, end = tl.load(starts_ptr + tl.program_id(0)), tl.load(starts_ptr + tl.program_id(0) + 1)
    for at in range(begin, end):
        tl.store(out_ptr + at, tl.load(x_ptr + at + BEYOND) + begin)


def by_segment(x, starts, beyond):
    segments[(len(starts) - 1,)](x, starts, torch.zeros_like(x), beyond)


def kinds_at(proof, function):
    """Run a refutation's printed call, and return the kinds of fault that it shows."""
    assert proof.verdict == "refuted", str(proof)
    with tilewright.check(compile=False) as report:
        eval(proof.counterexample.call, {"torch": torch, proof.function: function})
    return {finding.kind for finding in report.findings}


def held(proof):
    assert (proof.verdict, proof.complete) == ("proved", not proof.held), str(proof)
    assert ("not complete" in str(proof).splitlines()[0]) == bool(proof.held)
    return [line.removesuffix(", as in the examples") for line in proof.held]
