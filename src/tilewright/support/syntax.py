"""The text and the syntax tree of a source file, as Python reads it."""

import ast
import linecache
import warnings
from functools import lru_cache
from typing import Any


def read(file: str) -> str:
    """Return a file's current text, whatever its encoding and line ends, or "" if it is gone."""
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


@lru_cache(maxsize=256)
def parse(text: str) -> ast.Module:
    """Return a shared tree, which must not be changed. It is empty if `text` is not Python."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def tree(file: str) -> ast.Module:
    return parse(read(file))


def first_line(node: Any) -> int:
    """Return the line on which a node starts, counting its decorators."""
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


@lru_cache(maxsize=256)
def definitions(module: ast.Module) -> dict[tuple[str, int], Any]:
    """Return a module's functions, lambdas and classes, by name and first line."""
    return {
        (getattr(node, "name", "<lambda>"), first_line(node)): node
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef)
    }
