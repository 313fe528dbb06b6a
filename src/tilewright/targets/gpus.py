"""GPUs as data: the limits and rates that the compiler does not know.

Sources of the figures:

- sm_90: an H100 (`benchmarks/targets_agreement.py`).
- Other NVIDIA architectures: `cuda_occupancy.h` of CUDA 13, for a multiprocessor's blocks and its
  shared memory, of which a block gets all but the reserved 1 KiB.
- AMD up to gfx1100: ROCm's "Accelerator and GPU hardware specifications". A block's LDS, on all:
  IREE's target list. Grids: `hipModuleLaunchKernel`, which counts an axis's threads in 32 bits
  and does not enforce the 65536 that HIP reports for y and z.
- Rates: the vendors' data sheets, for the first product of each architecture. Its other products
  share those rates, except for the memory bandwidth of the H200 and the MI325X.
- The other figures, among them most products' sizes, have not been checked against a document.
  Memory is the nominal size, a little more than a driver reports.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from tilewright.errors import UsageError

if TYPE_CHECKING:
    from tilewright.targets.builds import Intrinsic

KIB, MIB, GIB = 2**10, 2**20, 2**30


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """A GPU. `name` is its architecture's, and `product` is what PyTorch calls the device.

    On AMD a multiprocessor is a compute unit (CDNA) or a work-group processor (RDNA), a warp is a
    wave, and shared memory is LDS. Registers are 32 bits wide, and a thread gets them in
    multiples of `register_granule`.

    `matrix_flops_per_cycle` is one multiprocessor's peak on dense 16-bit floats. `warpgroup_rows`
    is the M of the matrix instruction that four warps issue together, or 0 if there is none.
    """

    name: str
    backend: Literal["cuda", "hip"]
    arch: int | str
    capability: tuple[int, int]
    warp_size: int
    shared_bytes_per_block: int
    shared_bytes_per_multiprocessor: int
    registers_per_multiprocessor: int
    max_threads_per_block: int = 1024
    max_threads_per_multiprocessor: int
    max_blocks_per_multiprocessor: int
    max_grid: tuple[int, int, int]
    max_threads_per_grid_axis: int | None = None
    register_granule: int = 8
    reserved_shared_bytes_per_block: int = 0
    tensor_memory_columns: int = 0
    max_cluster_size: int = 1
    has_tma: bool = False
    has_fnuz_fp8: bool = False
    product: str
    multiprocessors: int
    memory_bytes: int
    l2_bytes: int
    clock_hertz: float
    matrix_flops_per_cycle: int
    dram_bytes_per_second: float
    warpgroup_rows: int = 0

    @property
    def max_programs(self) -> int:
        """The longest first axis of a grid that is legal with any number of warps."""
        threads = self.max_threads_per_grid_axis
        return threads // self.max_threads_per_block if threads else self.max_grid[0]

    @property
    def intrinsics(self) -> tuple["Intrinsic", ...]:
        """The matrix instructions that the installed Triton emits. The first call asks it."""
        from tilewright.targets.intrinsics import discover

        return discover(self)


_A100 = Target(
    name="sm_80",
    backend="cuda",
    arch=80,
    capability=(8, 0),
    warp_size=32,
    shared_bytes_per_block=163 * KIB,
    shared_bytes_per_multiprocessor=164 * KIB,
    registers_per_multiprocessor=64 * KIB,
    max_threads_per_multiprocessor=2048,
    max_blocks_per_multiprocessor=32,
    max_grid=(2**31 - 1, 65535, 65535),
    reserved_shared_bytes_per_block=KIB,
    product="NVIDIA A100-SXM4-80GB",
    clock_hertz=1.41e9,
    matrix_flops_per_cycle=2048,
    dram_bytes_per_second=2.0e12,
    multiprocessors=108,
    memory_bytes=80 * GIB,
    l2_bytes=40 * MIB,
)
_A10 = replace(
    _A100,
    name="sm_86",
    arch=86,
    capability=(8, 6),
    shared_bytes_per_block=99 * KIB,
    shared_bytes_per_multiprocessor=100 * KIB,
    max_threads_per_multiprocessor=1536,
    max_blocks_per_multiprocessor=16,
    product="NVIDIA A10",
    clock_hertz=1.70e9,
    matrix_flops_per_cycle=1024,
    dram_bytes_per_second=0.6e12,
    multiprocessors=72,
    memory_bytes=24 * GIB,
    l2_bytes=6 * MIB,
)
_L40S = replace(
    _A10,
    name="sm_89",
    arch=89,
    capability=(8, 9),
    max_blocks_per_multiprocessor=24,
    product="NVIDIA L40S",
    clock_hertz=2.52e9,
    dram_bytes_per_second=0.86e12,
    multiprocessors=142,
    memory_bytes=48 * GIB,
    l2_bytes=96 * MIB,
)
_H100 = replace(
    _A100,
    name="sm_90",
    arch=90,
    capability=(9, 0),
    shared_bytes_per_block=227 * KIB,
    shared_bytes_per_multiprocessor=228 * KIB,
    max_cluster_size=16,
    has_tma=True,
    product="NVIDIA H100 80GB HBM3",
    clock_hertz=1.83e9,
    matrix_flops_per_cycle=4096,
    dram_bytes_per_second=3.35e12,
    warpgroup_rows=64,
    multiprocessors=132,
    l2_bytes=50 * MIB,
)
_B200 = replace(
    _H100,
    name="sm_100",
    arch=100,
    capability=(10, 0),
    tensor_memory_columns=512,
    product="NVIDIA B200",
    clock_hertz=1.86e9,
    matrix_flops_per_cycle=8192,
    dram_bytes_per_second=8.0e12,
    multiprocessors=148,
    memory_bytes=180 * GIB,
    l2_bytes=126 * MIB,
)
_RTX5090 = replace(
    _L40S,
    name="sm_120",
    arch=120,
    capability=(12, 0),
    max_cluster_size=16,
    has_tma=True,
    product="NVIDIA GeForce RTX 5090",
    clock_hertz=2.41e9,
    dram_bytes_per_second=1.8e12,
    multiprocessors=170,
    memory_bytes=32 * GIB,
)
_MI210 = Target(
    name="gfx90a",
    backend="hip",
    arch="gfx90a",
    capability=(9, 0),
    warp_size=64,
    shared_bytes_per_block=64 * KIB,
    shared_bytes_per_multiprocessor=64 * KIB,
    registers_per_multiprocessor=128 * KIB,
    max_threads_per_multiprocessor=2048,
    max_blocks_per_multiprocessor=32,
    max_grid=(2**31 - 1, 2**31 - 1, 2**31 - 1),
    max_threads_per_grid_axis=2**32 - 1,
    product="AMD Instinct MI210",
    clock_hertz=1.70e9,
    matrix_flops_per_cycle=1024,
    dram_bytes_per_second=1.6e12,
    multiprocessors=104,
    memory_bytes=64 * GIB,
    l2_bytes=8 * MIB,
)
_MI300X = replace(
    _MI210,
    name="gfx942",
    arch="gfx942",
    capability=(9, 4),
    has_fnuz_fp8=True,
    product="AMD Instinct MI300X",
    clock_hertz=2.10e9,
    matrix_flops_per_cycle=2048,
    dram_bytes_per_second=5.3e12,
    multiprocessors=304,
    memory_bytes=192 * GIB,
    l2_bytes=4 * MIB,
)
_MI355X = replace(
    _MI300X,
    name="gfx950",
    arch="gfx950",
    capability=(9, 5),
    has_fnuz_fp8=False,
    shared_bytes_per_block=160 * KIB,
    shared_bytes_per_multiprocessor=160 * KIB,
    product="AMD Instinct MI355X",
    clock_hertz=2.40e9,
    matrix_flops_per_cycle=4096,
    dram_bytes_per_second=8.0e12,
    multiprocessors=256,
    memory_bytes=288 * GIB,
)
_RX7900XTX = replace(
    _MI210,
    name="gfx1100",
    arch="gfx1100",
    capability=(11, 0),
    warp_size=32,
    shared_bytes_per_multiprocessor=128 * KIB,
    registers_per_multiprocessor=192 * KIB,
    register_granule=24,
    product="AMD Radeon RX 7900 XTX",
    clock_hertz=2.50e9,
    dram_bytes_per_second=0.96e12,
    multiprocessors=48,
    memory_bytes=24 * GIB,
    l2_bytes=6 * MIB,
)
_RX9070XT = replace(
    _RX7900XTX,
    name="gfx1201",
    arch="gfx1201",
    capability=(12, 0),
    product="AMD Radeon RX 9070 XT",
    clock_hertz=2.97e9,
    matrix_flops_per_cycle=2048,
    dram_bytes_per_second=0.64e12,
    multiprocessors=32,
    memory_bytes=16 * GIB,
    l2_bytes=8 * MIB,
)


def _sibling(
    of: Target, product: str, multiprocessors: int, memory_gib: int, l2_mib: int, dram: float = 0
) -> Target:
    return replace(
        of,
        product=product,
        multiprocessors=multiprocessors,
        memory_bytes=memory_gib * GIB,
        l2_bytes=l2_mib * MIB,
        dram_bytes_per_second=dram or of.dram_bytes_per_second,
    )


PRODUCTS = {
    "a100": _A100,
    "a10": _A10,
    "rtx3090": _sibling(_A10, "NVIDIA GeForce RTX 3090", 82, 24, 6),
    "l40s": _L40S,
    "l4": _sibling(_L40S, "NVIDIA L4", 58, 24, 48),
    "rtx4090": _sibling(_L40S, "NVIDIA GeForce RTX 4090", 128, 24, 72),
    "h100": _H100,
    "h200": _sibling(_H100, "NVIDIA H200", 132, 141, 60, dram=4.8e12),
    "b200": _B200,
    "rtx5090": _RTX5090,
    "mi210": _MI210,
    "mi250x": _sibling(_MI210, "AMD Instinct MI250X", 110, 64, 8),
    "mi300x": _MI300X,
    "mi325x": _sibling(_MI300X, "AMD Instinct MI325X", 304, 256, 4, dram=6.0e12),
    "mi355x": _MI355X,
    "mi350x": _sibling(_MI355X, "AMD Instinct MI350X", 256, 288, 4),
    "rx7900xtx": _RX7900XTX,
    "rx9070xt": _RX9070XT,
}
ARCHITECTURES = {
    gpu.name: gpu
    for gpu in (
        *(_A100, _A10, _L40S, _H100, _B200, _RTX5090),
        *(_MI210, _MI300X, _MI355X, _RX7900XTX, _RX9070XT),
    )
}


def _plain(name: str) -> str:
    return "".join(letter for letter in name.lower() if letter not in "_- ")


_BY_NAME = {_plain(name): gpu for name, gpu in (ARCHITECTURES | PRODUCTS).items()}


def target(name: str) -> Target:
    """Return a GPU by its architecture (`sm_90`, `gfx942`) or its product (`h100`, `mi300x`)."""
    if isinstance(name, str) and (found := _BY_NAME.get(_plain(name))):
        return found
    raise UsageError(
        f"unknown target {name!r}; the targets are {', '.join(ARCHITECTURES)}, "
        f"or by product {', '.join(PRODUCTS)}"
    )


def real_target(architecture: str, product: str, multiprocessors: int) -> Target:
    """Return the target for a real device. An unlisted product gets its architecture's figures."""
    default = target(architecture)
    listed = next((gpu for gpu in PRODUCTS.values() if gpu.product == product), default)
    return replace(listed, product=product, multiprocessors=multiprocessors)
