"""NKI checks from the command line, `check()` and pytest, with and without AWS's toolchain."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright
from tilewright.errors import UsageError

EXAMPLE = Path(__file__).parents[2] / "examples" / "quantum_gates.py"


def test_nki_exists_only_under_a_check(body):
    kernel = body("").is_as_expected().names["kernel"]
    assert importlib.util.find_spec("nki") is None
    with pytest.raises(UsageError, match="runs only under one"):
        kernel(1)


def test_a_comment_silences_a_finding_and_a_pattern_excludes_a_kernel(body):
    assert body("x[128]  # tilewright: ignore[out-of-bounds]").report.ok
    report = body("x[128]", kernel="other*").report
    assert (report.findings, report.launches, report.passed_over) == ([], 0, 1)


def test_a_gpu_may_be_checked_beside_a_chip(body):
    checked = body("x[128]  # error: out-of-bounds", "trn2,h100").is_as_expected()
    assert [frame.file for frame in checked.report.findings[0].frames[:2]] == [
        str(checked.path)
    ] * 2


def test_wrong_targets_are_explained(project, command):
    path = project("empty.py", "")
    assert "for NKI kernels trn1, trn2, trn3" in command("check", "--target", "trn4", path).err
    assert "with the target trn1" in command("check", project("k.py", "import nki")).err
    ran = command("compile", "--target", "trn2", path)
    assert ran.status == 2 and "needs a GPU target" in ran.err


def test_the_example_is_clean_and_has_the_same_state_in_a_worker(command):
    ran = command("check", "--target", "trn1,trn2,trn3", EXAMPLE)
    alone = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, check=True)
    assert (ran.status, ran.out) == (0, alone.stdout)
    assert "no findings in 14 launches\n  AWS's compiler was not run" in ran.err


def test_pytest_fails_the_test_whose_kernel_is_faulty(project):
    text = """
        import numpy as np, nki, nki.language as nl

        @nki.jit
        def kernel(x, rows):
            nl.load(x[:rows])

        def test_fits():
            kernel(np.zeros((4, 4), np.float32), 4)

        def test_too_many():
            kernel(np.zeros((4, 4), np.float32), 5)
    """
    words = ["-m", "pytest", "--tilewright", "--tilewright-target=trn2", project("test_k.py", text)]
    ran = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert "checking NKI kernels for trn2" in ran.stdout
    assert "FAILED test_k.py::test_too_many" in ran.stdout and "1 failed, 1 passed" in ran.stdout


@pytest.fixture
def on_path(toolchain, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{toolchain}")
    return toolchain


def test_the_toolchain_on_path_compiles_each_specialization_once(on_path, project, command):
    text = """
        from dataclasses import dataclass
        import numpy as np, nki, nki.language as nl
        open("runs", "a").write("once")
        ROWS = 2

        @dataclass
        class Plan(nl.NKIObject):
            rows: int

        def helper(x, ROWS=ROWS):
            return nl.load(x[:ROWS])

        @nki.jit
        def kernel(x, plan, dtype):
            helper(x)

        for fill in (1, 2):
            kernel[2](np.full((4, 8), fill, np.float16), Plan(3), nl.bfloat16)
    """
    assert command("check", "--target", "trn2,trn3", project("main.py", text)).status == 0
    assert sorted((on_path / "log").read_text().splitlines()) == [
        f"{chip} kernel lnc=2 float16[4, 8] Plan(rows=3) bfloat16 sees helper"
        for chip in ("trn2", "trn3")
    ]
    assert Path("runs").read_text() == "once"


def test_the_toolchains_error_is_a_finding_at_its_line(on_path, body):
    line = "pass  # the stand-in refuses this on trn1  # error: compile"
    report = body(line, "trn2,trn1", compile=True).is_as_expected().report
    assert "refuses it for trn1" in str(report) and "no can do" in str(report)
    assert body(line, "trn1", compile=False).report.ok


def test_a_compiler_that_fails_blames_the_launch_and_one_that_dies_is_unchecked(
    on_path, body, monkeypatch
):
    report = body("pass  # the stand-in crashes", compile=True).report
    assert report.exit_status == 3 and "its worker crashed" in report.unchecked[0].reason
    monkeypatch.setenv("STANDIN_STATUS", "1")
    checked = body("", compile=True)
    assert checked.found == [(len(checked.path.read_text().splitlines()), "compile", "error")]


def test_a_compiler_without_its_package_leaves_the_kernel_unchecked(on_path, body):
    (on_path / "python").unlink()
    assert "No module named 'nki'" in body("", compile=True).report.unchecked[0].reason


def test_the_members_kernel_reaches_the_toolchain_too(on_path):
    with tilewright.check("trn1") as report:
        assert tilewright.engine.Member("trn1").matmul([[2, 3]], [[4], [5]]).tolist() == [[23]]
    assert report.ok and "was not run" not in str(report)
    assert (on_path / "log").read_text().startswith("trn1 limb_coefficients lnc=1 int32[2, 1]")
