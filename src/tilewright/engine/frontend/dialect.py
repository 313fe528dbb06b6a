"""Uses of the older dialect, `neuronxcc.nki`, which is a compile error from NKI 0.4.0."""

import ast
import inspect
from collections.abc import Iterator
from typing import Any

from tilewright.engine.frontend.call_graph import CallGraph
from tilewright.engine.frontend.source import SourceFunction
from tilewright.engine.simulator.isa import INSTRUCTIONS
from tilewright.engine.simulator.modules import OLD_PACKAGE, REMOVED, public_name
from tilewright.finding import Finding
from tilewright.support.scopes import Reference

_NOTES = ("the older dialect is a compile error from NKI 0.4.0",)
_NEW_IMPORTS = "import `nki`, `nki.language` and `nki.isa`, and give each instruction a `dst`"


def old_uses(graph: CallGraph) -> Iterator[Finding]:
    """A kernel that uses the old package gets one finding, and not one for each line."""
    uses = [(function, use) for function in graph.functions for use in function.syntax.uses]
    for function, use in uses:
        if any(public_name(value).startswith(OLD_PACKAGE) for value in function.values(use)):
            yield _error(function, use, f"`{use}` comes from `{OLD_PACKAGE}`", _NEW_IMPORTS)
            return
    for function, use in uses:
        value = function.values(use)[-1]
        if (name := public_name(value)) in REMOVED:
            yield _error(function, use, f"`{use}` was removed from NKI", REMOVED[name])
        elif use.call and name and any(keyword.arg == "mask" for keyword in use.call.keywords):
            help = "slice the tensors to the part that is in bounds"
            yield _error(function, use, f"`{use}` no longer takes a `mask`", help)
        elif use.call and name.startswith("nki.isa.") and _lacks_destination(value, use.call):
            help = "allocate the result with `nl.ndarray`, and pass it as `dst`"
            yield _error(function, use, f"`{use}` needs a `dst`, and returns no tensor", help)


def old_decorator(graph: CallGraph) -> Iterator[Finding]:
    for kernel in graph.functions[:1]:
        message = f"`{kernel.python.__name__}` is a kernel of `{OLD_PACKAGE}`"
        yield kernel.error(kernel.syntax.node, message, notes=_NOTES, help=_NEW_IMPORTS)


def _lacks_destination(value: Any, call: ast.Call) -> bool:
    named = [keyword.arg for keyword in call.keywords]
    spread = None in named or any(isinstance(each, ast.Starred) for each in call.args)
    if spread or "dst" in named or value not in INSTRUCTIONS.values():
        return False
    parameters = list(inspect.signature(value).parameters.values())
    if not parameters or parameters[0].name != "dst":
        return False
    rest = parameters[len(call.args) :]
    return any(each.default is each.empty and each.name not in named for each in rest)


def _error(function: SourceFunction, use: Reference, message: str, help: str) -> Finding:
    return function.error(use.node, message, notes=_NOTES, help=help)
