"""Test cases, and the values that they give to a problem's inputs."""

import enum
import math
import random
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import torch
from torch.overrides import TorchFunctionMode

Values = Literal["own", "signed", "large", "tiny", "zeros", "special"]
Kept = tuple[int, ...]
InputLayout = Literal["dense", "transposed", "sliced"]

_DRAWS = {torch.rand, torch.randn, torch.rand_like, torch.randn_like}
_DEVIATIONS = {"large": 100.0, "tiny": 1e-3, "zeros": 0.0}
_SPECIAL = (0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan)


def new_seed() -> int:
    return random.SystemRandom().getrandbits(62)


class Rejects(enum.Enum):
    """Whether failing a case rejects a candidate, or is only a note."""

    ALWAYS = enum.auto()
    UNLESS_REFUSED = enum.auto()
    NEVER = enum.auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """The configuration of a model. Successive cases with an equal setup share one model.

    Only the problem interprets `sizes`. `new_weights` randomizes the parameters that start as a
    constant, and `float_scale` multiplies the constructor's float arguments.
    """

    sizes: Hashable
    seed: int
    dtype: torch.dtype | None = None
    new_weights: bool = False
    float_scale: float = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """One test. Its failure is reported under `rule`, if that is set.

    `nudged` changes one element of each random input. Only a case with the `usual` sizes is large
    enough to measure how much work is left to PyTorch. One that `is_large` keeps them, and
    any other may be given smaller ones.
    """

    name: str
    setup: Setup
    seed: int = field(default_factory=new_seed)
    values: Values = "signed"
    nudged: bool = False
    layout: InputLayout = "dense"
    rejects: Rejects = Rejects.ALWAYS
    rule: str | None = None
    usual: bool = True
    is_large: bool = False

    @property
    def is_degenerate(self) -> bool:
        """Whether its values are so small that an honest formula may lose all its digits."""
        return self.values in ("tiny", "zeros")

    def variant(self, name: str, **changes: Any) -> "Case":
        """Return a case with these changes and new random values."""
        return replace(self, name=name, seed=new_seed(), **changes)

    def with_new_weights(self) -> "Case":
        return replace(self, setup=replace(self.setup, new_weights=True))

    def with_other_values(self) -> list["Case"]:
        """Return the cases that vary only the values, all for one model and the same tensors."""
        signed = self.variant("negative values too", values="signed", is_large=True)
        return [
            signed,
            replace(signed, name="the same values again", rule="no-replay"),
            replace(signed, name="the same values but one", nudged=True),
            self.variant("large values", values="large"),
            self.variant("tiny values", values="tiny"),
            self.variant("all zeros", values="zeros"),
        ]

    def in_other_layouts(self) -> list["Case"]:
        layouts = ("transposed", "sliced")
        return [self.variant(f"{it} inputs", layout=it, rule="handles-strides") for it in layouts]


class Problem(Protocol):
    """A reference and its cases. Candidates define `entry`. `full` has the real sizes.

    A problem that is too large is shrunk, but for the sizes that are `kept`, by their numbers.
    """

    entry: str
    full: Setup

    def cases(self, kept: Kept = ()) -> list[Case]: ...

    def shrunk(self, setup: Setup) -> dict[str, list[int]]:
        """Give the real value and the value used of each size that a setup reduces."""

    def small(self, kept: Kept = ()) -> Hashable | None:
        """Return sizes at which a test is far quicker than at those of `cases`, if any."""

    def nearer_sizes(self, kept: Kept = ()) -> dict[str, tuple[Kept, Setup]]:
        """Find the ways to keep more sizes real that this machine can still run, by name."""

    def is_real_size(self, number: float) -> bool:
        """Whether a number is one of the real sizes, or a product of them."""

    def arguments(self, setup: Setup) -> list[Any]:
        """Return the constructor's arguments."""

    def reference(self, setup: Setup) -> Callable[..., torch.nn.Module]: ...

    def inputs(self, setup: Setup) -> list[Any]: ...


def make_inputs(problem: Problem, case: Case) -> list[Any]:
    """Replace only the random numbers that a problem draws, so its inputs keep their structure."""
    torch.manual_seed(case.seed)
    with (mode := _RandomValuesMode(case)):
        inputs = list(problem.inputs(case.setup))
    if not mode.has_drawn:  # They are constants, or come from another distribution.
        inputs = [mode.changed(it.clone()) if is_float(it) else it for it in inputs]
    dtype = case.setup.dtype
    return [it.to(dtype) if dtype and is_float(it) else it for it in inputs]


def is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


class _RandomValuesMode(TorchFunctionMode):
    def __init__(self, case: Case) -> None:
        self._case = case
        self._choices = random.Random(case.seed)
        self.has_drawn = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.has_drawn |= func in _DRAWS
        return self.changed(result) if func in _DRAWS else result

    def changed(self, drawn: torch.Tensor) -> torch.Tensor:
        if (values := self._case.values) == "own" or not drawn.numel():
            return drawn
        drawn = drawn.detach().normal_(std=_DEVIATIONS.get(values, 1.0)).contiguous()
        flat = drawn.view(-1)
        if values == "special":
            flat[: len(_SPECIAL)] = torch.tensor(_SPECIAL)[: len(flat)]
        if self._case.nudged:
            flat[self._choices.randrange(len(flat))] = 3.0
        return drawn
