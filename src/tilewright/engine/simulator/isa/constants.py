"""The enumerations of `nki.isa`, under the names that NKI gives them."""

from enum import Enum, IntEnum

engine = Enum("engine", "unknown tensor scalar gpsimd dma vector sync", start=0)
reduce_cmd = Enum("reduce_cmd", "idle reset reduce reset_reduce load_reduce", start=0)
dge_mode = Enum("dge_mode", "unknown swdge hwdge none", start=0)
oob_mode = Enum("oob_mode", "error skip", start=0)
dma_engine = Enum("dma_engine", "dma gpsimd_dma")
nc_version = IntEnum("nc_version", "gen2 gen3 gen4", start=2)
matmul_perf_mode = Enum("matmul_perf_mode", {"none": "none", "double_row": "double_row"}, type=str)

_ENUMS = (engine, reduce_cmd, dge_mode, oob_mode, dma_engine, nc_version, matmul_perf_mode)
_ENGINES = ("tensor", "vector", "scalar", "gpsimd", "unknown")
CONSTANTS = {
    **{kind.__name__: kind for kind in _ENUMS},
    **{f"{name}_engine": engine[name] for name in _ENGINES},
}
