"""Launch a compiled kernel on a CUDA device, without Triton's binder, cache key and hooks."""

from collections.abc import Callable
from typing import Any

import torch

from tilewright.compat.versions import triton_release


def native_functions() -> tuple[Callable[[], int], Callable[..., torch.Tensor]]:
    """Return `current_device()` and `empty_strided(shape, strides, dtype)` of a CUDA build."""
    return torch._C._cuda_getDevice, torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]


def launcher(
    compiled: Any, device_index: int, programs: int, last_arguments: tuple[int, ...]
) -> Callable[..., None]:
    """Return a function of the other arguments, which launches on the device's current stream."""
    current_stream = torch._C._cuda_getCurrentRawStream
    run, middle = _entry_point(compiled)

    def launch(*values: Any) -> None:
        run(programs, 1, 1, current_stream(device_index), *middle, *values, *last_arguments)

    return launch


def _entry_point(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Return what launches a kernel, and its arguments between the stream and the kernel's own."""
    run, without_hooks = compiled.run, (compiled.packed_metadata, None, None, None)
    if (
        triton_release() == (3, 6)
        and type(run).__module__ == "triton.backends.nvidia.driver"
        and not (run.global_scratch_size or run.profile_scratch_size)
    ):
        # Triton's Python wrapper would spend a microsecond to find that no scratch is needed.
        flags = (run.launch_cooperative_grid, run.launch_pdl)
        return run.launch, (compiled.function, *flags, None, None, *without_hooks)
    return run, (compiled.function, *without_hooks)
