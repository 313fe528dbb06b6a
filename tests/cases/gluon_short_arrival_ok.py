"""Loads one tile by TMA, behind a barrier that counts its bytes."""
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

async_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)  # Triton 3.6 has the second.


@gluon.jit
def fetch(x, y_ptr):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    tile = gl.allocate_shared_memory(gl.float16, [64, 32], x.layout)
    ready = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(ready, count=1)
    mbarrier.expect(ready, 64 * 32 * 2)
    async_load(x, [0, 0], ready, tile)
    mbarrier.wait(ready, phase=0)
    mbarrier.invalidate(ready)
    at = gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None] * 32 + gl.arange(0, 32, gl.SliceLayout(0, layout))[None, :]
    gl.store(y_ptr + at, tile.load(layout))


torch.manual_seed(0)
x = torch.randn(64, 32, device="cuda").half()
y = torch.zeros_like(x)
fetch[(1,)](TensorDescriptor.from_tensor(x, [64, 32], gl.NVMMASharedLayout.get_default_for([64, 32], gl.float16)), y)
torch.testing.assert_close(y, x)
