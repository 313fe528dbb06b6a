import pickle
from typing import get_args

import pytest
from report.fake_findings import finding, report_of

from tilewright.finding import Frame, Kind, Related, TensorView, Unchecked
from tilewright.report import Report, words

WARNING = finding(severity="warning", message="it is discarded")
UNCHECKED = Unchecked(kernel="copy", reason="inline assembly")


def test_repeats_of_a_fault_are_one_finding_with_all_their_elements():
    (found,) = report_of(finding(count=3), finding(count=4, message="later")).findings
    assert (found.count, found.message, found.notes) == (7, "it is outside", ())


@pytest.mark.parametrize("other", [finding(line=2), finding("other.py"), finding(kind="race")])
def test_another_line_file_or_kind_is_another_fault(other):
    assert len(report_of(finding(), other).findings) == 2


@pytest.mark.parametrize("order", [1, -1])
def test_an_error_outranks_a_warning(order):
    (found,) = report_of(*[WARNING, finding()][::order]).findings
    assert (found.severity, found.message) == ("error", "it is outside")


def test_a_race_is_one_fault_from_whichever_side_it_is_seen():
    def race(line, other):
        return finding(line=line, kind="race", related=(Related(Frame("kernel.py", other), ""),))

    assert [found.line for found in report_of(race(3, 5), race(5, 3), race(8, 9)).findings] == [
        3,
        8,
    ]


def test_a_merged_finding_mentions_each_other_target_and_tensor_once():
    def too_large(target):
        return finding(kind="resources", message=f"too large for {target}", program=None)

    (found,) = report_of(*map(too_large, ["sm_80", "gfx942", "gfx942"])).findings
    assert (found.notes, found.count) == (("also: too large for gfx942",), 1)
    y = TensorView(name="y", dtype="int8", shape=(1,), strides=(1,))
    (found,) = report_of(finding(), finding(tensor=y, message="past `y`")).findings
    assert found.notes == ("also in `copy`: past `y`",)


def test_kernels_launched_from_one_line_keep_their_own_launch_findings():
    findings = [finding(kind="grid", kernel=name) for name in ("add", "copy", "add")]
    assert [found.kernel for found in report_of(*findings).findings] == ["add", "copy"]


def test_parts_from_other_processes_merge_like_launches():
    part = report_of(finding(count=2))
    part.add_unchecked(UNCHECKED)
    total = Report()
    for _ in range(2):
        total.absorb(pickle.loads(pickle.dumps(part)))
    assert ([found.count for found in total.findings], total.launches) == ([4], 2)
    assert total.unchecked == [UNCHECKED]


@pytest.mark.parametrize(
    ("findings", "unchecked", "state", "status"),
    [
        ([], False, {}, 0),
        ([WARNING], False, {}, 0),
        ([WARNING], False, {"strict": True}, 1),
        ([finding()], False, {}, 1),
        ([finding()], True, {"failure": "raised", "not_run": {"copy"}}, 1),
        ([], False, {"failure": "raised"}, 1),
        ([], True, {"failure": "raised"}, 1),
        ([], True, {"failure": "raised", "not_run": {"copy"}}, 3),
        ([], True, {}, 3),
        ([], False, {"launches": 0}, 3),
        ([finding()], False, {"interrupted": True}, 130),
    ],
)
def test_the_exit_status(findings, unchecked, state, status):
    report = report_of(*findings, **state)
    if unchecked:
        report.add_unchecked(UNCHECKED)
    assert (report.exit_status, report.ok) == (status, status == 0)


def test_only_a_run_that_was_fully_checked_has_no_findings():
    assert str(report_of()) == "tilewright: no findings in 1 launch"
    assert str(report_of(launches=0)) == "tilewright: no kernel was launched"
    partial = report_of()
    partial.add_unchecked(UNCHECKED)
    assert str(partial).endswith("tilewright: 1 not checked in 1 launch")


def test_every_kind_has_a_meaning():
    assert set(words.MEANINGS) == set(get_args(Kind))
