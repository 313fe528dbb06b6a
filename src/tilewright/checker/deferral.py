"""Holds launches back until PyTorch touches their memory. One that nobody needs never runs."""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tilewright import host
from tilewright.host.device import switch
from tilewright.host.device.memory import DEVICE, PINNED, storage_of, tensors_in, unwatched
from tilewright.host.runtime.snapshots import Snapshot
from tilewright.launch import Descriptor, Launch, Tensor, WriteMap
from tilewright.support.patches import Patches

_READ_NO_VALUES = frozenset(
    """__get__ __len__ as_strided chunk detach dim element_size empty_like expand full_like
    is_contiguous is_floating_point narrow new_empty new_full new_ones new_zeros numel ones_like
    permute rand_like randn_like size split squeeze storage_offset stride t transpose unsqueeze view
    view_as zeros_like""".split()  # noqa: SIM905
)
_COPY_IF_SCATTERED = frozenset({"contiguous", "flatten", "reshape"})
_MOST_HELD_BYTES = 2**32
_FEW_LAUNCHES = 16


class Deferral:
    """`run` is given the launches in their order, once one of them is needed."""

    def __init__(self, run: Callable[[Launch], None]) -> None:
        self._run = run
        self._waiting: deque[Launch] = deque()
        self._held: dict[WriteMap, int] = {}
        self._written: set[tuple[int, int]] = set()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._waiting)

    def install(self, patches: Patches) -> None:
        """Watch the emulated device, inside `emulate`."""

        def watched(
            call: Any, mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if self._waiting and self._is_needed_by(func, [*args, *(kwargs or {}).values()]):
                self.flush()
            return call(mode, func, types, args, kwargs)

        def after_flush(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self.flush()
            return call(*args, **kwargs)

        patches.wrap(type(switch.mode), "__torch_function__", watched)
        patches.wrap(torch.autograd, "_engine_run_backward", after_flush)
        patches.wrap(Snapshot, "__init__", after_flush)

    def add(self, launch: Launch) -> None:
        """Hold a launch back, unless PyTorch could read its results unseen, as in a backward."""
        with self._lock, unwatched():
            self._waiting.append(launch)
            self._held |= {it.storage.written: it.storage.size_bytes for it in _tensors(launch)}
            self._written |= {
                (it.storage.address, it.storage.size_bytes) for it in host.outputs(launch)
            }
            too_much = len(self) > _FEW_LAUNCHES and sum(self._held.values()) > _MOST_HELD_BYTES
            if too_much or not switch.is_watching() or torch._C._current_graph_task_id() != -1:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            while self._waiting:
                self._run(self._waiting.popleft())
            self._held.clear()
            self._written.clear()

    def fetch(self, address: int, size_bytes: int) -> NDArray[np.uint8]:
        """Return memory as it is after all the launches so far."""
        if any(start < address + size_bytes and address < start + n for start, n in self._written):
            self.flush()
        return np.frombuffer(
            memoryview((ctypes.c_char * size_bytes).from_address(address)), np.uint8
        )

    def _is_needed_by(self, func: Any, arguments: Iterable[object]) -> bool:
        name = getattr(func, "__name__", "")
        if name in _READ_NO_VALUES:
            return False
        with unwatched():
            for tensor in tensors_in(arguments):
                key = id(storage_of(tensor))
                allocation = DEVICE.allocations.get(key) or PINNED.allocations.get(key)
                if allocation and allocation.written in self._held:
                    return not (name in _COPY_IF_SCATTERED and tensor.is_contiguous())
        return False


def _tensors(launch: Launch) -> list[Tensor]:
    bases = (each.base if isinstance(each, Descriptor) else each for each in launch.arguments)
    return [each for each in bases if isinstance(each, Tensor)]
