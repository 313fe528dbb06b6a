"""Checks for source that plain Python runs, but that NKI's compiler front end rejects."""

from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.engine.frontend import dialect, names, subset
from tilewright.engine.frontend.call_graph import CallGraph
from tilewright.finding import Finding

__all__ = ["CallGraph", "check", "dialect"]


def check(graph: CallGraph, arguments: Mapping[str, Any]) -> Iterator[Finding]:
    """Yield the errors that still let the kernel be simulated. `dialect` finds the others."""
    yield from subset.check_arguments(arguments)
    yield from names.unresolved(graph)
    for function in graph.functions:
        yield from subset.check_function(function)
