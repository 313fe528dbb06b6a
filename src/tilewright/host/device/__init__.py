"""PyTorch's side of the emulation: tensors in CPU memory that answer as CUDA tensors."""

from tilewright.host.device import (
    allocator,
    autograd,
    cuda_api,
    cuda_only,
    graphs,
    mode,
    order,
    overrides,
    peers,
    rng,
    sharing,
    storage_io,
    streams,
)
from tilewright.host.device.autograd import wrap_custom_functions
from tilewright.host.device.memory import on_device, torch_storage, write_map_of
from tilewright.host.device.names import EMPTY
from tilewright.host.device.overrides import is_python, register_cuda_kernel
from tilewright.host.device.places import CPU, CUDA, names_device
from tilewright.host.device.streams import left_running
from tilewright.host.device.switch import is_watching, replaced_by
from tilewright.host.device.written import count_unwritten
from tilewright.host.session import Session
from tilewright.support import frames
from tilewright.support.patches import Patches
from tilewright.targets import Target

__all__ = [
    "CPU",
    "CUDA",
    "EMPTY",
    "count_unwritten",
    "install",
    "is_python",
    "is_watching",
    "left_running",
    "names_device",
    "on_device",
    "register_cuda_kernel",
    "replaced_by",
    "torch_storage",
    "wrap_custom_functions",
    "write_map_of",
]

frames.mark_as_wrapper(__name__)


def install(patches: Patches, session: Session, target: Target) -> None:
    cuda_api.install(patches, target)
    allocator.install(patches, target)
    patches.callback(graphs.report_unreplayed, session)
    if session.mode is not None:
        return  # An outer emulation has done the rest.
    for part in (
        order,
        streams,
        graphs,
        peers,
        rng,
        sharing,
        storage_io,
        overrides,
        autograd,
        cuda_only,
    ):
        part.install(patches)
    mode.install(patches, session)
