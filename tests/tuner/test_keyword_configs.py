"""Kernels with no autotuner, launched as vLLM and SGLang launch their MoE kernels."""

import json

import pytest
import torch
from tuner.tuner_samples import increment

import tilewright

SCRIPT = """
    import torch, triton, triton.language as tl

    @triton.jit
    def scale_groups(
        x, scales, owners, N, ROWS: tl.constexpr, BLOCK: tl.constexpr, SIGN: tl.constexpr
    ):
        scale = SIGN * tl.load(scales + tl.load(owners + tl.program_id(0)))
        m = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
        n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
        tl.store(x + m * N + n, scale * tl.load(x + m * N + n, n < N), n < N)

    def layer(rows):
        config = {"ROWS": 2, "BLOCK": 32, "num_warps": 1}
        x = torch.ones(rows, 256, device="cuda")
        tables = torch.full((1,), 3.0).cuda(), torch.zeros(rows // 2, dtype=torch.int32).cuda()
        grid = lambda meta: (rows // meta["ROWS"], triton.cdiv(256, meta["BLOCK"]))
        scale_groups[grid](x, *tables, 256, SIGN=-1, **config)
        assert (x == -3).all()

    for rows in (4096, 8192):
        layer(rows)
"""


@pytest.mark.slow
def test_the_table_has_the_script_s_dict_with_what_may_change_tuned(project, command, forecasts):
    path = project("layer.py", SCRIPT)
    ran = command("tune", "--target", "h100", "--top", "1", "--export", "table.json", path)
    assert ran.status == 0, ran
    assert "ROWS stays" in ran.out and "BLOCK takes 32, 64, 128, 256" in ran.out
    # The store tells the two apart by their keys.
    assert all(f"(N=256, x.shape[0]={rows}," in ran.out for rows in (4096, 8192))
    table = json.loads(path.with_name("table.json").read_text())
    assert list(table) == ["4096", "8192"]
    for config in table.values():
        assert list(config) == ["ROWS", "BLOCK", "num_warps"]
        assert config["ROWS"] == 2 and config["BLOCK"] >= 128


def test_a_pattern_leaves_kernels_out_and_other_json_is_not_overwritten(project, command):
    path = project("layer.py", SCRIPT)
    assert command("tune", "--target", "h100", "--kernel", "other*", path).status == 3
    other = project("package.json", '{"name": "mine"}')
    assert command("tune", "--export", other, path).status == 2
    assert other.read_text() == '{"name": "mine"}'


def test_with_one_measurement_to_spend_it_goes_to_the_config_predicted_best(emulated, forecasts):
    asked = []
    space = {"BLOCK": [32, 64, 2048], "num_warps": [4]}
    tuned = tilewright.autotune(space=space, measure=lambda it: asked.append(it) or 1.0, budget=1)(
        increment
    )
    tuned[lambda meta: (2**22 // meta["BLOCK"],)](torch.zeros(2**22, device="cuda"), 2**22)
    assert [each.kwargs["BLOCK"] for each in asked] == [2048]
    assert "but not measured (predicted: " in tuned.why(BLOCK=32)
