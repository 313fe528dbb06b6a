import math

import pytest
import torch

from tilewright.checks import outputs
from tilewright.checks.outputs import OutputDifference, compare

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("actual", "expected", "bound", "matches"),
    [
        (1.5, 1.0, 0.5, True),
        (1.5, 1.0, 0.4, False),
        (INF, INF, 0.0, True),
        (-INF, INF, INF, False),
        (1.0, INF, INF, False),
        (NAN, NAN, 0.0, True),
        (NAN, 1.0, INF, False),
        (1.0, NAN, INF, False),
        (2**60 + 1, 2**60, 0.0, False),
        (3, 1, 2.0, False),
        (3, 1, 2.5, True),
        (True, False, 0.0, False),
        (1 + 1j, 1 + 2j, 0.0, False),
    ],
)
def test_which_elements_match(actual, expected, bound, matches):
    for given in (bound, torch.tensor(bound), lambda _: torch.tensor(bound)):
        assert (compare(torch.tensor(actual), torch.tensor(expected), given) is None) == matches


def test_nans_can_be_told_apart_and_elements_left_out():
    values = torch.tensor([NAN, 1.0, NAN])
    assert compare(values, values, equal_nan=False).count == 2
    assert compare(values, values, equal_nan=False, ignore=torch.arange(3) == 0).index == (2,)


def test_a_narrow_float_is_compared_in_the_wider_type():
    one = torch.ones(1, dtype=torch.float8_e4m3fn)
    assert compare(one, one) is None
    assert compare(one, torch.tensor([1 + 2**-40], dtype=torch.float64)).error == 2**-40


@pytest.mark.parametrize("chunk", [1, 4, 2**25])
def test_the_count_and_the_worst_element_do_not_depend_on_the_chunks(monkeypatch, chunk):
    monkeypatch.setattr(outputs, "_CHUNK_ELEMENTS", chunk)
    actual, zeros = torch.tensor([[2.0, 0.0, 9.0], [0.0, -3.0, 2.0]]), torch.zeros(3, 2).T
    bound = torch.tensor([1.0, 1.0, 10.0])
    assert compare(actual, zeros, bound) == OutputDifference(count=2, index=(1, 1), error=3.0)
    actual[0, 0], actual[1, 2] = INF, NAN
    found = compare(actual, zeros, bound)
    assert (found.count, found.index) == (3, (1, 2)) and math.isnan(found.error)
    assert compare(actual[:0], zeros[:0]) is None
