"""In `cases/`, `*_ok.py` is correct, and `*_bad.py` has one fault, marked `# fault: KIND`.

Every case is compiled too, since only the compiler shows `missing-barrier` and `resources`.
"""

import re
import runpy
from pathlib import Path

import pytest
import triton
from packaging.version import Version

import tilewright

CASES = sorted((Path(__file__).parent / "cases").glob("*.py"))
HAS_BLOCK_POINTERS = Version(triton.__version__).release < (3, 9)


def marked_faults(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    return [(m[1], number) for number, line in lines if (m := re.search(r"# fault: (\S+)", line))]


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_case_gives_its_marked_fault_and_nothing_else(path):
    if "make_block_ptr" in path.read_text() and not HAS_BLOCK_POINTERS:
        pytest.skip("Triton 3.9 has no block pointers")
    faults = marked_faults(path)
    assert len(faults) == {"ok": 0, "bad": 1}[path.stem.rpartition("_")[2]]
    try:
        with tilewright.check() as report:
            runpy.run_path(str(path), run_name="__main__")
    except triton.CompilationError:
        assert faults and faults[0][0] in ("compile", "descriptor")
    assert [(finding.kind, finding.line) for finding in report.findings] == faults
    assert {finding.file for finding in report.findings} <= {str(path)}
    assert not report.unchecked
    assert faults or report.ok
