import json
import re
import runpy

import pytest
import triton

SCRIPT = """
    import torch, triton, triton.language as tl
    import tilewright

    @DECORATOR
    @triton.jit
    def fill(x, n, BLOCK: tl.constexpr, TAG: tl.constexpr = ""):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, 1.0, at < n)

    fill[lambda meta: (triton.cdiv(4096, meta["BLOCK"]),)](torch.empty(4096, device="cuda"), 4096)
"""
UNTIMED = 'triton.autotune([triton.Config({"BLOCK": 256}, w) for w in (2, 4, 32)], key=["n"])'
TIMED = (
    'tilewright.autotune(space={"BLOCK": [128, 256], "TAG": ["<b>\\n"]}, '
    'measure=lambda config: 1 / config.kwargs["BLOCK"])'
)


@pytest.fixture
def script(project):
    return lambda decorator: project("fill.py", SCRIPT.replace("DECORATOR", decorator))


def test_with_no_gpu_it_gives_a_compiled_shortlist_and_stores_nothing(
    script, command, store_path, forecasts
):
    ran = command("tune", "--target", "mi300x", "--export", "best.py", script(UNTIMED))
    assert ran.status == 0
    title, _, first, second, remark, _ = ran.out.splitlines()
    assert title.startswith("fill(n=4096) on gfx942: 3 configs, 1 left out, none timed")
    assert title.endswith("the times are predicted from the target's data sheet")
    for row in (first, second):
        assert re.search(r"  ~\d\.\d+ us  +launch  +0  +[1-9]", row), row
    assert remark.endswith("it needs 2048, but gfx942 allows 1024")
    assert {each.num_warps for each in runpy.run_path("best.py")["FILL_CONFIGS"]} == {2, 4}
    assert not store_path.exists()


def test_each_target_is_tuned_on_the_configs_that_a_library_picks_for_it(script, project, command):
    project(
        "choices.py",
        """
        import triton
        is_hip = triton.runtime.driver.active.get_current_target().backend == "hip"
        extra = {"waves_per_eu": 2} if is_hip else {}
        warps = (8, 16) if is_hip else (16, 32)
        CONFIGS = [triton.Config({"BLOCK": 1024, **extra}, each) for each in warps]
        """,
    )
    path = script('triton.autotune(__import__("choices").CONFIGS, key=["n"])')
    words = ("--export", "best.py", "--html", "page.html", "--json", "out.json")
    ran = command("tune", "--target", "h100,mi300x", *words, path)
    assert ran.status == 0, ran
    titles = [f"fill(n=4096) on {name}" for name in ("sm_90", "gfx942")]
    assert all(f"{title}: 2 configs, 0 left out" in ran.out for title in titles)
    assert all(title in path.with_name("page.html").read_text() for title in titles)
    tunings = json.loads(path.with_name("out.json").read_text())["tunings"]
    assert [each["title"] for each in tunings] == titles
    exported = runpy.run_path("best.py")
    assert {each.num_warps for each in exported["FILL_CONFIGS"]} == {16, 32}
    assert [each.kwargs["waves_per_eu"] for each in exported["FILL_CONFIGS_2"]] == [2, 2]


def test_the_winner_is_exported_and_plotted_and_users_text_stays_text(script, command, tmp_path):
    words = ("--target", "h100", "--top", "1", "--export", "best.py", "--html", "page.html")
    ran = command("tune", *words, "--why", "BLOCK=128", script(TIMED))
    assert ran.status == 0 and "2 tried and 0 from the store" in ran.out
    assert "allowed: it took 7.812 ms" in ran.out
    assert runpy.run_path("best.py")["FILL_CONFIGS"] == [
        triton.Config({"BLOCK": 256, "TAG": "<b>\n"})
    ]
    assert "import tilewright" not in (tmp_path / "best.py").read_text()
    page = (tmp_path / "page.html").read_text()
    assert page.count("<rect") == page.count("<circle") == 2
    assert "<b>" not in page and "&lt;b&gt;" in page
    assert "0 tried and 2 from the store" in command("tune", *words, "fill.py").out
    assert "2 tried and 0 from the store" in command("tune", *words, "--again", "fill.py").out


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--export", "fill.py"], 2, "is not an earlier export"),
        (["--why", "BLOCK"], 2, "--why takes settings"),
        (["--target", "sm_1"], 2, "unknown target"),
        (["--target", "h100"], 3, "no kernel with configs to choose from"),
    ],
)
def test_it_says_why_nothing_was_tuned(script, command, words, status, said):
    path = script('triton.autotune([triton.Config({"BLOCK": 256})], key=[])')
    before = path.read_text()
    ran = command("tune", *words, path)
    assert ran.status == status and said in ran.err
    assert path.read_text() == before
