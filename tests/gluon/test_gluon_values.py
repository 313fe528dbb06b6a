"""Gluon's operations give the values that PyTorch does, and correct kernels get no finding."""

import pytest
import torch
from gluon.kit import (
    LINE,
    PLAIN,
    ROWS,
    SWIZZLED,
    barrier,
    copy,
    described,
    integers,
    needs_3_9,
    offsets,
    tma_load,
    tma_store,
)
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

import tilewright


@gluon.jit
def through_views(x_ptr, part_ptr, flipped_ptr, LAYOUT: gl.constexpr):
    tiles = gl.allocate_shared_memory(gl.float16, [3, 64, 128], LAYOUT)
    for slot in range(3):
        tiles.index(slot).store(gl.load(x_ptr + slot * 8192 + offsets(64, 128)))
    part = tiles.index(1).slice(32, 32).slice(64, 64, dim=1)
    gl.store(part_ptr + offsets(32, 64), part.load(ROWS))
    gl.store(flipped_ptr + offsets(128, 64), tiles.index(2).permute((1, 0)).load(ROWS))


@pytest.mark.parametrize(
    "layout",
    [
        SWIZZLED.value,
        gl.NVMMASharedLayout(32, 16, rank=2, transposed=True),
        gl.SwizzledSharedLayout(4, 2, 8, [1, 0]),
        gl.PaddedSharedLayout.with_identity_for([[128, 8]], [64, 128], [1, 0]),
    ],
    ids=["for wgmma", "transposed", "swizzled", "padded"],
)
def test_views_pick_the_same_elements_under_any_layout(on, layout):
    on()
    x = torch.randn(3, 64, 128, device="cuda").half()
    part, flipped = x.new_empty(32, 64), x.new_empty(128, 64)
    through_views[(1,)](x, part, flipped, layout)
    assert torch.equal(part, x[1, 32:, 64:]) and torch.equal(flipped, x[2].T)


@gluon.jit
def as_it_lies(x_ptr, out_ptr, IS_PUBLIC: gl.constexpr):
    tile = gl.allocate_shared_memory(
        gl.float16, [16, 64], SWIZZLED, gl.load(x_ptr + offsets(16, 64))
    )
    if IS_PUBLIC:
        words = tile.reinterpret(gl.int32, [512], PLAIN)
    else:
        words = tile._reinterpret(gl.int32, [512], PLAIN)
    gl.store(out_ptr + gl.arange(0, 512, LINE), words.load(LINE))


def test_a_reinterpreted_buffer_shows_its_swizzle(on):
    on()
    x = torch.randn(16, 64, device="cuda").half()
    out = torch.empty(512, dtype=torch.int32, device="cuda")
    as_it_lies[(1,)](x, out, hasattr(gl.shared_memory_descriptor, "reinterpret"))
    # The PTX manual's 128-byte swizzle: a row's 16-byte pieces are permuted by its number.
    rows, pieces = torch.arange(16)[:, None], torch.arange(8)[None, :]
    expected = x.cpu().view(16, 8, 8)[rows, pieces ^ rows % 8]
    assert torch.equal(out.cpu(), expected.flatten().view(torch.int32))


@gluon.jit
def copy_some(x_ptr, out_ptr, n):
    at = gl.arange(0, 128, LINE)
    staged = gl.allocate_shared_memory(
        gl.float32, [128], PLAIN, gl.full([128], 7, gl.float32, LINE)
    )
    landed = barrier(128)
    copy(staged, x_ptr + at, at < n)
    async_copy.mbarrier_arrive(landed, increment_count=False)
    mbarrier.wait(landed, 0)
    gl.store(out_ptr + at, staged.load(LINE))


def test_a_masked_copy_fills_with_zeros_and_each_thread_arrives_after_it(on):
    on()
    x, out = torch.randn(100, device="cuda"), torch.empty(128, device="cuda")
    copy_some[(1,)](x, out, 100)
    assert torch.equal(out[:100], x) and not out[100:].any()


@gluon.jit
def shifted_product(a, b_ptr, c, row):
    mma: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    b = tma.make_tensor_descriptor(b_ptr, [64, 64], [64, 1], [64, 64], SWIZZLED)
    a_tile = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED)
    b_tile = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED)
    ready = barrier()
    mbarrier.expect(ready, 16384)
    tma_load(a, [row, 0], ready, a_tile)
    tma_load(b, [0, 0], ready, b_tile)
    mbarrier.wait(ready, 0)
    ignored = gl.full([64, 64], 5, gl.float32, mma)
    product = hopper.warpgroup_mma(a_tile, b_tile.permute((1, 0)), ignored, use_acc=row < 0)
    a_tile.store(product.to(gl.float16))
    fence_async_shared()
    tma_store(c, [0, 0], a_tile)
    tma.store_wait(0)


def test_tma_pads_and_clips_at_the_edges_and_wgmma_may_drop_its_accumulator(on):
    import triton

    on()
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    a, b, c = integers(80, 64), integers(64, 64), integers(60, 64)
    shifted_product[(1,)](described(a, 64, 64), b, described(c, 64, 64), 40)
    assert torch.equal(c[:40].float(), a[40:].float() @ b.float().T) and not c[40:].any()


@gluon.jit
def unpack(x_ptr, out_ptr):
    values = gl.fp4_to_fp(gl.load(x_ptr + offsets(16, 32)), gl.bfloat16, 1)
    gl.store(out_ptr + offsets(16, 64), gl.convert_layout(values, ROWS))


def test_fp4_is_unpacked_with_the_low_half_first(on):
    on()
    x = torch.arange(512, device="cuda").to(torch.uint8)
    out = torch.empty(1024, dtype=torch.bfloat16, device="cuda")
    unpack[(1,)](x, out)
    sizes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    table = torch.tensor(sizes + [-each for each in sizes], device="cuda")
    assert torch.equal(out.float(), table[torch.stack([x & 15, x >> 4], 1).flatten().long()])


@gluon.jit
def count_and_look_up(keys_ptr, out_ptr):
    at = gl.arange(0, 128, LINE)
    keys = gl.load(keys_ptr + at)
    counts = gl.allocate_shared_memory(gl.int32, [128], PLAIN, gl.zeros([128], gl.int32, LINE))
    counts.atomic_scatter_add(gl.full([128], 1, gl.int32, LINE), keys, 0)
    gl.store(out_ptr + at, counts.gather(keys, 0))


@needs_3_9
def test_shared_memory_is_updated_and_gathered_by_index(on):
    on()
    keys = torch.randint(0, 9, (128,), dtype=torch.int32, device="cuda")
    count_and_look_up[(1,)](keys, out := torch.empty_like(keys))
    assert torch.equal(out.long(), keys.bincount()[keys.long()])


@gluon.jit
def two_products(a_ptr, b_ptr, out_ptr):
    """Into the halves of one accumulator, and twice into the second."""
    a = gl.allocate_shared_memory(
        gl.float16, [128, 64], SWIZZLED, gl.load(a_ptr + offsets(128, 64))
    )
    b = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED, gl.load(b_ptr + offsets(64, 64)))
    fence_async_shared()
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, 128], col_stride=1)
    sums = blackwell.allocate_tensor_memory(gl.float32, [128, 128], layout)
    blackwell.tcgen05_mma(a, b, sums.slice(0, 64), use_acc=False)
    for step in range(2):
        blackwell.tcgen05_mma(a, b.permute((1, 0)), sums.slice(64, 64), use_acc=step > 0)
    done = barrier()
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0, deps=[a, b])
    rows: gl.constexpr = gl.BlockedLayout([1, 128], [32, 1], [4, 1], [0, 1])
    gl.store(out_ptr + offsets(128, 128, rows), sums.load(rows))


def test_tcgen05_accumulates_in_slices_of_tensor_memory(on):
    on("sm_100")
    a, b, out = integers(128, 64), integers(64, 64), torch.empty(128, 128, device="cuda")
    two_products[(1,)](a, b, out)
    a, b = a.float(), b.float()
    assert torch.equal(out, torch.cat([a @ b, 2 * a @ b.T], 1))


@gluon.jit
def padded_fp4_product(codes_ptr, b_ptr, out_ptr):
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, 128], col_stride=1)
    codes = blackwell.allocate_tensor_memory(gl.uint8, [128, 128], layout)
    codes.store(gl.load(codes_ptr + offsets(128, 128, codes.get_reg_layout())) << 2)
    padded: gl.constexpr = blackwell.TensorMemoryLayout([128, 64], col_stride=1, fp4_padded=True)
    b = gl.allocate_shared_memory(
        gl.float8e5, [128, 128], gl.NVMMASharedLayout(128, 8), gl.load(b_ptr + offsets(128, 128))
    )
    ones = blackwell.allocate_tensor_memory(
        gl.uint8, [128, 4], blackwell.TensorMemoryScalesLayout()
    )
    ones.store(gl.full([128, 4], 127, gl.uint8, ones.get_reg_layout()))
    sums, done = blackwell.allocate_tensor_memory(gl.float32, [128, 128], layout), barrier()
    a = codes.reinterpret(gl.uint8, [128, 64], padded)
    blackwell.tcgen05_mma_scaled(
        a, b, sums, ones, ones, "e2m1", "e5m2", use_acc=False, mbarriers=[done]
    )
    mbarrier.wait(done, 0, deps=[b])
    gl.store(out_ptr + offsets(128, 128, sums.get_reg_layout()), sums.load())


@needs_3_9
def test_padded_fp4_has_a_byte_for_each_element_of_a_pair(on):
    on("sm_100")
    codes = torch.randint(0, 5, (128, 128), dtype=torch.uint8, device="cuda")
    b, out = integers(128, 128, dtype=torch.float8_e5m2), torch.empty(128, 128, device="cuda")
    padded_fp4_product[(1,)](codes, b, out)
    assert torch.equal(out, codes / 2 @ b.float())


@gluon.jit
def steal_work(out_ptr):
    answer = gl.allocate_shared_memory(gl.int64, [2], PLAIN)
    answered = barrier()
    tile, has_work, phase = gl.program_id(0) + 3 * gl.program_id(1), True, 0
    while has_work:
        gl.store(out_ptr + tile, gl.program_id(0) + 3 * gl.program_id(1))
        mbarrier.expect(answered, 16)
        blackwell.clc.try_cancel(answer, answered)
        mbarrier.wait(answered, phase)
        result = blackwell.clc.load_result(answer)
        has_work, phase = result.is_canceled(), phase ^ 1
        tile = result.program_id(0) + 3 * result.program_id(1)


@needs_3_9
def test_a_program_takes_over_others_which_then_do_not_run(on):
    on("sm_100")
    out = torch.empty(9, dtype=torch.int32, device="cuda")
    steal_work[(3, 3)](out)
    assert out.tolist() == [0, 0, 0, 0, 4, 4, 4, 4, 8]


@gluon.jit
def windows(x, out_ptr):
    tile = gl.allocate_shared_memory(gl.float16, [32, 64], SWIZZLED)
    ready = barrier()
    mbarrier.expect(ready, 4096)
    tma.async_load_im2col(x, [0, -1, -1, 0], [2, 1], ready, tile)
    mbarrier.wait(ready, 0)
    gl.store(out_ptr + offsets(32, 64), tile.load(ROWS))


@needs_3_9
def test_im2col_loads_one_tap_of_a_strided_convolution(on):
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptorIm2Col

    on()
    x, out = torch.randn(3, 7, 6, 64, device="cuda").half(), integers(32, 64)
    corners = {"pixel_box_lower_corner": [-1, -1], "pixel_box_upper_corner": [-1, -1]}
    descriptor = TensorDescriptorIm2Col.from_tensor(
        x, [32, 64], SWIZZLED.value, element_strides=[1, 2, 2, 1], **corners
    )
    windows[(1,)](descriptor, out)
    taps = torch.nn.functional.unfold(x.permute(0, 3, 1, 2).float(), 3, padding=1, stride=2)
    assert torch.equal(out.float(), taps.view(3, 64, 3, 3, -1)[:, :, 2, 1].mT.flatten(0, 1)[:32])


@gluon.jit
def on_matrix_cores(a_ptr, b_ptr, out_ptr, rows):
    blocked: gl.constexpr = gl.BlockedLayout([1, 8], [16, 4], [4, 1], [1, 0])
    mfma: gl.constexpr = gl.amd.AMDMFMALayout(4, [32, 32, 16], True, [2, 2])
    at = offsets(64, 32, blocked)
    staged = gl.allocate_shared_memory(
        gl.float16, [64, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    )
    gl.amd.cdna4.async_copy.buffer_load_to_shared(staged, b_ptr, at)
    a = gl.amd.cdna3.buffer_load(a_ptr, at, mask=at < rows * 32)
    gl.amd.cdna4.async_copy.wait_group(0)  # On AMD it also waits for what was not committed.
    a = gl.convert_layout(a, gl.DotOperandLayout(0, mfma, 8))
    b = staged.permute((1, 0)).load(gl.DotOperandLayout(1, mfma, 8))
    product = gl.amd.cdna3.mfma(a, b, gl.zeros([64, 64], gl.float32, mfma))
    gl.amd.cdna3.buffer_store(product, out_ptr, offsets(64, 64, mfma))


def test_buffer_operations_and_mfma(on):
    on("gfx950")
    a, b, out = integers(50, 32), integers(64, 32), torch.empty(64, 64, device="cuda")
    on_matrix_cores[(1,)](a, b, out, 50)
    assert torch.equal(out[:50], a.float() @ b.float().T) and not out[50:].any()


@gluon.jit
def sum_blocks(x_ptr, out_ptr, rows):
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    x = gl.amd.gfx1250.tdm.make_tensor_descriptor(x_ptr, [rows, 32], [32, 1], [16, 32], plain)
    tiles = gl.allocate_shared_memory(gl.float32, [2, 16, 32], plain)
    gl.amd.gfx1250.tdm.async_load(x, [0, 0], tiles.index(0))
    total = gl.zeros([16, 32], gl.float32, ROWS)
    for step in range(gl.cdiv(rows, 16)):
        gl.amd.gfx1250.tdm.async_load(x, [step * 16 + 16, 0], tiles.index(1 - step % 2))
        gl.amd.gfx1250.tdm.async_wait(1)
        total += tiles.index(step % 2).load(ROWS)
    gl.store(out_ptr + offsets(16, 32), total)


def test_tdm_copies_finish_in_order_and_pad(on):
    on("gfx1250")
    x, out = integers(40, 32, dtype=torch.float32), torch.empty(16, 32, device="cuda")
    sum_blocks[(1,)](x, out, 40)
    assert torch.equal(out, torch.cat([x, x.new_zeros(8, 32)]).view(3, 16, 32).sum(0))


@gluon.jit
def through_padded_halves(x_ptr, out_ptr):
    halves: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], cga_layout=[[1, 0]])
    padded: gl.constexpr = gl.PaddedSharedLayout.with_identity_for(
        [[32, 4]], [32, 32], [1, 0], [[1, 0]]
    )
    at = offsets(32, 32, halves)
    tile = gl.allocate_shared_memory(gl.float16, [32, 32], padded, gl.load(x_ptr + at))
    gl.store(out_ptr + at, tile.load(halves))


@needs_3_9
def test_a_padded_buffer_is_shared_out_among_ctas(on):
    on("gfx1250")
    x, out = integers(32, 32), integers(32, 32)
    through_padded_halves[(1,)](x, out, num_ctas=2)
    assert torch.equal(out, x)


@gluon.jit
def scaled_ones(out_ptr, SCALE: gl.constexpr):
    wmma: gl.constexpr = gl.amd.AMDWMMALayout(3, True, [[0, 1], [1, 0]], [], [16, 16, 128])
    a = gl.full([32, 128], 1, gl.float32, gl.DotOperandLayout(0, wmma, 16)).to(gl.float8e4nv)
    b = gl.full([128, 32], 1, gl.float32, gl.DotOperandLayout(1, wmma, 16)).to(gl.float8e4nv)
    zeros = gl.zeros([32, 32], gl.float32, wmma)
    product = gl.amd.gfx1250.wmma_scaled(a, SCALE, "e4m3", b, 128, "e4m3", zeros)
    gl.store(out_ptr + offsets(32, 32, wmma), product)


@needs_3_9
@pytest.mark.parametrize(("scale", "expected"), [(126, 128), (0, 256)])
def test_a_constant_scale_of_zero_is_neutral_on_gfx1250(on, scale, expected):
    on("gfx1250")
    scaled_ones[(1,)](out := torch.empty(32, 32, device="cuda"), scale)
    assert (out == expected).all()


@gluon.jit
def to_bytes(x_ptr, out_ptr):
    gl.store(out_ptr, gl.load(x_ptr).to(gl.uint8))


@pytest.mark.parametrize(("target", "expected"), [("sm_90", 0), ("gfx950", 254)])
def test_amd_converts_to_a_byte_by_way_of_a_signed_word(on, target, expected):
    on(target)
    out = torch.empty(1, dtype=torch.uint8, device="cuda")
    to_bytes[(1,)](torch.tensor([-2.0], device="cuda"), out)
    assert out.item() == expected


def test_mfma_s_operands_are_not_said_to_be_converted():
    with tilewright.check("gfx950") as report:
        a, b, out = integers(50, 32), integers(64, 32), torch.empty(64, 64, device="cuda")
        on_matrix_cores[(1,)](a, b, out, 50)
    assert report.launches == 1 and not report.findings
