"""PyTorch's side of the emulation: tensors in CPU memory that answer as CUDA tensors."""

from tilewright.host.device import (
    autograd,
    cuda_api,
    cuda_only,
    mode,
    overrides,
    rng,
    storage_io,
    streams,
    switch,
)
from tilewright.support.patches import Patches
from tilewright.targets import Target

__all__ = ["cuda_only", "install"]


def install(patches: Patches, target: Target) -> None:
    cuda_api.install(patches, target)
    if switch.mode is not None:
        return  # an outer emulation has done the rest
    streams.install(patches)
    rng.install(patches)
    storage_io.install(patches)
    overrides.install(patches)
    autograd.install(patches)
    mode.install(patches)
