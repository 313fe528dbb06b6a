"""The pairs of elements that the executor hands to the `missing-barrier` check."""

import numpy as np
import pytest
from execute.scripts import run


def conflicts(body, programs=1):
    """For each conflict: the kinds of its two accesses, and the pairs of elements that overlap."""
    source = f"""
        @triton.jit
        def kernel(x_ptr, y_ptr):
            at, pid = tl.arange(0, 64), tl.program_id(0)
            {body}

        kernel[({programs},)](*torch.zeros(2, 512, dtype=torch.int32, device="cuda").unbind())
    """
    (outcome,) = run(source, conflicts=True, threads=2).outcomes
    assert not outcome.findings
    return {
        (each.first.noun, each.second.noun): {
            divmod(pair, 1 << 32) for pair in np.frombuffer(each.pairs, np.int64).tolist()
        }
        for each in outcome.conflicts
    }


@pytest.mark.parametrize("index", ["63 - at", "at * 5 % 64", "at + 60"])
@pytest.mark.parametrize("barrier", [False, True])
def test_a_load_overlaps_an_earlier_store_unless_a_barrier_lies_between(index, barrier):
    steps = [
        "x_ptr += pid * 128",
        "tl.store(x_ptr + at, at)",
        *["tl.debug_barrier()"] * barrier,
        f"tl.store(y_ptr + pid * 64 + at, tl.load(x_ptr + {index}))",
    ]
    pairs = {(stored, at) for at in range(64) if (stored := eval(index, {"at": at})) < 64}
    assert conflicts("; ".join(steps), 4) == ({} if barrier else {("store", "load"): pairs})


def test_a_store_is_found_behind_many_scattered_ones():
    steps = [
        "tl.store(x_ptr + at * 2, at)",
        "tl.store(x_ptr + at * 2 + 1, at)",
        "tl.store(y_ptr, tl.load(x_ptr + 6))",
    ]
    assert conflicts("; ".join(steps)) == {("store", "load"): {(3, 0)}}


@pytest.mark.parametrize("barrier", [False, True])
def test_a_release_publishes_a_store_only_after_a_barrier(barrier):
    steps = [
        "tl.store(x_ptr + pid * 64 + at, at)",
        *["tl.debug_barrier()"] * barrier,
        "last = tl.atomic_add(y_ptr, 1) == 1",
        "tl.store(y_ptr + 1 + at, tl.load(x_ptr + (1 - pid) * 64 + at, last, 0), last)",
    ]
    assert list(conflicts("; ".join(steps), 2)) == [("store", "atomic")] * (not barrier)
