"""Kernels of the usual sorts, with good and bad configs. The model is fitted to these."""

import torch
import triton
import triton.language as tl
from cases import case, data, floats, indices, per_thread, tiles
from triton.tools.tensor_descriptor import TensorDescriptor

M = 2**20
FLAT = {"BLOCK": [64, 256, 1024, 4096, 16384], "num_warps": [1, 4, 16]}
FLAT["where"] = per_thread("BLOCK", least=0.5, most=64)
SQUARE = {"BM": [1, 4, 16, 64], "BN": [16, 64, 256, 1024], "num_warps": [2, 8]}
SQUARE["where"] = per_thread("BM", "BN", most=64)
ROW = {"BLOCK": [128, 512, 2048, 8192], "num_warps": [1, 4, 8, 16]}
ROW["where"] = per_thread("BLOCK", most=64)


@triton.jit
def axpy(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


@case("pointwise", axpy, (6_000_000,), (200_000,), (20_000_003,), **FLAT)
def _axpy(n):
    return tiles((n, "BLOCK")), (floats(n), floats(n), n)


@triton.jit
def gelu_gate(x, gate, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(x + at, mask=at < n).to(tl.float32)
    smooth = 0.5 * a * (1 + tl.erf(a * 0.70710678))
    tl.store(y + at, smooth * tl.load(gate + at, mask=at < n), mask=at < n)


@case("pointwise", gelu_gate, (28 * M,), **FLAT)
def _gelu_gate(n):
    return tiles((n, "BLOCK")), (data(n), data(n), data(n), n)


@triton.jit
def add_bias(x, bias, y, n, channels, inner, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    shift = tl.load(bias + at // inner % channels, mask=at < n)
    tl.store(y + at, tl.maximum(tl.load(x + at, mask=at < n) + shift, 0), mask=at < n)


@case("pointwise", add_bias, (32, 192, 3136), **FLAT)
def _add_bias(batch, channels, inner):
    n = batch * channels * inner
    return tiles((n, "BLOCK")), (data(n), data(channels), data(n), n, channels, inner)


@triton.jit
def dropout(x, y, n, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    kept = tl.where(tl.rand(seed, at) > 0.1, tl.load(x + at, mask=at < n) / 0.9, 0.0)
    tl.store(y + at, kept, mask=at < n)


@case("random", dropout, (16 * M,), **FLAT)
def _dropout(n):
    return tiles((n, "BLOCK")), (data(n), data(n), n, 1234)


@triton.jit
def adam(p, g, m, v, n, rate, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    gradient = tl.load(g + at, mask=inside).to(tl.float32)
    mean = 0.9 * tl.load(m + at, mask=inside) + 0.1 * gradient
    square = 0.99 * tl.abs(tl.load(v + at, mask=inside)) + 0.01 * gradient * gradient
    tl.store(m + at, mean, mask=inside)
    tl.store(v + at, square, mask=inside)
    step = rate * mean / (tl.sqrt(square) + 1e-8)
    tl.store(p + at, tl.load(p + at, mask=inside) - step, mask=inside)


@case("optimizer", adam, (9 * M,), **FLAT)
def _adam(n):
    return tiles((n, "BLOCK")), (floats(n), data(n), floats(n), floats(n), n, 1e-3)


@triton.jit
def scale_rows(x, scales, y, rows, columns, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    inside = (m < rows) & (n < columns)
    scaled = tl.load(x + m * columns + n, mask=inside) * tl.load(scales + m, mask=m < rows)
    tl.store(y + m * columns + n, scaled, mask=inside)


@case("broadcast", scale_rows, (4096, 4096), (3000, 2047), **SQUARE)
def _scale_rows(rows, columns):
    tensors = data(rows, columns), floats(rows), data(rows, columns)
    return tiles((rows, "BM"), (columns, "BN")), (*tensors, rows, columns)


@triton.jit
def transpose(x, y, rows, columns, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    inside = (m < rows) & (n < columns)
    tl.store(y + n * rows + m, tl.load(x + m * columns + n, mask=inside), mask=inside)


@case("transpose", transpose, (4096, 3072), **SQUARE)
def _transpose(rows, columns):
    tensors = floats(rows, columns), floats(columns, rows)
    return tiles((rows, "BM"), (columns, "BN")), (*tensors, rows, columns)


@triton.jit
def rotate(q, cos, sin, heads, D: tl.constexpr, BH: tl.constexpr, PAIRED: tl.constexpr):
    token, h = tl.program_id(0), tl.program_id(1) * BH + tl.arange(0, BH)[:, None]
    d = tl.arange(0, D // 2)[None, :]
    low = q + (token * heads + h) * D + (2 * d if PAIRED else d)
    high = low + (1 if PAIRED else D // 2)
    c, s = tl.load(cos + token * (D // 2) + d), tl.load(sin + token * (D // 2) + d)
    a, b = tl.load(low), tl.load(high)
    tl.store(low, a * c - b * s)
    tl.store(high, a * s + b * c)


@case("rotary", rotate, (4096, 32), BH=[1, 4, 32], PAIRED=[0, 1], num_warps=[1, 4, 8])
def _rotate(tokens, heads):
    tensors = data(tokens, heads, 128), floats(tokens, 64), floats(tokens, 64)
    return tiles(tokens, (heads, "BH")), (*tensors, heads, 128)


@triton.jit
def layer_norm(x, weight, bias, y, N, BLOCK: tl.constexpr):
    x += tl.program_id(0) * N
    y += tl.program_id(0) * N
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        n = start + tl.arange(0, BLOCK)
        values = tl.load(x + n, mask=n < N, other=0.0).to(tl.float32)
        sums += values
        squares += values * values
    mean = tl.sum(sums) / N
    scale = tl.rsqrt(tl.sum(squares) / N - mean * mean + 1e-5)
    for start in range(0, N, BLOCK):
        n = start + tl.arange(0, BLOCK)
        values = (tl.load(x + n, mask=n < N).to(tl.float32) - mean) * scale
        values = values * tl.load(weight + n, mask=n < N) + tl.load(bias + n, mask=n < N)
        tl.store(y + n, values, mask=n < N)


@case("norm", layer_norm, (4096, 5120), (64, 16384), (600, 65536), **ROW)
def _layer_norm(rows, N):
    return (rows,), (data(rows, N), data(N), data(N), data(rows, N), N)


@triton.jit
def rms_norm(x, weight, y, N: tl.constexpr, BM: tl.constexpr):
    n = tl.arange(0, N)[None, :]
    at = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * N + n
    values = tl.load(x + at).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / N + 1e-6)
    tl.store(y + at, values * scale * tl.load(weight + n))


@case("norm", rms_norm, (131072, 128), BM=[1, 4, 16, 64], num_warps=[1, 2, 4, 8])
def _rms_norm(rows, N):
    return tiles((rows, "BM")), (data(rows, N), data(N), data(rows, N), N)


@triton.jit
def softmax(x, y, N, BLOCK: tl.constexpr):
    n = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * N + n, mask=n < N, other=float("-inf")).to(tl.float32)
    weights = tl.exp(values - tl.max(values))
    tl.store(y + tl.program_id(0) * N + n, weights / tl.sum(weights), mask=n < N)


@case("softmax", softmax, (8192, 781), (4096, 6144), (1024, 30000), num_warps=[2, 4, 8, 16, 32])
def _softmax(rows, N):
    return (rows,), (data(rows, N), data(rows, N), N, triton.next_power_of_2(N))


@triton.jit
def log_sum_exp(x, y, N, BLOCK: tl.constexpr):
    peak, mass = float("-inf"), 0.0
    for start in range(0, N, BLOCK):
        n = start + tl.arange(0, BLOCK)
        values = tl.load(x + tl.program_id(0) * N + n, mask=n < N, other=float("-inf"))
        new_peak = tl.maximum(peak, tl.max(values.to(tl.float32)))
        mass, peak = mass * tl.exp(peak - new_peak) + tl.sum(tl.exp(values - new_peak)), new_peak
    tl.store(y + tl.program_id(0), peak + tl.log(mass))


@case("softmax", log_sum_exp, (2048, 12000), (48, 128256), **ROW)
def _log_sum_exp(rows, N):
    return (rows,), (data(rows, N), floats(rows), N)


@triton.jit
def sum_columns(x, y, rows, columns, BM: tl.constexpr, BN: tl.constexpr):
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(0, rows, BM):
        m = start + tl.arange(0, BM)[:, None]
        total += tl.load(x + m * columns + n, mask=m < rows, other=0.0)
    tl.store(y + n, tl.sum(total, 0))


@case(
    "reduction",
    sum_columns,
    (4096, 8192),
    where=per_thread("BM", "BN", most=64),
    BM=[8, 64, 512],
    BN=[1, 8, 32, 128],
    num_warps=[2, 8, 16],
)
def _sum_columns(rows, columns):
    return tiles((columns, "BN")), (data(rows, columns), floats(columns), rows, columns)


@triton.jit
def arg_max(x, y, N, BLOCK: tl.constexpr):
    best, places = tl.full([BLOCK], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.int32)
    for start in range(0, N, BLOCK):
        n = start + tl.arange(0, BLOCK)
        values = tl.load(x + tl.program_id(0) * N + n, mask=n < N, other=float("-inf"))
        best, places = tl.maximum(best, values), tl.where(values > best, n, places)
    tl.store(y + tl.program_id(0), tl.min(tl.where(best == tl.max(best), places, N)))


@case("reduction", arg_max, (512, 50257), **ROW)
def _arg_max(rows, N):
    return (rows,), (floats(rows, N), data(rows, dtype=torch.int32), N)


@triton.jit
def cumsum(x, y, N, BLOCK: tl.constexpr):
    carry = 0.0
    for start in range(0, N, BLOCK):
        at = tl.program_id(0) * N + start + tl.arange(0, BLOCK)
        values = tl.load(x + at)
        tl.store(y + at, tl.cumsum(values) + carry)
        carry += tl.sum(values)


@case("scan", cumsum, (1024, 16384), **ROW)
def _cumsum(rows, N):
    return (rows,), (floats(rows, N), floats(rows, N), N)


@triton.jit
def embedding(table, tokens, y, D, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    tl.store(y + m * D + n, tl.load(table + tl.load(tokens + m) * D + n))


@case("gather", embedding, (16384, 1024), **SQUARE)
def _embedding(count, D):
    tensors = data(50000, D), indices(torch.randint(50000, (count,))), data(count, D)
    return tiles((count, "BM"), (D, "BN")), (*tensors, D)


@triton.jit
def sparse_product(starts, columns, values, x, y, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    end, total = tl.load(starts + row + 1), tl.zeros([BLOCK], tl.float32)
    for start in range(tl.load(starts + row), end, BLOCK):
        at = start + tl.arange(0, BLOCK)
        picked = tl.load(x + tl.load(columns + at, mask=at < end, other=0), mask=at < end, other=0)
        total += picked * tl.load(values + at, mask=at < end, other=0)
    tl.store(y + row, tl.sum(total))


@case("gather", sparse_product, (20000, 400), BLOCK=[32, 128, 512], num_warps=[1, 2, 4, 8])
def _sparse_product(rows, longest):
    starts = torch.cat([torch.zeros(1).long(), torch.randint(longest, (rows,)).cumsum(0)])
    columns = torch.randint(M, (int(starts[-1]),))
    return (rows,), (
        indices(starts),
        indices(columns),
        floats(len(columns)),
        floats(M),
        floats(rows),
    )


@triton.jit
def count_values(values, bins, BLOCK: tl.constexpr):
    picked = tl.load(values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(bins + picked, 1, sem="relaxed")


@case("atomic", count_values, (M, 256), (2 * M, M), BLOCK=[128, 1024, 4096], num_warps=[2, 8])
def _count_values(n, bins):
    return tiles((n, "BLOCK")), (indices(torch.randint(bins, (n,))), indices(torch.zeros(bins)))


@triton.jit
def scatter_rows(x, rows, y, D, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    tl.atomic_add(y + tl.load(rows + m) * D + n, tl.load(x + m * D + n))


@case("atomic", scatter_rows, (8192, 1024), **SQUARE)
def _scatter_rows(count, D):
    tensors = floats(count, D), indices(torch.randint(2000, (count,))), floats(2000, D)
    return tiles((count, "BM"), (D, "BN")), (*tensors, D)


@triton.jit
def sum_all(x, total, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at, mask=at < n, other=0.0)))


@case("atomic", sum_all, (16 * M,), **FLAT)
def _sum_all(n):
    return tiles((n, "BLOCK")), (floats(n), floats(1), n)


@triton.jit
def five_points(x, y, rows, columns, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    here = x + m * columns + n
    total = tl.load(here - 1, mask=n > 0, other=0) + tl.load(here + 1, n < columns - 1, other=0)
    total += tl.load(here - columns, mask=m > 0, other=0)
    total += tl.load(here + columns, mask=m < rows - 1, other=0)
    tl.store(y + m * columns + n, total - 4 * tl.load(here))


@case("stencil", five_points, (4096, 4096), **SQUARE)
def _five_points(rows, columns):
    tensors = floats(rows, columns), floats(rows, columns)
    return tiles((columns, "BN"), (rows, "BM")), (*tensors, rows, columns)


@triton.jit
def matrix_vector(w, x, y, K, BM: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    total = tl.zeros([BM, BK], tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)[None, :]
        total += tl.load(w + m[:, None] * K + k).to(tl.float32) * tl.load(x + k)
    tl.store(y + m, tl.sum(total, 1))


@case(
    "gemv",
    matrix_vector,
    (6144, 4096),
    where=per_thread("BM", "BK", most=64),
    BM=[1, 4, 16, 64],
    BK=[64, 256, 1024],
    num_warps=[2, 8],
)
def _matrix_vector(rows, K):
    return tiles((rows, "BM")), (data(rows, K), data(K), data(rows), K)


@triton.jit
def linear(
    x, w, y, M, N, K, PRECISION: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(x + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        right = tl.load(w + n * K + k[:, None], mask=(n < N) & (k[:, None] < K), other=0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(y + m * N + n, total, mask=(m < M) & (n < N))


def _linear_of(dtype, precision, M, N, K):
    tensors = (data(*shape, dtype=dtype) for shape in ((M, K), (N, K), (M, N)))
    return tiles((M, "BM"), (N, "BN")), (*tensors, M, N, K, precision)


def _balanced(BM, BN, num_warps, num_stages, BK, **_):
    """Keep about half of a space, with every value of every axis."""
    is_even = sum(each.bit_length() for each in (BM, BN, BK)) % 2 == num_stages % 2
    return is_even and 4 <= BM * BN / (32 * num_warps) <= 256


PRODUCT = {"BM": [16, 64, 128, 256], "BN": [32, 128, 256], "BK": [32, 64, 128]}
PRODUCT |= {"num_warps": [4, 8], "num_stages": [1, 2, 3, 4], "where": _balanced}
SMALL_PRODUCT = PRODUCT | {"BM": [32, 64, 128], "BN": [64, 128], "BK": [16, 32]}
SMALL_PRODUCT |= {"num_stages": [2, 3]}


@case("matmul", linear, (3072, 3072, 2048), (768, 1536, 768), (32, 6144, 3072), **PRODUCT)
def _linear(M, N, K):
    return _linear_of(torch.bfloat16, None, M, N, K)


@case("matmul", linear, (1024, 1024, 1001), **SMALL_PRODUCT)
def _unaligned_linear(M, N, K):
    return _linear_of(torch.float16, None, M, N, K)


@case("float matmul", linear, (2048, 2048, 1024), **SMALL_PRODUCT)
def _tf32_linear(M, N, K):
    return _linear_of(torch.float32, "tf32", M, N, K)


@case("float matmul", linear, (1536, 1536, 512), **SMALL_PRODUCT)
def _ieee_linear(M, N, K):
    return _linear_of(torch.float32, "ieee", M, N, K)


@triton.jit
def persistent(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b, [N, K], [K, 1], [BN, BK])
    out = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN])
    rows = tl.cdiv(M, BM)
    for tile in range(tl.program_id(0), rows * tl.cdiv(N, BN), tl.num_programs(0)):
        m, n = tile % rows * BM, tile // rows * BN
        total = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            total = tl.dot(left.load([m, k]), right.load([n, k]).T, total)
        out.store([m, n], total.to(tl.bfloat16))


@case(
    "tma",
    persistent,
    (4096, 2560, 1024),
    **PRODUCT | {"BM": [64, 128], "BN": [64, 128, 256], "BK": [32, 64], "num_stages": [2, 3, 4]},
)
def _persistent(M, N, K):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    return (132,), (data(M, K), data(N, K), data(M, N), M, N, K)


@triton.jit
def add_tiles(a, b, c, BM: tl.constexpr, BN: tl.constexpr):
    corner = [tl.program_id(0) * BM, tl.program_id(1) * BN]
    c.store(corner, a.load(corner) + b.load(corner))


@case("tma", add_tiles, (8, 32), (32, 128), (128, 128), num_warps=[1, 4, 8])
def _add_tiles(BM, BN):
    descriptors = (TensorDescriptor.from_tensor(data(4096, 4096), [BM, BN]) for _ in range(3))
    return (4096 // BM, 4096 // BN), (*descriptors, BM, BN)


@triton.jit
def attention(q, k, v, out, L, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    first, head = tl.program_id(0) * BM, tl.program_id(1) * L * D
    m, d = first + tl.arange(0, BM), tl.arange(0, D)
    queries = tl.load(q + head + m[:, None] * D + d[None, :])
    peak = tl.full([BM], float("-inf"), tl.float32)
    mass, total = tl.zeros([BM], tl.float32), tl.zeros([BM, D], tl.float32)
    for start in range(0, first + BM, BN):
        n = start + tl.arange(0, BN)
        tile = head + n[:, None] * D + d[None, :]
        scores = tl.dot(queries, tl.load(k + tile).T) * scale
        scores = tl.where(n[None, :] <= m[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        mass, peak = mass * shrink + tl.sum(weights, 1), new_peak
        total = tl.dot(weights.to(tl.bfloat16), tl.load(v + tile), total * shrink[:, None])
    tl.store(out + head + m[:, None] * D + d[None, :], total / mass[:, None])


@case(
    "attention",
    attention,
    (32, 2048, 64),
    (12, 2048, 128),
    BM=[32, 64, 128],
    BN=[32, 64, 128],
    num_warps=[4, 8],
    num_stages=[1, 2, 3],
)
def _attention(heads, L, D):
    tensors = (data(heads, L, D) for _ in range(4))
    return tiles((L, "BM"), heads), (*tensors, L, 1.4427 * D**-0.5, D)


@triton.jit
def decode(q, k, v, out, L, D: tl.constexpr, BN: tl.constexpr):
    head, d = tl.program_id(0), tl.arange(0, D)
    query = tl.load(q + head * D + d).to(tl.float32)
    peak, mass, total = float("-inf"), 0.0, tl.zeros([D], tl.float32)
    for start in range(0, L, BN):
        tile = (head * L + start + tl.arange(0, BN))[:, None] * D + d
        scores = tl.sum(tl.load(k + tile) * query, 1) * 0.09
        new_peak = tl.maximum(peak, tl.max(scores))
        weights, shrink = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        mass, peak = mass * shrink + tl.sum(weights), new_peak
        total = total * shrink + tl.sum(weights[:, None] * tl.load(v + tile), 0)
    tl.store(out + head * D + d, total / mass)


@case(
    "decode",
    decode,
    (256, 1024),
    where=per_thread("BN", 128, most=128),
    BN=[4, 16, 64, 256],
    num_warps=[1, 4, 8, 16],
)
def _decode(heads, L):
    caches = (data(heads, L, 128) for _ in range(2))
    return (heads,), (data(heads, 128), *caches, data(heads, 128), L, 128)


@triton.jit
def gated_mlp(x, up, down, y, H, D: tl.constexpr, BM: tl.constexpr, BH: tl.constexpr):
    m, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    rows = tl.load(x + m[:, None] * D + d[None, :])
    total = tl.zeros([BM, D], tl.float32)
    for start in range(0, H, BH):
        tile = (start + tl.arange(0, BH))[:, None] * D + d[None, :]
        hidden = tl.dot(rows, tl.load(up + tile).T)
        total = tl.dot((hidden * tl.sigmoid(hidden)).to(tl.bfloat16), tl.load(down + tile), total)
    tl.store(y + m[:, None] * D + d[None, :], total)


@case(
    "mlp",
    gated_mlp,
    (49152, 768, 128),
    BM=[32, 64, 128, 256],
    BH=[32, 128],
    num_warps=[4, 8],
    num_stages=[1, 3],
)
def _gated_mlp(rows, H, D):
    return tiles((rows, "BM")), (data(rows, D), data(H, D), data(H, D), data(rows, D), H, D)


@triton.jit
def smooth(x, y, T, C, decay, BLOCK: tl.constexpr):
    at = tl.program_id(1) * T * C + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    state = tl.zeros([BLOCK], tl.float32)
    for _ in range(T):
        state = decay * state + tl.load(x + at)
        tl.store(y + at, state)
        at += C


@case(
    "recurrence",
    smooth,
    (8, 512, 2048),
    where=per_thread("BLOCK", least=0.25),
    BLOCK=[32, 128, 512, 2048],
    num_warps=[1, 4],
)
def _smooth(batch, T, C):
    return tiles((C, "BLOCK"), batch), (data(batch, T, C), data(batch, T, C), T, C, 0.9)
