"""Holds launches back until PyTorch touches their memory. One that nothing needs never runs."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compat.modes import in_backward_pass
from tilewright.compat.tensors import tensors_in, unwatched
from tilewright.host import Session, device
from tilewright.launch import Launch, WriteMap, memory

_READ_NO_VALUES = frozenset(
    """__get__ __len__ as_strided chunk detach dim element_size empty_like expand full_like
    is_contiguous is_floating_point narrow new_empty new_full new_ones new_zeros numel ones_like
    permute rand_like randn_like size split squeeze storage_offset stride t transpose unsqueeze view
    view_as zeros_like""".split()  # noqa: SIM905
)
_COPY_IF_SCATTERED = frozenset({"contiguous", "flatten", "reshape"})
_MOST_HELD_BYTES = 2**32
_FEW_LAUNCHES = 16


class DeferredLaunches:
    """A queue of launches. `run` gets them all, in order, once one of them is needed."""

    def __init__(self, run: Callable[[Launch], None]) -> None:
        self._run = run
        self._waiting: deque[Launch] = deque()
        self._held: dict[WriteMap, int] = {}
        self._written: set[tuple[int, int]] = set()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._waiting)

    @contextlib.contextmanager
    def watching(self, session: Session) -> Iterator[None]:
        hooks = session.hooks
        with (
            hooks.torch_function.calling(self._before_call),
            hooks.memory_needed.calling(self.flush),
        ):
            yield

    def add(self, launch: Launch) -> None:
        """Hold a launch back, unless PyTorch could read its results without our noticing."""
        with self._lock, unwatched():
            self._waiting.append(launch)
            self._held |= {it.storage.written: it.storage.size_bytes for it in launch.tensors}
            self._written |= {(it.storage.address, it.storage.size_bytes) for it in launch.outputs}
            too_much = len(self) > _FEW_LAUNCHES and sum(self._held.values()) > _MOST_HELD_BYTES
            if too_much or not device.is_watching() or in_backward_pass():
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
        return memory(address, size_bytes)

    def _before_call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        name = getattr(func, "__name__", "")
        if not self._waiting or name in _READ_NO_VALUES:
            return
        with unwatched():
            is_needed = any(
                device.write_map_of(tensor) in self._held
                and not (name in _COPY_IF_SCATTERED and tensor.is_contiguous())
                for tensor in tensors_in((*args, *kwargs.values()))
            )
        if is_needed:
            self.flush()
