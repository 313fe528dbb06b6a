"""Runs the reference on a test case, at its own precision, in float64 and with tf32 products."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from tilewright.compat.modes import DispatchMode
from tilewright.compat.schemas import flop_registry
from tilewright.compat.tensors import pytree
from tilewright.judge import tolerance
from tilewright.judge.models import ModelSpec, constants_of
from tilewright.judge.problems.cases import Case, Problem, Setup, is_float, make_inputs, new_seed

Pick = Callable[[list[Tensor]], list[Tensor]]
_JITTERS = 4
_TF32_MASK = -(1 << 13)
_OTHER_PRODUCTS = {"mv", "addmv", "dot", "mkldnn_rnn_layer", "_trilinear"}


class ReferenceModel:
    """The reference's model. Like the candidate's, it keeps its state from case to case."""

    def __init__(self, problem: Problem, device: str = "cpu", train: bool = True) -> None:
        self.problem, self.device, self.train = problem, device, train
        self.spec: ModelSpec | None = None

    def expect(self, case: Case, pick: Pick = list) -> "Expected":
        """`pick` takes the part of the outputs that will be compared."""
        return Expected(self, case, self.inputs(case), pick)

    def inputs(self, case: Case) -> list[Any]:
        """Return a case's inputs, and build its model if that differs from the last one."""
        self._build(case)
        with torch.device(self.device):
            return copies(make_inputs(self.problem, case), self.device)

    def is_random(self, case: Case) -> bool:
        inputs, state = self.inputs(case), torch.get_rng_state()
        _run(copy.deepcopy(self.model), inputs)
        return not torch.equal(state, torch.get_rng_state())

    def spec_for(self, setup: Setup) -> ModelSpec:
        return ModelSpec(setup=setup, arguments=self.problem.arguments(setup), train=self.train)

    def _build(self, case: Case) -> None:
        if self.spec and (self.spec.setup, self.spec.train) == (case.setup, self.train):
            return
        setup, self.spec = case.setup, None
        make = self.problem.reference(setup)
        spec = self.spec_for(setup)
        if setup.new_weights:
            found = constants_of(spec.build(make, "cpu"))
            spec = replace(spec, constants=frozenset(constant for _, constant in found))
        self.model = spec.build(make, self.device)
        self.float64_model = copy.deepcopy(self.model).double()
        self.spec = spec


class Expected:
    """The expected results of one call. `changed` has the inputs that the reference writes to."""

    def __init__(
        self, reference: ReferenceModel, case: Case, inputs: list[Any], pick: Pick
    ) -> None:
        self._reference, self._case, self._pick = reference, case, pick
        self.inputs = inputs
        whole = _run(reference.model, given := copies(inputs))
        self.forms = [(list(each.shape), each.dtype) for each in whole]
        self.outputs = pick(whole)
        self.changed = {
            at: after
            for at, (before, after) in enumerate(zip(inputs, given, strict=True))
            if isinstance(before, Tensor) and not same_bits(before, after)
        }
        del whole, given
        self.exact = self._in_float64(reference.float64_model, 0.0) or self.outputs

    def mismatch(self, got: list[Tensor], tf32: bool) -> str | None:
        """Describe how `got` is wrong, if it is. Wider tolerances are computed only on demand."""
        nans = self._case.values == "special"
        for at, each in enumerate(got):
            compare = partial(tolerance.mismatch, each, self.exact[at], nans=nans)
            found = compare(references := [self.outputs[at]])
            if found and tf32:
                found = compare(references := [*references, self._in_tf32[at]])
            if found and self._sensitivity:
                found = compare(references, sensitivity=self._sensitivity[at])
            if found:
                return found if len(got) == 1 else f"in output {at}, {found}"
        return None

    @cached_property
    def _in_tf32(self) -> list[Tensor]:
        model, inputs = copy.deepcopy(self._reference.model), copies(self.inputs)
        with _Tf32Mode():
            outputs = _run(model, inputs)
        return self._pick(outputs)

    @cached_property
    def _sensitivity(self) -> list[Tensor]:
        """How far each output moves when the inputs are perturbed by a rounding error.

        This is large where a sum cancels or values tie, even if the reference happens to be exact.
        """
        is_double = any(is_float(it) and it.dtype is torch.float64 for it in self.inputs)
        rounding = torch.finfo(torch.float64 if is_double else torch.float32).eps
        unperturbed, *perturbed = (
            self._in_float64(copy.deepcopy(self._reference.float64_model), jitter)
            for jitter in (0.0, *[rounding] * _JITTERS)
        )
        return [
            torch.stack([(_widened(each) - _widened(output)).abs() for each in others]).amax(0)
            for output, *others in zip(unperturbed, *perturbed, strict=False)
        ]

    def _in_float64(self, model: Any, jitter: float) -> list[Tensor]:
        """Return nothing if the reference cannot run in float64."""
        torch.manual_seed(new_seed())
        inputs = [it.double() if is_float(it) else it for it in copies(self.inputs)]
        for tensor in filter(is_float, inputs if jitter else ()):
            tensor *= 1 + jitter * torch.randn_like(tensor, dtype=torch.float32).double()
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            outputs = _run(model, inputs)
        except RuntimeError:
            return []
        finally:
            torch.set_default_dtype(default)
        shapes = [list(each.shape) for each in outputs]
        return self._pick(outputs) if shapes == [shape for shape, _ in self.forms] else []


def same_bits(one: Tensor, other: Tensor) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return torch.equal(one, other) or bool(((one == other) | one.isnan() & other.isnan()).all())


def _run(model: Any, inputs: list[Any]) -> list[Tensor]:
    with torch.no_grad():
        leaves = pytree.tree_leaves(model(*inputs))
    return [each.detach() for each in leaves if isinstance(each, Tensor)]


def copies(inputs: list[Any], device: str | None = None) -> list[Any]:
    return [it.to(device, copy=True) if isinstance(it, Tensor) else it for it in inputs]


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_complex() else tensor.double()


class _Tf32Mode(DispatchMode):
    """A dispatch mode that truncates the operands of matrix products, as tensor cores do."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if op.overloadpacket in flop_registry or name in _OTHER_PRODUCTS or "attention" in name:
            args = pytree.tree_map_only(Tensor, _to_tf32, args)
        return op(*args, **(kwargs or {}))


def _to_tf32(tensor: Tensor) -> Tensor:
    if tensor.dtype is not torch.float32:
        return tensor
    return (tensor.view(torch.int32) & _TF32_MASK).view(torch.float32)
