import pytest
import torch
import triton
import triton.language as tl
from tuner.tuner_samples import product

from tilewright.errors import UsageError
from tilewright.targets import target
from tilewright.tuner import inference
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.sampling import Sampler

pytestmark = pytest.mark.usefixtures("emulated")


def infer(kernel, grid, *arguments, space=None):
    site = CallSite(kernel, arguments, {}, grid)
    return inference.infer(Sampler(site), target("sm_90"), space or {})


def floats(*shape, dtype=torch.float32):
    return torch.empty(shape, device="cuda", dtype=dtype)


def by_block(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


def test_each_constant_is_tied_to_its_dimension_of_the_dot_even_in_a_problem_of_one_tile():
    found = infer(
        product,
        lambda meta: (triton.cdiv(2, meta["BM"]), triton.cdiv(16, meta["BN"])),
        *(floats(2, 16), floats(16, 16), floats(2, 16), 2, 16, 16),
    )
    assert [found.notes[name][:9] for name in ("BM", "BN", "BK")] == [
        *("it sets M", "it sets N", "it sets K")
    ]
    assert found.axes["BM"] == found.axes["BN"] == [16, 32, 64, 128, 256]
    assert found.axes["BK"] == [16, 32, 64, 128]  # 512 bytes of fp32
    assert "num_stages" in found.axes


@triton.jit
def fill(x, n, BLOCK: tl.constexpr = 128, VALUE: tl.constexpr = 2):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, VALUE, at < n)


def test_a_constant_that_sizes_the_grid_varies_only_if_the_grid_reads_it():
    found = infer(fill, by_block(500), floats(500), 500)
    assert found.axes["BLOCK"] == [32, 64, 128, 256, 512]
    assert "VALUE" not in found.axes and "num_stages" not in found.axes
    for fixed in ((4,), lambda meta: (triton.cdiv(meta["n"], 128),)):
        found = infer(fill, fixed, floats(500), 500)
        assert "BLOCK" not in found.axes
        assert "the grid's callable does not read it" in found.notes["BLOCK"]


@triton.jit
def strided_fill(x, n, BLOCK: tl.constexpr):
    for tile in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        at = tile * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, 1.0, at < n)


def test_a_persistent_kernel_needs_no_grid_that_reads_its_tile():
    assert infer(strided_fill, (3,), floats(200), 200).axes["BLOCK"] == [32, 64, 128, 256]


@triton.jit
def partial_sums(x, sums, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + at, at < n, 0.0)))


@triton.jit
def dequantize(x, scales, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) * tl.load(scales + tl.program_id(0)), at < n)


@pytest.mark.parametrize(
    ("kernel", "buffer", "size"),
    [(partial_sums, "sums", 4), (partial_sums, "sums", 100), (dequantize, "scales", 4)],
)
def test_a_constant_that_sizes_a_buffer_never_varies(kernel, buffer, size):
    found = infer(kernel, by_block(256), floats(256), floats(size), 256)
    assert "BLOCK" not in found.axes
    assert found.notes["BLOCK"] == f"it decides the size of `{buffer}`"


@triton.jit
def whole_row(x, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + tl.program_id(0) * n + at, 1.0, at < n)


def test_a_constant_with_no_value_that_cannot_be_varied_is_asked_for():
    with pytest.raises(UsageError, match=r"`BLOCK` of whole_row has no value.*Pass it in the call"):
        infer(whole_row, (4,), floats(4, 100), 100)
    assert infer(whole_row, (4,), floats(4, 100), 100, space={"BLOCK": [128, 256]}).axes == {}
