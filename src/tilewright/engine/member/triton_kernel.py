"""The member's product on NVIDIA's tensor cores.

A value is four signed limbs, `x[0] + 256 x[1] + ...`, each from -128 to 128. The sum of two limbs
is still exact in bf16, so Karatsuba's identity

    a[i] b[j] + a[j] b[i] = (a[i] + a[j]) (b[i] + b[j]) - a[i] b[i] - a[j] b[j]

needs ten matrix products instead of sixteen. Each multiplies one *plane* of `a` by one of `b`: limb
`i`, plus limb `j` if that is another one. Sums leave fp32 before they can pass 2**24.
"""

# Triton gives annotations a meaning of its own.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

_PLANES = 10
_SPLIT_BLOCK = 64


class MatmulTiling(NamedTuple):
    rows: int = 128
    columns: int = 128
    depth: int = 64
    warps: int = 8
    stages: int = 3


_HOPPER = MatmulTiling(stages=5)
_ANY_GPU = MatmulTiling(columns=64)  # Wider tiles spill registers before Hopper.


@triton.jit
def limb(x, i: tl.constexpr):
    """Adding half a limb in each of the low three places carries the negative ones upwards."""
    shifted = (x.to(tl.int64) + 0x808080) >> (8 * i)
    return (shifted if i == 3 else (shifted & 255) - 128).to(tl.int32)


@triton.jit(do_not_specialize=["rows", "depth"])
def split_into_planes(
    source, planes, rows, depth, row_stride, depth_stride, padded_depth, BLOCK: tl.constexpr
):
    """Write each row's ten planes side by side, in the order that they are multiplied."""
    across = padded_depth // BLOCK
    block = tl.program_id(0).to(tl.int64)
    row = block // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    k = block % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (k < depth)
    x = tl.load(source + row * row_stride + k * depth_stride, mask=inside, other=0)
    place = planes + row * padded_depth * 10 + k
    for i in tl.static_range(3, -1, -1):
        for j in tl.static_range(i, 4):
            plane = limb(x, i) if i == j else limb(x, i) + limb(x, j)
            tl.store(place, plane.to(tl.float32).to(tl.bfloat16), mask=row < rows)
            place += padded_depth


@triton.jit(do_not_specialize=["rows", "columns", "steps"])
def multiply_planes(
    a, b, out, rows, columns, steps, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    tile_row, tile_column = tl.swizzle2d(
        0, tl.program_id(0), tl.cdiv(rows, BM), tl.cdiv(columns, BN), 8
    )
    total = tl.zeros((BM, BN), tl.int64)
    k = 0
    for i in range(3, -1, -1):
        total <<= 8  # Horner's rule supplies 256**i, so that the rest of a weight fits in 32 bits.
        partial = tl.zeros((BM, BN), tl.float32)
        # One loop for all planes (i, j): its loads are pipelined, and a weight stays 32 bits wide.
        for step in range(i * steps, 4 * steps):
            left, right = a.load([tile_row * BM, k]), b.load([tile_column * BN, k])
            partial = tl.dot(left, right.T, partial)
            k += BK
            j, done = step // steps, step % steps + 1
            # A product is at most 128 * 128 on the diagonal, and 256 * 256 off it.
            exact_steps = tl.where(i == j, 1024 // BK, 256 // BK)
            if (done & (exact_steps - 1) == 0) | (done == steps):
                weight = tl.where(i == j, (2 << 8 * j) - 0x01010101, 1 << 8 * j)
                total += partial.to(tl.int32).to(tl.int64) * weight
                partial = tl.zeros((BM, BN), tl.float32)
    row = tile_row.to(tl.int64) * BM + tl.arange(0, BM)[:, None]
    column = tile_column * BN + tl.arange(0, BN)[None, :]
    tl.store(out + row * columns + column, total, mask=(row < rows) & (column < columns))


def matmul(a: torch.Tensor, b: torch.Tensor, tiling: MatmulTiling | None = None) -> torch.Tensor:
    """Multiply two int32 matrices on one GPU."""
    is_hopper = torch.cuda.get_device_capability(a.device)[0] == 9
    tiling = tiling or (_HOPPER if is_hopper else _ANY_GPU)
    (rows, depth), columns = a.shape, b.shape[1]
    if not a.numel() or not b.numel():
        return torch.zeros((rows, columns), dtype=torch.int64, device=a.device)
    steps = triton.cdiv(depth, tiling.depth)
    out = torch.empty((rows, columns), dtype=torch.int64, device=a.device)
    with torch.cuda.device(a.device):
        left = _planes(a, steps * tiling.depth)
        right = _planes(b.T, steps * tiling.depth)
        multiply_planes[(triton.cdiv(rows, tiling.rows) * triton.cdiv(columns, tiling.columns),)](
            TensorDescriptor.from_tensor(left, [tiling.rows, tiling.depth]),
            TensorDescriptor.from_tensor(right, [tiling.columns, tiling.depth]),
            *(out, rows, columns, steps, tiling.rows, tiling.columns, tiling.depth),
            num_warps=tiling.warps,
            num_stages=tiling.stages,
        )
    return out


def _planes(x: torch.Tensor, padded_depth: int) -> torch.Tensor:
    planes = torch.empty((len(x), _PLANES * padded_depth), dtype=torch.bfloat16, device=x.device)
    blocks = triton.cdiv(len(x), _SPLIT_BLOCK) * (padded_depth // _SPLIT_BLOCK)
    split_into_planes[(blocks,)](
        x, planes, *x.shape, *x.stride(), padded_depth, _SPLIT_BLOCK, num_warps=8
    )
    return planes
