"""What a judge needs of the emulated GPU: unjoined streams, each autotuning config, no data."""

from collections.abc import Callable
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner

from tilewright.host.device import streams
from tilewright.host.device.memory import tensors_in, unwatched
from tilewright.host.device.switch import DispatchMode
from tilewright.judge.modes import map_tensors
from tilewright.support.patches import Patches

_SMALL_ELEMENTS = 2**16


class Streams:
    """Knows the streams with work that the default stream has not been made to wait for."""

    def __init__(self, patches: Patches) -> None:
        self._home = torch.cuda.default_stream()
        self._awaits: dict[object, set[int]] = {}
        """The launches that each stream and event comes after."""
        self._launches = 0
        patches.wrap(streams.Event, "record", self._record)
        for owner, name in ((streams.Stream, "wait_stream"), (streams.Stream, "wait_event")):
            patches.wrap(owner, name, lambda _, stream, other: self._wait(stream, other))
        patches.wrap(streams.Event, "wait", lambda _, event, stream=None: self._wait(stream, event))
        for kind in (streams.Stream, streams.Event):
            patches.wrap(kind, "synchronize", lambda _, other: self._wait(self._home, other))
        patches.wrap(streams.Stream, "record_event", self._record_event)
        for module in (torch.cuda, torch.accelerator):
            patches.wrap(module, "synchronize", lambda *args, **kwargs: self._awaits.clear())

    def launched(self) -> None:
        self._launches += 1
        self._awaits.setdefault(torch.cuda.current_stream(), set()).add(self._launches)

    def left_running(self) -> bool:
        awaits, self._awaits = self._awaits, {}
        return any(each - awaits.get(self._home, set()) for each in awaits.values())

    def _wait(self, stream: object, other: object) -> None:
        waiting = self._awaits.setdefault(stream or torch.cuda.current_stream(), set())
        waiting |= self._awaits.get(other, set())

    def _record(self, record: Callable[..., None], event: object, stream: object = None) -> None:
        record(event, stream)
        self._awaits[event] = set(self._awaits.get(stream or torch.cuda.current_stream(), ()))

    def _record_event(self, _: object, stream: object, event: Any = None) -> Any:
        (event := event or streams.Event()).record(stream)
        return event


class Configs:
    """Lets each config of an autotuner win in turn, since on a GPU any of them may."""

    def __init__(self, patches: Patches) -> None:
        self.most = 1
        self._turn = 0
        self._tuners: list[Any] = []
        patches.wrap(Autotuner, "prune_configs", self._rotate)

    def take_turn(self, turn: int) -> None:
        while turn != self._turn and self._tuners:
            self._tuners.pop().cache.clear()
        self._turn = turn

    def _rotate(self, prune: Callable[..., Any], tuner: Any, *args: Any) -> list[Any]:
        configs = list(prune(tuner, *args))
        self._tuners.append(tuner)
        self.most = max(self.most, len(configs))
        first = self._turn if self._turn < len(configs) else 0
        return configs[first:] + configs[:first]


class Hollow(DispatchMode):  # type: ignore[no-untyped-call]
    """Operators on large tensors only allocate their results, so the memory is never touched.

    `was_read` says that the caller has looked at values, which mean nothing.
    """

    was_read = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with unwatched():
            if op.is_view or torch.Tag.inplace_view in op.tags:
                return op(*args, **kwargs)
            try:
                shells, options = map_tensors(torch.Tensor, _shell, (args, kwargs))
                options |= {"device": "meta"} if "device" in options else {}
                shaped = op(*shells, **options)
            except (RuntimeError, NotImplementedError):
                self.was_read = True
                return op(*args, **kwargs)
            tensors = tensors_in((*args, *kwargs.values(), shaped))
            if all(tensor.numel() <= _SMALL_ELEMENTS for tensor in tensors):
                return op(*args, **kwargs)
            if op._schema.is_mutable:
                return kwargs.get("out", args[0])
            return map_tensors(torch.Tensor, lambda it: _shell(it, "cpu"), shaped)


def _shell(tensor: torch.Tensor, device: str = "meta") -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
