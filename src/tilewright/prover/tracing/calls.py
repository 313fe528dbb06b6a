"""A function with a value for each of its parameters, those that the example leaves out too."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.errors import UsageError


@dataclass(frozen=True, slots=True)
class Call:
    """The first `positional` of `values` go by position. The `omitted` ones are defaults."""

    function: Callable[..., Any]
    values: Mapping[str, Any]
    positional: int
    omitted: frozenset[str]
    parameters: Mapping[str, inspect.Parameter]

    def changed(self, values: Mapping[str, Any]) -> "Call":
        return replace(self, values={**self.values, **values}, omitted=self.omitted - set(values))

    def split(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        items = list(values.items())
        return [value for _, value in items[: self.positional]], dict(items[self.positional :])

    def adapted(self, requires: Callable[..., Any]) -> Callable[[Mapping[str, Any]], Any]:
        """Give `requires` the arguments that it names, or else those of the call."""
        signature = inspect.signature(requires)
        wanted = signature.parameters.values()
        by_name = [it.name for it in wanted if it.name in self.values]
        if by_name and all(it.name in by_name or it.default is not it.empty for it in wanted):
            return lambda values: requires(**{name: values[name] for name in by_name})
        given = [name for name in self.values if name not in self.omitted]
        for chosen in (list(self.values), given):
            for count in (self.positional, len(chosen)):
                if _fits(signature, chosen[:count], dict.fromkeys(chosen[count:])):
                    return functools.partial(_apply, requires, chosen[:count], chosen[count:])
        takes = ", ".join(self.values)
        raise UsageError(
            f"`requires` takes {signature}, but the function's arguments are ({takes})"
        )


def _fits(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _apply(
    function: Callable[..., Any], first: list[str], named: list[str], values: Mapping[str, Any]
) -> Any:
    return function(*(values[name] for name in first), **{name: values[name] for name in named})


def bind(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """What a `functools.partial` has bound is a part of the function, and no argument."""
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:
        signature = inspect.signature(lambda *args, **kwargs: None)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise UsageError(f"the example arguments do not fit the function: {error}") from None
    bound = function.keywords if isinstance(function, functools.partial) else {}
    parameters = {name: it for name, it in signature.parameters.items() if name not in bound}
    names = [it.name for it in parameters.values() if it.kind < it.VAR_POSITIONAL][: len(args)]
    names += [f"args[{at}]" for at in range(len(args) - len(names))]
    left = [it for it in parameters.values() if it.name not in given and it.default is not it.empty]
    defaults = {it.name: it.default for it in left}
    values = {**dict(zip(names, args, strict=True)), **defaults, **kwargs}
    by_position = [it.name for it in left if it.kind is it.POSITIONAL_ONLY]
    omitted = frozenset(defaults).difference(by_position)
    return Call(function, values, len(args) + len(by_position), omitted, parameters)
