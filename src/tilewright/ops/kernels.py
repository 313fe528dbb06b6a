"""Turn generated source into a Triton kernel."""

import contextlib
import functools
import hashlib
import linecache
import os
import tempfile
from pathlib import Path
from typing import Any

from tilewright.ops.source import Recipe
from tilewright.support import cache


@functools.cache
def kernel(recipe: Recipe) -> Any:
    """Run the source from memory. The file is there for people and profilers to read."""
    source = recipe.source()
    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    path = cache.directory("pointwise") / f"{recipe.name}_{digest}.py"
    _publish(path, source)
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))
    scope = {"__name__": path.stem, "formula": recipe.formula.body}
    exec(compile(source, path, "exec"), scope)
    return scope[recipe.name]


def _publish(path: Path, source: str) -> None:
    with contextlib.suppress(OSError):
        if path.exists() and path.read_bytes() == source.encode():
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(source.encode())
        os.replace(partial.name, path)
