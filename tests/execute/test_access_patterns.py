"""Random access patterns, against a model that makes one access at a time."""

import random
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from execute.scripts import Recorder, define, run

import tilewright
from tilewright import execute, host
from tilewright.compat.versions import triton_release

SIZE, PROGRAMS = 6000, 3
KERNEL = """
    @triton.jit
    def access(x_ptr, out_ptr, plan, first, HOW: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
        me, row, column = tl.program_id(0), tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
        start, pitch, step = tl.load(plan + me), tl.load(plan + 3), tl.load(plan + 4)
        at = me * M * N + row * N + column
        if HOW[1] == "listed":
            cells = x_ptr + tl.load(plan + 5 + at)
        elif HOW[1] == "paged":
            cells = x_ptr + tl.load(plan + 5 + me * M * N + column) + row
        else:
            cells = x_ptr + start + row * pitch + column * step
        active = tl.load(plan + 5 + 3 * M * N + at) != 0
        value = (first + at).to(x_ptr.dtype.element_ty)
        if HOW[0] == "load":
            tl.store(out_ptr + first + at, tl.load(cells, active, 0))
        elif HOW[0] == "store":
            tl.store(cells, value, active)
        elif HOW[0] == "add":
            tl.atomic_add(cells, value, active)
        else:
            tl.store(cells, tl.load(cells, active, 0) + value, active)

    @triton.jit
    def kernel(x_ptr, out_ptr, plan, other_plan, HOW: tl.constexpr, OTHER: tl.constexpr,
               M: tl.constexpr, N: tl.constexpr):
        access(x_ptr, out_ptr, plan, 0, HOW, M, N)
        access(x_ptr, out_ptr, other_plan, 3 * M * N, OTHER, M, N)
"""
EFFECTS = {"load": ["load"], "store": ["store"], "add": ["add"], "update": ["load", "store"]}


def draw(rng, shape, layout):
    """A plan for the kernel, and by program the cells and the mask that it stands for."""
    height, width = shape
    pitch, step = rng.choice(
        [(width, 1), (width + 3, 1), (1, height), (1, height + 1), (3 * width, 3), (-width, -1)] * 2
        + [
            (0, 1),
            (1, 0),
            (width - 1, 1),
            (3 * width, 1),
            (3 * width, 1),
            (1, 37 if width < 64 else 2),
        ]
    )
    tile = np.arange(height)[:, None] * pitch + np.arange(width) * step
    reach = int(tile.max() - tile.min()) + 1
    gap = rng.choice([reach, reach, reach, reach + 5, reach - 1, 1, width, width])
    lowest = rng.randrange(0, SIZE - reach - 2 * gap + 1, rng.choice([1, 256]))
    starts = lowest - tile.min() + gap * np.arange(PROGRAMS)
    cells = starts[:, None] + tile.ravel()
    if layout == "paged":
        tops = rng.sample(range(0, SIZE - height, rng.choice([height, height - 1])), 3 * width)
        cells = (np.reshape(tops, (-1, 1, width)) + np.arange(height)[:, None]).reshape(cells.shape)
    if layout == "listed" and rng.random() < 0.5:
        cells = np.reshape(rng.sample(range(SIZE), cells.size), cells.shape)
    share = rng.choice([1, 1, 0.9, 0.1])
    active = np.reshape([rng.random() < share for _ in range(cells.size)], cells.shape)
    return np.r_[starts, pitch, step, cells.ravel(), active.ravel()], cells, active


def model(kinds, drawn, memory):
    """Run the accesses on `memory`. Return what they load, whether two programs meet on a cell in
    ways that conflict, and whether one program does so with itself other than in an update."""
    count = drawn[0][1].size
    loaded, touches = np.zeros(2 * count, memory.dtype), defaultdict(list)
    for me, (index, kind) in product(range(PROGRAMS), enumerate(kinds)):
        _, cells, active = drawn[index]
        for element in np.flatnonzero(active[me]):
            cell, at = cells[me, element], index * count + me * cells.shape[1] + element
            touches[cell] += [(me, at, effect) for effect in EFFECTS[kind]]
            if kind == "load":
                loaded[at] = memory[cell]
            else:
                memory[cell] = at + (0 if kind == "store" else memory[cell])
    between = within = False
    for each in touches.values():
        made = {(me, effect) for me, _, effect in each}
        for (me, effect), (other, other_effect) in product(made, made):
            between |= me != other and (effect != other_effect or effect == "store")
        for me in (me for me, effect in made if effect == "store"):
            within |= len({at for who, at, _ in each if who == me}) > 1
    return loaded, between, within


@pytest.mark.parametrize(
    ("first", "second", "shape", "dtype"),
    [
        ("store spaced", "load spaced", (8, 8), torch.int16),
        ("load paged", "store paged", (4, 4), torch.int32),
        ("load listed", "store listed", (4, 16), torch.int32),
        ("store spaced", "add spaced", (1, 512), torch.float32),
        ("add listed", "add spaced", (4, 16), torch.int64),
        ("add spaced", "load spaced", (2, 256), torch.int32),
        ("update spaced", "load listed", (8, 4), torch.float64),
        ("update spaced", "store spaced", (1, 1), torch.int32),
    ],
)
def test_every_overlap_is_noticed_and_no_other(first, second, shape, dtype):
    rng, hows = random.Random(0), [tuple(first.split()), tuple(second.split())]
    seen = set()
    with host.emulate(tilewright.target("sm_90"), runner := Recorder(conflicts=True, threads=2)):
        kernel = define(KERNEL)["kernel"]
        for _ in range(40):
            drawn = [draw(rng, shape, layout) for _, layout in hows]
            plans = [torch.tensor(plan, dtype=torch.int32, device="cuda") for plan, *_ in drawn]
            x = -torch.arange(SIZE, device="cuda").to(dtype)
            out = torch.zeros(2 * drawn[0][1].size, dtype=dtype, device="cuda")
            memory = x.cpu().numpy().copy()
            loaded, between, within = model([kind for kind, _ in hows], drawn, memory)
            within &= shape != (1, 1)  # One thread makes all stores of one element.
            kernel[(PROGRAMS,)](x, out, *plans, *hows, *shape)

            outcome = runner.outcomes[-1]
            assert {finding.kind for finding in outcome.findings} == (
                {"race"} if between else set()
            )
            if not between:
                assert bool(outcome.conflicts) == within
            if not (between or within):
                assert np.array_equal(x.cpu().numpy(), memory)
                assert np.array_equal(out.cpu().numpy(), loaded)
            seen.add(between or within)
            execute.prepare()  # A kernel remembers that it needed a slower way.
    assert seen == ({False} if first[:3] == second[:3] == "add" else {False, True})


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
def test_a_row_is_out_of_bounds_only_if_an_element_leaves_the_view(dtype):
    rng, seen = random.Random(0), set()
    source = """
        @triton.jit
        def kernel(x_ptr, plan):
            at = tl.arange(0, 8)
            tl.store(x_ptr + tl.load(plan) + at * tl.load(plan + 1), 1, at < tl.load(plan + 2))
    """
    with host.emulate(tilewright.target("sm_90"), runner := Recorder(bounds="view")):
        kernel = define(source)["kernel"]
        for _ in range(100):
            cut = rng.choice([np.s_[:, :, :9], np.s_[:, :8, ::2], np.s_[::2, 1:, 3]])
            inside = np.arange(8 * 10 * 12).reshape(8, 10, 12)[cut].ravel()
            start, step = rng.choice(inside), rng.choice([0, 1, 2, 4, 12, 14, 24, 120, -2, -12])
            cells = start + step * np.arange(count := rng.randint(1, 8))
            x = torch.zeros(8, 10, 12, dtype=dtype, device="cuda")
            kernel[(1,)](x[cut], torch.tensor([start - inside[0], step, count], device="cuda"))
            seen.add(leaves := not set(cells) <= set(inside))
            assert [f.kind for f in runner.outcomes[-1].findings] == ["out-of-bounds"] * leaves
    assert seen == {False, True}


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64])
def test_tiles_are_transposed_as_they_are_loaded_and_stored(device, dtype):
    kernel = define("""
        @triton.jit
        def kernel(x_ptr, loaded_ptr, stored_ptr, pitch):
            row, column = tl.arange(0, 32)[:, None], tl.arange(0, 64)
            across, along = row + column * pitch, row * 64 + column
            tl.store(loaded_ptr + along, tl.load(x_ptr + across))
            tl.store(stored_ptr + across, tl.load(x_ptr + along))
    """)["kernel"]
    x = torch.randint(-128, 128, (64, 32), dtype=dtype, device="cuda")
    loaded, stored = x.new_empty(32, 64), x.new_empty(64, 32)
    kernel[(1,)](x, loaded, stored, 32)
    assert torch.equal(loaded, x.T)
    assert torch.equal(stored, x.view(32, 64).T)


@pytest.mark.parametrize("block", [4, 32])
@pytest.mark.parametrize(("shift", "first"), [(0, 0), (3, 0), (0, -2)])
@pytest.mark.parametrize("pitch", [8, 11])
def test_an_index_that_is_split_by_division_reaches_its_elements(
    device, block, shift, first, pitch
):
    kernel = define("""
        @triton.jit
        def kernel(x_ptr, out_ptr, pitch, FIRST: tl.constexpr, SHIFT: tl.constexpr,
                   N: tl.constexpr):
            flat = (tl.program_id(0) + FIRST) * N + tl.arange(0, N) + SHIFT
            x = tl.load(x_ptr + 200 + flat // 8 * pitch + flat % 8)
            tl.store(out_ptr + tl.program_id(0) * N + tl.arange(0, N), x)
    """)["kernel"]
    x, out = torch.arange(500, device="cuda"), torch.empty(4 * block, dtype=int, device="cuda")
    kernel[(4,)](x, out, pitch, first, shift, block)
    flat = torch.arange(4 * block) + first * block + shift
    assert torch.equal(out.cpu(), 200 + flat.div(8, rounding_mode="trunc") * pitch + flat.fmod(8))


@pytest.mark.parametrize(
    "index",
    [
        "flat // d",
        "flat % d * 3 + flat // d % e",
        "flat % d // e + flat % d % e",
        "(flat % d + 5) // e",
        "(flat + 2147483600) % d",  # It wraps, as a hash may.
        "((flat + 2147483600).to(tl.int64) + 2**32) % d",
        "tl.where(d > 24, flat, flat * 2) // e",
        "row * 7 + (first + row * e + column) // d",
    ],
)
def test_an_index_that_is_divided_by_an_argument_reaches_its_elements(device, index):
    kernel = define(f"""
        @triton.jit(do_not_specialize=["first", "d", "e"])
        def kernel(x_ptr, out_ptr, seen_ptr, first, d, e):
            row, column = tl.arange(0, 4)[:, None], tl.arange(0, 32)[None, :]
            at = row * 32 + column
            flat = first + at
            tl.store(out_ptr + at, tl.load(x_ptr + 1000 + ({index})))
            tl.store(seen_ptr + at, 1000 + ({index}))
    """)["kernel"]
    x = torch.arange(3000, device="cuda")
    out, seen = x.new_empty(128), x.new_empty(128)
    for first, d, e in product([0, 8, 16, 21, 64, -64], [1, 8, 24, 32, 64, 100], [8, 12, 32]):
        kernel[(1,)](x, out, seen, first, d, e)
        assert torch.equal(out, seen), (first, d, e)


@pytest.mark.parametrize("rows", [1, 4])
def test_a_row_that_an_id_chooses_is_right_up_to_the_last_id(device, rows):
    kernel = define("""
        @triton.jit
        def kernel(table_ptr, ids_ptr, out_ptr, N: tl.constexpr):
            me, column = tl.program_id(0), tl.arange(0, N)
            row = tl.load(table_ptr + tl.load(ids_ptr + me) * N + column)
            tl.store(out_ptr + me * N + column, row)
    """)["kernel"]
    table, ids = torch.rand(50, rows * 64, device="cuda"), torch.randint(50, (99,), device="cuda")
    kernel[(99,)](table, ids, out := table.new_empty(99, rows * 64), rows * 64)
    assert torch.equal(out, table[ids])


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("dtype", ["torch.int8", "torch.float32"])
@pytest.mark.parametrize("skipped", [[], [40_000], [5, 39_999, 49_999]])
def test_a_large_output_counts_as_written_exactly_where_it_was(step, dtype, skipped):
    runner = run(
        f"""
        @triton.jit
        def kernel(x_ptr, wanted_ptr, STEP: tl.constexpr):
            at = tl.program_id(0) * 64 + tl.arange(0, 64)
            tl.store(x_ptr + at * STEP, 1, tl.load(wanted_ptr + at, at < 50_000, 0) != 0)

        wanted = torch.ones(50_000, dtype=torch.int8, device="cuda")
        wanted[{skipped}] = 0
        x = torch.empty(50_000 * {step}, dtype={dtype}, device="cuda")
        kernel[(800,)](x, wanted, {step})
        """,
        threads=2,
    )
    flags = runner.last.tensors[0].storage.written.flags
    missing = {*range(50_000 * step)} - {*range(0, 50_000 * step, step)}
    missing |= {at * step for at in skipped}
    assert missing == (set() if flags is None else {*np.flatnonzero(flags == 0).tolist()})


@pytest.mark.parametrize("bins", [3, 100_000])
@pytest.mark.parametrize("threads", [1, 3])
def test_queued_atomics_all_arrive_and_keep_their_order(bins, threads):
    source = f"""
        @triton.jit
        def kernel(ids_ptr, counts_ptr, own_ptr):
            at = tl.program_id(0) * 256 + tl.arange(0, 256)
            tl.atomic_add(counts_ptr + tl.load(ids_ptr + at), 1)
            tl.atomic_add(own_ptr + at, 7)
            tl.atomic_xchg(own_ptr + (at ^ 5), 2)
            tl.atomic_cas(own_ptr + at, at * 0 + 2, at)
            tl.atomic_max(own_ptr + at, 100)

        ids = torch.randint({bins}, (200 * 256,), device="cuda")
        counts, own = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in ({bins}, len(ids)))
        kernel[(200,)](ids, counts, own)
        assert torch.equal(counts.cpu().long(), ids.cpu().bincount(minlength={bins}))
        assert torch.equal(own.cpu().long(), torch.arange(len(ids)).clamp(min=100))
    """
    with host.emulate(tilewright.target("sm_90"), runner := Recorder(threads=threads)):
        define(source)
    assert not runner.outcomes[0].findings


@pytest.mark.parametrize("programs", [1, 2])
@pytest.mark.parametrize(
    ("then", "x", "y"),
    [
        ("tl.store(y_ptr + at, tl.load(x_ptr + at))", 1, 1),
        ("tl.store(x_ptr + at, 5)", 5, 0),
        pytest.param(
            "tl.atomic_store(x_ptr + at, 5)",
            *(5, 0),
            marks=pytest.mark.skipif(triton_release() < (3, 9), reason="new in 3.9"),
        ),
    ],
)
def test_a_programs_later_accesses_come_after_its_atomics(programs, then, x, y):
    found = run(f"""
        @triton.jit
        def kernel(x_ptr, y_ptr):
            at = tl.program_id(0) * 8 + tl.arange(0, 8)
            tl.atomic_add(x_ptr + at, 1)
            tl.debug_barrier()
            {then}

        x, y = (torch.zeros({programs} * 8, dtype=torch.int32, device="cuda") for _ in range(2))
        kernel[({programs},)](x, y)
    """).globals
    assert ({*found["x"].tolist()}, {*found["y"].tolist()}) == ({x}, {y})


def test_a_tile_is_loaded_whole_before_a_store_to_another_storage_on_its_memory():
    runner = run("""
        @triton.jit
        def kernel(x_ptr, y_ptr):
            at = tl.arange(0, 128)
            tl.store(y_ptr + at, -tl.load(x_ptr + at))

        x = torch.arange(256, dtype=torch.int32, device="cuda")
        kernel[(1,)](x, torch.zeros_like(x))
    """)
    x, y = runner.last.arguments
    inner = replace(y.storage, address=x.address + 64, size_bytes=512)
    y = replace(y, address=inner.address, shape=(128,), storage=inner)
    execute.run(replace(runner.last, arguments=(x, y)))
    assert runner.globals["x"][16:144].tolist() == [-at for at in range(128)]


@pytest.mark.parametrize("least", [0, 100])
def test_programs_that_run_in_another_order_all_run_and_report_as_before(least):
    runner = run(
        f"""
        @triton.jit
        def kernel(x_ptr):
            x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
            tl.device_assert((y == 0) | (x + 3 * y + z >= {least}))
            at = ((z * 70 + x) * 33 + y) * 32 + tl.arange(0, 32)
            tl.store(x_ptr + at, at + tl.load(x_ptr + at))

        kernel[(70, 33, 2)](x := torch.ones(2 * 70 * 33 * 32, dtype=torch.int32, device="cuda"))
        """,
        threads=2,
    )
    x = runner.globals["x"].cpu()
    assert torch.equal(x, torch.arange(len(x)) + 1)
    assert [f.program for f in runner.outcomes[0].findings] == [(0, 1, 0)] * bool(least)
