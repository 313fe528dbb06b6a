"""`race`, and programs that wait on each other."""

import pytest
from execute.scripts import check, expect_marked, marking

from tilewright.compat.versions import triton_release


@pytest.mark.parametrize(
    ("stride", "value", "races"), [(33, "me", False), (32, "me", True), (32, "7", False)]
)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_stores_race_where_they_overlap_and_differ(stride, value, races, dtype):
    source = f"""
        @triton.jit
        def kernel(x_ptr, stride):
            me, at = tl.program_id(0), tl.arange(0, 64)
            tl.store(x_ptr + me * stride + at, {value}, at < 33)  # error: race

        kernel[(3000,)](torch.zeros(100_000, dtype=torch.{dtype}, device="cuda"), {stride})
    """
    for finding in expect_marked(marking(source, races)):
        assert finding.count == 2999


@pytest.mark.parametrize(
    ("before", "value", "stores", "races"),
    [
        ("pass", "at", "True", False),
        ("pass", "at + (me == 40)", "True", True),
        ("pass", "at", "me != 40", True),
        ("tl.store(table_ptr + at, -1, me == 0); tl.debug_barrier()", "at", "True", True),
    ],
)
def test_programs_may_each_fill_one_table_alike_and_read_it_back(before, value, stores, races):
    source = f"""
        @triton.jit
        def kernel(table_ptr, out_ptr):
            me, at = tl.program_id(0), tl.arange(0, 64)
            {before}
            tl.store(table_ptr + at, {value}, {stores})  # error: race
            tl.debug_barrier()
            tl.store(out_ptr + me, tl.load(table_ptr + me) + tl.load(table_ptr + 63))

        kernel[(64,)](*(torch.zeros(64, device="cuda") for _ in range(2)))
    """
    expect_marked(marking(source, races))


@pytest.mark.parametrize(("target", "races"), [("x", True), ("x.clone()", False)])
def test_arguments_that_share_a_storage_are_one(target, races):
    source = f"""
        @triton.jit
        def kernel(x_ptr, y_ptr):
            at = tl.program_id(0) * 8 + tl.arange(0, 8)
            x = tl.load(x_ptr + at)
            tl.store(y_ptr + at, x + 1)  # error: race

        x = torch.zeros(33, device="cuda")
        kernel[(4,)](x[1:], {target})
    """
    for finding in expect_marked(marking(source, races)):
        assert finding.related[0].frame.line == 5


@pytest.mark.parametrize(("volatile", "races"), [(False, True), (True, False)])
def test_an_atomic_races_only_with_a_plain_access(volatile, races):
    source = f"""
        @triton.jit
        def kernel(total_ptr, seen_ptr):
            tl.atomic_add(total_ptr, 1.0, sem="relaxed")  # error: race
            tl.store(seen_ptr + tl.program_id(0), tl.load(total_ptr, volatile={volatile}))

        kernel[(4,)](torch.zeros(1, device="cuda"), torch.zeros(4, device="cuda"))
    """
    expect_marked(marking(source, races))


@pytest.mark.parametrize(
    ("take", "give", "races"),
    [
        ("", "", False),
        ("sem='acquire'", "sem='release', scope='sys'", False),
        ("sem='relaxed'", "", True),
        ("", "sem='relaxed'", True),
        ("scope='cta'", "scope='cta'", True),
    ],
)
def test_a_lock_orders_programs_only_with_acquire_and_release(take, give, races):
    source = f"""
        @triton.jit
        def kernel(total_ptr, lock_ptr):
            while tl.atomic_cas(lock_ptr, 0, 1, {take}) != 0:
                pass
            total = tl.load(total_ptr)
            tl.store(total_ptr, total + 1)  # error: race
            tl.debug_barrier()
            tl.atomic_xchg(lock_ptr, 0, {give})

        total, lock = torch.zeros(2, 1, dtype=torch.int32, device="cuda")
        kernel[(20_000,)](total, lock)
        assert total.item() == 20_000
    """
    expect_marked(marking(source, races))


@pytest.mark.parametrize("late", [False, True])
def test_the_last_program_may_read_only_what_was_stored_before_each_release(late):
    source = f"""
        @triton.jit
        def kernel(parts_ptr, count_ptr, total_ptr, LATE: tl.constexpr):
            me = tl.program_id(0)
            if LATE:
                arrived = tl.atomic_add(count_ptr, 1)
            tl.store(parts_ptr + me, me)  # error: race
            tl.debug_barrier()
            if not LATE:
                arrived = tl.atomic_add(count_ptr, 1)
            if arrived == 63:
                tl.store(total_ptr, tl.sum(tl.load(parts_ptr + tl.arange(0, 64))))

        parts, count, total = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (64, 1, 1))
        kernel[(64,)](parts, count, total, {late})
        assert total.item() == 2016
    """
    expect_marked(marking(source, late))


def test_an_atomic_whose_result_nobody_sees_orders_nothing():
    expect_marked("""
        @triton.jit
        def kernel(x_ptr, count_ptr):
            tl.atomic_add(count_ptr, 1)
            tl.store(x_ptr, tl.load(x_ptr) + 1)  # error: race
            tl.atomic_add(count_ptr, 1)

        kernel[(4,)](torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda"))
    """)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "wait",
    [
        "while tl.atomic_add(flag, 0) == 0: pass",
        "while tl.atomic_or(flag, 0) == 0: spins += 1",
        pytest.param(
            "tl.atomic_poll(flag, 1)",
            marks=pytest.mark.skipif(triton_release() < (3, 9), reason="new in 3.9"),
        ),
    ],
)
def test_a_chain_of_waiting_programs_finishes_in_either_direction(direction, wait):
    expect_marked(f"""
        @triton.jit
        def kernel(sums_ptr, flags_ptr, spins_ptr, direction):
            me = tl.program_id(0)
            other, total, spins = me + direction, 1, 0
            if (other >= 0) & (other < tl.num_programs(0)):
                flag = flags_ptr + other
                {wait}
                total += tl.load(sums_ptr + other)
            tl.store(sums_ptr + me, total)
            tl.store(spins_ptr + me, spins)
            tl.debug_barrier()
            tl.atomic_xchg(flags_ptr + me, 1)

        sums, flags, spins = (torch.zeros(500, dtype=torch.int32, device="cuda") for _ in range(3))
        kernel[(500,)](sums, flags, spins, {direction})
        assert sums.tolist() == list(range(1, 501))[:: -{direction}]
    """)


@pytest.mark.parametrize(("expected", "hangs"), [(100, False), (101, True)])
def test_a_barrier_across_the_grid_hangs_if_it_waits_for_one_too_many(expected, hangs):
    source = f"""
        @triton.jit
        def kernel(x_ptr, y_ptr, count_ptr, expected):
            me = tl.program_id(0)
            tl.store(x_ptr + me, me)
            tl.debug_barrier()
            tl.atomic_add(count_ptr, 1)
            while tl.atomic_add(count_ptr, 0) < expected:  # error: hang
                pass
            tl.store(y_ptr + me, tl.load(x_ptr + 99 - me))

        x, y, count = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (100, 100, 1))
        kernel[(100,)](x, y, count, {expected})
        assert {hangs} or torch.equal(y, x.flip(0))
    """
    expect_marked(marking(source, hangs))


def test_a_loop_that_never_ends_is_stopped_and_blamed_rather_than_the_loop_inside_it():
    expect_marked(
        """
        @triton.jit
        def kernel(x_ptr, n):
            total, at = 0.0, 1
            while at != 0:  # error: hang
                for index in range(n):
                    total += tl.load(x_ptr + index)
                at += 2
            tl.store(x_ptr + n + tl.program_id(0), total)

        kernel[(8,)](torch.ones(108, device="cuda"), 100)
        """,
        hang_seconds=0.05,
    )


def test_the_same_race_is_reported_whatever_the_number_of_threads():
    source = """
        @triton.jit
        def kernel(ids_ptr, bins_ptr):
            at = bins_ptr + tl.load(ids_ptr + tl.program_id(0))
            tl.store(at, tl.load(at) + 1)

        ids = torch.randint(10**6, (50_000,), device="cuda")
        kernel[(50_000,)](ids, torch.zeros(10**6, device="cuda"))
    """
    seen = [
        [(f.kind, f.program, f.count, f.notes) for f in check(source, threads=n).findings]
        for n in (4, 1)
    ]
    assert seen[0] == seen[1]
    assert seen[0][0][0] == "race"


@pytest.mark.parametrize("guards_data", [False, True])
def test_polling_a_plain_store_is_a_warning_and_orders_nothing_else(guards_data):
    data, word = ("# error: race", "") if guards_data else ("", "# warning: race")
    expect_marked(f"""
        @triton.jit
        def kernel(words_ptr, data_ptr, GUARDS: tl.constexpr):
            me, seen = tl.program_id(0), 0
            while (me > 0) & (seen == 0):
                seen = tl.load(words_ptr + me - 1, volatile=True)
            if GUARDS:
                tl.store(data_ptr, me)  {data}
            tl.store(words_ptr + me, seen + 1)  {word}

        words, data = torch.zeros(2, 4, dtype=torch.int32, device="cuda")
        kernel[(4,)](words, data.clone(), {guards_data})
        assert words.tolist() == [1, 2, 3, 4]
    """)


def test_ten_thousand_programs_finish_here_though_no_gpu_holds_them_at_once():
    expect_marked("""
        @triton.jit
        def kernel(count_ptr):
            tl.atomic_add(count_ptr, 1)
            while tl.load(count_ptr, volatile=True) < tl.num_programs(0):  # error: hang
                pass
            tl.atomic_add(count_ptr, 1)

        count = torch.zeros(1, dtype=torch.int32, device="cuda")
        kernel[(10_000,)](count)
        assert count.item() == 20_000
    """)


def test_a_scan_that_looks_back_does_not_outrun_the_programs_before_it():
    report = check("""
        @triton.jit
        def kernel(status_ptr, steps_ptr):
            me, steps = tl.program_id(0), 0
            for bucket in range(16):
                row = status_ptr + bucket * tl.num_programs(0)
                tl.atomic_xchg(row + me, 1)
                at = me - 1
                while at >= 0:
                    state = tl.load(row + at, volatile=True)
                    at = tl.where(state == 2, -1, at - state)
                    steps += 1
                tl.atomic_xchg(row + me, 2)
            tl.store(steps_ptr + me, steps)

        status, steps = (torch.zeros(n * 1000, dtype=torch.int32, device="cuda") for n in (16, 1))
        kernel[(1000,)](status, steps)
        assert steps.max() < 16 * 8, "a program looked back further than a small crowd"
    """)
    assert not report.findings


@pytest.mark.parametrize(
    ("kept", "races"),
    [
        ("tl.where(rows[:, None] < n, x, 0.0)", False),
        ("tl.where(rows[:, None] >= n, 0.0, tl.exp(x.to(tl.float32)))", False),
        ("tl.where(rows[:, None] <= n, x, 0.0)", True),
        ("tl.where(rows[:, None] < n, 0.0, x)", True),
        ("tl.where(rows[:, None] < n, x, 0.0) + x", True),
        ("tl.where(rows[:, None] < n, x, 2 * x)", True),
        ("tl.where(rows[:, None] < n, x - tl.max(x), 0.0)", True),
        ("tl.where((rows[:, None] < n) | (x > 5), x, 0.0)", True),
    ],
)
def test_loaded_elements_that_a_where_discards_race_with_nothing(kept, races):
    source = f"""
        @triton.jit
        def kernel(ring_ptr, out_ptr, n):
            rows, columns = tl.arange(0, 16), tl.arange(0, 4)
            x = tl.load(ring_ptr + rows[:, None] * 4 + columns)
            if tl.program_id(0) == 1:
                tl.store(ring_ptr + n * 4 + columns, 9.0)  # error: race
            tl.store(out_ptr + tl.program_id(0), tl.sum({kept}))

        kernel[(3,)](torch.ones(64, device="cuda").half(), torch.zeros(3, device="cuda"), 5)
    """
    expect_marked(marking(source, races))
