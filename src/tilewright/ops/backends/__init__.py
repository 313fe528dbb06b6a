"""Find the back end: the one that `TILEWRIGHT_BACKEND` names, or else the one that is present."""

import functools
import os
from importlib import metadata

from tilewright.errors import UsageError
from tilewright.ops import relaunch
from tilewright.ops.backends.backend import Backend
from tilewright.ops.backends.vendors import AMD, BUILT_IN, NVIDIA

__all__ = ["Backend", "current", "named"]

_GROUP = "tilewright.backends"


def current() -> Backend:
    if name := os.environ.get("TILEWRIGHT_BACKEND"):
        return named(name)
    if vendor := relaunch.emulated_vendor():
        return AMD if vendor == "hip" else NVIDIA
    return _detected()


@functools.cache
def named(name: str) -> Backend:
    plugins = metadata.entry_points(group=_GROUP)
    for plugin in plugins:
        if plugin.name.lower() == name.lower():
            return _load(plugin)
    for backend in BUILT_IN:
        if backend.name == name.lower():
            return backend
    known = ", ".join(sorted({*plugins.names, *(backend.name for backend in BUILT_IN)}))
    raise UsageError(f"there is no back end named {name!r}: choose from {known}")


@functools.cache
def _detected() -> Backend:
    """With no GPU at all this is NVIDIA's, which a check emulates unless told otherwise."""
    plugins = map(_load, metadata.entry_points(group=_GROUP))
    return next((backend for backend in (*plugins, *BUILT_IN) if backend.detect()), NVIDIA)


def _load(plugin: metadata.EntryPoint) -> Backend:
    try:
        backend = plugin.load()
    except Exception as error:
        raise UsageError(f"the back end {plugin.name} ({plugin.value}) fails: {error!r}") from None
    if not isinstance(backend, Backend):
        raise UsageError(
            f"the back end {plugin.name} ({plugin.value}) is no tilewright.ops.Backend"
        )
    return backend
