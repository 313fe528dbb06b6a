import os

import pytest
from execute.elementwise import GROUPS, ulps_apart


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: f"{group.name}-{group.dtype}")
def test_elementwise_operations_give_pytorchs_results(device, group):
    if group.ulps and os.environ.get("TILEWRIGHT_TEST_GPU"):
        pytest.skip("a GPU approximates these; benchmarks/gpu_numbers.py measures by how much")
    errors = map(ulps_apart, group.run(), group.expected())
    assert {
        text: n for text, n in zip(group.expressions, errors, strict=True) if n > group.ulps
    } == {}
