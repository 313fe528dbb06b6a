import inspect
import math

import pytest
import torch
import triton
import triton.language as tl
from tuner.tuner_samples import FakeMeasure, count_up, increment

import tilewright
from tilewright.errors import UsageError

BLOCKS = [triton.Config({"BLOCK": size}) for size in (64, 128, 256)]


def test_it_takes_the_arguments_of_tritons_autotuner_in_their_order():
    theirs = list(inspect.signature(triton.autotune).parameters)
    assert list(inspect.signature(tilewright.autotune).parameters)[: len(theirs)] == theirs


def test_a_kernel_that_updates_its_argument_needs_no_restore_value(emulated, store_path):
    kernel = count_up(tilewright.autotune(BLOCKS, key=["n"])(increment))
    assert emulated.launches == 4 and not emulated.findings
    assert kernel.best_config in BLOCKS
    assert not kernel.configs_timings and not store_path.exists()


def test_with_no_configs_the_space_is_read_from_the_kernel(emulated):
    kernel = tilewright.autotune(key=["n"], measure=(measure := FakeMeasure()), budget=6)(increment)
    count_up(kernel, num_warps=2)
    assert sorted(measure.asked) == [32, 64, 128, 256, 512, 1024]
    assert kernel.best_config.kwargs == {"BLOCK": 128}
    assert emulated.launches == 1


def test_each_key_is_tuned_once_and_exports_plain_configs(emulated):
    kernel = tilewright.autotune(BLOCKS, key=["n"], measure=(measure := FakeMeasure(64)))(increment)
    count_up(count_up(kernel))
    assert len(measure.asked) == 3
    measure.best = 256
    count_up(kernel, n=2000)
    assert kernel.export() == [BLOCKS[0], BLOCKS[2]]
    assert count_up(kernel).best_config is BLOCKS[0]


@triton.jit
def fill(x, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 1.0, at < n)


def test_a_tile_that_one_call_tuned_is_not_given_to_a_call_with_a_fixed_grid(emulated):
    kernel = tilewright.autotune(measure=lambda config: config.kwargs.get("BLOCK", 1))(fill)
    for grid, chosen in ((lambda meta: (128 // meta["BLOCK"],), {"BLOCK": 32}), ((2,), {})):
        kernel[grid](x := torch.zeros(128, device="cuda"), 128, num_warps=1)
        assert kernel.best_config.kwargs == chosen and x.eq(1).all()


def test_a_choice_does_not_outlive_its_emulated_gpu():
    kernel = tilewright.autotune(BLOCKS, measure=(measure := FakeMeasure()))(increment)
    for name, best in (("h100", 64), ("h200", 256)):
        measure.best = best
        with tilewright.check(name, compile=False):
            assert count_up(kernel).best_config.kwargs["BLOCK"] == best


@triton.heuristics({"IS_EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit
def sum_up(x, total, n, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at) if IS_EVEN else tl.load(x + at, at < n, 0.0)))


@pytest.mark.parametrize(
    "options",
    [
        {"configs": BLOCKS, "reset_to_zero": ["total"]},
        {"configs": BLOCKS, "pre_hook": lambda named, reset_only=False: named["total"].zero_()},
        {
            "configs": [triton.Config({}, pre_hook=lambda named: named["total"].zero_())],
            "space": {"BLOCK": [64, 128]},
        },
    ],
)
def test_heuristics_and_each_way_of_zeroing_work_as_in_triton(emulated, options):
    total = torch.full((1,), 5.0, device="cuda")
    kernel = tilewright.autotune(**options)(sum_up)
    kernel[lambda meta: (triton.cdiv(192, meta["BLOCK"]),)](torch.ones(192).cuda(), total, 192)
    assert total.item() == 192 and not emulated.findings


@triton.jit
def drops_the_tail(x, n, BLOCK: tl.constexpr):
    for tile in range(n // BLOCK):
        at = tile * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, 1.0, at < n)


def test_a_config_that_leaves_output_out_loses_though_the_right_values_were_there(emulated):
    x = torch.ones(2, 192, device="cuda")
    kernel = tilewright.autotune(space={"BLOCK": [32, 64, 128]})(drops_the_tail)
    with pytest.warns(UserWarning, match="64 of the 384 elements of `x` differ"):
        kernel[(1,)](x, 192)
    assert "outvoted" in kernel.why(BLOCK=128)
    assert x.eq(1).all()


def test_the_reference_also_guards_what_measure_prefers(emulated):
    x = torch.zeros(2, 192, device="cuda")
    kernel = tilewright.autotune(
        space={"BLOCK": [32, 64, 128]},
        measure=FakeMeasure(128),
        reference=lambda named: torch.stack([torch.ones(192), torch.zeros(192)]),
    )(drops_the_tail)
    kernel[(1,)](x, 192)
    assert kernel.best_config.kwargs == {"BLOCK": 64}


@pytest.mark.parametrize("answer", [math.inf, math.nan, -1.0, None, ZeroDivisionError])
def test_a_config_that_measure_fails_on_is_skipped(emulated, answer):
    def measure(config):
        if config.kwargs["BLOCK"] == 128:
            return 1.0
        return 1 / 0 if answer is ZeroDivisionError else answer

    kernel = count_up(tilewright.autotune(BLOCKS, measure=measure)(increment))
    assert kernel.best_config is BLOCKS[1]
    assert "failed: measure r" in kernel.why(BLOCKS[0])


def test_a_measure_that_never_works_is_an_error_that_is_not_remembered(emulated):
    with pytest.raises(UsageError, match=r"no config of increment works.*KeyError: 'BLOK'"):
        count_up(tilewright.autotune(BLOCKS, measure=lambda c: c.kwargs["BLOK"])(increment))
    kernel = count_up(tilewright.autotune(BLOCKS, measure=FakeMeasure())(increment))
    assert kernel.best_config is BLOCKS[1]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"space": {"BLOCK": 64}}, r"space\['BLOCK'\] must be a list"),
        ({"space": {"BLOCK": []}}, "has no values"),
        ({"space": {"BLOCK": [64], "BLOK": [1, 2]}}, "BLOK"),
        ({"space": {"BLOCK": [64], "n": [1, 2]}}, "Conflicting meta-parameters: n"),
        ({"configs": [{"BLOCK": 64}]}, "must hold triton.Config"),
        ({"key": "n"}, "key must be a list"),
        ({"budget": 0}, "budget must be a positive integer"),
        ({"measure": 3}, "measure must be callable"),
        ({"constraints": ["BLOCK > 1"]}, "a constraint must be callable"),
        ({"configs": BLOCKS, "reference": lambda _: {"y": 1}}, "but the kernel writes x"),
        ({"configs": BLOCKS, "reference": lambda _: torch.ones(3)}, r"of shape \(1000,\)"),
    ],
)
def test_a_wrong_call_names_its_cause(emulated, options, said):
    with pytest.raises((TypeError, ValueError, KeyError, UsageError), match=said):
        count_up(tilewright.autotune(**options)(increment))


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_gets_a_progress_bar(emulated, monkeypatch, capsys, is_terminal):
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    count_up(tilewright.autotune(BLOCKS, measure=FakeMeasure())(increment))
    out, err = capsys.readouterr()
    assert out == "" and ("3/3" in err and "best 10 us" in err) == is_terminal
