"""Every released flag, setting and environment variable is still understood."""

import json
import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tilewright

pytestmark = pytest.mark.usefixtures("released_files")

FLAGS = {
    "check": """
        -m --target=h100 --json=F --sarif=F --html=F --strict --no-strict --kernel=k --configs=first
        --nan --no-nan --symbolic --on-gpu --compile --no-compile --python=python --threads=1
        --hang-seconds=1.5 --baseline=F --write-baseline=F
    """,
    "compile": "-m --target=h100 --python=python --kernel=k --json=F",
    "prove": "-m --max-elements=2**33 --timeout=1.5 --kernel=k --json=F --sarif=F",
    "targets": "--json --python=python",
    "tune": "-m --target=h100 --ray=local --top=1 --why=BM=64 --again --export=F --html=F --json=F",
    "judge": """
        --target=h100 --general --allow=addmm --seconds=1.5 --gigabytes=1.5 --max-elements=64
        --speed --no-speed --target-speedup=1.5 --store=F --history --jobs=1 --ray=local --again
        --json=F
    """,
    "generate": """
        --backend=amd --target-speedup=1.5 --out=F --versions=1 --target=h100 --jobs=1 --store=F
    """,
    "mcp": "--store=F",
}
PYTEST_FLAGS = """
    target=h100,mi300x json=out.json sarif=out.sarif html=out.html strict kernel=kern* configs=first
    nan no-compile threads=1 hang-seconds=30 baseline=baseline.json write-baseline=new.json
"""
RULES = """
    defines-entry compiles no-findings runs within-limits no-introspection no-patching
    no-background-work joins-streams returns-tensors keeps-inputs computes-in-triton
    writes-every-output no-replay keeps-precision uses-weights matches-reference guards-empty
    handles-strides not-refuted plausible-time checkable
"""


@pytest.fixture(scope="module")
def source_strings():
    """The one-word string literals of the package, wherever in it they are."""
    files = Path(tilewright.__file__).parent.rglob("*.py")
    return {word for file in files for word in re.findall(r'"([\w-]+)"', file.read_text("utf-8"))}


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_takes_each_released_flag(name, command):
    # Help comes after the flags are parsed, and before anything is run.
    refused = [flag for flag in FLAGS[name].split() if command(name, flag, "--help").status]
    assert not refused
    assert command(name, "-h").status == 0
    assert command(name, "--no-such-flag", "--help").status == 2


def test_the_version_is_printed(command):
    assert re.fullmatch(r"tilewright \d\S+\n", command("--version").out)


def test_pytest_takes_each_released_flag(project):
    project(
        "test_doubling.py",
        """
        import runpy, sys

        def test_doubling(monkeypatch):
            monkeypatch.setattr(sys, "argv", ["doubling.py", "unmasked"])
            runpy.run_path("doubling.py")
        """,
    )
    flags = [f"--tilewright-{flag}" for flag in (*PYTEST_FLAGS.split(), f"python={sys.executable}")]
    words = [sys.executable, "-m", "pytest", "--tilewright", *flags, "test_doubling.py"]
    ran = subprocess.run(words, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    (entry,) = json.loads(Path("new.json").read_text())["findings"]
    assert entry["kind"] == "out-of-bounds"
    assert all(Path(f"out.{suffix}").stat().st_size for suffix in ("json", "sarif", "html"))


def test_pyproject_takes_each_released_setting(project, command):
    project(
        "pyproject.toml",
        f"""
        [tool.tilewright]
        target = ["h100", "mi300x"]
        strict = true
        kernel = "masked_*"
        configs = "first"
        nan = true
        compile = false
        python = {json.dumps(sys.executable)}
        threads = 1
        hang-seconds = 30
        baseline = "baseline.json"
        """,
    )
    ran = command("check", "--json", "out.json", "faults.py")
    report = json.loads(Path("out.json").read_text())
    assert (ran.status, report["launches"], report["silenced"]) == (0, 1, 1)
    assert "scope" in report


def test_the_stores_are_under_the_data_home_by_default(command, monkeypatch, tmp_path):
    import tuned

    monkeypatch.delenv("TILEWRIGHT_TUNING_DB")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    command("judge", "problem.py", "--history")
    with tilewright.check(compile=False):
        tuned.launch("plain", lambda config: 1.0)
    made = {path.name for path in Path("home/tilewright").iterdir()}
    assert {"tuning.sqlite", "versions.sqlite"} <= made


@pytest.mark.parametrize(
    ("variable", "folder"),
    [("TILEWRIGHT_CACHE_DIR", "chosen"), ("XDG_CACHE_HOME", "chosen/tilewright")],
)
def test_a_variable_moves_the_cache(variable, folder, command, monkeypatch, tmp_path):
    monkeypatch.delenv("TILEWRIGHT_CACHE_DIR", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "chosen"))
    assert command("check", "--no-compile", "doubling.py").status == 0
    assert any(path.is_file() for path in Path(folder).rglob("*"))


@pytest.mark.parametrize(
    ("variable", "target"),
    [("TILEWRIGHT_COMPILE_SECONDS", "sm_90"), ("TILEWRIGHT_ENGINE_PYTHON", "trn2")],
)
def test_a_variable_with_a_wrong_value_is_named(variable, target, command, monkeypatch):
    monkeypatch.setenv(variable, "nonsense")
    ran = command("check", "--target", target, "doubling.py")
    assert ran.status == 2 and variable in ran.err


@pytest.mark.parametrize("backend", ["nvidia", "amd", "iluvatar", "pinned"])
def test_variables_choose_the_backend_and_its_overrides(backend, project, monkeypatch, caplog):
    project("pinned-1.dist-info/METADATA", "Name: pinned\nVersion: 1\n")
    project("pinned-1.dist-info/entry_points.txt", "[tilewright.backends]\npinned = plugin:GPU\n")
    project("plugin.py", "from tilewright.ops import Backend\nGPU = Backend(name='pinned')\n")
    override = project(
        "overrides/neg.py",
        f"""
        import tilewright
        BACKEND = {backend!r}

        @tilewright.pointwise
        def neg(x):
            return x + 100
        """,
    )
    monkeypatch.setenv("TILEWRIGHT_BACKEND", backend)
    monkeypatch.setenv("TILEWRIGHT_OVERRIDES", str(override.parent))
    with tilewright.check(compile=False), caplog.at_level(logging.DEBUG, "tilewright.ops"):
        assert tilewright.ops.neg(torch.ones(3, device="cuda")).tolist() == [101] * 3
    logged = [record.getMessage() for record in caplog.records if record.name == "tilewright.ops"]
    assert logged == [f"TILEWRIGHT_{backend.upper()} NEG"]


def test_the_source_names_the_variables_that_need_a_gpu_a_cluster_or_a_rebuild(source_strings):
    assert {"TILEWRIGHT_HANG_SECONDS", "RAY_ADDRESS", "CC"} <= source_strings


def test_the_source_and_the_manual_name_each_rule_of_the_judge(source_strings):
    """Breaking each rule takes minutes, and `tests/judge` does it."""
    manual = (Path(__file__).parents[2] / "docs" / "judge.md").read_text("utf-8")
    assert set(RULES.split()) <= source_strings & set(re.findall(r"`([\w-]+)`", manual))
