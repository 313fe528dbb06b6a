"""Finds the comparisons that a kernel makes of its constants, which the front end folds away."""

import contextlib
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tilewright.compat import arguments, jit
from tilewright.compat.tensors import unwatched
from tilewright.prover.tracing.trace import Expression

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def _method(compute: Callable[[int, int], Any], symbol: str, *, reflected: bool = False) -> Any:
    def apply(own: "_Watched", other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        operands = (other, own) if reflected else (own, other)
        result = compute(*map(int, operands))
        expression = (symbol, *(getattr(each, "expression", int(each)) for each in operands))
        if symbol not in _COMPARISONS:
            return _watched(result, expression, own.seen)
        own.seen[expression if result else ("not", expression)] = None
        return result

    return apply


def _both_ways(compute: Callable[[int, int], int], symbol: str) -> tuple[Any, Any]:
    return _method(compute, symbol), _method(compute, symbol, reflected=True)


class _Watched(int):
    """An integer that knows how it comes from the sizes, and notes each comparison in `seen`."""

    expression: Expression
    seen: dict[Expression, None]

    __add__, __radd__ = _both_ways(operator.add, "+")
    __sub__, __rsub__ = _both_ways(operator.sub, "-")
    __mul__, __rmul__ = _both_ways(operator.mul, "*")
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, "//")
    __mod__, __rmod__ = _both_ways(operator.mod, "%")
    __eq__, __ne__ = _method(operator.eq, "=="), _method(operator.ne, "!=")
    __lt__, __le__ = _method(operator.lt, "<"), _method(operator.le, "<=")
    __gt__, __ge__ = _method(operator.gt, ">"), _method(operator.ge, ">=")
    __hash__ = int.__hash__

    def __bool__(self) -> bool:
        return bool(self != 0)


def _watched(value: int, expression: Expression, seen: dict[Expression, None]) -> _Watched:
    made = _Watched(value)
    made.expression, made.seen = expression, seen
    return made


def made_by(
    function: Any, given: Mapping[str, Any], constants: Mapping[str, Expression]
) -> list[Expression]:
    """Run the front end on `given`, and return the conditions on `constants` that it found true."""
    seen: dict[Expression, None] = {}
    with unwatched():
        binding = jit.bind(function, (), given)
    source, options = binding.specialize()
    for path, value in source.constants.items():
        if type(value) is int and (name := arguments.name_at(function, path)) in constants:
            source.constants[path] = _watched(value, constants[name], seen)
    with contextlib.suppress(Exception), contextlib.redirect_stdout(None):  # It only adds samples.
        jit.front_end(source, binding.backend, options)
    return list(seen)
