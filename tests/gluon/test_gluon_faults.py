"""The other kinds of finding, in Gluon kernels."""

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
    described,
    integers,
    needs_3_9,
    offsets,
    text_at,
    tma_load,
)
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

import tilewright


def run(kernel, *arguments, grid=(1,), **settings):
    def launch():
        x = torch.arange(256, dtype=torch.int32, device="cuda")
        kernel[grid](x, torch.zeros_like(x), *arguments)

    return checked(launch, **settings)


@gluon.jit
def misuses(x_ptr, out_ptr, FAULT: gl.constexpr):
    flag = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    if FAULT != "no init":
        mbarrier.init(flag, count=2)
    if FAULT == "two inits":
        mbarrier.init(flag, count=2)  # again
    mbarrier.arrive(flag, count=3 if FAULT == "too many" else 2 - (FAULT == "too few"))  # arrive
    if FAULT == "invalidated":
        mbarrier.invalidate(flag)
    mbarrier.wait(flag, 0)  # wait


@pytest.mark.parametrize(
    ("fault", "kind", "line", "words"),
    [
        ("no init", "uninitialized", "arrive", "`flag` before its `init`"),
        ("invalidated", "uninitialized", "wait", "after it is invalidated"),
        ("too many", "hang", "arrive", "counts for 3, but phase 0 of `flag` has only 2"),
        ("too few", "hang", "wait", "has had 1 of its 2 arrivals"),
    ],
)
def test_a_misused_barrier_names_its_line(fault, kind, line, words):
    assert_finds(run(misuses, fault), kind, line, words)


def test_a_second_init_is_a_warning():
    assert run(misuses, "").findings == []
    assert_finds(run(misuses, "two inits"), "hang", "again", "still live", severity="warning")


@gluon.jit
def wait_then_signal(awaited, signalled, phase):
    mbarrier.wait(awaited, phase)  # wait
    mbarrier.arrive(signalled, count=1)


@gluon.jit
def set_one(out_ptr):
    gl.store(out_ptr + gl.program_id(0), 1)


@gluon.jit
def each_for_the_other(x_ptr, out_ptr, stuck):
    pair = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    first, second = pair.index(0), pair.index(1)
    mbarrier.init(first, count=1)
    mbarrier.init(second, count=1)
    phase = (gl.program_id(0) < stuck).to(gl.int32)
    gl.warp_specialize(
        [
            (wait_then_signal, (first, second, phase)),
            (wait_then_signal, (second, first, phase * 0)),
            (set_one, (out_ptr,)),
        ],
        [1, 1],
        [24, 24],
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_a_deadlock_says_what_each_partition_waits_for(threads):
    assert run(each_for_the_other, 64, grid=(64,), threads=threads).findings == []
    report = run(each_for_the_other, 37, grid=(64,), threads=threads)
    words = "phase 0 of `pair.index(0)`", "partition 1 waits here for phase 0 of `pair.index(1)`"
    found = assert_finds(report, "hang", "wait", *words, "partition 2 has ended")
    assert found.program == (37, 0, 0)


@gluon.jit
def use_slots(x_ptr, out_ptr, written, read, is_used):
    at = gl.arange(0, 128, LINE)
    slots = gl.allocate_shared_memory(gl.int32, [3, 128], PLAIN)
    slots.index(written).store(gl.load(x_ptr + at))
    chosen = slots.index(read)  # index
    if is_used:
        gl.store(out_ptr + at, chosen.load(LINE))  # load


def test_an_index_is_bounded_where_it_is_used():
    assert run(use_slots, 2, 2, True).findings == run(use_slots, 2, 3, False).findings == []
    assert_finds(run(use_slots, 2, 3, True), "out-of-bounds", "index", "3 is outside `slots`")
    assert_finds(run(use_slots, 2, -2, True), "out-of-bounds", "index", "-2 is outside")


def test_a_slot_that_was_never_written_is_uninitialized():
    assert_finds(run(use_slots, 2, 0, True), "uninitialized", "load", "`slots`")


@gluon.jit
def half_written(x_ptr, out_ptr, kept):
    staged = gl.allocate_shared_memory(gl.int32, [256], PLAIN)
    staged.slice(0, 128).store(gl.load(x_ptr + gl.arange(0, 128, LINE)))
    at = gl.arange(0, 256, LINE)
    gl.store(out_ptr + at, staged.load(LINE), mask=at < kept)  # load


def test_unwritten_elements_matter_only_if_they_are_used():
    assert run(half_written, 128).findings == []
    assert_finds(run(half_written, 129), "uninitialized", "load")


@gluon.jit
def staged_index(x_ptr, out_ptr, factor):
    at = gl.arange(0, 128, LINE)
    scaled = gl.load(x_ptr + at) * factor  # multiply
    staged = gl.allocate_shared_memory(gl.int32, [2, 128], PLAIN)
    staged.index(1).store(scaled)
    gl.store(out_ptr + at, gl.load(x_ptr + staged.index(1).load(LINE)))


def test_a_wrapped_index_is_followed_through_shared_memory():
    assert run(staged_index, 2).findings == []
    found = run(staged_index, 1 << 30).findings
    assert ("index-overflow", "# multiply") in [(x.kind, text_at(x.frames[0])[-10:]) for x in found]


@gluon.jit
def look_up(x_ptr, out_ptr, shift):
    at = gl.arange(0, 128, LINE)
    table = gl.allocate_shared_memory(gl.int32, [128], PLAIN, gl.load(x_ptr + at))
    gl.store(out_ptr + at, table.gather(at + shift, 0))  # gather


@needs_3_9
def test_a_gather_from_shared_memory_is_bounded():
    assert run(look_up, 0).findings == []
    assert_finds(run(look_up, 2), "out-of-bounds", "gather", "index 128", "`table`")


@gluon.jit
def write_row(x_ptr, written, SIGNALS_FIRST: gl.constexpr):
    if SIGNALS_FIRST:
        mbarrier.arrive(written, count=1)
    gl.store(x_ptr + gl.arange(0, 128, LINE), 1)
    if not SIGNALS_FIRST:
        mbarrier.arrive(written, count=1)


@gluon.jit
def read_row(x_ptr, out_ptr, written):
    mbarrier.wait(written, 0)
    at = gl.arange(0, 128, LINE)
    gl.store(out_ptr + at, gl.load(x_ptr + 127 - at))  # load


@gluon.jit
def through_global_memory(x_ptr, out_ptr, SIGNALS_FIRST: gl.constexpr):
    written = barrier()
    gl.warp_specialize(
        [(write_row, (x_ptr, written, SIGNALS_FIRST)), (read_row, (x_ptr, out_ptr, written))],
        [4],
        [80],
    )


def test_partitions_race_in_global_memory_unless_a_barrier_orders_them():
    assert run(through_global_memory, False, compile=True).findings == []
    report = run(through_global_memory, True, compile=True)
    assert_finds(report, "race", "load", "another partition's store of `x_ptr`")


@gluon.jit
def raise_flag(x_ptr, out_ptr, staged):
    staged.store(gl.load(x_ptr + gl.arange(0, 128, LINE)))
    gl.atomic_xchg(out_ptr + 255, 1)


@gluon.jit
def await_flag(out_ptr, staged):
    while gl.atomic_add(out_ptr + 255, 0) == 0:
        pass
    gl.store(out_ptr + gl.arange(0, 128, LINE), staged.load(LINE))


@gluon.jit
def spins(x_ptr, out_ptr):
    staged = gl.allocate_shared_memory(gl.int32, [128], PLAIN)
    gl.warp_specialize(
        [(await_flag, (out_ptr, staged)), (raise_flag, (x_ptr, out_ptr, staged))], [4], [80]
    )


def test_a_partition_may_spin_on_an_atomic_until_another_sets_it():
    assert run(spins).findings == []


@gluon.jit
def reverse(x_ptr, out_ptr):
    at = gl.arange(0, 128, LINE)
    gl.store(x_ptr + at, at + gl.program_id(0))  # store
    gl.store(out_ptr + gl.program_id(0) * 128 + at, gl.load(x_ptr + 127 - at))  # load


def test_programs_race_and_threads_need_barriers_as_in_triton():
    assert {each.kind for each in run(reverse, grid=(2,)).findings} == {"race"}
    assert_finds(run(reverse, compile=True), "missing-barrier", "load", "`gl.barrier()`")


@gluon.jit
def fetch(x, out_ptr, column, SLOTS: gl.constexpr):
    tiles = gl.allocate_shared_memory(gl.float16, [SLOTS, 64, 64], SWIZZLED)
    ready = barrier()
    mbarrier.expect(ready, 8192)
    tma_load(x, [0, column], ready, tiles.index(0))  # load
    mbarrier.wait(ready, 0)
    gl.store(out_ptr + offsets(64, 64), tiles.index(0).load(ROWS))


def run_fetch(column, slots, **settings):
    def launch():
        fetch[(1,)](described(integers(64, 128), 64, 64), integers(64, 64), column, slots)

    return checked(launch, **settings)


def test_descriptors_keep_their_rules():
    assert run_fetch(8, 2).findings == []
    assert_finds(run_fetch(4, 2), "descriptor", "load", "16")


def test_too_much_shared_memory_is_a_matter_of_resources():
    assert [each.kind for each in run_fetch(0, 32, compile=True).findings] == ["resources"]


@gluon.jit
def partitioned(out_ptr):
    inner: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    layout: gl.constexpr = gl.amd.gfx1250.PartitionedSharedLayout(2, 1, 0, inner)
    tile = gl.allocate_shared_memory(gl.int32, [32, 32], layout)  # allocate
    tile.store(offsets(32, 32))
    gl.store(out_ptr + offsets(32, 32), tile.load(ROWS))


@needs_3_9
def test_what_is_not_covered_is_unchecked_by_name():
    with tilewright.check("gfx1250", compile=False) as report:
        partitioned[(1,)](torch.empty(1024, dtype=torch.int32, device="cuda"))
    (skipped,) = report.unchecked
    assert not report.findings and "PartitionedSharedLayout" in skipped.reason
    assert text_at(skipped.frames[0]).endswith("# allocate")
