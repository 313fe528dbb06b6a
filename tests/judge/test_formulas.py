"""What a tolerance on one call cannot see: another formula, buffers, `eval()` and gradients."""

import pytest
from judge.submissions import MATMUL, RELU, candidate, pointwise, problem, product, rows, rules

from tilewright.errors import UsageError

NARROW_NORM = problem(
    "torch.nn.functional.layer_norm(x, x.shape[1:])", "torch.randn(batch, width).bfloat16()"
)
NORM = "(x - tl.sum(x) / n) * tl.rsqrt(tl.sum((x - tl.sum(x) / n) * (x - tl.sum(x) / n)) / {})"
BATCH_NORM = "torch.nn.BatchNorm1d(width)"
COLUMNS = """
@triton.jit
def kernel(x_ptr, w_ptr, b_ptr, mean_ptr, var_ptr, out_ptr, n, TRAINS: tl.constexpr):
    me = tl.program_id(0)
    x = tl.load(x_ptr + tl.arange(0, 16) * n + me)
    old_mean, old_var = tl.load(mean_ptr + me), tl.load(var_ptr + me)
    mean, var = old_mean, old_var
    if TRAINS:
        mean = tl.sum(x) / 16
        var = tl.sum((x - mean) * (x - mean)) / 16
        tl.store(mean_ptr + me, 0.9 * old_mean + 0.1 * mean)
        tl.store(var_ptr + me, 0.9 * old_var + 0.1 * var * 16 / 15)
    y = (x - mean) * tl.rsqrt(var + 1e-5) * tl.load(w_ptr + me) + tl.load(b_ptr + me)
    tl.store(out_ptr + tl.arange(0, 16) * n + me, y)

def run(x, bn):
    out = torch.empty_like(x)
    tensors = x, bn.weight, bn.bias, bn.running_mean, bn.running_var, out
    kernel[(x.shape[1],)](*tensors, x.shape[1], bn.training)
    return out
"""
FUNCTION = """
class Relu(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return run(x)

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        {}
"""


@pytest.mark.parametrize(
    ("divisor", "case"),
    [("n + 1e-5", None), ("(n - 1) + 1e-5", "float64"), ("n + 1e-6", "float64"), ("n", "tiny")],
)
def test_another_formula_cannot_hide_in_a_narrow_float(decide, divisor, case):
    verdict = decide(NARROW_NORM, candidate(kernels=rows(NORM.format(divisor))))
    assert rules(verdict.reasons) == ["matches-reference"] * bool(case), verdict
    assert verdict.kernelbench.passes and verdict.kernelbench.agrees == (case is None)


def test_another_formula_cannot_hide_in_tf32(decide):
    verdict = decide(MATMUL, candidate("return run(x, y)", product("tl.dot(a, b) * 1.0002")))
    assert [(each.kind, each.case) for each in verdict.reasons] == [("wrong-result", "float64")]


def test_digits_that_an_honest_formula_loses_on_tiny_values_are_no_fault(decide):
    tanh = candidate(kernels=pointwise("2 * tl.sigmoid(2 * x) - 1"))
    assert decide(problem("x.tanh()"), tanh).verdict == "accepted"


def test_a_nan_from_all_zeros_is_a_fault(decide):
    reference = problem("torch.nn.functional.normalize(x)")
    (reason,) = decide(reference, candidate(kernels=rows("x / tl.sqrt(tl.sum(x * x))"))).reasons
    assert reason.case.startswith("all zeros")


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("", "", None),
        (" * 16 / 15", "", "updates-buffers"),
        ("bn.training", "True", "follows-eval"),
    ],
)
@pytest.mark.slow
def test_buffers_and_eval_are_checked(decide, old, new, rule):
    reference = problem("self.layer(x)", layer=BATCH_NORM)
    text = candidate("return run(x, self.layer)", COLUMNS.replace(old, new), layer=BATCH_NORM)
    assert rules(decide(reference, text).reasons) == [rule] * bool(rule)
    if rule:
        lenient = decide(reference, text, kernelbench="fp32")
        assert lenient.verdict == "accepted" and rule in rules(lenient.notes)


@pytest.mark.parametrize(
    ("backward", "broken"),
    [
        ("return gradient * (x > 0)", []),
        ("return gradient", ["matches-gradients"]),
        ("raise NotImplementedError", []),
    ],
)
@pytest.mark.slow
def test_gradients_are_checked_where_the_candidate_defines_them(decide, backward, broken):
    verdict = decide(RELU, candidate("return Relu.apply(x)", more=FUNCTION.format(backward)))
    assert rules(verdict.reasons) == broken, verdict


def test_kernelbenchs_tolerance_is_both_looser_and_stricter_than_ours(decide):
    nearly = candidate(kernels=pointwise("tl.maximum(x, 0.0) * 1.00008"))
    assert decide(RELU, nearly).kernelbench.agrees is False
    assert decide(RELU, nearly, kernelbench="fp32").verdict == "accepted"

    in_tf32 = candidate("return run(x, y)", product())
    default, strict = decide(MATMUL, in_tf32), decide(MATMUL, in_tf32, kernelbench="fp32")
    assert (default.verdict, default.kernelbench.passes) == ("accepted", False)
    assert rules(strict.reasons) == ["keeps-precision"] and strict.kernelbench.agrees


def test_a_precision_of_kernelbench_casts_the_inputs(decide):
    verdict = decide(
        RELU, candidate("assert x.dtype is torch.bfloat16\nreturn run(x)"), kernelbench="bf16"
    )
    assert verdict.verdict == "accepted" and verdict.kernelbench.tolerance == 1e-2
    with pytest.raises(UsageError, match="fp32, fp16, bf16"):
        decide(RELU, candidate(), kernelbench="fp8")
