"""Names that a device compile cannot resolve: it sees a function's module, not its closure."""

import ast
from collections.abc import Iterator

from tilewright.engine.frontend.call_graph import CallGraph
from tilewright.engine.frontend.source import SourceFunction
from tilewright.finding import Finding, Related
from tilewright.support.scopes import UNBOUND, Reference, bound_names, enclosed
from tilewright.support.syntax import tree


def unresolved(graph: CallGraph) -> Iterator[Finding]:
    """Functions nested in the same function get one finding, since one change repairs them all."""
    reported = set()
    for function in graph.functions:
        captured = [use for use in function.syntax.uses if _is_captured(function, use.path[0])]
        outer = function.python.__qualname__.rpartition(".<locals>")[0]
        if captured and (function.python.__module__, outer) not in reported:
            reported.add((function.python.__module__, outer))
            yield _closure_error(function, captured, outer.rpartition(".")[2])
        yield from _undefined(function)


def _is_captured(function: SourceFunction, name: str) -> bool:
    if name not in function.python.__code__.co_freevars:
        return False
    found = function.in_module(name)
    return found is UNBOUND or found is not enclosed(function.python, name)


def _closure_error(function: SourceFunction, captured: list[Reference], outer: str) -> Finding:
    first, own = captured[0], function.python.__name__
    name = first.path[0]
    if function.in_module(name) is UNBOUND:
        message = f"failed to resolve name '{first}'"
    else:
        message = f"on the device, '{first}' is not the `{name}` of `{outer}`, but the module's"
    why = f"`{own}` is defined inside `{outer}`, and a device compile does not see its closure"
    return function.error(
        first.node,
        message,
        related=tuple(
            Related(function.frames(node)[0], f"`{name}` is local to `{outer}`")
            for node in _binding(function, name)
        ),
        notes=(why, *_other_names(captured)),
        help=f"bind `{name}` at module level, or pass it as an argument",
    )


def _binding(function: SourceFunction, name: str) -> list[ast.AST]:
    """Return the place that binds a name in the nearest enclosing function that does."""
    line = function.syntax.node.lineno
    found: list[ast.AST] = []
    for outer in ast.walk(tree(function.python.__code__.co_filename)):
        if isinstance(outer, ast.FunctionDef) and outer.lineno < line <= (outer.end_lineno or 0):
            found = [node for node in ast.walk(outer) if _binds(node, name)][:1] or found
    return found


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.alias):
        return name == (node.asname or node.name.partition(".")[0])
    is_definition = isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name
    return is_definition or name in bound_names([node])


def _undefined(function: SourceFunction) -> Iterator[Finding]:
    """Only warn, as a compile skips untaken branches. In a taken one the simulator raises."""
    missing = [
        use
        for use in function.syntax.uses
        if use.path[0] not in function.python.__code__.co_freevars
        and function.in_module(use.path[0]) is UNBOUND
    ]
    for first in missing[:1]:
        yield function.error(
            first.node,
            f"failed to resolve name '{first}'",
            notes=_other_names(missing),
            help=f"define or import `{first.path[0]}` at module level",
            severity="warning",
        )


def _other_names(uses: list[Reference]) -> tuple[str, ...]:
    _, *others = dict.fromkeys(f"`{use.path[0]}`" for use in uses)
    return (f"the same goes for {', '.join(others)}",) if others else ()
