"""A function as a device compile sees it: its syntax tree, and the non-local names it uses."""

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tilewright.engine.simulator.errors import compile_error
from tilewright.engine.simulator.stacks import is_users_module
from tilewright.finding import Finding, Frame
from tilewright.support.scopes import UNBOUND, Reference, enclosed, references
from tilewright.support.syntax import definitions, tree


@dataclass(frozen=True, slots=True)
class FunctionSyntax:
    """A parsed function. `body` has each node that is evaluated: no annotations or decorators."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    body: tuple[ast.AST, ...]
    uses: tuple[Reference, ...]
    attributes: frozenset[str]


@dataclass(frozen=True, slots=True)
class SourceFunction:
    """A function with its source. `callers` leads from its first use out to the kernel."""

    python: FunctionType
    syntax: FunctionSyntax
    callers: tuple[Frame, ...]

    def frames(self, node: Any) -> tuple[Frame, ...]:
        place = Frame(self.python.__code__.co_filename, node.lineno, node.col_offset + 1)
        return (place, *self.callers)

    def error(self, node: Any, message: str, **fields: Any) -> Finding:
        return compile_error(message, frames=self.frames(node), **fields)

    def in_module(self, name: str) -> object:
        """Look a name up as a device compile does: no closure."""
        return self.python.__globals__.get(name, vars(builtins).get(name, UNBOUND))

    def values(self, use: Reference) -> list[Any]:
        """Resolve each part of a dotted name, for as long as that runs no user code."""
        first, *rest = use.path
        captured = enclosed(self.python, first)
        found = [self.in_module(first) if captured is UNBOUND else captured]
        for name in rest:
            if not isinstance(found[-1], ModuleType | type):
                break
            found.append(getattr(found[-1], name, UNBOUND))
        return found


def is_users(value: object) -> bool:
    """Whether a function or class is one that a device compile would have to read."""
    return is_users_module(str(getattr(value, "__module__", None)))


def syntax_of(code: CodeType) -> FunctionSyntax | None:
    return _syntax(code, tree(code.co_filename))


@lru_cache(maxsize=4096)
def _syntax(code: CodeType, module: ast.Module) -> FunctionSyntax | None:
    node = definitions(module).get((code.co_name, code.co_firstlineno))
    if node is None:
        return None
    statements = node.body if isinstance(node.body, list) else [node.body]
    body = tuple(each for statement in statements for each in _evaluated(statement))
    local = set(_locals(code))
    loads = (use for use in references(body) if isinstance(use.node.ctx, ast.Load))
    uses = [use for use in loads if use.path[0] not in local]
    uses.sort(key=lambda use: (use.node.lineno, use.node.col_offset))
    attributes = frozenset(each.attr for each in body if isinstance(each, ast.Attribute))
    return FunctionSyntax(node, body, tuple(uses), attributes)


def _evaluated(root: ast.AST) -> Iterator[ast.AST]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        skipped = getattr(node, "annotation", None), getattr(node, "returns", None)
        children = [child for child in ast.iter_child_nodes(node) if child not in skipped]
        stack += reversed(children)


def _locals(code: CodeType) -> Iterator[str]:
    yield from code.co_varnames + code.co_cellvars
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _locals(constant)
