"""Counts the values that each constant of a kernel takes, and warns of those with many."""

import ast
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from tilewright.checker.pipeline import Check
from tilewright.checks import recompiles
from tilewright.finding import NOTHING, Finding, Frame, Outcome
from tilewright.host import runtime
from tilewright.launch import Kernel, Launch


class Recompiles(Check):
    """The count starts afresh at each `drain`, so the cases of a parametrized test never add up."""

    def __init__(self) -> None:
        self._seen: set[Kernel] = set()
        self._values: dict[tuple[Frame, str], dict[Hashable, Kernel]] = defaultdict(dict)
        self._decided: set[tuple[Frame, str]] = set()

    def before(self, launch: Launch) -> Outcome:
        kernel = launch.kernel
        if kernel in self._seen or launch.trial:
            return NOTHING
        self._seen.add(kernel)
        findings: list[Finding] = []
        for name, value in kernel.constants.items():
            key = kernel.definition, name
            if key in self._decided or not _is_data(value) or value in self._values[key]:
                continue
            values = self._values[key]
            values[value] = kernel
            if len(values) >= recompiles.MANY_VALUES and _are_needless(values):
                self._decided.add(key)
                if not _sizes_a_tile(launch, name):
                    place = _parameter(kernel, name)
                    findings.append(
                        recompiles.finding(kernel.name, name, list(values), place, launch.frames)
                    )
        return Outcome(findings=tuple(findings)) if findings else NOTHING

    def drain(self) -> Outcome:
        for collection in (self._seen, self._values, self._decided):
            collection.clear()
        return NOTHING


def _is_data(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_data, value))
    return isinstance(value, int | float | str)


def _are_needless(values: dict[Hashable, Kernel]) -> bool:
    """A value that came with new tile shapes would have needed a compile in any case."""
    shapes = {recompiles.tile_shapes(kernel.module) for kernel in values.values()}
    return len(values) - len(shapes) >= recompiles.MANY_VALUES - 1


def _sizes_a_tile(launch: Launch, name: str) -> bool:
    """Ask the front end what a value of another magnitude does. If none compiles, it may."""
    value, shapes = launch.kernel.constants[name], recompiles.tile_shapes(launch.kernel.module)
    twins = (runtime.with_constants(launch.kernel, {name: _scaled(value, by)}) for by in (0.5, 2))
    others = [recompiles.tile_shapes(each.module) for each in twins if each]
    return not others or any(other != shapes for other in others)


def _scaled(value: Any, factor: float) -> Any:
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(_scaled(item, factor) for item in value)
    return max(1, int(value * factor)) if type(value) is int else value


def _parameter(kernel: Kernel, name: str) -> Frame:
    start = kernel.definition
    for node in ast.walk(ast.parse(kernel.function.src)):
        if isinstance(node, ast.arg) and node.arg == name.partition("[")[0]:
            return Frame(start.file, start.line + node.lineno - 1, start.column + node.col_offset)
    return start
