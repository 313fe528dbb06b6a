"""Loads, stores, atomics, block pointers and descriptors move the right bytes."""

import itertools

import pytest
import torch
import triton
import triton.language as tl
from execute.scripts import check, define
from triton.tools.ragged_tma import create_ragged_descriptor, load_ragged, store_ragged
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright.compat.versions import triton_release


@triton.jit
def copy(x_ptr, y_ptr, M, N, xm, xn, ym, yn, B: tl.constexpr):
    m = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    n = tl.program_id(1) * B + tl.arange(0, B)[None, :]
    inside = (m < M) & (n < N)
    tl.store(y_ptr + m * ym + n * yn, tl.load(x_ptr + m * xm + n * xn, inside), inside)


VIEWS = {
    "contiguous": lambda x: x[:37, :50].contiguous(),
    "transposed": lambda x: x[:50, :37].contiguous().T,
    "sliced": lambda x: x[3:40, 5:55],
    "stepped": lambda x: x[:74:2, :150:3],
}


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float64])
@pytest.mark.parametrize(("source", "target"), list(itertools.pairwise([*VIEWS, "contiguous"])))
def test_a_copy_between_layouts_touches_only_the_view(device, dtype, source, target):
    x = VIEWS[source](torch.randint(1, 100, (80, 160), device="cuda").to(dtype))
    y = VIEWS[target](whole := torch.zeros(80, 160, device="cuda", dtype=dtype))
    copy[(3, 4)](x, y, *x.shape, *x.stride(), *y.stride(), B=16)
    assert torch.equal(x, y)
    assert whole.count_nonzero() in (0, x.numel())


@pytest.mark.parametrize(
    ("name", "dtype", "fold"),
    [
        *(
            ("add", dtype, torch.add)
            for dtype in ("float16", "bfloat16", "float32", "float64", "int64")
        ),
        *(("max", dtype, torch.maximum) for dtype in ("float32", "int32")),
        ("min", "int64", torch.minimum),
        ("and", "int32", torch.bitwise_and),
        ("or", "int32", torch.bitwise_or),
        ("xor", "int64", torch.bitwise_xor),
    ],
)
def test_atomics_from_many_programs_all_count(device, name, dtype, fold):
    kernel = define(f"""
        @triton.jit
        def kernel(x_ptr, total_ptr):
            at = tl.arange(0, 2048)
            tl.atomic_{name}(total_ptr + at, tl.load(x_ptr + tl.program_id(0) * 2048 + at), at != 5)
    """)["kernel"]
    x = torch.randint(-3, 4, (64, 2048)).to(getattr(torch, dtype))
    want = x[0].clone()
    total = want.cuda()
    kernel[(64,)](x.cuda(), total)
    for row in x:
        want = fold(want, row)
    want[5] = x[0, 5]
    assert torch.equal(total.cpu(), want)


@triton.jit
def take_tickets(counter_ptr, seen_ptr, cell_ptr, winners_ptr):
    tl.store(seen_ptr + tl.atomic_add(counter_ptr + tl.zeros((128,), tl.int32), 1), 1)
    if tl.atomic_cas(cell_ptr, 0, 7) == 0:
        tl.atomic_add(winners_ptr, 1)


def test_atomics_return_the_old_value_to_each_element(device):
    counter, cell, winners = (torch.zeros(1, dtype=torch.int32, device="cuda") for _ in range(3))
    seen = torch.zeros(640, dtype=torch.int32, device="cuda")
    take_tickets[(5,)](counter, seen, cell, winners)
    assert (counter.item(), seen.sum().item(), cell.item(), winners.item()) == (640, 640, 7, 1)


@pytest.mark.skipif(triton_release() >= (3, 9), reason="Triton 3.9 has no block pointers")
@pytest.mark.parametrize(("option", "padding"), [("", 0.0), ("nan", float("nan"))])
def test_a_block_pointer_advances_and_pads(device, option, padding):
    kernel = define("""
        @triton.jit
        def kernel(x_ptr, out_ptr, OPTION: tl.constexpr):
            source = tl.make_block_ptr(x_ptr, (10, 20), (20, 1), (0, 0), (16, 16), (1, 0))
            target = tl.make_block_ptr(out_ptr, (16, 32), (32, 1), (0, 0), (16, 16), (1, 0))
            for _ in range(2):
                tl.store(target, tl.load(source, boundary_check=(0, 1), padding_option=OPTION) + 1)
                source, target = tl.advance(source, (0, 16)), tl.advance(target, (0, 16))
    """)["kernel"]
    x, out = torch.randn(10, 20, device="cuda"), torch.empty(16, 32, device="cuda")
    kernel[(1,)](x, out, option or "zero")
    want = torch.nn.functional.pad(x, (0, 12, 0, 6), value=padding) + 1
    torch.testing.assert_close(out, want, rtol=0, atol=0, equal_nan=True)


@triton.jit
def shift_and_add(source, target):
    target.atomic_add([0, 0], source.load([-2, 8]))


def test_host_descriptors_pad_loads_and_clip_reductions(device):
    x, y = torch.randn(12, 16, device="cuda"), torch.ones(10, 12, device="cuda")
    shift_and_add[(1,)](*(TensorDescriptor.from_tensor(t, [16, 16]) for t in (x, y)))
    want = torch.ones_like(y)
    want[2:, :8] += x[:8, 8:]
    assert torch.equal(y, want)


def test_a_descriptor_gathers_and_scatters_rows():
    report = check(
        """
        @triton.jit
        def kernel(x_ptr, y_ptr):
            source = tl.make_tensor_descriptor(x_ptr, [20, 16], [16, 1], [1, 16])
            target = tl.make_tensor_descriptor(y_ptr, [8, 16], [16, 1], [1, 16])
            target.scatter(source.gather(tl.arange(0, 8) * 3, 0), 7 - tl.arange(0, 8), 0)

        triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))
        x, y = torch.randn(20, 16, device="cuda"), torch.ones(8, 16, device="cuda")
        kernel[(1,)](x, y)
        assert torch.equal(y[1:], x[::3].flip(0)) and not y[0].any()
        """,
        target="sm_100",
    )
    assert (report.launches, list(report.findings)) == (1, [])


def test_prints_come_once_and_in_program_order_though_the_launch_is_rerun(capsys):
    check("""
        @triton.jit
        def kernel(x_ptr):
            tl.device_print("at", tl.arange(0, 2) - tl.program_id(0))
            tl.device_print("100%s", tl.load(x_ptr + tl.program_id(0)))

        kernel[(2,)](torch.full((1,), 1.5, device="cuda"))
    """)
    assert capsys.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) at: 0",
        "pid (0, 0, 0) idx (1) at: 1",
        "pid (0, 0, 0) idx () 100%s: 1.500000",
        "pid (1, 0, 0) idx (0) at: -1",
        "pid (1, 0, 0) idx (1) at: 0",
        "pid (1, 0, 0) idx () 100%s: 0.000000",
    ]


@triton.jit
def copy_ragged(source, target, start, length):
    store_ragged(target, start, length, [0, 0], load_ragged(source, start, length, [0, 0]))


def test_ragged_descriptors_wrap_their_addresses_on_purpose(device):
    x, y = torch.randn(40, 32, device="cuda"), torch.zeros(40, 32, device="cuda")
    copy_ragged[(1,)](*(create_ragged_descriptor(t, [16, 32]) for t in (x, y)), 5, 11)
    assert torch.equal(y[5:16], x[5:16])
    assert y.count_nonzero() == 11 * 32
