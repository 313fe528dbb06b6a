import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor
from tuner.tuner_samples import FakeMeasure, count_up, increment, multiply, product

import tilewright
from tilewright.errors import UsageError
from tilewright.targets import Build, Intrinsic, Target
from tilewright.tuner import space
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.cost_model import CostModel
from tilewright.tuner.sampling import Sampler, SpaceWork

pytestmark = pytest.mark.usefixtures("emulated")


def test_shared_memory_is_the_compilers_figure_and_what_does_not_fit_is_not_measured():
    asked = []
    kernel = tilewright.autotune(
        space={"BM": [128], "BN": [128], "BK": [128], "num_stages": [3, 4]},
        measure=lambda config: asked.append(config.num_stages) or 1.0,
    )(product)
    multiply(kernel)
    assert asked == [3]
    need = 4 * 2 * 128 * 128 * 2
    assert kernel.why(num_stages=4).endswith(
        f"left out by resources: the kernel needs {need} bytes of shared memory, "
        f"but sm_90 allows {227 * 1024}"
    )


@pytest.mark.parametrize(
    ("sizes", "shape", "chosen"),
    [
        ([2, 128], (4096, 4096, 4096), 128),
        ([2, 128], (16, 4096, 4096), 2),  # It is memory-bound, so padding costs nothing.
        ([1, 2], (4096, 4096, 4096), 1),
    ],
)
def test_a_dot_below_the_smallest_instruction_is_left_out_where_its_padding_costs(
    monkeypatch, sizes, shape, chosen
):
    smallest = Intrinsic(
        name="mma", mnk=(16, 8, 16), element_types=("f16", "f16", "f32"), vector_types=(None,) * 3
    )
    monkeypatch.setattr(Target, "intrinsics", (smallest,))
    monkeypatch.setattr(product, "run", lambda *args, **kwargs: None)
    kernel = tilewright.autotune(
        space={"BM": sizes, "BN": [128], "BK": [64]}, measure=lambda c: c.kwargs["BM"]
    )(product)
    M, N, K = shape
    tensors = (torch.empty(each, device="cuda").half() for each in ((M, K), (K, N), (M, N)))
    kernel[lambda meta: (triton.cdiv(M, meta["BM"]), N // meta["BN"])](*tensors, M, N, K)
    assert kernel.best_config.kwargs["BM"] == chosen
    assert ("is 2x128x64, but the smallest for f16" in kernel.why(BM=2)) == (chosen == 128)


def test_each_exclusion_names_its_constraint():
    def at_most_half(meta):
        return meta["BLOCK"] <= meta["n"] // 2

    kernel = tilewright.autotune(
        space={"BLOCK": [32, 48, 64, 256, 512], "num_warps": [3, 4, 64]},
        constraints=[at_most_half, lambda meta: meta["BLOCK"] != 256],
        prune_configs_by={
            "early_config_prune": lambda configs, named, **_: [
                each for each in configs if each.kwargs["BLOCK"] * named["n"] != 32000
            ]
        },
        measure=FakeMeasure(),
    )(increment)
    count_up(kernel)
    for block, warps, said in [
        (512, 4, "left out by constraint: at_most_half"),
        (256, 4, "left out by constraint: the lambda at test_left_out_configs.py:"),
        (32, 4, "left out by prune_configs_by"),
        (48, 4, "left out by compiler: arange's range must be a power of 2"),
        (64, 3, "left out by threads: num_warps must be a power of two"),
        (64, 64, "left out by threads: it needs 2048, but sm_90 allows 1024"),
        (64, 4, "chosen: it took 20 us"),
        (128, 4, "not in the space"),
    ]:
        assert said in kernel.why(triton.Config({"BLOCK": block}, num_warps=warps))


def test_a_space_with_nothing_left_says_why():
    kernel = tilewright.autotune(space={"BLOCK": [32, 64]}, constraints={"never": lambda _: False})
    with pytest.raises(UsageError, match=r"increment has no config left: constraint: never \(2\)"):
        count_up(kernel(increment))


@triton.jit
def unmasked(x, BLOCK: tl.constexpr):
    tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


@pytest.mark.parametrize(
    ("grid", "left_out"),
    [
        (lambda meta: (triton.cdiv(192, meta["BLOCK"]),), {128: "bounds"}),
        ((3,), {32: "coverage", 128: "bounds"}),
    ],
)
def test_a_config_must_neither_overrun_a_buffer_nor_leave_its_end_out(grid, left_out):
    measure = FakeMeasure()
    kernel = tilewright.autotune(space={"BLOCK": [32, 64, 128]}, measure=measure)(unmasked)
    kernel[grid](torch.empty(192, device="cuda"))
    assert set(measure.asked) == {32, 64, 128} - left_out.keys()
    for block, rule in left_out.items():
        assert f"left out by {rule}" in kernel.why(BLOCK=block)


@triton.jit
def partial_sums(x, sums, BLOCK: tl.constexpr):
    tile = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.store(sums + tl.program_id(0), tl.sum(tile))


def test_a_listed_constant_that_sizes_a_buffer_keeps_the_value_that_fills_it():
    kernel = tilewright.autotune(space={"BLOCK": [32, 64, 128]}, measure=FakeMeasure())(
        partial_sums
    )
    x, sums = torch.ones(256, device="cuda"), torch.empty(4, device="cuda")
    kernel[lambda meta: (256 // meta["BLOCK"],)](x, sums)
    assert sums.tolist() == [64] * 4


@triton.jit
def copy_tile(source, out, BLOCK: tl.constexpr):
    out.store([0, 0], source.load([0, 0]))


def test_a_descriptor_block_must_be_16_bytes_wide():
    def shape_blocks(named):
        named["source"].block_shape = named["out"].block_shape = [8, named["BLOCK"]]

    measure, tensors = FakeMeasure(best=1), [torch.ones(8, 8, device="cuda") for _ in range(2)]
    template = triton.Config({}, pre_hook=shape_blocks)
    kernel = tilewright.autotune([template], space={"BLOCK": [2, 4]}, measure=measure)(copy_tile)
    kernel[(1,)](*(TensorDescriptor.from_tensor(each, [8, 8]) for each in tensors))
    assert measure.asked == [4]
    assert "descriptor's block must have at least 16 bytes" in kernel.why(BLOCK=2)


@pytest.fixture
def sampled():
    axes = {"BM": [32, 64, 128], "BN": [32, 64], "BK": [16, 32, 64]}
    configs = space.product([triton.Config({})], axes)
    tensors = [torch.empty(512, 512, device="cuda").half() for _ in range(3)]
    args = (*tensors, 512, 512, 500)
    site = CallSite(product, args, {}, lambda meta: (512 // meta["BM"], 512 // meta["BN"]))
    sampler = Sampler(site)
    return configs, sampler, SpaceWork(sampler, configs)


def test_the_work_of_every_config_follows_from_the_ir_of_a_few(sampled):
    configs, sampler, work = sampled
    assert len(sampler.samples) == 6
    (dot,) = (each for each in work.steps if each.step.kind == "dot")
    for at, config in enumerate(configs):
        m, n, k = config.kwargs.values()
        assert [size[at] for size in dot.shape] == pytest.approx([m, n, k])
        assert dot.runs[at] == pytest.approx(512 // m * (512 // n) * triton.cdiv(500, k))


def test_spills_lower_a_rank_and_do_not_exclude(sampled):
    configs, _, work = sampled
    model = CostModel(work.steps, configs, np.full(len(configs), 64.0), tilewright.target("h100"))
    times = []
    for spilled in (0, 400):
        model.learn({0: Build(warps=4, shared_bytes=8192, registers=255, spill_bytes=spilled)})
        times.append(model.seconds()[0] * model.penalties()[0])
    assert times[0] < times[1] < 10 * times[0]
