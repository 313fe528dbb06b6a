"""An operator with the name and the arguments of one of ATen's, which falls back to PyTorch."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.graph import increment_version
from torch.compiler import is_compiling

from tilewright.compat.guards import needs_autograd
from tilewright.compat.tensors import tensors_in
from tilewright.ops import dispatch
from tilewright.ops.errors import RejectedCall
from tilewright.ops.formula import Formula
from tilewright.ops.runner import Runner, log

OPERATORS: dict[str, "AtenOperator"] = {}
"""Every operator by name, and its in-place form if ATen has one. The library fills this."""


class AtenOperator:
    """`runner` takes the arguments of `signature`, all by position, and the given outputs.

    `formula` is what an override of this name replaces. With `takes_out`, the operator has an
    `out=` form. `finish` turns the runner's result into the operator's. `stands_for` names the
    operators that PyTorch composes this one of, and differentiates it with. A `variant` takes the
    overloads with other arguments.
    """

    def __init__(
        self,
        name: str,
        signature: inspect.Signature,
        runner: Runner,
        formula: Formula | None,
        *,
        takes_out: bool,
        finish: Callable[[Sequence[Any], Any], Any] | None = None,
        stands_for: Sequence[str] = (),
    ) -> None:
        self.__name__, self.__doc__ = name, f"`torch.ops.aten.{name}` as a Triton kernel."
        self.signature, self.runner, self.formula = signature, runner, formula
        self.stands_for = stands_for
        self.variant: AtenOperator | None = None
        self._binding, self._in_place = dispatch.binding(name), is_in_place(name)
        self._takes_out = takes_out and not self._in_place
        self._run: Callable[..., Any] = runner.run
        if finish is not None:
            self._run = lambda inputs, outs: finish(inputs, runner.run(inputs, outs))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return self._fall_back(args, kwargs)
        try:
            inputs, outs = self._bind(*args, **kwargs)
        except TypeError:
            return self.variant(*args, **kwargs) if self.variant else self._fall_back(args, kwargs)
        operands = inputs + outs
        if not needs_autograd(tuple(tensors_in(operands)) if self._takes_lists else operands):
            try:
                result = self._run(inputs, outs)
            except RejectedCall as reason:
                log.debug("%s is left to PyTorch: %s", self.__name__, reason)
            else:
                if outs and isinstance(outs[0], torch.Tensor):
                    increment_version(outs)
                return result
        return self._fall_back(args, kwargs)

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """Return the source of the kernels that this call would launch, or "" if there is none."""
        return self.runner.source(*self._bind(*args, **kwargs))

    def kernels(self) -> Iterator[tuple[dispatch.AtenOverload, dispatch.PythonKernel]]:
        """Yield a kernel for each of ATen's overloads whose arguments the operator has."""
        for overload in dispatch.overloads(self.__name__):
            if overload.fits(self.signature) and (self._takes_out or not overload.outs):
                yield overload, self._binder(overload.outs, self._run)
        yield from self.variant.kernels() if self.variant else ()

    def __repr__(self) -> str:
        return f"<tilewright.ops.{self.__name__}({', '.join(self.signature.parameters)})>"

    @functools.cached_property
    def _takes_lists(self) -> bool:
        inputs = (
            each for overload in dispatch.overloads(self.__name__) for each in overload.inputs
        )
        return any("List" in str(each.type) and "Tensor" in str(each.type) for each in inputs)

    @functools.cached_property
    def _bind(self) -> Callable[..., tuple[tuple[Any, ...], tuple[Any, ...]]]:
        return self._binder(("out",) * self._takes_out, None)

    def _binder(self, outs: Sequence[str], then: Callable[..., Any] | None) -> Callable[..., Any]:
        """Return a function that passes its inputs and outputs to `then`, or returns them.

        Python binds arguments many times faster than `inspect` does.
        """
        parameters = self.signature.parameters.values()
        scope: dict[str, Any] = {f"{it.name}_default": it.default for it in parameters}
        scope |= {"then_": then, "__name__": __name__}  # Its frame is not the user's.
        positional, keywords = (
            [
                it.name if it.default is it.empty else f"{it.name}={it.name}_default"
                for it in parameters
                if (it.kind is it.KEYWORD_ONLY) is by_keyword
            ]
            for by_keyword in (False, True)
        )
        keywords += [f"{name}=None" for name in outs]
        inputs = [it.name for it in parameters]
        given = _tuple(inputs[:1] if self._in_place else outs)
        if then is None and outs:
            given = f"() if out is None else out if type(out) is tuple else {given}"
        header = ", ".join([*positional, *["*"] * bool(keywords), *keywords])
        body = f"{'then_' if then else ''}({_tuple(inputs)}, {given})"
        exec(f"def {self.__name__}({header}): return {body}", scope)
        binder: Callable[..., Any] = scope[self.__name__]
        return binder

    def _fall_back(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (out := kwargs.pop("out", None)) is not None:
            outs = out if isinstance(out, tuple) else (out,)
            names = (
                it.outs for it in dispatch.overloads(self.__name__) if len(it.outs) == len(outs)
            )
            kwargs |= zip(next(names, ("out",)), outs, strict=False)
        elif not is_compiling():
            return self._binding(*args, **kwargs)
        return getattr(torch.ops.aten, self.__name__)(*args, **kwargs)


def is_in_place(name: str) -> bool:
    return name.startswith("__i") if name.endswith("__") else name.endswith("_")


def forms(name: str) -> list[str]:
    """Return an operator's name, and that of its in-place form if ATen has one."""
    in_place = f"__i{name[2:]}" if name.endswith("__") else f"{name}_"
    return [name] if is_in_place(name) or not dispatch.exists(in_place) else [name, in_place]


def _tuple(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"
