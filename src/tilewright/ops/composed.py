"""The library's other operators: Python that reads ATen's arguments, and schedules formulas."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tilewright.ops import dtypes, operands, overrides, plan
from tilewright.ops.errors import UnsupportedCall
from tilewright.ops.formula import Formula, Promotion, PromotionRule, jit
from tilewright.ops.launches import Argument, plain
from tilewright.ops.layout import TensorGeometry
from tilewright.ops.operators import OPERATORS, AtenOperator, forms
from tilewright.ops.promotion import CallDtypes, Constexpr
from tilewright.ops.rows import plan as row_plan
from tilewright.ops.rows.tracing import RowFormula
from tilewright.ops.runner import Runner
from tilewright.ops.schedule import Schedule


def scalar(function: Callable[..., Any]) -> Formula:
    return Formula(jit(function))


def row(function: Callable[..., Any]) -> RowFormula:
    return RowFormula(jit(function))


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise UnsupportedCall(otherwise)


@dataclass(frozen=True, slots=True)
class Call:
    """What an operator's function works with. `outs` are the given outputs."""

    schedule: Schedule
    outs: Sequence[Any]

    def check(self, tensor: Any, takes: Collection[torch.dtype] = dtypes.STORED) -> None:
        """Reject anything but a tensor on the device whose memory holds its values."""
        backend = self.schedule.backend
        require(isinstance(tensor, torch.Tensor), "a tensor is missing")
        require(tensor.device.type == backend.device, f"a tensor is not on {backend.device}")
        operands.check_tensor("an input", tensor, backend)
        require(tensor.dtype in takes, f"it does not take {tensor.dtype}")
        require(not (tensor.is_neg() or tensor.is_conj()), "a view is negated or conjugated")

    def empty(
        self, like: torch.Tensor, geometry: TensorGeometry, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        return self.schedule.allocate(geometry, dtype or like.dtype, like.device)

    def fill(self, out: torch.Tensor, formula: Formula, *inputs: Any, kept: int = -1) -> None:
        """Write a scalar formula to all of `out`. It gets each input but `kept` in out's dtype."""
        backend = self.schedule.backend
        converted = tuple(at for at in range(len(inputs)) if at != kept)
        rule = PromotionRule(converted, Promotion.NO_OPMATH, common=out.dtype)
        if out.dtype in dtypes.ALL:  # An override is not written for bytes or pairs.
            formula = overrides.chosen(formula, backend)
        call = operands.gather(formula.parameters, inputs, (out,), backend)
        formula = replace(formula, rules=(rule,), results=1)
        plan.make(formula, call, backend, fills=True).run(self.schedule)

    def rows(
        self,
        formula: Formula,
        *inputs: Any,
        dim: Any,
        keepdim: bool = False,
        results: Sequence[torch.dtype],
        first_as: torch.dtype | None = None,
        sums: bool = False,
    ) -> Any:
        """Apply a row function, with contiguous results. Narrow floats reach it as float32.

        The first input is a tensor. It is converted to `first_as`, and numbers to its dtype.
        PyTorch has rules of its own for empty rows, unless the function only `sums` them.
        """
        backend = self.schedule.backend
        formula = overrides.chosen(formula, backend)
        call = operands.gather(formula.parameters, inputs, self.outs, backend)
        require(type(keepdim) is bool, "keepdim is not a bool")
        first = first_as or inputs[0].dtype
        require({first, *results} <= dtypes.ALL, "it takes no complex numbers or fp8")
        for out, dtype in zip(self.outs, results, strict=False):
            require(out.dtype == dtype, "the output's dtype is not the result's")
        casts = [
            ()
            if isinstance(each, Constexpr)
            else (dtypes.widened(each.dtype if each.loaded else first),)
            for each in call.inputs
        ]
        types = CallDtypes(((first, dtypes.widened(first)), *casts[1:]), tuple(results))
        planned = row_plan.make(formula, call, backend, dim, keepdim, types=types, contiguous=True)
        require(sums or all(planned.shape[axis] for axis in planned.along), "its rows are empty")
        return planned.run(self.schedule)


def fitted(value: Any, dtype: torch.dtype) -> Any:
    """Return a number, or a 0-dim tensor, that PyTorch would store in `dtype` without an error."""
    number = plain(value)
    if isinstance(number, torch.Tensor):
        require(not number.dim(), "the value is a tensor with axes")
        if number is value:
            require(dtype.is_complex or not number.is_complex(), "the value is complex")
            return value
        number = number.item()
    require(type(number) in (bool, int, float, complex), "the value is not a Python number")
    require(dtype.is_complex or type(number) is not complex, "the value is complex")
    low: float = -(2**63)
    high: float = 2**63 - 1
    if dtype in dtypes.INTEGERS:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    elif dtype is not torch.bool and type(number) in (float, complex):
        low, high = -torch.finfo(dtype).max, torch.finfo(dtype).max
    elif dtype is not torch.bool:
        low, high = max(low, -torch.finfo(dtype).max), min(high, torch.finfo(dtype).max)
    has_infinity = dtype.to_real() in dtypes.FLOATS
    for part in (number.real, number.imag):
        fits = low <= part <= high or (has_infinity and not math.isfinite(part))
        require(fits, f"{number} does not fit in {dtype}")
    return replace(value, limits=(low, high)) if isinstance(value, Argument) else value


def composed(
    formula: Formula,
    *,
    name: str = "",
    out: bool = False,
    in_place: bool = False,
    varying: Collection[str] = (),
    finish: Callable[[Sequence[Any], Any], Any] | None = None,
    stands_for: Sequence[str] = (),
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that adds a function of a `Call` and ATen's arguments to the library.

    It runs once for each layout and each value of its other arguments, and may do nothing to
    tensors but through the call. The `varying` numbers may only be passed on to formulas. With
    `out` and `in_place` it has these forms too, whose outputs are in the call.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        _, *parameters = inspect.signature(function).parameters.values()
        names, own = [each.name for each in parameters], name or function.__name__

        def scheduler(schedule: Schedule, args: Sequence[Any], outs: Sequence[Any]) -> Any:
            require(all(map(torch.is_tensor, outs)), "the output is not a tensor")
            return function(Call(schedule, outs), **dict(zip(names, args, strict=True)))

        for form in forms(own) if in_place else [own]:
            OPERATORS[form] = AtenOperator(
                form,
                inspect.Signature(parameters),
                Runner(form, scheduler, [names.index(each) for each in varying]),
                formula,
                takes_out=out,
                finish=finish,
                stands_for=stands_for,
            )
        return function

    return decorate
