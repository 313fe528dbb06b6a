import pytest
import torch
import triton
import triton.language as tl

import tilewright
from tilewright.ir import evaluate

PROGRAMS = [(0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 0, 0)]
ALL, NONE = {0, 1, 2, 3}, set()
BASE = 4096


def is_store(op):
    return op.name == "tt.store"


def sure_stores(module, *arguments):
    """Return, for each program, the (address, value) of each store that surely runs."""
    visits = evaluate.propagate(module, [BASE, *arguments], (4, 1, 1), PROGRAMS, is_store)
    return [
        [
            tuple(each and each.in_program(index) for each in visit.operands)
            for visit in visits
            if visit.state.surely_runs(index)
        ]
        for index in range(4)
    ]


@triton.jit
def wraps(out, a):
    p = tl.program_id(0)
    tl.store(out + p, (a * (p + 1)).to(tl.int64) // 7 + ((a + p).to(tl.int8) % 5))


@triton.jit
def compares_after_wrapping(out, a):
    p = tl.program_id(0)
    tl.store(out + p, tl.where((a + p < 0) ^ (p == 3), a.to(tl.int64) << 33, -1))


@triton.jit
def divides(out, a):
    p = tl.program_id(0)
    tl.store(out + p, (-a - 1) // (p - 1) + a % (p - 1))


@triton.jit
def shifts(out, a):
    p = tl.program_id(0)
    tl.store(out + p, a << (p * 16 - 1))


@triton.jit
def unsigned(out, a):
    p = tl.program_id(0)
    tl.store(out + p, ((a + p).to(tl.uint32) // 3).to(tl.int64))


@triton.jit
def loads_in_one_branch(out, a):
    p = tl.program_id(0)
    value = p.to(tl.int64) + a
    if p == 2:
        value = tl.load(out + 4)
    tl.store(out + p, value)


@triton.jit
def branches_on_memory(out, a):
    value = a
    if tl.load(out + 4) > 0:
        value += 1
    tl.store(out + tl.program_id(0), value)


@triton.jit
def loops(out, a):
    p = tl.program_id(0)
    value = a
    for i in range(p):
        value = (value ^ 3) * 5 + i
    tl.store(out + p, value)


@triton.jit
def loops_to_a_loaded_bound(out, a):
    value = a
    for _ in range(tl.load(out + 4).to(tl.int32) // 1024):
        value -= 1
    tl.store(out + tl.program_id(0), value)


@triton.jit
def _first_or(p, a):
    if p == 0:
        return 7
    return a - p


@triton.jit
def returns_early(out, a):
    p = tl.program_id(0)
    value = _first_or(p, a)
    if p == 3:
        return
    tl.store(out + p, value)


@pytest.mark.parametrize(
    ("kernel", "known"),
    [
        (wraps, ALL),
        (compares_after_wrapping, ALL),
        (divides, {0, 2, 3}),
        (shifts, {1, 2}),
        (unsigned, {0, 1}),
        (loads_in_one_branch, {0, 1, 3}),
        (branches_on_memory, NONE),
        (loops, {0, 1, 2}),
        (loops_to_a_loaded_bound, NONE),
        (returns_early, {0, 1, 2}),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_propagated_value_is_the_one_that_the_executor_stores(parse_kernel, kernel, known):
    a = 2**31 - 2
    with tilewright.check(compile=False, threads=1) as report:
        out = torch.zeros(5, dtype=torch.int64, device="cuda")
        kernel[(4,)](out, a)
        stored = out.tolist()
        report.findings.clear()
    found = sure_stores(parse_kernel(kernel, "*i64", "i32"), a)
    values = {store for stores in found for store in stores if store[1] is not None}
    assert values == {(BASE + 8 * p, stored[p]) for p in known}


@triton.jit
def stores_in_a_loop(out, start, stop, step):
    for i in range(start, stop, step):
        tl.store(out, i)
    while tl.load(out) == 0:
        tl.store(out, start)


@pytest.mark.parametrize(
    ("bounds", "stored"),
    [
        ((5, 5, 1), []),
        ((5, 6, 3), [5]),
        ((5, 99, 3), [5, 8]),
        ((5, 99, 0), []),
        ((5, None, 3), []),
        ((2**63 - 1, -(2**63), 1), []),  # The difference wraps around to 1.
    ],
)
def test_only_the_first_two_iterations_of_a_known_loop_surely_run(parse_kernel, bounds, stored):
    module = parse_kernel(stores_in_a_loop, "*i64", "i64", "i64", "i64")
    assert [value for _, value in sure_stores(module, *bounds)[0]] == stored


@triton.jit
def triangle(out, n, SQUARES):
    at = out + tl.arange(0, 8)
    offset = 1
    for _ in range(tl.program_id(0) * n):
        tl.store(at, offset)
        at += 8
        offset = offset * offset + 1 if SQUARES else offset


@pytest.mark.parametrize("squares", [0, 1])
def test_an_estimate_counts_iterations_and_extrapolates_to_the_last(parse_kernel, squares):
    module = parse_kernel(triangle, "*i32", "i32", "i32")
    first, last = evaluate.estimate(module, [0, 10, squares], (3, 1, 1), is_store)
    assert first.state.runs.tolist() == [0, 10, 20]
    assert (first.state.is_repeat, last.state.is_repeat) == (False, True)
    pointer = last.op.named(last.operands).ptr
    assert pointer.base == 0 and pointer.values[1:].tolist() == [4 * 79, 4 * 159]
    assert last.state.surely_runs(2) == (not squares)
