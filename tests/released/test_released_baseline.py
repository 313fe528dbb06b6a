"""A released baseline silences the same findings, and SARIF gives them the same fingerprints."""

import json
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("released_files")


@pytest.fixture
def faults():
    """`data/faults.py` itself. A copy would be compiled anew, as its path is in the cache's key."""
    yield Path(__file__).parent / "data" / "faults.py"
    for name in ("faulty", "faulty.kernels"):
        sys.modules.pop(name, None)


def read(name):
    return json.loads(Path(name).read_text())


def test_the_baseline_silences_every_finding_after_lines_move(command):
    kernels = Path("faulty/kernels.py")
    kernels.write_text("# A new first line.\n" + kernels.read_text())
    ran = command(
        "check", "--strict", "--baseline", "baseline.json", "--json", "out.json", "faults.py"
    )
    report = read("out.json")
    assert (report["findings"], report["unchecked"]) == ([], [])
    assert report["silenced"] == len(read("baseline.json")["findings"]) == 8
    assert ran.status == 0


@pytest.mark.parametrize("half", [0, 1])
def test_an_entry_silences_its_own_finding_and_no_other(command, faults, half):
    entries = read("baseline.json")["findings"]
    Path("half.json").write_text(json.dumps({"baseline": 1, "findings": entries[half::2]}))
    command("check", "--baseline", "half.json", "--json", "out.json", faults)
    shown = [
        (found["kind"], Path(found["file"]).read_text().splitlines()[found["line"] - 1].strip())
        for found in read("out.json")["findings"]
    ]
    assert sorted(shown) == sorted((it["kind"], it["code"]) for it in entries[1 - half :: 2])


def test_a_baseline_that_is_written_again_is_the_same_file(command, faults):
    command("check", "--write-baseline", "new.json", faults)
    assert Path("new.json").read_text() == Path("baseline.json").read_text()


def test_sarif_results_keep_their_fingerprints(command, faults):
    command("check", "--sarif", "out.sarif", faults)
    results = read("out.sarif")["runs"][0]["results"]
    found = {it["partialFingerprints"]["tilewright/v1"]: it["ruleId"] for it in results}
    assert found == read("sarif_fingerprints.json")
