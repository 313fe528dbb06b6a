import copy

import pytest
import triton
import triton.language as tl
from triton._C.libtriton import ir as bindings

from tilewright import ir
from tilewright.ir import enums


@triton.jit
def kernel(x, low, high, stride):
    total = 0
    for i in range(low, high, stride):
        total += tl.load(x + i, mask=low >= stride)
    tl.store(x, total)
    tl.atomic_max(x, high, sem="release", scope="cta")
    tl.make_tensor_descriptor(x, [low, high], [stride, 1], [4, 4]).atomic_add(
        [low, stride], tl.zeros([4, 4], tl.int32)
    )


@pytest.fixture
def module(parse_kernel):
    return parse_kernel(kernel, "*i32", "i32", "i32", "i32")


@pytest.fixture
def ops(module):
    return {op.name: op for op in module.walk()}


def test_operands_and_regions_are_read_by_name(module, ops):
    x, low, high, stride = module.entry.parameters
    loop, load, store = ops["scf.for"], ops["tt.load"], ops["tt.store"]
    assert (loop.lb, loop.ub, loop.step, len(loop.init_args)) == (low, high, stride, 1)
    assert load in loop.body[0].ops
    assert (load.mask, load.other) == (ops["arith.cmpi"].result, None)
    assert (store.ptr, store.value, store.mask) == (x, loop.result, None)
    assert ops["tt.make_tensor_descriptor"].shape == (low, high)
    assert ops["tt.descriptor_reduce"].indices == (low, stride)


def test_an_evaluators_values_get_the_operands_names(ops):
    assert vars(ops["scf.for"].named([0, 9, 2, "a"])) == {
        "lb": 0,
        "ub": 9,
        "step": 2,
        "init_args": ["a"],
    }


def test_a_name_that_the_operation_lacks_is_refused(ops):
    with pytest.raises(AttributeError, match=r"tt\.store has no .* 'other'"):
        _ = copy.copy(ops["tt.store"]).other


def test_enums_are_decoded(ops):
    atomic = ops["tt.atomic_rmw"]
    decoded = atomic.atomic_rmw_op, atomic.sem, atomic.scope, ops["arith.cmpi"].predicate
    assert [member.name for member in decoded] == ["MAX", "RELEASE", "CTA", "SGE"]
    assert ops["tt.load"].padding is None


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (enums.RMWOp, "ATOMIC_OP"),
        (enums.DescriptorReduceKind, "DESCRIPTOR_REDUCE_KIND"),
        (enums.MemSemantic, "MEM_SEMANTIC"),
        (enums.MemSyncScope, "MEM_SYNC_SCOPE"),
        (enums.PaddingOption, "PADDING_OPTION"),
        (enums.InputPrecision, "INPUT_PRECISION"),
        (enums.ScaleDotElemType, "ScaleDotElemTypeTY"),
        (enums.RoundingMode, "ROUNDING_MODE"),
    ],
)
def test_enums_agree_with_the_installed_triton(ours, theirs):
    members = getattr(bindings, theirs).__members__
    assert {each.name: each.value for each in ours} == {n: m.value for n, m in members.items()}


def test_effects_say_what_an_operation_does_and_through_which_operand(module, ops):
    effects = {name: op.effect for name, op in ops.items() if op.effect}
    assert effects == {
        "tt.load": ir.Effect.READ,
        "tt.store": ir.Effect.WRITE,
        "tt.atomic_rmw": ir.Effect.UPDATE,
        "tt.descriptor_reduce": ir.Effect.UPDATE,
    }
    assert ops["tt.descriptor_reduce"].address is ops["tt.make_tensor_descriptor"].result
    assert ops["tt.addptr"].address is None
