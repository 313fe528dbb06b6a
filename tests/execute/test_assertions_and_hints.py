"""`bad-hint` and `assertion`."""

import pytest
from execute.scripts import expect_marked, marking


@pytest.mark.parametrize(
    ("hinted", "n", "severity"),
    [
        ("tl.multiple_of(n + at, 16)", 32, None),
        ("tl.multiple_of(n + at, 16)", 36, "warning"),
        ("tl.multiple_of(n + at, 16)", 34, "error"),
        ("tl.multiple_of(n * 3, 16) + at", 34, "error"),
        ("tl.max_contiguous(at % n, 16)", 48, None),
        ("tl.max_contiguous(at % n, 16)", 20, "warning"),
        ("tl.max_contiguous(at % n, 16)", 21, "error"),
        ("tl.max_contiguous(at % n, 16) * n", 21, "warning"),
        ("tl.max_contiguous(tl.multiple_of(at % n, 16), 16) * n", 21, "warning"),
        ("tl.multiple_of(at // 32 * n, 16) * 3", 21, "error"),
        ("tl.max_constancy(at // n, 8)", 8, None),
        ("tl.max_constancy(at // n, 8)", 6, "error"),
    ],
)
def test_a_false_hint_is_an_error_only_where_the_compiler_can_act_on_it(hinted, n, severity):
    source = f"""
        @triton.jit
        def kernel(x_ptr, out_ptr, n):
            at = tl.arange(0, 64)
            index = {hinted}  # {severity or "error"}: bad-hint
            tl.store(out_ptr + at, tl.load(x_ptr + index))

        kernel[(1,)](torch.ones(512, device="cuda"), torch.zeros(64, device="cuda"), {n})
    """
    expect_marked(marking(source, severity))


@pytest.mark.parametrize(
    ("column", "stride", "skipped", "severity"),
    [
        ("k * stride", 32, 0, "error"),
        ("k * stride", 21, 0, "warning"),
        ("k * stride", 32, 1, "warning"),
        ("k * stride * 4", 21, 0, "error"),
        ("tl.multiple_of(k * stride, 4)", 24, 0, "error"),
    ],
)
def test_the_compiler_acts_on_a_hint_only_if_the_rest_of_the_address_is_aligned(
    column, stride, skipped, severity
):
    source = f"""
        @triton.jit
        def kernel(x_ptr, out_ptr, n, stride):
            at, k = tl.arange(0, 64), tl.arange(0, 8)
            rows = tl.max_contiguous(tl.multiple_of(at % n, 64), 64)  # {severity}: bad-hint
            tile = tl.load(x_ptr + (rows[:, None] + ({column})[None, :]))
            tl.store(out_ptr + at, tl.sum(tile, 1))

        x = torch.ones(1024, device="cuda")[{skipped} :]
        kernel[(1,)](x, torch.zeros(64, device="cuda"), 21, {stride})
    """
    expect_marked(source)


@pytest.mark.parametrize(
    ("mask", "severity"),
    [
        ("(rows < 3) & (at < 34)", "warning"),
        ("(rows < 3) & (at < 32)", "error"),
        ("at < n", "error"),
    ],
)
def test_a_constant_bound_in_the_mask_keeps_accesses_narrower_than_a_false_hint(mask, severity):
    source = f"""
        @triton.jit
        def kernel(x_ptr, n):
            rows, at = tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
            tile = tl.multiple_of(x_ptr + rows * 34 + at, (1, 16))  # {severity}: bad-hint
            tl.store(tile, 1.0, mask={mask})

        kernel[(1,)](torch.zeros(256, device="cuda"), 34)
    """
    expect_marked(source)


@pytest.mark.parametrize(("offset", "false"), [(4, False), (2, True)])
def test_a_hint_on_a_pointer_counts_bytes_and_is_shown_at_its_own_line(offset, false):
    source = f"""
        @triton.jit
        def kernel(x_ptr, offset):
            start = x_ptr + offset
            start = tl.multiple_of(start, 16)  # error: bad-hint
            tl.store(start + tl.arange(0, 8), 1.0)

        kernel[(1,)](torch.ones(16, device="cuda"), {offset})
    """
    expect_marked(marking(source, false))


@pytest.mark.parametrize(("n", "false"), [(3, False), (-3, True)])
def test_an_assumption_is_checked(n, false):
    source = f"""
        @triton.jit
        def kernel(x_ptr, n):
            tl.assume(n > 0)  # error: bad-hint
            tl.store(x_ptr, n)

        kernel[(1,)](torch.ones(1, device="cuda"), {n})
    """
    expect_marked(marking(source, false))


@pytest.mark.parametrize(("last", "false"), [(3, False), (4, True)])
def test_a_failed_assertion_stands_for_the_access_it_guards(last, false):
    source = f"""
        @triton.jit
        def kernel(ids_ptr, x_ptr):
            ids = tl.load(ids_ptr + tl.arange(0, 2))
            tl.device_assert(ids < 4, "id is too large")  # error: assertion
            tl.store(x_ptr + ids, 1.0)

        kernel[(1,)](torch.tensor([0, {last}], device="cuda"), torch.ones(4, device="cuda"))
    """
    for finding in expect_marked(marking(source, false)):
        assert (finding.message, finding.lane) == ("assertion failed: id is too large", (1,))
