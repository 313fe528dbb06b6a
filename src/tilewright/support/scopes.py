"""Finds the global and closure variables that a function's source refers to."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType

UNBOUND = object()


@dataclass(frozen=True, slots=True)
class Reference:
    """A dotted name such as `tl.math.exp`. `node` is its first part, and `call` the call of it."""

    path: tuple[str, ...]
    node: ast.Name
    call: ast.Call | None

    def __str__(self) -> str:
        return ".".join(self.path)


def references(nodes: Iterable[ast.AST]) -> list[Reference]:
    """Return the dotted names among `nodes` (as from `ast.walk`), each at its full length."""
    nodes = list(nodes)
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    outer = {node.value: node for node in nodes if isinstance(node, ast.Attribute)}
    found = []
    for name in nodes:
        if isinstance(name, ast.Name):
            path = [name.id]
            whole: ast.expr = name
            while whole in outer:
                path.append(outer[whole].attr)
                whole = outer[whole]
            found.append(Reference(tuple(path), name, calls.get(whole)))
    return found


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the parameters and the assigned names among `nodes`."""
    bound = set()
    for node in nodes:
        if isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    return bound


@lru_cache(maxsize=1024)
def names_in(source: str) -> tuple[list[tuple[str, ...]], set[str]]:
    """Return a function's distinct dotted names, sorted, and the names that it binds."""
    nodes = list(ast.walk(ast.parse(source)))
    return sorted({each.path for each in references(nodes)}), bound_names(nodes)


def enclosed(function: FunctionType, name: str) -> object:
    """Return the value of a closure variable, or UNBOUND."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    try:
        return cells[name].cell_contents
    except (KeyError, ValueError):
        return UNBOUND


def lookup(function: FunctionType, name: str) -> object:
    """Return the value of a closure variable or a global, or UNBOUND. Builtins are left out."""
    if name in function.__code__.co_freevars:
        return enclosed(function, name)
    return function.__globals__.get(name, UNBOUND)
