"""Runs small NKI scripts under a check, and stands in for the vendor's toolchain."""

import contextlib
import itertools
import os
import re
import runpy
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

import tilewright

HEADER = """\
import numpy as np
import nki
import nki.isa as nisa
import nki.language as nl
"""
# A kernel that starts with its argument `x` in the SBUF tile `t`, and returns `t`.
TEMPLATE = """
@nki.jit
def kernel(x):
    t = nl.load(x)
{body}
    out = nl.ndarray(t.shape, t.dtype, nl.shared_hbm)
    nisa.dma_copy(dst=out, src=t)
    return out

x = np.arange(128 * 64, dtype=np.float32).reshape(128, 64) % 37 - 18
y = kernel{grid}(x)
"""


@dataclass
class Checked:
    report: object
    names: dict
    path: Path

    @property
    def found(self):
        return sorted((each.line, each.kind, each.severity) for each in self.report.findings)

    @property
    def expected(self):
        """The findings that comments announce, as `# error: KIND` or `# warning: KIND`."""
        lines = enumerate(self.path.read_text().splitlines(), 1)
        matches = [(at, re.search(r"# (error|warning): ([\w-]+)", line)) for at, line in lines]
        return [(at, match[2], match[1]) for at, match in matches if match]

    def is_as_expected(self):
        assert self.found == self.expected, str(self.report)
        assert not self.report.unchecked, str(self.report)
        assert self.expected or self.report.ok, str(self.report)
        return self


@pytest.fixture(autouse=True)
def no_toolchain_is_chosen(monkeypatch):
    for name in ("TILEWRIGHT_ENGINE_PYTHON", "NEURON_PLATFORM_TARGET_OVERRIDE"):
        monkeypatch.setenv(name, "")  # So that it is restored, whatever a script sets it to.
        monkeypatch.delenv(name)


@pytest.fixture
def nki_script(project):
    numbers = itertools.count()

    def run(text, target="trn2", header=HEADER, compile=False, **options):
        path = project(f"script_{next(numbers)}.py", header, text)
        names = {}
        check = tilewright.check(target, compile=compile, **options)
        with contextlib.suppress(Exception), check as report:
            names = runpy.run_path(str(path), run_name="__main__")
        return Checked(report, names, path)

    return run


@pytest.fixture
def body(nki_script):
    def run(text, target="trn2", grid="", before="", **options):
        lines = textwrap.indent(textwrap.dedent(text), "    ")
        whole = textwrap.dedent(before) + TEMPLATE.format(body=lines, grid=grid)
        return nki_script(whole, target, **options)

    return run


@pytest.fixture
def toolchain(tmp_path):
    """A folder like a virtual environment's `bin`, whose Python has the stand-in toolchain."""
    folder = tmp_path / "neuron" / "bin"
    folder.mkdir(parents=True)
    standin = Path(__file__).with_name("standin_toolchain")
    programs = {
        "python": f'PYTHONPATH="{standin}" exec "{sys.executable}" -B "$@"',
        "neuronx-cc": f'echo "$@" >> "{folder}/log"; exit "${{STANDIN_STATUS:-0}}"',
    }
    for name, line in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        os.chmod(folder / name, 0o755)
    return folder
