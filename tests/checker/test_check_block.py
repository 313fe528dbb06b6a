import gc
import weakref

import pytest
import torch
import triton
import triton.language as tl
from checker.doubling import broken, double, exotic, line_of, overread, run, unmasked
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import tilewright
from tilewright import execute
from tilewright.errors import UsageError
from tilewright.finding import Outcome


def check(**options):
    return tilewright.check(compile=False, **options)


def kinds(report):
    return [(finding.kind, finding.kernel) for finding in report.findings]


@triton.jit
def gather(x_ptr, index_ptr, y_ptr):
    i = tl.arange(0, 16)
    tl.store(y_ptr + i, tl.load(x_ptr + tl.load(index_ptr + i) - 100))


@triton.jit
def fill_rows(y_ptr, stride):
    tl.store(y_ptr + tl.program_id(0) * stride + tl.program_id(1) * 4 + tl.arange(0, 4), 1.0)


@triton.jit
def idle(x_ptr):
    pass


def test_a_correct_kernel_gives_its_result_and_a_clean_report():
    with check() as report:
        assert run(double).tolist() == list(range(0, 40, 2))
    assert (report.findings, report.unchecked, report.launches, report.ok) == ([], [], 1, True)


def test_a_fault_in_many_launches_and_specializations_is_one_finding():
    with check() as report:
        for dtype in (torch.float32, torch.float32, torch.int32):
            run(unmasked, torch.ones(20, dtype=dtype, device="cuda"))
    (finding,) = report.findings
    assert (finding.kind, finding.line) == ("out-of-bounds", line_of(unmasked, "tl.store"))
    assert (finding.count, report.launches, report.ok) == (3 * 12, 3, False)


@pytest.mark.parametrize("strict", [False, True])
def test_a_warning_fails_only_a_strict_check(strict):
    with check(strict=strict) as report:
        run(overread)
    assert [finding.severity for finding in report.findings] == ["warning"]
    assert report.ok != strict


def test_kernels_that_the_pattern_leaves_out_run_but_are_not_reported():
    with check(kernel="dou*") as report:
        assert run(double, run(unmasked))[1] == 4
    assert (report.findings, report.launches, report.ok) == ([], 1, True)
    assert "1 launch of kernels that do not match 'dou*'" in str(report)


def test_a_pattern_that_matches_nothing_is_not_a_clean_run():
    with check(kernel="duoble") as report:
        run(double)
    assert not report.ok
    assert "no kernel matches 'duoble'" in str(report)


def test_an_inner_check_keeps_its_launches_to_itself():
    with check() as outer:
        run(double)
        with check() as inner:
            run(unmasked)
    assert (outer.launches, outer.ok, inner.launches, inner.ok) == (1, True, 1, False)


@pytest.mark.parametrize(("configs", "found"), [("all", 1), ("first", 0)])
def test_a_fault_in_a_later_config_needs_all_configs(configs, found):
    @triton.autotune([triton.Config({"N": 16}), triton.Config({"N": 32})], key=[])
    @triton.jit
    def clear(y_ptr, N: tl.constexpr):
        tl.store(y_ptr + tl.arange(0, N), 0.0)

    with check(configs=configs) as report:
        clear[(1,)](torch.empty(16, device="cuda"))
    assert len(report.findings) == found


@pytest.mark.parametrize(("grid", "ran"), [((1, 65536), True), ((2**20, 65536), False)])
def test_a_grid_beyond_the_limits_is_run_only_if_it_is_quick(grid, ran):
    with check() as report:
        idle[grid](torch.zeros(1, device="cuda"))
    assert kinds(report) == [("grid", "idle")]
    assert (not report.unchecked) == ran


def test_a_compile_error_is_an_error_unless_the_code_catches_it():
    with check() as caught, pytest.raises(triton.CompilationError):
        run(broken)
    with pytest.raises(triton.CompilationError), check() as escaped:
        run(broken)
    assert [finding.severity for finding in caught.findings] == ["warning"]
    assert [(f.kind, f.severity, f.count) for f in escaped.findings] == [("compile", "error", 1)]


def test_what_a_dropped_store_left_unwritten_is_not_a_second_fault():
    with check() as report:
        y = torch.empty(5, 4, device="cuda")
        fill_rows[(5,)](y, 8)
        run(double, y.view(20))
    assert kinds(report) == [("out-of-bounds", "fill_rows")]


def test_the_missing_results_of_a_kernel_are_not_blamed_on_the_next():
    with check() as report:
        x, y = torch.ones(16, device="cuda"), torch.empty(16, device="cuda")
        index = run(exotic, torch.ones(20, dtype=torch.int32, device="cuda"))
        gather[(1,)](x, run(double, index), y)
        run(unmasked, run(exotic))
    assert kinds(report) == [("out-of-bounds", "unmasked")]
    assert [item.kernel for item in report.unchecked] == ["exotic", "gather"]
    assert "lacks the results of `exotic`" in report.unchecked[1].reason


@triton.jit
def fill_in_assembly(y_ptr):
    at = y_ptr + tl.arange(0, 16)
    text: tl.constexpr = "st.global.u32 [$1], 7; mov.u32 $0, 0;"
    tl.inline_asm_elementwise(text, "=r,l", [at.to(tl.int64)], tl.int32, is_pure=False, pack=1)


@triton.jit
def fill_through_a_table(table_ptr):
    fill_in_assembly(tl.load(table_ptr).to(tl.pointer_type(tl.int32)))


@gluon.jit
def fill_in_gluon(y_ptr):
    lane = gl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r", [], gl.int32, True, 1)
    gl.store(y_ptr + gl.arange(0, 16, gl.BlockedLayout([1], [32], [4], [0])), lane + 7)


@triton.jit
def divide(divisor_ptr, y_ptr):
    i = tl.arange(0, 16)
    tl.store(y_ptr + i, 14 // tl.load(divisor_ptr + i))


@pytest.mark.parametrize("make", [torch.empty, torch.zeros])
@pytest.mark.parametrize("fill", [fill_in_assembly, fill_through_a_table, fill_in_gluon, None])
def test_however_a_kernel_is_skipped_its_outputs_are_not_blamed(fill, make):
    with check() as report:
        divisor, y = (make(16, dtype=torch.int32, device="cuda") for _ in range(2))
        table = torch.tensor([divisor.data_ptr()], device="cuda")
        if fill:
            fill[(1,)](table if fill is fill_through_a_table else divisor)
        divide[(1,)](divisor, y)
    if fill:
        assert (report.findings, report.unchecked[0].kernel) == ([], fill.__name__)
    else:
        assert {finding.kernel for finding in report.findings} == {"divide"}


@pytest.mark.parametrize(
    ("view", "grid", "gap"),
    [
        (lambda y: y, (4, 2), "left 16 of the 48 elements of `y_ptr` unwritten: y_ptr[4:6, :]"),
        (lambda y: y[1:], (5, 1), "left 20 of the 40 elements of `y_ptr` unwritten: y_ptr[:, 4:8]"),
        (
            lambda y: y,
            (5, 1),
            "left 28 of the 48 elements of `y_ptr` unwritten, within y_ptr[:, :]",
        ),
        (lambda y: y[:4, :4], (4, 1), None),
    ],
)
def test_a_failure_is_told_which_part_of_an_output_is_unwritten(view, grid, gap):
    with pytest.raises(AssertionError), check() as report:
        fill_rows[grid](view(torch.empty(6, 8, device="cuda")), 8)
        raise AssertionError
    assert gap in str(report) if gap else "unwritten" not in str(report)


def test_gaps_are_not_mentioned_without_a_failure_and_hold_no_memory():
    with check() as report:
        storage = weakref.ref(run(double, programs=1).untyped_storage())
        gc.collect()
        assert storage() is None
    assert "unwritten" not in str(report)


def test_an_interrupted_kernel_raises_keyboard_interrupt_and_keeps_the_findings(monkeypatch):
    with pytest.raises(KeyboardInterrupt), check() as report:
        run(unmasked)
        monkeypatch.setattr(execute, "run", lambda *_: Outcome(interrupted=True))
        run(double)
    assert kinds(report) == [("out-of-bounds", "unmasked")]
    assert "interrupted" in str(report)


def test_a_bug_in_the_executor_is_unchecked_and_not_the_scripts_exception(monkeypatch):
    monkeypatch.setattr(execute, "run", lambda *_: 1 / 0)
    with check() as report:
        run(double)
    assert ["internal error" in item.reason for item in report.unchecked] == [True]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"target": "sm_91"}, "unknown target 'sm_91'"),
        ({"target": []}, "`target` must be"),
        ({"threads": 0}, "`threads` must be"),
        ({"configs": "some"}, "'all' or 'first'"),
        ({"hang_seconds": float("nan")}, "above zero"),
        ({"baseline": "absent.json"}, "cannot read the baseline"),
    ],
)
def test_a_wrong_option_is_named(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        tilewright.check(**options)
