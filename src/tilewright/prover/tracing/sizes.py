"""Symbolic sizes that record a guard at each comparison, as a plain `Expression`."""

import math
from collections.abc import Mapping
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch

from tilewright.compat.fake import ShapeEnv, new_symint
from tilewright.prover.tracing.trace import READ_PREFIX, Expression, Untraceable

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MAX_READS = 64
_MAX_GUARDS = 20_000
_OPERATORS = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "Min": "min",
    "Max": "max",
    "And": "and",
    "Or": "or",
    "Not": "not",
}


class _Untranslatable(Exception):
    """An expression is not integer arithmetic."""


class ConcolicShapeEnv(ShapeEnv):
    """A `ShapeEnv` that evaluates each condition at `values`, and records it as a guard.

    PyTorch's own reasoning is bypassed: it is slow, and it assumes that no size is 1. Unless
    `symbolic`, the sizes are plain numbers.
    """

    def __init__(self, values: Mapping[str, int], *, symbolic: bool) -> None:
        super().__init__(specialize_zero_one=False, duck_shape=False, should_record_events=False)
        self._values, self._symbolic = values, symbolic
        self._made: dict[str, Any] = {}
        self._meanings: dict[Any, Expression] = {}
        self._hints: dict[Any, Any] = {}
        self._reads = 0
        self.last_read: str | None = None
        self.conditions: dict[Expression, None] = {}
        self.specialized: dict[Expression, None] = {}

    def build(self, expression: Expression) -> Any:
        """Return a sum or a product of the input's sizes."""
        if isinstance(expression, tuple):
            combine: Any = sum if expression[0] == "+" else math.prod
            return combine(map(self.build, expression[1:]))
        if isinstance(expression, int):
            return expression
        if expression not in self._made:
            self._made[expression] = self._new(expression, self._values[expression], positive=True)
        return self._made[expression]

    def power_of_two(self, value: Any) -> Any:
        """Return `triton.next_power_of_2(value)` as a symbol. Its shifts would defeat z3."""
        if not value > 0:
            return 0
        hint = 1 << (value.node.hint - 1).bit_length()
        return self._new(("power", self.expression(value)), hint, positive=True)

    def read(self) -> Any:
        """Return a fresh symbol for a number that is read from a tensor's contents."""
        self._reads += 1
        if self._reads > _MAX_READS:
            raise Untraceable(f"it reads more than {_MAX_READS} numbers out of tensors")
        name = self.last_read = f"{READ_PREFIX}{self._reads}"
        return self._new(name, self._values.get(name, 1), positive=False)

    def expression(self, value: Any) -> Expression:
        """Translate a number. If it is not integer arithmetic, specialize its symbols."""
        if not isinstance(value, SYMBOLIC):
            return int(value)
        try:
            return self._translate(value.node.expr)
        except _Untranslatable:
            return int(self._specialize_symbols(value.node.expr))

    def evaluate_expr(self, orig_expr: Any, hint: Any = None, *args: Any, **kwargs: Any) -> Any:
        symbols = orig_expr.free_symbols
        if not symbols <= self._hints.keys():  # It depends on data, as a count of nonzeros does.
            return super().evaluate_expr(orig_expr, hint, *args, **kwargs)
        if len(self.conditions) > _MAX_GUARDS:
            raise Untraceable("it branches on its sizes too many times")
        answer = orig_expr.xreplace(self._hints) if hint is None else sympy.sympify(hint)
        try:
            condition = self._translate(orig_expr)
        except _Untranslatable:
            self._specialize_symbols(orig_expr)
            return answer
        if answer is sympy.true or answer is sympy.false or isinstance(answer, bool):
            self.conditions[condition if answer else ("not", condition)] = None
        elif symbols:
            self._specialize_to(condition, int(answer))
        return answer

    def _new(self, meaning: Expression, hint: int, *, positive: bool) -> Any:
        if not self._symbolic:
            return hint
        sign = {"positive": True} if positive else {}
        symbol = sympy.Symbol(f"s{len(self._hints)}{'p' * positive}", integer=True, **sign)
        self._meanings[symbol], self._hints[symbol] = meaning, sympy.Integer(hint)
        return new_symint(self, symbol, hint)

    def _specialize_to(self, expression: Expression, value: int) -> None:
        self.conditions["==", expression, value] = None
        self.specialized[expression] = None

    def _specialize_symbols(self, expression: Any) -> Any:
        if not expression.free_symbols <= self._hints.keys():
            raise Untraceable("a size that depends on a tensor's contents decides a branch")
        for symbol in sorted(expression.free_symbols, key=str):
            self._specialize_to(self._meanings[symbol], int(self._hints[symbol]))
        return expression.xreplace(self._hints)

    def _translate(self, node: Any) -> Expression:
        kind, operands = type(node).__name__, node.args
        if node.is_Integer or node is sympy.true or node is sympy.false:
            return int(node) if node.is_Integer else int(bool(node))
        if node.is_Symbol and node.is_integer:
            return self._meanings.get(node, f"{READ_PREFIX}{node}")
        if operator := _OPERATORS.get(kind) or getattr(node, "rel_op", None):
            return (operator, *map(self._translate, operands))
        if kind in ("Pow", "PowByNatural") and operands[1].is_Integer and 0 < operands[1] < 9:
            return ("*", *[self._translate(operands[0])] * int(operands[1]))
        if kind in ("CeilToInt", "FloorToInt") and type(operands[0]).__name__ == "IntTrueDiv":
            top, bottom = map(self._translate, operands[0].args)
            return ("//", ("+", top, bottom, -1) if kind == "CeilToInt" else top, bottom)
        raise _Untranslatable
