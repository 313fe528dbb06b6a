"""How autograd and `torch.compile` see a pointwise function: as an opaque operator."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from tilewright.ops import backends
from tilewright.ops.formula import Formula
from tilewright.ops.runner import Runner
from tilewright.ops.tensor_tests import hidden_from_dynamo

_OPERATOR = "tilewright::pointwise"
_runners: dict[str, Runner] = {}


class WithoutDerivative(torch.autograd.Function):
    """Lets the forward pass run, and fails a backward pass that would otherwise be wrong."""

    @staticmethod
    def forward(context: Any, name: str, runner: Runner, *args: Any) -> Any:
        context.function = name
        return runner.run(args)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> NoReturn:
        raise RuntimeError(
            f"the pointwise function {context.function} has no derivative: call it inside a"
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
    words = [each for each in args if _kind(each) == "w"]
    kinds = "".join([_kind(each) for each in args])
    results = list(torch.ops.tilewright.pointwise(name, kinds, tensors, numbers, words))
    for at, out in enumerate(outs):
        if out is not None:
            if out.shape != results[at].shape:
                out.resize_(results[at].shape)
            results[at] = out.copy_(results[at])
    return results[0] if len(results) == 1 else tuple(results)


def _kind(value: Any) -> str:
    if isinstance(value, str):
        return "w"
    if isinstance(value, (int, float)):
        return "n"
    if isinstance(value, torch.Tensor):
        return "t"
    if value is None:
        return "-"
    raise TypeError(f"torch.compile cannot pass a {type(value).__name__} to a pointwise function")


def _arguments(kinds: str, *columns: Sequence[Any]) -> tuple[Any, ...]:
    sources = dict(zip("tnw-", [*map(iter, columns), itertools.repeat(None)], strict=True))
    return tuple(next(sources[kind]) for kind in kinds)


@hidden_from_dynamo
def _run(name: str, kinds: str, *columns: Sequence[Any]) -> list[torch.Tensor]:
    results = _runners[name].run(_arguments(kinds, *columns))
    return list(results) if isinstance(results, tuple) else [results]


def _shapes(name: str, kinds: str, *columns: Sequence[Any]) -> list[torch.Tensor]:
    plan = _runners[name].plan(_arguments(kinds, *columns), (), backends.current())
    return [
        torch.empty_strided(*view, dtype=dtype, device=plan.operands.device)
        for view, dtype in zip(plan.views, plan.stored, strict=True)
    ]


def _note_function(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.function = inputs[0].partition("-")[0]


torch.library.define(
    _OPERATOR, "(str name, str kinds, Tensor[] tensors, Scalar[] numbers, str[] words) -> Tensor[]"
)
torch.library.impl(_OPERATOR, "default", _run)
torch.library.register_fake(_OPERATOR, _shapes)
torch.library.register_autograd(_OPERATOR, WithoutDerivative.backward, setup_context=_note_function)
