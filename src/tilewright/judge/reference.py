"""Runs the reference on a test case, at its own precision and in float64."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tilewright.compat.tensors import pytree
from tilewright.judge import tolerance
from tilewright.judge.models import ModelSpec, constants_of
from tilewright.judge.problems.cases import Case, Problem, is_float, make_inputs, new_seed
from tilewright.judge.tf32 import Tf32Mode

Pick = Callable[[list[Tensor]], list[Tensor]]
_JITTERS = 4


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
            return _copies(make_inputs(self.problem, case), self.device)

    def is_random(self, case: Case) -> bool:
        inputs, state = self.inputs(case), torch.get_rng_state()
        _run(copy.deepcopy(self.model), inputs)
        return not torch.equal(state, torch.get_rng_state())

    def _build(self, case: Case) -> None:
        if self.spec and (self.spec.setup, self.spec.train) == (case.setup, self.train):
            return
        setup, self.spec = case.setup, None
        make = self.problem.reference(setup)
        spec = ModelSpec(setup=setup, arguments=self.problem.arguments(setup), train=self.train)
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
        whole = _run(reference.model, given := _copies(inputs))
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
            exact, references = self.exact[at], [self.outputs[at]]
            found = tolerance.mismatch(each, exact, references, nans=nans)
            if found and tf32:
                references.append(self._in_tf32[at])
                found = tolerance.mismatch(each, exact, references, nans=nans)
            if found and self._sensitivity:
                sensitivity = self._sensitivity[at]
                found = tolerance.mismatch(
                    each, exact, references, sensitivity=sensitivity, nans=nans
                )
            if found:
                return found if len(got) == 1 else f"in output {at}, {found}"
        return None

    @cached_property
    def _in_tf32(self) -> list[Tensor]:
        model, inputs = copy.deepcopy(self._reference.model), _copies(self.inputs)
        with Tf32Mode():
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
        inputs = [it.double() if is_float(it) else it for it in _copies(self.inputs)]
        for tensor in filter(is_float, inputs if jitter else ()):
            tensor *= 1 + jitter * torch.randn_like(tensor, dtype=torch.float32).double()
        try:
            with _default_dtype(torch.float64):
                outputs = _run(model, inputs)
        except RuntimeError:
            return []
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


def _copies(inputs: list[Any], device: str | None = None) -> list[Any]:
    return [it.to(device, copy=True) if isinstance(it, Tensor) else it for it in inputs]


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_complex() else tensor.double()


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
