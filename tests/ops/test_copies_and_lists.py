"""Casts, copies, `cat` and the `_foreach` operators, beyond what the OpInfo samples reach."""

import copy
import math

import pytest
import torch

import tilewright
from tilewright import ops
from tilewright.ops import dtypes, schedule

pytestmark = pytest.mark.usefixtures("real_or_emulated_gpu")


def randn(*shape):
    return torch.randn(shape, device="cuda")


def names(labels):
    return [label.split()[1].lower() for label in labels]


def kernels(operator, *args):
    return operator.source(*args).count("@triton.jit")


@pytest.mark.parametrize("dtype", sorted(dtypes.FLOAT8, key=str), ids=str)
def test_fp8_has_the_bits_of_pytorch_for_every_half_and_back_for_every_byte(dtype):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).float()
    beside_ties = torch.cat([halves.nextafter(halves * 2), halves.nextafter(halves * 0)])
    x = torch.cat([halves, beside_ties, torch.tensor([1e30, -1e30, 1e-42])])
    x = torch.where(x.isnan(), math.nan, x)
    ours = ops._to_copy(x.cuda(), dtype=dtype).cpu()
    assert torch.equal(ours.view(torch.uint8), x.to(dtype).view(torch.uint8))
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    back = ops._to_copy(codes.cuda(), dtype=torch.float32).cpu()
    torch.testing.assert_close(back, codes.float(), rtol=0, atol=0, equal_nan=True)


def test_a_pointwise_function_reads_and_writes_fp8():
    @tilewright.pointwise
    def scaled(x, scale):
        return x * scale

    x = torch.tensor([1.5, -448.0], device="cuda").to(torch.float8_e4m3fn)
    assert scaled(x, 2.0).tolist() == [3, -896]
    assert scaled(x.float(), 0.5, out=x).float().tolist() == [0.75, -224]


def test_large_complex_tensors_in_any_layout(calls):
    z, w = torch.randn(2, 70, 70, dtype=torch.complex64, device="cuda")
    for other in (w.t(), w[0], w[0, 0], 2j, 3 + 1j, w.real, w.conj()):
        torch.testing.assert_close(ops.mul(z, other), z * other)
    assert len(calls()) == 7


def test_nan_to_num_takes_each_part_of_a_complex_number(calls):
    z = torch.tensor([complex(math.nan, 1), complex(-math.inf, math.inf)], device="cuda")
    assert torch.equal(ops.nan_to_num(z, 2.0, 3.0), z.nan_to_num(2.0, 3.0)) and calls()


def test_a_copy_leaves_to_pytorch_what_is_not_on_one_device_or_not_plain(calls):
    x = torch.tensor([1 + 2j, 3j], device="cuda")
    with tilewright.enable(include=["copy", "clone", "_to_copy"]):
        results = (
            x.conj().clone(),
            x.cpu(),
            torch.empty_like(x).copy_(x.conj()),
            x.conj().imag.clone(),
        )
    assert [each.tolist() for each in results] == [
        [1 - 2j, -3j],
        [1 + 2j, 3j],
        [1 - 2j, -3j],
        [-2, -3],
    ]


def test_a_fill_value_may_change_but_must_fit_on_the_fast_path_too(calls):
    x = torch.zeros(3, dtype=torch.float16, device="cuda")
    for value in (1.0, 2.5, -math.inf, 65504.0, 7):
        assert ops.fill_(x, value).tolist() == [value] * 3
    assert len(calls()) == 5
    with pytest.raises(RuntimeError, match="without overflow"):
        ops.masked_fill(x, x > 0, -1e9)


def test_cat_joins_many_layouts_and_dtypes_in_few_launches():
    for _ in range(2):  # The second time is on the fast path, with other addresses.
        whole = randn(70, 200)
        parts = [whole[:, 1:80], randn(90, 70).t(), whole.half(), *randn(9, 70, 3)]
        assert torch.equal(ops.cat(parts, 1), torch.cat(parts, 1))
    assert kernels(ops.cat, list(randn(30, 3, 5)), 1) == 1


def test_cat_in_a_tuple_keeps_its_gradient():
    x = randn(2).requires_grad_()
    ops.cat((x, x)).sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_lists_of_any_sizes_share_a_launch_and_take_new_scalars(calls):
    sizes = [1, 5000, 0, 33, 1024] * 2
    lists = [[randn(size) for size in sizes] for _ in range(3)]
    for step in (1.0, 2.0):
        scalars = [step + at for at in range(len(sizes))]
        expected = torch._foreach_addcmul(*lists, scalars)
        ops._foreach_addcmul_(*lists, scalars)
        torch.testing.assert_close(lists[0], list(expected))
    assert len(calls()) == 2 and kernels(ops._foreach_addcmul_, *lists, scalars) == 1


@pytest.mark.slow
def test_a_list_may_be_long_unaligned_strided_and_of_several_dtypes():
    whole = randn(300)
    given = [*whole.split(3), randn(70, 90).t(), randn(70, 90)[:, ::2], randn(5).double()]
    torch.testing.assert_close(ops._foreach_mul(given, 3), [each * 3 for each in given])
    given.append(randn(40000))
    torch.testing.assert_close(ops._foreach_norm(given), [each.norm() for each in given])


def test_the_norms_of_a_list_share_the_memory_for_their_partial_sums(monkeypatch):
    monkeypatch.setattr(schedule, "_SLAB_ELEMENTS", 64)
    given = [randn(size) for size in (1, 9000, 40000, 17, 300000, 8193, 5)]
    for _ in ("planned", "repeated"):
        torch.testing.assert_close(ops._foreach_norm(given), [each.norm() for each in given])
    requests = torch.cuda.memory_stats()["allocation.all.allocated"]
    ops._foreach_norm(given)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] - requests == len(given) + 3


def test_a_tensor_twice_in_a_written_list_is_left_to_pytorch(calls):
    a, b = randn(4), randn(4)
    ops._foreach_neg_([a, b])
    ops._foreach_neg_([a, a])
    assert len(calls()) == 1


def test_autograd_learns_of_a_write_to_a_list():
    x = randn(2).requires_grad_()
    y = x.exp()
    with tilewright.enable(include="_foreach_mul"), torch.no_grad():
        torch._foreach_mul_([y], 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    "optimizer",
    ["AdamW", *(pytest.param(it, marks=pytest.mark.slow) for it in ("SGD", "RMSprop", "Adamax"))],
)
def test_a_default_optimizer_takes_the_same_steps(calls, optimizer):
    def trained(model):
        chosen = getattr(torch.optim, optimizer)(model.parameters(), lr=0.1)
        for _ in range(3):
            for each in model.parameters():
                each.grad = each.detach() + 1
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            chosen.step()
        return list(model.parameters())

    model = torch.nn.Linear(5, 3, device="cuda")
    expected = trained(copy.deepcopy(model))
    with tilewright.enable(report=True) as switch:
        actual = trained(model)
    torch.testing.assert_close(actual, expected)
    assert "_foreach_norm" in names(calls())
    assert not [name for name, _ in switch.report.fell_back if "foreach" in name]
