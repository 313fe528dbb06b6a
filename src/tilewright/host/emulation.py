"""Switch the emulated GPU on and off."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from tilewright.compat.versions import require_supported
from tilewright.errors import UsageError
from tilewright.host.observer import Observer
from tilewright.support.patches import Patches
from tilewright.targets import Target

_entered = threading.RLock()


@contextmanager
def emulate(
    target: Target, observer: Observer, *, configs: Literal["all", "first"] = "all"
) -> Iterator[None]:
    """Make torch and Triton believe in a `target` GPU, and hand each launch to `observer`.

    `configs` says how many of an autotuned kernel's configs are launched. Emulations nest, and the
    innermost gets the launches.
    """
    require_supported()
    if not _entered.acquire(blocking=False):
        raise UsageError("another thread of this process is already running a check")
    with Patches() as patches:
        patches.callback(_entered.release)
        from tilewright.host import device, processes, runtime

        observer = processes.watch(patches, observer)
        runtime.install(patches, target, observer, all_configs=configs == "all")
        device.install(patches, target)
        device.cuda_only.install(patches, observer)
        yield
