"""The prover treats an access that leaves its view as the executor does."""

import pytest
import torch
import triton
import triton.language as tl

import tilewright
from tilewright.checker import Settings, make_checker
from tilewright.checker.symbolic import Decide
from tilewright.prover.proof import prove_call


@triton.jit
def copy_rows(x_ptr, out_ptr, x_stride, out_stride, n, B: tl.constexpr):
    row, at = tl.program_id(0), tl.program_id(1) * B + tl.arange(0, B)
    x = tl.load(x_ptr + row * x_stride + at, at < n, other=1.0)
    tl.store(out_ptr + row * out_stride + at, x)


@triton.jit
def pick(first_ptr, index_ptr, out_ptr, stride, n, B: tl.constexpr):
    row, at = tl.program_id(0), tl.program_id(1) * B + tl.arange(0, B)
    x = tl.load(first_ptr + tl.load(index_ptr + row) * stride + at, at < n)
    tl.store(out_ptr + row * n + at, x, at < n)


def copy(x, out, x_stride):
    rows, n = out.shape
    copy_rows[rows, triton.cdiv(n, 16)](x, out, x_stride, out.stride(0), n, 16)
    return out


def padded(x):
    rows, n = x.shape
    return copy(x, x.new_empty(rows, triton.cdiv(n, 16) * 16)[:, :n], n)


def padded_with_zeros(x):
    rows, n = x.shape
    return copy(x, x.new_zeros(rows, triton.cdiv(n, 16) * 16)[:, :n], n)


def padded_too_little(x):
    rows, n = x.shape
    return copy(x, x.new_empty(rows, triton.cdiv(n, 8) * 8)[:, :n], n)


def first_slab(stack, index):
    out = stack.new_empty(index.shape[0], stack.shape[1])
    grid = index.shape[0], triton.cdiv(stack.shape[1], 16)
    pick[grid](stack[0], index, out, stack.stride(0), stack.shape[1], 16)
    return out


def half_as_dense(x):
    rows, n = x.shape
    return copy(torch.cat([x, x], 1)[:, :n], x.new_empty(rows, triton.cdiv(n, 16) * 16)[:, :n], n)


def examples(function):
    x = torch.rand(3, 28)
    return (x, torch.tensor([2, 0, 1, 1], dtype=torch.int32)) if function is first_slab else (x,)


@pytest.mark.parametrize("function", [padded, padded_with_zeros, first_slab])
def test_a_harmless_stray_is_proved_to_stay_in_its_storage_and_is_listed(function):
    proof = tilewright.prove(function, *examples(function), max_elements=2**19)
    assert proof.verdict == "proved", proof
    assert sum("leaves the view" in line for line in proof.assumptions) == 1


@pytest.mark.parametrize(
    ("function", "bounds", "words"),
    [
        (padded_too_little, "auto", "outside its storage"),
        (half_as_dense, "auto", "load in a gap"),
        (padded, "view", "inside its storage"),
    ],
)
def test_a_stray_refutes_if_it_is_harmful_or_can_leave_the_storage(function, bounds, words):
    proof = prove_call(
        function, examples(function), {}, tilewright.prover.MAX_ELEMENTS, 20, (), bounds
    )
    assert proof.verdict == "refuted", proof
    assert any(words in it.message and it.severity == "error" for it in proof.findings)


@pytest.mark.parametrize("bounds", ["auto", "view", "storage"])
@pytest.mark.parametrize("function", [padded, first_slab, half_as_dense])
def test_symbolic_checking_gives_strays_the_severity_that_running_does(function, bounds):
    found = []
    for runner in (None, Decide()):
        with make_checker(Settings(compile=False, bounds=bounds), runner=runner).active() as report:
            function(*(each.cuda() for each in examples(function)))
        found.append({(it.kind, it.severity, it.line) for it in report.findings})
    assert found[0] == found[1]
    assert bool(found[0]) == (bounds != "storage")


@triton.jit
def rotate(x_ptr, n, B: tl.constexpr):
    at = tl.arange(0, B)
    x = tl.load(x_ptr + at, at < n, other=0.0)
    tl.store(x_ptr + at, tl.gather(x, (at + 1) % n, 0), at < n)


@pytest.mark.parametrize(("longest", "verdict"), [(16, "proved"), (17, "refuted")])
def test_the_index_of_a_gather_must_stay_within_its_tile(longest, verdict):
    def launch(x):
        assert len(x.shape) == 1 and x.shape[0] <= longest
        rotate[(1,)](x, x.shape[0], 16)

    proof = tilewright.prove(launch, torch.rand(12))
    assert proof.verdict == verdict, proof
