"""A scalar function, with the rules that decide its result types."""

import ast
import enum
import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
import triton

from tilewright.compat.return_types import InferredCall, infer
from tilewright.errors import UsageError

_OUT_KEYWORD = re.compile(r"out\d*")
_REDUCTIONS = frozenset({"max", "min", "sum", "reduce", "reduce_or"})


class Promotion(enum.Enum):
    """PyTorch's kinds of type promotion."""

    DEFAULT = enum.auto()
    NO_OPMATH = enum.auto()
    INT_TO_FLOAT = enum.auto()
    ALWAYS_BOOL = enum.auto()
    BOOL_TO_LONG = enum.auto()
    COMPLEX_TO_FLOAT = enum.auto()


class PromotionRule(NamedTuple):
    """The positions of the inputs that decide a result's dtype, and the kind of promotion.

    The library may also name the inputs' `common` dtype, and the `result`'s.
    """

    inputs: tuple[int, ...]
    promotion: Promotion
    common: torch.dtype | None = None
    result: torch.dtype | None = None


@dataclass(frozen=True)
class Parameters:
    """The parameters of a scalar function. `constants` are the positions of the constexpr ones."""

    function: str
    names: tuple[str, ...]
    defaults: Mapping[str, Any]
    constants: tuple[int, ...]

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def of(function: Callable[..., Any]) -> "Parameters":
        found, name = inspect.signature(function).parameters.values(), function.__name__
        if not found or any(each.kind is not each.POSITIONAL_OR_KEYWORD for each in found):
            raise UsageError(f"{name} needs one or more plain parameters, without `*` or `/`")
        if taken := [each.name for each in found if _OUT_KEYWORD.fullmatch(each.name)]:
            raise UsageError(
                f"{name} has a parameter `{taken[0]}`, but that keyword names an output"
            )
        return Parameters(
            function=name,
            names=tuple(each.name for each in found),
            defaults={each.name: each.default for each in found if each.default is not each.empty},
            constants=tuple(
                at for at, each in enumerate(found) if "constexpr" in str(each.annotation)
            ),
        )

    @property
    def varying(self) -> set[int]:
        return set(range(len(self.names))) - set(self.constants)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Return a value for each parameter. This empties `kwargs`."""
        if len(args) > len(self.names):
            raise TypeError(
                f"{self.function}() takes {len(self.names)} inputs, but {len(args)} were given"
            )
        for name in self.names[len(args) :]:
            if name in kwargs:
                args += (kwargs.pop(name),)
            elif name in self.defaults:
                args += (self.defaults[name],)
            else:
                raise TypeError(f"{self.function}() is missing its input `{name}`")
        if kwargs:
            raise TypeError(f"{self.function}() got an unexpected keyword `{next(iter(kwargs))}`")
        return args


@dataclass(frozen=True)
class Formula:
    """A scalar jit function, `body`, with its options.

    `rules` has one rule for each result, or one for them all. With none, the dtypes are inferred
    from the body. `results` is the number of results, if that is known without compiling the body.
    """

    body: Any
    rules: tuple[PromotionRule, ...] = ()
    tiling: Any = None
    results: int | None = None
    keeps_integers: ClassVar[bool] = False
    """Whether integers beside floats stay integers, if the body compiles so."""

    @property
    def parameters(self) -> Parameters:
        return Parameters.of(self.body.fn)

    def infer(self, arguments: Sequence[Any]) -> InferredCall | None:
        """Return the dtypes of the results, or None if the body does not compile."""
        return infer(self.body, arguments)

    def __hash__(self) -> int:
        # Hashing a jit function captures its globals, which may not all be defined yet.
        return hash((id(self.body), self.rules, self.tiling))


def reduces(body: Any) -> bool:
    """Whether a jit function, or one that it calls, may combine the elements of a tile."""
    return any(not _REDUCTIONS.isdisjoint(each.fn.__code__.co_names) for each in callees(body))


def callees(body: Any) -> list[Any]:
    """Return a jit function, and those outside Triton that it calls."""
    found = [body]
    for each in found:
        reached = inspect.getclosurevars(each.fn)
        values = [*reached.globals.values(), *reached.nonlocals.values()]
        for module in filter(inspect.ismodule, values[:]):
            values += map(vars(module).get, each.fn.__code__.co_names)
        for value in values:
            is_new = isinstance(value, triton.JITFunction) and all(value is not it for it in found)
            if is_new and not value.fn.__module__.startswith("triton."):
                found.append(value)
    return found


def syntax_tree(body: Any) -> ast.FunctionDef:
    """Return a jit function's definition, without its docstring."""
    (tree,) = ast.parse(textwrap.dedent(body.src)).body
    assert isinstance(tree, ast.FunctionDef)
    if ast.get_docstring(tree):
        del tree.body[0]
    return tree


def jit(function: Callable[..., Any], decorator: str = "pointwise") -> Any:
    """Return `function` as a Triton function, which it may be already."""
    if isinstance(function, triton.JITFunction):
        return function
    plain = getattr(function, "fn", function)  # Triton's interpreter has a wrapper of its own.
    if not inspect.isfunction(plain) or plain.__name__ == "<lambda>":
        raise UsageError(
            f"{decorator} decorates a `def`, with or without triton.jit, not {function!r}"
        )
    try:
        return triton.JITFunction(plain)
    except ValueError:
        raise UsageError(f"Triton needs the source of {plain.__name__}: put it in a file") from None


def parse_rules(methods: str | Sequence[Any] | None, count: int) -> tuple[PromotionRule, ...]:
    """Read `promotion_methods` for a function of `count` parameters."""
    if methods is None:
        return ()
    if isinstance(methods, str):
        return (PromotionRule(tuple(range(count)), _promotion(methods)),)
    if not isinstance(methods, list | tuple) or not methods:
        raise UsageError(f"promotion_methods must be a kind or a list of tuples, not {methods!r}")
    return tuple(_rule(method, count) for method in methods)


def _rule(method: Any, count: int) -> PromotionRule:
    *inputs, kind = method if isinstance(method, list | tuple) and method else [method]
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = list(inputs[0])
    if not inputs or not all(type(at) is int and 0 <= at < count for at in inputs):
        raise UsageError(
            f"each of promotion_methods is input positions from 0 to {count - 1} and then a kind,"
            f" like (0, 'DEFAULT'), not {method!r}"
        )
    return PromotionRule(tuple(inputs), _promotion(kind))


def _promotion(kind: Any) -> Promotion:
    if not isinstance(kind, str) or kind not in Promotion.__members__:
        known = ", ".join(Promotion.__members__)
        raise UsageError(f"{kind!r} is not a kind of promotion: choose from {known}")
    return Promotion[kind]
