import itertools

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import tilewright
from tilewright.errors import UsageError
from tilewright.ops import dtypes, promotion
from tilewright.ops.promotion import Priority, RuntimeInput

pytestmark = pytest.mark.usefixtures("real_or_emulated_gpu")


@tilewright.pointwise
def reciprocal(x):
    return 1.0 / x


@tilewright.pointwise
@triton.jit
def add(x, y):
    return x + y


def of(dtype, *values):
    return torch.tensor(values, device="cuda").to(dtype)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_common_dtype_is_that_of_pytorch_for_every_pair():
    examples = [(RuntimeInput(torch.bool, Priority.NUMBER, False), True)]
    examples += [(RuntimeInput(torch.int64, Priority.NUMBER, False), 2)]
    examples += [(RuntimeInput(torch.float32, Priority.NUMBER, False), 2.5)]
    for dtype in dtypes.ALL:
        examples.append(
            (RuntimeInput(dtype, Priority.DIMENSIONED, True), torch.ones(1, dtype=dtype))
        )
        examples.append((RuntimeInput(dtype, Priority.ZERO_DIM, True), torch.ones((), dtype=dtype)))
    for (first, x), (second, y) in itertools.product(examples, repeat=2):
        assert promotion.common_dtype((first, second), (0, 1)) == torch.result_type(x, y)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (torch.bool, torch.bool),
        (torch.uint8, torch.int8),
        (torch.int64, torch.float16),
        (torch.float16, torch.bfloat16),
    ],
)
def test_tensors_are_promoted_as_in_pytorch(left, right):
    x, y = of(left, 0, 1, 1, 2049), of(right, 0, 0, 1, 0.5)
    assert_same(add(x, y), x + y)


def test_numbers_and_0_dim_tensors_have_a_lower_priority():
    x = of(torch.int8, 1, 127)
    for y in (1, 1.5, np.float32(0.5), torch.tensor(3), torch.tensor(5)):
        assert_same(add(x, y), x + (y.item() if isinstance(y, np.generic) else y))


def test_float64_stays_float64_in_tensors_and_numbers():
    x = of(torch.float64, 3, 7) + 1e-12
    assert_same(reciprocal(x), 1 / x)
    assert_same(add(x, 0.1), x + 0.1)


def test_half_precision_is_computed_in_float32():
    @tilewright.pointwise
    def there_and_back(x):
        return x * x / x

    x = of(torch.float16, 1024)
    assert_same(there_and_back(x), x)


def test_a_bare_function_has_the_result_types_of_its_expression():
    @tilewright.pointwise
    def several(x):
        return x // 2, x / 2, x > 2, x.to(tl.uint8)

    x = of(torch.int16, 1, 4)
    assert_same(several(x), (x // 2, x / 2, x > 2, x.to(torch.uint8)))


def test_integers_become_floats_for_a_body_that_needs_them():
    @tilewright.pointwise
    def grow(x):
        return tl.exp(x)

    x = of(torch.int32, 0, 1)
    torch.testing.assert_close(grow(x), x.exp())


def test_integers_follow_the_default_dtype():
    x = of(torch.int32, 3)
    assert reciprocal(x).dtype is torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(reciprocal(x), 1 / x)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_mask_stays_a_mask_beside_floats():
    @tilewright.pointwise
    def keep(mask, x):
        return tl.where(~mask & (x > 0), x, 0)

    mask, x = of(torch.bool, 0, 0, 1), of(torch.bfloat16, 2, -2, 2)
    assert_same(keep(mask, x), of(torch.bfloat16, 2, 0, 0))


def test_integers_stay_integers_beside_floats_for_a_body_that_needs_them():
    @tilewright.pointwise
    def unpack(packed, scale):
        return (packed & 15) * scale, packed >> 4

    packed, scale = of(torch.uint8, 0x23), of(torch.float16, 0.5)
    assert_same(unpack(packed, scale), ((packed & 15) * scale, packed >> 4))


def test_promotion_methods_give_each_result_its_own_rule():
    @tilewright.pointwise(promotion_methods=[(0, 1, "INT_TO_FLOAT"), (0, 1, "ALWAYS_BOOL")])
    def ratio(x, y, scale=2):
        return scale * x / y, x < y

    x, y = of(torch.int64, 1, 8), of(torch.uint8, 2, 4)
    assert_same(ratio(x, y), (2 * x / y, x < y))
    assert_same(ratio(x, scale=3, y=y)[0], 3 * x / y)


def test_a_comparison_rounds_a_number_to_the_dtype_of_the_tensor():
    x = of(torch.bfloat16, 0.1)
    assert tilewright.ops.eq(x, 0.1).item()


def test_a_constexpr_chooses_the_kernel():
    @tilewright.pointwise
    def step(x, way: tl.constexpr):
        return x + 1 if way == "up" else x - 1

    x = of(torch.float32, 5)
    assert [step(x, way).item() for way in ("up", "down", "up")] == [6, 4, 6]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda x: (x, "2"), TypeError, "`y` must be a tensor or a real number, not a str"),
        (lambda x: (x, x.cfloat()), TypeError, "`y` is torch.complex64"),
        (lambda x: (x, 2**63), TypeError, "does not fit in an int64"),
        (lambda x: (x.cpu(), 1), TypeError, "its tensors are on cpu"),
        (lambda x: (1, 2), TypeError, "it got none"),
        (lambda x: (x, x.to_sparse()), TypeError, "not a strided tensor"),
        (lambda x: (x,), TypeError, "missing its input `y`"),
        (lambda x: (x, x, x), TypeError, "takes 2 inputs"),
        (lambda x: (x, x.cpu()), RuntimeError, "on the same device"),
        (lambda x: (x, x[:2]), RuntimeError, r"tensor a \(3\) must match .* tensor b \(2\)"),
    ],
)
def test_a_wrong_call_names_its_cause(make, error, words):
    with pytest.raises(error, match=words):
        add(*make(of(torch.float32, 1, 2, 3)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"promotion_methods": "FLOAT"}, "not a kind of promotion"),
        ({"promotion_methods": [(0, 2, "DEFAULT")]}, "positions from 0 to 1"),
        ({"promotion_methods": [(0, "DEFAULT"), (1, "DEFAULT")]}, "returns 1 value"),
        ({"is_tensor": [True]}, "a bool for each"),
        ({"tiling": 1024}, "must be a tilewright.ops.Tiling"),
    ],
)
def test_wrong_options_name_their_cause(options, words):
    with pytest.raises(UsageError, match=words):
        tilewright.pointwise(**options)(add.formula.body)(of(torch.float32, 1), 1)


def test_is_tensor_is_enforced():
    shift = tilewright.pointwise(is_tensor=[True, False])(add.formula.body)
    x = of(torch.float32, 1)
    assert shift(x, 2).item() == 3
    with pytest.raises(TypeError, match="`y` must not be a tensor"):
        shift(x, x)
