"""Times a pipelined, warp-specialized Gluon matmul with every check on, beside `torch.mm`.

    python benchmarks/gluon_speed.py [--size N] [--threads N]

Each time is the best of five calls. The yardstick is in float32, since a CPU is slow at float16.
"""

import argparse

import timing
import torch
from gluon_kernels import described, specialized_matmul

import tilewright

TILE, SMS = 128, 132


def torch_seconds(size):
    a, b, c = (torch.randn(size, size) for _ in range(3))
    return timing.yardstick(lambda: torch.mm(a, b, out=c), 5)


def gluon_seconds(size, threads):
    with tilewright.check("sm_90", threads=threads) as report:
        a, b, c = (torch.randn(size, size, device="cuda").half() for _ in range(3))
        given = described(a, TILE, 64), described(b, 64, TILE), described(c, TILE, TILE)
        grid = (min(SMS, (size // TILE) ** 2),)
        seconds, _ = timing.best(lambda: specialized_matmul[grid](*given), 6)
        torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=2e-3, atol=2e-2)
    assert not report.findings and not report.unchecked, str(report)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    timing.keep_freed_memory()
    torch.set_num_threads(options.threads)
    theirs, ours = torch_seconds(options.size), gluon_seconds(options.size, options.threads)
    print(f"torch.mm {theirs * 1e3:.1f} ms, Gluon {ours * 1e3:.1f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
