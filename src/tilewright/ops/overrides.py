"""Load the modules whose functions replace the library's, or add operators that it lacks."""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilewright.errors import UsageError
from tilewright.ops import backends, dispatch
from tilewright.ops.backends import Backend
from tilewright.ops.decorator import Generated, Pointwise
from tilewright.ops.errors import UnsupportedCall
from tilewright.ops.formula import Formula
from tilewright.ops.operators import OPERATORS, AtenOperator, forms, is_in_place
from tilewright.ops.runner import Runner, label, log

_VARIABLE = "TILEWRIGHT_OVERRIDES"


@dataclass(frozen=True)
class Registered:
    """A function that `register` has made an operator."""

    function: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def register(function: Callable[..., Any]) -> Registered:
    """In a back end's overrides, make a Python function the ATen operator of its name.

    It takes that operator's arguments, and returns `NotImplemented` to leave a call to PyTorch.
    """
    if not inspect.isfunction(function):
        raise UsageError(f"register decorates a plain `def`, not {function!r}")
    return Registered(function)


@dataclass
class Overrides:
    """The `formulas` that take the place of the library's, and the `added` operators."""

    formulas: dict[Formula, Formula] = field(default_factory=dict)
    added: dict[str, AtenOperator] = field(default_factory=dict)


def find(backend: Backend) -> Overrides:
    """Those in `TILEWRIGHT_OVERRIDES` replace the back end's."""
    return _load(backend, os.environ.get(_VARIABLE, ""))


def chosen(formula: Formula, backend: Backend) -> Formula:
    return find(backend).formulas.get(formula, formula)


@functools.cache
def _load(backend: Backend, places: str) -> Overrides:
    modules: list[str | Path] = [backend.overrides] if backend.overrides else []
    found = Overrides()
    for scope in map(_globals_of, [*modules, *_files(places)]):
        if str(scope.get("BACKEND", backend.name)).lower() != backend.name.lower():
            continue
        for name, value in scope.items():
            if isinstance(value, Registered):
                found.added[name] = _python_operator(name, value.function)
            elif not isinstance(value, Generated):
                continue
            elif name in OPERATORS and (own := OPERATORS[name].formula) and _has_own(name):
                _check_override(name, value.formula, own)
                found.formulas[own] = value.formula
            elif not name.startswith("_"):
                found.added |= _pointwise_operators(name, value)
    return found


def _has_own(name: str) -> bool:
    """Whether an operator is not just the in-place form of another's formula."""
    plain = OPERATORS.get(name.removesuffix("_"))
    return not is_in_place(name) or plain is None or plain.formula is not OPERATORS[name].formula


def _check_override(name: str, override: Formula, own: Formula) -> None:
    if type(override) is not type(own):
        kind = "pointwise" if type(own) is Formula else "rowwise"
        raise UsageError(f"the override {name} must be a {kind} function")
    if len(override.parameters.names) != len(wanted := own.parameters.names):
        raise UsageError(f"the override {name} must take ({', '.join(wanted)})")


def _pointwise_operators(name: str, function: Generated) -> dict[str, AtenOperator]:
    if name in OPERATORS or not dispatch.exists(name):
        raise UsageError(
            f"the override {name} does not have the name of an operator of tilewright.ops or of"
            " ATen. The in-place form uses the same override, and a helper's name must start with"
            " `_`"
        )
    if not isinstance(function, Pointwise):
        raise UsageError(
            f"the library lacks {name}, so it cannot tell its rows from its arguments: call the"
            " rowwise function from one with @tilewright.ops.register"
        )
    formula = function.formula
    signature, varying = inspect.signature(formula.body.fn), formula.parameters.varying
    made = {
        form: AtenOperator(
            form, signature, Runner(form, function.schedule, varying), formula, takes_out=True
        )
        for form in forms(name)
    }
    _check_reached(made[name])
    return made


def _python_operator(name: str, function: Callable[..., Any]) -> AtenOperator:
    if name in OPERATORS or not dispatch.exists(name):
        cause = "is in the library: override its formula" if name in OPERATORS else "is not in ATen"
        raise UsageError(f"the registered operator {name} {cause}")
    signature = inspect.signature(function)
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    if any(each.kind not in kinds for each in signature.parameters.values()):
        raise UsageError(f"the registered operator {name} must name each of its parameters")
    made = AtenOperator(name, signature, _PythonRunner(name, function), None, takes_out=False)
    _check_reached(made)
    return made


def _check_reached(operator: AtenOperator) -> None:
    if next(operator.kernels(), None) is None:
        name = operator.__name__
        schemas = [str(each.schema) for each in dispatch.overloads(name) if not each.outs]
        cause = "composes it of other operators"
        if schemas:
            cause = f"calls it as {' or '.join(schemas)}"
        raise UsageError(f"{name}{operator.signature} would never run: PyTorch {cause}")


class _PythonRunner(Runner):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        self._parameters = list(inspect.signature(function).parameters)

    def run(self, args: tuple[Any, ...], outs: tuple[Any, ...] = ()) -> Any:
        result = self._function(**dict(zip(self._parameters, args, strict=True)))
        if result is NotImplemented:
            raise UnsupportedCall("the back end's function returned NotImplemented")
        log.debug(label(self._name, backends.current()))
        return result

    def source(self, args: Sequence[Any], outs: Sequence[Any]) -> str:
        return inspect.getsource(self._function)


def _files(places: str) -> Iterator[Path]:
    for place in map(Path, filter(None, places.split(os.pathsep))):
        if not place.exists():
            raise UsageError(f"{_VARIABLE} names {place}, which does not exist")
        yield from sorted(place.absolute().glob("*.py")) if place.is_dir() else [place.absolute()]


def _globals_of(module: str | Path) -> Mapping[str, Any]:
    """Import a module by its name, or run a file."""
    try:
        if isinstance(module, str):
            return vars(importlib.import_module(module))
        scope = {"__name__": module.stem, "__file__": str(module)}
        exec(compile(module.read_bytes(), module, "exec"), scope)
    except Exception as error:
        raise UsageError(f"the overrides in {module} cannot be loaded: {error!r}") from None
    return scope
