"""`@pointwise` and `@rowwise`: a Triton function of one element, or one row, as an operator."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from torch.autograd.graph import increment_version
from torch.compiler import is_compiling

from tilewright.compat.guards import needs_autograd
from tilewright.errors import UsageError
from tilewright.ops import custom_op, formula, operands, plan
from tilewright.ops.errors import UnsupportedCall
from tilewright.ops.formula import Formula
from tilewright.ops.promotion import Priority, RuntimeInput
from tilewright.ops.rows import plan as row_plan
from tilewright.ops.rows.tiling import RowTiling
from tilewright.ops.rows.tracing import RowFormula
from tilewright.ops.runner import Runner
from tilewright.ops.schedule import Schedule
from tilewright.ops.tiling import Tiling


class Generated:
    """An operator that takes a function's arguments, any of them as tensors, and `out=`."""

    def __init__(self, formula: Formula) -> None:
        functools.update_wrapper(self, formula.body.fn)
        self.formula = formula
        self._parameters = parameters = formula.parameters
        self._count = len(parameters.names)
        self._runner = Runner(parameters.function, self.schedule, parameters.varying)
        self._name_in_graphs = custom_op.register(formula, self._runner)

    def schedule(self, schedule: Schedule, args: Sequence[Any], outs: Sequence[Any]) -> Any:
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, outs = self._bind(args, kwargs)
        if is_compiling():
            return custom_op.call(self._name_in_graphs, args, outs)
        if needs_autograd(args + outs):
            return self._run_under_autograd(args, outs)
        if not outs:
            return self._runner.run(args)
        results = self._runner.run(args, outs)
        increment_version(results)
        return results

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """Return the source of the kernels that this call would launch, or "" if there is none."""
        return self._runner.source(*self._bind(args, kwargs))

    def __repr__(self) -> str:
        kind = type(self).__name__.lower()
        return f"<{kind} {self._parameters.function}({', '.join(self._parameters.names)})>"

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        if not kwargs and len(args) == self._count:
            return args, ()
        out = kwargs.pop("out", None)
        if out is not None:
            outs = tuple(out) if isinstance(out, (tuple, list)) else (out,)
        else:
            numbered = [key for key in kwargs if key.startswith("out") and key[3:].isdecimal()]
            count = max([int(key[3:]) + 1 for key in numbered], default=0)
            outs = tuple([kwargs.pop(f"out{at}", None) for at in range(count)])
        return self._parameters.bind(args, kwargs), outs

    def _run_under_autograd(self, args: tuple[Any, ...], outs: tuple[Any, ...]) -> Any:
        name = self._parameters.function
        if outs:
            raise RuntimeError(
                f"{name}(): functions with out=... arguments don't support automatic"
                " differentiation, but one of the arguments requires grad."
            )
        return custom_op.WithoutDerivative.apply(name, self._runner, *args)  # type: ignore[no-untyped-call]


class Pointwise(Generated):
    def __init__(self, formula: Formula, is_tensor: Sequence[bool] | None) -> None:
        super().__init__(formula)
        self._is_tensor = is_tensor

    def schedule(self, schedule: Schedule, args: Sequence[Any], outs: Sequence[Any]) -> Any:
        parameters = self._parameters
        call = operands.gather(parameters, args, outs, schedule.backend)
        operands.refuse_complex(parameters, call)
        declared = zip(parameters.names, call.inputs, self._is_tensor or (), strict=False)
        for name, each, wanted in declared:
            if wanted != (isinstance(each, RuntimeInput) and each.priority is not Priority.NUMBER):
                must = "must" if wanted else "must not"
                raise UnsupportedCall(f"{parameters.function}'s `{name}` {must} be a tensor")
        return plan.make(self.formula, call, schedule.backend).run(schedule)


class Rowwise(Generated):
    """It also takes `dim=-1` and `keepdim=False`, which follow the inputs in its runner."""

    def schedule(self, schedule: Schedule, args: Sequence[Any], outs: Sequence[Any]) -> Any:
        *inputs, dim, keepdim = args
        call = operands.gather(self._parameters, inputs, outs, schedule.backend)
        operands.refuse_complex(self._parameters, call)
        return row_plan.make(self.formula, call, schedule.backend, dim, keepdim).run(schedule)

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        options = kwargs.pop("dim", -1), kwargs.pop("keepdim", False)
        inputs, outs = super()._bind(args, kwargs)
        return inputs + options, outs


@overload
def pointwise(function: Callable[..., Any], /) -> Pointwise: ...
@overload
def pointwise(
    *,
    promotion_methods: str | Sequence[Any] | None = None,
    is_tensor: Sequence[bool] | None = None,
    tiling: Tiling | None = None,
) -> Callable[[Callable[..., Any]], Pointwise]: ...
def pointwise(
    function: Callable[..., Any] | None = None,
    /,
    *,
    promotion_methods: str | Sequence[Any] | None = None,
    is_tensor: Sequence[bool] | None = None,
    tiling: Tiling | None = None,
) -> Any:
    """Turn a scalar Triton function, with or without `triton.jit`, into an operator on tensors.

    `promotion_methods` is one of PyTorch's kinds of promotion, like `"INT_TO_FLOAT"`, or a tuple
    for each result with the inputs that decide its dtype, like `[(1, 2, "DEFAULT")]`. Without it,
    results get the dtypes that the same expression has in PyTorch. `is_tensor` says of each input
    that it must, or must not, be a tensor. `tiling` replaces the back end's.
    """

    def decorate(function: Callable[..., Any]) -> Pointwise:
        body = formula.jit(function)
        count = len(formula.Parameters.of(body.fn).names)
        if is_tensor is not None and not (
            isinstance(is_tensor, list | tuple) and len(is_tensor) == count
        ):
            raise UsageError(f"is_tensor needs a bool for each of {body.__name__}'s {count} inputs")
        if tiling is not None and not isinstance(tiling, Tiling):
            raise UsageError(f"tiling must be a tilewright.ops.Tiling, not {tiling!r}")
        rules = formula.parse_rules(promotion_methods, count)
        return Pointwise(Formula(body, rules, tiling), is_tensor)

    return decorate if function is None else decorate(function)


@overload
def rowwise(function: Callable[..., Any], /) -> Rowwise: ...
@overload
def rowwise(
    *, promotion_methods: str | Sequence[Any] | None = None, tiling: RowTiling | None = None
) -> Callable[[Callable[..., Any]], Rowwise]: ...
def rowwise(
    function: Callable[..., Any] | None = None,
    /,
    *,
    promotion_methods: str | Sequence[Any] | None = None,
    tiling: RowTiling | None = None,
) -> Any:
    """Turn a Triton function of one row into an operator over any axes of tensors.

    The function gets each tensor as a 1-D row of any length, and may reduce and scan it. The
    operator also takes `dim=-1`, `keepdim=False` and `out=`. The options are as for `pointwise`.
    """

    def decorate(function: Callable[..., Any]) -> Rowwise:
        body = formula.jit(function, "rowwise")
        names = formula.Parameters.of(body.fn).names
        if taken := [name for name in names if name in ("dim", "keepdim")]:
            raise UsageError(
                f"{body.__name__} has a parameter `{taken[0]}`, but that keyword is the operator's"
            )
        if tiling is not None and not isinstance(tiling, RowTiling):
            raise UsageError(f"tiling must be a tilewright.ops.RowTiling, not {tiling!r}")
        return Rowwise(RowFormula(body, formula.parse_rules(promotion_methods, len(names)), tiling))

    return decorate if function is None else decorate(function)
