"""The simulator's numbers, against NumPy and torch."""

import numpy as np
import pytest
import torch

X = np.arange(128 * 64, dtype=np.float32).reshape(128, 64) % 37 - 18
ROW, COLUMN = np.indices(X.shape)
PSUM = "p = nl.ndarray((64, 64), nl.float32, nl.psum)\n"
INTEGERS = "i = nl.full((128, 64), 2**30 + 1, nl.int32)\n"

CASES = {
    "nisa.tensor_tensor(t, t, nl.square(t), nl.subtract)": X - X**2,
    "nisa.tensor_scalar(t, t, nl.subtract, 3.0, True, nl.maximum, t[:, 1])": np.maximum(
        3 - X, X[:, 1:2]
    ),
    "nisa.scalar_tensor_tensor(t, t, nl.multiply, 3.0, nl.subtract, t, reverse1=True)": -2 * X,
    "nisa.activation(t, nl.relu, t, bias=t[:, 0], scale=2.0)": np.maximum(2 * X + X[:, :1], 0),
    "nisa.reciprocal(t, nl.add(t, 20.0))": 1 / (X + 20),
    "nisa.tensor_reduce(t[:, :4], nl.max, t.reshape((128, 4, 16)), 2, negate=True)\nt = t[:, :4]": (
        -X.reshape(128, 4, 16).max(2)
    ),
    "nisa.tensor_partition_reduce(t[0], nl.add, t)\nt = t[0]": X.sum(0, keepdims=True),
    "nisa.tensor_tensor_scan(t, nl.ones(t.shape, t.dtype), t, 5.0, nl.multiply, nl.add)": (
        5 + X.cumsum(1)
    ),
    "nisa.activation_reduce(t, nl.abs, t, nl.add, None)\n"
    "nisa.activation(t, nl.copy, t, reduce_res=t[:, 0], reduce_cmd=nisa.reduce_cmd.reduce)\n"
    "t = t[:, 0]": 2 * abs(X).sum(1, keepdims=True),
    "nisa.tensor_scalar_reduce(t, t, nl.add, 1.0, nl.minimum, t[:, 0])\nt = t[:, 0]": (
        X.min(1, keepdims=True) + 1
    ),
    "nisa.iota(t, [[100, 2], [-1, 32]], 7, 1000)": (
        7 + 1000 * ROW + COLUMN // 32 * 100 - COLUMN % 32
    ),
    "nisa.affine_select(t, [[-1, 64]], 1, t, -99.0, nl.greater_equal)": np.where(
        ROW >= COLUMN, X, -99
    ),
    "nisa.tensor_copy_predicated(t, 5.0, nl.less(t, 0.0, dtype=nl.uint8))": np.where(X < 0, 5, X),
    "nisa.nc_stream_shuffle(t, t, [255] + [3] * 31)": X[
        np.where(ROW % 32 == 0, ROW, ROW // 32 * 32 + 3), COLUMN
    ],
    "nisa.dma_compute(t, [t, x, x], nl.add)": 3 * X,
    "t = nl.ndarray((64, 128), x.dtype)\nnisa.dma_transpose(t, x)": X.T,
    "t = nl.copy(nl.transpose(t))": X.T,
    "t = nl.copy(nl.matmul(t, t[:64]))": X @ X[:64],
    PSUM + "nisa.nc_matmul(p, t, t)\nnisa.nc_matmul(p, t, t)\nt = nl.copy(p)": 2 * X.T @ X,
    PSUM + "nisa.nc_matmul(p, t, t)\nnisa.nc_matmul(p, t, t, accumulate=False)\nt = nl.copy(p)": (
        X.T @ X
    ),
    PSUM + "u = nl.ones((128, 2, 64), nl.float8_e4m3)\n"
    "nisa.nc_matmul(p, u, u, perf_mode='double_row')\nt = nl.copy(p)": np.full((64, 64), 256),
    "t = t.rearrange(('p', ('a', 'b')), ('p', 'b', 'a'), {'a': 4})": (
        X.reshape(128, 4, 16).swapaxes(1, 2)
    ),
    "t = t[:, 8:40:2].reshape_dim(1, (2, -1))[:, 1].expand_dim(2).broadcast(2, 3)": np.repeat(
        X[:, 24:40:2, None], 3, 2
    ),
    "t = t.view(nl.uint8)[5, 3::4]": X.view(np.uint8)[5:6, 3::4],
    "t = nl.load(x.select(0, nl.full((1, 1), 9, nl.int32)))": X[9, :, None],
    "a = nl.ndarray((128, 64), x.dtype, address=(0, 1024))\nnisa.tensor_copy(a, t)\n"
    "t = nl.ndarray((32, 8), x.dtype, address=(64, 1024 + 16))": X[64:96, 4:12],
    # Casts round to even and saturate, and only int32 in SBUF has exact arithmetic.
    "t = nl.multiply(t, 10.5, dtype=nl.int8)": np.clip(np.rint(10.5 * X), -128, 127),
    "t = nl.add(t, 256.0, dtype=nl.bfloat16)": torch.tensor(X + 256).bfloat16().float().numpy(),
    INTEGERS + "t = nl.add(i, i)": np.full(X.shape, -(2**31) + 2),
    INTEGERS + "t = nl.add(i, 1)": np.full(X.shape, 2**30),
    INTEGERS + "t = nl.right_shift(nl.invert(i), 30)": np.full(X.shape, 2),
    "r = nisa.register_alloc()\nnisa.register_load(r, nl.full((1, 1), 3, nl.int32))\n"
    "for _ in nl.dynamic_range(r):\n    t[...] = nl.add(t, t)": 8 * X,
}


@pytest.mark.parametrize("text", CASES)
def test_an_instruction_computes_what_is_documented(body, text):
    y = body(text).is_as_expected().names["y"]
    assert y.shape == CASES[text].shape
    np.testing.assert_array_equal(y.astype(np.float64), CASES[text])


@pytest.mark.parametrize(
    ("name", "reference", "derivative"),
    [
        ("erf", torch.erf, "erf_dx"),
        ("gelu", torch.nn.functional.gelu, "gelu_dx"),
        ("silu", torch.nn.functional.silu, "silu_dx"),
        ("gelu_apprx_sigmoid", lambda x: x * torch.sigmoid(1.702 * x), "gelu_apprx_sigmoid_dx"),
        ("gelu_apprx_tanh", lambda x: torch.nn.functional.gelu(x, approximate="tanh"), None),
        ("mish", torch.nn.functional.mish, None),
        ("softplus", torch.nn.functional.softplus, None),
    ],
)
def test_an_activation_and_its_derivative_match_torch(body, name, reference, derivative):
    x = torch.tensor(X / 4, requires_grad=True)
    reference(x).sum().backward()
    for op, expected in [(name, reference(x).detach()), (derivative, x.grad)][
        : 1 + bool(derivative)
    ]:
        y = body(f"nisa.activation(t, nl.{op}, t, scale=0.25)").is_as_expected().names["y"]
        np.testing.assert_allclose(y, expected.numpy(), atol=2e-6)


def test_a_microscaled_product_of_small_integers_is_exact(body):
    text = """
        nisa.tensor_scalar(t, t, nl.maximum, -16.0, op1=nl.minimum, operand1=16.0)
        nisa.tensor_scalar(t[40:], t[40:], nl.multiply, 8.0)
        data, scale = nl.ndarray((128, 16), nl.float8_e4m3fn_x4), nl.ndarray((128, 16), nl.uint8)
        nisa.quantize_mx(data, nl.copy(t, dtype=nl.bfloat16), scale)
        p = nl.ndarray((16, 16), nl.float32, nl.psum)
        nisa.nc_matmul_mx(p, data, data, scale, scale)
        t = nl.copy(p)
    """
    fours = (X.clip(-16, 16) * np.where(ROW >= 40, 8, 1)).reshape(128, 16, 4)
    y = body(text, "trn3").is_as_expected().names["y"]
    np.testing.assert_array_equal(y, np.einsum("pmk,pnk->mn", fours, fours))
    assert "trn2 has no microscaled types" in str(body(text, "trn2").report)


def test_two_cores_share_hbm_and_exchange_tiles(nki_script):
    names = nki_script("""
        @nki.jit
        def kernel(x):
            me = nl.program_id()
            swapped = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
            out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
            theirs = nl.ndarray(x.shape[1:], x.dtype)
            nisa.sendrecv(nl.load(x[me]), theirs, 1 - me, 1 - me, pipe_id=0)
            nl.store(swapped[me], theirs)
            nisa.core_barrier(swapped, (0, 1))
            nl.store(out[me], nl.add(nl.load(swapped[1 - me]), 100.0 * me))
            return swapped, out
        x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        swapped, out = kernel[2](x)
    """).is_as_expected().names  # fmt: skip
    assert (names["swapped"] == names["x"][::-1]).all()
    assert (names["out"] == names["x"] + [[[0]], [[100]]]).all()


def test_torch_tensors_come_back_as_such_and_arguments_change_in_place_once(nki_script):
    text = """
        import torch
        @nki.jit
        def kernel(x):
            nl.store(x, nl.add(nl.load(x), 1.0))
            return x[1]
        whole = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)
        row = nki.simulate(kernel)(whole.T)
    """
    names = nki_script(text, "trn1,trn2").is_as_expected().names
    assert names["whole"].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (names["row"].dtype, names["row"].tolist()) == (torch.bfloat16, [2, 5])
