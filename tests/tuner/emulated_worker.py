"""The real measuring worker, on an emulated GPU.

Only the device is missing: a binary from the compile workers is loaded by Triton's own launch
path, and the emulated driver runs its source. A finding of the checker takes the place of a fault.
"""

import torch
from triton.runtime.jit import JITFunction

import tilewright
from tilewright.tuner import harness, service

_launch, _open = JITFunction.run, []


def start(setup):
    _open.append(tilewright.check(compile=False, hang_seconds=1.0, threads=1))
    report = _open[-1].__enter__()
    JITFunction.run = _launch
    harness._FLUSH_BYTES, harness._MOST_RUNS = 0, 5

    def synchronize():
        if any(each.kind == "out-of-bounds" for each in report.findings):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    torch.cuda.synchronize = synchronize
    torch.cuda.Event.query = lambda _: not any(each.kind == "hang" for each in report.findings)
    return service.start(setup)
