import json
import math

import pytest
import torch

from tilewright.tuner import trials
from tilewright.tuner.harness import difference
from tilewright.tuner.trials import Trial


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_another_order_of_summing_agrees_and_a_lost_term_does_not(dtype):
    terms = torch.randn(500, 256, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    terms = terms.to(torch.promote_types(dtype, torch.float32))
    whole, in_tiles = terms.sum(1).to(dtype), terms.view(500, 8, 32).sum(1).sum(1).to(dtype)
    assert difference("y", in_tiles, whole, 0.0) is None
    assert "elements of `y` differ" in difference("y", terms[:, 16:].sum(1).to(dtype), whole, 0.0)


def test_special_values_neither_differ_from_themselves_nor_hide_others():
    values = torch.tensor([math.nan, math.inf, -1e30, *[1.0] * 9])
    assert difference("y", values, values.clone(), 0.0) is None
    for at, other in ((0, 1.0), (1, -math.inf), (5, 1.01), (5, math.nan)):
        changed = values.clone()
        changed[at] = other
        assert difference("y", changed, values, 0.0).startswith("1 of the 12 elements")
    assert difference("y", torch.tensor([2**40]), torch.tensor([2**40 + 1]), 0.0)


def group(name, seconds, *settings):
    trial = Trial(status="ran", seconds=seconds, group=name)
    return {json.dumps({"BLOCK": block, "num_warps": warps}): trial for block, warps in settings}


def test_many_options_of_one_wrong_tile_do_not_outvote_two_right_tiles():
    wrong = group("wrong", 1.0, (256, 1), (256, 2), (256, 4), (256, 8))
    right = group("right", 2.0, (32, 4), (64, 4))
    assert trials.trusted(wrong | right) == right


def test_of_two_that_disagree_the_faster_is_outvoted():
    fast, slow = group("fast", 1.0, (256, 4)), group("slow", 2.0, (32, 4))
    assert trials.trusted(fast | slow) == trials.trusted(slow | fast) == slow
