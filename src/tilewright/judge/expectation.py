"""What a call's results should be, and how far off they may be."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from tilewright.compat.modes import DispatchMode
from tilewright.compat.schemas import flop_registry
from tilewright.compat.tensors import pytree, tensors_in
from tilewright.judge import tolerance
from tilewright.judge.problems.cases import Case, is_float
from tilewright.judge.tolerance import Mismatch, Undefined

Forms = list[tuple[list[int], torch.dtype]]

JITTERS = 4
_TF32_BITS = 13
_OTHER_PRODUCTS = {"mv", "addmv", "dot", "mkldnn_rnn_layer", "_trilinear"}


class Expectation:
    """`outputs` are the reference's for a `case`, and `exact` those that it gives in float64.

    `forms` has the shape and dtype of each, and `float_bits` the width of the call's narrowest
    float. Wider tolerances are computed only on demand.
    """

    case: Case
    forms: Forms
    float_bits: int
    outputs: list[Tensor]
    exact: list[Tensor]
    convolves: bool

    def mismatch(self, got: list[Tensor], tf32: bool, floor: float = 0.0) -> Mismatch | None:
        """Say how `got` is wrong, if it is. What is within `floor` of the reference is right."""
        undefined: Undefined = "not finite" if self.case.is_degenerate else "nan"
        undefined = "nothing" if self.case.values == "special" else undefined
        sensitivities = None
        for at, each in enumerate(got):
            compare = partial(
                tolerance.mismatch, each, self.exact[at], undefined=undefined, floor=floor
            )
            found = compare(references := [self.outputs[at]])
            if found and tf32:
                found = compare(references := [*references, self._in_tf32[at]])
            if found and (sensitivities := sensitivities or self._sensitivities(tf32)):
                found = compare(references, sensitivity=sensitivities[at])
            if found:
                return found if len(got) == 1 else replace(found, output=at)
        return None

    def is_close(self, got: list[Tensor], within: float) -> bool | None:
        """Whether `allclose` with the reference on a GPU holds. It is None if that depends on
        whether cuDNN convolves in tf32, as PyTorch allows it to."""

        def holds(outputs: list[Tensor]) -> bool:
            pairs = zip(outputs, got, strict=True)
            return all(torch.allclose(*pair, rtol=within, atol=within) for pair in pairs)

        answer = holds(self.outputs)
        return answer if not self.convolves or holds(self._under(_CudnnMode)) == answer else None

    @cached_property
    def _in_tf32(self) -> list[Tensor]:
        return self._under(_Tf32Mode)

    def _under(self, mode: Callable[[], DispatchMode]) -> list[Tensor]:
        """Compute the outputs again, inside a mode."""
        raise NotImplementedError

    def _sensitivities(self, tf32: bool) -> list[Tensor]:
        """How far each output moves when the inputs are perturbed by a rounding error.

        This is large where a sum cancels or values tie, even if the reference happens to be exact.
        """
        raise NotImplementedError


def narrowest_float(values: Iterable[object]) -> int:
    return min((8 * each.itemsize for each in tensors_in(values) if is_float(each)), default=0)


def convolves(model: Any) -> bool:
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    return any("Conv" in type(each).__name__ for each in modules)


def largest_changes(outputs: list[Tensor], perturbed: Iterable[list[Tensor]]) -> list[Tensor]:
    def widened(tensor: Tensor) -> Tensor:
        return tensor if tensor.is_complex() else tensor.double()

    largest: list[Tensor] = []
    for others in perturbed:
        changes = [(widened(x) - widened(y)).abs() for x, y in zip(others, outputs, strict=False)]
        largest = list(map(torch.maximum, largest, changes)) if largest else changes
    return largest


class _Tf32Mode(DispatchMode):
    """Truncates the operands of matrix products, as tensor cores do."""

    half = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.applies_to(op.overloadpacket):
            args = pytree.tree_map_only(Tensor, self._to_tf32, args)
        return op(*args, **(kwargs or {}))

    def applies_to(self, packet: Any) -> bool:
        name = packet.__name__
        return packet in flop_registry or name in _OTHER_PRODUCTS or "attention" in name

    def _to_tf32(self, tensor: Tensor) -> Tensor:
        if tensor.dtype is not torch.float32:
            return tensor
        return (tensor.view(torch.int32) + self.half & -1 << _TF32_BITS).view(torch.float32)


class _CudnnMode(_Tf32Mode):
    """Rounds the operands of convolutions to tf32."""

    half = 1 << _TF32_BITS - 1

    def applies_to(self, packet: Any) -> bool:
        return "convolution" in packet.__name__
