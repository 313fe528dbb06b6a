"""The library's operators: formulas that implement ATen's, and fall back to PyTorch."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
from torch.autograd.graph import increment_version
from torch.compiler import is_compiling

from tilewright.compat.guards import needs_autograd
from tilewright.errors import UsageError
from tilewright.ops import dispatch, dtypes, overrides, promotion
from tilewright.ops.backends import Backend
from tilewright.ops.errors import RejectedCall, UnsupportedCall
from tilewright.ops.formula import Formula, Parameters, Promotion, PromotionRule, jit
from tilewright.ops.operands import Operands
from tilewright.ops.promotion import CallDtypes, Priority
from tilewright.ops.runner import FormulaRunner, log

OPERATORS: dict[str, "AtenOperator"] = {}
"""Every operator by name, and its in-place form if ATen has one. The library fills this."""


class AtenOperator:
    """An operator with the name and the arguments of one in `torch.ops.aten`."""

    def __init__(self, name: str, formula: Formula, definition: "aten") -> None:
        self.__name__, self.__doc__ = name, f"`torch.ops.aten.{name}` as a Triton kernel."
        self.formula, self.parameters = formula, formula.parameters
        self._definition, self._binding = definition, dispatch.binding(name)
        self._in_place = name.endswith("_")
        self._trailing_defaults = self.parameters.trailing_defaults
        self._runner = FormulaRunner(name, self.parameters, self._choose)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_compiling():
            inputs, outs = self._bind(args, kwargs, "out")
            if inputs and not needs_autograd(inputs + outs):
                try:
                    result = self._runner.run(inputs, outs)
                except RejectedCall as reason:
                    log.debug("%s is left to PyTorch: %s", self.__name__, reason)
                else:
                    if outs:
                        increment_version(outs)
                    return result
        return self._fall_back(args, kwargs)

    def source(self, /, *args: Any, out: Any = None, **kwargs: Any) -> str:
        """Return the source of the kernel that this call would launch, or "" if there is none."""
        outs = args[:1] if self._in_place else () if out is None else (out,)
        return self._runner.source(self.parameters.bind(args, kwargs), outs)

    def kernels(self) -> Iterator[tuple[dispatch.AtenOverload, dispatch.PythonKernel]]:
        """Yield a kernel for each of ATen's overloads whose arguments the formula has."""
        for overload in dispatch.overloads(self.__name__):
            if len(overload.inputs) <= len(self.parameters.names):
                yield overload, self._kernel(overload.out or "out")

    def __repr__(self) -> str:
        return f"<tilewright.ops.{self.__name__}({', '.join(self.parameters.names)})>"

    def _choose(self, operands: Operands, backend: Backend) -> Formula:
        found = overrides.find(backend)
        for name, override in found.items():
            _check_override(name, override)
        formula = found.get(self.parameters.function, self.formula)
        return self._definition.apply(formula, self.parameters, operands)

    def _kernel(self, out_keyword: str) -> dispatch.PythonKernel:
        def kernel(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            inputs, outs = self._bind(args, kwargs, out_keyword)
            try:
                return self._runner.run(inputs, outs) if inputs else NotImplemented
            except RejectedCall as reason:
                log.debug("%s is left to PyTorch: %s", self.__name__, reason)
                return NotImplemented

        return kernel

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out_keyword: str
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Return the inputs and the outputs; no inputs if the arguments are not the formula's."""
        if not kwargs and (tail := self._trailing_defaults.get(len(args))) is not None:
            args, out = args + tail, None
        else:
            kwargs = dict(kwargs)
            out = None if self._in_place else kwargs.pop(out_keyword, None)
            try:
                args = self.parameters.bind(args, kwargs)
            except TypeError:
                return (), ()
        return args, args[:1] if self._in_place else () if out is None else (out,)

    def _fall_back(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (out := kwargs.pop("out", None)) is not None:
            kwargs["grad_input" if self.__name__.endswith("_backward") else "out"] = out
        elif not is_compiling():
            return self._binding(*args, **kwargs)
        return getattr(torch.ops.aten, self.__name__)(*args, **kwargs)


def _check_override(name: str, override: Formula) -> None:
    if name not in OPERATORS or name.endswith("_"):
        raise UsageError(
            f"the override {name} does not have the name of an operator of tilewright.ops. The"
            " in-place form uses the same override, and a helper's name must start with `_`"
        )
    wanted = OPERATORS[name].parameters.names
    if len(override.parameters.names) != len(wanted):
        raise UsageError(f"the override {name} must take ({', '.join(wanted)})")


@dataclass(frozen=True)
class aten:
    """A decorator that adds a scalar function to the library, as the ATen operator of its name.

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

    def __call__(self, function: Callable[..., Any]) -> Any:
        """Return a Triton function, which other formulas may call."""
        formula = Formula(jit(function))
        for name in (function.__name__, f"{function.__name__}_"):
            if hasattr(torch.ops.aten, name):
                OPERATORS[name] = AtenOperator(name, formula, self)
        return formula.body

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
