"""All the functions that a device compile of one launch has to read."""

import functools
import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any

from tilewright.engine.frontend.source import SourceFunction, is_users, syntax_of
from tilewright.finding import Frame

Callers = tuple[Frame, ...]
_CONSTRUCTORS = ("__init__", "__post_init__")


class CallGraph:
    """The functions reachable from a kernel, and from the functions and objects it is passed.

    Types are not known before a kernel runs. So a method counts as called if its class is reached
    and some reached code uses an attribute of its name. `unreadable` lists those with no source.
    """

    def __init__(self, kernel: Any, arguments: Iterable[Any]) -> None:
        self.functions: list[SourceFunction] = []
        self.unreadable: list[FunctionType] = []
        self._seen: dict[int, object] = {}
        self._classes: dict[type, Callers] = {}
        self._attributes: set[str] = set()
        self._queue: deque[tuple[Any, Callers]] = deque((x, ()) for x in (kernel, *arguments))
        while self._queue:
            self._visit(*self._queue.popleft())
            if not self._queue:
                self._queue.extend(self._methods())

    def _visit(self, value: Any, callers: Callers) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, type):
            self._classes.update({base: callers for base in value.__mro__ if is_users(base)})
        elif isinstance(value, FunctionType) and not hasattr(value, "__wrapped__"):
            self._read(value, callers)
        else:
            self._queue.extend((part, callers) for part in _parts(value))

    def _read(self, python: FunctionType, callers: Callers) -> None:
        if not is_users(python):
            return
        if (syntax := syntax_of(python.__code__)) is None:
            self.unreadable.append(python)
            return
        self.functions.append(function := SourceFunction(python, syntax, callers))
        self._attributes |= syntax.attributes
        self._queue.extend((default, callers) for default in python.__defaults__ or ())
        for use in syntax.uses:
            found, frames = function.values(use), function.frames(use.node)
            self._queue.extend((value, frames) for value in found)
            if use.call and isinstance(found[-1], type):
                members = (getattr(found[-1], name, None) for name in _CONSTRUCTORS)
                self._queue.extend((each, frames) for each in members if _has_source(each))

    def _methods(self) -> Iterator[tuple[Any, Callers]]:
        for kind, callers in self._classes.items():
            for name, member in vars(kind).items():
                if name in self._attributes and id(member) not in self._seen:
                    yield member, callers


def _has_source(method: object) -> bool:
    """The methods that `dataclass` generates have none; a device compile generates its own."""
    return isinstance(method, FunctionType) and not method.__code__.co_filename.startswith("<")


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        return [wrapped]
    return [type(value), getattr(value, "__dict__", None)] if is_users(type(value)) else []
