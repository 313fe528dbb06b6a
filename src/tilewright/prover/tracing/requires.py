"""Calls a user's `requires` so that Python's own functions keep a tensor's contents symbolic.

`int(ids.max())` and `len(set(ids.tolist()))` would otherwise each need a plain number.
"""

import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch


class Listed(Sequence[Any]):
    """What `tolist` gives inside `requires`."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return int(self.tensor.shape[0])

    def __getitem__(self, index: Any) -> Any:
        part = self.tensor[index]
        return Listed(part) if part.dim() else part.item()

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return list(self) == (list(other) if isinstance(other, Listed) else other)


class _LikeInt(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int | torch.SymInt)

    def __call__(cls, value: Any = 0, *more: Any) -> Any:
        if isinstance(value, torch.Tensor) and not value.is_floating_point():
            value = value.item()
        return value if isinstance(value, torch.SymInt) else int(value, *more)


def _on_rows(builtin: Callable[..., Any], instead: Callable[[Any], Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        row = args[0].tensor if len(args) == 1 and isinstance(args[0], Listed) else None
        if len(args) == 1 and builtin is not set and isinstance(args[0], torch.Tensor):
            row = args[0]
        is_row = row is not None and row.dim() == 1 and not kwargs
        return instead(row) if is_row else builtin(*args, **kwargs)

    return call


def _len(value: Any) -> Any:
    tensor = value.tensor if isinstance(value, Listed) else value
    return tensor.shape[0] if isinstance(tensor, torch.Tensor) and tensor.dim() else len(value)


_BUILTINS = {
    "int": _LikeInt("int", (), {}),
    "len": _len,
    "min": _on_rows(min, torch.min),
    "max": _on_rows(max, torch.max),
    "set": _on_rows(set, lambda row: Listed(row.unique())),
}


def with_symbolic_builtins(requires: Callable[..., Any]) -> Callable[..., Any]:
    """This does not reach into the functions that it calls."""
    if not isinstance(requires, types.FunctionType):
        return requires
    names = _BUILTINS | requires.__globals__
    copy = types.FunctionType(
        requires.__code__, names, requires.__name__, requires.__defaults__, requires.__closure__
    )
    copy.__kwdefaults__ = requires.__kwdefaults__
    return copy


def is_met(outcome: Any) -> bool:
    """`requires` may assert and return nothing, or return a condition, or several."""
    if isinstance(outcome, list | tuple | Iterator):
        return all(map(is_met, outcome))
    return outcome is None or bool(outcome.all() if torch.is_tensor(outcome) else outcome)
