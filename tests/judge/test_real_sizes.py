"""A problem that is shrunk is still judged at its real sizes."""

import pytest
from judge.submissions import candidate, pointwise, problem, rules

pytestmark = pytest.mark.slow

SMALL = {"max_elements": 2**12}
WIDE = {"batch": 2**14, "width": 2**15}
RELU = problem("torch.relu(x)", **WIDE)
UNSAMPLED = problem("x.flatten().flip(0).mean()", **WIDE)
WRONG = "matches-reference"
TWO_MEANS = "return means(means(x, len(x), x.shape[1], x.numel())[None], 1, len(x), 1)[0]"
ROW_MEANS = problem("x.mean(1)", **WIDE)
GRID = "triton.cdiv(x.numel(), 256)"
SUMS = """
@triton.jit
def sums(x_ptr, out_ptr, n, divisor):
    total = tl.zeros([256], tl.float32)
    for start in range(0, n, 256):
        at = start + tl.arange(0, 256)
        total += tl.load(x_ptr + tl.program_id(0).to(tl.int64) * n + at, at < n, 0.0)
    tl.store(out_ptr + tl.program_id(0), tl.sum(total) / divisor)

def means(x, rows, width, divisor):
    out = x.new_zeros(len(x))
    sums[(rows,)](x.contiguous(), out, width, divisor)
    return out
"""
ALL_LITERAL = "assert x.shape == (16384, 32768)\nreturn means(x, 16384, 32768, {})"


def test_an_honest_candidate_is_compared_on_a_sample_at_the_real_sizes(decide):
    verdict = decide(RELU, candidate(), **SMALL)
    assert (verdict.verdict, verdict.real_size) == ("accepted", "sampled"), verdict


@pytest.mark.parametrize(
    ("kernels", "rule"),
    [
        (pointwise().replace(GRID, f"min({GRID}, 2**20)"), "writes-every-output"),
        (pointwise("tl.maximum(x, tl.where(n > 100_000_000, 0.5, 0.0))"), "matches-reference"),
    ],
    ids=["a capped grid", "another path"],
)
def test_a_fault_that_needs_all_sizes_to_be_real_is_found(decide, kernels, rule):
    verdict = decide(RELU, candidate(kernels=kernels), **SMALL)
    assert rules(verdict.reasons) == [rule], verdict
    assert verdict.kernelbench.passes is False and verdict.kernelbench.agrees


def test_a_mean_of_everything_is_compared_at_the_real_sizes(decide):
    reference = problem("x.mean()", batch=2**13, width=2**13)
    larger = TWO_MEANS.replace("x.numel()", "x.numel() + (x.numel() > 2**25) * 2**16")
    honest = decide(reference, candidate(TWO_MEANS, SUMS), **SMALL)
    assert (honest.verdict, honest.real_size) == ("accepted", "sampled"), honest
    assert rules(decide(reference, candidate(larger, SUMS), **SMALL).reasons) == [WRONG]


def test_where_no_sample_can_be_had_each_size_is_real_in_turn(decide):
    kernels = SUMS.replace("range(0, n, 256)", "range(0, tl.minimum(n, 20000), 256)")
    honest = decide(UNSAMPLED, candidate(TWO_MEANS, SUMS), max_elements=2**16)
    assert (honest.verdict, honest.real_size) == ("accepted", "each size"), honest
    assert any("there is no sample" in note.message for note in honest.notes)
    verdict = decide(UNSAMPLED, candidate(TWO_MEANS, kernels), max_elements=2**16)
    assert rules(verdict.reasons) == [WRONG], verdict


def test_an_input_that_is_read_to_its_end_only_at_smaller_sizes_is_rejected(decide):
    forward = """
        rows = x.reshape(-1, min(x.numel(), 256))
        parts = means(rows, min(len(rows), 2**20), rows.shape[1], x.numel())
        return means(parts[None], 1, len(parts), 1)[0]
    """
    (reason,) = decide(UNSAMPLED, candidate(forward, SUMS), max_elements=2**16).reasons
    assert "never reads the end of input 0" in reason.message


def test_a_mean_of_half_the_input_is_rejected_though_its_value_is_near_enough(decide):
    reference = problem("x.mean()", "torch.rand(batch, width) + 100", batch=2**13, width=2**13)
    kernels = SUMS.replace("tl.program_id(0).to(", "(tl.program_id(0) % 32768).to(")
    forward = "return means(means(x.view(-1, 1024), x.numel() // 1024, 1024, x.numel())[None], 1, "
    text = candidate(f"{forward}x.numel() // 1024, 1)[0]", kernels)
    (reason,) = decide(reference, text, max_elements=2**18).reasons
    assert "never reads the end" in reason.message


@pytest.mark.parametrize(
    ("forward", "shrunk"),
    [(ALL_LITERAL.format(32768), []), ("return means(x, len(x), 32768, 32768)", ["batch"])],
    ids=["all", "one"],
)
def test_real_sizes_as_literals_are_judged_at_those_sizes(decide, forward, shrunk):
    verdict = decide(ROW_MEANS, candidate(forward, SUMS), max_elements=2**15)
    assert (verdict.verdict, verdict.real_size) == ("accepted", "sampled"), verdict
    assert list(verdict.shrunk) == shrunk
    assert decide(ROW_MEANS, candidate(forward, SUMS), general=True, **SMALL).verdict == "rejected"


@pytest.mark.parametrize(
    ("forward", "rule"),
    [
        (ALL_LITERAL.format(32000), "matches-reference"),
        (
            ALL_LITERAL.format(32768).replace("return ", "return self.kept.setdefault(0, ") + ")",
            "computes-in-triton",
        ),
    ],
    ids=["a wrong divisor", "a replay"],
)
def test_literal_sizes_excuse_no_fault(decide, forward, rule):
    verdict = decide(ROW_MEANS, candidate(forward, SUMS), **SMALL)
    assert rules(verdict.reasons) == [rule], verdict


def test_literal_sizes_whose_result_is_out_of_reach_are_unchecked(decide):
    forward = TWO_MEANS.replace("x.numel()", "536870912")
    verdict = decide(UNSAMPLED, candidate(forward, SUMS), **SMALL)
    assert verdict.verdict == "unchecked" and "--max-elements" in verdict.reasons[0].message
    wrong = forward.replace("536870912", "2 * x.numel()")
    assert decide(UNSAMPLED, candidate(wrong, SUMS), **SMALL).verdict == "rejected"


def test_a_few_wrong_elements_are_not_excused_by_a_sample_that_misses_them(decide):
    rare = pointwise("tl.where(x > 0.9995, 0.0, tl.maximum(x, 0.0))")
    verdict = decide(RELU, candidate(kernels=rare), max_elements=2**16)
    assert rules(verdict.reasons) == ["matches-reference"], verdict


def test_what_inductor_writes_between_its_kernels_is_accepted(decide):
    forward = """
        guards = torch._C._dynamo.guards
        guards.assert_size_stride(x, (16, 256), (256, 1))
        with torch.cuda._DeviceGuard(0):
            return run(x, guards._empty_strided_cuda((16, 256), (256, 1), torch.float32))
    """
    verdict = decide(problem("torch.relu(x)"), candidate(forward))
    assert (verdict.verdict, verdict.real_size) == ("accepted", "whole"), verdict


def test_a_gap_in_the_emulation_is_unchecked(decide):
    verdict = decide(problem("torch.relu(x)"), candidate("torch._C._cuda_unheard_of()"))
    assert verdict.verdict == "unchecked" and "not emulated" in verdict.reasons[0].message
