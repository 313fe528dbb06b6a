"""The store of versions, and the commands that fill it."""

import contextlib
import json
import runpy
import sqlite3

import pytest
import torch
from judge.submissions import RELU, candidate, pointwise, submission
from local_ray import local_ray

from tilewright.errors import UsageError
from tilewright.judge import Options, Summary, Verdict, VersionStore
from tilewright.judge.generate import OutputFiles, subject_of
from tilewright.judge.generate.variants import variants
from tilewright.judge.verdict import Speed
from tilewright.ops import OPERATORS, backends, overrides


def timed(speedup, verdict="accepted"):
    """The reference takes 4 s, and memory allows 1 s."""
    speed = Speed(
        device="a GPU",
        seconds=4 / speedup,
        reference_seconds=4,
        speedup=speedup,
        limit_seconds=1,
        limited_by="memory",
    )
    return Verdict(problem="", candidate="", verdict=verdict, tests_passed=7, tests=7, speed=speed)


@pytest.mark.parametrize(
    ("wanted", "target"), [(2, "met"), (4, "not met"), (4.1, "beyond the hardware's limit")]
)
def test_the_summary_names_the_fastest_accepted_version(tmp_path, wanted, target):
    for verdict in (timed(3, "rejected"), timed(2), timed(1.5)):
        VersionStore(tmp_path / "store").add(
            submission("relu", "'; DROP TABLE versions; --"), verdict
        )
    versions = VersionStore(tmp_path / "store").history(submission("relu", "").problem)
    assert [each.name for each in versions] == ["v1", "v2", "v3"]
    assert (versions[1].source, versions[1].verdict) == ("'; DROP TABLE versions; --", timed(2))
    summary = Summary.of(versions, wanted)
    assert (summary.best, summary.speedup, summary.tests_passed) == ("v2", 2, 7)
    assert summary.target == target


@pytest.mark.parametrize(
    ("change", "said"),
    [("user_version = 2", "format 2, from a newer"), ("application_id = 7", "not a store")],
)
def test_a_store_that_is_not_understood_is_refused_and_left_alone(tmp_path, change, said):
    path = VersionStore(tmp_path / "store").path
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA {change}")
    before = path.read_bytes()
    with pytest.raises(UsageError, match=said):
        VersionStore(path)
    assert path.read_bytes() == before


def test_a_directory_is_judged_once_and_only_what_changed_again(warm_command, project):
    project("problems/level1/19_ReLU.py", RELU.text)
    project("run/level_1_problem_19_sample_0_kernel.py", candidate("return x"))
    project("run/level_1_problem_19_sample_1_kernel.py", candidate("return x + 0"))
    ran = warm_command("judge", "problems", "run", "--no-speed")
    assert ran.status == 1 and "0 accepted, 2 rejected, 0 unchecked" in ran.out

    project("run/level_1_problem_19_sample_1_kernel.py", candidate())
    ran = warm_command("judge", "problems", "run", "--no-speed", "--json", "all.json")
    assert "1 of 2 were judged before" in ran.out
    verdicts = json.loads(project("other").with_name("all.json").read_text())["verdicts"]
    assert [each["verdict"] for each in verdicts] == ["rejected", "accepted"]

    ran = warm_command("judge", "problems/level1/19_ReLU.py", "--history")
    assert ran.status == 0 and "best of 3: v3" in ran.out


def test_the_json_of_one_candidate_has_reasons_to_act_on(warm_command, project):
    path = project("answer.py", candidate(kernels=pointwise("x")))
    ran = warm_command("judge", project("relu.py", RELU.text), path, "--json", "verdict.json")
    document = json.loads(path.with_name("verdict.json").read_text())
    assert (ran.status, document["verdict"], document["stored_as"]) == (1, "rejected", "v1")
    (reason,) = document["reasons"]
    assert "negative" in reason["case"] and "should be 0" in reason["message"] and reason["help"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["judge", "relu", "absent.py"], "cannot read absent.py"),
        (["judge", "relu"], "CANDIDATE or --history"),
        (["judge", "relu", ".", "--target", "sm_1"], "sm_1"),
        (["judge", "relu", "."], "has no candidates"),
        (["generate", "recipocal"], "did you mean `reciprocal`"),
        (["generate", "neg", "--backend", "acme"], "no back end named"),
    ],
)
def test_a_wrong_call_names_its_cause(warm_command, words, said):
    ran = warm_command(*words)
    assert ran.status == 2 and said in ran.err


def test_a_generated_module_loads_as_an_override(warm_command, project, monkeypatch):
    ran = warm_command("generate", "reciprocal", "--backend", "iluvatar", "--versions", "1")
    assert ran.status == 0, ran.out
    folder = project("other").with_name("iluvatar_ops")
    assert json.loads((folder / "reciprocal.json").read_text())["summary"]["best"] == "v1"
    written = runpy.run_path(str(folder / "tests" / "test_reciprocal.py"))
    for shape in ((37, 131), (0, 3)):
        written["test_reciprocal_agrees_with_pytorch"](monkeypatch, torch.float32, shape)

    chosen = overrides.find(backends.current()).formulas[OPERATORS["reciprocal"].formula]
    assert chosen.body.fn.__code__.co_filename == str(folder / "reciprocal.py")
    assert chosen.tiling == backends.named("iluvatar").tiling


def test_generate_does_not_replace_a_module_that_someone_wrote(warm_command, project):
    path = project("mine/neg.py", "# mine")
    assert warm_command("generate", "neg", "--out", "mine").status == 2
    assert path.read_text() == "# mine"


@pytest.mark.parametrize(
    ("asked", "written"),
    [
        ("_foreach_add_", "add"),
        ("cat", "clone"),
        ("native_layer_norm", "layer_norm"),
        ("native_layer_norm_backward", "native_layer_norm_backward"),
        ("max", "max"),
    ],
)
def test_an_operator_of_each_kind_has_a_variant_that_passes_its_test(
    project, monkeypatch, asked, written
):
    assert subject_of(asked) == written
    files = OutputFiles(project("other").parent, written, Options(general=True, backend="nvidia"))
    files.module.write_text(next(variants(written, "nvidia")).text)
    files.test.write_text(files._test())
    test = runpy.run_path(str(files.test))[f"test_{written}_agrees_with_pytorch"]
    test(monkeypatch, torch.float32, (37, 131))
    assert OPERATORS[asked].formula in overrides.find(backends.current()).formulas


def test_variants_differ_in_formulation_and_in_tiling():
    first, second, third, *_ = (each.text for each in variants("reciprocal", "nvidia"))
    usual = backends.named("nvidia").tiling.tile_bytes
    assert "div_rn" in first and "div_rn" not in second
    assert third == first.replace(f"tile_bytes={usual}", f"tile_bytes={2 * usual}")


@pytest.mark.slow
def test_a_directory_is_judged_on_ray(command, project):
    project("run/copy.py", candidate("return x"))
    with local_ray(num_gpus=0) as ray:
        ran = command("judge", project("relu.py", RELU.text), "run", "--store", "store", "--ray")
        assert len(ray._private.state.actors()) == 1
    assert ran.status == 1 and "computes-in-triton" in ran.out, ran
