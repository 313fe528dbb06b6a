"""The back-end modules to try for an operator: each formulation of it, under each tiling."""

import ast
from collections.abc import Iterator
from dataclasses import asdict, replace
from types import ModuleType
from typing import Any

import triton
import triton.language as tl

from tilewright.errors import UsageError
from tilewright.judge.submission import Source
from tilewright.ops import OPERATORS, Backend, RowFormula, RowTiling, Tiling, backends, syntax_tree
from tilewright.support.spelling import did_you_mean

MARK = "Written by `tilewright generate`."
_NATIVE = ("cos", "erf", "exp", "exp2", "log", "log2", "rsqrt", "sin", "sqrt")
# Each formulation replaces calls in the library's. The judge decides if it is accurate enough.
_FORMULATIONS: dict[str, dict[str, str]] = {
    "the library's formula": {},
    "native instructions": {
        "tl.div_rn": "tl.fdiv",
        "tl.sqrt_rn": "tl.sqrt",
        **{f"libdevice.{name}": f"tl.{name}" for name in _NATIVE},
    },
}
_STEPS = ((1, 1), (2, 1), (4, 2), (2, 2), (0.5, 1), (8, 2), (4, 1), (1, 0.5), (4, 4), (0.5, 0.5))
"""Multipliers of the back end's bytes and warps per tile, the most promising first."""
_ROW_STEPS = ((1, 1), (1, 0.5), (1, 2), (2, 1), (0.5, 0.5), (2, 2), (1, 0.25), (4, 1), (0.5, 1))
"""Multipliers of the back end's elements per tile and per thread."""
_MODULE = '''"""`{operator}` for the {backend} back end. {mark}

To register it, name this file or its folder in TILEWRIGHT_OVERRIDES.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

import tilewright
from tilewright.ops import {kind}

BACKEND = {backend!r}
TILING = {kind}(
{tiling}
)


{helpers}@tilewright.{decorator}(tiling=TILING)
{body}
'''


def subject_of(operator: str) -> str:
    """Return the operator whose override serves this one too, as `add`'s does `_foreach_add`."""
    if operator not in OPERATORS:
        likely = did_you_mean(operator, [name for name in OPERATORS if not name.endswith("_")])
        raise UsageError(f"{operator} is not an operator of tilewright.ops{likely}")
    formula = OPERATORS[operator].formula
    sharing = [name for name, each in OPERATORS.items() if each.formula is formula]
    return next((name for name in sharing if OPERATORS[name].stands_for), sharing[0])


def is_rowwise(operator: str) -> bool:
    return isinstance(OPERATORS[operator].formula, RowFormula)


def variants(operator: str, backend: str) -> Iterator[Source]:
    formula, on_rows = OPERATORS[operator].formula, is_rowwise(operator)
    assert formula is not None
    formulas: dict[tuple[str, str], str] = {}
    for name, calls in _FORMULATIONS.items():
        writer = _Writer(calls)
        body = writer.function(formula.body, operator)
        formulas.setdefault(("".join(f"{it}\n\n\n" for it in writer.helpers.values()), body), name)
    for tiling, words in (_row_tilings if on_rows else _tilings)(backends.named(backend)):
        fields = "\n".join(f"    {name}={value}," for name, value in asdict(tiling).items())
        for (helpers, body), name in formulas.items():
            text = _MODULE.format(
                operator=operator,
                backend=backend,
                mark=MARK,
                kind=type(tiling).__name__,
                decorator="rowwise" if on_rows else "pointwise",
                tiling=fields,
                helpers=helpers,
                body=body,
            )
            yield Source(f"{name}, {words}", text)


def _tilings(backend: Backend) -> Iterator[tuple[Tiling | RowTiling, str]]:
    usual = backend.tiling
    for more_bytes, more_warps in _STEPS:
        size, warps = int(usual.tile_bytes * more_bytes), int(usual.warps * more_warps)
        if 0 < warps * backend.warp_size <= backend.max_threads:
            tiling = replace(usual, tile_bytes=size, warps=warps)
            yield tiling, f"{size} bytes and {warps} warps a tile"


def _row_tilings(backend: Backend) -> Iterator[tuple[Tiling | RowTiling, str]]:
    usual = backend.row_tiling
    for more, more_each in _ROW_STEPS:
        size, each = int(usual.tile_elements * more), int(usual.thread_elements * more_each)
        if size and each:
            tiling = replace(usual, tile_elements=size, thread_elements=each)
            yield tiling, f"{size} elements a tile and {each} a thread"


class _Writer:
    """A writer of a formula's source and its helpers, so that a module imports nothing private."""

    def __init__(self, calls: dict[str, str]) -> None:
        self._calls = calls
        self.helpers: dict[str, str] = {}

    def function(self, jitted: Any, name: str) -> str:
        tree = syntax_tree(jitted)
        tree.name, tree.decorator_list, tree.returns = name, [], None
        for parameter in tree.args.args:
            is_constant = parameter.annotation and "constexpr" in ast.unparse(parameter.annotation)
            parameter.annotation = ast.Name("tl.constexpr") if is_constant else None
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and (other := self._calls.get(ast.unparse(node.func))):
                node.func = ast.Name(other)
        local = set(jitted.fn.__code__.co_varnames)
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id in jitted.fn.__globals__.keys() - local:
                node.id = self._global(node.id, jitted.fn.__globals__[node.id])
        return ast.unparse(tree)

    def _global(self, name: str, value: Any) -> str:
        if isinstance(value, triton.JITFunction):
            name = f"_{value.fn.__name__.lstrip('_')}"
            self.helpers[name] = f"@triton.jit\n{self.function(value, name)}"
        elif isinstance(value, tl.constexpr):
            plain = value.value
            text = f'float("{plain}")' if isinstance(plain, float) else repr(plain)
            self.helpers[name] = f"{name} = tl.constexpr({text})"
        elif isinstance(value, ModuleType) and name not in ("tl", "libdevice"):
            self.helpers[name] = f"import {value.__name__} as {name}"
        return name
