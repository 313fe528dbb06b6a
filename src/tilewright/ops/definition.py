"""Which calls an operator of the library supports. The others fall back to PyTorch."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch

from tilewright.ops import dtypes, promotion
from tilewright.ops.errors import UnsupportedCall
from tilewright.ops.formula import Formula, Parameters, Promotion, PromotionRule
from tilewright.ops.operands import Operands
from tilewright.ops.promotion import CallDtypes, Priority


@dataclass(frozen=True)
class OperatorDefinition:
    """An operator's type promotion, and the calls that it supports.

    `operands` are the positions of the inputs that take part in promotion: by default, the
    parameters without a default. `takes` lists the common dtypes that the formula supports.
    `mixed_dtypes` allows those tensors and the output to differ in dtype: by default, if there are
    several operands. A call is rejected if `unless` returns true for its arguments.
    """

    takes: Collection[torch.dtype] = dtypes.ALL
    promotion: Promotion | Callable[..., Promotion] = Promotion.DEFAULT
    _: KW_ONLY
    operands: tuple[int, ...] = ()
    mixed_dtypes: bool | None = None
    unless: Callable[..., Any] | None = None

    def apply(self, formula: Formula, parameters: Parameters, call: Operands) -> Formula:
        """Return `formula` with the promotion rule for this call, or reject the call."""
        deciding = self.operands or tuple(range(len(parameters.names) - len(parameters.defaults)))
        mixed = len(deciding) > 1 if self.mixed_dtypes is None else self.mixed_dtypes
        for at, (name, value) in enumerate(zip(parameters.names, call.values, strict=True)):
            if value is None and parameters.defaults.get(name, ...) is not None:
                raise UnsupportedCall(f"`{name}` is None")
            if torch.is_tensor(value) and at > max(deciding):
                raise UnsupportedCall(f"`{name}` is a tensor")
        if (common := promotion.common_dtype(call.inputs, deciding)) not in self.takes:
            raise UnsupportedCall(f"it does not take {common}")
        given = promotion.runtime_inputs(call.inputs, deciding)
        if not mixed and any(it.dtype != common for it in given if it.priority < Priority.NUMBER):
            raise UnsupportedCall("its inputs differ in dtype")
        if self.unless is not None and self.unless(*call.values):
            raise UnsupportedCall("these arguments are a special case")

        kind = self.promotion(*call.values) if callable(self.promotion) else self.promotion
        formula = replace(formula, rules=(PromotionRule(deciding, kind),), results=1)
        types = promotion.decide(formula, call.inputs, torch.get_default_dtype())
        _check_numbers(call, deciding, types)
        if not mixed and any(out.dtype != types.results[0] for out in call.outs if out is not None):
            raise UnsupportedCall("the output's dtype is not the result's")
        return formula


def _check_numbers(call: Operands, deciding: Collection[int], types: CallDtypes) -> None:
    """PyTorch's operators variously wrap, truncate or reject a number that does not fit."""
    result = types.results[0]
    for at, (each, value) in enumerate(zip(call.inputs, call.values, strict=True)):
        if isinstance(each, promotion.Constexpr) or each.loaded:
            continue
        dtype = types.casts[at][0]
        if at not in deciding and (
            each.dtype is torch.bool or dtype.is_floating_point > result.is_floating_point
        ):
            raise UnsupportedCall(f"{value} does not fit in {result}")
        if dtype in dtypes.INTEGERS:
            limits = torch.iinfo(dtype)
            if not limits.min <= value <= limits.max:
                raise UnsupportedCall(f"{value} does not fit in {dtype}")
