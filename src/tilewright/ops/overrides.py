"""Load the modules whose pointwise functions replace the library's."""

import functools
import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tilewright.errors import UsageError
from tilewright.ops.backends import Backend
from tilewright.ops.decorator import Pointwise
from tilewright.ops.formula import Formula

_VARIABLE = "TILEWRIGHT_OVERRIDES"


def find(backend: Backend) -> Mapping[str, Formula]:
    """Return the overrides by name: those of the environment, and the back end's beneath them."""
    return _load(backend, os.environ.get(_VARIABLE, ""))


@functools.cache
def _load(backend: Backend, places: str) -> dict[str, Formula]:
    scopes = []
    if backend.overrides:
        scopes.append(_run(backend.overrides, lambda name: vars(importlib.import_module(name))))
    scopes += [_run(str(file), _run_file) for file in _files(places)]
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


def _run_file(file: str) -> Mapping[str, Any]:
    scope = {"__name__": Path(file).stem, "__file__": file}
    exec(compile(Path(file).read_bytes(), file, "exec"), scope)
    return scope


def _run(place: str, run: Callable[[str], Mapping[str, Any]]) -> Mapping[str, Any]:
    try:
        return run(place)
    except Exception as error:
        raise UsageError(f"the overrides in {place} cannot be loaded: {error!r}") from None
