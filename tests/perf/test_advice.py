import pytest
import torch
import triton.language as tl
from perf import perf_kernels as kernels
from perf.perf_kernels import empty, line_with, ragged

from tilewright.perf.advice import Adviser


@pytest.fixture
def advise(predict, builder):
    def run(*args, **kwargs):
        found = predict(*args, **kwargs)
        return found.seconds * 1e6, Adviser(found, builder).result()

    return run


def product(stride, dtype=torch.bfloat16, block=128, N=2048):
    a, b, c = (empty(N, each, dtype=dtype) for each in (stride, stride, N))
    return kernels.product, (N // block,) * 2, a, b, c, N, 2048, stride, block


def test_a_kernel_at_the_limit_gets_none(advise):
    n = 2**26
    assert advise(kernels.copy, (n // 1024,), empty(n), empty(n), n, 1, 1024)[1] == ()


def test_a_stride_between_elements_is_named(advise):
    n = 2**22
    _, (first, *_) = advise(kernels.copy, (n // 1024,), empty(16 * n), empty(n), n, 16, 1024)
    assert (first.kind, first.frame.line) == ("uncoalesced", line_with("values = tl.load"))
    assert (
        "32 sectors where 4 would do, because its elements are `stride` = 16 apart" in first.cause
    )


def test_the_program_that_a_launch_waits_for_is_named(advise, predict):
    lengths = torch.full((4000,), 3)
    lengths[1234] = 4003
    _, (first, *_) = advise(*ragged(lengths))
    assert (first.kind, first.frame.line) == ("uneven-programs", line_with("tl.load(starts_ptr"))
    assert "(1234, 0, 0) makes 4,003 iterations of this loop, and the average one 4," in first.cause
    even = predict(*ragged(torch.full((4000,), 4)))
    assert first.microseconds == pytest.approx(even.seconds * 1e6, rel=0.2)


def test_the_gain_of_a_larger_tile_is_that_of_the_launch_with_it(advise, predict):
    n = 2**24
    _, (first, *_) = advise(kernels.copy, (n // 32,), empty(n), empty(n), n, 1, 32)
    assert (first.kind, first.settings) == ("small-programs", (("BLOCK", 1024),))
    repaired = predict(kernels.copy, (n // 1024,), empty(n), empty(n), n, 1, 1024)
    assert first.microseconds == pytest.approx(repaired.seconds * 1e6)


@pytest.mark.slow
def test_a_stride_that_is_no_multiple_of_16_is_named_with_the_gain_of_padding_it(advise, predict):
    _, (first, *_) = advise(*product(2050), num_warps=8)
    assert first.kind == "not-vectorized"
    assert first.frame.line in (line_with("left = tl"), line_with("right = tl"))
    assert "because `stride` = 2050 is no multiple of 16" in first.cause
    assert first.microseconds == pytest.approx(
        predict(*product(2064), num_warps=8).seconds * 1e6, 0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "text", "launch", "options"),
    [
        (
            "off-matrix-units",
            "tl.dot(",
            lambda: product(2048, torch.float32, 32),
            {"PRECISION": "ieee"},
        ),
        ("spills", None, lambda: product(2048), {"num_warps": 2}),
        ("few-programs", None, lambda: product(2048, N=256), {}),
        (
            "contended-atomic",
            "tl.atomic_add(sums",
            lambda: (kernels.add_up, (8192,), empty(2**20), empty(1), 0, 128),
            {},
        ),
        (
            "float64",
            "state = tl.load",
            lambda: (kernels.iterate, (2048,), empty(2**21), 999, tl.float64),
            {},
        ),
    ],
)
def test_the_first_advice_names_the_cause(advise, kind, text, launch, options):
    microseconds, (first, *_) = advise(*launch(), **options)
    assert first.kind == kind and first.microseconds < microseconds / 1.3
    assert text is None or first.frame.line == line_with(text)
