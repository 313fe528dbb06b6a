"""Faults that count once a value matters: overflow, never-written memory, zero divisors, NaNs."""

import pytest
from execute.scripts import expect_marked, marking


@pytest.mark.parametrize(
    ("index", "overflows"),
    [
        ("at * big", True),  # Wraps to 0, which is in bounds.
        ("at.to(tl.int64) * big // big", False),
        ("(at * big).to(tl.int64) + at", True),
        ("(at.to(tl.int64) * big * 4).to(tl.int32)", True),
        ("tl.cumsum(at * 0 + big, 0) // big", True),
        ("tl.cumsum(at * 0 + big - 1, 0) // big", False),
        ("tl.sum(at * 0 + big) // big + at", True),
        ("(at * big + at) & 7", False),
        ("(at * big) % 8", False),
        ("tl.where(at < 1, at * big, 0)", False),
        ("(at * big).to(tl.float32).to(tl.int32)", False),
        ("(at.to(tl.uint32) * (big // 2).to(tl.uint32)) // big.to(tl.uint32)", False),
    ],
)
def test_a_wrap_counts_only_if_it_reaches_an_address(index, overflows):
    source = f"""
        @triton.jit
        def kernel(x_ptr, out_ptr, big):
            at = tl.arange(0, 2) * 4
            index = {index}  # error: index-overflow
            tl.store(out_ptr + at, tl.load(x_ptr + index))

        kernel[(1,)](torch.ones(8, device="cuda"), torch.zeros(8, device="cuda"), 2**30)
    """
    expect_marked(marking(source, overflows))


@pytest.mark.parametrize(
    ("other", "overflows"),
    [("record >> 32", False), ("record & -(2**32)", False), ("record >> 4", True)],
)
def test_the_low_field_of_a_packed_record_has_not_overflowed(other, overflows):
    source = f"""
        @triton.jit
        def kernel(records_ptr, out_ptr):
            record = tl.load(records_ptr + tl.arange(0, 2))
            index = record.to(tl.int32)  # error: index-overflow
            tl.store(out_ptr + index, {other})

        kernel[(1,)](torch.arange(2, device="cuda") + (7 << 32), torch.zeros(2, device="cuda"))
    """
    expect_marked(marking(source, overflows))


@pytest.mark.parametrize(("rows", "overflows"), [(2, False), (3, True)])
def test_a_wrap_in_an_element_that_is_masked_off_is_harmless(rows, overflows):
    source = f"""
        @triton.jit
        def kernel(x_ptr, rows, stride):
            row = tl.arange(0, 4)[:, None]
            start = row * stride  # error: index-overflow
            tl.store(x_ptr + start + tl.arange(0, 16), 1, row < rows)

        kernel[(1,)](torch.empty(3, 2**30, dtype=torch.int8, device="cuda"), {rows}, 2**30)
    """
    expect_marked(marking(source, overflows))


def test_a_wrap_is_followed_round_a_loop_and_into_a_mask():
    (finding,) = expect_marked("""
        @triton.jit
        def kernel(x_ptr, step, n):
            seen = tl.arange(0, 4)
            for _ in range(n):
                tl.store(x_ptr + tl.arange(0, 4), 1.0, seen < 10)
                seen += step  # error: index-overflow

        kernel[(1,)](torch.zeros(4, device="cuda"), 2**30, 3)
    """)
    assert finding.message == "this addition overflows int32, and the result reaches a mask"


@pytest.mark.parametrize(
    ("use", "matters"),
    [
        ("tl.store(out_ptr + at, x + 1, at < 10)", False),
        ("tl.store(out_ptr + at, x + 1, at < 11)", True),
        ("tl.store(out_ptr + at, tl.where((at < 10) & (x > 0), x, 0))", False),
        ("tl.store(out_ptr + at, tl.cumsum(x, 0), at < 10)", False),
        ("tl.store(out_ptr + at, tl.cumsum(x, 0, reverse=True), at < 10)", True),
        ("tl.store(out_ptr + at, tl.sum(tl.dot(square, ones), 1), at < 10)", False),
        ("tl.store(out_ptr + at, tl.sum(tl.dot(ones, square), 1), at < 10)", True),
        ("tl.store(out_ptr + at, tl.gather(x, at // 2, 0) + 1)", False),
        ("tl.store(out_ptr + (x > 0), 1.0)", True),
        ("if tl.max(x) > 0: tl.store(out_ptr, 1.0)", True),
    ],
)
@pytest.mark.parametrize(("mask", "severity"), [("None", "error"), ("at < 10", "warning")])
def test_an_undefined_element_counts_only_if_it_reaches_a_store_an_address_or_a_branch(
    use, matters, mask, severity
):
    source = f"""
        @triton.jit
        def kernel(x_ptr, out_ptr):
            at = tl.arange(0, 16)
            x = tl.load(x_ptr + at, {mask})  # {severity}: uninitialized
            ones = tl.full((16, 16), 1, tl.float32)
            square = x[:, None] * ones
            {use}

        x = torch.empty(16, device="cuda")
        x[:10] = 1
        kernel[(1,)](x, torch.zeros(16, device="cuda"))
    """
    expect_marked(marking(source, matters))


@pytest.mark.parametrize(("count", "matters"), [(5, False), (6, True)])
def test_a_plain_copy_passes_on_what_was_never_written(count, matters):
    source = f"""
        @triton.jit
        def copy(x_ptr, y_ptr):
            tl.store(y_ptr + tl.arange(0, 8), tl.load(x_ptr + tl.arange(0, 8)))

        @triton.jit
        def total(y_ptr, count):
            y = tl.load(y_ptr + tl.arange(0, 8), tl.arange(0, 8) < count, 0)  # error: uninitialized
            tl.store(y_ptr, tl.sum(y))

        x, y = torch.empty(8, device="cuda"), torch.zeros(8, device="cuda", dtype=torch.float16)
        x[:5] = 1
        copy[(1,)](x, y)
        total[(1,)](y, {count})
    """
    expect_marked(marking(source, matters))


@pytest.mark.parametrize(("atomic", "matters"), [("add", True), ("xchg", False)])
def test_an_atomic_update_reads_its_target(atomic, matters):
    source = f"""
        @triton.jit
        def kernel(total_ptr):
            tl.atomic_{atomic}(total_ptr, 1)  # error: uninitialized

        kernel[(2,)](torch.empty(1, device="cuda", dtype=torch.int32))
    """
    expect_marked(marking(source, matters))


@pytest.mark.parametrize(("first", "matters"), [(0, True), (1, False)])
def test_a_tensors_zero_divisor_counts_only_in_an_element_that_matters(first, matters):
    source = f"""
        @triton.jit
        def kernel(out_ptr, first):
            at = tl.arange(0, 8)
            rest = -2147483648 % (at - 1) * 0 + 100 // at  # error: division-by-zero
            tl.store(out_ptr + at, rest, (at >= first) & (at != 1))

        kernel[(1,)](torch.zeros(8, device="cuda"), {first})
    """
    expect_marked(marking(source, matters))


@pytest.mark.parametrize(
    ("value", "mask", "severity"),
    [
        ("tile", "True", "error"),
        ("tile", "more", None),
        ("tl.where(left == 0, 0, tile)", "True", "error"),  # The compiler drops this test.
        ("tl.load(x_ptr + tile + 1, more, other=0)", "True", None),
        ("tl.load(x_ptr + tile + 1)", "True", "error"),
        ("tl.load(x_ptr + tile + 1)", "more", "warning"),
        ("tl.load(x_ptr + tile + 99)", "more", "error"),
        ("tl.sum(x.load([tile * 4]))", "True", "error"),
        ("tl.sum(x.load([tile * 4]))", "more", None),
    ],
)
def test_a_scalars_zero_divisor_counts_only_if_it_can_do_harm(value, mask, severity):
    source = f"""
        @triton.jit
        def kernel(x_ptr, x, out_ptr, left, more):
            tile = 5 % left  # {severity}: division-by-zero
            tl.store(out_ptr, {value}, {mask})

        from triton.tools.tensor_descriptor import TensorDescriptor
        x, out = torch.zeros(16, device="cuda"), torch.zeros(1, device="cuda")
        kernel[(1,)](x, TensorDescriptor.from_tensor(x, [4]), out, 0, False)
    """
    expect_marked(source)


@pytest.mark.parametrize(
    ("made", "use", "matters"),
    [
        ("tl.log(x)", "y * 2", True),
        ("tl.log(x)", "tl.exp(y)", False),
        ("tl.log(x)", "tl.where(x > 0, y, 0)", False),
        ("(x * 1e5).to(tl.float16)", "tl.sum(y)", True),
        ("tl.sum(x * 1e37)", "y + 1", True),
        ("tl.where(x > 0, x, float('-inf'))", "y + 1", False),
        ("x * float('inf')", "y + 1", True),
    ],
)
def test_nan_blames_the_first_line_whose_nan_or_infinity_is_stored(made, use, matters):
    source = f"""
        @triton.jit
        def kernel(x_ptr):
            x = tl.load(x_ptr + tl.arange(0, 16))
            y = {made}  # error: nan
            tl.store(x_ptr + tl.arange(0, 16), {use})

        kernel[(1,)](torch.arange(16.0, device="cuda"))
    """
    expect_marked(marking(source, matters), nan=True)
    expect_marked(marking(source, False))
