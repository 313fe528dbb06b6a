"""What callers must provide: the function's own checks, `requires`, and what the example shows."""

import pytest
import torch
import triton
import triton.language as tl
from prover.launchers import by_segment, held, kinds_at, launch, paged, per_head

import tilewright
from tilewright.errors import UsageError

empty = torch.empty
VALUES = "the values in {}, when a kernel reads them, {}".format


@pytest.mark.parametrize("divides", [True, False])
def test_sizes_are_not_tied_where_a_check_lets_them_differ(divides):
    def function(q, k):
        assert q.shape[0] % k.shape[0] == 0 and q.shape[1] == k.shape[1] == 64
        per_head[(len(q),)](q, k, torch.empty_like(q), len(q) // len(k) if divides else 1)

    proof = tilewright.prove(function, empty(8, 64), empty(8, 64))
    if divides:
        assert proof.complete
    else:
        assert proof.counterexample.shapes == {"q": (2, 64), "k": (1, 64)}


def test_a_check_that_allows_broadcasting_is_followed():
    def function(x, y):
        if len(y) != len(x) and len(y) != 1:
            raise ValueError
        launch(x, y=y)

    assert tilewright.prove(function, empty(9), empty(9)).counterexample.shapes == {
        "x": (2,),
        "y": (1,),
    }


def test_an_unchecked_division_of_heads_is_held_and_not_refuted():
    def function(q, k):
        assert q.shape[1] == k.shape[1] == 64
        per_head[(len(q),)](q, k, torch.empty_like(q), len(q) // len(k))

    proof = tilewright.prove(function, empty(24, 64), empty(8, 64))
    assert held(proof) == ["q.shape[0] is a multiple of k.shape[0]"]


def test_a_larger_buffer_is_held_to_be_large_enough():
    proof = tilewright.prove(lambda x, y: launch(x, y=y), empty(100), empty(333))
    assert held(proof) == ["y.shape[0] >= x.shape[0]"]


@triton.jit
def clear_rows(x_ptr, pitch):
    tl.store(x_ptr + tl.program_id(0) * pitch + tl.arange(0, 64), 0.0)


def test_a_width_is_the_callers_duty_unless_the_kernel_is_told_it():
    by_stride = tilewright.prove(lambda x: clear_rows[(len(x),)](x, x.stride(0)), empty(4, 64))
    assert held(by_stride) == ["x.shape[1] >= 64"]
    by_width = tilewright.prove(lambda x: clear_rows[(len(x),)](x, x.shape[1]), empty(4, 64))
    assert by_width.counterexample.shapes == {"x": (1, 1)}


@pytest.mark.parametrize(
    ("requires", "verdict"),
    [
        (lambda x, y: x.shape == y.shape, "proved"),
        (lambda a, b: len(a) <= len(b), "proved"),
        (lambda y, x: len(x) <= len(y) + 1, "refuted"),
    ],
)
def test_requires_states_how_sizes_relate(requires, verdict):
    proof = tilewright.prove(lambda x, y: launch(x, y=y), empty(9), empty(9), requires=requires)
    assert (proof.verdict, proof.complete) == (verdict, verdict == "proved")


@pytest.mark.parametrize("step", [1, 20])
def test_slots_are_inferred_to_lie_anywhere_in_the_cache(step):
    proof = tilewright.prove(paged, empty(7, 64), empty(9, 16, 64), torch.arange(7) * step)
    said = "are at least 0 and below cache.shape[0] * cache.shape[1], and all differ"
    assert VALUES("slots", said) in held(proof)


IN_RANGE = {
    "extremes": lambda slots, n: slots.min() >= 0 and slots.max() < n,
    "numbers": lambda slots, n: slots.min().item() >= 0 and slots.amax().item() < n,
    "all": lambda slots, n: torch.all((slots >= 0) & (slots < n)),
    "any": lambda slots, n: not ((slots < 0) | (slots >= n)).any(),
}
DISTINCT = {
    "unique": lambda slots: len(torch.unique(slots)) == len(slots),
    "slices": lambda slots: (slots[1:] > slots[:-1]).all(),
}


def prove_paged(in_range, distinct, spare=0):
    def requires(v, cache, slots):
        fits = cache.shape[1] == 16 and len(slots) == len(v)
        return fits and in_range(slots, cache.shape[0] * 16 + spare) and distinct(slots)

    examples = empty(7, 64), empty(9, 16, 64), torch.arange(7)
    return tilewright.prove(paged, *examples, requires=requires)


@pytest.mark.parametrize("form", IN_RANGE)
def test_requires_states_a_range(form):
    assert prove_paged(IN_RANGE[form], DISTINCT["unique"]).complete
    assert kinds_at(prove_paged(IN_RANGE[form], DISTINCT["unique"], 1), paged) == {"out-of-bounds"}


def test_requires_states_that_no_index_repeats():
    assert prove_paged(IN_RANGE["all"], DISTINCT["slices"]).complete
    assert kinds_at(prove_paged(IN_RANGE["all"], lambda slots: slots.diff() >= 0), paged) == {
        "race"
    }


STARTS = torch.tensor([0, 3, 3, 10])


def test_offsets_are_inferred_to_end_at_the_length():
    proof = tilewright.prove(by_segment, empty(10), STARTS, 0)
    assert VALUES("starts", "start at 0, never decrease and end at x.shape[0]") in held(proof)
    refuted = tilewright.prove(by_segment, empty(10), STARTS, 1)
    assert "torch.tensor([0, 1]," in refuted.counterexample.call


@triton.jit
def lookup(table_ptr, lengths_ptr, cache_ptr, out_ptr, width, D, BEYOND: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, 64)
    for at in range(tl.load(lengths_ptr + row)):
        slot = tl.load(table_ptr + row * width + at // 16) * 16 + at % 16
        tl.atomic_add(out_ptr + col, tl.load(cache_ptr + slot * 64 + col + BEYOND))


@pytest.mark.parametrize("beyond", [0, 64])
def test_lengths_and_a_table_of_pages_are_inferred_together(beyond):
    def function(table, lengths, cache):
        assert cache.shape[1:] == (16, 64) and len(table) == len(lengths)
        lookup[(len(table),)](
            table, lengths, cache, cache.new_zeros(64), table.shape[1], 64, beyond
        )

    examples = torch.tensor([[4, 1, 2], [0, 3, 5]]), torch.tensor([20, 48]), empty(6, 16, 64)
    proof = tilewright.prove(function, *examples)
    if beyond:
        assert kinds_at(proof, function) == {"out-of-bounds"}
    else:
        assert set(held(proof)) == {
            VALUES("lengths", "are at most 16 * table.shape[1]"),
            VALUES("table", "are at least 0 and below cache.shape[0]"),
        }


@pytest.mark.parametrize(
    "requires",
    [
        lambda x, starts: (
            int(starts[0]) == 0
            and int(starts[-1]) == len(x)
            and torch.equal(starts, starts.sort().values)
        ),
        lambda x, starts: min(starts) >= 0 and max(starts) <= len(x) and starts.diff().min() >= 0,
    ],
)
def test_requires_states_an_order_and_a_last_offset(requires):
    def prove(beyond):
        return tilewright.prove(
            lambda x, starts: by_segment(x, starts, beyond), empty(10), STARTS, requires=requires
        )

    assert prove(0).complete
    assert prove(1).verdict == "refuted"


def test_requires_may_count_a_set():
    def requires(v, cache, slots):
        assert cache.shape[1] == 16 and len(slots) == len(v)
        assert 0 <= min(slots.tolist()) <= max(slots.tolist()) < 16 * len(cache)
        assert len(set(slots.tolist())) == len(slots)

    examples = empty(7, 64), empty(9, 16, 64), torch.arange(7)
    assert tilewright.prove(paged, *examples, requires=requires).complete


@triton.jit
def compact(flags_ptr, out_ptr):
    if tl.load(flags_ptr + tl.program_id(0)) != 0:
        tl.store(out_ptr + tl.arange(0, 1024), 1.0)


def test_a_computed_tensor_is_not_assumed_to_be_all_zeros():
    def function(x):
        compact[(len(x),)]((x > 0).int(), x.new_empty(len(x) // 2 + 1))

    proof = tilewright.prove(function, empty(2))
    assert (proof.verdict, proof.held) == ("unknown", ())


def test_the_functions_own_checks_of_indices_count():
    def function(x, starts):
        assert starts[0] == 0 and starts[-1] == len(x)
        assert (starts.diff() >= 0).all()
        by_segment(x, starts, 0)

    assert tilewright.prove(function, empty(10), STARTS, max_elements=2**30).complete


@triton.jit
def increase(starts_ptr):
    tl.store(starts_ptr + tl.program_id(0), tl.load(starts_ptr + tl.program_id(0)) + 1)


@pytest.mark.parametrize("change", [lambda it: increase[(len(it),)](it), lambda it: it.add_(1)])
def test_a_contract_says_nothing_of_a_tensor_that_has_been_changed_since(change):
    def function(x, starts):
        change(starts)
        by_segment(x, starts, 0)

    def requires(x, starts):
        return starts[0] == 0 and starts[-1] == len(x) and (starts.diff() >= 0).all()

    assert not tilewright.prove(function, empty(10), STARTS, requires=requires).complete


def test_a_contract_that_cannot_be_followed_is_still_never_broken_by_a_refutation():
    proof = tilewright.prove(
        by_segment, empty(10), STARTS, 1, requires=lambda starts: starts.sum() == 16
    )
    assert proof.verdict == "unknown"
    assert "breaks `requires`" in proof.reasons[0]


@pytest.mark.parametrize(
    ("requires", "message"),
    [
        (True, "must be a function"),
        (lambda a: True, r"takes \(a\), but the function's arguments are \(x, starts, beyond\)"),
        (lambda x: len(x) > 10, "do not meet `requires`"),
        (lambda starts: starts.max() < 10, "do not meet `requires`"),
        (lambda x: x.lenght, "AttributeError"),
    ],
)
def test_a_wrong_contract_names_its_cause(requires, message):
    with pytest.raises(UsageError, match=message):
        tilewright.prove(by_segment, empty(10), STARTS, 0, requires=requires)
