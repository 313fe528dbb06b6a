"""Each kernel is correct unless its FAULT says otherwise, and then gets one finding at its line."""

import pytest
import torch
from gluon.kit import (
    LINE,
    PLAIN,
    ROWS,
    SWIZZLED,
    assert_finds,
    barrier,
    checked,
    copy,
    described,
    integers,
    needs_3_9,
    offsets,
    text_at,
    tma_load,
    tma_store,
)
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

from tilewright.compat.versions import triton_release


def run(kernel, fault, target="sm_90", **options):
    def launch():
        x, out = integers(256, 64), integers(256, 64)
        kernel[(1,)](x, out, described(x, 64, 64), described(out, 64, 64), fault, **options)

    return checked(launch, target)


@gluon.jit
def copies(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    halves: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    stages = gl.allocate_shared_memory(gl.float16, [2, 64, 64], SWIZZLED)
    copy(stages.index(0), x_ptr + offsets(64, 64, halves))
    async_copy.commit_group()
    copy(stages.index(1), x_ptr + offsets(64, 64, halves))
    if FAULT != "uncommitted":
        async_copy.commit_group()
    if FAULT == "overwritten":
        stages.index(0).store(gl.zeros([64, 64], gl.float16, ROWS))  # overwrite
    async_copy.wait_group(1 if FAULT == "loose" else 0)
    total = stages.index(0).load(ROWS)
    total += stages.index(1).load(ROWS)  # load
    gl.store(out_ptr + offsets(64, 64), total)


@gluon.jit
def tiles(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED)
    ready = barrier()
    for step in range(4):
        if FAULT != "no store wait":
            tma.store_wait(0)
        mbarrier.expect(ready, 8192)
        tma_load(x, [step * 64, 0], ready, tile)
        mbarrier.wait(ready, step % 2, pred=FAULT != "late")
        tma_store(out, [step * 64, 0], tile)  # store
        mbarrier.wait(ready, step % 2)
    if FAULT != "no last wait":
        tma.store_wait(0)


@gluon.jit
def few_bytes(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    pair = gl.allocate_shared_memory(gl.float16, [2, 64, 64], SWIZZLED)
    ready = barrier()
    mbarrier.expect(ready, 8192 if FAULT != "" else 16384)
    tma_load(x, [0, 0], ready, pair.index(0))
    tma_load(x, [64, 0], ready, pair.index(1))
    mbarrier.wait(ready, 0)
    gl.store(out_ptr + offsets(64, 64), pair.index(1).load(ROWS))  # load


@gluon.jit
def products(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    """Two accumulators take turns, so one is read while the same line's next is in flight."""
    mma: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    a = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED, gl.load(x_ptr + offsets(64, 64)))
    fence_async_shared()
    total = gl.zeros([64, 64], gl.float32, mma)
    earlier = hopper.warpgroup_mma_init(total)
    for _ in range(3):
        latest = hopper.warpgroup_mma(a, a, gl.zeros([64, 64], gl.float32, mma), is_async=True)
        ended = hopper.warpgroup_mma_wait(2 if FAULT != "" else 1, deps=[earlier])
        total += ended  # use
        earlier = latest
    total += hopper.warpgroup_mma_wait(0, deps=[earlier])
    gl.store(out_ptr + offsets(64, 64, mma), total.to(gl.float16))


@gluon.jit
def dead_buffer(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    values = gl.load(x_ptr + offsets(64, 64))
    first = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED, values)
    fence_async_shared()
    tma_store(out, [0, 0], first)
    if FAULT == "":
        tma.store_wait(0)
    second = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED, -values)  # reuse
    fence_async_shared()
    tma_store(out, [64, 0], second)
    tma.store_wait(0)


@gluon.jit
def produce(x_ptr, ring, filled, taken, EARLY: gl.constexpr):
    for step in range(4):
        mbarrier.wait(taken, step % 2 ^ 1)
        if EARLY:
            mbarrier.arrive(filled, count=1)
        ring.store(gl.load(x_ptr + step * 128 + gl.arange(0, 128, LINE)))
        if not EARLY:
            mbarrier.arrive(filled, count=1)


@gluon.jit
def consume(out_ptr, ring, filled, taken, EARLY: gl.constexpr):
    for step in range(4):
        mbarrier.wait(filled, step % 2)
        if EARLY:
            mbarrier.arrive(taken, count=1)
        gl.store(out_ptr + step * 128 + gl.arange(0, 128, LINE), ring.load(LINE))  # load
        if not EARLY:
            mbarrier.arrive(taken, count=1)


@gluon.jit
def handoff(x_ptr, out_ptr, x, out, FAULT: gl.constexpr, SWAPPED: gl.constexpr = False):
    ring = gl.allocate_shared_memory(gl.float16, [128], PLAIN)
    filled, taken = barrier(), barrier()
    EARLY_FILL: gl.constexpr = FAULT == "early fill"
    EARLY_RELEASE: gl.constexpr = FAULT == "early release"
    if SWAPPED:
        gl.warp_specialize(
            [
                (consume, (out_ptr, ring, filled, taken, EARLY_RELEASE)),
                (produce, (x_ptr, ring, filled, taken, EARLY_FILL)),
            ],
            [4],
            [80],
        )
    else:
        gl.warp_specialize(
            [
                (produce, (x_ptr, ring, filled, taken, EARLY_FILL)),
                (consume, (out_ptr, ring, filled, taken, EARLY_RELEASE)),
            ],
            [4],
            [80],
        )


@gluon.jit
def three_rounds(x_ptr, slots, filled):
    values = gl.load(x_ptr + gl.arange(0, 128, LINE))
    for step in gl.static_range(3):
        slots.index(step).store(values)
        mbarrier.arrive(filled, count=1)


@gluon.jit
def one_round(out_ptr, slots, filled, SLOT: gl.constexpr):
    mbarrier.wait(filled, 0)
    gl.store(out_ptr + gl.arange(0, 128, LINE), slots.index(SLOT).load(LINE))  # load


@gluon.jit
def lucky_phase(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    """Here the wait comes after the third phase. On a GPU it may return after the first."""
    slots = gl.allocate_shared_memory(gl.float16, [3, 128], PLAIN)
    filled = barrier()
    gl.warp_specialize(
        [
            (three_rounds, (x_ptr, slots, filled)),
            (one_round, (out_ptr, slots, filled, 2 if FAULT != "" else 0)),
        ],
        [4],
        [80],
    )


@gluon.jit
def tensor_core(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    values = gl.load(x_ptr + offsets(128, 64))
    a = gl.allocate_shared_memory(gl.float16, [128, 64], SWIZZLED, values)
    fence_async_shared()
    layout: gl.constexpr = blackwell.TensorMemoryLayout([128, 128], col_stride=1)
    sums = blackwell.allocate_tensor_memory(gl.float32, [128, 128], layout)
    done = barrier()
    blackwell.tcgen05_mma(a, a.permute((1, 0)), sums, use_acc=False, mbarriers=[done])
    if FAULT != "":
        blackwell.tcgen05_mma(a, a.permute((1, 0)), sums)
    mbarrier.wait(done, 0, deps=[a])
    rows: gl.constexpr = gl.BlockedLayout([1, 128], [32, 1], [4, 1], [0, 1])
    gl.store(out_ptr + offsets(128, 128, rows), sums.load(rows).to(gl.float16))  # load


@pytest.mark.parametrize(
    "kernel", [copies, tiles, few_bytes, products, dead_buffer, handoff, lucky_phase]
)
def test_a_kernel_that_waits_is_clean(kernel):
    assert run(kernel, "").findings == []


@pytest.mark.parametrize(
    ("kernel", "fault", "line", "words"),
    [
        (copies, "loose", "load", ["`stages.index(1)`", "leaves 1 group", "`wait_group(0)`"]),
        (copies, "uncommitted", "load", ["`commit_group()`"]),
        (copies, "overwritten", "overwrite", ["writes `stages.index(0)`", "`wait_group(1)`"]),
        (tiles, "late", "store", ["a TMA load may still be writing", "`phase=0`"]),
        (tiles, "no store wait", "store", ["a TMA load overwrites", "`tma.store_wait(0)`"]),
        (few_bytes, "few", "load", ["`pair.index(1)`", "phase 1"]),
        (products, "loose", "use", ["result of a wgmma", "`warpgroup_mma_wait(1)`"]),
        (dead_buffer, "no wait", "reuse", ["reuses the memory of `first`"]),
        (lucky_phase, "third", "load", ["`slots.index(2)`", "partition 1"]),
    ],
)
def test_a_missing_wait_names_the_buffer_and_the_cure(kernel, fault, line, words):
    assert assert_finds(run(kernel, fault), "missing-wait", line, *words).related


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("fault", ["early fill", "early release"])
def test_the_finding_is_the_same_whichever_partition_runs_first(fault, swapped):
    found = assert_finds(run(handoff, fault, SWAPPED=swapped), "missing-wait", "load", "`ring`")
    assert text_at(found.related[0].frame).startswith("ring.store")


def test_a_store_that_outlasts_the_program_is_a_warning():
    report = run(tiles, "no last wait")
    assert_finds(report, "missing-wait", "store", "may end", severity="warning")


@gluon.jit
def look_ahead(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    """The last round skips its wait, but still moves the tile on to a second buffer."""
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED)
    kept = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED)
    ready = barrier()
    for step in range(3):
        fence_async_shared()
        mbarrier.expect(ready, 8192)
        tma_load(x, [step * 64, 0], ready, tile)
        mbarrier.wait(ready, step % 2, pred=step < 2)
        kept.store(tile.load(ROWS))  # load
        if step < (3 if FAULT == "used" else 2):
            gl.store(out_ptr + step * 4096 + offsets(64, 64), kept.load(ROWS))
    mbarrier.wait(ready, 0)


@pytest.mark.parametrize(("fault", "severity"), [("used", "error"), ("unused", "warning")])
def test_a_read_that_comes_too_soon_is_an_error_only_if_its_value_is_used(fault, severity):
    assert_finds(run(look_ahead, fault), "missing-wait", "load", "`tile`", severity=severity)


def test_a_commit_covers_only_the_mmas_before_it():
    assert run(tensor_core, "", "sm_100").findings == []
    assert_finds(run(tensor_core, "late", "sm_100"), "missing-wait", "load", "tcgen05_commit")


@gluon.jit
def unfenced(x_ptr, out_ptr, x, out, FAULT: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED)
    tile.store(gl.load(x_ptr + offsets(64, 64)))
    tma_store(out, [0, 0], tile)  # store
    tma.store_wait(0)


def test_a_fence_is_missing_only_if_this_compiler_adds_none():
    report = run(unfenced, "")
    if triton_release() >= (3, 8):
        assert report.findings == []
    elif triton_release() == (3, 6):
        assert_finds(report, "missing-wait", "store", "`fence_async_shared()`")


@gluon.jit
def fill_both(x, tile, filled, taken):
    for step in range(2):
        mbarrier.wait(taken, step ^ 1)
        mbarrier.expect(filled, 8192)
        tma_load(x, [0, 0], filled, tile, multicast=True)  # fill


@gluon.jit
def read_own(out_ptr, tile, filled, taken, both_done, SHARES: gl.constexpr):
    both: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], cga_layout=[[0, 0]])
    for step in range(2):
        mbarrier.wait(filled, step)
        gl.store(out_ptr + step * 4096 + offsets(64, 64, both), tile.load(both))
        fence_async_shared()
        if SHARES:
            mbarrier.arrive(both_done, count=1)
            mbarrier.wait(both_done, step)
        mbarrier.arrive(taken, count=1, from_cta=0)


@gluon.jit
def multicast(x, out_ptr, SHARES: gl.constexpr):
    """The first CTA's load fills the tile of both, so it has to hear that both are done with it."""
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], x.layout)
    filled = mbarrier.allocate_mbarrier()
    taken = mbarrier.allocate_mbarrier()
    both_done = mbarrier.allocate_mbarrier(two_ctas=True)
    mbarrier.init(both_done, count=1)
    mbarrier.init(filled, count=1)
    mbarrier.init(taken, count=1)
    gl.warp_specialize(
        [
            (read_own, (out_ptr, tile, filled, taken, both_done, SHARES)),
            (fill_both, (x, tile, filled, taken)),
        ],
        [1],
        [24],
    )


@needs_3_9
def test_each_cta_of_a_cluster_knows_only_what_it_has_waited_for():
    def launch(shares):
        x, out = integers(64, 64), integers(128, 64)
        layout = gl.NVMMASharedLayout(128, 16, rank=2, cga_layout=[[0, 0]])
        multicast[(1,)](described(x, 64, 64, layout=layout), out, shares, num_ctas=2)
        assert torch.equal(out[:64], x)

    assert checked(lambda: launch(True), "sm_100").findings == []
    assert_finds(checked(lambda: launch(False), "sm_100"), "missing-wait", "fill", "CTA 1")
