import json

import pytest

KERNEL = """
    import torch, triton, triton.language as tl

    @triton.jit
    def scale(x, n, factor, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, factor * tl.load(x + at, at < n), at < n)  # <b>in place</b>

    def run(x, factor=2.0, kernel=scale, **config):
        kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, len(x), factor, **config)
"""


@pytest.fixture
def profile(project, command):
    def run(text, *words):
        path = project("script.py", KERNEL, text)
        ran = command("profile", "--json", "out.json", *words, path)
        return ran, json.loads(path.with_name("out.json").read_text())

    return run


def test_each_distinct_launch_is_listed_once_in_order_and_the_script_gets_its_results(
    profile, tmp_path
):
    script = """
        small, large = torch.ones(1024, device="cuda"), torch.empty(2**28, device="cuda")
        for factor in (2.0, 3.0, 4.0):
            run(small, factor, BLOCK=1024)
            assert small[0] == {2: 2, 3: 6, 4: 24}[factor]
        run(large, BLOCK=1024)
    """
    ran, report = profile(script, "--html", "page.html")
    assert ran.status == 0, ran
    small, large = report["profiles"]
    assert [(it["kernel"], it["target"], it["launches"]) for it in (small, large)] == [
        ("scale", "sm_90", 3),
        ("scale", "sm_90", 1),
    ]
    assert (small["limited_by"], large["limited_by"]) == ("launch", "memory")
    assert (large["load_requests"], large["store_sectors"]) == (2**21, 2**25)
    assert 640 < large["microseconds"] < 800 and large["calibrated"]
    assert {it["line"]: it["load_sectors"] for it in large["lines"] if it["load_sectors"]} == {
        7: 2**25
    }
    assert "times predicted for 4 launches" in ran.err and "no findings" not in ran.err
    assert "16 B  2.15 GB  2.15 GB  7 |     tl.store(x + at" in ran.out
    page = (tmp_path / "page.html").read_text()
    assert page.count('id="timing-') == page.count("<circle") == 2 and 'class="roof"' in page
    assert "<b>in place" not in page and "&lt;b&gt;in place" in page


def test_triton_s_autotuner_takes_the_config_that_is_predicted_to_be_fastest(profile):
    script = """
        configs = [triton.Config({"BLOCK": each}) for each in (32, 1024)]
        run(torch.empty(2**24, device="cuda"), kernel=triton.autotune(configs, key=["n"])(scale))
    """
    for words, block in (([], 1024), (["--configs", "first"], 32)):
        (only,) = profile(script, "--no-advice", *words)[1]["profiles"]
        assert only["with"].startswith(f"BLOCK={block},")


def test_an_autotuned_kernel_may_get_an_empty_tensor(profile):
    script = """
        configs = [triton.Config({"BLOCK": each}) for each in (32, 1024)]
        for n in (0, 64):
            run(torch.empty(n, device="cuda"), kernel=triton.autotune(configs, key=["n"])(scale))
    """
    ran, report = profile(script, "--no-advice")
    assert ran.status == 0 and len(report["profiles"]) == 1, ran


@pytest.mark.slow
def test_inductor_s_autotuner_takes_the_config_that_is_predicted_to_be_fastest(profile):
    script = 'torch.compile(lambda x: x.sum(1))(torch.empty(2**20, 64, device="cuda"))'
    (only,) = profile(script, "--no-advice")[1]["profiles"]
    assert only["limited_by"] == "memory" and only["microseconds"] < 1.5 * 2**28 / 3.35e6


@pytest.mark.slow
def test_each_target_gets_its_own_time_and_only_the_h100_is_calibrated(profile):
    ran, report = profile(
        'run(torch.empty(2**26, device="cuda"), BLOCK=1024)', "--target", "h100,a100"
    )
    h100, a100 = report["profiles"]
    assert [(it["target"], it["calibrated"]) for it in (h100, a100)] == [
        ("sm_90", True),
        ("sm_80", False),
    ]
    assert a100["microseconds"] / h100["microseconds"] == pytest.approx(3.35 / 2.04, rel=0.1)
    assert ran.out.count("uncalibrated") == 1


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ("", 3, "no kernel was launched"),
        ('run(torch.ones(64, device="cuda"), BLOCK=64, num_warps=64)', 1, "2048 threads"),
        ('run(torch.ones(1024, device="cuda"), BLOCK=1024); 1 / 0', 1, "times predicted for 1"),
    ],
)
def test_the_status_says_whether_every_launch_got_a_time(profile, script, status, said):
    ran, _ = profile(script)
    assert ran.status == status and said in ran.err


def test_launches_past_the_limit_on_shapes_are_said_to_have_no_time(profile, monkeypatch):
    monkeypatch.setattr("tilewright.checker.profiling._MOST_SHAPES", 2)
    ran, report = profile(
        'for n in (1, 2, 3, 1): run(torch.ones(1024 * n, device="cuda"), BLOCK=1024)'
    )
    assert ran.status == 3 and [each["launches"] for each in report["profiles"]] == [2, 1]
    assert "only its first 2 shapes get a time" in report["unchecked"][0]["reason"]


def test_a_time_that_leaves_out_the_wait_for_a_lock_says_so(profile):
    script = """
        @triton.jit
        def count(lock, total):
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass
            tl.store(total, tl.load(total) + 1)
            tl.atomic_xchg(lock, 0)

        count[(500,)](*torch.zeros(2, 4, dtype=torch.int32, device="cuda"))
    """
    ran, report = profile(script, "--no-advice")
    (unchecked,) = report["unchecked"]
    assert ran.status == 3 and "leaves out waits for other programs" in unchecked["reason"]
    assert len(report["profiles"]) == 1
