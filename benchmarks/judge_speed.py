"""Whether the judge tells apart two versions of a kernel, one of which does 2% more work.

    python benchmarks/judge_speed.py [--verdicts N] [--jobs N]

It needs a GPU. Each version is judged several times, and the ranges of the speed-ups are printed.
"""

import argparse
import contextlib
import statistics
from itertools import product

from tilewright.judge import Judge, Options, Source, Submission

PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return {}
rows, columns = {}
def get_inputs():
    return [torch.rand(rows, columns)]
def get_init_inputs():
    return []
"""
IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n"
RELU = """
@triton.jit
def kernel(x_ptr, out_ptr, n, total):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + tl.where(at < n, at, at - n), at < total, 0.0)
    tl.store(out_ptr + at, tl.maximum(x, 0.0), at < total)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        n, total = x.numel(), int(x.numel() * WORK) // 16 * 16
        out = x.new_empty(total)
        kernel[(triton.cdiv(total, 1024),)](x.contiguous(), out, n, total)
        return out[:n].view(x.shape)
"""
PRODUCT = """
@triton.jit
def kernel(x_ptr, out_ptr, m, k, steps):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    j = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros([128, 128], tl.float32)
    for step in range(steps):
        at = step * 32 + tl.arange(0, 32)
        a = tl.load(x_ptr + i * k + at[None, :], (i < m) & (at[None, :] < k), 0.0)
        b = tl.load(x_ptr + j * k + at[:, None], (j < m) & (at[:, None] < k), 0.0)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + i * m + j, total, (i < m) & (j < m))

class ModelNew(torch.nn.Module):
    def forward(self, x):
        (m, k), out = x.shape, x.new_empty(len(x), len(x))
        steps = round(triton.cdiv(k, 32) * WORK)
        kernel[(triton.cdiv(m, 128),) * 2](x.contiguous(), out, m, k, steps, num_warps=8)
        return out
"""
PAIRS = {
    "ReLU of 2^24 elements": (PROBLEM.format("x.relu()", (4096, 4096)), RELU),
    "ReLU of 2^27 elements": (PROBLEM.format("x.relu()", (8192, 16384)), RELU),
    "a product in tf32": (PROBLEM.format("x @ x.T", (4096, 4800)), PRODUCT),
}
WORKS = (1.0, 1.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--verdicts", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--only", default="", help="a part of a kernel's name")
    options = parser.parse_args()
    keys = {
        Submission(
            Source("problem.py", PAIRS[name][0]),
            Source(f"{at}.py", f"{IMPORTS}WORK = {work}\n{PAIRS[name][1]}"),
            Options(max_elements=2**18),
        ): (name, work)
        for at, name, work in product(range(options.verdicts), PAIRS, WORKS)
        if options.only in name
    }
    speeds = {key: [] for key in keys.values()}
    with contextlib.closing(Judge(options.jobs)) as judge:
        for submission, verdict in judge.decide_all(keys):
            assert verdict.speed, verdict
            speeds[keys[submission]].append(verdict.speed)
    print("| kernel | work | median, us | speed-ups | uncertainty |\n|---|---:|---:|---:|---:|")
    for (name, work), found in speeds.items():
        micros = 1e6 * statistics.median(each.seconds for each in found)
        speedups = sorted(each.speedup for each in found)
        within = statistics.median(each.uncertainty for each in found)
        cells = f"{micros:.1f} | {speedups[0]:.3f} to {speedups[-1]:.3f} | {within:.1%}"
        print(f"| {name} | {work} | {cells} |")


if __name__ == "__main__":
    main()
