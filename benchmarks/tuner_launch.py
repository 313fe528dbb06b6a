"""Times what each autotuner adds to a tuned launch on the host. Needs no GPU."""

import timeit
from unittest import mock

import torch
import triton
from tuner_kernels import TILES, USUAL_TILES, configs, matmul

import tilewright

listed, key = configs(TILES, USUAL_TILES), ["M", "N", "K"]
arguments = (*(torch.empty(16, 16) for _ in range(3)), 16, 16, 16)
# Once a key has its config, a launch takes the same path however the config was chosen.
kernels = {
    "tilewright.autotune": tilewright.autotune(listed[:1], key)(matmul),
    "triton.autotune": triton.autotune(listed, key, do_bench=lambda *_, **__: [1.0])(matmul),
}
with mock.patch.object(matmul, "run", lambda *args, **kwargs: None):
    for name, kernel in kernels.items():
        times = timeit.repeat(
            lambda kernel=kernel: kernel[(1,)](*arguments), number=1000, repeat=50
        )
        print(f"{name}: {min(times) * 1e3:.1f} us")
