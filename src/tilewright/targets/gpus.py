"""GPUs as data: the limits and rates that the compiler does not know.

Sources of an architecture's limits:

- sm_90: an H100 (`benchmarks/targets_agreement.py`). Its blocks in clusters: an H200
  (`benchmarks/residency.py`); the others have not been measured.
- Other NVIDIA architectures: `cuda_occupancy.h` of CUDA 13, and `arch_traits.h` of NVIDIA's CCCL.
- AMD up to gfx1101: ROCm's "Accelerator and GPU hardware specifications". A block's LDS, on all:
  IREE's target list. Registers from gfx1150 on: the occupancy that LLVM prints. Clusters on
  gfx1250: the largest that Triton's examples take. Grids: `hipModuleLaunchKernel`, which counts an
  axis's threads in 32 bits and does not enforce the 65536 that HIP reports for y and z.

Sources of a product's sizes and rates:

- H200: what PyTorch reports on one. B200, B300 and GB300: the device descriptions in XLA.
- T4, Orin, Thor and GB10: outputs of CUDA's `deviceQuery` that their owners published.
- MI455X: ServeTheHome's report of AMD's talk at Hot Chips 2026. It gives no clock, 16-bit rate or
  bus width: they are worked out from its rates in FP32 and FP8, and its twelve stacks of HBM4.
- The others' clocks and buses: TechPowerUp's database. Rates: data sheets, and IREE's target list.
- Lanes for floats and doubles, and sizes of L1: worked out from the data sheets' peak rates, and
  from the vendors' tuning guides. Only the H100's have been measured (`benchmarks/perf`).
- Not checked against a document: the matrix rates of sm_75, sm_87 and sm_121; the Radeon 840M;
  the memory clocks of the MI300X and MI325X, which are set to give the rated bandwidth; and the
  memory of AMD's integrated GPUs, which is the host's and so depends on the machine. Memory is a
  nominal size, a little more than a driver reports.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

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
    `clock_hertz` is the clock at that peak, and `max_clock_hertz` the one that a driver reports.
    It does `float_lanes` fp32 multiply-adds in a cycle, and `double_lanes` in fp64. `l1_bytes`
    is its first cache and its shared memory together.
    `oldest_cuda` is the first CUDA to know the architecture, if a supported Triton has an older.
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
    max_clustered_blocks_per_multiprocessor: int | None = None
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
    float_lanes: int = 64
    double_lanes: int = 32
    l1_bytes: int = 192 * KIB
    max_clock_hertz: float
    memory_bus_bits: int
    oldest_cuda: tuple[int, int] | None = None

    @property
    def memory_clock_hertz(self) -> float:
        """The memory's clock as CUDA counts it, with two transfers in a cycle."""
        return self.dram_bytes_per_second / (self.memory_bus_bits / 8) / 2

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


_SM_80 = partial(
    Target,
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
    matrix_flops_per_cycle=2048,
)
_GFX90A = partial(
    Target,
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
    matrix_flops_per_cycle=1024,
    double_lanes=64,
    l1_bytes=80 * KIB,
)


def _sm(arch: int, like: partial[Target], **changes: Any) -> partial[Target]:
    return partial(like, name=f"sm_{arch}", arch=arch, capability=divmod(arch, 10), **changes)


def _gfx(number: int, like: partial[Target], **changes: Any) -> partial[Target]:
    name, capability = f"gfx{number}", divmod(number // 10, 10)
    return partial(like, name=name, arch=name, capability=capability, **changes)


def _shared(kib_per_block: int, kib_per_multiprocessor: int) -> dict[str, int]:
    return {
        "shared_bytes_per_block": kib_per_block * KIB,
        "shared_bytes_per_multiprocessor": kib_per_multiprocessor * KIB,
    }


def _pipes(float_lanes: int, double_lanes: int, l1_kib: int) -> dict[str, int]:
    return {"float_lanes": float_lanes, "double_lanes": double_lanes, "l1_bytes": l1_kib * KIB}


def _resident(threads: int, blocks: int) -> dict[str, int]:
    return {"max_threads_per_multiprocessor": threads, "max_blocks_per_multiprocessor": blocks}


_SM_75 = _sm(
    75,
    _SM_80,
    **_shared(64, 64),
    **_resident(1024, 16),
    **_pipes(64, 2, 96),
    reserved_shared_bytes_per_block=0,
    matrix_flops_per_cycle=1024,
)
_SM_86 = _sm(
    86,
    _SM_80,
    **_shared(99, 100),
    **_resident(1536, 16),
    **_pipes(128, 2, 128),
    matrix_flops_per_cycle=1024,
)
_SM_87 = _sm(87, _SM_80, **_resident(1536, 16), **_pipes(128, 2, 192))
_SM_89 = _sm(89, _SM_86, **_resident(1536, 24))
_SM_90 = _sm(
    90,
    _SM_80,
    **_shared(227, 228),
    **_pipes(128, 64, 256),
    max_cluster_size=16,
    max_clustered_blocks_per_multiprocessor=8,
    has_tma=True,
    matrix_flops_per_cycle=4096,
    warpgroup_rows=64,
)
_SM_100 = _sm(
    100,
    _SM_90,
    max_clustered_blocks_per_multiprocessor=None,
    tensor_memory_columns=512,
    matrix_flops_per_cycle=8192,
)
_SM_103 = _sm(103, _SM_100, double_lanes=2)
_SM_110 = _sm(110, _SM_100, **_resident(1536, 24), double_lanes=2, oldest_cuda=(13, 0))
_SM_120 = _sm(120, _SM_89, max_cluster_size=16, has_tma=True)
_SM_121 = _sm(121, _SM_120)
_GFX942 = _gfx(942, _GFX90A, has_fnuz_fp8=True, l1_bytes=96 * KIB, matrix_flops_per_cycle=2048)
_GFX950 = _gfx(950, _GFX90A, **_shared(160, 160), l1_bytes=192 * KIB, matrix_flops_per_cycle=4096)
_GFX1150 = _gfx(
    1150, _GFX90A, **_shared(64, 128), **_pipes(128, 2, 192), warp_size=32, register_granule=16
)
_GFX1152 = _gfx(1152, _GFX1150)
_GFX1153 = _gfx(1153, _GFX1150)
_GFX1100 = _gfx(1100, _GFX1150, registers_per_multiprocessor=192 * KIB, register_granule=24)
_GFX1101 = _gfx(1101, _GFX1100)
_GFX1151 = _gfx(1151, _GFX1100)
_GFX1200 = _gfx(1200, _GFX1100, matrix_flops_per_cycle=2048)
_GFX1201 = _gfx(1201, _GFX1200)
_GFX1250 = _gfx(
    1250,
    _GFX1150,
    **_shared(320, 320),
    l1_bytes=384 * KIB,
    max_cluster_size=16,
    matrix_flops_per_cycle=8192,
)


def _product(
    architecture: partial[Target],
    name: str,
    multiprocessors: int,
    memory_gib: int,
    l2_mib: float,
    clock_mhz: int,
    memory_mhz: int,
    bus_bits: int,
    matrix_mhz: int | None = None,
) -> Target:
    return architecture(
        product=name,
        multiprocessors=multiprocessors,
        memory_bytes=memory_gib * GIB,
        l2_bytes=int(l2_mib * MIB),
        clock_hertz=(matrix_mhz or clock_mhz) * 1e6,
        max_clock_hertz=clock_mhz * 1e6,
        memory_bus_bits=bus_bits,
        dram_bytes_per_second=memory_mhz * 2e6 * bus_bits / 8,
    )


PRODUCTS = {
    "t4": _product(_SM_75, "Tesla T4", 40, 16, 4, 1590, 5001, 256),
    "rtx2080ti": _product(_SM_75, "NVIDIA GeForce RTX 2080 Ti", 68, 11, 5.5, 1545, 7000, 352),
    "a100": _product(_SM_80, "NVIDIA A100-SXM4-80GB", 108, 80, 40, 1410, 1593, 5120),
    "a10": _product(_SM_86, "NVIDIA A10", 72, 24, 6, 1695, 6251, 384),
    "rtx3090": _product(_SM_86, "NVIDIA GeForce RTX 3090", 82, 24, 6, 1695, 9751, 384),
    "orin": _product(_SM_87, "Orin", 16, 64, 4, 1300, 3200, 256),
    "l40s": _product(_SM_89, "NVIDIA L40S", 142, 48, 96, 2520, 9001, 384),
    "l4": _product(_SM_89, "NVIDIA L4", 58, 24, 48, 2040, 6251, 192),
    "rtx4090": _product(_SM_89, "NVIDIA GeForce RTX 4090", 128, 24, 72, 2520, 10501, 384),
    "h100": _product(_SM_90, "NVIDIA H100 80GB HBM3", 132, 80, 50, 1980, 2619, 5120, 1830),
    "h200": _product(_SM_90, "NVIDIA H200", 132, 141, 60, 1980, 3201, 6016, 1830),
    "b200": _product(_SM_100, "NVIDIA B200", 148, 180, 126, 1965, 3996, 7680, 1835),
    "b300": _product(_SM_103, "NVIDIA B300 SXM6 AC", 148, 268, 126.5, 2032, 3996, 7680, 1898),
    "gb300": _product(_SM_103, "NVIDIA GB300", 152, 277, 129.25, 2070, 3996, 7936, 1933),
    "thor": _product(_SM_110, "NVIDIA Thor", 20, 128, 32, 1049, 4266, 256),
    "rtx5090": _product(_SM_120, "NVIDIA GeForce RTX 5090", 170, 32, 96, 2407, 14001, 512),
    "gb10": _product(_SM_121, "NVIDIA GB10", 48, 128, 24, 2418, 4266, 256),
    "mi210": _product(_GFX90A, "AMD Instinct MI210", 104, 64, 8, 1700, 1600, 4096),
    "mi250x": _product(_GFX90A, "AMD Instinct MI250X", 110, 64, 8, 1700, 1600, 4096),
    "mi300x": _product(_GFX942, "AMD Instinct MI300X", 304, 192, 4, 2100, 2588, 8192),
    "mi325x": _product(_GFX942, "AMD Instinct MI325X", 304, 256, 4, 2100, 2930, 8192),
    "mi355x": _product(_GFX950, "AMD Instinct MI355X", 256, 288, 4, 2400, 4000, 8192),
    "mi350x": _product(_GFX950, "AMD Instinct MI350X", 256, 288, 4, 2200, 4000, 8192),
    "rx7900xtx": _product(_GFX1100, "AMD Radeon RX 7900 XTX", 48, 24, 6, 2498, 10000, 384),
    "rx7800xt": _product(_GFX1101, "AMD Radeon RX 7800 XT", 30, 16, 4, 2430, 9750, 256),
    "890m": _product(_GFX1150, "AMD Radeon 890M", 8, 32, 2, 2900, 4000, 128),
    "8060s": _product(_GFX1151, "AMD Radeon 8060S Graphics", 20, 128, 2, 2900, 4000, 256),
    "860m": _product(_GFX1152, "AMD Radeon 860M", 4, 32, 1, 3000, 4000, 128),
    "840m": _product(_GFX1153, "AMD Radeon 840M", 2, 32, 1, 2900, 4000, 128),
    "rx9060xt": _product(_GFX1200, "AMD Radeon RX 9060 XT", 16, 16, 4, 3130, 10072, 128),
    "rx9070xt": _product(_GFX1201, "AMD Radeon RX 9070 XT", 32, 16, 8, 2970, 10072, 256),
    "mi455x": _product(_GFX1250, "AMD Instinct MI455X", 256, 432, 192, 2400, 3792, 24576),
}
ARCHITECTURES = {
    gpu.name: next(first for first in PRODUCTS.values() if first.name == gpu.name)
    for gpu in PRODUCTS.values()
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
