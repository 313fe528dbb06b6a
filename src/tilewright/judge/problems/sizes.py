"""Finds the integer literals that set a KernelBench file's sizes, and runs it with others."""

import ast
import operator
import symtable
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

Sizes = tuple[int, ...]

_MAKERS = ("get_inputs", "get_init_inputs")
_FOLDS: dict[type, Callable[[int, int], int]] = {
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_TABLE = "__tilewright_sizes__"


class ResizableFile(ast.NodeTransformer):
    """A KernelBench file, rewritten to read its sizes from a table.

    A size is any integer above 1 in a top-level assignment, or in a function that makes inputs.
    `names` and `original` list them.
    """

    def __init__(self, text: str, file: str) -> None:
        self.names: list[str] = []
        self.original: Sizes = ()
        tree = ast.parse(text, file)
        for self._statement in _statements(tree):
            self._count = 0
            self.generic_visit(self._statement)
        self._code = compile(ast.fix_missing_locations(tree), file, "exec")

    def run(self, sizes: Sizes) -> dict[str, Any]:
        scope = {"__name__": "problem", "__file__": self._code.co_filename, _TABLE: sizes}
        with _DefaultDevice():
            exec(self._code, scope)
        return scope

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Subscript):  # An index is not a size.
            return node
        if (value := _integer(node)) is None or value < 2:
            return self.generic_visit(node)
        self._count += 1
        name = _label(self._statement)
        self.names.append(name if self._count == 1 else f"{name} #{self._count}")
        entry = ast.parse(f"{_TABLE}[{len(self.original)}]", mode="eval").body
        self.original += (value,)
        for part in ast.walk(entry):
            ast.copy_location(part, node)
        return entry


def numbers_in(text: str) -> set[float]:
    """The numbers that a candidate's source uses, with products worked out, and their reciprocals.

    Many candidates end with a copy of the problem's sizes and inputs, which they never use.
    """
    try:
        tree, table = ast.parse(text), symtable.symtable(text, "", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return set()
    scopes = [each for each in table.get_children() if each.get_name() not in _MAKERS]
    for scope in scopes:
        scopes += scope.get_children()
    used = {it.get_name() for scope in scopes for it in scope.get_symbols() if it.is_global()}
    nodes: list[ast.AST] = []
    for statement in reversed(tree.body):
        names = {it.id for it in ast.walk(statement) if isinstance(it, ast.Name)}
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            if used.isdisjoint(names):
                continue
            used |= names
        if getattr(statement, "name", "") not in _MAKERS:
            nodes += ast.walk(statement)
    floats = {it.value for it in nodes if isinstance(it, ast.Constant) and type(it.value) is float}
    inverted = {float(round(1 / it)) for it in floats if 2**-62 < it < 1}
    return {*filter(None, map(_integer, nodes)), *floats, *inverted}


def inputs_of(scope: dict[str, Any]) -> list[Any]:
    with _DefaultDevice():
        return list(scope["get_inputs"]())


class _DefaultDevice(TorchFunctionMode):
    """A function mode that ignores requests for the GPU: the judge chooses the device."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = [args[0].device if _is_gpu(each) else each for each in args]
        kept = {name: value for name, value in (kwargs or {}).items() if not _is_gpu(value)}
        is_noop = func is torch.Tensor.to and not (args[1:] or kept)
        return args[0] if is_noop else func(*args, **kept)


def _is_gpu(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _statements(tree: ast.Module) -> Iterator[ast.stmt]:
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            yield statement
        elif isinstance(statement, ast.FunctionDef) and statement.name in _MAKERS:
            yield from statement.body


def _label(statement: ast.stmt) -> str:
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0])
    if isinstance(statement, ast.AnnAssign):
        return ast.unparse(statement.target)
    return f"line {statement.lineno}"


def _integer(node: ast.AST) -> int | None:
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int else None
    if isinstance(node, ast.BinOp) and (fold := _FOLDS.get(type(node.op))):
        left, right = _integer(node.left), _integer(node.right)
        if left is not None and right is not None and (fold is operator.mul or right < 64):
            return min(fold(left, right), 2**64)
    return None
