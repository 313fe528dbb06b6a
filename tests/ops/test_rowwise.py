import math

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import tilewright
from tilewright.errors import UsageError
from tilewright.ops import Backend, RowTiling, backends
from tilewright.ops.launchers import TritonLaunch

pytestmark = pytest.mark.usefixtures("real_or_emulated_gpu")

SHORT = RowTiling(whole_elements=256, tile_elements=64, strided_bytes=16, programs=64)
"""Gives tensors of a few thousand elements the tilings of large ones."""
LAYOUTS = {
    # The shape, the axes of a row, and what the kernel's source then has.
    "small": ((5, 7), (1,), "do_not_specialize"),
    "small and long": ((2, 1100), (1,), "for chunk"),
    "narrow": ((1001, 12), (1,), "tl.arange(0, 4)[:, None]"),
    "wide": ((20, 256), (1,), "row = tile\n"),
    "long": ((70, 1204), (1,), "for chunk"),
    "few": ((3, 2001), (1,), "part = tile"),
    "one": ((61, 71), (0, 1), "part = tile"),
    "peeled": ((40, 203), (1,), "head = "),
    "peeled and long": ((70, 1201), (1,), "place = (chunk)"),
    "strided": ((20, 301), (0,), "column * x_column_stride0"),
    "strided and few": ((701, 6), (0,), "every_part"),
    "several axes": ((9, 10, 11, 12), (1, 3), "column1_count"),
}
IN_CI = ("small", "narrow", "long", "few", "peeled", "strided and few")


@triton.jit
def mean_of(x):
    return tl.sum(x, 0) / x.shape[0]


@triton.jit
def affine_step(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@triton.jit
def wider_range(low_a, high_a, low_b, high_b):
    return tl.minimum(low_a, low_b), tl.maximum(high_a, high_b)


def statistics(x):
    weights = tl.exp(x - tl.max(x))
    centered = x - mean_of(x)
    low, high = tl.reduce((x, x), 0, wider_range)
    return weights / weights.sum(), mean_of(centered * centered), tl.argmin(x, 0), high - low


def expected_statistics(x):
    return x.softmax(-1), x.var(-1, correction=0), x.argmin(-1), x.amax(-1) - x.amin(-1)


def running(x):
    position = tl.arange(0, x.shape[0]) + 1
    return tl.cumsum(x - tl.min(x)) / position, tl.cumsum(x, reverse=True), tl.max(tl.cumsum(x))


def expected_running(x):
    position = torch.arange(x.shape[-1], device=x.device) + 1
    means = (x - x.amin(-1, keepdim=True)).cumsum(-1) / position
    return means, x.flip(-1).cumsum(-1).flip(-1), x.cumsum(-1).amax(-1)


def by_rows(function, x, dim):
    """Apply a function of the last axis in float64, and put the results' axes back."""
    last = tuple(range(-len(dim), 0))
    moved = x.double().movedim(dim, last)
    return [
        each.reshape(moved.shape).movedim(last, dim) if each.numel() == x.numel() else each
        for each in function(moved.flatten(-len(dim)))
    ]


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(
            ours, theirs.to(ours.dtype), rtol=1e-4, atol=1e-4, equal_nan=True
        )


def randn(*shape):
    return torch.randn(shape, device="cuda")


@pytest.mark.parametrize(
    "layout", [it if it in IN_CI else pytest.param(it, marks=pytest.mark.slow) for it in LAYOUTS]
)
@pytest.mark.parametrize(
    ("function", "reference"), [(statistics, expected_statistics), (running, expected_running)]
)
def test_every_tiling_computes_the_function(function, reference, layout):
    shape, dim, sign = LAYOUTS[layout]
    operator, x = tilewright.rowwise(tiling=SHORT)(function), randn(*shape)
    assert function is running or sign in operator.source(x, dim=dim)
    first = operator(x, dim=dim)
    assert_close(first, by_rows(reference, x, dim))
    assert all(map(torch.equal, first, operator(x, dim=dim)))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["narrow", "long", "peeled and long", "strided and few"])
def test_wide_indices_and_a_small_grid_change_no_result(monkeypatch, layout):
    monkeypatch.setattr("tilewright.ops.rows.plan._LARGEST_INT32_COUNT", 10)
    monkeypatch.setattr(backends, "current", lambda: Backend(name="few", max_programs=3))
    shape, dim, _ = LAYOUTS[layout]
    operator, x = tilewright.rowwise(tiling=SHORT)(statistics), randn(*shape)
    assert "tl.program_id(0).to(tl.int64), tile_count" in operator.source(x, dim=dim)
    assert_close(operator(x, dim=dim), by_rows(expected_statistics, x, dim))


@pytest.mark.parametrize("length", [5, 1030])
def test_a_scan_that_does_not_commute_keeps_its_order_in_both_directions(length):
    @tilewright.rowwise(tiling=SHORT)
    def recurrence(decay, x):
        forward = tl.associative_scan((decay, x), 0, affine_step)[1]
        return forward, tl.associative_scan((decay, x), 0, affine_step, reverse=True)[1]

    def loop(decay, x):
        states = [torch.zeros(len(x))]
        for at in range(length):
            states.append(states[-1] * decay[:, at] + x[:, at])
        return torch.stack(states[1:], 1)

    decay, x = torch.rand(4, length), torch.randn(4, length)
    expected = loop(decay, x), loop(decay.flip(1), x.flip(1)).flip(1)
    assert_close([each.cpu() for each in recurrence(decay.cuda(), x.cuda())], expected)


def test_a_softmax_in_chunks_is_read_twice_and_keeps_its_special_values():
    @tilewright.rowwise(tiling=SHORT)
    def softmax(x):
        return tl.softmax(x)

    x = randn(8, 600)
    x[0, :500], x[1], x[2, 7], x[3, 550] = -math.inf, -math.inf, math.inf, math.nan
    assert softmax.source(x).count("for chunk") == 2
    assert_close([softmax(x)], [x.softmax(1)])


@pytest.mark.parametrize("length", [6, 3000])
def test_the_first_of_equal_extremes_wins_and_a_nan_beats_all(length):
    x = torch.zeros(3, length, device="cuda")
    x[0], x[1, [2, -1]], x[2, 1], x[2, [3, -1]] = -math.inf, 5, math.inf, math.nan
    assert tilewright.ops.argmax(x, 1).tolist() == [0, 2, 3]


def test_inputs_may_be_weights_values_for_each_row_numbers_and_none():
    @tilewright.rowwise
    def scaled_dot(x, weight, scale, shift=None, squared: tl.constexpr = False):
        total = tl.sum(x * weight) * scale
        for _ in tl.static_range(squared):
            total *= total
        return total if shift is None else total + shift

    x, weight, scale = randn(3, 5), randn(5), randn(3, 1)
    assert_close([scaled_dot(x, weight, scale)], [x @ weight * scale[:, 0]])
    for shift in (2.0, 3.0):
        result = scaled_dot(x, weight, 0.5, shift, squared=True, keepdim=True)
        assert_close([result], [(x @ weight[:, None] * 0.5) ** 2 + shift])


def test_results_have_the_dtypes_of_pytorch_unless_they_are_cast():
    @tilewright.rowwise
    def totals(x):
        return tl.sum(x), tl.sum(x).to(tl.float32), tl.max(x), tl.sum(x > 0), mean_of(x)

    for dtype, total, mean in ((torch.int8, torch.int64, torch.float32), (torch.half,) * 3):
        results = totals(torch.full((2, 4), 100, dtype=dtype, device="cuda"))
        assert [each.dtype for each in results] == [total, torch.float32, dtype, torch.int64, mean]
        assert [each[0].item() for each in results] == [400, 400, 100, 4, 100]


def test_a_label_is_not_rounded_to_the_dtype_of_its_row_and_a_cast_back_narrows():
    @tilewright.rowwise
    def picked(x, label, offset):
        wide = x.to(tl.float32)
        return tl.sum(tl.where(tl.arange(0, len(x)) == label + offset, wide, 0)).to(x.dtype)

    x = randn(1, 600).bfloat16()
    assert torch.equal(result := picked(x, torch.tensor([[257]], device="cuda"), 259), x[:, 516])
    assert result.dtype is torch.bfloat16


def test_an_elementwise_helper_may_branch_and_return_several_values():
    @triton.jit
    def parts(x, turn):
        if turn > 0:
            x = -x
        return libdevice.floor(x), x - libdevice.floor(x)

    @tilewright.rowwise
    def spread(x, turn):
        whole, rest = parts(x, turn)
        return tl.sum(whole) + max(tl.max(rest), 0.25)

    x = torch.tensor([1.5, 2.75], device="cuda")
    assert (spread(x, 0).item(), spread(x, 1).item()) == (3.75, -4.5)


@tilewright.rowwise(tiling=SHORT)
def centered(x):
    return x - mean_of(x)


@pytest.mark.parametrize("shape", [(4, 5), (20, 1000)])
def test_it_works_in_place_and_keeps_the_layout(shape):
    x = randn(*shape).t()
    expected = x - x.mean(0)
    assert centered(x, dim=0).stride() == x.stride()
    assert centered(x, dim=0, out=x) is x
    assert_close([x], [expected])


def test_empty_rows_give_the_identity_and_no_rows_launch_nothing():
    @tilewright.rowwise
    def ends(x):
        return tl.sum(x), tl.max(x)

    assert [each.tolist() for each in ends(randn(2, 0))] == [[0, 0], [-math.inf] * 2]
    assert ends.source(randn(0, 2)) == "" and ends(randn(0, 2))[0].shape == (0,)
    assert ends(torch.tensor(3.0, device="cuda"))[0].item() == 3


def test_torch_compile_sees_one_operator():
    x = randn(3, 4, 5)
    compiled = torch.compile(lambda x: centered(x, dim=(0, 2)) + 1, fullgraph=True, backend="eager")
    assert_close([compiled(x)], [x - x.mean((0, 2), keepdim=True) + 1])


def branches(x):
    if tl.sum(x) > 0:
        x = -x
    return x


def sorts(x):
    return tl.sort(x)


def takes_another_axis(x):
    return tl.sum(x, axis=1)


def counts_to_four(x):
    return x + tl.arange(0, 4)


def shifts_floats(x):
    return x << x


def misspells(x):
    return tl.summ(x)


def returns_nothing(x):
    tl.sum(x)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (branches, r"branches \(.*test_rowwise.py:\d+\): `if`.* use tl.where"),
        (sorts, "tl.sort is neither elementwise nor a reduction"),
        (takes_another_axis, "no axis 1: the call's `dim`"),
        (counts_to_four, r"tl.arange\(0, x.shape\[0\]\)"),
        (shifts_floats, "shifts_floats does not compile: .*float32"),
        (misspells, "has no attribute 'summ'"),
        (returns_nothing, "must return values"),
    ],
)
def test_a_function_that_has_no_meaning_on_a_row_names_its_cause(function, words):
    with pytest.raises(UsageError, match=words):
        tilewright.rowwise(function)(randn(4))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"dim": 2}, IndexError, r"range of \[-2, 1\], but got 2"),
        ({"dim": (0, -2)}, RuntimeError, "dim 0 appears multiple times"),
        ({"dim": "rows"}, TypeError, "dim must be an int"),
        ({"axis": 0}, TypeError, "unexpected keyword `axis`"),
    ],
)
def test_a_wrong_call_names_its_cause(options, error, words):
    with pytest.raises(error, match=words):
        centered(randn(2, 3), **options)


def test_a_value_from_scans_in_both_directions_needs_a_row_that_fits_a_tile():
    @tilewright.rowwise(tiling=SHORT)
    def both_ways(x):
        return tl.cumsum(tl.cumsum(x), reverse=True)

    x = torch.ones(2, 300, device="cuda")
    assert_close([both_ways(x)], [x.cumsum(1).flip(1).cumsum(1).flip(1)])
    with pytest.raises(TypeError, match="up to 65536 elements, not 65537"):
        both_ways(randn(65537))


@pytest.mark.parametrize(("length", "warps"), [(3, 2), (8, 1), (20, 1)])
def test_short_strided_rows_get_no_more_warps_than_their_vectors_fill(monkeypatch, length, warps):
    launches, run = [], TritonLaunch.run
    monkeypatch.setattr(TritonLaunch, "run", lambda *it: (launches.append(it[0]), run(*it))[1])
    x = torch.randn(3, length, 1024, device="cuda").bfloat16()
    torch.testing.assert_close(tilewright.ops.sum(x, 1), x.float().sum(1).bfloat16())
    assert [launch.options["num_warps"] for launch in launches] == [warps]
