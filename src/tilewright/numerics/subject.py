"""A result and its reference, with the steps that made them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from tilewright.finding import Frame
from tilewright.numerics import distance
from tilewright.numerics.history.launches import KernelLaunch
from tilewright.numerics.history.replay import Experiment, Plan, evaluate, tensor_of
from tilewright.numerics.history.steps import Step, View, ancestry
from tilewright.numerics.marks import Mark


@dataclass(frozen=True, slots=True)
class Side:
    """`real` has the values that the script saw, and `steps` those that the other side lacks."""

    view: View
    real: Tensor
    twin: Tensor
    steps: list[Step]

    @property
    def launches(self) -> list[KernelLaunch]:
        return [step for step in self.steps if isinstance(step, KernelLaunch)]

    @property
    def dtype(self) -> torch.dtype:
        """The narrowest float type that holds its values, which a test may have widened."""
        own = self.view.layout.item
        narrower = [x for x in (torch.bfloat16, torch.float16, torch.float32) if own.itemsize > 2]
        is_exact = distance.agree(self.real, self.twin, 1e-12)
        for dtype in () if is_exact or not own.is_floating_point else narrower:
            if distance.agree(self.real.to(dtype).double(), self.real, 0.0):
                return dtype
        return own


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The twins of its sides were computed by `plan`.

    `name` is what a message calls the result, if it has a name. `arguments` has the tensors that
    both sides are known to have been given. `frames` is the place of the comparison. Twins
    that agree to the `resolution` are equal.
    """

    result: Side
    reference: Side
    shared: frozenset[Step]
    marks: frozenset[Mark]
    frames: tuple[Frame, ...]
    name: str = ""
    arguments: Mapping[str, View] = field(default_factory=dict)
    plan: Plan = field(default_factory=Plan)
    resolution: float = distance.RESOLUTION

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.result, self.reference

    @cached_property
    def wrong(self) -> Tensor:
        return distance.differing(self.result.twin, self.reference.twin, self.resolution)

    @cached_property
    def difference(self) -> float:
        return distance.relative_error(self.result.twin, self.reference.twin)

    def run(self, plan: Plan) -> tuple[Tensor, Tensor]:
        """Compute the result and the reference again."""
        values = evaluate([side.view.version for side in self.sides], plan, {})
        return tensor_of(self.result.view, values), tensor_of(self.reference.view, values)

    def under(self, plan: Plan) -> "Subject":
        """Return the same subject with the twins of another plan."""
        result, reference = self.run(plan)
        return replace(
            self,
            result=replace(self.result, twin=result),
            reference=replace(self.reference, twin=reference),
            plan=plan,
        )

    def experiment(self, varied: Collection[Step]) -> Experiment:
        """Prepare to compute just the result many times."""
        return Experiment([self.result.view], self.plan, varied)


def split(one: View, other: View) -> tuple[list[Step], list[Step], frozenset[Step]]:
    """Return the steps of only one tensor, those of only the other, and those of both.

    A launch that wrote both tensors is no common input, so it counts as each side's own.
    """
    ones, others = ancestry([one.version]), ancestry([other.version])
    shared = frozenset(ones).intersection(others) - {one.version.step, other.version.step}
    return [x for x in ones if x not in shared], [x for x in others if x not in shared], shared
