"""Wraps a launch that is in no function of tensors: its backward slice becomes the function.

In `n = 1000; x = torch.randn(n); kernel[(cdiv(n, 128),)](x, n)`, the size `n` becomes the
parameter, and the other two lines become the body.
"""

import ast
import contextlib
import types
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tilewright.launch import Launch
from tilewright.support import scopes, syntax

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def slice_launch(
    frame: types.FrameType, launch: Launch
) -> tuple[Callable[..., Any], tuple[()], dict[str, Any], tuple[str, ...]]:
    """Return the function, its arguments, and the names of those that are sizes."""
    file, line = frame.f_code.co_filename, frame.f_lineno
    tree = syntax.tree(file)
    if not tree.body:
        raise LookupError("its source cannot be read")
    scope, call = _find(tree, line, tree)
    values = frame.f_globals | dict(frame.f_locals)
    sizes = {size for tensor in launch.tensors for size in tensor.shape}
    sliced = _Slice(scope, values, sizes)
    for name in _read(call):
        sliced.add(name)

    name = f"launch_on_line_{line}"
    module = ast.parse(f"def {name}({', '.join(sliced.parameters)}): pass")
    body = sorted(sliced.statements, key=lambda each: (each.lineno, each.col_offset))
    module.body[0].body = [*body, ast.copy_location(ast.Expr(call), call)]  # type: ignore[attr-defined]
    exec(compile(module, file, "exec"), values)
    arguments = {name: values[name] for name in sliced.parameters}
    return values[name], (), arguments, tuple(n for n in arguments if type(arguments[n]) is int)


class _Slice:
    def __init__(self, scope: ast.AST, values: dict[str, Any], sizes: set[int]) -> None:
        self.parameters: list[str] = []
        self.statements: list[ast.Assign] = []
        self._values, self._sizes = values, sizes
        self._varies: dict[str, bool] = {}
        nodes = list(_own_nodes(scope))
        names = (node for node in nodes if isinstance(node, ast.Name))
        stores = Counter(node.id for node in names if isinstance(node.ctx, ast.Store))
        stores.update(node.arg for node in nodes if isinstance(node, ast.arg))
        self._assignments = {
            name: statement
            for node in nodes
            if isinstance(node, ast.Assign)
            for statement in _unpacked(node)
            for name in scopes.bound_names(ast.walk(statement.targets[0]))
            if stores[name] == 1
        }

    def add(self, name: str) -> bool:
        """Add a name to the slice, and return whether it varies. If not, it keeps its value."""
        if name not in self._varies:
            self._varies[name] = False
            value, statement = self._values.get(name), self._assignments.get(name)
            if statement and [read for read in _read(statement.value) if self.add(read)]:
                self._varies[name] = True
                self.statements += [statement] * (statement not in self.statements)
            elif isinstance(value, torch.Tensor) or (type(value) is int and value in self._sizes):
                self._varies[name] = True
                self.parameters.append(name)
        return self._varies[name]


def _find(node: ast.AST, line: int, scope: ast.AST) -> tuple[ast.AST, ast.Call]:
    """Return the `kernel[grid](...)` on a line, and the function or module that it is in."""
    for child in ast.iter_child_nodes(node):
        if not getattr(child, "lineno", 0) <= line <= getattr(child, "end_lineno", line):
            continue
        if isinstance(child, ast.Call) and isinstance(child.func, ast.Subscript):
            return scope, child
        with contextlib.suppress(LookupError):
            return _find(child, line, child if isinstance(child, _SCOPES) else scope)
    raise LookupError("it is not launched as `kernel[grid](...)`")


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, _SCOPES + _COMPREHENSIONS):
            yield from _own_nodes(child)


def _unpacked(statement: ast.Assign) -> list[ast.Assign]:
    """Turn `a, b = 1, 2` into two assignments."""
    match statement.targets, statement.value:
        case [ast.Tuple(targets)], ast.Tuple(values) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            return [ast.copy_location(ast.Assign([to], value), to) for to, value in pairs]
        case [_], _:
            return [statement]
    return []


def _read(expression: ast.AST) -> list[str]:
    nodes = list(ast.walk(expression))
    own = scopes.bound_names(nodes)
    return [node.id for node in nodes if isinstance(node, ast.Name) and node.id not in own]
