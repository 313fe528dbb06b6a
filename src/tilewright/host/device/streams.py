"""Streams, events and graphs. All work is done by the time its call returns."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tilewright.compat import modes
from tilewright.compat.tensors import storage_of, tensors_in, unwatched
from tilewright.host.device import written
from tilewright.host.device.places import CUDA
from tilewright.host.session import Session
from tilewright.support.patches import Patches

_SHORTEST_MS = 1e-3


def _waited(waiter: object, awaited: object) -> None:
    if Session.current is not None:
        Session.current.hooks.waited(waiter, awaited)


class Event:
    device = CUDA

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()
        if Session.current is not None:
            Session.current.hooks.event_recorded(self, stream or _current.stream)

    def elapsed_time(self, end_event: "Event") -> float:
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time.")
        return max(_SHORTEST_MS, (end_event._seconds - self._seconds) * 1e3)

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        _waited(None, self)

    def wait(self, stream: object = None) -> None:
        _waited(stream or _current.stream, self)


class Stream:
    device, device_index, device_type = CUDA, 0, 1
    _numbers = itertools.count()

    def __init__(self, device: object = None, priority: int = 0, **kwargs: Any) -> None:
        self.cuda_stream = self.stream_id = next(self._numbers)
        self.priority = priority

    def __enter__(self) -> "Stream":
        _current.outer = (*_current.outer, _current.stream)
        _current.stream = self
        return self

    def __exit__(self, *error: object) -> None:
        _current.stream, _current.outer = _current.outer[-1], _current.outer[:-1]

    def is_capturing(self) -> bool:
        return capturing() is not None

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        _waited(None, self)

    def wait_event(self, event: Event) -> None:
        _waited(self, event)

    def wait_stream(self, stream: "Stream") -> None:
        _waited(self, stream)


_DEFAULT_STREAM = Stream()


class _Current(threading.local):
    stream = _DEFAULT_STREAM
    outer: tuple[Stream, ...] = ()
    graph: "Graph | None" = None


_current = _Current()


class _Recorder(modes.DispatchMode):
    """Records operators for a graph. In-place ones wait for a replay; the others also run at once,
    since the script needs their results."""

    def __init__(self, steps: list[Callable[[], object]]) -> None:
        super().__init__()
        self.steps = steps

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        schema = op._schema
        targets, only_reshapes = modes.written_arguments(op, args, kwargs), modes.is_view(op)
        held_back = len(targets) == 1 and not only_reshapes and len(schema.returns) <= 1
        held_back = held_back and all(result.alias_info for result in schema.returns)

        def run() -> Any:
            # The autograd engine's operands may not be marked as CUDA. Custom ops need the mode.
            with unwatched() if op.namespace == "aten" else torch._C._EnableTorchFunction():
                return op(*args, **kwargs)

        result = (targets[0] if schema.returns else None) if held_back else run()

        def replay() -> None:
            with unwatched(), torch.no_grad():
                fresh = tensors_in([run()])
                for kept, new in zip(tensors_in([result]), fresh, strict=True):
                    if storage_of(kept) is not storage_of(new):
                        kept.data.copy_(new)
                for tensor in tensors_in([targets, result]):
                    written.fill(tensor)

        if not only_reshapes and "empty" not in schema.name:
            self.steps.append(replay)
        return result


class Graph:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.steps: list[Callable[[], object]] = []
        self._capture = contextlib.ExitStack()

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        self._capture.enter_context(_Recorder(self.steps))
        _current.graph = self

    def capture_end(self) -> None:
        _current.graph = None
        self._capture.close()

    def replay(self) -> None:
        for step in self.steps:
            step()

    def reset(self) -> None:
        self.steps.clear()

    def pool(self) -> tuple[int, int]:
        return (0, id(self))

    def instantiate(self) -> None: ...

    def register_generator_state(self, generator: object) -> None: ...


def capturing() -> Graph | None:
    """Return the graph that this thread is capturing. A launch goes into it and does not run."""
    return _current.graph


@contextlib.contextmanager
def _capture(cuda_graph: Graph, *args: Any, **kwargs: Any) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()


def install(patches: Patches) -> None:
    shared: dict[str, object] = {
        "current_stream": lambda device=None: _current.stream,
        "set_stream": lambda stream: setattr(_current, "stream", stream),
        "synchronize": lambda device=None: _waited(None, None),
    }
    cuda = shared | {
        "CUDAGraph": Graph,
        "Event": Event,
        "ExternalStream": Stream,
        "Stream": Stream,
        "default_stream": lambda device=None: _DEFAULT_STREAM,
        "graph": _capture,
        "graph_pool_handle": lambda: (0, 1),
        "is_current_stream_capturing": lambda: capturing() is not None,
        "stream": lambda stream: stream or contextlib.nullcontext(),
    }
    patches.replace(torch.accelerator, shared)
    patches.replace(torch.cuda, cuda)
    patches.replace(torch.cuda.graphs, cuda)
