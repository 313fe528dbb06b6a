"""`check --symbolic`, `check --on-gpu` and `tilewright prove`."""

import json
from pathlib import Path

import pytest
import torch
from prover import prover_kernels as kernels

import tilewright
from tilewright import execute
from tilewright.checker import Checker, Settings
from tilewright.checker.symbolic import DecideOnGpu
from tilewright.prover import single

CASES = Path(__file__).parents[1] / "cases"
HEAD = """
import torch, triton, triton.language as tl

@triton.jit
def iota(out_ptr, n, first, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, first + at, mask=at < n)

@triton.jit
def take(x_ptr, ids_ptr, out_ptr):
    tl.store(out_ptr + tl.program_id(0), tl.load(x_ptr + tl.load(ids_ptr + tl.program_id(0))))
"""


@pytest.fixture
def symbolic(command):
    def run(script):
        ran = command("check", "--symbolic", "--no-compile", "--json", "out.json", script)
        report = json.loads(Path("out.json").read_text())
        return ran, [(found["kind"], found["line"]) for found in report["findings"]]

    return run


@pytest.fixture
def executed(monkeypatch):
    """Lists the programs of each run on the executor: None for a whole launch."""
    runs, run = [], execute.run

    def noted(launch, options):
        runs.append(options.programs)
        return run(launch, options)

    monkeypatch.setattr(execute, "run", noted)
    return runs


@pytest.mark.parametrize(
    "name",
    ["unpack_nibbles", "split_view_norm", "embedding_grad", "ignored_labels", "wide_row_headers"],
)
def test_a_case_is_reported_at_its_line_and_its_repair_is_clean(symbolic, name):
    lines = enumerate((CASES / f"{name}_bad.py").read_text().splitlines(), 1)
    marked = [(text.rpartition("# fault: ")[2], at) for at, text in lines if "# fault:" in text]
    assert symbolic(CASES / f"{name}_bad.py")[1] == marked
    ran, found = symbolic(CASES / f"{name}_ok.py")
    assert (ran.status, found) == (0, [])


def test_a_launch_whose_results_are_not_used_never_runs_and_the_summary_says_so(
    project, symbolic, executed
):
    script = """
    out = torch.empty(2**32, dtype=torch.int8, device="cuda")
    iota[(2**22,)](out, out.numel(), 0, BLOCK=1024)
    print(out.shape, out.view(-1, 2).is_cuda)
    """
    ran, found = symbolic(project("big.py", HEAD, script))
    assert (ran.status, found, executed) == (0, [], [])
    assert "1 launch decided and not run" in ran.err


def test_only_the_programs_at_fault_are_replayed(project, symbolic, executed):
    script = """
    out = torch.empty(2**32, dtype=torch.int8, device="cuda")
    iota[(2**22 + 1,)](out, out.numel() + 1, 0, BLOCK=1024)
    """
    assert symbolic(project("big.py", HEAD, script))[1] == [("out-of-bounds", 7)]
    assert executed == [((2**22, 0, 0),)]


@pytest.mark.parametrize(("first", "found"), [(0, []), (1, [("out-of-bounds", 11)])])
def test_addresses_may_come_from_an_earlier_kernel(project, symbolic, first, found):
    script = f"""
    x, ids = torch.ones(8, device="cuda"), torch.zeros(8, dtype=torch.int64, device="cuda")
    iota[(1,)](ids, 8, {first}, BLOCK=8)
    take[(8,)](x, ids, torch.empty_like(x))
    """
    assert symbolic(project("chain.py", HEAD, script))[1] == found


def test_a_deferred_launch_sees_its_inputs_as_they_were_and_autograd_sees_its_results(
    project, symbolic
):
    script = """
    x, ids, out = torch.arange(4.0).cuda(), torch.tensor([3, 2, 1, 0]).cuda(), torch.zeros(4).cuda()
    take[(4,)](x, ids, out)
    x.zero_()
    assert out.tolist() == [3, 2, 1, 0]

    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, dy):
            dx = torch.zeros_like(dy)
            iota[(1,)](dx, 4, 1, BLOCK=4)
            return dx

    Counted.apply(2 * x.requires_grad_()).sum().backward()
    assert x.grad.tolist() == [2, 4, 6, 8]
    """
    ran, _ = symbolic(project("order.py", HEAD, script))
    assert ran.status == 0, ran.err


@pytest.mark.parametrize("name", ["pointer_table_ok", "locked_column_sum_ok"])
def test_what_cannot_be_decided_goes_to_the_executor(symbolic, executed, name):
    ran, found = symbolic(CASES / f"{name}.py")
    assert (ran.status, found, executed[-1]) == (0, [], None)


@pytest.fixture
def on_gpu_report():
    """The emulated GPU stands in for a real one."""
    with tilewright.check(compile=False), Checker(Settings(), DecideOnGpu()).active() as report:
        yield report


def test_on_a_gpu_kernels_run_and_each_distinct_launch_is_decided_once(on_gpu_report, monkeypatch):
    decided, decide = [], single.Decider.decide
    monkeypatch.setattr(single.Decider, "decide", lambda *a: decided.append(1) or decide(*a))
    for size in (256, 256, 384, 256, 384):
        x = torch.ones(size, device="cuda")
        assert kernels.add(x, x.clone(), True).sum().item() == 2 * size
    assert (len(decided), on_gpu_report.launches, on_gpu_report.ok) == (2, 5, True)
    kernels.add(x[:100], x[:100], True)
    assert [finding.kind for finding in on_gpu_report.findings] == ["out-of-bounds"]
    assert "only out-of-bounds, index-overflow and race" in str(on_gpu_report)


def test_on_a_gpu_arguments_that_come_to_overlap_make_a_new_launch(on_gpu_report):
    x, other = torch.randn(2049, device="cuda"), torch.randn(2049, device="cuda")
    kernels.copy_kernel[(2,)](x[:-1], other[1:], 2048, False, BLOCK=1024)
    assert on_gpu_report.findings == []
    kernels.copy_kernel[(2,)](x[:-1], x[1:], 2048, False, BLOCK=1024)
    assert [finding.kind for finding in on_gpu_report.findings] == ["race"]


def test_on_a_gpu_an_index_tensor_is_read_at_every_launch(on_gpu_report):
    table, rows = torch.zeros(10, 8, device="cuda"), torch.ones(2, 8, device="cuda")
    for ids in ([1, 2], [0, 9], [3, 4]):
        kernels.scatter_add(table, torch.tensor(ids, device="cuda"), rows, False)
    assert on_gpu_report.ok
    kernels.scatter_add(table, torch.tensor([10, 4], device="cuda"), rows, False)
    assert [finding.kind for finding in on_gpu_report.findings] == ["out-of-bounds"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_on_gpu_without_a_gpu_is_a_wrong_call(command):
    ran = command("check", "--on-gpu", CASES / "unpack_nibbles_ok.py")
    assert (ran.status, "needs a GPU" in ran.err) == (2, True)


@pytest.mark.parametrize(
    "words",
    [
        ("check", "--symbolic", "--on-gpu"),
        ("check", "--symbolic", "--nan"),
        ("check", "--symbolic", "--float64"),
        ("check", "--on-gpu", "--float64"),
        ("prove", "--max-elements", "many"),
        ("prove", "--timeout", "0"),
    ],
)
def test_options_that_cannot_work_are_refused(command, words):
    ran = command(*words, CASES / "unpack_nibbles_ok.py")
    assert ran.status == 2
    assert words[1].lstrip("-") in ran.err


def test_prove_takes_each_launching_function_with_the_arguments_it_was_called_with(
    project, command
):
    script = """
    def counted(x):
        x = x.view(-1)
        iota[(triton.cdiv(len(x), 64),)](x, len(x), 0, BLOCK=64)

    def rounded_up(x):
        iota[(triton.cdiv(len(x), 64),)](x, triton.cdiv(len(x), 64) * 64, 0, BLOCK=64)

    for size in (64, 128):
        counted(torch.empty(2, size, device="cuda"))
        rounded_up(torch.empty(size, device="cuda"))
    """
    ran = command("prove", project("two.py", HEAD, script))
    assert ran.status == 1
    assert ran.out.count("counted: proved") == ran.out.count("x is 2-D") == 1
    assert 'rounded_up: refuted by rounded_up(torch.randn((1,), device="cuda"))' in ran.out
    assert "error[out-of-bounds]" in ran.err


@pytest.mark.parametrize(
    ("name", "status", "verdict"),
    [
        ("unpack_nibbles_ok", 0, "proved"),
        ("unpack_nibbles_bad", 1, "refuted by launch_on_line_18(n=1)"),
        ("pointer_table_ok", 3, "unknown"),
    ],
)
def test_prove_varies_the_sizes_of_a_launch_that_is_in_no_function(command, name, status, verdict):
    ran = command("prove", "--max-elements", "2**20", CASES / f"{name}.py")
    assert (ran.status, verdict in ran.out) == (status, True)


@pytest.mark.parametrize(
    ("check", "options", "status"),
    [("True", (), 0), ("True", ("--strict",), 1), ("n <= len(x)", ("--strict",), 0)],
)
def test_strict_fails_a_proof_that_is_not_complete(project, command, check, options, status):
    script = f"""
    def counted(x, n):
        assert {check}
        iota[(triton.cdiv(n, 64),)](x, n, 0, BLOCK=64)

    counted(torch.empty(100, device="cuda"), 100)
    """
    ran = command("prove", *options, "--json", "out.json", project("one.py", HEAD, script))
    (proof,) = json.loads(Path("out.json").read_text())["proofs"]
    held = ["n == x.shape[0], as in the examples"] if check == "True" else []
    assert (proof["function"], proof["verdict"], proof["held"]) == ("counted", "proved", held)
    assert (ran.status, proof["complete"]) == (status, not held)
    assert ("not complete: counted" in ran.err) == bool(held)


def test_prove_tries_the_default_that_a_script_overrides(project, command):
    script = """
    def counted(x, spare=1):
        iota[(triton.cdiv(len(x), 64),)](x, len(x) + spare, 0, BLOCK=64)

    counted(torch.empty(100, device="cuda"), 0)
    """
    command("prove", "--json", "out.json", project("one.py", HEAD, script))
    (proof,) = json.loads(Path("out.json").read_text())["proofs"]
    call = 'counted(torch.randn((1,), device="cuda"), 1)'
    assert proof["counterexample"] == {"shapes": {"x": [1]}, "call": call}
