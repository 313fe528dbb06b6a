"""Follows what a function, or its `requires`, reads out of integer tensors.

Each number that reaches Python is a fresh symbol. A `Statement` says what it means: `m` from
`ids.max()` is at least every item of `ids`. So the guard `m < n` bounds all of them.

In a run on real contents, the same operators are also applied to those, to give the true number.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tilewright.compat import modes
from tilewright.compat.tensors import pytree, storage_key, unwatched, version
from tilewright.host.device import CPU
from tilewright.prover.tracing.sizes import ConcolicShapeEnv
from tilewright.prover.tracing.trace import AT, LATER, Expression, Statement, substituted

MAX_REAL_ELEMENTS = 2**24
_PREDICATES = {Tensor.__bool__, Tensor.equal, torch.equal, Tensor.allclose, torch.allclose}
_READS = {Tensor.item, Tensor.__int__, Tensor.__index__}
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
_KEEP_VALUES = {"clone", "contiguous", "detach", "int", "long", "to"}
_RESHAPES = {"flatten", "ravel", "reshape", "view"}
_ARITHMETIC: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "add": ("+", operator.add),
    "sub": ("-", operator.sub),
    "mul": ("*", operator.mul),
    **dict.fromkeys(("floordiv", "floor_divide"), ("//", operator.floordiv)),
    **dict.fromkeys(("mod", "remainder"), ("%", operator.mod)),
    "eq": ("==", operator.eq),
    "ne": ("!=", operator.ne),
    "lt": ("<", operator.lt),
    "le": ("<=", operator.le),
    "gt": (">", operator.gt),
    "ge": (">=", operator.ge),
}
_LOGIC: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    **dict.fromkeys(("and", "bitwise_and", "logical_and"), ("and", operator.and_)),
    **dict.fromkeys(("or", "bitwise_or", "logical_or"), ("or", operator.or_)),
}
_EXTREMES = {"max": "max", "amax": "max", "min": "min", "amin": "min"}
_NEGATIONS = {"invert", "bitwise_not", "logical_not"}

_Scalar = Callable[[], Any]
"""A tensor of no dimensions. It gets its symbol when it is first needed."""


@dataclass(frozen=True, slots=True)
class _Items:
    """A tensor that has `value` for each `AT` below `count` at which `where` holds.

    In a row `AT` is the index. Otherwise it is a position in the storage of the input `whole`.
    """

    value: Expression
    count: Expression
    whole: int | None
    where: Expression = 1


class Reads:
    """Sees each operator of one run, and gathers its `statements`."""

    def __init__(self, sizes: ConcolicShapeEnv) -> None:
        self.statements: list[Statement] = []
        self.is_vague = False
        """Whether `requires` read something that no statement describes."""
        self._sizes = sizes
        self._sorted: dict[int, object] = {}
        """What each result of `sort` was sorted from."""
        self._known: dict[int, tuple[Tensor, int | None, _Items | _Scalar | None, Any]] = {}

    def add_input(self, number: int, fake: Tensor, real: Tensor | None) -> None:
        items = None
        if fake.dtype in _SIGNED and version(fake) is not None:
            is_row = fake.dim() == 1 and isinstance(fake.stride(0), int) and fake.stride(0) == 1
            spans = zip(fake.shape, fake.stride(), strict=True)
            count = self._sizes.expression(1 + sum((size - 1) * step for size, step in spans))
            items = _Items(("item", number, AT), count, None if is_row else number)
        if items or real is not None:
            self._known[id(fake)] = (fake, version(fake), items, real)

    def forget(self, tensor: Tensor) -> None:
        """A kernel gets this tensor, and may change it."""
        key = storage_key(tensor)
        self._sorted = {}
        self._known = {at: it for at, it in self._known.items() if storage_key(it[0]) != key}

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        is_read = func in _PREDICATES or (func in _READS and not args[0].is_floating_point())
        if not is_read and not any(id(each) in self._known for each in args):
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "").removeprefix("__").removesuffix("__")
        real_args, meanings = self._real((args, kwargs)), list(map(self._meaning, args))

        @functools.cache
        def real() -> Any:
            with _on_real_tensors(), suppress(Exception):
                return real_args and func(*real_args[0], **real_args[1])
            return None

        if name == "equal" and (ascends := self._equals_sorted(args)):
            with self._sizes.as_the_caller():
                return bool(self._reduced("all", ascends, real))
        if is_read:
            return self._number(func, args, meanings[0], real)
        meaning: _Items | _Scalar | None
        if selection := self._selection(name, args, kwargs, meanings, real):
            result, meaning = selection
        else:
            result = func(*args, **kwargs)
            is_plain = isinstance(result, Tensor) and (not kwargs or name == "to")
            meaning = self._derive(name, args, meanings, result, real) if is_plain else None
        results = pytree.tree_leaves(result)
        if name == "sort" and len(args) == 1 and not kwargs:
            self._sorted[id(results[0])] = meanings[0]
        if all(isinstance(it, Tensor) and not it.is_floating_point() for it in results):
            is_small = real_args and all(_is_small(it) for it in results)
            reals = pytree.tree_leaves(real()) if is_small else []
            for at, each in enumerate(results):
                contents = reals[at] if len(reals) == len(results) else None
                self._known[id(each)] = (each, version(each), meaning, contents)
        return result

    def _equals_sorted(self, tensors: Any) -> _Items | None:
        """Return the condition that a row ascends, if it is compared with its sorted self."""
        for one, other in (tensors, tensors[::-1]):
            row, is_unchanged = (
                self._entry(one)[0],
                version(other) == 0 and id(other) in self._known,
            )
            is_row = isinstance(row, _Items) and row.whole is None
            if is_row and is_unchanged and self._sorted.get(id(other)) == row:
                assert isinstance(row, _Items)
                return _Items(("<=", row.value, _shifted(row.value, 1)), ("-", row.count, 1), None)
        return None

    def _entry(self, value: object) -> tuple[_Items | _Scalar | None, Any]:
        tensor, seen, meaning, real = self._known.get(id(value), (None, None, None, None))
        return (meaning, real) if tensor is not None and version(tensor) == seen else (None, None)

    def _meaning(self, value: object) -> _Items | _Scalar | None:
        if isinstance(value, int | torch.SymInt):
            return lambda: value
        return self._entry(value)[0]

    def _real(self, arguments: Any) -> Any:
        """Return the arguments with real tensors, or None if one has none."""
        tensors = [it for it in pytree.tree_leaves(arguments) if isinstance(it, Tensor)]
        if any(self._entry(it)[1] is None for it in tensors):
            return None
        return pytree.tree_map_only(Tensor, lambda it: self._entry(it)[1], arguments)

    def _read(self, real: Any) -> Any:
        with _on_real_tensors():
            actual = None if real is None else int(real)
        return self._sizes.read(actual)

    def _number(self, func: Any, args: Any, meaning: Any, real: _Scalar) -> Any:
        if isinstance(meaning, _Items) and not args[0].dim():
            meaning = self._item(meaning, 0, real)
        if callable(meaning) and len(args) == 1:
            value = meaning()
        else:
            value = self._read(real())
            self.is_vague |= self._sizes.in_requires
        if func is Tensor.item:
            return value
        with self._sizes.as_the_caller():
            return bool(value) if func in _PREDICATES else int(value)

    def _state(self, condition: Expression, items: _Items | None, *, pairs: bool = False) -> None:
        if items and items.where != 1:
            skipped = [items.where, *[substituted(items.where, {AT: LATER})] * pairs]
            condition = ("or", *(("not", each) for each in skipped), condition)
        count = items.count if items else None
        self.statements.append(Statement(condition, count, pairs, self._sizes.in_requires))

    def _selection(
        self, name: str, args: Any, kwargs: Any, meanings: list[Any], real: _Scalar
    ) -> tuple[Tensor, _Items | None] | None:
        """Stand in for `t[mask]` and `t.unique()`, whose lengths depend on the contents."""
        items, *others = meanings or [None]
        if not isinstance(items, _Items):
            return None
        is_masked = name == "getitem" and isinstance(others[0], _Items)
        is_masked = is_masked and args[1].dtype == torch.bool and _aligned(args, meanings)
        extras = (kwargs.get(it) for it in ("return_inverse", "return_counts"))
        is_unique = name == "unique" and not others and not any(extras)
        if not (is_masked or (is_unique and kwargs.get("dim") is None)):
            return None
        with _on_real_tensors():
            actual = None if real() is None else real().numel()
        length = torch.sym_max(self._sizes.read(actual), 0)  # type: ignore[no-untyped-call]
        result = torch.empty(length, dtype=args[0].dtype, device=CPU)
        if is_masked:
            return result, replace(items, where=("and", items.where, others[0].value), whole=-1)
        repeats = ("!=", *map(self._sizes.expression, (length, args[0].numel())))
        differ = ("!=", items.value, substituted(items.value, {AT: LATER}))
        self._state(("or", repeats, differ), items, pairs=True)
        return result, None

    def _derive(
        self, name: str, args: Any, meanings: list[Any], result: Tensor, real: _Scalar
    ) -> _Items | _Scalar | None:
        first = meanings[0]
        if first is None or not isinstance(args[0], Tensor):
            return None
        is_logical = all(getattr(it, "dtype", None) == torch.bool for it in args)
        if name in _KEEP_VALUES or name in _RESHAPES:
            fits = result.dtype in _SIGNED and result.itemsize >= args[0].itemsize
            is_same = result.dtype == args[0].dtype and result.dim() <= max(args[0].dim(), 1)
            return first if is_same or (fits and not is_logical and name in _KEEP_VALUES) else None
        if name in _NEGATIONS and is_logical:
            return self._elementwise("not", torch.sym_not, args, meanings)
        if len(args) == 2 and name in (_LOGIC if is_logical else _ARITHMETIC):
            is_mixed = not is_logical and any(
                getattr(it, "dtype", None) == torch.bool for it in args
            )
            if is_mixed and not (name == "mul" and all(isinstance(it, _Items) for it in meanings)):
                return None
            return self._elementwise(*(_ARITHMETIC | _LOGIC)[name], args, meanings)
        if not isinstance(first, _Items):
            return first if name in ("all", "any") and is_logical else None
        if len(args) == 1 and name in (("all", "any") if is_logical else _EXTREMES):
            return functools.cache(lambda: self._reduced(_EXTREMES.get(name, name), first, real))
        if first.whole is not None:
            return None
        count = self._sizes.expression(result.numel())
        match name, args[1:]:
            case "diff", ():
                return _Items(("-", _shifted(first.value, 1), first.value), count, None)
            case "getitem", (slice(start=None | int() as start, step=None),) if (start or 0) >= 0:
                return _Items(_shifted(first.value, start or 0), count, None)
            case "getitem", (int() | torch.SymInt() as index,) if not isinstance(index, bool):
                position = self._sizes.expression(index)
                return self._item(first, ("+", position, first.count if index < 0 else 0), real)
        return None

    def _item(self, items: _Items, position: Expression, real: _Scalar) -> _Scalar:
        def number() -> Any:
            value = self._read(real())
            item = substituted(items.value, {AT: position})
            self._state(("==", item, self._sizes.expression(value)), None)
            return value

        return functools.cache(number)

    def _reduced(self, name: str, items: _Items, real: _Scalar) -> Any:
        value = self._read(real())
        number = self._sizes.expression(value)
        conditions = {
            "max": ("<=", items.value, number),
            "min": (">=", items.value, number),
            "all": ("or", ("==", number, 0), items.value),
            "any": ("or", ("!=", number, 0), ("not", items.value)),
        }
        self._state(conditions[name], items)
        return value != 0 if name in ("all", "any") else value

    def _elementwise(
        self, symbol: str, combine: Callable[..., Any], args: Any, meanings: list[Any]
    ) -> _Items | _Scalar | None:
        if None in meanings:
            return None
        tensors = [it for it in meanings if isinstance(it, _Items)]
        if not tensors:
            return functools.cache(lambda: combine(*(each() for each in meanings)))
        if len(tensors) > 1 and not _aligned(args, meanings):
            return None
        operands = (
            it.value if isinstance(it, _Items) else self._sizes.expression(it()) for it in meanings
        )
        return replace(tensors[0], value=(symbol, *operands))


def _aligned(tensors: Any, meanings: list[Any]) -> bool:
    """Whether `AT` means the same element of two tensors."""
    one, other = meanings
    is_alike = (one.whole, one.where) == (other.whole, other.where)
    return is_alike and bool(tensors[0].shape == tensors[1].shape)


def _shifted(value: Expression, by: int) -> Expression:
    return substituted(value, {AT: ("+", AT, by)}) if by else value


def _is_small(tensor: Tensor) -> bool:
    return isinstance(count := tensor.numel(), int) and count <= MAX_REAL_ELEMENTS


@contextmanager
def _on_real_tensors() -> Iterator[None]:
    with unwatched(), modes.without_dispatch_modes():
        yield
