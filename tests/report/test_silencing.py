import json

import pytest
from report.fake_findings import finding, report_of

from tilewright.errors import UsageError
from tilewright.finding import Frame, Related
from tilewright.report import Baseline, Files

KERNEL = """\
def copy(x, y):
    tl.store(y, tl.load(x))
    tl.store(y, tl.load(x))
"""


@pytest.mark.parametrize(
    ("code", "silenced"),
    [
        ("tl.load(x)  # tilewright: ignore[out-of-bounds]", True),
        ("tl.load(x)  # noqa # tilewright:ignore[race, out-of-bounds] padded by the caller", True),
        ("tl.load(\n  x,\n)  # tilewright: ignore[out-of-bounds]", True),
        ("tl.load(x)  # tilewright: ignore[race]", False),
        ("tl.load(x)  # tilewright: ignore", False),
        ("tl.load(x)\ny = 1  # tilewright: ignore[out-of-bounds]", False),
        ("tl.load(x)\n# tilewright: ignore[out-of-bounds]\ny = 1", False),
        ("tl.load(x, '# tilewright: ignore[out-of-bounds]')", False),
    ],
)
def test_a_comment_silences_its_kinds_on_its_statement(project, code, silenced):
    report = report_of(finding(project("kernel.py", code)))
    assert (report.ignored, len(report.findings)) == ((1, 0) if silenced else (0, 1))
    assert ("1 finding silenced by a comment" in str(report)) == silenced


def test_a_race_is_silenced_at_either_access(project):
    file = project("kernel.py", "tl.load(x)\ntl.store(x, 1)  # tilewright: ignore[race]\n")
    assert report_of(finding(file, kind="race", related=(Related(Frame(str(file), 2), ""),))).ok


def stored(*findings):
    files = Files.checked(baseline="known.json")
    files.write(report_of(*findings, baseline=Baseline(recording=True)))
    return Baseline.read(files.paths["baseline"])


def test_a_baseline_survives_moved_lines_and_another_install_path(project):
    for place in ("old", "new"):
        project(f"{place}/library/__init__.py", "")
    baseline = stored(finding(project("old/library/ops.py", KERNEL), 2))
    moved = project("new/library/ops.py", "import x\n\n", KERNEL.replace(":\n", ":\n    pass\n"))
    assert baseline.covers(finding(moved, 5))
    assert not baseline.covers(finding(moved, 6))
    assert not baseline.covers(finding(moved, 5, kind="race"))
    assert not baseline.covers(finding(project("new/library/other.py", KERNEL), 2))


def test_a_changed_line_or_a_higher_severity_is_reported_again(project):
    file = project("kernel.py", KERNEL)
    baseline = stored(finding(file, 2, severity="warning"), finding(file, 3))
    assert baseline.covers(finding(file, 2, severity="warning"))
    assert baseline.covers(finding(file, 3, severity="warning"))
    assert not baseline.covers(finding(file, 2))
    project("kernel.py", KERNEL.replace("(x)", "(x + 1)"))
    assert not baseline.covers(finding(file, 3))


def test_a_baseline_of_version_1_is_still_read(project):
    entry = {"file": "kernel.py", "function": "copy", "code": "tl.store(y, tl.load(x))"}
    entry |= {"occurrence": 1, "kind": "out-of-bounds", "kernel": "", "severity": "error"}
    baseline = Baseline.read(project("b.json", json.dumps({"baseline": 1, "findings": [entry]})))
    file = project("kernel.py", KERNEL)
    assert [baseline.covers(finding(file, line)) for line in (2, 3)] == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a baseline"),
        ("[]", "not a baseline"),
        ('{"version": 1, "findings": []}', "not a baseline"),
        ('{"baseline": 1, "findings": [{"kind": "race"}]}', "not a baseline"),
        ('{"baseline": 2}', "version 2"),
    ],
)
def test_a_bad_baseline_is_refused(project, content, message):
    with pytest.raises(UsageError, match=message):
        Baseline.read(project("known.json", content))


def test_an_interrupted_run_leaves_the_baseline_as_it_was(project):
    path = project("known.json", "as it was")
    Files.checked(baseline=path).write(report_of(interrupted=True))
    assert path.read_text() == "as it was"
