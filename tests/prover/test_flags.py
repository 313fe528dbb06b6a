"""A proof covers each value of a flag, or says that it holds one."""

import enum
import functools
from typing import Literal

import pytest
import torch
import triton
import triton.language as tl
from prover.launchers import copy, held, kinds_at, launch

import tilewright

X = torch.empty(128)


def omitted(x, causal=False):
    return launch(x, not causal)


def both(x, first, options):
    return launch(x, not (first and options["second"]))


def optional(x, bias):
    return launch(x, bias is not None)


def by_default(x, mode="fast"):
    return launch(x, mode == "exact")


def by_literal(x, mode: Literal["exact", "fast"]):
    return launch(x, mode == "exact")


def by_check(x, mode):
    assert mode in ("exact", "fast")
    return launch(x, mode == "exact")


@pytest.mark.parametrize(
    ("function", "others", "ending"),
    [
        (omitted, (), ", causal=True)"),
        (both, (False, {"second": False}), ", True, {'second': True})"),
        (optional, (torch.empty(4),), ", None)"),
        (by_default, ("exact",), ", 'fast')"),
        (by_literal, ("exact",), ", 'fast')"),
        (by_check, ("exact",), ", 'fast')"),
    ],
)
def test_a_fault_at_another_value_of_a_flag_refutes(function, others, ending):
    proof = tilewright.prove(function, X, *others)
    assert kinds_at(proof, function) == {"out-of-bounds"}
    assert proof.counterexample.call.endswith(ending)


def test_each_member_of_an_enum_is_tried():
    Mode = enum.Enum("Mode", "EXACT CLOSE FAST")
    proof = tilewright.prove(lambda x, mode: launch(x, mode is not Mode.FAST), X, Mode.EXACT)
    assert proof.counterexample.call.endswith(", Mode.FAST)")


def test_a_flag_that_is_refused_or_bound_is_not_blamed():
    def refusing(x, causal=False):
        if causal:
            raise NotImplementedError
        return launch(x, not causal)

    assert tilewright.prove(refusing, X).complete
    assert tilewright.prove(functools.partial(omitted, causal=False), X).complete
    assert tilewright.prove(omitted, X, requires=lambda causal: not causal).complete


def test_a_flag_that_is_refused_only_at_the_examples_sizes_is_proved_at_the_others():
    def odd_only(x, fast=False):
        assert not fast or len(x) % 2
        return launch(x, not fast)

    assert kinds_at(tilewright.prove(odd_only, X), odd_only) == {"out-of-bounds"}


@pytest.mark.parametrize(
    ("function", "others", "expected"),
    [
        (lambda x, mode: launch(x, mode == "exact"), ("exact",), ["mode is 'exact'"]),
        (lambda x, y=None: launch(x, y=y), (), ["y is None"]),
        (lambda x, axis=0: launch(x, axis=axis), (), ["axis == 0"]),
        (lambda x, **more: launch(x, **more), (), ["**more has nothing more"]),
        (lambda x, p: launch(x, p < 0.5), (0.1,), ["p is 0.1"]),
        (lambda x, y: launch(x, y=y), (X,), ["y is the same tensor as x"]),
        (lambda x, y: launch(x, y=y), (torch.empty(128),), ["y.shape[0] == x.shape[0]"]),
    ],
)
def test_what_is_not_enumerated_is_held(function, others, expected):
    assert held(tilewright.prove(function, X, *others)) == expected


def test_requires_can_fix_what_would_be_held():
    def function(x, mode, y=None, axis=0):
        return launch(x, mode == "exact", axis, y)

    def requires(x, mode, y, axis):
        return mode == "exact" and y is None and axis == 0

    assert tilewright.prove(function, X, "exact", requires=requires).complete


def test_a_check_that_only_one_flag_makes_does_not_close_an_argument():
    def function(x, mode, checked=True):
        if checked:
            assert mode == "exact"
        return launch(x, mode == "exact")

    (line,) = held(tilewright.prove(function, X, "exact"))
    assert line.startswith("with checked=False: mode")


@triton.jit
def dropout(x_ptr, n, p, seed):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(x_ptr + at, tl.where(tl.rand(seed, at) < p, 0.0, 1 / (1 - p)), at < n)


def test_numbers_that_only_the_kernels_values_depend_on_are_not_held():
    def function(x, seed, p=0.5):
        dropout[(triton.cdiv(len(x), 64),)](x, len(x), p * 1.0, seed)

    assert tilewright.prove(function, X, 1234).complete


def test_a_flag_that_is_refused_only_at_the_examples_integer_is_held():
    def function(x, n, fast=False):
        assert not fast or n == 1
        assert n <= len(x)
        return launch(x, not fast)

    assert not tilewright.prove(function, X, 5).complete


def test_a_tile_that_is_too_large_on_one_path_hides_no_other():
    def function(x):
        if len(x) % 2 == 0:
            by_width[(1,)](x, 1, triton.next_power_of_2(len(x)), 0)
        elif len(x) > 2**22:
            launch(x, False)

    assert tilewright.prove(function, X).counterexample.shapes == {"x": (2**22 + 1,)}


def test_what_a_call_caches_on_an_argument_does_not_outlive_its_trace():
    class Plan:
        length = None

    def function(x, plan):
        plan.length = plan.length or len(x)
        copy[(triton.cdiv(plan.length, 64),)](x, torch.empty_like(x), plan.length, True, 0)

    plan = Plan()
    assert held(tilewright.prove(function, X, plan)) == ["plan is the given Plan"]
    assert plan.length is None


def test_too_many_combinations_are_held():
    def function(x, flags):
        return launch(x)

    (line,) = held(tilewright.prove(function, X, (False,) * 7))
    assert "only 64 of their combinations" in line


@pytest.mark.parametrize(("longest", "verdict"), [(65535 * 64, "proved"), (2**30, "refuted")])
def test_a_grid_may_fill_an_axis_but_not_exceed_it(longest, verdict):
    def function(x):
        return launch(x, axis=1)

    proof = tilewright.prove(function, X, requires=lambda x: len(x) <= longest)
    assert (proof.verdict, proof.complete) == (verdict, verdict == "proved")
    if proof.counterexample:
        assert proof.counterexample.shapes == {"x": (65535 * 64 + 1,)}
        assert [finding.kind for finding in proof.findings] == ["grid"]


def test_a_grid_axis_of_heads_is_held_at_its_limit():
    def function(x):
        assert x.shape[0] == 1 and x.shape[2] == 64
        copy[1, x.shape[1]](x, torch.empty_like(x), x.numel(), True, 1)

    (line,) = held(tilewright.prove(function, torch.empty(1, 8, 64)))
    assert line.startswith("x.shape[1] <= 65,535")


@pytest.mark.parametrize(("divisor", "verdict"), [(64, "proved"), (32, "refuted")])
def test_divmod_is_followed(divisor, verdict):
    proof = tilewright.prove(lambda x: launch(x, divmod(len(x), divisor)[1] != 0), X)
    assert (proof.verdict, proof.complete) == (verdict, verdict == "proved")


def test_a_division_by_zero_at_some_sizes_hides_no_others():
    def function(x):
        if len(x) != 128:
            launch(x, 1000 // (len(x) // 64) > 1)
        launch(x)

    assert tilewright.prove(function, X).counterexample.shapes == {"x": (501 * 64 + 1,)}


def test_both_sides_of_a_test_of_alignment_are_followed():
    def checked(x):
        assert x.data_ptr() % 16 == 0
        return launch(x)

    def unaligned(x):
        return launch(x, x.data_ptr() & 15 == 0)

    assert tilewright.prove(checked, X).complete
    assert kinds_at(tilewright.prove(unaligned, X), unaligned) == {"out-of-bounds"}


@triton.jit
def persistent(x_ptr, n, STEP: tl.constexpr):
    for first in range(tl.program_id(0) * 64, n, tl.num_programs(0) * 64):
        at = first + tl.arange(0, 64)
        tl.store(x_ptr + at, 1.0, at < n + STEP)


@pytest.mark.parametrize("beyond", [0, 1])
def test_a_kernel_from_warmup_is_followed_for_any_number_of_registers(beyond):
    def function(x):
        kernel = persistent.warmup(x, len(x), beyond, grid=(1,))
        kernel._init_handles()
        programs = min(65536 // (kernel.n_regs * 128), triton.cdiv(len(x), 64))
        kernel[programs, 1, 1](x, len(x), beyond)

    proof = tilewright.prove(function, X, max_elements=2**30)
    assert kinds_at(proof, function) == {"out-of-bounds"} if beyond else proof.complete


@triton.jit
def by_width(x_ptr, D: tl.constexpr, BLOCK: tl.constexpr, WRONG: tl.constexpr):
    at = tl.arange(0, BLOCK)
    if 2 * D <= 512:
        inside = at < D
    elif D % 100 == 17:
        inside = at < D + WRONG
    else:
        inside = at < D
    tl.store(x_ptr + tl.program_id(0) * D + at, 1.0, inside)


def test_a_constant_is_tried_on_both_sides_of_each_comparison_in_the_kernel():
    def function(x, wrong):
        by_width[(len(x),)](x, x.shape[1], triton.next_power_of_2(x.shape[1]), wrong)

    assert tilewright.prove(function, torch.empty(4, 64), 1).counterexample.shapes["x"] == (1, 317)
    assert "x.shape[1] is 64" in held(tilewright.prove(function, torch.empty(4, 64), 0))[1]


def test_a_constant_is_tried_on_both_sides_of_each_comparison_in_the_function():
    def function(x):
        width = x.shape[1]
        by_width[(len(x),)](x, width + (1 if width > 200 else 0), 256, 0)

    assert tilewright.prove(function, torch.empty(4, 64)).counterexample.shapes["x"] == (1, 201)


def test_a_constant_with_few_allowed_values_is_not_held():
    def function(x):
        assert x.shape[1] % 16 == 0 and x.shape[1] <= 64
        by_width[(len(x),)](x, x.shape[1], 64, 0)

    assert tilewright.prove(function, torch.empty(4, 64)).complete
