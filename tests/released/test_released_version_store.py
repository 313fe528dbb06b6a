"""The versions that the released judge stored are listed whole, and are not judged again."""

import json
import os
import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

STORE = ("--store", "versions.sqlite")


@pytest.fixture
def stored_versions(sql):
    """The versions of `problem.py`, each as `history` gives it with `sources`."""
    query = "SELECT number, submitted, source, report FROM versions WHERE series NOT LIKE '%:%'"
    return [
        {"stored_as": f"v{number}", "submitted": submitted, "source": source, **json.loads(report)}
        for number, submitted, source, report in sql("versions", f"{query} ORDER BY number")
    ]


def restricted(found, model):
    """Drop the keys of `found` that `model` lacks, at every depth: keys may be added."""
    if isinstance(found, dict) and isinstance(model, dict):
        return {key: restricted(found[key], model[key]) for key in found.keys() & model.keys()}
    if isinstance(found, list) and isinstance(model, list) and len(found) == len(model):
        return list(map(restricted, found, model))
    return found


def test_the_command_lists_every_verdict_and_names_the_best(command, stored_versions):
    ran = command(
        "judge", "problem.py", "--history", *STORE, "--target-speedup", 3, "--json", "out.json"
    )
    for version in stored_versions:
        assert f"{version['stored_as']} {version['verdict']}: {version['candidate']}" in ran.out
        del version["submitted"], version["source"]
    summary = {
        "versions": 4,
        "best": "v4",
        "tests_passed": stored_versions[3]["tests_passed"],
        "tests": stored_versions[3]["tests"],
        "speedup": 1.25,
        "highest_speedup": 2.0,
        "target_speedup": 3.0,
        "target": "beyond the hardware's limit",
    }
    expected = {"version": 1, "versions": stored_versions, "summary": summary}
    assert ran.status == 0
    assert restricted(json.loads(Path("out.json").read_text()), expected) == expected


def test_the_server_lists_every_version_with_its_source(stored_versions):
    words = ["-m", "tilewright", "mcp", *STORE]
    server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))

    async def history():
        async with Client(server) as client:
            return await client.call_tool("history", {"problem": "problem.py", "sources": True})

    versions = anyio.run(history).structured_content["versions"]
    assert restricted(versions, stored_versions) == stored_versions
    assert versions[1]["source"] == Path("answers/right.py").read_text()


def test_a_directory_that_was_judged_is_not_judged_again(command, stored_versions, sql):
    before = sql("versions", "SELECT * FROM versions")
    ran = command("judge", "problem.py", "answers", *STORE, "--json", "out.json")
    assert sql("versions", "SELECT * FROM versions") == before
    for version in stored_versions:
        del version["submitted"], version["source"]
    expected = {"version": 1, "verdicts": stored_versions[:3]}
    assert ran.status == 1
    assert restricted(json.loads(Path("out.json").read_text()), expected) == expected


def test_a_new_store_has_the_released_format(command, sql):
    def layout(store):
        pragmas = ("application_id", "user_version", "table_info(versions)")
        return [sql(store, f"PRAGMA {pragma}") for pragma in pragmas]

    command("judge", "problem.py", "--history", "--store", "new.sqlite")
    assert layout("new") == layout("versions")
