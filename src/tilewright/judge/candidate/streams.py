"""Finds kernels that may still be running on another stream when a call returns."""

import torch

from tilewright.host import Session
from tilewright.support.patches import Patches


class StreamTracker:
    """A record of the launches that each stream and event is ordered after."""

    def __init__(self, patches: Patches, session: Session) -> None:
        self._default = torch.cuda.default_stream()
        self._after: dict[object, set[int]] = {}
        self._launches = 0
        patches.enter_context(session.hooks.event_recorded.calling(self._record))
        patches.enter_context(session.hooks.waited.calling(self._wait))

    def launched(self) -> None:
        self._launches += 1
        self._after.setdefault(torch.cuda.current_stream(), set()).add(self._launches)

    def left_running(self) -> bool:
        """Whether the default stream has yet to wait for some launch. This clears the record."""
        after, self._after = self._after, {}
        return any(each - after.get(self._default, set()) for each in after.values())

    def _wait(self, stream: object, other: object) -> None:
        if other is None:
            self._after.clear()
        self._after.setdefault(stream or self._default, set()).update(self._after.get(other, ()))

    def _record(self, event: object, stream: object) -> None:
        self._after[event] = set(self._after.get(stream, ()))
