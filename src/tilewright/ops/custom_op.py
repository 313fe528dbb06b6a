"""How autograd and `torch.compile` see a generated operator: as an opaque custom operator."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from tilewright.compat.dispatcher import hidden_from_dynamo
from tilewright.ops.formula import Formula
from tilewright.ops.runner import Runner

_OPERATOR = "tilewright::pointwise"
_runners: dict[str, Runner] = {}


class WithoutDerivative(torch.autograd.Function):
    """An autograd function whose backward pass raises, so that no gradient is silently wrong."""

    @staticmethod
    def forward(context: Any, name: str, runner: Runner, *args: Any) -> Any:
        context.function = name
        return runner.run(args)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> NoReturn:
        raise RuntimeError(
            f"the function {context.function} has no derivative: call it inside a"
            " torch.autograd.Function that has one"
        )


def register(formula: Formula, runner: Runner) -> str:
    """Return the runner's name in graphs. Those are cached on disk, so it depends on the source."""
    digest = hashlib.sha256(repr((formula.body.src, formula.rules)).encode()).hexdigest()[:16]
    name = f"{formula.body.__name__}-{digest}-{len(_runners)}"
    _runners[name] = runner
    return name


def call(name: str, args: Sequence[Any], outs: Sequence[Any]) -> Any:
    """Put a call in the graph that is being traced. `kinds` tells in which list each input is."""
    tensors = [each for each in args if _kind(each) == "t"]
    numbers = [each for each in args if _kind(each) == "n"]
    strings = [_text(each) for each in args if _kind(each) in "sa"]
    kinds = "".join([_kind(each) for each in args])
    results = list(torch.ops.tilewright.pointwise(name, kinds, tensors, numbers, strings))
    for at, out in enumerate(outs):
        if out is not None:
            if out.shape != results[at].shape:
                out.resize_(results[at].shape)
            results[at] = out.copy_(results[at])
    return results[0] if len(results) == 1 else tuple(results)


def _kind(value: Any) -> str:
    if isinstance(value, str):
        return "s"
    if isinstance(value, (tuple, list)) and all([isinstance(each, int) for each in value]):  # noqa: C419
        return "a"
    if isinstance(value, (int, float)):
        return "n"
    if isinstance(value, torch.Tensor):
        return "t"
    if value is None:
        return "-"
    raise TypeError(f"torch.compile cannot pass a {type(value).__name__} to this function")


def _text(value: Any) -> str:
    """Axes travel among the strings."""
    return value if isinstance(value, str) else " ".join([str(axis) for axis in value])


def _arguments(kinds: str, *lists: Sequence[Any]) -> tuple[Any, ...]:
    sources = dict(zip("tns-", [*map(iter, lists), itertools.repeat(None)], strict=True))
    sources["a"] = (tuple(map(int, text.split())) for text in sources["s"])
    return tuple(next(sources[kind]) for kind in kinds)


def _listed(results: Any) -> list[torch.Tensor]:
    return list(results) if isinstance(results, tuple) else [results]


@hidden_from_dynamo
def _run(name: str, kinds: str, *lists: Sequence[Any]) -> list[torch.Tensor]:
    return _listed(_runners[name].run(_arguments(kinds, *lists)))


def _run_fake(name: str, kinds: str, *lists: Sequence[Any]) -> list[torch.Tensor]:
    return _listed(_runners[name].fake(_arguments(kinds, *lists)))


def _save_function_name(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.function = inputs[0].partition("-")[0]


torch.library.define(
    _OPERATOR,
    "(str name, str kinds, Tensor[] tensors, Scalar[] numbers, str[] strings) -> Tensor[]",
)
torch.library.impl(_OPERATOR, "default", _run)
torch.library.register_fake(_OPERATOR, _run_fake)
torch.library.register_autograd(
    _OPERATOR, WithoutDerivative.backward, setup_context=_save_function_name
)
