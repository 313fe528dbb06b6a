"""Fixtures that run Tilewright's commands in this process, since importing torch anew is slow."""

import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

# These start many processes, compile many kernels or solve many proofs.
SLOW = (
    *("checker/test_beyond_a_barrier.py", "checker/test_waits.py", "cli/test_several_targets.py"),
    *("engine/test_exact_member.py", "mcp_server", "ops/test_opinfo_samples.py", "released"),
    *("host/test_fake_tensors.py", "host/test_helion.py", "host/test_torch_compile.py"),
    *("processes/test_distributed.py", "processes/test_new_interpreters.py"),
    *("tuner/test_measuring_worker.py", "tuner/test_ray_cluster.py", "tuner/test_tuning_store.py"),
    *("checker/test_kind_pages.py", "cli/test_nothing_is_lost.py", "host/test_order_programs.py"),
    *("judge/test_formulas.py", "judge/test_lazy.py", "judge/test_versions_and_commands.py"),
    *("prover/test_contracts.py", "prover/test_flags.py", "prover/test_symbolic_commands.py"),
    *("prover/test_prover_against_executor.py", "cli/test_pytest_door.py"),
    *("judge/test_verdicts.py", "judge/test_known_cheats.py"),
    *("checker/test_comparisons.py", "checker/test_unwritten_outputs.py"),
    *("checker/test_config_mismatch.py", "numerics/test_different.py", "numerics/test_scripts.py"),
)


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(Path(__file__).parent / place) for place in SLOW):
        item.add_marker(pytest.mark.slow)


@dataclass
class Ran:
    status: int
    out: str
    err: str


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Work in an empty folder. `project(name, text)` writes a file there and returns its path."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "PY_COLORS", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    before = set(sys.modules)

    def write(name, *texts):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(map(textwrap.dedent, texts)), encoding="utf-8")
        return path

    yield write
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(
            str(tmp_path)
        ):
            del sys.modules[name]


@pytest.fixture
def command(project, capsys):
    """`command("check", "script.py")` runs `tilewright check script.py`."""
    from tilewright.cli import main

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(word) for word in words])
        return Ran(int(ending.value.code or 0), *capsys.readouterr())

    return run
