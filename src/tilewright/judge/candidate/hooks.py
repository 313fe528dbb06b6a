"""What a judge needs of the emulated GPU: unjoined streams, each autotuning config, no data."""

from collections.abc import Callable
from typing import Any

import torch

from tilewright.compat.jit import Autotuner
from tilewright.compat.modes import DispatchMode
from tilewright.compat.tensors import tensors_in, unwatched
from tilewright.host import Session
from tilewright.judge.modes import map_tensors
from tilewright.support import frames
from tilewright.support.patches import Patches

_SMALL_ELEMENTS = 2**16

frames.mark_as_wrapper(__name__)


class Streams:
    """Knows the streams with work that the default stream has not been made to wait for."""

    def __init__(self, patches: Patches, session: Session) -> None:
        self._home = torch.cuda.default_stream()
        self._awaits: dict[object, set[int]] = {}
        """The launches that each stream and event comes after."""
        self._launches = 0
        patches.enter_context(session.hooks.event_recorded.calling(self._record))
        patches.enter_context(session.hooks.waited.calling(self._wait))

    def launched(self) -> None:
        self._launches += 1
        self._awaits.setdefault(torch.cuda.current_stream(), set()).add(self._launches)

    def left_running(self) -> bool:
        awaits, self._awaits = self._awaits, {}
        return any(each - awaits.get(self._home, set()) for each in awaits.values())

    def _wait(self, stream: object, other: object) -> None:
        if other is None:
            self._awaits.clear()
        self._awaits.setdefault(stream or self._home, set()).update(self._awaits.get(other, ()))

    def _record(self, event: object, stream: object) -> None:
        self._awaits[event] = set(self._awaits.get(stream, ()))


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


class Hollow(DispatchMode):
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
