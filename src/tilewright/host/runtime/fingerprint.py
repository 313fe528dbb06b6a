"""A key for everything that decides a kernel's TTIR.

Triton's own key leaves out file names, a module's attributes and most globals, and hashes its
whole installation first. Here, a kernel that refers to anything we cannot describe has no key.
"""

import enum
import functools
import hashlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import triton
from triton import knobs
from triton import language as tl
from triton.runtime.jit import JITFunction

from tilewright.support import scopes

_FRONT_END_FILES = (
    "__init__.py",
    "_C/libtriton*",
    "backends/*/compiler.py",
    "compiler/*.py",
    "language/**/*.py",
    "runtime/jit.py",
    "tools/*.py",
)
_PLAIN = (bool, int, float, str, bytes, type(None))


class _Opaque(Exception):
    """A value may behave differently in another process, though it looks the same."""


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def of_source(source: Any, target: Any) -> str | None:
    describer = _Describer()
    try:
        function = describer.value(source.fn)
        constants = [(path, describer.value(value)) for path, value in source.constants.items()]
    except _Opaque:
        return None
    settings = sorted(item for item in os.environ.items() if item[0].startswith("TRITON_"))
    language = knobs.language.fp32_default, knobs.compilation.allow_non_constexpr_globals
    launch = source.signature, source.attrs, constants, target, settings, language
    return digest(_installation(), function, repr(launch))


@functools.cache
def _installation() -> str:
    home = Path(triton.__file__).parent
    files = [file for pattern in _FRONT_END_FILES for file in sorted(home.glob(pattern))]
    files.append(Path(__file__).with_name("frontend.py"))
    stamps = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    return digest(triton.__version__, repr(stamps))


class _Describer:
    """Turns values into text that is the same in every process, or raises _Opaque."""

    def __init__(self) -> None:
        self._seen: dict[int, int] = {}

    def value(self, value: Any) -> str:
        if type(value) in _PLAIN or isinstance(value, (tl.dtype, tl.PropagateNan)):
            return repr(value)
        if isinstance(value, tl.constexpr):
            return f"constexpr({self.value(value.value)})"
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name}={self.value(value.value)}"
        if isinstance(value, (tuple, list, tl.tuple)):
            items = ", ".join(map(self.value, value))
            return f"{type(value).__name__}{getattr(value, '_fields', '')}({items})"
        if callable(value) and hasattr(value, "__qualname__"):
            module = getattr(value, "__module__", None) or ""
            if module.startswith("triton.language") or module in ("builtins", "math", "triton"):
                return f"{module}.{value.__qualname__}"
        if isinstance(value, JITFunction) and value._repr is None:
            return self._function(value)
        raise _Opaque

    def _function(self, function: Any) -> str:
        if id(function) in self._seen:
            return f"function {self._seen[id(function)]}"
        self._seen[id(function)] = len(self._seen)
        code = function.fn.__code__
        parts = [function.src, *function.raw_src, function._fn_name, code.co_filename]
        parts.append(repr((function.starting_line_number, function.noinline)))
        parts += [self.value(param.default) for param in function.params if param.has_default]
        paths, _ = scopes.names_in(function.src)
        for root, *attributes in paths:
            value = scopes.lookup(function.fn, root)
            if value is scopes.UNBOUND or root in function.arg_names:
                continue
            while isinstance(value, ModuleType) and attributes:
                value = getattr(value, attributes.pop(0), None)
            try:
                parts.append(f"{root}={self.value(value)}")
            except _Opaque:
                if root not in code.co_varnames:  # else a local hides it
                    raise
        return digest(*parts)
