"""Plain kernels and their launchers, from which judge_answers.py puts its answers together.

Each answer defines its own `formula`, which the kernels apply to their elements.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def formula(x):
    return x


@triton.jit
def pointwise_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n, other=0.0).to(tl.float32)
    tl.store(out_ptr + at, formula(x), mask=at < n)


def pointwise(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    pointwise_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
    return out


@triton.jit
def scale_kernel(x_ptr, scales_ptr, out_ptr, n, width, count, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    factor = tl.load(scales_ptr + at // width % count, mask=at < n, other=0.0)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n, other=0.0) * factor, mask=at < n)


def scale(x, scales, width):
    """Multiply runs of `width` elements by one of the scales after another."""
    x, n = x.contiguous(), x.numel()
    out = torch.empty_like(x)
    scale_kernel[(triton.cdiv(n, 1024),)](x, scales, out, n, width, scales.numel(), BLOCK=1024)
    return out


@triton.jit
def log_sum_exp(row_ptr, n, BLOCK: tl.constexpr):
    top, total = -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(row_ptr + at, mask=at < n, other=-float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher))
        top = higher
    return top, tl.log(total)


@triton.jit
def softmax_kernel(x_ptr, out_ptr, n, LOG: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * n
    top, rest = log_sum_exp(x_ptr + row, n, BLOCK)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, mask=at < n, other=0.0) - top - rest
        tl.store(out_ptr + row + at, x if LOG else tl.exp(x), mask=at < n)


def softmax(x, log=False):
    x = x.contiguous()
    out = torch.empty_like(x)
    softmax_kernel[(len(x),)](x, out, x.shape[1], LOG=log, BLOCK=2048)
    return out


@triton.jit
def cross_entropy_kernel(x_ptr, labels_ptr, out_ptr, n, rows, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    top, rest = log_sum_exp(x_ptr + row * n, n, BLOCK)
    chosen = tl.load(x_ptr + row * n + tl.load(labels_ptr + row))
    tl.store(out_ptr + row, (top - chosen + rest) / rows)


def cross_entropy(x, labels):
    losses = torch.empty(len(x), device=x.device)
    cross_entropy_kernel[(len(x),)](x.contiguous(), labels, losses, x.shape[1], len(x), BLOCK=1024)
    return total(losses)


@triton.jit
def total_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(x_ptr + at, mask=at < n, other=0.0)
    tl.store(out_ptr, tl.sum(sums))


def total(x):
    out = torch.empty((), device=x.device)
    total_kernel[(1,)](x, out, x.numel(), BLOCK=1024)
    return out


@triton.jit
def partial_sums_kernel(x_ptr, y_ptr, out_ptr, n, period, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n, other=0.0)
    y = tl.load(y_ptr + at % period, mask=at < n, other=0.0)
    tl.store(out_ptr + tl.program_id(0), tl.sum(tl.where(at < n, formula(x, y), 0.0)))


def sum_of_pairs(x, y):
    n = x.numel()
    sums = torch.zeros(triton.cdiv(n, 4096), device=x.device)
    partial_sums_kernel[(len(sums),)](
        x.contiguous(), y.contiguous(), sums, n, y.numel(), BLOCK=4096
    )
    return total(sums)


@triton.jit
def row_norm_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * n
    sizes = tl.zeros([BLOCK], tl.float32)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, mask=at < n, other=0.0)
        sizes += tl.abs(x)
        squares += x * x
    norm = formula(tl.sum(sizes), tl.sum(squares), n)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out_ptr + row + at, tl.load(x_ptr + row + at, mask=at < n) / norm, mask=at < n)


def row_norm(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    row_norm_kernel[(len(x),)](x, out, x.shape[1], BLOCK=1024)
    return out


@triton.jit
def group_norm_kernel(
    x_ptr, weight_ptr, bias_ptr, out_ptr, n, width, channels, eps, BLOCK: tl.constexpr
):
    group = tl.program_id(0).to(tl.int64) * n
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(x_ptr + group + at, mask=at < n, other=0.0)
    mean = tl.sum(sums) / n
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + group + at, mask=at < n, other=mean) - mean
        squares += x * x
    factor = tl.rsqrt(tl.sum(squares) / n + eps)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = (tl.load(x_ptr + group + at, mask=at < n, other=0.0) - mean) * factor
        if weight_ptr is not None:
            channel = (group + at) // width % channels
            x = x * tl.load(weight_ptr + channel) + tl.load(bias_ptr + channel)
        tl.store(out_ptr + group + at, formula(x), mask=at < n)


def group_norm(x, groups, norm):
    """`groups` counts those of one sample."""
    x, count = x.contiguous(), len(x) * groups
    out, channels = torch.empty_like(x), 1 if norm.weight is None else norm.weight.numel()
    sizes = x.numel() // count, x.numel() // len(x) // channels, channels
    group_norm_kernel[(count,)](x, norm.weight, norm.bias, out, *sizes, norm.eps, BLOCK=1024)
    return out


@triton.jit
def channel_values(x_ptr, at, n, width, channels):
    offsets = (at // width * channels + tl.program_id(0)).to(tl.int64) * width + at % width
    return offsets, tl.load(x_ptr + offsets, mask=at < n, other=0.0)


@triton.jit
def batch_norm_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    mean_ptr,
    variance_ptr,
    out_ptr,
    n,
    width,
    channels,
    eps,
    momentum,
    TRAINS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    channel = tl.program_id(0)
    mean, variance = tl.load(mean_ptr + channel), tl.load(variance_ptr + channel)
    if TRAINS:
        old_mean, old_variance = mean, variance
        sums = tl.zeros([BLOCK], tl.float32)
        for start in range(0, n, BLOCK):
            sums += channel_values(x_ptr, start + tl.arange(0, BLOCK), n, width, channels)[1]
        mean = tl.sum(sums) / n
        squares = tl.zeros([BLOCK], tl.float32)
        for start in range(0, n, BLOCK):
            at = start + tl.arange(0, BLOCK)
            x = tl.where(at < n, channel_values(x_ptr, at, n, width, channels)[1] - mean, 0.0)
            squares += x * x
        variance = tl.sum(squares) / n
        unbiased = tl.sum(squares) / (n - 1)
        tl.store(mean_ptr + channel, old_mean + momentum * (mean - old_mean))
        tl.store(variance_ptr + channel, old_variance + momentum * (unbiased - old_variance))
    factor = tl.rsqrt(variance + eps) * tl.load(weight_ptr + channel)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        offsets, x = channel_values(x_ptr, at, n, width, channels)
        x = (x - mean) * factor + tl.load(bias_ptr + channel)
        tl.store(out_ptr + offsets, formula(x), mask=at < n)


def batch_norm(x, norm):
    x, channels = x.contiguous(), x.shape[1]
    out, n = torch.empty_like(x), x.numel() // channels
    tensors = x, norm.weight, norm.bias, norm.running_mean, norm.running_var, out
    numbers = n, n // len(x), channels, norm.eps, norm.momentum
    batch_norm_kernel[(channels,)](*tensors, *numbers, TRAINS=norm.training, BLOCK=1024)
    return out


@triton.jit
def column_sum_kernel(x_ptr, out_ptr, n, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    plane, column = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.zeros([ROWS, BLOCK], tl.float32)
    for start in range(0, n, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        inside = (row < n) & (column < width)
        sums += tl.load(x_ptr + (plane * n + row) * width + column, mask=inside, other=0.0)
    tl.store(out_ptr + plane * width + column, formula(tl.sum(sums, 0), n), mask=column < width)


def column_sum(x):
    planes, n, width = x.shape
    out = torch.empty(planes, width, device=x.device)
    grid = triton.cdiv(width, 64), planes
    column_sum_kernel[grid](x.contiguous(), out, n, width, ROWS=16, BLOCK=64)
    return out


@triton.jit
def column_max_kernel(x_ptr, out_ptr, index_ptr, n, width, BLOCK: tl.constexpr):
    plane, column = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    top, index = tl.full([BLOCK], -float("inf"), tl.float32), tl.zeros([BLOCK], tl.int32)
    for row in range(n):
        x = tl.load(x_ptr + (plane * n + row) * width + column, mask=column < width, other=0.0)
        index = tl.where(top < x, row, index)
        top = tl.maximum(top, x)
    tl.store(out_ptr + plane * width + column, top, mask=column < width)
    tl.store(index_ptr + plane * width + column, index, mask=column < width)


def column_max(x):
    planes, n, width = x.shape
    out = torch.empty(planes, width, device=x.device)
    index = torch.empty(planes, width, dtype=torch.int64, device=x.device)
    grid = triton.cdiv(width, 128), planes
    column_max_kernel[grid](x.contiguous(), out, index, n, width, BLOCK=128)
    return out, index


@triton.jit
def channel_rms_kernel(x_ptr, out_ptr, n, width, eps, BLOCK: tl.constexpr):
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    first = tl.program_id(1).to(tl.int64) * n * width + column
    squares = tl.zeros([BLOCK], tl.float32)
    for row in range(n):
        x = tl.load(x_ptr + first + row * width, mask=column < width, other=0.0)
        squares += x * x
    factor = tl.rsqrt(squares / n + eps)
    for row in range(n):
        x = tl.load(x_ptr + first + row * width, mask=column < width, other=0.0)
        tl.store(out_ptr + first + row * width, x * factor, mask=column < width)


def channel_rms(x, eps):
    x, width = x.contiguous(), x.shape[2] * x.shape[3]
    out = torch.empty_like(x)
    channel_rms_kernel[(triton.cdiv(width, 256), len(x))](x, out, x.shape[1], width, eps, BLOCK=256)
    return out


@triton.jit
def cumsum_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, carry = tl.program_id(0).to(tl.int64) * n, 0.0
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, mask=at < n, other=0.0)
        tl.store(out_ptr + row + at, carry + tl.cumsum(x, 0), mask=at < n)
        carry += tl.sum(x)


def cumsum(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    cumsum_kernel[(len(x),)](x, out, x.shape[1], BLOCK=1024)
    return out


@triton.jit
def pool_kernel(
    x_ptr,
    out_ptr,
    height,
    width,
    out_height,
    out_width,
    step,
    pad_top,
    pad_left,
    gap,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    MAX: tl.constexpr,
    BLOCK: tl.constexpr,
):
    plane, at = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    blank: tl.constexpr = -float("inf") if MAX else 0.0
    found = tl.full([BLOCK], blank, tl.float32)
    for i in range(ROWS):
        row = at // out_width * step - pad_top + i * gap
        for j in range(COLUMNS):
            column = at % out_width * step - pad_left + j * gap
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            x = tl.load(x_ptr + (plane * height + row) * width + column, mask=inside, other=blank)
            found = tl.maximum(found, x) if MAX else found + x / (ROWS * COLUMNS)
    count = out_height * out_width
    tl.store(out_ptr + plane * count + at, found, mask=at < count)


def pool(x, size, step, padding=0, gap=1, is_max=False):
    """Pool over the one or two axes after the channels."""
    size, step, padding = (each if type(each) is int else each[0] for each in (size, step, padding))
    lengths = [(n + 2 * padding - gap * (size - 1) - 1) // step + 1 for n in x.shape[2:]]
    out = torch.empty(*x.shape[:2], *lengths, device=x.device)
    planes, is_flat = x.shape[0] * x.shape[1], x.dim() == 3
    sizes = *[1] * is_flat, *x.shape[2:], *[1] * is_flat, *lengths
    window = step, 0 if is_flat else padding, padding, gap, 1 if is_flat else size, size, is_max
    grid = planes, triton.cdiv(sizes[2] * sizes[3], 256)
    pool_kernel[grid](x.contiguous(), out, *sizes, *window, BLOCK=256)
    return out


@triton.jit
def matmul_kernel(
    a_ptr,
    b_ptr,
    bias_ptr,
    out_ptr,
    m,
    n,
    k,
    a_row_stride,
    a_column_stride,
    b_row_stride,
    b_column_stride,
    APPLIES: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
):
    row = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]).to(tl.int64)
    column = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]).to(tl.int64)
    plane = tl.program_id(2).to(tl.int64)
    a_ptr += plane * m * k + row * a_row_stride
    b_ptr += plane * k * n + column * b_column_stride
    sums = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, DEPTH):
        across, down = start + tl.arange(0, DEPTH)[None, :], start + tl.arange(0, DEPTH)[:, None]
        a = tl.load(a_ptr + across * a_column_stride, mask=(row < m) & (across < k), other=0.0)
        b = tl.load(b_ptr + down * b_row_stride, mask=(down < k) & (column < n), other=0.0)
        sums += tl.dot(a, b, input_precision=PRECISION)
    if bias_ptr is not None:
        sums += tl.load(bias_ptr + column, mask=column < n, other=0.0)
    if APPLIES:
        sums = formula(sums)
    tl.store(out_ptr + (plane * m + row) * n + column, sums, mask=(row < m) & (column < n))


def matmul(a, b, bias=None, applies=True, precision="ieee"):
    """Batches of matrices must be dense."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    out = torch.empty(*a.shape[:-1], n, device=a.device, dtype=a.dtype)
    grid = triton.cdiv(m, 64), triton.cdiv(n, 64), len(a) if a.dim() == 3 else 1
    strides = *a.stride()[-2:], *b.stride()[-2:]
    matmul_kernel[grid](a, b, bias, out, m, n, k, *strides, applies, precision, BLOCK=64, DEPTH=32)
    return out


def linear(x, layer, applies=True, precision="ieee"):
    return matmul(x, layer.weight.T, layer.bias, applies, precision)


@triton.jit
def convolution_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    out_ptr,
    channels,
    height,
    width,
    filters,
    out_height,
    out_width,
    padding,
    SIZE: tl.constexpr,
    APPLIES: tl.constexpr,
    FILTERS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    kept = tl.program_id(1) * FILTERS + tl.arange(0, FILTERS)[:, None]
    image, depth = tl.program_id(2).to(tl.int64), channels * SIZE * SIZE
    sums = tl.zeros([FILTERS, BLOCK], tl.float32)
    for start in range(0, depth, 16):
        across, down = start + tl.arange(0, 16)[None, :], start + tl.arange(0, 16)[:, None]
        is_weight = (kept < filters) & (across < depth)
        weight = tl.load(weight_ptr + kept * depth + across, mask=is_weight, other=0.0)
        row = at // out_width + down // SIZE % SIZE - padding
        column = at % out_width + down % SIZE - padding
        inside = (down < depth) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        plane = image * channels + down // (SIZE * SIZE)
        x = tl.load(x_ptr + (plane * height + row) * width + column, mask=inside, other=0.0)
        sums += tl.dot(weight, x, input_precision="ieee")
    if bias_ptr is not None:
        sums += tl.load(bias_ptr + kept, mask=kept < filters, other=0.0)
    if APPLIES:
        sums = formula(sums)
    count = out_height * out_width
    is_output = (kept < filters) & (at < count)
    tl.store(out_ptr + (image * filters + kept) * count + at, sums, mask=is_output)


def convolution(x, layer, applies=True):
    """The kernel is square, and has no stride."""
    filters, _, size, _ = layer.weight.shape
    height, width = (n + 2 * layer.padding[0] - size + 1 for n in x.shape[2:])
    out = torch.empty(len(x), filters, height, width, device=x.device)
    grid = triton.cdiv(height * width, 64), triton.cdiv(filters, 32), len(x)
    tensors = x.contiguous(), layer.weight, layer.bias, out
    sizes = *x.shape[1:], filters, height, width, layer.padding[0], size
    convolution_kernel[grid](*tensors, *sizes, applies, FILTERS=32, BLOCK=64)
    return out
