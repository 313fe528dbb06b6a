"""Rewrites an operator that would take too many elements at once as several that take few."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from tilewright.compat.schemas import decomposition_of
from tilewright.judge.lazy.axes import Arguments, reduced_axes

_MANY_ELEMENTS = 2**24
_IN_STAGES = {"sum", "mean", "amax", "amin", "any", "all", "linalg_vector_norm"}
"""Such a reduction of some axes, and then of the others, is that of all."""


def rewritten(op: Any, given: Arguments) -> Callable[..., Any] | None:
    """Return what to call in an operator's place, with the same arguments, if anything."""
    name, x = op.overloadpacket.__name__, given.get("self")
    if not isinstance(x, Tensor) or x.numel() <= _MANY_ELEMENTS or "out" in given:
        return None
    if "loss" in name and "reduction" in given:
        return decomposition_of(op)
    if name in ("max", "min") and len(given) == 1:
        return Tensor.amax if name == "max" else Tensor.amin
    axes = sorted(reduced_axes(given, x.dim())) if name in _IN_STAGES else []
    if (
        axes[1:]
        and given.get("ord") != 0
        and math.prod(x.shape[at] for at in axes) > _MANY_ELEMENTS
    ):
        return partial(_in_stages, op.overloadpacket, given, axes)
    return None


def _in_stages(reduce: Any, given: Arguments, axes: list[int], *_: Any, **__: Any) -> Tensor:
    x, options = given["self"], {name: given[name] for name in ("ord", "dtype") if name in given}
    for axis in reversed(axes):
        along = axis if reduce.__name__ in ("any", "all") else [axis]
        x = reduce(x, dim=along, keepdim=bool(given.get("keepdim")), **options)
    return x  # type: ignore[no-any-return]
