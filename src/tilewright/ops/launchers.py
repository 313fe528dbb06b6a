"""The two ways to launch a kernel: through Triton, and directly when a launch is repeated."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from triton import knobs

from tilewright.compat import direct_launch
from tilewright.host import Session
from tilewright.ops import dtypes


class CachedLauncher(NamedTuple):
    """The functions with which a fast path repeats a launch. They are valid while `ready()`.

    `allocate` takes a shape, strides and a dtype. `launch` takes the inputs and the outputs, with
    an address in place of each tensor if `by_address` is set.
    """

    ready: Callable[[], bool]
    allocate: Callable[..., torch.Tensor]
    launch: Callable[..., Any]
    by_address: bool


class TritonLaunch(NamedTuple):
    """A launch without its inputs and outputs. `integers` are the kernel's last arguments."""

    kernel: Any
    options: Mapping[str, Any]
    device: torch.device
    programs: int
    integers: tuple[int, ...]

    def run(self, *values: Any) -> Any:
        """Launch through Triton, which uses the current device. Return the compiled kernel."""
        launch, index = self.kernel[(self.programs,)], self.device.index
        values = tuple(map(_as_in_kernels, values))
        module = torch.get_device_module(self.device.type)
        if index is None or index == module.current_device():
            return launch(*values, *self.integers, **self.options)
        with module.device(index):
            return launch(*values, *self.integers, **self.options)

    def cached(self, compiled: Any) -> CachedLauncher:
        """Return a launcher for arguments that Triton would specialize to `compiled` too."""
        session = Session.current
        if session is not None or self.device.type != "cuda":
            return self._through_triton(lambda: Session.current is session)
        direct = self._direct(compiled)
        if direct.ready():
            return direct
        return self._through_triton(lambda: Session.current is None and not direct.ready())

    def _through_triton(self, ready: Callable[[], bool]) -> CachedLauncher:
        def allocate(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
            return torch.empty_strided(shape, strides, dtype=dtype, device=self.device)

        return CachedLauncher(ready, allocate, self.run, by_address=False)

    def _direct(self, compiled: Any) -> CachedLauncher:
        index, runtime = self.device.index, knobs.runtime
        current_device, allocate = direct_launch.native_functions()

        def ready() -> bool:
            hook = runtime.launch_enter_hook  # A profiler joins this chain of hooks or replaces it.
            return (
                Session.current is None
                and not getattr(hook, "calls", hook)
                and current_device() == index
            )

        launch = direct_launch.launcher(compiled, index, self.programs, self.integers)
        return CachedLauncher(ready, allocate, launch, by_address=True)


def _as_in_kernels(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.dtype in dtypes.ALL:
        return value
    return torch.view_as_real(value.detach()) if value.is_complex() else value.view(torch.uint8)
