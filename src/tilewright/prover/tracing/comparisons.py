"""Finds the comparisons that a kernel makes of its constants, which the front end folds away."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tilewright.compat import arguments, jit
from tilewright.compat.tensors import unwatched
from tilewright.prover.tracing.trace import Expression

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class _Watched(int):
    """An integer that knows how it comes from the sizes, and notes each comparison in `seen`."""

    expression: Expression
    seen: dict[Expression, None]

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return int.__hash__(self)


def _watched(value: int, expression: Expression, seen: dict[Expression, None]) -> _Watched:
    made = _Watched(value)
    made.expression, made.seen = expression, seen
    return made


def _method(name: str, symbol: str, *, reflected: bool = False) -> Callable[[_Watched, Any], Any]:
    def apply(own: _Watched, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        operands = (other, own) if reflected else (own, other)
        result = getattr(operator, name)(*map(int, operands))
        expression = (symbol, *(getattr(each, "expression", int(each)) for each in operands))
        if name in _ARITHMETIC:
            return _watched(result, expression, own.seen)
        own.seen[expression if result else ("not", expression)] = None
        return result

    return apply


def _methods() -> Iterator[tuple[str, Callable[[_Watched, Any], Any]]]:
    yield from ((f"__{it}__", _method(it, by)) for it, by in (_ARITHMETIC | _COMPARISONS).items())
    yield from ((f"__r{it}__", _method(it, by, reflected=True)) for it, by in _ARITHMETIC.items())


for _name, _function in _methods():
    setattr(_Watched, _name, _function)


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
