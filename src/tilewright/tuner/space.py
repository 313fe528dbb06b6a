"""Spaces of configs, and the labels that identify configs."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import triton
import triton.language as tl

from tilewright.errors import UsageError
from tilewright.tuner.trials import OPTIONS

Config = Any
"""A `triton.Config`."""
Axes = Mapping[str, Sequence[Any]]

_MOST_CONFIGS = 500_000


def checked_axes(space: object) -> dict[str, list[Any]]:
    if not isinstance(space, Mapping):
        raise TypeError(f"space must map names to lists of values, but it is {space!r}")
    axes = {}
    for name, values in space.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"space[{name!r}] must be a list of values, but it is {values!r}")
        plain = (each.item() if hasattr(each, "item") else each for each in values)
        axes[name] = list({text(each): each for each in plain}.values())
        if not axes[name]:
            raise ValueError(f"space[{name!r}] has no values")
    return axes


def product(templates: Sequence[Config], axes: Axes) -> list[Config]:
    """Return each template with each combination of the axes' values."""
    if (size := len(templates) * math.prod(map(len, axes.values()))) > _MOST_CONFIGS:
        raise UsageError(
            f"the space has {size:,} configs, but at most {_MOST_CONFIGS:,} can be enumerated"
        )
    if not axes:
        return list(templates)
    return [
        changed(template, dict(zip(axes, values, strict=True)))
        for template in templates
        for values in itertools.product(*axes.values())
    ]


def changed(config: Config, values: Mapping[str, Any]) -> Config:
    made = triton.Config(dict(config.kwargs))
    vars(made).update(vars(config), kwargs=made.kwargs)
    for name, value in values.items():
        (vars(made) if name in OPTIONS else made.kwargs)[name] = value
    return made


def label(config: Config) -> str:
    """Return a JSON object of a config's settings, which is its name in the store."""
    return text(config.all_kwargs())


def text(value: object) -> str:
    """Return JSON that is the same in every process."""
    return json.dumps(value, sort_keys=True, default=_stable)


def describe(settings: Mapping[str, Any]) -> str:
    shown = (item for item in settings.items() if item != ("num_ctas", 1))
    return ", ".join(f"{name}={value}" for name, value in shown)


def _stable(value: Any) -> object:
    if isinstance(value, tl.constexpr):
        return value.value
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        is_number = type(value).__module__ == "numpy" and not value.shape
        return value.item() if is_number else f"{value.dtype}{list(value.shape)}"
    return getattr(value, "__qualname__", None) or str(value)
