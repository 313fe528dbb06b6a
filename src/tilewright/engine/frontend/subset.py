"""The Python that a device compile does not accept.

The subset moves between releases, so each entry names the release that it was read from.
"""

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tilewright.engine.chips import NKI_RELEASE
from tilewright.engine.frontend.source import SourceFunction, is_users
from tilewright.engine.simulator.errors import compile_error
from tilewright.engine.simulator.language import NKIObject
from tilewright.finding import Finding

_FRONT_END = "the front end of KLR, as of March 2026"
_MIGRATION = "the migration guide of NKI 0.3.0"
_GUIDE = f"the language guide of {NKI_RELEASE}"
_LOOPS_WITH_BODIES = ("fori_loop", "while_loop")


@dataclass(frozen=True, slots=True)
class _Ban:
    """A rejected construct: a node of one of the types `nodes`, for which `when` is true."""

    nodes: Any
    what: str
    help: str
    source: str = _FRONT_END
    when: Callable[[Any], object] = lambda node: True


def _compares_identity(node: ast.Compare) -> bool:
    """The guide forbids every `is`, but AWS's own kernels for that release use `is None`."""
    operands = [node.left, *node.comparators]
    return any(
        isinstance(op, ast.Is | ast.IsNot)
        and not any(isinstance(x, ast.Constant) and x.value is None for x in operands[at : at + 2])
        for at, op in enumerate(node.ops)
    )


def _has_other_keys(node: ast.Dict) -> bool:
    return any(
        isinstance(key, ast.Constant) and not isinstance(key.value, str) for key in node.keys
    )


_TO_MODULE = "move it to module level"
_SPELL_OUT = "name each value"
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BANS = (
    _Ban(ast.FunctionDef, "an inner function", _TO_MODULE),
    _Ban(ast.ClassDef, "an inner class", _TO_MODULE),
    _Ban((ast.Import, ast.ImportFrom), "`import`", _TO_MODULE),
    _Ban(ast.Lambda, "a lambda", "define a function at module level"),
    _Ban((ast.Try, getattr(ast, "TryStar", ())), "`try`", "test for the case with `if`"),
    _Ban(ast.Raise, "`raise`", "use `assert`"),
    _Ban(ast.Match, "`match`", "use `if` and `elif`"),
    _Ban(ast.Delete, "`del`", "remove it: a tile is freed after its last use"),
    _Ban((ast.Global, ast.Nonlocal), "`global` or `nonlocal`", "pass and return the value"),
    _Ban((ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith, ast.Await), "`async`", "remove it"),
    _Ban(_COMPREHENSIONS, "a comprehension", "fill a list in a `for` loop"),
    _Ban((ast.Yield, ast.YieldFrom), "`yield`", "return a list"),
    _Ban(ast.NamedExpr, "`:=`", "assign in a statement of its own"),
    _Ban(ast.Set, "a set", "use a tuple"),
    _Ban(ast.Starred, "expansion with `*`", _SPELL_OUT),
    _Ban(ast.keyword, "expansion with `**`", _SPELL_OUT, when=lambda node: node.arg is None),
    _Ban(ast.Dict, "expansion with `**`", _SPELL_OUT, when=lambda node: None in node.keys),
    _Ban((ast.For, ast.While), "`else` on a loop", "use a flag", when=lambda node: node.orelse),
    _Ban(
        (ast.BinOp, ast.AugAssign),
        "the `@` operator",
        "use `nisa.nc_matmul`",
        when=lambda node: isinstance(node.op, ast.MatMult),
    ),
    _Ban(ast.Compare, "`is`", "use `==` or `!=`", _MIGRATION, _compares_identity),
    _Ban(ast.Dict, "a key that is not a string", "use strings, or a list", _GUIDE, _has_other_keys),
)


def check_function(function: SourceFunction) -> Iterator[Finding]:
    node, body = function.syntax.node, function.syntax.body
    if node.args.vararg:
        yield _error(function, node.args.vararg, "`*args`", "name each parameter")
    for parameter in node.args.kwonlyargs[:1]:
        yield _error(function, parameter, "a keyword-only parameter", "drop the `*`", _MIGRATION)
    loop_bodies = set(_loop_bodies(function))
    for each in body if isinstance(node, ast.FunctionDef) else (node, *body):
        if isinstance(each, ast.FunctionDef) and each.name in loop_bodies:
            continue
        for ban in _BANS:
            if isinstance(each, ban.nodes) and ban.when(each):
                yield _error(function, each, ban.what, ban.help, ban.source)
    for use in function.syntax.uses:
        if use.call and _is_plain_class(kind := function.values(use)[-1]):
            what = f"the class `{kind.__name__}`"
            yield _error(function, use.node, what, "derive it from `nl.NKIObject`", _GUIDE)


def check_arguments(arguments: Mapping[str, Any]) -> Iterator[Finding]:
    for name, value in arguments.items():
        if isinstance(value, list):
            message = f"a kernel cannot take a list, but `{name}` is one"
            yield compile_error(message, notes=(f"by {_MIGRATION}",), help="pass a tuple")
        elif _is_plain_class(type(value)) and not callable(value):
            yield compile_error(
                f"a kernel cannot take `{name}`, whose class is `{type(value).__name__}`",
                notes=(f"by {_GUIDE}",),
                help="derive the class from `nl.NKIObject`",
            )


def _loop_bodies(function: SourceFunction) -> Iterator[str]:
    """From NKI 0.6.0, the body of a loop on the device is written as an inner function."""
    for use in function.syntax.uses:
        if use.call and getattr(function.values(use)[-1], "__name__", "") in _LOOPS_WITH_BODIES:
            given = (*use.call.args, *(keyword.value for keyword in use.call.keywords))
            yield from (each.id for each in given if isinstance(each, ast.Name))


def _is_plain_class(kind: Any) -> bool:
    accepted = (NKIObject, Enum, tuple, BaseException)
    return isinstance(kind, type) and is_users(kind) and not issubclass(kind, accepted)


def _error(
    function: SourceFunction, node: ast.AST, what: str, help: str, source: str = _FRONT_END
) -> Finding:
    message = f"a device compile does not accept {what}"
    return function.error(node, message, notes=(f"by {source}",), help=help)
