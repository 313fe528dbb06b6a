"""Compares a result with the exact one. It may be about as far off as the reference is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from tilewright.checks.outputs import compare

Undefined = Literal["nothing", "nan", "not finite"]

_MARGIN = 8
"""A candidate's error may be this many times the reference's."""
_EPSILONS = {torch.float64: 2**12, torch.float32: 2**8}
"""A relative error of this many epsilons is always allowed. Narrower types get 4."""
_SCALE_SAMPLE = 2**14
_SAMPLES = 2**16


@dataclass(frozen=True, slots=True)
class Mismatch:
    """`count` of `total` elements are wrong, and the worst is at an `index` of an `output`."""

    count: int
    total: int
    index: tuple[int, ...]
    values: str
    output: int | None = None
    is_sample: bool = False

    def __str__(self) -> str:
        place = "" if self.output is None else f"in output {self.output}, "
        elements = "sampled elements" if self.is_sample else "elements"
        counted = f"{self.count} of {self.total} {elements} are wrong"
        return f"{place}{counted}; at {list(self.index)} {self.values}"


def mismatch(
    got: Tensor,
    exact: Tensor,
    references: Sequence[Tensor],
    *,
    sensitivity: Tensor | None = None,
    undefined: Undefined = "nan",
    floor: float = 0.0,
) -> Mismatch | None:
    """Say how `got` differs, if it does.

    `references` are PyTorch's results at the precisions that are allowed. `sensitivity` is how far
    each element moves when the inputs change by a rounding error. Elements that are `undefined` in
    the reference are not compared. Those that pass `isclose` with the tolerance `floor` are right.
    """
    if _is_plainly_right(got, references[0]):
        return None
    if got.is_complex():
        got, exact, *references = map(torch.view_as_real, (got, exact, *references))
        sensitivity = None if sensitivity is None else sensitivity[..., None]
    first = references[0]
    ignore = got == first
    allowed: Tensor | float = 0.0
    if got.is_floating_point():
        exact = exact.double()
        allowed = _tolerance(exact, references)
        ignore |= first.isnan() & (got.isnan() | (undefined != "nothing"))
        if undefined == "not finite":
            ignore |= first.isinf()
        if floor:
            ignore |= torch.isclose(first, got, floor, floor)
    if sensitivity is not None:
        allowed = allowed + _MARGIN * sensitivity.nan_to_num(0, 0, 0)
    if (found := compare(got, exact, allowed, equal_nan=False, ignore=ignore)) is None:
        return None
    at = found.index
    within = float(torch.as_tensor(allowed).expand(got.shape)[at])
    values = f"it is {float(got[at]):.8g}, and should be {float(first[at]):.8g}"
    return Mismatch(found.count, got.numel(), at, values + f" within {within:.2g}" * bool(within))


def sample(outputs: list[Tensor], seed: int) -> list[Tensor]:
    """Take random elements, and the first and last, of each output that is too large to send."""
    source, taken = torch.Generator().manual_seed(seed), []
    for output in outputs:
        flat = output.reshape(-1)
        if len(flat) > _SAMPLES:
            places = torch.randint(len(flat), (_SAMPLES,), generator=source)
            places[:2] = torch.tensor([0, len(flat) - 1])
            flat = flat[places.to(flat.device)]
        taken.append(flat.cpu())
    return taken


def _is_plainly_right(got: Tensor, reference: Tensor) -> bool:
    """A fast, stricter test, which most results pass."""
    if got.dtype is not torch.float32:
        return torch.equal(got, reference)
    rtol = _EPSILONS[got.dtype] / 2 * torch.finfo(got.dtype).eps
    return bool(((got - reference).abs_().sub_(reference.abs(), alpha=rtol) <= 0).all())


def _tolerance(exact: Tensor, references: Sequence[Tensor]) -> Tensor:
    """Return each element's tolerance: `rtol` times its size, plus an absolute part.

    That part comes from the reference's worst error and the output's scale. A fixed one would let
    zeros pass for a softmax.
    """
    limits = torch.finfo(dtype := references[0].dtype)
    rtol = _EPSILONS.get(dtype, 4) * limits.eps
    size = exact.abs().nan_to_num_(0, 0, 0)
    allowed = rtol * size
    if not size.numel():
        return allowed
    beyond = max(
        float((_MARGIN * (each.double() - exact).abs_().nan_to_num_(0, 0, 0) - allowed).max())
        for each in references
    )
    sample = size.flatten()[:: size.numel() // _SCALE_SAMPLE | 1]
    sample = sample[sample > 0]
    scale = float(sample.quantile(0.9)) if sample.numel() else 0.0
    # A GPU may flush float32's subnormals. Those of float16 are far larger, and it keeps them.
    smallest = max(limits.tiny * limits.eps, torch.finfo(torch.float32).tiny)
    return allowed + max(beyond, rtol * scale, smallest)
