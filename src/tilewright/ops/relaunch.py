"""Repeat a kernel launch without Triton's binder, cache key and launch metadata."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import triton
from triton import knobs

from tilewright.host import Session, emulated_target


class Launcher(NamedTuple):
    """Usable while `ready()`. `launch` takes the kernel's arguments up to the `integers`, with
    addresses for tensors if it goes `by_address`. `allocate` takes a shape, strides and a dtype."""

    ready: Callable[[], bool]
    allocate: Callable[..., torch.Tensor]
    launch: Callable[..., None]
    by_address: bool


class Launched(NamedTuple):
    """A launch that went through Triton. `integers` are the kernel's last arguments."""

    kernel: Any
    options: Mapping[str, Any]
    compiled: Any
    device: torch.device
    programs: int
    integers: tuple[int, ...]


def emulated_vendor() -> str | None:
    """Return "cuda" or "hip" for an emulated GPU."""
    return target.backend if (target := emulated_target()) else None


def selected(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Make `device` the current one, which is where Triton launches."""
    module = torch.get_device_module(device.type)
    if device.index is None or device.index == module.current_device():
        return contextlib.nullcontext()
    guard: contextlib.AbstractContextManager[Any] = module.device(device.index)
    return guard


def again(launched: Launched) -> Launcher:
    """Return a launcher for arguments that Triton would specialize as those of `launched`."""
    session = Session.current
    if session is not None or launched.device.type != "cuda":
        return _through_triton(launched, lambda: Session.current is session)
    direct = _direct(launched)
    if direct.ready():
        return direct
    return _through_triton(launched, lambda: Session.current is None and not direct.ready())


def _through_triton(launched: Launched, ready: Callable[[], bool]) -> Launcher:
    kernel, options, _, device, programs, integers = launched

    def allocate(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def launch(*values: Any) -> None:
        with selected(device):
            kernel[(programs,)](*values, *integers, **options)

    return Launcher(ready, allocate, launch, by_address=False)


def _direct(launched: Launched) -> Launcher:
    _, _, compiled, device, programs, integers = launched
    index, runtime = device.index, knobs.runtime
    current_device, current_stream = torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream
    run, middle = _entry(compiled)

    def ready() -> bool:
        hook = runtime.launch_enter_hook  # A profiler is in the chain, or has replaced it.
        return (
            Session.current is None
            and not getattr(hook, "calls", hook)
            and current_device() == index
        )

    def launch(*values: Any) -> None:
        run(programs, 1, 1, current_stream(index), *middle, *values, *integers)

    allocate = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
    return Launcher(ready, allocate, launch, by_address=True)


def _entry(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Return what launches a kernel, and its arguments between the stream and the kernel's own."""
    run, unhooked = compiled.run, (compiled.packed_metadata, None, None, None)
    if (
        triton.__version__.startswith("3.6.")
        and type(run).__module__ == "triton.backends.nvidia.driver"
        and not (run.global_scratch_size or run.profile_scratch_size)
    ):
        # All that the wrapper would do is to find, in a microsecond, that no scratch is needed.
        flags = (run.launch_cooperative_grid, run.launch_pdl)
        return run.launch, (compiled.function, *flags, None, None, *unhooked)
    return run, (compiled.function, *unhooked)
