"""Runs a candidate beside its reference, and compares what both compute in float64.

Rounding is then gone, so another formula cannot hide in a narrow float, nor in tf32.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tilewright import execute
from tilewright.host import Session
from tilewright.judge import models
from tilewright.judge.candidate.loading import Candidate
from tilewright.judge.models import ModelSpec, outputs_in
from tilewright.judge.problems import Problem
from tilewright.judge.problems.cases import is_float
from tilewright.judge.verdict import Reason
from tilewright.numerics import Examination, Float64

_GROSS = 0.1
"""Where there are no twins, a relative error above this is still no rounding."""


class SideBySide:
    """The `notes` say what could not be compared. Without `twins`, only a gross error shows."""

    def __init__(
        self, candidate: Candidate, problem: Problem, resolution: float, *, twins: bool
    ) -> None:
        self._candidate, self._problem, self._resolution = candidate, problem, resolution
        options = execute.Options(threads=torch.get_num_threads())
        self._float64 = Float64(options) if twins else None
        self.notes: list[Reason] = []

    def compare(self, spec: ModelSpec, inputs: list[Any], *, in_full: bool) -> None:
        """Compare a call, and `in_full` the buffers, a call after `eval()` and the gradients.
        What is wrong is added to the candidate's reasons."""
        candidate, session, kept = self._candidate, Session.current, self._candidate.model
        assert session is not None
        with contextlib.ExitStack() as stack:
            if self._float64:
                stack.enter_context(self._float64.active(session))
            stack.callback(setattr, candidate, "model", kept)
            candidate.build(self._problem.entry, spec)
            self._reference = spec.build(self._problem.reference(spec.setup), "cuda")
            self._inputs = models.on_gpu(inputs, "dense", [])
            steps: dict[str, Callable[[], None]] = {"float64": self._results}
            if in_full and isinstance(candidate.model, torch.nn.Module):
                if spec.train and any(map(is_float, self._reference.buffers())):
                    steps |= {"buffers": self._buffers, "eval()": self._after_eval}
                steps["gradients"] = self._gradients
            for name, step in steps.items():
                if not candidate.reasons:
                    step()
                    candidate.reasons[:] = (replace(it, case=name) for it in candidate.reasons)

    def _results(self, rule: str = "matches-reference") -> None:
        with self._candidate.running():
            ours = outputs_in(self._candidate.model(*models.copies(self._inputs)))
        if not self._candidate.reasons:
            with torch.no_grad():
                theirs = outputs_in(self._reference(*models.copies(self._inputs)))
            names = (
                ["the result"] if len(theirs) == 1 else map("output {}".format, range(len(ours)))
            )
            self._compare(rule, zip(names, ours, theirs, strict=False))

    def _buffers(self) -> None:
        """A buffer that has another name, or is kept elsewhere, shows after `eval()`."""
        ours, theirs = (dict(x.named_buffers()) for x in (self._candidate.model, self._reference))
        pairs = ((f"`{name}`", ours[name], theirs[its]) for name, its in _matches(ours, theirs))
        self._compare("updates-buffers", (each for each in pairs if is_float(each[2])))

    def _after_eval(self) -> None:
        for model in (both := (self._candidate.model, self._reference)):
            model.eval()
        self._results("follows-eval")
        for model in both:
            model.train()

    def _gradients(self) -> None:
        """A candidate defines them if autograd follows its result, and each of its launches is
        inside a custom function. One whose `backward` raises does not."""
        candidate, session, outside = self._candidate, Session.current, list[bool]()
        assert session is not None
        ours: dict[str, Tensor] = {}
        with (
            session.hooks.launched.calling(lambda _: outside.append(torch.is_grad_enabled())),
            candidate.running(),
            torch.enable_grad(),
        ):
            leaves, outputs = self._differentiable_call(candidate.model)
            is_defined = outputs and not any(outside)
            ours = _gradients(leaves, outputs) if is_defined else {}
        if not ours or candidate.reasons:
            refusals = [each for each in candidate.reasons if each.rule == "runs"]
            self.notes += [replace(each, case="gradients") for each in refusals if outside]
            candidate.reasons[:] = (each for each in candidate.reasons if each not in refusals)
            return
        with torch.enable_grad():
            its_leaves, its_outputs = self._differentiable_call(self._reference)
            if [each.shape for each in outputs] != [each.shape for each in its_outputs]:
                return
            theirs = _gradients(its_leaves, its_outputs)
        pairs = _matches(ours, theirs)
        named = ((f"the gradient of {name}", ours[name], theirs[its]) for name, its in pairs)
        self._compare("matches-gradients", named)

    def _differentiable_call(self, model: Any) -> tuple[dict[str, Tensor], list[Tensor]]:
        inputs = models.copies(self._inputs)
        leaves = {f"input {at}": x.requires_grad_() for at, x in enumerate(inputs) if is_float(x)}
        leaves |= {name: x for name, x in model.named_parameters() if x.requires_grad}
        return leaves, [each for each in outputs_in(model(*inputs)) if each.requires_grad]

    def _compare(self, rule: str, pairs: Iterator[tuple[str, Tensor, Tensor]]) -> None:
        for name, ours, theirs in pairs:
            if ours.shape != theirs.shape or not ours.numel():
                continue
            found = Examination("unchecked")
            if self._float64:
                found = self._float64.compare_formulas(name, ours, theirs, self._resolution)
            if found.verdict == "different":
                reason = self._candidate.reason_for(found.findings[0])
                return self._candidate.reasons.append(replace(reason, rule=rule))
            # A result has met a finer tolerance already.
            is_open = found.verdict == "unchecked" and rule != "matches-reference"
            if is_open and (error := _relative_error(ours, theirs)) > _GROSS:
                message = f"{name} is off by {error:.0%}"
                return self._candidate.reasons.append(Reason(rule=rule, message=message))
            for each in found.unchecked:
                self.notes.append(Reason(rule="checkable", message=f"skipped {each.reason}"))
        return None


def _gradients(leaves: Mapping[str, Tensor], outputs: list[Tensor]) -> dict[str, Tensor]:
    """The cotangents are the same for both sides, and exact in any float type."""
    source = torch.Generator().manual_seed(0)
    drawn = (torch.randint(-8, 9, x.shape, generator=source, device="cpu") for x in outputs)
    cotangents = [(each / 8).to(x.device, x.dtype) for each, x in zip(drawn, outputs, strict=True)]
    found = torch.autograd.grad(outputs, list(leaves.values()), cotangents, allow_unused=True)
    return {name: each for name, each in zip(leaves, found, strict=True) if each is not None}


def _matches(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> Iterator[tuple[str, str]]:
    """Pair tensors by name, or else by a last word and a shape that each side has only once."""

    def alike(name: str, tensor: Tensor, among: Mapping[str, Tensor]) -> list[str]:
        word = name.rpartition(".")[2]
        same_shape = (key for key, each in among.items() if each.shape == tensor.shape)
        return [key for key in same_shape if key.rpartition(".")[2] == word]

    for name, tensor in ours.items():
        if name in theirs:
            yield name, name
        elif len(its := alike(name, tensor, theirs)) == len(alike(name, tensor, ours)) == 1:
            yield name, its[0]


def _relative_error(ours: Tensor, theirs: Tensor) -> float:
    error, size = ((x.detach().float().nan_to_num(0, 0, 0)).norm() for x in (ours - theirs, theirs))
    return float(error / size) if size else 0.0
