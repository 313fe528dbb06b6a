"""PyTorch's functions, grouped by what they do. A name covers function, method and ATen op."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# For shadow memory

EMPTY = words("empty empty_like empty_permuted empty_strided new_empty new_empty_strided")
COPIES = words(
    """bfloat16 bool byte char clone contiguous double float half int long short to _to_copy
    __deepcopy__"""
)
REARRANGES = words(
    """cat concat concatenate flatten flip gather hstack index_select ravel repeat
    repeat_interleave reshape reshape_as roll stack tile vstack __getitem__"""
)
ONLY_RESHAPES = words("as_strided_ detach_ requires_grad_ squeeze_ t_ transpose_ unsqueeze_")
WRITES_UNVERSIONED = words("batch_norm instance_norm native_batch_norm")
"""These update their running statistics without advancing a version counter."""
STATISTICS = words("running_mean running_var")
"""Their arguments for those, which no schema marks as written."""
IN_PLACE_OPERATORS = words(
    """__iadd__ __iand__ __idiv__ __ifloordiv__ __ilshift__ __imod__ __imul__ __ior__ __ipow__
    __irshift__ __isub__ __itruediv__ __ixor__"""
)

# Devices

INDEXES = words("index index_put index_put_ __getitem__ __setitem__")
TAKES_HOST_TENSORS = INDEXES | words(
    """copy_ ctc_loss expand_as gru is_same_size is_set_to lstm new_tensor reshape_as resize_as_
    rnn_relu rnn_tanh tensor_split view_as _has_compatible_shallow_copy_type
    _pack_padded_sequence _pad_packed_sequence"""
)
SAME_ON_ANY_DEVICE = words(
    """data_ptr dim element_size is_contiguous is_floating_point item numel set_ size
    storage_offset stride tolist untyped_storage __bool__ __len__"""
)
RANDOM = words(
    """alpha_dropout bernoulli binomial cauchy dropout dropout1d dropout2d dropout3d exponential
    feature_alpha_dropout geometric gumbel_softmax kaiming_uniform log_normal multinomial
    native_dropout normal poisson rand rand_like randint randint_like randn randn_like random
    randperm rrelu sample_dirichlet standard_gamma uniform"""
)
"""Without leading and trailing underscores."""

COLLECTIVES = (
    *("torch.distributed.distributed_c10d", "torch._ops.c10d", "torch._ops._c10d_functional"),
    "torch._ops._dtensor",
)
"""The modules of the functions and operators by which ranks communicate."""

# Precision

PRODUCTS = words(
    """addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum linalg_matmul
    linalg_multi_dot linalg_vecdot linear matmul mm mv scaled_dot_product_attention __matmul__
    __rmatmul__"""
)

MATRIX_PRODUCTS = words(
    """addmm baddbmm bmm chain_matmul einsum linalg_matmul linalg_multi_dot linear matmul mm
    tensordot __matmul__ __rmatmul__"""
)
"""These come down to `mm`, `addmm`, `bmm` or `baddbmm`."""

POOR_IN_HALF = PRODUCTS | words(
    """addmm_ baddbmm_ bilinear convolution_backward cross_entropy dot inner layer_norm nll_loss
    tensordot"""
)
"""On a CPU these are slow in 16 bits, or accumulate in 16 bits where a GPU uses 32."""

# `torch.cuda`

NOTHING_TO_DO = words(
    """_accelerator_emptyCache _accelerator_emptyHostCache _cuda_attach_out_of_memory_observer
    _cuda_beginAllocateCurrentStreamToPool _cuda_beginAllocateCurrentThreadToPool
    _cuda_beginAllocateToPool _cuda_changeCurrentAllocator _cuda_clearCublasWorkspaces
    _cuda_cudaCachingAllocator_enable _cuda_emptyCache _cuda_endAllocateToPool _cuda_init
    _cuda_ipc_collect _cuda_record_memory_history _cuda_record_memory_history_legacy
    _cuda_releasePool _cuda_sleep _host_emptyCache"""
)
NEED_A_GPU = words(
    """_cuda_getCurrentBlasHandle _cuda_getCurrentSolverHandle
    _cuda_jiterator_compile_and_launch_kernel _nccl_unique_id"""
)
"""Like `NOTHING_TO_DO`, these are in `torch._C`."""
SENSORS = words("memory_usage power_draw temperature utilization")
NVTX = words("mark range_end range_pop range_push range_start")
SIZED = words(
    """empty empty_permuted full new_empty new_full new_ones new_zeros ones rand
    randint randn zeros"""
)
SIZED_LIKE = words("empty_like full_like ones_like rand_like randint_like randn_like zeros_like")
LEGACY_TYPES = words("BFloat16 Bool Byte Char Double Float Half Int Long Short")
