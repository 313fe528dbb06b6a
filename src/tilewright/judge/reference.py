"""Runs the reference on a test case, at its own precision, in float64 and with tf32 products."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tilewright.compat.modes import DispatchMode
from tilewright.judge.expectation import (
    JITTERS,
    Expectation,
    convolves,
    largest_changes,
    narrowest_float,
)
from tilewright.judge.lazy import ConvolvingInPieces
from tilewright.judge.models import ModelSpec, constants_of, copies, outputs_in
from tilewright.judge.problems.cases import Case, Problem, Setup, is_float, make_inputs, new_seed

Pick = Callable[[list[Tensor]], list[Tensor]]


class ReferenceModel:
    """The reference's model. Like the candidate's, it keeps its state from case to case."""

    def __init__(self, problem: Problem, device: str = "cpu", train: bool = True) -> None:
        self.problem, self.device, self.train = problem, device, train
        self.spec: ModelSpec | None = None
        self.model: Any = None
        self.float64_model: Any = None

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
        outputs_of(copy.deepcopy(self.model), inputs)
        return not torch.equal(state, torch.get_rng_state())

    def spec_for(self, setup: Setup) -> ModelSpec:
        spec = ModelSpec(setup=setup, arguments=self.problem.arguments(setup), train=self.train)
        if not setup.new_weights:
            return spec
        found = constants_of(spec.build(self.problem.reference(setup), "cpu"))
        return replace(spec, constants=frozenset(constant for _, constant in found))

    def forget(self) -> None:
        """Free the model."""
        self.spec = self.model = self.float64_model = None

    def _build(self, case: Case) -> None:
        if self.spec and (self.spec.setup, self.spec.train) == (case.setup, self.train):
            return
        self.forget()
        spec, make = self.spec_for(case.setup), self.problem.reference(case.setup)
        self.model = spec.build(make, self.device)
        self.float64_model = copy.deepcopy(self.model).double()
        self.spec = spec


class Expected(Expectation):
    """The expected results of one call. `changed` has the inputs that the reference writes to."""

    def __init__(
        self, reference: ReferenceModel, case: Case, inputs: list[Any], pick: Pick
    ) -> None:
        self._reference, self.case, self._pick = reference, case, pick
        self.inputs, self.convolves = inputs, convolves(reference.model)
        whole = outputs_of(reference.model, given := copies(inputs))
        self.forms = [(list(each.shape), each.dtype) for each in whole]
        self.outputs, self.float_bits = pick(whole), narrowest_float((*inputs, *whole))
        self.changed = {
            at: after
            for at, (before, after) in enumerate(zip(inputs, given, strict=True))
            if isinstance(before, Tensor) and not same_bits(before, after)
        }
        del whole, given
        self.exact = self._in_float64(reference.float64_model, 0.0) or self.outputs

    def _under(self, mode: Callable[[], DispatchMode]) -> list[Tensor]:
        model, inputs = copy.deepcopy(self._reference.model), copies(self.inputs)
        with mode():
            outputs = outputs_of(model, inputs)
        return self._pick(outputs)

    def _sensitivities(self, tf32: bool) -> list[Tensor]:
        is_double = any(is_float(it) and it.dtype is torch.float64 for it in self.inputs)
        rounding = torch.finfo(torch.float64 if is_double else torch.float32).eps
        runs = (
            self._in_float64(copy.deepcopy(self._reference.float64_model), jitter)
            for jitter in (0.0, *[rounding] * JITTERS)
        )
        return largest_changes(next(runs), runs)

    def _in_float64(self, model: Any, jitter: float) -> list[Tensor]:
        """Return nothing if the reference cannot run in float64."""
        torch.manual_seed(new_seed())
        inputs = [it.double() if is_float(it) else it for it in copies(self.inputs)]
        for tensor in filter(is_float, inputs if jitter else ()):
            tensor *= 1 + jitter * torch.randn_like(tensor, dtype=torch.float32).double()
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with ConvolvingInPieces() if self.convolves else contextlib.nullcontext():
                outputs = outputs_of(model, inputs)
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


def outputs_of(model: Any, inputs: list[Any]) -> list[Tensor]:
    with torch.no_grad():
        return [each.detach() for each in outputs_in(model(*inputs))]
