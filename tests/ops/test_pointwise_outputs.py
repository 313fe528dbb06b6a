import pytest
import torch

import tilewright

pytestmark = pytest.mark.usefixtures("real_or_emulated_gpu")


@tilewright.pointwise
def add(x, y):
    return x + y


@tilewright.pointwise
def sum_and_difference(x, y):
    return x + y, x - y


def counting(*shape):
    return torch.arange(float(torch.Size(shape).numel()), device="cuda").view(shape)


def test_an_output_with_gaps_is_written_and_its_gaps_are_not():
    x, memory = counting(4, 3), torch.zeros(3, 8, device="cuda")
    out = memory[:, ::2].t()
    assert add(x, x, out=out) is out
    assert torch.equal(out, 2 * x) and not memory[:, 1::2].any()


def test_an_input_may_be_the_output():
    x = counting(6)
    for _ in range(2):
        add(x, x, out=x)
    assert torch.equal(x, 4 * counting(6))


def test_outputs_may_be_given_together_or_by_number():
    x, first, second = counting(3), counting(3), counting(3)
    sum_and_difference(x, 1, out=(first, second))
    assert (first.tolist(), second.tolist()) == ([1, 2, 3], [-1, 0, 1])
    made, given = sum_and_difference(x, 2, out1=second)
    assert given is second and (made.tolist(), given.tolist()) == ([2, 3, 4], [-2, -1, 0])


def test_an_output_is_resized_with_a_warning_unless_it_is_empty():
    x = counting(2, 3).t()
    for _ in range(2):
        out = add(x, x, out=torch.empty(0, device="cuda"))
        assert torch.equal(out, 2 * x) and out.stride() == x.stride()
    with pytest.warns(UserWarning, match="was resized"):
        assert torch.equal(add(x, x, out=counting(5)), 2 * x)


def test_the_result_is_rounded_to_its_own_dtype_before_that_of_the_output():
    x = torch.tensor([100], dtype=torch.int8, device="cuda")
    assert add(x, x, out=counting(1)).item() == -56


WRONG_OUTPUTS = {
    "expanded": lambda x: (x, x, x[:1].expand(4, 4)),
    "shifted": lambda x: (x[:3], x[:3], x[1:]),
    "transposed": lambda x: (x, x, x.t()),
    "broadcast from itself": lambda x: (x, x[0], x),
    "too small in place": lambda x: (row := x[0].clone(), x, row),
    "of a lower category": lambda x: (x, x, x.long()),
}


@pytest.mark.parametrize("make", WRONG_OUTPUTS.values(), ids=WRONG_OUTPUTS)
def test_a_wrong_output_raises_the_error_of_pytorch_and_writes_nothing(make):
    x, y, out = make(counting(4, 4))
    before = out.clone()
    with pytest.raises(RuntimeError) as expected:
        torch.add(x, y, out=out)
    with pytest.raises(RuntimeError) as raised:
        add(x, y, out=out)
    assert str(raised.value) == str(expected.value)
    assert torch.equal(out, before)


def test_a_fast_path_still_sees_an_overlap():
    x = counting(32)
    add(x[:8], 1, out=x[8:16])
    add(x[8:16], 1, out=x[:8])
    for start, out_start in ((0, 4), (4, 0)):
        with pytest.raises(RuntimeError, match="single memory location"):
            add(x[start : start + 8], 1, out=x[out_start : out_start + 8])


def test_autograd_notices_that_a_saved_tensor_was_overwritten():
    x, weight = counting(3), counting(3).requires_grad_()
    loss = (x * weight).sum()
    add(x, x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_gradient_is_never_silently_dropped():
    weight = counting(3).requires_grad_()
    result = add(weight, 1)
    assert result.tolist() == [1, 2, 3]
    with pytest.raises(RuntimeError, match="add has no derivative"):
        (result + weight).sum().backward()
    with pytest.raises(RuntimeError, match="don't support automatic differentiation"):
        add(weight, 1, out=counting(3))


def test_a_negated_view_is_read_with_its_sign():
    x = counting(3)
    assert [add(each, 0).tolist() for each in (x, torch._neg_view(x))] == [[0, 1, 2], [0, -1, -2]]


def test_two_outputs_must_not_share_memory():
    x, memory = counting(4), counting(12)
    sum_and_difference(x, 1, out=(memory[:4], memory[4:8]))
    with pytest.raises(RuntimeError, match="single memory location"):
        sum_and_difference(x, 1, out=(memory[:4], memory[:4]))


@pytest.mark.parametrize("result", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("wanted", [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int64])
def test_an_output_of_a_lower_category_gets_pytorchs_message(result, wanted):
    x, out = torch.ones(2, dtype=result), torch.ones(2, dtype=wanted)
    with pytest.raises(RuntimeError) as expected:
        torch.add(x, x, out=out)
    with pytest.raises(RuntimeError) as raised:
        add(x.cuda(), x.cuda(), out=out.cuda())
    assert str(raised.value) == str(expected.value)
