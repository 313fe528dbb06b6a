"""Kernels of other families than those in fitted.py. The fit leaves these out."""

import torch
import triton
import triton.language as tl
from cases import case, data, floats, indices, per_thread, tiles
from triton.language.extra import libdevice

M = 2**20
FLAT = {"BLOCK": [128, 512, 2048, 8192], "num_warps": [1, 2, 8, 16]}
FLAT["where"] = per_thread("BLOCK", least=0.5, most=32)
SQUARE = {"BM": [2, 8, 32, 128], "BN": [8, 32, 128, 512], "num_warps": [1, 4, 8]}
SQUARE["where"] = per_thread("BM", "BN", least=2, most=32)
ROW = {"BLOCK": [256, 1024, 4096, 16384], "num_warps": [2, 4, 8, 16, 32]}
ROW["where"] = per_thread("BLOCK", most=64)
PRODUCT = {"BM": [32, 64, 128], "BN": [64, 128, 256], "BK": [64, 128], "num_warps": [4, 8]}
PRODUCT |= {"num_stages": [2, 4], "where": per_thread("BM", "BN", least=16, most=128)}
WARPS = {"num_warps": [1, 2, 4, 8, 16]}


@triton.jit
def cross_entropy(logits, labels, losses, V, BLOCK: tl.constexpr):
    logits += tl.program_id(0) * V
    peak, mass = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, V, BLOCK):
        n = start + tl.arange(0, BLOCK)
        values = tl.load(logits + n, mask=n < V, other=-1e30).to(tl.float32)
        higher = tl.maximum(peak, values)
        peak, mass = higher, mass * tl.exp(peak - higher) + tl.exp(values - higher)
    top = tl.max(peak)
    total = top + tl.log(tl.sum(mass * tl.exp(peak - top)))
    label = tl.load(labels + tl.program_id(0))
    tl.store(losses + tl.program_id(0), total - tl.load(logits + label))
    for start in range(0, V, BLOCK):
        n = start + tl.arange(0, BLOCK)
        share = tl.exp(tl.load(logits + n, mask=n < V).to(tl.float32) - total)
        tl.store(logits + n, share - (n == label), mask=n < V)


@case("loss", cross_entropy, (1024, 32000), **ROW)
def _cross_entropy(rows, V):
    return (rows,), (data(rows, V), indices(torch.randint(V, (rows,))), floats(rows), V)


@triton.jit
def quantize_groups(x, y, scales, G: tl.constexpr, BM: tl.constexpr):
    groups = tl.program_id(0) * BM + tl.arange(0, BM)
    at = groups[:, None] * G + tl.arange(0, G)
    values = tl.load(x + at).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1), 1e-6) / 448
    tl.store(y + at, (values / scale[:, None]).to(tl.float8e4nv))
    tl.store(scales + groups, scale)


@case("quantize", quantize_groups, (229376,), BM=[1, 4, 16, 64], num_warps=[1, 2, 4, 8])
def _quantize_groups(groups):
    out = torch.empty(groups, 128, dtype=torch.float8_e4m3fn, device="cuda")
    return tiles((groups, "BM")), (data(groups, 128), out, floats(groups), 128)


@triton.jit
def unpack_int4(packed, scales, y, columns, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    nibbles = tl.load(packed + m // 8 * columns + n) >> m % 8 * 4 & 15
    tl.store(y + m * columns + n, (nibbles - 8) * tl.load(scales + m // 128 * columns + n))


@case("dequantize", unpack_int4, (4096, 6144), **SQUARE)
def _unpack_int4(rows, columns):
    packed, scales = data(rows // 8, columns, dtype=torch.int32), data(rows // 128, columns)
    return tiles((columns, "BN"), (rows, "BM")), (packed, scales, data(rows, columns), columns)


@triton.jit
def scaled_product(
    a, b, c, row_scales, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    band = 8 * tl.cdiv(N, BN)
    top = tl.program_id(0) // band * 8
    height = tl.minimum(tl.cdiv(M, BM) - top, 8)
    m = (top + tl.program_id(0) % band % height) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(0) % band // height * BN + tl.arange(0, BN)[None, :]
    k = tl.arange(0, BK)
    kind: tl.constexpr = tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32
    a, b, total = a + m * K + k[None, :], b + n * K + k[:, None], tl.zeros([BM, BN], kind)
    for _ in range(tl.cdiv(K, BK)):
        total = tl.dot(tl.load(a), tl.load(b), total, out_dtype=kind)
        a, b = a + BK, b + BK
    tl.store(c + m * N + n, total * tl.load(row_scales + m))


def _flat(M, N, times=1):
    return lambda meta: (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]), times)


@case("8-bit product", scaled_product, (2048, 4096, 4096), **PRODUCT)
def _int8_product(M, N, K):
    a, b = data(M, K, dtype=torch.int8), data(N, K, dtype=torch.int8)
    return _flat(M, N), (a, b, data(M, N), floats(M), M, N, K)


@case("8-bit product", scaled_product, (512, 7168, 2048), **PRODUCT)
def _fp8_product(M, N, K):
    a, b = (data(rows, K, dtype=torch.float8_e4m3fn) for rows in (M, N))
    return _flat(M, N), (a, b, data(M, N), floats(M), M, N, K)


@triton.jit
def int4_product(x, packed, scales, y, N, K, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.arange(0, 16)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros([16, BN], tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        nibbles = tl.load(packed + k[:, None] // 8 * N + n) >> k[:, None] % 8 * 4 & 15
        weights = (nibbles - 8).to(tl.bfloat16) * tl.load(scales + start // 128 * N + n)
        total = tl.dot(tl.load(x + m * K + k[None, :]), weights, total)
    tl.store(y + m * N + n, total)


@case(
    "weight-only product",
    int4_product,
    (14336, 4096),
    BN=[32, 64, 128],
    BK=[32, 128],
    num_warps=[2, 4, 8],
    num_stages=[1, 3],
)
def _int4_product(N, K):
    packed = data(K // 8, N, dtype=torch.int32)
    return tiles((N, "BN")), (data(16, K), packed, data(K // 128, N), data(16, N), N, K)


@triton.jit
def split_product(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, SPLITS: tl.constexpr):
    m = tl.program_id(0) // (N // BN) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(0) % (N // BN) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(tl.program_id(1) * 64, K, SPLITS * 64):
        k = start + tl.arange(0, 64)
        total = tl.dot(tl.load(a + m * K + k[None, :]), tl.load(b + k[:, None] * N + n), total)
    tl.atomic_add(c + m * N + n, total, sem="relaxed")


@case(
    "split product",
    split_product,
    (256, 512, 16384),
    BM=[32, 128],
    BN=[32, 128],
    SPLITS=[1, 4, 16, 64],
    num_warps=[4, 8],
)
def _split_product(M, N, K):
    arguments = data(M, K), data(K, N), floats(M, N), N, K
    return lambda meta: _flat(M, N, meta["SPLITS"])(meta), arguments


@triton.jit
def experts(x, w, y, tokens, owners, count, N, K, BN: tl.constexpr, BK: tl.constexpr):
    block, n = tl.program_id(0), tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    expert = tl.load(owners + block)
    if expert < 0:
        return
    m, k = tl.load(tokens + block * 64 + tl.arange(0, 64))[:, None], tl.arange(0, BK)
    x, w = x + m // 2 * K + k[None, :], w + expert.to(tl.int64) * N * K + n * K + k[:, None]
    total = tl.zeros([64, BN], tl.float32)
    for _ in range(tl.cdiv(K, BK)):
        total = tl.dot(tl.load(x, mask=m < count, other=0.0), tl.load(w), total)
        x, w = x + BK, w + BK
    tl.store(y + m * N + n, total, mask=m < count)


@case(
    "experts",
    experts,
    (1024, 16, 1536, 2048),
    BN=[32, 64, 128, 256],
    BK=[32, 128],
    num_warps=[4, 8],
    num_stages=[2, 4],
)
def _experts(count, E, N, K):
    chosen = torch.rand(count, E).topk(2).indices.flatten()
    groups = [(chosen == each).nonzero().flatten() for each in range(E)]
    groups = [torch.nn.functional.pad(it, (0, -len(it) % 64), value=2 * count) for it in groups]
    owners = [at for at, each in enumerate(groups) for _ in range(len(each) // 64)] + [-1] * 8
    routing = indices(torch.cat(groups)), indices(owners), 2 * count
    return tiles(len(owners), (N, "BN")), (
        data(count, K),
        data(E, N, K),
        data(2 * count, N),
        *routing,
        N,
        K,
    )


@triton.jit
def convolve(x, w, y, S: tl.constexpr, C: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n, k = tl.program_id(1) * BN + tl.arange(0, BN)[None, :], tl.arange(0, 64)
    total = tl.zeros([BM, BN], tl.float32)
    for step in range(9 * C // 64):
        tap, first = step // (C // 64), step % (C // 64) * 64
        down, across = m // S % S + tap // 3 - 1, m % S + tap % 3 - 1
        inside = (down >= 0) & (down < S) & (across >= 0) & (across < S)
        pixels = x + (m + (tap // 3 - 1) * S + tap % 3 - 1) * C + first + k[None, :]
        weights = tl.load(w + (tap * C + first + k[:, None]) * C + n)
        total = tl.dot(tl.load(pixels, mask=inside, other=0.0), weights, total)
    tl.store(y + m * C + n, total)


@case(
    "convolution",
    convolve,
    (32, 28, 256),
    where=per_thread("BM", "BN", least=8, most=128),
    BM=[32, 128, 256],
    BN=[32, 128, 256],
    num_warps=[4, 8],
    num_stages=[1, 3],
)
def _convolve(batch, S, C):
    tensors = data(batch, S, S, C), data(9, C, C), data(batch, S, S, C)
    return tiles((batch * S * S, "BM"), (C, "BN")), (*tensors, S, C)


@triton.jit
def key_gradients(
    q, k, v, do, sums, dk, dv, L, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    head, d = tl.program_id(1) * L, tl.arange(0, D)[None, :]
    own = (head + tl.program_id(0) * BN + tl.arange(0, BN))[:, None] * D + d
    keys, values = tl.load(k + own), tl.load(v + own)
    for_keys, for_values = tl.zeros([BN, D], tl.float32), tl.zeros([BN, D], tl.float32)
    for start in range(0, L, BM):
        m = head + start + tl.arange(0, BM)
        queries, outer = tl.load(q + m[:, None] * D + d), tl.load(do + m[:, None] * D + d)
        weights = tl.exp2(tl.dot(keys, queries.T) * 0.1 - tl.load(sums + m)[None, :])
        for_values = tl.dot(weights.to(tl.bfloat16), outer, for_values)
        inner = weights * (tl.dot(values, outer.T) - 0.5)
        for_keys = tl.dot(inner.to(tl.bfloat16), queries, for_keys)
    tl.store(dk + own, for_keys)
    tl.store(dv + own, for_values)


@case(
    "attention gradient",
    key_gradients,
    (24, 1024, 64),
    BM=[16, 32, 128],
    BN=[32, 64, 128],
    num_warps=[4, 8],
    num_stages=[1, 3],
)
def _key_gradients(heads, L, D):
    q, k, v, do, dk, dv = (data(heads, L, D) for _ in range(6))
    return tiles((L, "BN"), heads), (q, k, v, do, floats(heads, L), dk, dv, L, D)


@triton.jit
def paged(q, cache, pages, lengths, out, most, D: tl.constexpr, BN: tl.constexpr):
    request, head, d = tl.program_id(0), tl.program_id(1), tl.arange(0, D)[None, :]
    own = ((request * 8 + head) * 16 + tl.arange(0, 16))[:, None] * D + d
    queries, length = tl.load(q + own), tl.load(lengths + request)
    mass, total = tl.zeros([16], tl.float32), tl.zeros([16, D], tl.float32)
    for start in range(0, length, BN):
        n = start + tl.arange(0, BN)
        slots = tl.load(pages + request * most + n // 16, mask=n < length, other=0) * 16 + n % 16
        at = cache + (slots[:, None] * 8 + head) * 2 * D + d
        weights = tl.where(n < length, tl.exp(tl.dot(queries, tl.load(at).T) * 0.01), 0.0)
        mass += tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.bfloat16), tl.load(at + D), total)
    tl.store(out + own, total / mass[:, None])


@case("paged", paged, (48, 1536), BN=[16, 32, 64, 128], num_warps=[2, 4, 8], num_stages=[1, 2, 3])
def _paged(requests, longest):
    most = longest // 16
    plan = (
        indices(torch.randperm(requests * most)),
        indices(torch.randint(256, longest, (requests,))),
    )
    q, out = (data(requests, 8, 16, 128) for _ in range(2))
    return (requests, 8), (q, data(requests * longest, 8, 2, 128), *plan, out, most, 128)


@triton.jit
def linear_attention(q, k, v, out, T, D: tl.constexpr, BT: tl.constexpr, BV: tl.constexpr):
    t, d = tl.arange(0, BT), tl.arange(0, D)
    e, state = tl.program_id(0) * BV + tl.arange(0, BV), tl.zeros([D, BV], tl.float32)
    for start in range(0, T, BT):
        rows = (tl.program_id(1) * T + start + t)[:, None] * D
        queries, keys, values = tl.load(q + rows + d), tl.load(k + rows + d), tl.load(v + rows + e)
        scores = tl.where(t[:, None] >= t, tl.dot(queries, keys.T), 0.0).to(tl.bfloat16)
        tl.store(out + rows + e, tl.dot(scores, values, tl.dot(queries, state.to(tl.bfloat16))))
        state = tl.dot(keys.T, values, state * 0.9)


@case(
    "linear attention",
    linear_attention,
    (48, 2048, 128),
    BT=[16, 64],
    BV=[16, 32, 64, 128],
    num_warps=[4, 8],
    num_stages=[1, 3],
)
def _linear_attention(heads, T, D):
    return tiles((D, "BV"), heads), (*(data(heads, T, D) for _ in range(4)), T, D)


@triton.jit
def state_step(state, x, steps, rates, b, c, y, S: tl.constexpr, BM: tl.constexpr):
    m, s = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, S)
    at, group = state + m[:, None] * S + s, tl.program_id(0) * BM // 8192 * S
    step = tl.log(1 + tl.exp(tl.load(steps + m // 64)))
    decay = tl.exp(-tl.abs(tl.load(rates + m % 8192 // 64)) * step)
    new = tl.load(at) * decay[:, None] + (step * tl.load(x + m))[:, None] * tl.load(b + group + s)
    tl.store(at, new)
    tl.store(y + m, tl.sum(new * tl.load(c + group + s), 1))


@case("state space", state_step, (16,), BM=[1, 4, 16, 64], num_warps=[1, 2, 4, 8])
def _state_step(batch):
    rows, small = batch * 8192, (data(batch, 128) for _ in range(2))
    tensors = floats(rows, 128), data(rows), floats(rows // 64), floats(128), *small, data(rows)
    return tiles((rows, "BM")), (*tensors, 128)


@triton.jit
def sort_rows(x, y, N: tl.constexpr, BM: tl.constexpr):
    at = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * N + tl.arange(0, N)
    tl.store(y + at, tl.sort(tl.load(x + at), 1))


@case("sort", sort_rows, (16384, 256), where=per_thread("BM", 256, most=16), BM=[1, 4, 16], **WARPS)
def _sort_rows(rows, N):
    return tiles((rows, "BM")), (floats(rows, N), floats(rows, N), N)


@triton.jit
def route(scores, chosen, shares, E: tl.constexpr, BM: tl.constexpr):
    m, e = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, E)
    values = tl.sigmoid(tl.load(scores + m[:, None] * E + e))
    for rank in range(8):
        best, place = tl.max(values, 1, return_indices=True)
        tl.store(chosen + m * 8 + rank, place)
        tl.store(shares + m * 8 + rank, best)
        values = tl.where(e == place[:, None], -1.0, values)


@case("top-k", route, (16384,), where=per_thread("BM", 256, most=32), BM=[1, 4, 16], **WARPS)
def _route(rows):
    outputs = data(rows, 8, dtype=torch.int32), floats(rows, 8)
    return tiles((rows, "BM")), (floats(rows, 256), *outputs, 256)


@triton.jit
def forces(points, out, n, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    x, y, z = tl.load(points + m), tl.load(points + n + m), tl.load(points + 2 * n + m)
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(0, n, BN):
        at = points + start + tl.arange(0, BN)[None, :]
        dx, dy, dz = tl.load(at) - x, tl.load(at + n) - y, tl.load(at + 2 * n) - z
        near = tl.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
        total += (dx + dy + dz) * near * near * near
    tl.store(out + m, tl.sum(total, 1, keep_dims=True))


@case("n-body", forces, (16384,), **SQUARE)
def _forces(n):
    return tiles((n, "BM")), (floats(3, n), floats(n), n)


@triton.jit
def distances(a, b, out, n, D, BM: tl.constexpr, BN: tl.constexpr, BD: tl.constexpr):
    m, k = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(0, D, BD):
        d = start + tl.arange(0, BD)
        left, right = tl.load(a + m[:, None] * D + d), tl.load(b + k[:, None] * D + d)
        total += tl.sum(tl.abs(left[:, None, :] - right[None, :, :]), 2)
    tl.store(out + m[:, None] * n + k, total)


@case(
    "distance",
    distances,
    (2048, 64),
    where=per_thread("BM", "BN", "BD", least=4, most=128),
    BM=[8, 32, 64],
    BN=[16, 64],
    BD=[1, 4, 16],
    num_warps=[2, 8],
)
def _distances(n, D):
    return tiles((n, "BM"), (n, "BN")), (floats(n, D), floats(n, D), floats(n, n), n, D)


@triton.jit
def escape(out, side, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    real, imaginary = tl.zeros([BM, BN], tl.float32), tl.zeros([BM, BN], tl.float32)
    counts, step, alive = tl.zeros([BM, BN], tl.int32), 0, 1
    while (step < 256) & (alive > 0):
        for _ in tl.static_range(8):
            squares = real * real - imaginary * imaginary
            imaginary, real = (
                2 * real * imaginary + m * 2.4 / side - 1.2,
                squares + n * 2.8 / side - 2,
            )
        inside = (real * real + imaginary * imaginary < 4).to(tl.int32)
        counts, step, alive = counts + inside, step + 8, tl.max(inside)
    tl.store(out + m * side + n, counts)


@case("fractal", escape, (2048,), **SQUARE)
def _escape(side):
    return tiles((side, "BM"), (side, "BN")), (data(side, side, dtype=torch.int32), side)


@triton.jit
def option_prices(spot, strike, years, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    s, k = tl.abs(tl.load(spot + at)) + 1, tl.abs(tl.load(strike + at)) + 1
    t = tl.abs(tl.load(years + at)) + 0.1
    upper = (tl.log(s / k) + 0.065 * t) / (0.3 * tl.sqrt(t))
    lower = upper - 0.3 * tl.sqrt(t)
    price = s * (1 + tl.erf(upper * 0.7071)) - k * tl.exp(-0.02 * t) * (1 + tl.erf(lower * 0.7071))
    tl.store(out + at, price / 2)


@case("fp64", option_prices, (4 * M,), **FLAT | {"where": per_thread("BLOCK", least=0.5, most=16)})
def _option_prices(n):
    return tiles((n, "BLOCK")), tuple(data(n, dtype=torch.float64) for _ in range(4))


@triton.jit
def waves(times, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    angle = tl.load(times + at // 256) * tl.exp(at % 256 * -0.036)
    tl.store(out + at, libdevice.tanh(tl.sin(angle) + tl.cos(3 * angle)))


@case("trigonometry", waves, (16 * M,), **FLAT | {"where": per_thread("BLOCK", least=0.5, most=16)})
def _waves(n):
    return tiles((n, "BLOCK")), (floats(n // 256), data(n))


@triton.jit
def max_pool(x, y, S, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    half, best = S // 2, tl.full([BLOCK], -1e30, tl.float32)
    for tap in tl.static_range(9):
        down, across = at // half % half * 2 + tap // 3 - 1, at % half * 2 + tap % 3 - 1
        source = x + (at // (half * half) * S + down) * S + across
        best = tl.maximum(best, tl.load(source, mask=(down >= 0) & (across >= 0), other=-1e30))
    tl.store(y + at, best)


@case("pooling", max_pool, (2048, 112), **FLAT | {"where": per_thread("BLOCK", least=0.5, most=16)})
def _max_pool(planes, S):
    n = planes * S * S // 4
    return tiles((n, "BLOCK")), (data(planes, S, S), data(n), S)


@triton.jit
def upsample(x, y, S: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    corner = x + (tl.program_id(2) * S + m // 2) * S + n // 2
    right, below = tl.where(n < 2 * S - 2, 1, 0), tl.where(m < 2 * S - 2, S, 0)
    upper = tl.load(corner) * (1 - n % 2 / 2) + tl.load(corner + right) * (n % 2 / 2)
    lower = tl.load(corner + below) * (1 - n % 2 / 2) + tl.load(corner + below + right) * (
        n % 2 / 2
    )
    blend = upper * (1 - m % 2 / 2) + lower * (m % 2 / 2)
    tl.store(y + (tl.program_id(2) * 2 * S + m) * 2 * S + n, blend)


@case("resampling", upsample, (48, 256), **SQUARE)
def _upsample(planes, S):
    tensors = floats(planes, S, S), floats(planes, 2 * S, 2 * S)
    return tiles((2 * S, "BN"), (2 * S, "BM"), planes), (*tensors, S)


@triton.jit
def _merge_moments(mean, squares, count, other_mean, other_squares, other_count):
    total, gap = count + other_count, other_mean - mean
    share = tl.where(total > 0, other_count / total, 0.0)
    return mean + gap * share, squares + other_squares + gap * gap * count * share, total


@triton.jit
def channel_moments(x, out, batch, C, inner, BLOCK: tl.constexpr):
    mean, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    count = tl.zeros([BLOCK], tl.float32)
    for image in range(batch):
        for start in range(0, inner, BLOCK):
            n = start + tl.arange(0, BLOCK)
            values = tl.load(
                x + (image * C + tl.program_id(0)) * inner + n, mask=n < inner, other=0
            )
            weight = (n < inner).to(tl.float32)
            mean, squares, count = _merge_moments(mean, squares, count, values, 0.0, weight)
    mean, squares, count = tl.reduce((mean, squares, count), 0, _merge_moments)
    tl.store(out + tl.program_id(0), mean + squares / count)


@case("moments", channel_moments, (32, 256, 3136), **ROW | {"where": per_thread("BLOCK", most=16)})
def _channel_moments(batch, C, inner):
    return (C,), (data(batch, C, inner), floats(C), batch, C, inner)


@triton.jit
def pool_bags(table, members, starts, out, D, BM: tl.constexpr, BN: tl.constexpr):
    n, end = tl.program_id(1) * BN + tl.arange(0, BN), tl.load(starts + tl.program_id(0) + 1)
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(tl.load(starts + tl.program_id(0)), end, BM):
        m = start + tl.arange(0, BM)[:, None]
        total += tl.load(table + tl.load(members + m, mask=m < end, other=0) * D + n, m < end, 0.0)
    tl.store(out + tl.program_id(0) * D + n, tl.sum(total, 0))


@case(
    "segments",
    pool_bags,
    (4096, 256),
    where=per_thread("BM", "BN", most=64),
    BM=[1, 4, 32],
    BN=[32, 128, 256],
    num_warps=[1, 4],
)
def _pool_bags(bags, D):
    starts = torch.cat([torch.zeros(1).long(), (torch.rand(bags) ** 3 * 120).long().cumsum(0)])
    members = indices(torch.randint(400_000, (int(starts[-1]),)))
    return tiles(bags, (D, "BN")), (data(400_000, D), members, indices(starts), floats(bags, D), D)


@triton.jit
def search_sorted(bounds, values, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    wanted, low, step = tl.load(values + at), tl.zeros([BLOCK], tl.int32), n // 2
    while step > 0:
        low, step = tl.where(tl.load(bounds + low + step) <= wanted, low + step, low), step // 2
    tl.store(out + at, low)


@case("search", search_sorted, (M, 2**16), **FLAT)
def _search_sorted(count, n):
    tensors = indices(torch.arange(n) * 7), indices(torch.randint(7 * n, (count,)))
    return tiles((count, "BLOCK")), (*tensors, data(count, dtype=torch.int32), n)


@triton.jit
def mix_keys(keys, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    state = tl.load(keys + at).to(tl.uint64)
    for _ in tl.static_range(12):
        state = (state ^ state >> 31) * 0x2545F4914F6CDD1D + 12345
    tl.store(out + at, (state % 1000003).to(tl.int32))


@case("hash", mix_keys, (8 * M,), **FLAT)
def _mix_keys(n):
    return tiles((n, "BLOCK")), (data(n, dtype=torch.int64), data(n, dtype=torch.int32))


@triton.jit
def pack_signs(x, out, BM: tl.constexpr):
    words, bits = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, 32)
    signs = (tl.load(x + words[:, None] * 32 + bits) > 0).to(tl.int32)
    tl.store(out + words, tl.sum(signs << bits, 1))


@case("bits", pack_signs, (M,), where=per_thread("BM", 32, most=64), BM=[4, 32, 256], **WARPS)
def _pack_signs(words):
    return tiles((words, "BM")), (data(words, 32), data(words, dtype=torch.int32))


@triton.jit
def hadamard(x, y, LOG: tl.constexpr, BM: tl.constexpr):
    at = tl.program_id(0) * BM * 2**LOG + tl.arange(0, BM * 2**LOG)
    values = tl.load(x + at).to(tl.float32)
    for _ in tl.static_range(LOG):
        even, odd = tl.split(values.reshape(BM, 2 ** (LOG - 1), 2))
        values = tl.join(even + odd, even - odd).permute(0, 2, 1).reshape(BM * 2**LOG)
    tl.store(y + at, values)


@case("butterfly", hadamard, (65536,), where=per_thread("BM", 256, most=32), BM=[1, 4, 16], **WARPS)
def _hadamard(rows):
    return tiles((rows, "BM")), (data(rows, 256), data(rows, 256), 8)


@triton.jit
def _compose(scale, shift, later_scale, later_shift):
    return scale * later_scale, shift * later_scale + later_shift


@triton.jit
def discounted(rewards, gammas, out, T: tl.constexpr, BM: tl.constexpr):
    at = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * T + tl.arange(0, T)
    pairs = tl.load(gammas + at), tl.load(rewards + at)
    tl.store(out + at, tl.associative_scan(pairs, 1, _compose, reverse=True)[1])


@case(
    "returns", discounted, (8192, 512), where=per_thread("BM", 512, most=32), BM=[1, 4, 16], **WARPS
)
def _discounted(rows, T):
    return tiles((rows, "BM")), (*(floats(rows, T) for _ in range(3)), T)


@triton.jit
def split_channels(pixels, planes, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for channel in tl.static_range(3):
        tl.store(planes + channel * n + at, (tl.load(pixels + at * 3 + channel) - 120.0) / 58)


@case("interleaved", split_channels, (8 * M,), **FLAT)
def _split_channels(n):
    return tiles((n, "BLOCK")), (data(n, 3, dtype=torch.uint8), data(3, n), n)


@triton.jit
def write_cache(new, cache, slots, D: tl.constexpr, BLOCK: tl.constexpr):
    token, at = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.load(slots + token)
    place = ((slot // 16 * D + at) // 8 * 16 + slot % 16) * 8 + at % 8
    tl.store(cache + place, tl.load(new + token * D + at))


@case("cache layout", write_cache, (4096,), (64,), BLOCK=[64, 256, 1024], num_warps=[1, 4, 8])
def _write_cache(tokens):
    slots = indices(torch.randperm(65536)[:tokens])
    return tiles(tokens, (1024, "BLOCK")), (data(tokens, 1024), data(65536, 1024), slots, 1024)


@triton.jit
def fill_band(out, n, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    k = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    tl.store(out + m * n + k, (k - m) * 0.25, mask=(k <= m) & (k > m - 2048))


@case("masked fill", fill_band, (6144,), **SQUARE)
def _fill_band(n):
    return tiles((n, "BM"), (n, "BN")), (floats(n, n), n)


@triton.jit
def bin_locally(values, counts, n, BLOCK: tl.constexpr, PROGRAMS: tl.constexpr):
    total = tl.zeros([64], tl.int32)
    for start in range(tl.program_id(0) * BLOCK, n, PROGRAMS * BLOCK):
        total += tl.histogram(tl.load(values + start + tl.arange(0, BLOCK)) & 63, 64)
    tl.store(counts + tl.program_id(0) * 64 + tl.arange(0, 64), total)


@case(
    "histogram",
    bin_locally,
    (8 * M,),
    BLOCK=[256, 2048],
    PROGRAMS=[64, 264, 2048],
    num_warps=[2, 8],
)
def _bin_locally(n):
    tensors = data(n, dtype=torch.int32), data(2048, 64, dtype=torch.int32)
    return lambda meta: (meta["PROGRAMS"],), (*tensors, n)


@triton.jit
def solve_lower(a, out, S: tl.constexpr):
    i = tl.arange(0, S)
    at = tl.program_id(0) * S * S + i[:, None] * S + i
    inverse = tl.where(i[:, None] > i, -0.01 * tl.load(a + at), 0.0)
    for row in range(2, S):
        line = tl.sum(tl.where(i[:, None] == row, inverse, 0.0), 0)
        inverse = tl.where(i[:, None] == row, line + tl.sum(line[:, None] * inverse, 0), inverse)
    tl.store(out + at, inverse)


@case("solve", solve_lower, (8192, 16), (1024, 64), num_warps=[1, 2, 4, 8])
def _solve_lower(count, S):
    return (count,), (floats(count, S, S), floats(count, S, S), S)


@triton.jit
def small_products(a, b, c, S: tl.constexpr, COUNT: tl.constexpr):
    i = tl.arange(0, S)
    for each in range(COUNT):
        at = (tl.program_id(0) * COUNT + each) * S * S + i[:, None] * S + i
        tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@case("batched", small_products, (8192, 32), COUNT=[1, 4, 32], num_warps=[1, 2, 4, 8])
def _small_products(count, S):
    return tiles((count, "COUNT")), (*(data(count, S, S) for _ in range(3)), S)
