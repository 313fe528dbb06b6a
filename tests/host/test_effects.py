from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def carried(a, b, c, count):
    for _ in range(count):
        tl.store(b, tl.load(a))
        a, b = a + 1, b + 1


@triton.jit
def swapped(a, b, c, count):
    for _ in range(count):
        tl.store(b, tl.load(a))
        a, b = b, a


@triton.jit
def chosen(a, b, c, count):
    tl.atomic_add(b if count > 2 else c, tl.load(a))


@triton.jit(noinline=True)
def move(source, out):
    tl.store(out, tl.load(source))


@triton.jit
def called(a, b, c, count):
    move(a, c)


@triton.jit
def sign(x):
    if x < 0:
        return -1
    if x > 0:
        return 1
    return 0


@triton.jit
def branching_inside(a, b, c, count):
    offsets = tl.arange(0, 4)
    tl.store(b + offsets, tl.map_elementwise(sign, tl.load(a + offsets)))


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
