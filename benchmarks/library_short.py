"""Short forward passes in fp32, where PyTorch has little to do. Each is a case as in
library_kernels.py. The executor was not tuned on those in `HELD_OUT`."""

from functools import partial

import torch
import torch.nn.functional as F


def case(inputs, kernel, reference):
    return inputs, lambda *given: (kernel(*given),), lambda *given: (reference(*given),)


def liger_layer_norm():
    from liger_kernel.transformers.functional import liger_layer_norm as kernel

    inputs = torch.randn(2048, 4096), torch.randn(4096), torch.randn(4096)
    return case(inputs, lambda *x: kernel(*x, 1e-5), lambda x, *y: F.layer_norm(x, [4096], *y))


def liger_geglu():
    from liger_kernel.transformers.functional import liger_geglu as kernel

    inputs = torch.randn(1024, 8192), torch.randn(1024, 8192)
    return case(inputs, kernel, lambda gate, value: F.gelu(gate, approximate="tanh") * value)


def liger_group_norm():
    from liger_kernel.transformers.functional import liger_group_norm as kernel

    inputs = torch.randn(32, 64, 4096), torch.randn(64), torch.randn(64)
    return case(inputs, lambda *x: kernel(*x, 64, 8, 1e-5), lambda x, *y: F.group_norm(x, 8, *y))


def liger_softmax():
    from liger_kernel.transformers.functional import liger_softmax as kernel

    return case((torch.randn(512, 16000),), kernel, lambda x: x.softmax(-1))


def liger_embedding():
    from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction

    inputs = torch.randn(32000, 1024), torch.randint(32000, (8192,))
    return case(inputs, LigerEmbeddingFunction.apply, lambda table, ids: F.embedding(ids, table))


def inductor_transpose():
    def reference(x, bias):
        return (x.transpose(0, 1) + bias).relu().contiguous()

    return case((torch.randn(64, 256, 512), torch.randn(512)), torch.compile(reference), reference)


def liger_dyt():
    from liger_kernel.transformers.functional import liger_dyt as kernel

    inputs = torch.randn(2048, 4096), torch.rand(1), torch.randn(4096), torch.randn(4096)
    return case(inputs, kernel, lambda x, alpha, gain, bias: (x * alpha).tanh() * gain + bias)


def liger_kl_divergence():
    from liger_kernel.transformers.functional import liger_kl_div as kernel

    inputs = torch.randn(256, 32000).log_softmax(-1), torch.randn(256, 32000).softmax(-1)
    how = {"reduction": "batchmean"}
    return case(inputs, partial(kernel, **how), partial(F.kl_div, **how))


def fla_l2_norm():
    from fla.modules.norm.l2norm import l2norm

    return case((torch.randn(2048, 32, 128),), l2norm, partial(F.normalize, dim=-1))


def fla_chunk_sums():
    from fla.ops.utils import chunk_local_cumsum

    def reference(x):
        return x.unflatten(1, (-1, 64)).cumsum(2).flatten(1, 2)

    return case((torch.randn(1, 2048, 32, 128),), lambda x: chunk_local_cumsum(x, 64), reference)


def inductor_batch_norm():
    def reference(x, mean, variance):
        return F.batch_norm(x, mean, variance).relu()

    inputs = torch.randn(32, 96, 56, 56), torch.randn(96), torch.rand(96)
    return case(inputs, torch.compile(reference), reference)


def inductor_pooling():
    def reference(x):
        return F.avg_pool2d(x, 2)

    return case((torch.randn(32, 96, 56, 56),), torch.compile(reference), reference)


def named(*cases):
    return {each.__name__: each for each in cases}


SHORT = named(
    *(liger_layer_norm, liger_geglu, liger_group_norm, liger_softmax, liger_embedding),
    inductor_transpose,
)
HELD_OUT = named(
    *(liger_dyt, liger_kl_divergence, fla_l2_norm, fla_chunk_sums),
    *(inductor_batch_norm, inductor_pooling),
)
