"""`tilewright.prove`: from correct examples to a proof, or to the smallest failing shapes."""

import math
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from prover import prover_kernels as kernels
from triton.tools.tensor_descriptor import TensorDescriptor

import tilewright
from tilewright.errors import UsageError

SOURCE = Path(kernels.__file__).read_text().splitlines()
REPAIRED, FAULTY = 0, 1  # A proof would try both values of a boolean.


def empty(*shape):
    return torch.empty(shape)


def said(proof):
    assert proof.verdict == "proved", proof
    return "\n".join(proof.assumptions)


FAULTS = {
    "tail mask": (kernels.add, [(256,), (256,)], "out-of-bounds", [(1,), (1,)]),
    "grid-stride bound": (kernels.grid_stride, [(1024,)], "out-of-bounds", [(1,)]),
    "short grid-stride bound": (kernels.whole_blocks, [(1024,)], "uninitialized", [(1,)]),
    "capped grid": (kernels.capped, [(1024,)], "uninitialized", [(65535 * 64 + 1,)]),
    "K-loop tail": (kernels.matmul, [(32, 32), (32, 32)], "out-of-bounds", [(1, 1), (1, 1)]),
    "overlapping store": (kernels.centre, [(4, 64)], "race", [(2, 1)]),
    "int32 offset": (kernels.copy, [(2048,)], "index-overflow", [(2**31 + 1,)]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refuted_at_its_smallest_shapes_and_its_repair_is_proved(fault):
    function, shapes, kind, smallest = FAULTS[fault]
    examples = [empty(*shape) for shape in shapes]
    limit = {"max_elements": 2**33} if fault == "int32 offset" else {}

    refuted = tilewright.prove(function, *examples, FAULTY, **limit)
    assert refuted.verdict == "refuted"
    assert [
        (it.kind, SOURCE[it.line - 1].rpartition("# fault: ")[2]) for it in refuted.findings
    ] == [(kind, fault)]
    assert list(refuted.counterexample.shapes.values()) == smallest
    assert tilewright.prove(function, *examples, REPAIRED, **limit).verdict == "proved"


@pytest.mark.parametrize(
    ("function", "examples", "kind"),
    [
        (kernels.centre, [empty(4, 64)], "race"),
        (kernels.softmax, [empty(8, 64)[:, :32]], "out-of-bounds"),
        (kernels.scatter_add, [empty(10, 8), torch.tensor([1, 3, 1, 9]), empty(4, 8)], "race"),
    ],
)
def test_the_printed_call_shows_the_fault(function, examples, kind):
    call = str(tilewright.prove(function, *examples, FAULTY).counterexample)
    with tilewright.check(compile=False) as report:
        eval(call, {"torch": torch, function.__name__: function})
    assert [finding.kind for finding in report.findings] == [kind]


def test_a_result_that_starts_as_zeros_need_not_be_written_whole():
    proof = tilewright.prove(lambda x: kernels.whole_blocks(x, True, torch.zeros_like), empty(1024))
    assert proof.verdict == "proved"


def test_an_int32_offset_is_proved_below_the_limit_with_the_size_where_it_ends():
    text = said(tilewright.prove(kernels.copy, empty(2048), FAULTY))
    assert "more than 2,147,483,647 elements" in text
    assert f"overflow at about {2**31 + 1:,} elements" in text


def test_assumptions_name_the_asserts_the_layout_and_the_index_range():
    text = said(tilewright.prove(kernels.softmax, empty(8, 64)[:, :32], REPAIRED))
    assert "raises AssertionError when x.shape[1] >= 65" in text
    assert "gaps as in the example" in text
    ids = torch.tensor([1, 3, 1, 9])
    text = said(tilewright.prove(kernels.scatter_add, empty(10, 8), ids, empty(4, 8), REPAIRED))
    assert (
        "the values in ids, when a kernel reads them, are at least 0 and below table.shape[0]"
        in text
    )
    assert "rows.shape[0] == ids.shape[0]" in text
    assert "table.shape[1] is 8" in text


def test_a_scatter_is_proved_only_for_distinct_indices_and_only_if_the_example_has_them():
    def verdict(ids):
        return tilewright.prove(
            kernels.scatter_add, empty(10, 8), torch.tensor(ids), empty(3, 8), FAULTY
        )

    assert "all differ" in said(verdict([7, 2, 5]))
    assert verdict([7, 2, 7]).verdict == "refuted"


@triton.jit
def fill(out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, at, mask=at < n)


def test_a_branch_that_the_example_does_not_take_is_followed():
    def launch(x):
        n = x.numel()
        fill[(triton.cdiv(n, 64),)](x, n + 1 if n > 5000 and n % 7 == 3 else n, BLOCK=64)

    assert tilewright.prove(launch, empty(128)).counterexample.shapes == {"x": (5001,)}


@pytest.mark.parametrize("broken", [1, 48])
def test_sizes_that_triton_specializes_are_covered(broken):
    def launch(x):
        fill[(1,)](x, x.numel() + (1 if x.numel() == broken else 0), BLOCK=64)

    assert tilewright.prove(launch, empty(20)).counterexample.shapes == {"x": (broken,)}


@triton.jit
def fill_row(out_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out_ptr + at, at, mask=(at < n) | (BLOCK == 16))


def test_every_block_that_a_size_can_pick_is_covered():
    def launch(x):
        assert len(x) <= 64
        fill_row[(1,)](x, len(x), BLOCK=triton.next_power_of_2(len(x)))

    assert tilewright.prove(launch, empty(64)).counterexample.shapes == {"x": (9,)}


def test_every_autotuning_config_is_covered():
    tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 16)], key=["n"])(fill_row)
    proof = tilewright.prove(lambda x: tuned[(1,)](x, x.numel()), empty(32))
    assert proof.counterexample.shapes == {"x": (1,)}


@triton.jit
def fill_fixed(out_ptr, N: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, at)


def test_a_size_that_is_a_constant_is_sampled_at_other_values():
    def launch(x):
        fill_fixed[(triton.cdiv(len(x), 64),)](x, len(x), BLOCK=64)

    assert tilewright.prove(launch, empty(128)).verdict == "refuted"


@triton.jit
def row_sums(x_ptr, out_ptr, pitch, cols):
    total = 0.0
    for col in range(cols):
        total += tl.load(x_ptr + tl.program_id(0) * pitch + col)
    tl.store(out_ptr + tl.program_id(0), total)


def test_a_square_example_does_not_hide_a_mix_up_of_sizes():
    def launch(x, out, axis):
        row_sums[(x.shape[0],)](x, out, x.shape[axis], x.shape[1])

    assert "out.shape[0] == x.shape[0]" in said(tilewright.prove(launch, empty(8, 8), empty(8), 1))
    assert tilewright.prove(launch, empty(8, 8), empty(8), 0).counterexample.shapes["x"] == (2, 1)


def test_an_integer_that_is_a_size_in_the_example_follows_that_size():
    proof = tilewright.prove(lambda x, n: fill[(math.ceil(n / 64),)](x, n, 64), empty(4, 32), 128)
    assert "n == x.shape[0] * x.shape[1]" in said(proof)


def test_a_backward_is_followed_and_real_parameters_are_left_alone():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return kernels.add(x, x, False)

        @staticmethod
        def backward(ctx, dy):
            assert dy.is_cuda
            assert dy.device == torch.device("cuda", 0)
            return kernels.add(dy, dy, True)

    weight = torch.ones(1, requires_grad=True)

    def step(x):
        y = Doubled.apply(x * weight)
        y.backward(torch.empty_like(y))

    assert tilewright.prove(step, empty(256)).verdict == "refuted"
    assert weight.grad is None


def test_a_size_stays_that_of_a_weight_which_the_function_holds():
    weight = torch.ones(64)

    def launch(x):
        fill_row[(1,)](weight, len(x), BLOCK=triton.next_power_of_2(len(x)))

    assert "x.shape[0] == 64" in said(tilewright.prove(launch, empty(64)))


def test_it_works_inside_a_check_and_on_any_device_and_restores_everything():
    before = len, math.sqrt, triton.JITFunction.run, torch.cuda.is_available
    meta = torch.empty(256, device="meta")
    assert tilewright.prove(kernels.add, meta, meta, REPAIRED).verdict == "proved"
    with tilewright.check(compile=False) as report:
        x = torch.ones(256, device="cuda")
        assert tilewright.prove(kernels.add, x, x.clone(), FAULTY).verdict == "refuted"
        assert x.is_cuda
        assert kernels.add(x, x, False).sum().item() == 512
    assert (report.launches, report.findings) == (1, [])
    assert before == (len, math.sqrt, triton.JITFunction.run, torch.cuda.is_available)


@triton.jit
def through_table(table_ptr):
    tl.store(tl.load(table_ptr).to(tl.pointer_type(tl.int32)), 0)


def by_type(x):
    fill[(1,)](x, x.numel() + isinstance(x.numel(), int), BLOCK=64)


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (lambda x: x + 1, {}, "launches no kernel"),
        (lambda x: x.view(7, 7), {}, "raises RuntimeError"),
        (lambda x: through_table[(1,)](x.long()), {}, "does not come from a tensor argument"),
        (lambda x: fill[(1,)](x, 1, BLOCK=3), {}, "does not compile"),
        (lambda x: fill[(1,)](x, x.long().sum().item(), BLOCK=64), {}, "function computes"),
        (lambda x: kernels.add(x, x, False), {"timeout": 1e-9}, "time ran out"),
        (by_type, {}, "other launches"),
    ],
)
def test_what_cannot_be_decided_is_unknown_with_the_reason(function, options, reason):
    proof = tilewright.prove(function, empty(16), **options)
    assert (proof.verdict, proof.assumptions) == ("unknown", ())
    assert reason in str(proof)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tilewright.prove(fill, empty(4)), "not the kernel itself"),
        (lambda: tilewright.prove(empty(4)), "needs a function"),
        (lambda: tilewright.prove(kernels.add, empty(4)), "do not fit"),
        (lambda: tilewright.prove(kernels.copy, empty(4), FAULTY, max_elements=0), "max_elements"),
        (lambda: tilewright.prove(kernels.copy, empty(4), FAULTY, timeout=-1), "timeout"),
    ],
)
def test_a_wrong_call_names_its_cause(call, message):
    with pytest.raises(UsageError, match=message):
        call()


@triton.jit
def clear_blocks(desc):
    desc.store([tl.program_id(0) * 16], tl.zeros((16,), tl.float32))


@pytest.mark.parametrize(("beyond", "kinds"), [(0, []), (16, ["out-of-bounds"])])
def test_a_host_descriptor_may_cover_its_tensor_but_not_more(beyond, kinds):
    def clear(x):
        size = len(x) + beyond
        clear_blocks[(triton.cdiv(size, 16),)](TensorDescriptor(x, [size], [1], [16]))

    proof = tilewright.prove(clear, empty(64))
    assert proof.verdict == ("refuted" if kinds else "proved"), proof
    assert [finding.kind for finding in proof.findings] == kinds
