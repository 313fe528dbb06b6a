"""Rebuilds a serialized kernel with this interpreter and its Triton."""

import ast
import collections
import contextlib
import dataclasses
import enum
import importlib
import io
import linecache
import pickle
import types
from collections.abc import Iterator
from typing import Any, NoReturn

import triton.language as tl

from tilewright.targets import serialized
from tilewright.targets.serialized import (
    ClassItem,
    FunctionItem,
    Item,
    ModuleItem,
    SerializedKernel,
)


class NotSerialized(Exception):
    """The kernel needs a value that could not be serialized. The message names it."""


@contextlib.contextmanager
def deserialized(data: SerializedKernel) -> Iterator[tuple[Any, list[Any], dict[str, Any]]]:
    """Yield the kernel and its arguments. Raise NotSerialized if the block uses a placeholder."""
    with contextlib.ExitStack() as patches:
        deserializer = _Deserializer(pickle.loads(data.items), patches)
        try:
            kernel, args, kwargs = deserializer.loads(data.call)
            deserializer.finish()
        except Exception as error:
            raise NotSerialized(
                deserializer.missed[0] if deserializer.missed else repr(error)
            ) from error
        try:
            yield kernel, args, kwargs
        finally:
            if deserializer.missed:
                raise NotSerialized(deserializer.missed[0])


def _absent(description: str, missed: list[str]) -> Any:
    """Return a placeholder that can be passed around, but raises and is recorded on any use."""

    def use(*_: object, **__: object) -> NoReturn:
        missed.append(description)
        raise NotSerialized(description)

    def attribute(_: object, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        use()

    uses = "bool call contains eq float format getitem index int iter len lt gt le ge str"
    methods = {f"__{name}__": use for name in uses.split()}
    return type("Absent", (), {**methods, "__getattr__": attribute, "__hash__": lambda _: 0})()


class _Deserializer:
    def __init__(self, items: list[Item | None], patches: contextlib.ExitStack) -> None:
        self.missed: list[str] = []
        self._items = items
        self._patches = patches
        self._made: dict[int, Any] = {}
        # Scopes are filled last, because functions and classes refer to each other in cycles.
        self._unfilled: list[tuple[dict[str, Any], dict[str, bytes]]] = []

    def loads(self, data: bytes) -> Any:
        make = self._make

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, reference: Any) -> Any:
                return make(*reference)

            def find_class(self, module: str, name: str) -> Any:
                if not serialized.is_shared(module) and module != serialized.__name__:
                    raise NotSerialized(f"{module}.{name}")
                return super().find_class(module, name)

        return Unpickler(io.BytesIO(data)).load()

    def finish(self) -> None:
        for index, item in enumerate(self._items):
            if isinstance(item, ModuleItem):
                self._make("item", index)
        while self._unfilled:
            scope, values = self._unfilled.pop()
            for name, data in values.items():
                try:
                    scope[name] = self.loads(data)
                except Exception:
                    scope[name] = _absent(f"`{name}`", self.missed)

    def _make(self, how: str, what: Any, *rest: Any) -> Any:
        if how == "call":
            return what(*rest)
        if how == "absent":
            return _absent(what, self.missed)
        if how == "shared":
            return getattr(importlib.import_module(what), *rest)
        if what not in self._made:
            match item := self._items[what]:
                case FunctionItem():
                    self._made[what] = self._function(item)
                case ClassItem():
                    self._made[what] = self._class(item)
                case ModuleItem():
                    self._made[what] = self._module(item)
                case None:
                    self._made[what] = _absent("a definition with no source", self.missed)
        return self._made[what]

    def _function(self, item: FunctionItem) -> Any:
        scope: dict[str, Any] = {"__name__": item.module}
        self._unfilled.append((scope, item.scope))
        function = types.FunctionType(_code(item), scope)
        function.__qualname__ = item.qualified_name
        function.__annotations__ = item.annotations
        function.__defaults__, function.__kwdefaults__ = self.loads(item.defaults)
        vars(function).update(self.loads(item.attributes))
        if (wrapper := self.loads(item.wrapper)) is None:
            return function
        # Triton reads the source through linecache, and the file may have changed or be gone.
        lines = ["\n"] * (item.line - 1) + item.source.splitlines(keepends=True)
        linecache.cache[item.file] = (0, None, lines, item.file)
        jitted = wrapper(function, **item.wrapper_options)
        jitted._unsafe_update_src(item.source)
        jitted.def_file_col_number = item.indent + 1
        # Hashing would walk every value in scope, absent ones too, for a cache that is not used.
        jitted.hash = f"{item.file}:{item.line}:{id(jitted)}"
        return jitted

    def _class(self, item: ClassItem) -> Any:
        bases, fields = self.loads(item.bases), self.loads(item.fields)
        members = {"__module__": item.module, **self.loads(item.members)}
        if item.style == "aggregate":
            return tl.core._aggregate(type(item.name, (), {**members, "__annotations__": fields}))
        if item.style == "dataclass":
            return dataclasses.make_dataclass(
                item.name, fields, bases=bases, namespace=members, unsafe_hash=True
            )
        if item.style == "enum":
            mixed_in = next((base for base in bases if not issubclass(base, enum.Enum)), None)
            made = bases[-1](item.name, fields, type=mixed_in)
        elif item.style == "namedtuple":
            make_class: Any = collections.namedtuple
            made = make_class(item.name, fields[0], defaults=fields[1])
        else:
            return type(item.name, bases, members)
        for name, member in members.items():
            setattr(made, name, member)
        return made

    def _module(self, item: ModuleItem) -> Any:
        if not serialized.is_shared(item.name):
            module = types.ModuleType(item.name)
            vars(module)["__getattr__"] = lambda name: self._miss(item.name, name)
        else:
            try:
                module = importlib.import_module(item.name)
            except ImportError:
                return _absent(f"the module `{item.name}`", self.missed)
            scope = vars(module)
            self._patches.callback(
                scope.update, {n: scope[n] for n in item.attributes if n in scope}
            )
            for name in item.attributes:
                self._patches.callback(scope.pop, name, None)
        self._unfilled.append((vars(module), item.attributes))
        return module

    def _miss(self, module: str, name: str) -> NoReturn:
        if not name.startswith("__"):
            self.missed.append(f"`{module}.{name}`")
        raise AttributeError(name)


def _code(item: FunctionItem) -> types.CodeType:
    """Compile a `def` without running it, since that would evaluate defaults and annotations."""
    tree = ast.increment_lineno(ast.parse(item.source), item.line - 1)
    constants = compile(tree, item.file, "exec", dont_inherit=True).co_consts
    return [each for each in constants if isinstance(each, types.CodeType)][-1]
