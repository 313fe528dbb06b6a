import itertools
import random
import weakref

import pytest
import torch

import tilewright
from tilewright.ops import Tiling, layout, outputs, plan, tiling


@tilewright.pointwise
def blend(x, y):
    return 3 * x - y


def numbers(*shape):
    return torch.randint(-99, 99, shape, dtype=torch.float32, device="cuda")


LAYOUTS = {
    "contiguous": lambda: (numbers(3, 32, 64), numbers(3, 32, 64)),
    "contiguous with a tail": lambda: (numbers(5003), numbers(5003)),
    "sliced": lambda: (numbers(70, 200)[:, 3:93], numbers(70, 90)),
    "every other": lambda: (numbers(10001)[::2], numbers(5001)),
    "row broadcast": lambda: (numbers(17, 300), numbers(300)),
    "outer": lambda: (numbers(70, 1), numbers(1, 90)),
    "0-dim": lambda: (numbers(), numbers(70, 90)),
    "transposed": lambda: (numbers(70, 90), numbers(90, 70).t()),
    "channels last": lambda: (numbers(4, 21, 23, 3).permute(0, 3, 1, 2), numbers(4, 3, 21, 23)),
    "expanded": lambda: (numbers(1, 90).expand(70, 90), numbers(70, 90)),
    "rank 7": lambda: (numbers(3, 1, 5, 1, 3, 1, 5), numbers(3, 1, 5, 1, 3, 1)),
    "small rank 5": lambda: (numbers(2, 1, 3, 1, 2), numbers(2, 1, 3, 1)),
    "one element": lambda: (numbers(), numbers()),
}


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_values_and_strides_of_pytorch(real_or_emulated_gpu, make):
    for _ in range(2):  # The second call takes the fast path.
        x, y = make()
        result = blend(x, y)
        assert torch.equal(result, 3 * x - y)
        assert result.stride() == (x - y).stride()


def test_a_fast_path_is_not_taken_for_an_unaligned_tensor(real_or_emulated_gpu):
    memory = numbers(8200)
    for start in (0, 1, 4):
        x = memory[start : start + 8192]
        assert torch.equal(blend(x, x), 2 * x)


def random_view(rng, shape):
    shape = [1 if rng.random() < 0.2 else size for size in shape[rng.choice([0, 0, 1]) :]]
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.7 else range(len(shape))
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step * (rng.random() > 0.05)
        step *= max(shape[axis], 1) * rng.choice([1, 1, 1, 1, 2])
    return torch.zeros(4096).as_strided(shape, strides)


def test_the_output_layout_is_that_of_pytorch_for_random_operands():
    rng = random.Random(0)
    for _ in range(3000):
        shape = rng.choices([0, 1, 2, 3], weights=[1, 6, 9, 9], k=rng.randrange(5))
        x = random_view(rng, shape)
        y = x if rng.random() < 0.3 else random_view(rng, shape)
        views = [outputs.geometry_of(x), outputs.geometry_of(y)]
        full = layout.broadcast([view.shape for view in views])
        assert (full, layout.output_strides(full, views)) == outputs.geometry_of(x + y), views


def test_axes_merge_where_every_operand_allows(real_or_emulated_gpu):
    x = numbers(8, 16, 8, 16)
    permuted = x.permute(2, 0, 3, 1)
    assert "size1" not in blend.source(permuted, permuted)
    source = blend.source(x, x[0, 0])
    assert "size1" in source and "size2" not in source
    assert "make_block_ptr" not in source


@pytest.mark.parametrize(
    ("sizes", "input_strides", "blocks"),
    [
        ((9999, 9999), (0, 1), (4, 256)),
        ((9999, 9999), (1, 0), (4, 256)),
        ((9999, 3), (0, 1), (256, 4)),
        ((2, 9999), (0, 1), (2, 512)),
        ((9999, 9999), (1, 9999), (64, 64)),
        ((9999, 3), (1, 9999), (1024, 4)),
    ],
)
def test_the_tile_follows_the_layout(sizes, input_strides, blocks):
    chosen = Tiling(tile_bytes=4096, row_bytes=1024, transposed_elements=4096)
    tiles = tiling.tile_grid(
        sizes, [input_strides, (sizes[1], 1)], [torch.float32], chosen, batched=False
    )
    assert tiles.scheme.blocks == blocks


@pytest.mark.parametrize(("size", "int64"), [(2**31, False), (2**31 + 1, True)])
def test_indices_widen_when_an_offset_would_pass_int32(size, int64):
    assert (
        tiling.tile_grid(
            (size,), [(1,), (1,)], [torch.int8], Tiling(), batched=False
        ).scheme.int64_indices
        is int64
    )


@pytest.mark.parametrize("columns", [5, 5000])
def test_offsets_beyond_int32_reach_the_right_elements(real_or_emulated_gpu, columns):
    memory = torch.empty(2**31 + 2**14, dtype=torch.int8, device="cuda")  # Mostly never touched.
    x = memory.as_strided((3, columns), (2**30 + 7, 1))
    values = torch.randint(-30, 30, (3, columns), dtype=torch.int8, device="cuda")
    blend(values, values, out=x)
    assert torch.equal(blend(x, values), 5 * values)


def test_an_empty_tensor_launches_nothing(checked):
    for x, y in itertools.permutations([numbers(0, 5), numbers(5)]):
        assert blend(x, y).shape == (0, 5)
    assert checked.launches == 0


def test_a_given_tiling_is_used(real_or_emulated_gpu):
    narrow = tilewright.pointwise(tiling=Tiling(tile_bytes=512, warps=2))(blend.formula.body)
    x = numbers(5000)
    assert "tl.arange(0, 128)" in narrow.source(x, x)
    assert torch.equal(narrow(x, x), 2 * x)


def test_a_call_is_planned_once_for_all_that_are_like_it(real_or_emulated_gpu, monkeypatch):
    planned, make = [], plan.make
    monkeypatch.setattr(plan, "make", lambda *args: planned.append(1) or make(*args))
    x = numbers(77)
    results = [blend(x.clone(), y) for y in (0.5, float("inf"), float("nan"))]
    assert len(planned) == 1
    assert torch.equal(results[0], 3 * x - 0.5) and results[2].isnan().all()


def test_a_fast_path_keeps_no_tensor_alive(real_or_emulated_gpu):
    x = numbers(78)
    alive = weakref.ref(x), weakref.ref(blend(x, 1))
    del x
    assert [each() for each in alive] == [None, None]
