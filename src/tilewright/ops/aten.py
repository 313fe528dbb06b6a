"""An operator of the library: a formula that stands for one of ATen's, where it covers a call."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.graph import increment_version
from torch.compiler import is_compiling

from tilewright.errors import UsageError
from tilewright.ops import dispatch, dtypes, formula, overrides
from tilewright.ops.backends import Backend
from tilewright.ops.definition import Definition
from tilewright.ops.errors import Refusal
from tilewright.ops.formula import Formula, Promotion
from tilewright.ops.operands import Operands
from tilewright.ops.runner import Runner, log
from tilewright.ops.tensor_tests import needs_autograd

OPERATORS: dict[str, "Operator"] = {}
"""Every operator by name, and its in-place form if ATen has one. The library fills this."""


class Operator:
    """Call it as its namesake in `torch.ops.aten`. PyTorch runs what the kernels do not cover."""

    def __init__(self, name: str, definition: Definition) -> None:
        self.__name__, self.__doc__ = name, f"`torch.ops.aten.{name}` as a Triton kernel."
        self.formula, self.parameters = definition.formula, definition.formula.parameters
        self._definition, self._stock = definition, dispatch.binding(name)
        self._in_place = name.endswith("_")
        self._tails = self.parameters.tails
        self._runner = Runner(name, self.parameters, self._choose)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_compiling():
            inputs, outs = self._bind(args, kwargs, "out")
            if inputs and not needs_autograd(inputs + outs):
                try:
                    result = self._runner.run(inputs, outs)
                except Refusal as refusal:
                    log.debug("%s is left to PyTorch: %s", self.__name__, refusal)
                else:
                    if outs:
                        increment_version(outs)
                    return result
        return self._in_pytorch(args, kwargs)

    def source(self, /, *args: Any, out: Any = None, **kwargs: Any) -> str:
        """Return the source of the kernel that this call would launch, or "" if there is none."""
        outs = args[:1] if self._in_place else () if out is None else (out,)
        return self._runner.source(self.parameters.bind(args, kwargs), outs)

    def kernels(self) -> Iterator[tuple[dispatch.Overload, dispatch.Kernel]]:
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
        return self._definition.choose(operands, found.get(self.parameters.function))

    def _kernel(self, out_keyword: str) -> dispatch.Kernel:
        def kernel(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            inputs, outs = self._bind(args, kwargs, out_keyword)
            try:
                return self._runner.run(inputs, outs) if inputs else NotImplemented
            except Refusal as refusal:
                log.debug("%s is left to PyTorch: %s", self.__name__, refusal)
                return NotImplemented

        return kernel

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out_keyword: str
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Return the inputs and the outputs; no inputs if the arguments are not the formula's."""
        if not kwargs and (tail := self._tails.get(len(args))) is not None:
            args, out = args + tail, None
        else:
            kwargs = dict(kwargs)
            out = None if self._in_place else kwargs.pop(out_keyword, None)
            try:
                args = self.parameters.bind(args, kwargs)
            except TypeError:
                return (), ()
        return args, args[:1] if self._in_place else () if out is None else (out,)

    def _in_pytorch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (out := kwargs.pop("out", None)) is not None:
            kwargs["grad_input" if self.__name__.endswith("_backward") else "out"] = out
        elif not is_compiling():
            return self._stock(*args, **kwargs)
        return getattr(torch.ops.aten, self.__name__)(*args, **kwargs)


def _check_override(name: str, override: Formula) -> None:
    if name not in OPERATORS or name.endswith("_"):
        raise UsageError(
            f"the override {name} is not named as an operator of tilewright.ops. One function"
            " serves all forms, and a helper's name must start with `_`"
        )
    wanted = OPERATORS[name].parameters.names
    if len(override.parameters.names) != len(wanted):
        raise UsageError(f"the override {name} must take ({', '.join(wanted)})")


def aten(
    takes: Collection[torch.dtype] = dtypes.ALL,
    promotion: Promotion | Callable[..., Promotion] = Promotion.DEFAULT,
    *,
    operands: Sequence[int] | None = None,
    mixes: bool | None = None,
    unless: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Any]:
    """Add a scalar function to the library, as the ATen operator of the same name and arguments.

    The `operands`, by default the parameters without a default, decide the common dtype, which
    must be one that it `takes`. Their tensors and the output may differ in dtype if it `mixes`,
    as by default it does with several operands. Calls for which `unless` holds are left to PyTorch.
    The function stays a Triton function, for other formulas to call.
    """

    def add(function: Callable[..., Any]) -> Any:
        made = Formula(formula.jit(function))
        parameters = made.parameters
        deciding = tuple(operands or range(len(parameters.names) - len(parameters.defaults)))
        definition = Definition(
            formula=made,
            takes=takes,
            promotion=promotion,
            operands=deciding,
            mixes=len(deciding) > 1 if mixes is None else mixes,
            unless=unless,
        )
        for name in (function.__name__, f"{function.__name__}_"):
            if hasattr(torch.ops.aten, name):
                OPERATORS[name] = Operator(name, definition)
        return made.body

    return add
