"""Times work on a GPU between two events, with a cold L2 cache."""

import contextlib
import ctypes
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
import triton
import triton.language as tl

from tilewright.compat.spin import spin

_T = TypeVar("_T")

_FLUSH_PARTS = 4
_BLOCK = 2**12
_CYCLES_PER_SECOND = 2e9
_LEAD_SECONDS = 3e-4
_WAKING_SECONDS = 1e-4
"""The host may take this long to see that the device is idle."""


class Hang(Exception):
    """A kernel is still running at its deadline."""


@triton.jit  # type: ignore[untyped-decorator]
def _fill(words, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    tl.store(words + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0)


class GpuTimer:
    """A timer that flushes L2 by writing `flush_bytes`: by default, four times the cache's size.

    It keeps its own references to PyTorch's timing functions. Code that is loaded after the timer
    was made cannot change its results by replacing them.
    """

    def __init__(self, flush_bytes: int | None = None) -> None:
        self._start, self._end, self._idle = _event(), _event(), _event()
        event: Any = torch.cuda.Event
        self._record, self._elapsed = event.record, event.elapsed_time
        self._synchronize, self._stream = torch.cuda.synchronize, torch.cuda.default_stream()
        if flush_bytes is None:
            flush_bytes = _FLUSH_PARTS * torch.cuda.get_device_properties(0).L2_cache_size
        blocks = flush_bytes // (_FLUSH_PARTS * _BLOCK * torch.int32.itemsize)
        shape = _FLUSH_PARTS, blocks * _BLOCK
        self._filler = torch.empty(shape, dtype=torch.int32, device="cuda")
        self._reset_persisting: Callable[[], object] = lambda: None
        with contextlib.suppress(OSError, AttributeError):
            self._reset_persisting = ctypes.CDLL("libcuda.so.1").cuCtxResetPersistingL2Cache

    def time_call(
        self, call: Callable[[], _T], prepare: Callable[[], object] = lambda: None
    ) -> tuple[_T, float]:
        """Return the result of a call that is not trusted, and its seconds on the device.

        The host has a short lead, which hides the noise of its first launches. Whatever it takes
        beyond that counts, and so does work on other streams. `prepare` queues the writing of the
        inputs behind the lead, so that work which starts early computes from stale ones.
        """
        self._reset_persisting()  # Cache lines that are marked as persisting would outlast a flush.
        # After a wait, a process's first launches take 0.1 ms longer. These warm up the timing
        # calls and a launch of both Triton and PyTorch.
        for part in self._filler:
            self._time(partial(self._flush, part))
        spin(int(_LEAD_SECONDS * _CYCLES_PER_SECOND))
        prepare()
        self._flush(self._filler)
        return self._time(call)

    def time_queued(
        self,
        run: Callable[[], object],
        count: int,
        prepare: Callable[[], object],
        host_seconds: float,
        timeout: float = math.inf,
    ) -> tuple[list[float], float]:
        """Return the device's seconds for each of `count` runs, and the host's to queue one.

        `prepare` is called before each run, and is not timed. `host_seconds` is an estimate of the
        second result: the device first spins for that long for each run, so that the host stays
        ahead of it and none of the host's time is counted.
        """
        events = [(_event(), _event()) for _ in range(count)]
        spin(int(host_seconds * count * _CYCLES_PER_SECOND))
        started = time.perf_counter()
        for start, end in events:
            prepare()
            self._filler.zero_()
            start.record()
            run()
            end.record()
        queued = time.perf_counter() - started
        wait_for_device(timeout, count)
        return [self._elapsed(start, end) / 1e3 for start, end in events], queued / count

    def _flush(self, part: torch.Tensor) -> None:
        _fill[(part.numel() // _BLOCK,)](part, _BLOCK)
        torch.empty_like(part.view(-1)[:1]).zero_()

    def _time(self, call: Callable[[], _T]) -> tuple[_T, float]:
        self._record(self._start, self._stream)
        with torch.no_grad():
            result = call()
        self._record(self._end, self._stream)
        self._synchronize()
        self._record(self._idle, self._stream)
        self._synchronize()
        own, every = (self._elapsed(self._start, end) / 1e3 for end in (self._end, self._idle))
        return result, max(own, every - _WAKING_SECONDS)


def wait_for_device(timeout: float, runs: int = 1) -> None:
    """Synchronize, but raise `Hang` after `timeout` seconds for each of the queued `runs`."""
    if timeout < math.inf:
        deadline, done = time.monotonic() + timeout * runs, _event()
        done.record()
        while not done.query():
            if time.monotonic() > deadline:
                raise Hang(f"it was still running after {timeout:g} s")
    torch.cuda.synchronize()


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
