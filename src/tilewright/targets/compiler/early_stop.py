"""Sizes a kernel's memory from its TTGIR, at a fraction of the cost of lowering it.

The installed Triton's own `llir` stage picks the passes: it is stopped where it would add the first
costly one, and what it has queued by then is run. That modifies the module, which cannot always be
copied by printing and parsing, so it is done in a forked process.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

# Placing barriers and converting to LLVM come after memory is allocated.
_COSTLY = ("add_membar", "add_to_llvmir")
# Triton's passes use no threads, which a fork would lose. If that changes, this ends the deadlock.
_SECONDS = 20
_ATTRIBUTES = {
    "shared": "ttg.shared",
    "tmem_size": "ttg.tensor_memory_size",
    "num_warps": "ttg.total-num-warps",
}


def allocate(backend: Any, module: Any, lower: Callable[[], object]) -> dict[str, int]:
    """Return what `lower` would put in the metadata, or nothing if it cannot be stopped."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(_SECONDS)
            _stop_early(backend, module, writing)
            lower()
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return dict(json.loads(answer)) if answer else {}


def _stop_early(backend: Any, module: Any, pipe: int) -> None:
    def stop(manager: Any, *_: object) -> NoReturn:
        manager.run(module, "allocate")
        figures = ((key, module.get_int_attr(name)) for key, name in _ATTRIBUTES.items())
        os.write(pipe, json.dumps([each for each in figures if each[1] is not None]).encode())
        os._exit(0)

    source = sys.modules[type(backend).__module__]
    bindings = source.nvidia if backend.target.backend == "cuda" else source.amd
    vars(bindings.passes.ttgpuir).update(dict.fromkeys(_COSTLY, stop))
