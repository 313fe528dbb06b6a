"""Asks a worker for the ThreadMap of a kernel, and remembers it on disk."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from tilewright.support import cache
from tilewright.support.workers import Pool
from tilewright.targets.builder import answer_key, time_limit
from tilewright.targets.gpus import Target
from tilewright.targets.threads import ThreadMap
from tilewright.targets.toolchain import Toolchain

_SERVICE = "tilewright.targets.compiler.thread_service"
_OF_THE_TARGET = {"arch", "warp_size"}


class ThreadMaps:
    """This process's Triton does the compiling, since the TTIR is in its dialect."""

    def __init__(self) -> None:
        self._pool = Pool()

    @cached_property
    def _toolchain(self) -> Toolchain:
        return Toolchain.find()

    def start(
        self, ttir: str, options: Mapping[str, Any], target: Target
    ) -> Callable[[], ThreadMap | str]:
        """Return a function that waits for the map, or for the reason why there is none."""
        names = sorted(options.keys() - _OF_THE_TARGET)
        plain = {name: options[name] for name in names if isinstance(options[name], int | str)}
        request = {"ttir": ttir, "options": plain}
        path = cache.directory("threads") / answer_key(self._toolchain, target, request)
        if stored := cache.read(path):
            return lambda: ThreadMap.from_json(json.loads(stored))
        service = replace(self._toolchain.service(target), module=_SERVICE)
        asked = self._pool.submit(service, request, seconds=time_limit())

        def wait() -> ThreadMap | str:
            reply = asked.result()
            if reply.status != "answered":
                return str(reply.value)
            cache.write(path, json.dumps(reply.value).encode())
            return ThreadMap.from_json(reply.value)

        return wait

    def close(self) -> None:
        self._pool.close()
