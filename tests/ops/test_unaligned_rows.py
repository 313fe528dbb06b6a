"""Rows that start at odd addresses, which are peeled into an aligned body and an edge."""

import json
import math
from pathlib import Path

import pytest
import torch
import triton.language as tl

import tilewright
from tilewright.ops import RowTiling

pytestmark = pytest.mark.slow

SHORT = RowTiling(whole_elements=256, tile_elements=64, strided_bytes=16, programs=64)
SHAPES = pytest.mark.parametrize(
    "shape", [(40, 203), (40, 257), (17, 1201), (4, 2001)], ids=["whole", "full", "looped", "split"]
)


@tilewright.rowwise(tiling=SHORT)
def normalized(x, weight):
    return (x - tl.sum(x) / len(x)) * weight


@tilewright.rowwise(tiling=SHORT)
def place_of_largest(x):
    return tl.argmax(x, 0)


@tilewright.rowwise(tiling=SHORT)
def masked_sum(x, mask):
    return tl.sum(tl.where(mask, x, 0))


def assert_normalized(result, x, weight):
    expected = (x.double() - x.double().mean(-1, keepdim=True)) * weight
    torch.testing.assert_close(result, expected.to(result.dtype))


@SHAPES
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_weight_meets_its_own_column_also_in_place(real_or_emulated_gpu, shape, dtype):
    x, weight = (torch.randn(each, device="cuda").to(dtype) for each in (shape, shape[1:]))
    assert "head = " in normalized.source(x, weight)
    assert_normalized(normalized(x, weight), x, weight)
    copy = x.clone()
    assert_normalized(normalized(copy, weight, out=copy), x, weight)


@SHAPES
def test_an_extreme_is_found_at_both_ends_and_the_first_wins(real_or_emulated_gpu, shape):
    rows, columns = shape
    for place in (0, 2, columns // 2, columns - 3, columns - 1):
        for extreme in (1.0, math.nan):
            x = torch.zeros(shape, device="cuda")
            x[:, place] = x[:, -1] = extreme
            assert place_of_largest(x).tolist() == [place] * rows


@SHAPES
def test_inputs_of_other_widths_and_strides_are_read_at_the_same_columns(
    real_or_emulated_gpu, shape
):
    rows, columns = shape
    x = torch.randint(100, shape, device="cuda")
    for pitch in (columns, columns + 5):
        mask = (torch.rand(rows, pitch, device="cuda") > 0.5)[:, :columns]
        assert torch.equal(masked_sum(x, mask), (x * mask).sum(1))


@pytest.mark.parametrize(("start", "is_peeled"), [(0, True), (1, False)])
def test_nothing_beside_a_slice_is_touched(real_or_emulated_gpu, start, is_peeled):
    whole, weight = torch.randn(5, 9, 211, device="cuda"), torch.randn(200, device="cuda")
    before = whole.clone()
    x = whole[:, :7, start : start + 200]
    assert ("head = " in normalized.source(x, weight)) == is_peeled
    assert_normalized(normalized(x, weight, out=x), before[:, :7, start : start + 200], weight)
    before[:, :7, start : start + 200] = x
    assert torch.equal(whole, before)


SOFTMAX = """
    import torch, tilewright
    tilewright.ops.softmax(torch.ones(1024, 4099, dtype=torch.bfloat16, device="cuda"), 1)
"""


def test_triton_loads_and_stores_the_body_in_whole_vectors(project, command):
    ran = command("profile", "--target", "h100", "--json", "out.json", project("it.py", SOFTMAX))
    assert ran.status == 0, ran.err
    (profile,) = json.loads(Path("out.json").read_text())["profiles"]
    one_by_one = 1024 * 4099 / 32
    assert max(profile["load_requests"], profile["store_requests"]) < one_by_one / 4
