"""Symbolic sizes that record a guard at each comparison, as a plain `Expression`."""

import contextlib
import math
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch

from tilewright.compat.fake import ShapeEnv, new_symfloat, new_symint
from tilewright.finding import Frame
from tilewright.prover.tracing.checks import is_checking
from tilewright.prover.tracing.trace import READ_PREFIX, Expression, Untraceable
from tilewright.support.frames import user_line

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


def hint(value: Any) -> Any:
    """Return the value that a symbolic number has in its run. This adds no guard."""
    return value.node.hint if isinstance(value, SYMBOLIC) else value


class ConcolicShapeEnv(ShapeEnv):
    """A `ShapeEnv` that evaluates each condition at `values`, and records it as a guard.

    PyTorch's own reasoning is bypassed: it is slow, and it assumes that no size is 1. Unless
    `symbolic`, the sizes are plain numbers. Only those named in `signed` may be below 1.
    """

    def __init__(
        self,
        values: Mapping[str, int],
        signed: Collection[str],
        held: dict[str, None],
        *,
        symbolic: bool,
        is_actual: bool,
    ) -> None:
        """The run adds to `held` what it holds fixed. It `is_actual` if it has real contents."""
        super().__init__(specialize_zero_one=False, duck_shape=False, should_record_events=False)
        self._values, self._signed, self._symbolic = values, signed, symbolic
        self.held, self.is_actual = held, is_actual
        self.in_requires = self.in_operator = self.requires_is_untested = False
        self.checks: dict[Expression, Frame | None] = {}
        """The guards of `requires` and of the function's own checks, each with its line."""
        self.actual: dict[str, int] = {}
        self._floats: dict[Any, str] = {}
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
        if not isinstance(expression, str):
            return expression
        if expression not in self._made:
            positive = expression not in self._signed
            self._made[expression] = self._new(expression, self._values[expression], positive)
        return self._made[expression]

    def real(self, name: str, value: float) -> Any:
        """Return a symbol for a float. Unless it only goes to kernels, it ends up `held`."""
        if not self._symbolic:
            return value
        symbol = sympy.Symbol(f"f{len(self._hints)}", real=True)
        self._hints[symbol], self._floats[symbol] = sympy.Float(value), f"{name} is {value!r}"
        return new_symfloat(self, symbol, value)

    def unknown(self, name: str) -> Any:
        """Return the symbol of this name, which is 0 unless the run was given a value."""
        if name not in self._made:
            self._made[name] = self._new(name, self._values.get(name, 0), positive=False)
        return self._made[name]

    @contextlib.contextmanager
    def as_the_caller(self) -> Iterator[None]:
        """An operator's guards are not the function's checks, but that of `bool(tensor)` may be."""
        before, self.in_operator = self.in_operator, False
        try:
            yield
        finally:
            self.in_operator = before

    def power_of_two(self, value: Any) -> Any:
        """Return `triton.next_power_of_2(value)` as a symbol. Its shifts would defeat z3."""
        if not value > 0:
            return 0
        power = 1 << (value.node.hint - 1).bit_length()
        return self._new(("power", self.expression(value)), power, positive=True)

    def read(self, actual: int | None = None) -> Any:
        """Return a fresh symbol for a number that is read from a tensor's contents."""
        self._reads += 1
        if self._reads > _MAX_READS:
            raise Untraceable(f"it reads more than {_MAX_READS} numbers out of tensors")
        name = self.last_read = f"{READ_PREFIX}{self._reads}"
        if actual is None:
            self.requires_is_untested |= self.in_requires
            return self._new(name, self._values.get(name, 1), positive=False)
        self.actual[name] = actual
        return self._new(name, actual, positive=False)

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
            guard = condition if answer else ("not", condition)
            self.conditions[guard] = None
            if not self.in_operator and (self.in_requires or is_checking(sys._getframe())):
                self.checks[guard] = user_line()
        elif symbols:
            self._specialize_to(condition, int(answer))
        return answer

    def _new(self, meaning: Expression, hint: int, positive: bool) -> Any:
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
            if symbol in self._floats:
                self.held[self._floats[symbol]] = None
            else:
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
        if kind == "BitwiseFn_bitwise_and":
            mask, value = sorted(operands, key=lambda each: not each.is_Integer)
            if mask.is_Integer and mask >= 0 and int(mask + 1).bit_count() == 1:
                return ("%", self._translate(value), int(mask + 1))
        if kind in ("CeilToInt", "FloorToInt") and type(operands[0]).__name__ == "IntTrueDiv":
            top, bottom = map(self._translate, operands[0].args)
            return ("//", ("+", top, bottom, -1) if kind == "CeilToInt" else top, bottom)
        raise _Untranslatable
