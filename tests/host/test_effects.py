from dataclasses import replace

import pytest
import torch
from effect_kernels import branching_inside, called, carried, chosen, swapped


def launch(kernel, recording_gpu):
    kernel[(1,)](*(torch.ones(4, device="cuda") for _ in "abc"), 3)
    return recording_gpu.launches[-1]


@pytest.mark.parametrize(
    ("kernel", "names"),
    [(carried, "b"), (swapped, "ab"), (chosen, "bc"), (called, "c"), (branching_inside, "b")],
)
def test_outputs_are_the_arguments_that_can_reach_a_write(recording_gpu, kernel, names):
    assert [tensor.name for tensor in launch(kernel, recording_gpu).outputs] == list(names)


def test_ir_that_cannot_be_read_may_write_any_allocation(recording_gpu):
    other = torch.ones(4, device="cuda")
    good = launch(carried, recording_gpu)
    unread = replace(good, kernel=replace(good.kernel, ttir="not IR"))
    assert unread.outputs == []
    assert other.data_ptr() in {storage.address for storage in unread.may_write}
    assert other.data_ptr() not in {storage.address for storage in good.may_write}
