"""A product of two matrices whose tiles arrive by TMA and go to the tensor cores."""
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

async_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)  # Triton 3.6 has the second.


@gluon.jit
def product(a, b, c_ptr, K):
    a_tile = gl.allocate_shared_memory(gl.float16, [64, 64], a.layout)
    b_tile = gl.allocate_shared_memory(gl.float16, [64, 64], b.layout)
    ready = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(ready, count=1)
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    total = gl.zeros([64, 64], gl.float32, layout)
    for step in range(K // 64):
        mbarrier.expect(ready, 2 * 64 * 64 * 2)
        async_load(a, [0, step * 64], ready, a_tile)
        async_load(b, [step * 64, 0], ready, b_tile)
        mbarrier.wait(ready, phase=step % 2)
        pending = hopper.warpgroup_mma(a_tile, b_tile, total, is_async=True)  # fault: missing-wait
        total = hopper.warpgroup_mma_wait(1, deps=[pending])
    total = hopper.warpgroup_mma_wait(0, deps=[total])
    mbarrier.invalidate(ready)
    rows, columns = gl.arange(0, 64, gl.SliceLayout(1, layout)), gl.arange(0, 64, gl.SliceLayout(0, layout))
    gl.store(c_ptr + rows[:, None] * 64 + columns[None, :], total)


torch.manual_seed(0)
a, b = torch.randn(64, 512, device="cuda").half(), torch.randn(512, 64, device="cuda").half()
c = torch.empty(64, 64, device="cuda")
shared = gl.NVMMASharedLayout.get_default_for([64, 64], gl.float16)
product[(1,)](*(TensorDescriptor.from_tensor(each, [64, 64], shared) for each in (a, b)), c, 512)
torch.cuda.synchronize()
