"""Launches 24 kernels of Liger 0.8.7, which the time model was neither fitted to nor built on.

python benchmarks/perf/liger.py OUTPUT.json                    # times them, on a GPU
tilewright profile --target h200 benchmarks/perf/liger.py      # predicts them

liger_h200.json has an H200's microseconds, by kernel.
"""

import json
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch
import triton
from liger_kernel.ops import (
    cross_entropy,
    fused_add_rms_norm,
    geglu,
    group_norm,
    jsd,
    kl_div,
    layer_norm,
    poly_norm,
    relu_squared,
    rms_norm,
    rope,
    softmax,
    swiglu,
    tvd,
)

ROWS, WIDTH, WORDS = 2048, 4096, 32000


def fixed(*shape):
    return torch.full(shape, 0.5, device="cuda", dtype=torch.bfloat16)


def learnt(*shape):
    return fixed(*shape).requires_grad_()


def both_ways(function, *arguments):
    results = function.apply(*arguments)
    results = results if isinstance(results, tuple) else [results]
    results = [each for each in results if each is not None and each.requires_grad]
    torch.autograd.backward(results, [torch.ones_like(each) for each in results])


def launch_all():
    rows, weight = partial(learnt, ROWS, WIDTH), partial(learnt, WIDTH)
    both_ways(rms_norm.LigerRMSNormFunction, rows(), weight(), 1e-5)
    both_ways(layer_norm.LigerLayerNormFunction, rows(), weight(), weight(), 1e-5)
    for gate in (swiglu.LigerSiLUMulFunction, geglu.LigerGELUMulFunction):
        both_ways(gate, learnt(1024, 11008), learnt(1024, 11008))
    labels = torch.arange(512).cuda()
    both_ways(cross_entropy.LigerCrossEntropyFunction, learnt(512, WORDS), labels, None)
    heads = learnt(1, 32, ROWS, 128), learnt(1, 8, ROWS, 128)
    both_ways(rope.LigerRopeFunction, *heads, fixed(1, ROWS, 128), fixed(1, ROWS, 128))
    both_ways(softmax.LigerSoftmaxFunction, rows())
    both_ways(kl_div.LigerKLDivLossFunction, learnt(512, WORDS), fixed(512, WORDS))
    for distance in (jsd.LigerJSDFunction, tvd.LigerTVDLossFunction):
        both_ways(distance, learnt(256, WORDS), fixed(256, WORDS))
    channels = learnt(16, 128, 4096), learnt(128), learnt(128)
    both_ways(group_norm.LigerGroupNormFunction, *channels, 128, 32, 1e-5)
    both_ways(poly_norm.LigerPolyNormFunction, rows(), learnt(3), learnt(), 1e-5)
    both_ways(relu_squared.LigerReLUSquaredFunction, rows())
    both_ways(fused_add_rms_norm.LigerFusedAddRMSNormFunction, rows(), rows(), weight(), 1e-5)


def record(output):
    run, times = triton.JITFunction.run, defaultdict(list)

    def timed(kernel, *args, **kwargs):
        launch = partial(run, kernel, *args, **kwargs)
        result = launch()
        if not kwargs.get("warmup"):
            milliseconds = triton.testing.do_bench(launch, 1, 5, return_mode="median")
            times[kernel.__name__].append(round(1e3 * milliseconds, 2))
        return result

    triton.JITFunction.run = timed
    launch_all()
    Path(output).write_text(json.dumps(times) + "\n")


if __name__ == "__main__" and sys.argv[1:]:
    record(sys.argv[1])
elif __name__ == "__main__":
    launch_all()
