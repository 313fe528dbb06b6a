"""PyTorch's 16-bit matrix products have the bits of an fp32 sum in the order of K."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import tilewright


@pytest.fixture(autouse=True)
def check():
    with tilewright.check():
        yield


def random(*shape, dtype=torch.float16):
    return torch.randn(*shape, device="cuda").to(dtype)


def summed_in_order(a, b):
    """The product of two 16-bit floats is exact in fp32, so only the sums round."""
    total = 0
    for k in range(a.shape[-1]):
        total = total + a[..., k, None].float() * b[..., k, None, :].float()
    return total


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, K, SIDE: tl.constexpr, BLOCK_K: tl.constexpr):
    side, depth = tl.arange(0, SIDE), tl.arange(0, BLOCK_K)
    acc = tl.zeros((SIDE, SIDE), tl.float32)
    for k in range(0, K, BLOCK_K):
        a = tl.load(a_ptr + side[:, None] * K + k + depth[None, :])
        b = tl.load(b_ptr + (k + depth[:, None]) * SIDE + side[None, :])
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + side[:, None] * SIDE + side[None, :], acc)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_kernel_gives_the_bits_of_torch_mm(dtype):
    a, b = random(128, 4096, dtype=dtype), random(4096, 128, dtype=dtype)
    c, wide = random(128, 128, dtype=dtype), torch.empty(128, 128, device="cuda")
    for out in (c, wide):
        matmul_kernel[(1,)](a, b, out, 4096, 128, 32)
    assert torch.equal(c, a @ b)
    assert torch.equal(wide, torch.mm(a, b, out_dtype=torch.float32))


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(16, 1, 1), (19, 5, 700), (9, 17, 129), (7, 33, 64), (300, 450, 70), (1, 800, 9)],
)
@pytest.mark.parametrize("layout", ["rows", "columns", "sliced", "broadcast"])
def test_any_size_and_layout(m, n, k, layout):
    def matrices(rows, columns):
        return {
            "rows": lambda: random(2, rows, columns),
            "columns": lambda: random(2, columns, rows).mT,
            "sliced": lambda: random(2, 2 * rows, 3 * columns)[:, 1::2, 2::3],
            "broadcast": lambda: random(1, 1, columns).expand(2, rows, columns),
        }[layout]()

    a, b = matrices(m, k), matrices(k, n)
    assert torch.equal(torch.bmm(a, b, out_dtype=torch.float32), summed_in_order(a, b))


def under_autocast(a, b):
    with torch.autocast("cuda", torch.float16):
        return a.float() @ b.float()


SPELLINGS = {
    "mm": torch.mm,
    "aten": torch.ops.aten.mm.default,
    "out": lambda a, b: torch.mm(a, b, out=a.new_empty(0)),
    "batched": lambda a, b: (a.unflatten(0, (2, -1)) @ b).flatten(0, 1),
    "linear": lambda a, b: F.linear(a, b.T),
    "einsum": lambda a, b: torch.einsum("mk,kn->mn", a, b),
    "with a gradient": lambda a, b: a.requires_grad_() @ b,
    "inference mode": torch.inference_mode()(lambda a, b: F.linear(a, b.T)),
    "autocast": under_autocast,
}


@pytest.mark.parametrize("product", SPELLINGS.values(), ids=SPELLINGS)
def test_every_way_to_write_a_product(product):
    a, b = random(128, 1500), random(1500, 128)
    expected = summed_in_order(a, b).half()
    assert torch.equal(product(a, b), expected)


def test_an_addend_comes_last():
    a, b, bias = random(64, 1500), random(1500, 64), random(64)
    product = summed_in_order(a, b)
    assert torch.equal(F.linear(a, b.T, bias), (product + bias).half())
    assert torch.equal(
        torch.addmm(bias, a, b, alpha=2, beta=-4), (2 * product - 4 * bias.float()).half()
    )
    assert torch.equal(torch.addmm(bias * torch.nan, a, b, beta=0), product.half())


def test_gradients_and_errors_are_pytorchs():
    a, b = random(2, 3).requires_grad_(), torch.ones(3, 40, device="cuda").half()
    (a @ b).sum().backward()
    assert a.grad.tolist() == [[40] * 3] * 2
    assert (a[:, :0] @ b[:0]).tolist() == [[0] * 40] * 2
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        a @ b.T
    with pytest.raises(RuntimeError, match="size"):
        torch.addmm(random(5), a, b)
