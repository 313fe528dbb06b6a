"""Load the modules whose pointwise functions replace the library's."""

import functools
import importlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tilewright.errors import UsageError
from tilewright.ops.backends import Backend
from tilewright.ops.decorator import Pointwise
from tilewright.ops.formula import Formula

_VARIABLE = "TILEWRIGHT_OVERRIDES"


def find(backend: Backend) -> Mapping[str, Formula]:
    """Return the overrides by name. Those in `TILEWRIGHT_OVERRIDES` replace the back end's."""
    return _load(backend, os.environ.get(_VARIABLE, ""))


@functools.cache
def _load(backend: Backend, places: str) -> dict[str, Formula]:
    modules: list[str | Path] = [backend.overrides] if backend.overrides else []
    scopes = [_globals_of(module) for module in [*modules, *_files(places)]]
    return {
        name: value.formula
        for scope in scopes
        if str(scope.get("BACKEND", backend.name)).lower() == backend.name.lower()
        for name, value in scope.items()
        if isinstance(value, Pointwise) and not name.startswith("_")
    }


def _files(places: str) -> Iterator[Path]:
    for place in map(Path, filter(None, places.split(os.pathsep))):
        if not place.exists():
            raise UsageError(f"{_VARIABLE} names {place}, which does not exist")
        yield from sorted(place.absolute().glob("*.py")) if place.is_dir() else [place.absolute()]


def _globals_of(module: str | Path) -> Mapping[str, Any]:
    """Import a module by its name, or run a file."""
    try:
        if isinstance(module, str):
            return vars(importlib.import_module(module))
        scope = {"__name__": module.stem, "__file__": str(module)}
        exec(compile(module.read_bytes(), module, "exec"), scope)
    except Exception as error:
        raise UsageError(f"the overrides in {module} cannot be loaded: {error!r}") from None
    return scope
