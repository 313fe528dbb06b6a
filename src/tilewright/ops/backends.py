"""Back ends, which describe a vendor's GPUs: the built-in ones, and the choice of one."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import torch

from tilewright.errors import UsageError
from tilewright.host import emulated_target
from tilewright.ops import dtypes
from tilewright.ops.rows.tiling import RowTiling
from tilewright.ops.tiling import Tiling
from tilewright.targets import target

_ENTRY_POINTS = "tilewright.backends"
_H100, _MI300X = target("sm_90"), target("gfx942")


@dataclass(frozen=True, eq=False, kw_only=True)
class Backend:
    """One vendor's GPUs.

    `device` is PyTorch's device type and `dispatch_key` its key in the dispatcher. `max_threads`
    limits a program, and `max_programs` a grid. A call that needs a dtype outside `dtypes` is
    rejected. `compiler_options` go to Triton on a real GPU. `overrides` names a module whose
    functions replace the library's of the same name, or add operators that it lacks.
    """

    name: str
    detect: Callable[[], bool] = lambda: False
    device: str = "cuda"
    dispatch_key: str = "CUDA"
    warp_size: int = _H100.warp_size
    max_threads: int = _H100.max_threads_per_block
    max_programs: int = _H100.max_programs
    dtypes: frozenset[torch.dtype] = dtypes.STORED
    tiling: Tiling = field(default_factory=Tiling)
    row_tiling: RowTiling = field(default_factory=RowTiling)
    compiler_options: Mapping[str, Any] = field(default_factory=dict)
    overrides: str | None = None

    def has(self, dtype: torch.dtype) -> bool:
        return dtype in self.dtypes and dtype in dtypes.STORED


_FOR_WIDE_WARPS = Tiling(tile_bytes=4096, row_bytes=1024, transposed_warps=4)
"""Gives each thread as many elements, with warps of 64, as the default does with warps of 32."""
_FOR_LITTLE_SHARED_MEMORY = RowTiling(whole_elements=16384, prefetch=False)

NVIDIA = Backend(
    name="nvidia",
    detect=lambda: torch.version.cuda is not None,
    # Triton has libdevice flush subnormals to zero, and PyTorch does not.
    compiler_options={"enable_reflect_ftz": False},
)
AMD = Backend(
    name="amd",
    detect=lambda: torch.version.hip is not None,
    warp_size=_MI300X.warp_size,
    max_threads=_MI300X.max_threads_per_block,
    max_programs=_MI300X.max_programs,
    tiling=_FOR_WIDE_WARPS,
    row_tiling=_FOR_LITTLE_SHARED_MEMORY,
)
ILUVATAR = Backend(
    name="iluvatar",
    detect=lambda: hasattr(torch, "corex"),
    warp_size=64,
    dtypes=dtypes.STORED - {torch.float64, torch.complex128},
    tiling=_FOR_WIDE_WARPS,
    row_tiling=_FOR_LITTLE_SHARED_MEMORY,
    overrides="tilewright.ops.library.iluvatar",
)
# Iluvatar's PyTorch also reports a CUDA version, so the order matters.
_BUILT_IN = (ILUVATAR, AMD, NVIDIA)


def current() -> Backend:
    """Return the one in `TILEWRIGHT_BACKEND`, else the emulated GPU's, else the installed one."""
    if name := os.environ.get("TILEWRIGHT_BACKEND"):
        return named(name)
    if emulated := emulated_target():
        return AMD if emulated.backend == "hip" else NVIDIA
    return _detected()


@functools.cache
def named(name: str) -> Backend:
    plugins = metadata.entry_points(group=_ENTRY_POINTS)
    for each in (*plugins, *_BUILT_IN):
        if each.name.lower() == name.lower():
            return each if isinstance(each, Backend) else _load(each)
    known = ", ".join(sorted({*plugins.names, *(backend.name for backend in _BUILT_IN)}))
    raise UsageError(f"there is no back end named {name!r}: choose from {known}")


@functools.cache
def _detected() -> Backend:
    """With no GPU at all this is NVIDIA's, which a check emulates by default."""
    plugins = map(_load, metadata.entry_points(group=_ENTRY_POINTS))
    return next((backend for backend in (*plugins, *_BUILT_IN) if backend.detect()), NVIDIA)


def _load(plugin: metadata.EntryPoint) -> Backend:
    what = f"the back end {plugin.name} ({plugin.value})"
    try:
        backend = plugin.load()
    except Exception as error:
        raise UsageError(f"{what} cannot be loaded: {error!r}") from None
    if not isinstance(backend, Backend):
        raise UsageError(f"{what} is not a tilewright.ops.Backend")
    return backend
