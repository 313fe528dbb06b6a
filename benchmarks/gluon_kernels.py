"""Correct Gluon kernels for Hopper, in the usual styles of pipelining. They need only Triton.

Each function in SUBJECTS takes a `scale`, makes its inputs, and returns a function that launches
the kernel, the output and what it should hold.
"""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

# Triton 3.6 has only the longer names.
copy = getattr(async_copy, "async_load", async_copy.async_copy_global_to_shared)
tma_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)
tma_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)

ROWS = gl.constexpr(gl.BlockedLayout([1, 4], [2, 16], [4, 1], [1, 0]))
HALVES = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
MMA = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
SWIZZLED = gl.constexpr(gl.NVMMASharedLayout(128, 16, rank=2))


@gluon.jit
def barriers(count: gl.constexpr):
    made = gl.allocate_shared_memory(gl.int64, [count, 1], mbarrier.MBarrierLayout())
    for at in gl.static_range(count):
        mbarrier.init(made.index(at), count=1)
    return made


@gluon.jit
def offsets(rows: gl.constexpr, columns: gl.constexpr, pitch, layout: gl.constexpr):
    down = gl.arange(0, rows, gl.SliceLayout(1, layout))
    return down[:, None] * pitch + gl.arange(0, columns, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def copied_sum(x_ptr, y_ptr, out_ptr, steps):
    """Three stages of cp.async, with a group for each input."""
    at = offsets(32, 64, 64, ROWS) + gl.program_id(0) * steps * 2048
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    xs = gl.allocate_shared_memory(gl.float32, [3, 32, 64], plain)
    ys = gl.allocate_shared_memory(gl.float32, [3, 32, 64], plain)
    for step in gl.static_range(2):
        copy(xs.index(step), x_ptr + at + step * 2048)
        async_copy.commit_group()
        copy(ys.index(step), y_ptr + at + step * 2048)
        async_copy.commit_group()
    for step in range(steps - 2):
        copy(xs.index((step + 2) % 3), x_ptr + at + (step + 2) * 2048)
        async_copy.commit_group()
        copy(ys.index((step + 2) % 3), y_ptr + at + (step + 2) * 2048)
        async_copy.commit_group()
        async_copy.wait_group(5)
        x = xs.index(step % 3).load(ROWS)
        async_copy.wait_group(4)
        y = ys.index(step % 3).load(ROWS)
        gl.store(out_ptr + at + step * 2048, x + y)
    async_copy.wait_group(2)
    total = xs.index((steps - 2) % 3).load(ROWS) + ys.index((steps - 2) % 3).load(ROWS)
    gl.store(out_ptr + at + (steps - 2) * 2048, total)
    async_copy.wait_group(0)
    total = xs.index((steps - 1) % 3).load(ROWS) + ys.index((steps - 1) % 3).load(ROWS)
    gl.store(out_ptr + at + (steps - 1) * 2048, total)


@gluon.jit
def tma_sum(x, y, out, steps):
    """Two stages of TMA loads, and one buffer for the TMA store."""
    first = gl.program_id(0) * steps * 32
    xs = gl.allocate_shared_memory(gl.float32, [2, 32, 64], x.layout)
    ys = gl.allocate_shared_memory(gl.float32, [2, 32, 64], y.layout)
    result = gl.allocate_shared_memory(gl.float32, [32, 64], out.layout)
    has_x, has_y = barriers(2), barriers(2)
    mbarrier.expect(has_x.index(0), 8192)
    tma_load(x, [first, 0], has_x.index(0), xs.index(0))
    mbarrier.expect(has_y.index(0), 8192)
    tma_load(y, [first, 0], has_y.index(0), ys.index(0))
    for step in range(steps):
        slot, other, more = step % 2, 1 - step % 2, step + 1 < steps
        mbarrier.expect(has_x.index(other), 8192, pred=more)
        tma_load(x, [first + step * 32 + 32, 0], has_x.index(other), xs.index(other), more)
        mbarrier.expect(has_y.index(other), 8192, pred=more)
        tma_load(y, [first + step * 32 + 32, 0], has_y.index(other), ys.index(other), more)
        mbarrier.wait(has_x.index(slot), step // 2 % 2)
        total = xs.index(slot).load(ROWS)
        mbarrier.wait(has_y.index(slot), step // 2 % 2)
        total += ys.index(slot).load(ROWS)
        tma.store_wait(0)
        result.store(total)
        fence_async_shared()
        tma_store(out, [first + step * 32, 0], result)
    tma.store_wait(0)


@gluon.jit
def tma_relay(x, out, steps):
    """Copies through a ring of three buffers, which no thread touches."""
    first = gl.program_id(0) * steps * 32
    ring = gl.allocate_shared_memory(gl.float32, [3, 32, 64], x.layout)
    ready = barriers(3)
    for step in range(steps):
        slot = step % 3
        tma.store_wait(2)
        mbarrier.expect(ready.index(slot), 8192)
        tma_load(x, [first + step * 32, 0], ready.index(slot), ring.index(slot))
        mbarrier.wait(ready.index(slot), step // 3 % 2)
        tma_store(out, [first + step * 32, 0], ring.index(slot))
    tma.store_wait(0)


@gluon.jit
def doubled_then_summed(x_ptr, out, sums_ptr, steps):
    """The store's buffer dies with each step, and the reduction's scratch takes its place."""
    for step in range(steps):
        tile = gl.program_id(0) * steps + step
        x = gl.load(x_ptr + tile * 2048 + offsets(32, 64, 64, ROWS))
        staged = gl.allocate_shared_memory(gl.float32, [32, 64], out.layout)
        staged.store(x + x)
        fence_async_shared()
        tma_store(out, [tile * 32, 0], staged)
        tma.store_wait(0)
        sums = gl.sum(x, 0)
        gl.store(sums_ptr + tile * 64 + gl.arange(0, 64, gl.SliceLayout(0, ROWS)), sums)


@gluon.jit
def tma_matmul(a, b, c, K):
    """Three stages of TMA, with one wgmma in flight."""
    m, n, steps = gl.program_id(0) * 64, gl.program_id(1) * 64, K // 64
    a_tiles = gl.allocate_shared_memory(gl.float16, [3, 64, 64], a.layout)
    b_tiles = gl.allocate_shared_memory(gl.float16, [3, 64, 64], b.layout)
    ready = barriers(3)
    for step in gl.static_range(2):
        mbarrier.expect(ready.index(step), 16384)
        tma_load(a, [m, step * 64], ready.index(step), a_tiles.index(step))
        tma_load(b, [step * 64, n], ready.index(step), b_tiles.index(step))
    total = hopper.warpgroup_mma_init(gl.zeros([64, 64], gl.float32, MMA))
    for step in range(steps):
        slot, ahead, more = step % 3, (step + 2) % 3, step + 2 < steps
        mbarrier.wait(ready.index(slot), step // 3 % 2)
        total = hopper.warpgroup_mma(a_tiles.index(slot), b_tiles.index(slot), total, is_async=True)
        total = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, deps=[total]))
        mbarrier.expect(ready.index(ahead), 16384, pred=more)
        tma_load(a, [m, step * 64 + 128], ready.index(ahead), a_tiles.index(ahead), more)
        tma_load(b, [step * 64 + 128, n], ready.index(ahead), b_tiles.index(ahead), more)
    result = hopper.warpgroup_mma_wait(0, deps=[total])
    staged = gl.allocate_shared_memory(gl.float16, [64, 64], c.layout)
    staged.store(result.to(gl.float16))
    fence_async_shared()
    tma_store(c, [m, n], staged)
    tma.store_wait(0)


@gluon.jit
def copied_matmul(a_ptr, b_ptr, c_ptr, N, K):
    """Two stages of cp.async, which feed wgmma."""
    m, n, steps = gl.program_id(0) * 64, gl.program_id(1) * 64, K // 64
    a_ptrs, b_ptrs = (
        a_ptr + m * K + offsets(64, 64, K, HALVES),
        b_ptr + n + offsets(64, 64, N, HALVES),
    )
    a_tiles = gl.allocate_shared_memory(gl.float16, [2, 64, 64], SWIZZLED)
    b_tiles = gl.allocate_shared_memory(gl.float16, [2, 64, 64], SWIZZLED)
    copy(a_tiles.index(0), a_ptrs)
    copy(b_tiles.index(0), b_ptrs)
    async_copy.commit_group()
    total = gl.zeros([64, 64], gl.float32, MMA)
    for step in range(steps):
        slot, ahead = step % 2, gl.minimum(step + 1, steps - 1) * 64
        copy(a_tiles.index(1 - slot), a_ptrs + ahead)
        copy(b_tiles.index(1 - slot), b_ptrs + ahead * N)
        async_copy.commit_group()
        async_copy.wait_group(1)
        fence_async_shared()
        sums = hopper.warpgroup_mma(a_tiles.index(slot), b_tiles.index(slot), total, is_async=True)
        total = hopper.warpgroup_mma_wait(0, deps=[sums])
    async_copy.wait_group(0)
    gl.store(c_ptr + m * N + n + offsets(64, 64, N, MMA), total.to(gl.float16))


@gluon.jit
def chained_matmul(q, k, v, out_ptr, steps):
    """relu(q @ k) @ v, with the first product passed through shared memory, as in attention."""
    m = gl.program_id(0) * 64
    q_tile = gl.allocate_shared_memory(gl.float16, [64, 64], q.layout)
    k_tile = gl.allocate_shared_memory(gl.float16, [64, 64], k.layout)
    v_tile = gl.allocate_shared_memory(gl.float16, [64, 64], v.layout)
    p_tile = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED)
    ready = barriers(3)
    mbarrier.expect(ready.index(0), 8192)
    tma_load(q, [m, 0], ready.index(0), q_tile)
    mbarrier.wait(ready.index(0), 0)
    total = gl.zeros([64, 64], gl.float32, MMA)
    for step in range(steps):
        mbarrier.expect(ready.index(1), 8192)
        tma_load(k, [0, step * 64], ready.index(1), k_tile)
        mbarrier.expect(ready.index(2), 8192)
        tma_load(v, [step * 64, 0], ready.index(2), v_tile)
        mbarrier.wait(ready.index(1), step % 2)
        scores = hopper.warpgroup_mma(q_tile, k_tile, total, use_acc=False, is_async=True)
        p = hopper.warpgroup_mma_wait(0, deps=[scores])
        p_tile.store(gl.maximum(p, 0.0).to(gl.float16))
        fence_async_shared()
        mbarrier.wait(ready.index(2), step % 2)
        sums = hopper.warpgroup_mma(p_tile, v_tile, total, is_async=True)
        total = hopper.warpgroup_mma_wait(0, deps=[sums])
    gl.store(out_ptr + m * 64 + offsets(64, 64, 64, MMA), total)


@gluon.jit
def fetch_rows(x, inputs, filled, taken, steps):
    for step in range(steps):
        slot = step % 2
        mbarrier.wait(taken.index(slot), step // 2 % 2 ^ 1)
        mbarrier.expect(filled.index(slot), 8192)
        row = (gl.program_id(0) * steps + step) * 32
        tma_load(x, [row, 0], filled.index(slot), inputs.index(slot))


@gluon.jit
def square_rows(inputs, outputs, filled, taken, computed, stored, steps):
    for step in range(steps):
        slot, phase = step % 2, step // 2 % 2
        mbarrier.wait(filled.index(slot), phase)
        x = inputs.index(slot).load(ROWS)
        fence_async_shared()
        mbarrier.arrive(taken.index(slot), count=1)
        mbarrier.wait(stored.index(slot), phase ^ 1)
        outputs.index(slot).store(x * x)
        fence_async_shared()
        mbarrier.arrive(computed.index(slot), count=1)


@gluon.jit
def put_rows(out, outputs, computed, stored, steps):
    for step in range(steps):
        slot, row = step % 2, (gl.program_id(0) * steps + step) * 32
        mbarrier.wait(computed.index(slot), step // 2 % 2)
        tma_store(out, [row, 0], outputs.index(slot))
        tma.store_wait(0)
        mbarrier.arrive(stored.index(slot), count=1)


@gluon.jit
def specialized_square(x, out, steps):
    """A partition each to load, to compute and to store."""
    inputs = gl.allocate_shared_memory(gl.float32, [2, 32, 64], x.layout)
    outputs = gl.allocate_shared_memory(gl.float32, [2, 32, 64], out.layout)
    filled, taken, computed, stored = barriers(2), barriers(2), barriers(2), barriers(2)
    gl.warp_specialize(
        [
            (square_rows, (inputs, outputs, filled, taken, computed, stored, steps)),
            (fetch_rows, (x, inputs, filled, taken, steps)),
            (put_rows, (out, outputs, computed, stored, steps)),
        ],
        [1, 1],
        [24, 24],
    )


@gluon.jit
def stage_rows(x_ptr, ring, filled, taken, steps):
    for step in range(steps):
        slot = step % 2
        x = gl.load(x_ptr + (gl.program_id(0) * steps + step) * 2048 + offsets(32, 64, 64, ROWS))
        mbarrier.wait(taken.index(slot), step // 2 % 2 ^ 1)
        ring.index(slot).store(x)
        mbarrier.arrive(filled.index(slot), count=1)


@gluon.jit
def negate_rows(out_ptr, ring, filled, taken, steps):
    for step in range(steps):
        slot = step % 2
        mbarrier.wait(filled.index(slot), step // 2 % 2)
        x = ring.index(slot).load(ROWS)
        gl.store(out_ptr + (gl.program_id(0) * steps + step) * 2048 + offsets(32, 64, 64, ROWS), -x)
        mbarrier.arrive(taken.index(slot), count=1)


@gluon.jit
def specialized_negation(x_ptr, out_ptr, steps):
    """Two partitions of threads, with no asynchronous operation."""
    ring = gl.allocate_shared_memory(
        gl.float32, [2, 32, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    )
    filled, taken = barriers(2), barriers(2)
    gl.warp_specialize(
        [
            (negate_rows, (out_ptr, ring, filled, taken, steps)),
            (stage_rows, (x_ptr, ring, filled, taken, steps)),
        ],
        [4],
        [80],
    )


@gluon.jit
def fetch_operands(a, b, a_tiles, b_tiles, filled, taken):
    M: gl.constexpr = a.block_type.shape[0]
    N: gl.constexpr = b.block_type.shape[1]
    across, count = gl.cdiv(b.shape[1], N), 0
    for tile in range(gl.program_id(0), gl.cdiv(a.shape[0], M) * across, gl.num_programs(0)):
        for k in range(0, a.shape[1], 64):
            slot = count % 3
            mbarrier.wait(taken.index(slot), count // 3 % 2 ^ 1)
            mbarrier.expect(filled.index(slot), (M + N) * 128)
            tma_load(a, [tile // across * M, k], filled.index(slot), a_tiles.index(slot))
            tma_load(b, [k, tile % across * N], filled.index(slot), b_tiles.index(slot))
            count += 1


@gluon.jit
def multiply_tiles(c, K, a_tiles, b_tiles, filled, taken):
    M: gl.constexpr = c.block_type.shape[0]
    N: gl.constexpr = c.block_type.shape[1]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, N, 16])
    staged = gl.allocate_shared_memory(gl.float16, [M, N], c.layout)
    across, count = gl.cdiv(c.shape[1], N), 0
    for tile in range(gl.program_id(0), gl.cdiv(c.shape[0], M) * across, gl.num_programs(0)):
        total = hopper.warpgroup_mma_init(gl.zeros([M, N], gl.float32, layout))
        for k in range(0, K, 64):
            slot = count % 3
            mbarrier.wait(filled.index(slot), count // 3 % 2)
            total = hopper.warpgroup_mma(
                a_tiles.index(slot), b_tiles.index(slot), total, is_async=True
            )
            total = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, deps=[total]))
            mbarrier.arrive(taken.index((count + 2) % 3), count=1, pred=k > 0)
            count += 1
        result = hopper.warpgroup_mma_wait(0, deps=[total])
        mbarrier.arrive(taken.index((count + 2) % 3), count=1)
        tma.store_wait(0)
        staged.store(result.to(gl.float16))
        fence_async_shared()
        tma_store(c, [tile // across * M, tile % across * N], staged)
    tma.store_wait(0)


@gluon.jit
def specialized_matmul(a, b, c):
    """Persistent, with a partition that loads three stages ahead, and one wgmma in flight."""
    a_tiles = gl.allocate_shared_memory(gl.float16, [3, a.block_type.shape[0], 64], a.layout)
    b_tiles = gl.allocate_shared_memory(gl.float16, [3, 64, b.block_type.shape[1]], b.layout)
    filled, taken = barriers(3), barriers(3)
    gl.warp_specialize(
        [
            (multiply_tiles, (c, a.shape[1], a_tiles, b_tiles, filled, taken)),
            (fetch_operands, (a, b, a_tiles, b_tiles, filled, taken)),
        ],
        [1],
        [24],
    )


STEPS = 8


def described(tensor, *block):
    dtype = gl.float16 if tensor.dtype == torch.float16 else gl.float32
    layout = gl.NVMMASharedLayout.get_default_for(list(block), dtype)
    return TensorDescriptor.from_tensor(tensor, list(block), layout)


def _rows(scale, count):
    """Some inputs and an output, with STEPS tiles for each of `scale` programs."""
    return [torch.randn(scale * STEPS * 32, 64, device="cuda") for _ in range(count + 1)]


def _small_integers(*shape):
    """Their products are exact, in whatever order they are added."""
    return torch.randint(-1, 2, shape, device="cuda").half()


def _factors(scale):
    a, b = _small_integers(64 * scale, 64 * STEPS), _small_integers(64 * STEPS, 128)
    return a, b, torch.empty(64 * scale, 128, device="cuda").half(), (a.float() @ b.float()).half()


def run_copied_sum(scale):
    x, y, out = _rows(scale, 2)
    return lambda: copied_sum[(scale,)](x, y, out, STEPS), out, x + y


def run_tma_sum(scale):
    x, y, out = tensors = _rows(scale, 2)
    given = [described(each, 32, 64) for each in tensors]
    return lambda: tma_sum[(scale,)](*given, STEPS), out, x + y


def run_tma_relay(scale):
    x, out = tensors = _rows(scale, 1)
    given = [described(each, 32, 64) for each in tensors]
    return lambda: tma_relay[(scale,)](*given, STEPS), out, x


def run_doubled_then_summed(scale):
    x, out = _rows(scale, 1)
    given = x, described(out, 32, 64), torch.empty(scale * STEPS, 64, device="cuda")
    return lambda: doubled_then_summed[(scale,)](*given, STEPS), out, x + x


def run_tma_matmul(scale):
    a, b, c, expected = _factors(scale)
    given = [described(each, 64, 64) for each in (a, b, c)]
    return lambda: tma_matmul[(scale, 2)](*given, 64 * STEPS), c, expected


def run_copied_matmul(scale):
    a, b, c, expected = _factors(scale)
    return lambda: copied_matmul[(scale, 2)](a, b, c, 128, 64 * STEPS), c, expected


def run_chained_matmul(scale):
    shapes = (64 * scale, 64), (64, 64 * STEPS), (64 * STEPS, 64)
    q, k, v = tensors = [_small_integers(*shape) for shape in shapes]
    given, out = [described(each, 64, 64) for each in tensors], torch.empty_like(q).float()
    expected = (q.float() @ k.float()).relu() @ v.float()
    return lambda: chained_matmul[(scale,)](*given, out, STEPS), out, expected


def run_specialized_square(scale):
    x, out = tensors = _rows(scale, 1)
    given = [described(each, 32, 64) for each in tensors]
    return lambda: specialized_square[(scale,)](*given, STEPS), out, x * x


def run_specialized_negation(scale):
    x, out = _rows(scale, 1)
    return lambda: specialized_negation[(scale,)](x, out, STEPS), out, -x


def run_specialized_matmul(scale):
    a, b, c, expected = _factors(scale)
    given = [described(each, 64, 64) for each in (a, b, c)]
    return lambda: specialized_matmul[(triton.cdiv(scale, 2),)](*given), c, expected


SUBJECTS = {name[4:]: each for name, each in list(globals().items()) if name.startswith("run_")}
