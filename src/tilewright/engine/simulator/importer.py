"""Makes `import nki` give the simulator, and records which target was set at that time."""

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tilewright.engine.chips import TARGET_VARIABLE, Chip, find_chip
from tilewright.engine.simulator.errors import compile_error
from tilewright.engine.simulator.modules import (
    CONTENTS,
    OLD_PACKAGE,
    MissingName,
    is_nki,
    tile_size,
)
from tilewright.finding import Finding, Frame, Related
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches

_OLD_PARENT = OLD_PACKAGE.partition(".")[0]


class NkiImporter:
    """A finder and loader for `sys.meta_path`. It hides the vendor's package while installed."""

    def __init__(self) -> None:
        self._imported: tuple[str | None, tuple[Frame, ...]] | None = None
        self._chosen_at: tuple[Frame, ...] = ()

    def install(self, patches: Patches, chip: Chip) -> None:
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if is_nki(name)}
        patches.callback(sys.modules.update, hidden)
        patches.callback(self._unload_modules)
        sys.meta_path.insert(0, self)
        patches.callback(sys.meta_path.remove, self)
        tile_size.default = chip
        patches.wrap(os, "putenv", self._record_target)

    def late_target(self) -> Finding | None:
        """Report a target that was set after `import nki`, when the toolchain reads it."""
        now = os.environ.get(TARGET_VARIABLE)
        if self._imported is None or not now:
            return None
        then, imported_at = self._imported
        if then and find_chip(then) == find_chip(now):
            return None
        return compile_error(
            f"the target {now} is chosen after `nki` was imported, which is too late",
            frames=self._chosen_at[:1],
            related=tuple(Related(frame, "the target is read here") for frame in imported_at[:1]),
            help=f"set {TARGET_VARIABLE} before the first import of `nki`",
        )

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if is_nki(name) or (name == _OLD_PARENT and not PathFinder.find_spec(name)):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "nki":
            self._imported = os.environ.get(TARGET_VARIABLE), user_stack()

    def _record_target(self, putenv: Callable[[Any, Any], None], name: Any, value: Any) -> None:
        putenv(name, value)
        if os.fsdecode(name) == TARGET_VARIABLE:
            outside_os = (frame for frame in user_stack() if frame.file not in _FILES_OF_OS)
            self._chosen_at = tuple(outside_os)

    def _unload_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            if isinstance(module, _Module) or is_nki(name):
                del sys.modules[name]


_FILES_OF_OS = {
    method.__code__.co_filename
    for method in (type(os.environ).__setitem__, type(os.environ).update)
}


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        dotted = f"{self.__name__}.{name}"
        return _module(dotted) if dotted in CONTENTS else MissingName(dotted)


@cache  # A user's module outlives a check, and must hold the same objects in the next.
def _module(name: str) -> ModuleType:
    module = _Module(name)
    vars(module).update(CONTENTS.get(name, {}), __path__=[])
    return module
