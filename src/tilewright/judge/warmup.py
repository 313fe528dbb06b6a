"""Checks and proves one kernel, so that a worker's forks inherit its imports and caches."""

import torch
import triton
import triton.language as tl

from tilewright import checker, prover
from tilewright.judge.problems import cost
from tilewright.targets import target
from tilewright.targets.builder import Builder


@triton.jit  # type: ignore[untyped-decorator]
def _clear(x: tl.tensor, size: tl.tensor) -> None:
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(x + at, 0.0, mask=at < size)


def _launch(x: torch.Tensor) -> None:
    _clear[(triton.cdiv(x.numel(), 16),)](x, x.numel())


def run() -> None:
    with checker.check(compile=False, threads=1):
        _launch(x := torch.empty(32, device="cuda"))
        prover.prove(_launch, x)
    cost.measure(torch.softmax, [torch.empty(2, 2, device="meta"), 0])
    Builder().key(target("sm_90"), None)  # Fingerprints the compiler.
