"""The library's pointwise operators: scalar formulas, and the calls that each takes."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import torch

from tilewright.ops import dispatch, dtypes, operands, overrides, plan, promotion
from tilewright.ops.errors import UnsupportedCall
from tilewright.ops.formula import Formula, Parameters, Promotion, PromotionRule, jit
from tilewright.ops.operands import Operands
from tilewright.ops.operators import OPERATORS, AtenOperator, forms
from tilewright.ops.promotion import CallDtypes, Priority
from tilewright.ops.runner import Runner
from tilewright.ops.schedule import Schedule

_COMPLEX: dict[Formula, tuple[Formula, dict[str, Any]]] = {}
"""What takes a formula's place for complex numbers, and how its rules differ."""


@dataclass(frozen=True)
class aten:
    """A decorator that adds a scalar function to the library, as the ATen operator of its name.

    `operands` are the positions of the inputs that take part in promotion: by default, the
    parameters without a default. `takes` lists the common dtypes that the formula supports.
    `mixed_dtypes` allows those tensors and the output to differ in dtype: by default, if there are
    several operands. A call is rejected if `unless` returns true for its arguments.

    The function is `also` these operators, or their other overloads. It has `further` results of
    these dtypes, and `needs` these. A `contiguous` result does not follow the inputs' layout.
    """

    takes: Collection[torch.dtype] = dtypes.ALL
    promotion: Promotion | Callable[..., Promotion] = Promotion.DEFAULT
    _: KW_ONLY
    operands: tuple[int, ...] = ()
    mixed_dtypes: bool | None = None
    unless: Callable[..., Any] | None = None
    also: tuple[str, ...] = ()
    further: tuple[torch.dtype, ...] = ()
    needs: tuple[torch.dtype, ...] = ()
    contiguous: bool = False

    def __call__(self, function: Callable[..., Any]) -> Any:
        """Return a Triton function, which other formulas may call."""
        formula, signature = Formula(jit(function)), inspect.signature(function)
        for name in filter(dispatch.exists, (function.__name__, *self.also)):
            for form in forms(name):
                runner = Runner(form, partial(self._schedule, formula), formula.parameters.varying)
                operator = AtenOperator(form, signature, runner, formula, takes_out=True)
                if (first := OPERATORS.setdefault(form, operator)) is not operator and self.also:
                    first.variant = operator
        return formula.body

    def _schedule(
        self, formula: Formula, schedule: Schedule, args: Sequence[Any], outs: Sequence[Any]
    ) -> Any:
        parameters, backend = formula.parameters, schedule.backend
        call = operands.gather(parameters, args, outs, backend)
        deciding = self.operands or tuple(range(len(parameters.names) - len(parameters.defaults)))
        mixed = len(deciding) > 1 if self.mixed_dtypes is None else self.mixed_dtypes
        common, own = promotion.common_dtype(call.inputs, deciding), self
        if common in dtypes.COMPLEX and formula in _COMPLEX:
            formula, changes = _COMPLEX[formula]
            own = replace(self, **changes)
        elif common not in self.takes:
            raise UnsupportedCall(f"it does not take {common}")
        if lacking := [dtype for dtype in own.needs if not backend.has(dtype)]:
            raise UnsupportedCall(f"it needs {lacking[0]}, which the {backend.name} back end lacks")
        own._check(parameters, call, deciding, common, mixed=mixed)

        kind = own.promotion(*call.values) if callable(own.promotion) else own.promotion
        rules = tuple(PromotionRule(deciding, kind, result=it) for it in (None, *self.further))
        formula = replace(overrides.chosen(formula, backend), rules=rules, results=len(rules))
        types = promotion.decide(formula, call.inputs, torch.get_default_dtype())
        _check_numbers(call, deciding, types)
        for out, result in zip(call.outs, types.results, strict=False):
            is_exact = (
                not mixed
                or result in dtypes.FLOAT8
                or (out is not None and out.dtype in dtypes.FLOAT8)
            )
            if is_exact and out is not None and out.dtype != result:
                raise UnsupportedCall("the output's dtype is not the result's")
        return plan.make(formula, call, backend, contiguous=own.contiguous).run(schedule)

    def _check(
        self,
        parameters: Parameters,
        call: Operands,
        deciding: Sequence[int],
        common: torch.dtype,
        *,
        mixed: bool,
    ) -> None:
        for at, (name, value) in enumerate(zip(parameters.names, call.values, strict=True)):
            if value is None and parameters.defaults.get(name, ...) is not None:
                raise UnsupportedCall(f"`{name}` is None")
            if torch.is_tensor(value) and at > max(deciding):
                raise UnsupportedCall(f"`{name}` is a tensor")
        given = promotion.runtime_inputs(call.inputs, deciding)
        tensors = {each.dtype for each in given if each.priority < Priority.NUMBER}
        if tensors - {common} and (not mixed or tensors & dtypes.FLOAT8):
            raise UnsupportedCall("its inputs differ in dtype")
        if self.unless is not None and self.unless(*call.values):
            raise UnsupportedCall("these arguments are a special case")


def on_complex(**changes: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator for what the operator of a function's name computes on complex numbers.

    They arrive as pairs. `changes` are to the fields of the operator's `aten`.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        formula, real = Formula(jit(function)), OPERATORS[function.__name__].formula
        assert real is not None
        _COMPLEX[real] = formula, changes
        return formula.body

    return decorate


def _check_numbers(call: Operands, deciding: Collection[int], types: CallDtypes) -> None:
    """PyTorch's operators variously wrap, truncate or reject a number that does not fit."""
    result = types.results[0]
    for at, (each, value) in enumerate(zip(call.inputs, call.values, strict=True)):
        if isinstance(each, promotion.Constexpr) or each.loaded:
            continue
        dtype = types.casts[at][0]
        if at not in deciding and (
            each.dtype is torch.bool or dtypes.category(dtype) > max(dtypes.category(result), 1)
        ):
            raise UnsupportedCall(f"{value} does not fit in {result}")
        if dtype in dtypes.INTEGERS:
            limits = torch.iinfo(dtype)
            if not limits.min <= value <= limits.max:
                raise UnsupportedCall(f"{value} does not fit in {dtype}")
