import pytest
import torch
import triton
import triton.language as tl

from tilewright.tuner.call_site import CallSite
from tilewright.tuner.sampling import Sampler


@triton.jit
def access(x, HOW: tl.constexpr):
    at = x + tl.program_id(0) * 4 + tl.arange(0, 4)
    if HOW == "atomic_add":
        tl.atomic_add(at, 1)
    elif HOW == "atomic_load":
        tl.atomic_load(at)
    elif HOW == "atomic_store":
        tl.atomic_store(at, 1)
    else:
        tl.atomic_poll(x + tl.program_id(0) * 4 + 3, 1)


@pytest.mark.parametrize(
    ("how", "shape"),
    [("atomic_add", (4,)), ("atomic_load", (4,)), ("atomic_store", (4,)), ("atomic_poll", ())],
)
def test_every_atomic_counts_as_work_on_its_buffer(emulated, how, shape):
    if not hasattr(tl, how):
        pytest.skip(f"this Triton has no {how}")
    site = CallSite(access, [torch.zeros(16, dtype=torch.int32, device="cuda")], {}, (3,))
    work = Sampler(site)(triton.Config({"HOW": how})).work
    (step,) = work.of("atomic").values()
    assert (step.shape, step.item_bytes, step.runs, step.buffer.name) == (shape, 4, 3, "x")
    assert work.reaches[step.buffer].last == 11
