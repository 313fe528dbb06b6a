"""Real runs give every released JSON key, kind and exit status, and MCP has every tool."""

import json
import os
import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

import tilewright

pytestmark = pytest.mark.usefixtures("released_files")

# Each table gives, for a path into a document, the keys there. A path goes through lists.
TENSOR = "name dtype shape strides"
REPORT = "version launches failure interrupted findings unchecked unwritten silenced"
FINDING = """
    kind severity message kernel file line column related callers tensor program lane count notes
    help
"""
VERDICT = """
    version problem candidate verdict reasons notes tests_passed tests tf32 proof assumptions shrunk
    speed speed_not_measured stored_as
"""
REASON = "rule message help case kind line"
SUMMARY = "versions best tests_passed tests speedup highest_speedup target_speedup target"
TARGET = """
    name backend arch capability warp_size shared_bytes_per_block shared_bytes_per_multiprocessor
    registers_per_multiprocessor max_threads_per_block max_threads_per_multiprocessor
    max_blocks_per_multiprocessor max_grid max_threads_per_grid_axis register_granule
    reserved_shared_bytes_per_block tensor_memory_columns max_cluster_size has_tma has_fnuz_fp8
    product multiprocessors memory_bytes l2_bytes
"""
INTRINSIC = "name mnk element_types vector_types blocks scaled"
SARIF = {
    "": "$schema version runs",
    "runs": "tool invocations originalUriBaseIds columnKind results",
    "runs.tool.driver": "name version rules",
    "runs.tool.driver.rules": "id shortDescription fullDescription help",
    "runs.invocations": "executionSuccessful toolExecutionNotifications",
    "runs.invocations.toolExecutionNotifications": "level message locations",
    "runs.originalUriBaseIds.SRCROOT": "uri",
    "runs.results": "ruleId ruleIndex level message partialFingerprints",
    "runs.results.locations.physicalLocation.artifactLocation": "uri uriBaseId",
    "runs.results.locations.physicalLocation.region": "startLine startColumn endColumn",
    "runs.results.relatedLocations": "id message physicalLocation",
    "runs.results.stacks.frames.location": "physicalLocation",
}
KINDS = """
    out-of-bounds index-overflow race missing-barrier uninitialized bad-hint division-by-zero
    assertion hang nan descriptor resources grid compile autotune-state
"""
SCRIPT = "path source args seconds"
TOOLS = {
    "check": f"{SCRIPT} target kernel strict nan",
    "prove": f"{SCRIPT} kernel max_elements",
    "compile": f"{SCRIPT} target kernel",
    "tune": f"{SCRIPT} target top",
    "targets": "target",
    "submit": "problem source path general allow target target_speedup seconds",
    "history": "problem target_speedup sources",
}


def read(name="out.json"):
    return json.loads(Path(name).read_text())


def key_paths(value, path=()):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield ".".join((*path, key))
            yield from key_paths(item, (*path, key))


def assert_has_keys(document, table):
    released = {f"{path}.{key}".lstrip(".") for path in table for key in table[path].split()}
    assert not released - set(key_paths(document))


def test_check_reports_every_kind_with_the_released_keys(command, project):
    project("all_faults.py", "import faults, other_faults")
    ran = command("check", "--nan", "--json", "out.json", "--sarif", "out.sarif", "all_faults.py")
    report = read()
    assert (ran.status, report["version"], report["failure"]) == (1, 1, None)
    assert {found["kind"] for found in report["findings"]} >= set(KINDS.split())
    assert {found["severity"] for found in report["findings"]} == {"error", "warning"}
    table = {
        "": REPORT,
        "findings": FINDING,
        "findings.related": "file line note",
        "findings.callers": "file line",
        "findings.tensor": TENSOR,
        "unchecked": "kernel reason file line",
    }
    assert_has_keys(report, table)
    assert_has_keys(read("out.sarif"), SARIF)


def test_a_failed_script_has_its_unwritten_outputs_listed(command):
    ran = command("check", "--no-compile", "--json", "out.json", "doubling.py", "short")
    assert ran.status == 1 and read()["failure"]
    unwritten = "kernel message file line tensor count"
    assert_has_keys(read(), {"": "scope", "unwritten": unwritten, "unwritten.tensor": TENSOR})


def test_compile_writes_the_released_keys(command):
    ran = command("compile", "--json", "out.json", "doubling.py")
    build = "kernel with target verdict shared_bytes registers spill_bytes occupancy matrix"
    assert (ran.status, read()["builds"][0]["verdict"]) == (0, "fits")
    assert_has_keys(read(), {"": REPORT, "builds": build})


def test_prove_writes_the_released_keys(command):
    ran = command("prove", "--json", "out.json", "doubling.py", "unmasked")
    assert ran.status == 1
    assert_has_keys(read(), {"": REPORT, "findings": FINDING})


def test_tune_writes_the_released_keys(command):
    ran = command("tune", "--target", "sm_90", "--json", "out.json", "doubling.py")
    table = {
        "": REPORT,
        "tunings": "title summary configs remarks",
        "tunings.configs": "rank config time shared registers spills occupancy matrix",
    }
    assert ran.status == 0
    assert_has_keys(read(), table)


def test_targets_prints_the_released_keys_which_are_attributes_too(command):
    document = json.loads(command("targets", "sm_80", "--json").out)
    assert document["version"] == 1
    assert_has_keys(document, {"targets": TARGET, "targets.intrinsics": INTRINSIC})
    intrinsic = tilewright.target("sm_80").intrinsics[0]
    assert all(hasattr(intrinsic, name) for name in INTRINSIC.split())


def test_judge_writes_the_released_keys_and_continues_a_released_store(command):
    words = ("problem.py", "answers/past_the_end.py", "--store", "versions.sqlite")
    ran = command("judge", *words, "--json", "out.json")
    verdict = read()
    assert (ran.status, verdict["verdict"], verdict["stored_as"]) == (1, "rejected", "v5")
    assert (verdict["version"], verdict["reasons"][0]["rule"]) == (1, "no-findings")
    assert_has_keys(verdict, {"": VERDICT, "reasons": REASON, "summary": SUMMARY})


def test_generate_writes_the_released_keys_and_continues_a_released_store(command):
    words = ("neg", "--backend", "iluvatar", "--store", "versions.sqlite")
    assert command("generate", *words, "--versions", 1, "--jobs", 1).status == 0
    document = read("iluvatar_ops/neg.json")
    assert document["versions"][0]["stored_as"] == "v2"
    assert all(Path("iluvatar_ops", name).is_file() for name in ("neg.py", "tests/test_neg.py"))
    table = {"": "version about operator backend", "summary": SUMMARY, "versions": VERDICT}
    assert_has_keys(document, table)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("check --no-compile doubling.py", 0),
        ("check --no-compile doubling.py unmasked", 1),
        ("check --no-compile --kernel masked_sum faults.py", 0),
        ("check --no-compile --kernel masked_sum --strict faults.py", 1),
        ("check absent.py", 2),
        ("check empty.py", 3),
        ("check interrupted.py", 130),
        ("compile absent.py", 2),
        ("compile empty.py", 3),
        ("prove doubling.py", 0),
        ("prove absent.py", 2),
        ("prove empty.py", 3),
        ("tune absent.py", 2),
        ("tune --target sm_90 empty.py", 3),
        ("targets sm_1", 2),
        ("judge problem.py absent.py --store versions.sqlite", 2),
        ("generate nothing --store versions.sqlite", 2),
    ],
)
def test_a_command_exits_with_the_released_status(words, status, command, project):
    project("empty.py", "")
    project("interrupted.py", "raise KeyboardInterrupt")
    assert command(*words.split()).status == status


@pytest.mark.parametrize(("verdict", "status"), [("accepted", 0), ("rejected", 1)])
def test_the_judge_exits_with_the_status_of_its_verdict(verdict, status, command, project):
    answer = {"accepted": "right.py", "rejected": "wrong_values.py"}[verdict]
    project("one/answer.py", Path("answers", answer).read_text())
    assert command("judge", "problem.py", "one", "--store", "versions.sqlite").status == status


def test_the_server_has_the_released_tools_arguments_and_results():
    words = ["-m", "tilewright", "mcp", "--store", "versions.sqlite"]
    server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
    calls = {
        "check": {"source": "pass"},
        "targets": {},
        "submit": {"problem": "problem.py", "source": "pass"},
    }

    async def talk():
        async with Client(server) as client:
            tools = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
            results = [await client.call_tool(*call) for call in calls.items()]
            return tools, *(result.structured_content for result in results)

    tools, checked, targets, submitted = anyio.run(talk)
    for name, arguments in TOOLS.items():
        assert set(arguments.split()) <= tools[name]["properties"].keys()
        assert set(tools[name].get("required", ())) <= {"problem"} & set(arguments.split())
    assert checked["outcome"] == "incomplete"
    assert_has_keys(checked, {"": f"{REPORT} output"})
    assert_has_keys(targets, {"targets": TARGET})
    assert_has_keys(submitted, {"": f"{VERDICT} submitted", "reasons": REASON, "summary": SUMMARY})
