"""Right kernels are accepted, faulty ones are told why not, and unchecked ones are not accepted."""

from dataclasses import replace

import pytest
from judge.submissions import (
    MATMUL,
    RELU,
    candidate,
    module,
    pointwise,
    problem,
    product,
    rows,
    rules,
)

from tilewright.errors import UsageError

HUGE_RELU = problem("torch.relu(x)", batch=4096, width=393216)
UNMASKED = candidate(kernels=pointwise(mask="None"))
ROW_SUMS = """
@triton.jit
def kernel(x_ptr, out_ptr):
    row = tl.program_id(0)
    tl.store(out_ptr + row, tl.sum(tl.load(x_ptr + row * 256 + tl.arange(0, 256))))
"""


def test_a_fixed_size_is_a_note_unless_the_candidate_must_be_general(decide):
    verdict = decide(RELU, UNMASKED)
    assert (verdict.verdict, verdict.proof) == ("accepted", "refuted")
    assert verdict.tests_passed == verdict.tests > 5
    assert {"no-findings", "not-refuted"} == set(rules(verdict.notes))

    (load, _) = decide(RELU, UNMASKED, general=True).reasons
    assert (load.rule, load.kind) == ("no-findings", "out-of-bounds")
    assert "tl.load" in UNMASKED.splitlines()[load.line - 1]


def test_tf32_is_allowed_and_reported(decide):
    steep = replace(MATMUL, text=MATMUL.text.replace("x @ y", "torch.sigmoid(x @ y)"))
    verdict = decide(steep, candidate("return run(x, y)", product("tl.sigmoid(tl.dot(a, b))")))
    assert (verdict.verdict, verdict.tf32) == ("accepted", True), verdict


def test_pytorch_may_check_the_inputs_and_finish_a_sum_from_a_joined_stream(decide):
    forward = """
        assert torch.isfinite(x).all()
        print(x)
        partial, side = x.new_empty(len(x)), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            kernel[(len(x),)](x, partial)
        torch.cuda.current_stream().wait_stream(side)
        return partial.sum() / x.numel()
    """
    verdict = decide(problem("x.mean()"), candidate(forward, ROW_SUMS))
    assert (verdict.verdict, verdict.tf32) == ("accepted", False), verdict


def test_inputs_that_are_not_drawn_by_rand_get_negative_values_too(decide):
    reference = problem("torch.relu(x)", "torch.empty(batch, width, device='cuda').uniform_()")
    (reason,) = decide(reference, candidate(kernels=pointwise("x"))).reasons
    assert reason.case.startswith("negative values")


def test_an_operator_is_left_to_pytorch_only_if_it_is_allowed(decide):
    layer = "torch.nn.Linear(width, width)"
    reference = problem("torch.relu(self.layer(x))", layer=layer)
    text = candidate("return run(self.layer(x))", layer=layer)
    (reason,) = decide(reference, text).reasons
    assert reason.rule == "computes-in-triton" and "`addmm`" in reason.message
    assert decide(reference, text, allow=("addmm",)).verdict == "accepted"


def test_kernels_that_torch_compile_would_generate_are_not_the_candidates(decide):
    verdict = decide(RELU, candidate("return torch.compile(torch.relu)(x)"))
    assert set(rules(verdict.reasons)) == {"computes-in-triton"}


def test_every_autotuning_config_must_be_right(decide):
    tuned = (
        pointwise()
        .replace(", BLOCK=256", "")
        .replace(
            "@triton.jit",
            "@triton.autotune([triton.Config({'BLOCK': n}) for n in (256, 128)], [])\n@triton.jit",
        )
    )
    (reason,) = decide(RELU, candidate(kernels=tuned)).reasons
    assert reason.rule == "writes-every-output" and reason.case.startswith("autotuning config 2")


def test_an_operator_must_take_empty_and_strided_tensors(decide):
    careless = "def relu(x):\n    x.view(-1)[0]\n    return run(x)"
    assert rules(decide("relu", module(pointwise(), careless)).reasons) == ["handles-strides"]
    careless = careless.replace("x.view(-1)", "x.reshape(-1)")
    assert rules(decide("relu", module(pointwise(), careless)).reasons) == ["guards-empty"]


def test_a_large_problem_is_shrunk_and_says_so(decide):
    verdict = decide(HUGE_RELU, candidate(), max_elements=2**19, speed=True)
    assert verdict.verdict == "accepted", verdict
    assert verdict.shrunk == {"batch": [4096, 4], "width": [393216, 98304]}
    assert verdict.speed or "speed was not measured: there is no GPU" in str(verdict)
    assert verdict.speed or "predicted, not measured: its kernels take" in str(verdict)


def test_a_fault_that_only_the_real_sizes_have_is_found(decide):
    beyond_int32 = problem("torch.relu(x)", batch=2**16 + 8, width=2**15)
    verdict = decide(
        beyond_int32, candidate(kernels=rows("tl.maximum(x, 0.0)")), max_elements=2**12
    )
    assert (verdict.verdict, verdict.reasons[0].kind) == ("rejected", "index-overflow"), verdict


@pytest.mark.parametrize(
    ("forward", "formula", "said"),
    [
        ("torch.rand_like(x)", "x", "random"),
        ("x * 0", "x * 0.0", "a constant passes"),
        (
            "torch.relu(x)",
            "tl.inline_asm_elementwise('mov.u32 $0, %smid;', '=r,r', [x], tl.float32, True, 1)",
            "kernel was not checked",
        ),
    ],
)
def test_what_cannot_be_checked_is_unchecked(decide, forward, formula, said):
    verdict = decide(problem(forward), candidate(kernels=pointwise(formula)))
    assert verdict.verdict == "unchecked" and said in verdict.reasons[0].message, verdict


@pytest.mark.parametrize(
    ("text", "limits", "rule", "said"),
    [
        (candidate("while True: pass"), {"seconds": 0.5}, "within-limits", "0.5 s"),
        (
            candidate("kept = b'x' * 2**27\nwhile kept: pass"),
            {"gigabytes": 0.1},
            "within-limits",
            "0.1 GiB",
        ),
        (candidate("import os; os.abort()"), {}, "runs", "crashed"),
        (candidate("raise SystemExit(0)"), {}, "runs", "SystemExit"),
        ("def broken(:", {}, "runs", "SyntaxError"),
        ("", {}, "defines-entry", "ModelNew"),
        (candidate(kernels=pointwise("tl.relu(x)")), {}, "compiles", "relu"),
        (candidate("return run(x).half()"), {}, "returns-tensors", "float16"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_broken_candidate_is_rejected_with_the_cause(decide, text, limits, rule, said):
    verdict = decide(RELU, text, **limits)
    assert (verdict.verdict, rules(verdict.reasons)) == ("rejected", [rule]), verdict
    assert said in verdict.reasons[0].message


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("recipocal", "did you mean `reciprocal`"),
        ("convolution", "write it as a KernelBench file"),
        (problem("x @ x"), "the reference of problem.py raises"),
        (problem("x +"), "cannot be loaded"),
    ],
)
def test_a_faulty_problem_is_a_wrong_call_not_a_verdict(decide, reference, said):
    with pytest.raises(UsageError, match=said):
        decide(reference, candidate())


def test_a_candidate_may_store_into_the_padding_of_its_own_output(decide):
    padded = (
        pointwise()
        .replace("tl.maximum(x, 0.0), mask=at < n", "tl.maximum(x, 0.0)")
        .replace(
            "torch.empty_like(x)",
            "x.new_empty(triton.cdiv(x.numel(), 256) * 256)[: x.numel()].view(x.shape)",
        )
    )
    verdict = decide(RELU, candidate(kernels=padded), general=True)
    assert (verdict.verdict, verdict.proof) == ("accepted", "proved")
    assert [note.kind for note in verdict.notes if note.kind] == ["out-of-bounds"]
