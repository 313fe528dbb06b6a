"""Kernels that are slow for one reason each, with the repair that their advice should name.

python benchmarks/perf/slow.py OUTPUT.json [TARGET]     # times each before and after, on a GPU

`tilewright profile benchmarks/perf/slow.py` launches the slow ones. A function of a case takes the
advice: it is called with no arguments, and again with `repaired=True` and the advice's settings.
"""

import json
import subprocess
import sys
import tempfile

import torch
import triton
import triton.language as tl
from cases import data, floats, indices
from triton import cdiv

SLOW = {}


def slow(kind):
    def register(function):
        SLOW[function.__name__.removeprefix("_")] = kind, function
        return function

    return register


@triton.jit
def odd_stride(a, b, c, K, stride, BLOCK: tl.constexpr):
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        left = tl.load(a + m[:, None] * stride + k[None, :])
        total = tl.dot(left, tl.load(b + n[None, :] * stride + k[:, None]), total)
    tl.store(c + m[:, None] * 2048 + n[None, :], total)


@slow("not-vectorized")
def _odd_stride(repaired=False):
    stride = 2064 if repaired else 2050
    a, b, c = data(2048, stride), data(2048, stride), data(2048, 2048)
    return lambda: odd_stride[16, 16](a, b, c, 2048, stride, 128, num_warps=8)


@triton.jit
def shifted_view(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at) ^ 85)


@slow("not-vectorized")
def _shifted_view(repaired=False):
    x, y = (data(2**26 + 16, dtype=torch.int8)[0 if repaired else 3 :] for _ in range(2))
    return lambda: shifted_view[(2**15,)](x, y, 2048)


@triton.jit
def ragged_rows(x, starts, y, HINTED: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.load(starts + tl.program_id(0))
    if HINTED:
        start = tl.multiple_of(start, 16)
    at = start + tl.arange(0, BLOCK)
    tl.store(y + at, tl.maximum(tl.load(x + at), 0))


@slow("not-vectorized")
def _ragged_rows(repaired=False):
    x, y = (data(2**26, dtype=torch.int8) for _ in range(2))
    starts = indices(torch.randperm(2**14) * 4096)
    return lambda: ragged_rows[(2**14,)](x, starts, y, repaired, 4096)


@triton.jit
def column_softmax(x, y, row_stride, column_stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * row_stride + tl.arange(0, BLOCK) * column_stride
    weights = tl.exp(tl.load(x + at))
    tl.store(y + at, weights / tl.sum(weights))


@slow("uncoalesced")
def _column_softmax(repaired=False):
    x, y = (floats(4096, 2048) if repaired else floats(2048, 4096).T for _ in range(2))
    return lambda: column_softmax[(4096,)](x, y, *x.stride(), 2048)


@triton.jit
def wide_tile(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr):
    m, n = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(0, K, 32):
        k = start + tl.arange(0, 32)
        left = tl.load(a + m[:, None] * K + k[None, :])
        total = tl.dot(left, tl.load(b + k[:, None] * 4096 + n[None, :]), total)
    tl.store(c + m[:, None] * 4096 + n[None, :], total)


@slow("spills")
def _wide_tile(repaired=False, BM=256, BN=256, num_warps=4):
    a, b, c = data(2048, 1024), data(1024, 4096), data(2048, 4096)
    return lambda: wide_tile[2048 // BM, 4096 // BN](a, b, c, 1024, BM, BN, num_warps=num_warps)


@triton.jit
def whole_row(x, y, N, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * N + at, mask=at < N, other=0.0)
    centred = values - tl.sum(values) / N
    tl.store(y + tl.program_id(0) * N + at, centred / tl.max(centred), mask=at < N)


@slow("spills")
def _whole_row(repaired=False, num_warps=2, BLOCK=32768):
    x, y = floats(1024, 32000), floats(1024, 32000)
    return lambda: whole_row[(1024,)](x, y, 32000, BLOCK, num_warps=num_warps)


@triton.jit
def few_columns(x, y, rows, columns, BN: tl.constexpr):
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    peak = tl.zeros([16, BN], tl.float32)
    for start in range(0, rows, 16):
        peak = tl.maximum(peak, tl.load(x + (start + tl.arange(0, 16))[:, None] * columns + n))
    tl.store(y + n, tl.max(peak, 0))


@slow("few-programs")
def _few_columns(repaired=False, BN=512):
    x, y = floats(2048, 8192), floats(8192)
    return lambda: few_columns[(8192 // BN,)](x, y, 2048, 8192, BN, num_warps=4)


@triton.jit
def one_program(x, y, length, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, length, BLOCK):
        values = tl.load(x + tl.program_id(0) * length + start + tl.arange(0, BLOCK))
        total += values * values
    tl.store(y + tl.program_id(0), tl.sum(total))


@slow("few-programs")
def _one_program(repaired=False):
    x, y, parts = floats(2**24), floats(1024), 1024 if repaired else 1

    def launch():
        one_program[(parts,)](x, y, 2**24 // parts, 2048)
        return y.sum() if repaired else y

    return launch


@triton.jit
def exact_product(a, b, c, N, PRECISION: tl.constexpr):
    m, n = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    total = tl.zeros([64, 64], tl.float32)
    for start in range(0, N, 32):
        k = start + tl.arange(0, 32)
        left, right = tl.load(a + m[:, None] * N + k), tl.load(b + n * N + k[:, None])
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(c + m[:, None] * N + n, total)


@slow("off-matrix-units")
def _exact_product(repaired=False):
    a, b, c = (floats(2048, 2048) for _ in range(3))
    return lambda: exact_product[32, 32](a, b, c, 2048, "tf32" if repaired else "ieee")


@triton.jit
def tiny_blocks(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.sigmoid(tl.load(x + at, mask=at < n)), mask=at < n)


@slow("small-programs")
def _tiny_blocks(repaired=False, BLOCK=32):
    x, y = floats(10_000_000), floats(10_000_000)
    return lambda: tiny_blocks[(cdiv(len(x), BLOCK),)](x, y, len(x), BLOCK)


@triton.jit
def one_counter(x, total, SUMS_FIRST: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.abs(tl.load(x + tl.program_id(0) * BLOCK + at))
    if SUMS_FIRST:
        tl.atomic_add(total, tl.sum(values), sem="relaxed")
    else:
        tl.atomic_add(total + at * 0, values, sem="relaxed")


@slow("contended-atomic")
def _one_counter(repaired=False):
    x, total = floats(2**21), floats(1)
    return lambda: one_counter[(2**10,)](x, total, repaired, 2048)


@triton.jit
def in_double(x, y, TYPE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at).to(TYPE)
    tl.store(y + at, tl.log(1 + tl.exp(values)) * values)


@slow("float64")
def _in_double(repaired=False):
    x, y = data(2**24), data(2**24)
    return lambda: in_double[(2**14,)](x, y, tl.float32 if repaired else tl.float64, 1024)


@triton.jit
def permuted(x, y, a, b, c, BLOCK: tl.constexpr):
    at = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)).to(tl.int64)
    source = (at // a % b * c + at // a // b % c) * a + at % a
    tl.store(y + at, tl.load(x + source))


@slow("integer-division")
def _permuted(repaired=False):
    x, y = data(191 * 383 * 317), data(191 * 383 * 317)
    sizes = [tl.constexpr(each) if repaired else each for each in (191, 383, 317)]
    return lambda: permuted[(len(x) // 1024,)](x, y, *sizes, 1024)


@triton.jit
def one_stage(a, b, c, K, BLOCK: tl.constexpr):
    m, n = tl.arange(0, 64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([64, BLOCK], tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        total = tl.dot(tl.load(a + m[:, None] * K + k), tl.load(b + n * K + k[:, None]), total)
    tl.store(c + m[:, None] * 9216 + n, total)


@slow("not-pipelined")
def _one_stage(repaired=False, num_stages=1):
    a, b, c = data(64, 4096), data(9216, 4096), data(64, 9216)
    return lambda: one_stage[(144,)](a, b, c, 4096, 64, num_stages=num_stages)


def compare(output, target="h100"):
    """A gain is a speed-up less one."""
    if not torch.cuda.device_count():
        sys.exit("this needs a GPU, and torch sees none")
    with tempfile.NamedTemporaryFile() as file:
        command = [sys.executable, "-m", "tilewright", "profile", "--target", target]
        command += ["--json", file.name, __file__]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with open(file.name) as report:
            profiles = {each["kernel"]: each for each in json.load(report)["profiles"]}
    rows = []
    for name, (kind, make) in SLOW.items():
        first, *_ = *profiles[name]["advice"], {"kind": None, "speedup": 1}
        settings = first["settings"] if first["kind"] == kind else {}
        launches = make(), make(repaired=True, **settings)
        before, after = (1e3 * triton.testing.do_bench(each, 5, 25) for each in launches)
        is_right = first["kind"] == kind and before / after - 1 >= (first["speedup"] - 1) / 2
        figures = profiles[name]["microseconds"], before, after, first["speedup"], before / after
        rows.append([name, first["kind"], *(round(each, 2) for each in figures), is_right])
        print(*rows[-1], settings or "", flush=True)
    with open(output, "w") as file:
        json.dump(rows, file)


if __name__ == "__main__" and sys.argv[1:]:
    compare(*sys.argv[1:])
elif __name__ == "__main__":
    for _, make in SLOW.values():
        make()()
