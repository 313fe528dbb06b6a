"""Times one call on a GPU, in the same way for the reference and for the candidate."""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

_SAMPLES = 2**16
_FLUSHES = 4
"""How many times the size of the L2 cache is written before a call."""
_BLOCK = 2**12


@triton.jit  # type: ignore[untyped-decorator]
def _fill(words, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    tl.store(words + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0)


class Stopwatch:
    """Make it before the candidate is loaded: it keeps the timers as they are then."""

    def __init__(self) -> None:
        event: Any = torch.cuda.Event
        self._start, self._end = event(enable_timing=True), event(enable_timing=True)
        self._record, self._elapsed = event.record, event.elapsed_time
        self._synchronize, self._stream = torch.cuda.synchronize, torch.cuda.default_stream()
        self._blocks = torch.cuda.get_device_properties(0).L2_cache_size // (4 * _BLOCK)
        self._filler = torch.empty(
            _FLUSHES, self._blocks * _BLOCK, dtype=torch.int32, device="cuda"
        )
        self._unpin: Callable[[], object] = lambda: None
        with contextlib.suppress(OSError, AttributeError):
            self._unpin = ctypes.CDLL("libcuda.so.1").cuCtxResetPersistingL2Cache

    def time(self, function: Callable[..., Any], inputs: list[Any]) -> tuple[Any, float]:
        """Return a call's result and its seconds, from an idle device to an idle device."""
        self._unpin()  # Lines that are marked as persisting would outlast the flush.
        # A process that has waited takes a tenth of a millisecond more over its first launches.
        for part in self._filler:
            self._span(self._flush, [part])
        return self._span(function, inputs)

    def _flush(self, part: torch.Tensor) -> None:
        _fill[(self._blocks,)](part, _BLOCK)
        torch.empty_like(part[:1]).zero_()

    def _span(self, function: Callable[..., Any], inputs: list[Any]) -> tuple[Any, float]:
        self._synchronize()
        self._record(self._start, self._stream)
        with torch.no_grad():
            result = function(*inputs)
        self._synchronize()
        self._record(self._end, self._stream)
        self._synchronize()
        return result, self._elapsed(self._start, self._end) / 1e3


def sample(outputs: list[torch.Tensor], seed: int) -> list[torch.Tensor]:
    """Take the same random elements of outputs that are too large to send, and both ends."""
    source, taken = torch.Generator().manual_seed(seed), []
    for output in outputs:
        flat = output.reshape(-1)
        if len(flat) > _SAMPLES:
            places = torch.randint(len(flat), (_SAMPLES,), generator=source)
            places[:2] = torch.tensor([0, len(flat) - 1])
            flat = flat[places.to(flat.device)]
        taken.append(flat.cpu())
    return taken
