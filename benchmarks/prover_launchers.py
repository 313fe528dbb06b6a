"""An example call for each launcher that prover_libraries.py chooses, by the function's name.

Each is a function that returns the arguments, with the keywords last if there are any. They were
written from the launchers' code and docstrings, at small sizes.
"""

import torch


class Keywords(dict):
    """The keyword arguments of a call."""


def half(*shape):
    return torch.randn(shape).bfloat16()


def full(*shape):
    return torch.randn(shape)


def fp8(*shape):
    return torch.randn(shape).to(torch.float8_e4m3fn)


def ints(values):
    return torch.as_tensor(values).int()


def some(count, below):
    return torch.randperm(below)[:count]


def many(count, make, *shape):
    return [make(*shape) for _ in range(count)]


def layer_norm(width):
    return torch.nn.LayerNorm(width, dtype=torch.bfloat16)


LIGER = {
    "cross_entropy_forward": lambda: (
        *(full(12, 300).requires_grad_(), some(12, 300), None, -100, 0.0, 0.0, "mean", None, False),
    ),
    "swiglu_forward": lambda: many(2, half, 12, 320),
    "mhc_pre_fwd": lambda: (half(24, 4, 192), full(24, 4)),
    "modulated_rms_norm_backward": lambda: (
        *(half(24, 320), half(24, 320), half(320), half(3, 320), half(3, 320), full(24)),
        *(0.0, 0, 512, 4, 8, False),
    ),
    "group_norm_forward": lambda: (full(2, 12, 64), 12, 3, full(12), full(12), 1e-6),
    "kldiv_forward_triton": lambda: (full(12, 300), full(12, 300), False, "batchmean", 1e-10),
    "mhc_mm_norm_fwd": lambda: (half(40, 512), half(512, 24), 1e-6),
    "fused_linear_jsd_forward": lambda: (
        *(full(12, 64), full(300, 64), full(12, 96), full(300, 96), some(12, 300)),
        *(0.5, -100, True, 1.0),
    ),
    "rms_norm_forward": lambda: (half(12, 320), half(320), 1e-6, 0.0, "llama", None),
    "geglu_forward": lambda: many(2, half, 12, 320),
}


def checksum():
    from vllm.distributed.kv_transfer.kv_checksum.kernels import DCPLayout

    pieces = torch.randint(100, (9, 2, 4, 16, 8), dtype=torch.int32)
    layers, out = torch.tensor([[pieces.data_ptr(), 0, 1]]), torch.zeros(5, 6, dtype=torch.int64)
    tokens = torch.arange(5) * 32, torch.tensor([32, 32, 32, 32, 7])
    return pieces, layers, some(5, 9), *tokens, out, True, DCPLayout(0, 1, 1)


VLLM = {
    "triton_reshape_and_cache_flash": lambda: (
        *(*many(2, half, 7, 4, 64), *many(2, half, 9, 16, 4, 64), some(7, 144)),
        *("auto", torch.ones(1), torch.ones(1)),
    ),
    "count_expert_num_tokens": lambda: (
        *(torch.randint(-1, 10, (12, 2)), 5, ints([0, 1, 2, 3, 4, -1, -1, -1, -1, -1])),
    ),
    "scaled_residual_norm_": lambda: (half(12, 320), half(12, 320), half(320), layer_norm(320)),
    "layers_checksum": checksum,
    "downcast_to_mxfp": lambda: (half(48, 256), -1),
    "beam_rms_norm": lambda: (half(12, 4, 128), half(128), 1e-6),
    "fused_indexer_k_norm_rope": lambda: (
        *(half(12, 128), layer_norm(128), some(12, 200), full(200, 64), True),
    ),
    "decode_page_rope": lambda: (
        *(half(12, 4, 64), some(12, 99), some(12, 99), {}, Keywords(main=True)),
    ),
    "select_experts": lambda: (half(12, 512), half(32, 512), full(32), 4, 1.0, ints([0, 16])),
    "qsa_compress_groups_with_ratio": lambda: (
        *(half(7, 1, 64), torch.randint(50, (7, 1, 3)), half(9, 8, 1, 64), ints([[3], [5]])),
        *(ints([0, 0, 0, 1, 1, 1, 1]), ints([0, 3, 7]), torch.tensor([5, 6, 7, 0, 1, 2, 3])),
        *(torch.tensor([-1, -1, 4, -1, -1, -1, 9]), 4),
    ),
}


def decode_indices():
    positions = ints([0, 5, 20, 9, 40])
    lengths = (positions + 1).clamp(max=16)
    arguments = Keywords(T=5, win=16, ring_stride=18, positions=positions)
    arguments |= {
        "state_slot_per_seq": ints([4, 0, 2]),
        "batch_id_per_token": ints([0, 1, 1, 2, 2]),
    }
    for name, more in (("swa", 0), ("csa", 8), ("hca", 3)):
        starts = torch.nn.functional.pad((lengths + more).cumsum(0), (1, 0))
        arguments[f"{name}_indptr"] = ints(starts)
        arguments[f"{name}_indices"] = ints([0] * int(starts[-1]))
    return (arguments,)


SGLANG = {
    "prepare_draft_extend_layout": lambda: (ints([9, 30, 12, 5, 77]), 4, False),
    "fill_m_indices_from_psum": lambda: (ints([100, 300, 400]), 3, 512, 128),
    "shared_context_attention": lambda: (
        *(half(12, 8, 64), *many(2, half, 200, 2, 64), ints(some(12, 12).view(3, 4))),
        *(ints(some(50, 200)), ints([0, 10, 37, 50]), ints(some(60, 200).view(3, 20))),
        *(ints([5, 2, 3]), Keywords(softmax_scale=0.125)),
    ),
    "write_v4_paged_decode_indices": decode_indices,
    "unweighted_post_reorder": lambda: (half(24, 320), ints(some(24, 24)), 2),
    "set_mla_kv_buffer_mxfp4": lambda: (
        *(torch.zeros(50, 1, 400, dtype=torch.uint8), some(7, 50), half(7, 1, 512), half(7, 1, 64)),
    ),
    "translate_token_ids": lambda: (Keywords(loc=some(20, 144), v2p=some(9, 30), page_size=16),),
    "deepep_run_moe_deep_preprocess": lambda: (torch.randint(-1, 5, (12, 2)), 5),
    "gate_topk": lambda: (full(12, 96), 4),
    "indexpool_query": lambda: (half(12, 4 * 128), some(12, 99), full(12, 4), full(32), 4),
}


def packed_weight():
    from unsloth.kernels.int4_packed import Int4QuantState

    state = Int4QuantState(half(48, 2), None, None, (48, 256), 4, 128, torch.bfloat16)
    return torch.randint(2**30, (48, 32), dtype=torch.int32), state


UNSLOTH = {
    "geglu_exact_backward_kernel": lambda: many(3, half, 24, 320),
    "w8a8_block_fp8_matmul_triton": lambda: (
        *(fp8(24, 512), fp8(384, 512), full(24, 4), full(3, 4), [128, 128]),
    ),
    "weight_dequant_block": lambda: (fp8(384, 512), full(3, 4)),
    "geglu_approx_forward_kernel": lambda: many(2, half, 2, 12, 320),
    "geglu_exact_forward_kernel": lambda: many(2, half, 2, 12, 320),
    "fp8_rowwise_gemv": lambda: (half(1, 512), fp8(384, 512), full(384)),
    "swiglu_DWf_DW_dfg_kernel": lambda: many(3, half, 24, 320),
    "act_quant": lambda: (half(12, 512),),
    "swiglu_fg_kernel": lambda: many(2, half, 2, 12, 320),
    "int4_dequantize": packed_weight,
}

FLAG_GEMS = {
    "hardsigmoid": lambda: (full(12, 320),),
    "conj_physical": lambda: (torch.randn(12, 320, dtype=torch.complex64),),
    "tril": lambda: (full(3, 40, 50),),
    "nll_loss_backward": lambda: (
        *(full(), full(12, 300), some(12, 300), full(300), 1, -100, torch.ones(())),
    ),
    "ones": lambda: ((12, 320),),
    "zeros": lambda: ((12, 320),),
    "soft_margin_loss_out": lambda: (*many(2, full, 12, 320), "mean", full()),
    "max_pool2d_with_indices": lambda: (full(2, 5, 20, 24), 3, 2),
    "nonzero": lambda: (full(12, 20),),
    "digamma_": lambda: (full(12, 320),),
}

B, T, H, K, V = 2, 192, 4, 32, 128
FLA = {
    "causal_conv1d_bwd": lambda: (*many(2, half, B, T, 96), None, half(96, 4), half(96)),
    "iso_kdn_gain_bwd": lambda: (*many(4, full, B, T, H), 1.0, full(B, T, H)),
    "prepare_wy_repr_bwd_oja2": lambda: (
        *(half(B, T, H, K), half(B, T, H, V), half(B, T, H, V), half(B, T, H, K)),
        *(half(B, T, H, 64), half(B, T, H, V), half(B, T, H, K), full(B, T, H, V)),
    ),
    "parallel_attn_fwd": lambda: (
        *(half(B, T, 8, K), half(B, T, H, K), half(B, T, H, V), full(B, T, 8), None, 0.125),
    ),
    "chunk_comba_cumsum_scalar_fwd": lambda: (full(B, T, H), 64),
    "swiglu_fwd": lambda: many(2, half, B, T, 96),
    "chunk_dplr_bwd_wy": lambda: (
        *(*many(2, full, B, T, H, 16), half(B, T, H, V), *many(2, half, B, T, H, K)),
        *(*many(2, half, B, T, H, V), None, 16),
    ),
    "chunk_ttt_linear_bwd_dqke": lambda: (
        *(*many(2, half, B, T, H, K), half(B, T, H, V), half(B, T, H, 1), half(B, 12, H, K, V)),
        *(half(B, T, H, V), half(B, 12, H, K, V), half(B, 12, H, 1, V), 0.125),
    ),
    "chunk_bwd_dv_local": lambda: (
        *(*many(2, half, B, T, H, K), half(B, T, H, V), full(B, T, H), Keywords(scale=0.125)),
    ),
    "chunk_bwd_dv": lambda: (
        *(*many(2, half, B, T, H, K), half(B, T, H, V), half(B, 3, H, K, V), full(B, T, H)),
    ),
}


def paged_attention():
    table, starts, lengths = ints(some(15, 40).view(3, 5)), ints([0, 1, 21, 30]), ints([70, 20, 45])
    tensors = half(30, 8, 64), *many(2, half, 40, 16, 2, 64), half(30, 8, 64)
    return *tensors, starts, 20, lengths, 70, 0.125, True, (-1, -1), table, 0, None, None, None


def decode_attention():
    tensors = half(3, 8, 64), *many(2, half, 200, 2, 64), half(3, 8, 64)
    plan = ints([0, 10, 37, 50]), some(50, 200), full(3, 8, 4, 64), full(3, 8, 4), ints([1, 4, 2])
    return *tensors, *plan, 4, 0.125, 1.0, 1.0


def expert_products():
    import triton.language as tl

    tokens, experts, rows = 12, 5, 16
    config = {"BLOCK_SIZE_M": rows, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8}
    shares, chosen = torch.rand(tokens, experts).topk(2)
    pairs = [(chosen.flatten() == expert).nonzero().flatten() for expert in range(experts)]
    padded = [torch.nn.functional.pad(it, (0, -len(it) % rows), value=2 * tokens) for it in pairs]
    owners = [expert for expert, each in enumerate(padded) for _ in range(len(each) // rows)]
    plan = map(ints, (chosen, torch.cat(padded), owners, [len(owners) * rows]))
    tensors = half(tokens, 128), half(experts, 192, 128), None, half(tokens, 2, 192)
    return *tensors, None, None, None, shares, *plan, False, 2, config, tl.bfloat16, *[False] * 5


SERVING = {
    "vllm.v1.attention.ops.triton_unified_attention.unified_attention": paged_attention,
    "sglang.kernels.ops.attention.decode_attention.decode_attention_fwd": decode_attention,
    "sglang.kernels.ops.moe.fused_moe_triton_kernels.invoke_fused_moe_kernel": expert_products,
}
"""Not chosen by the rule: the attention and MoE launchers that most of a serving stack runs on."""

EXAMPLES = {
    "liger_kernel/ops": LIGER,
    "vllm": VLLM,
    "sglang/kernels/ops": SGLANG,
    "unsloth/kernels": UNSLOTH,
    "flag_gems/ops": FLAG_GEMS,
    "fla": FLA,
}
