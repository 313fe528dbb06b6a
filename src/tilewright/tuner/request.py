"""The arguments of `tilewright.autotune` that `triton.autotune` does not take."""

import hashlib
import inspect
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton

from tilewright.tuner import space
from tilewright.tuner.call_site import Call, CallSite
from tilewright.tuner.constraints import Constraint
from tilewright.tuner.space import Axes, Config
from tilewright.tuner.trials import OPTIONS

DEFAULT_BUDGET = 24
_ANY_SIZE = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class TuningRequest:
    """The configs to choose from, and how to check and measure them."""

    configs: Sequence[Config]
    axes: Axes
    constraints: Mapping[str, Constraint]
    reference: Callable[[dict[str, Any]], Any] | None
    measure: Callable[[Config], float] | None
    budget: int

    def __post_init__(self) -> None:
        for config in self.configs:
            if not isinstance(config, triton.Config):
                raise TypeError(f"configs must hold triton.Config objects, but it has {config!r}")
        callables = {"reference": self.reference, "measure": self.measure}
        for name, value in (callables | dict(self.constraints)).items():
            if not callable(value) and (value is not None or name not in callables):
                what = name if name in callables else "a constraint"
                raise TypeError(f"{what} must be callable, but it is {value!r}")
        if type(self.budget) is not int or self.budget < 1:
            raise ValueError(f"budget must be a positive integer, but it is {self.budget!r}")

    def digest(self) -> str:
        """Return what tells this search from the others under the same key."""
        return digest([list(map(space.label, self.configs)), self.axes, self.budget])

    def enumerate(self, site: Call, inferred: Axes) -> list[Config]:
        set_by_caller = dict.fromkeys(site.given.keys() & set(OPTIONS))
        templates = self.configs or [space.changed(triton.Config({}), set_by_caller)]
        tuned = {*self.axes, *(name for config in self.configs for name in config.all_kwargs())}
        if conflicts := sorted(tuned & site.given.keys()):
            raise ValueError(
                f"Conflicting meta-parameters: {', '.join(conflicts)}."
                " Make sure that you don't re-define auto-tuned symbols."
            )
        return space.product(templates, {**inferred, **self.axes})

    def allows(self, call: Call, config: Config) -> tuple[bool, set[str]]:
        """Apply the constraints. Also return the names of the arguments that they looked at."""
        settings = config.all_kwargs()
        meta = _Watched({**call.named, **settings})
        return all(holds(meta) for holds in self.constraints.values()), meta.read - settings.keys()

    def grid_reads(self, site: CallSite) -> list[str]:
        """Return the tunable constants that the grid looks at, without reading any IR."""
        template = self.configs[0] if self.configs else triton.Config({})
        unset = (name for name in site.open_constants if name not in template.kwargs)
        values = {name: site.defaults.get(name, _ANY_SIZE) for name in unset}
        values |= {name: each[0] for name, each in self.axes.items()}
        try:
            return sorted(site.grid_reads(space.changed(template, values)) & {*site.open_constants})
        except Exception:  # This is reported later, for each config that the callable fails on.
            return []


class _Watched(UserDict[str, Any]):
    """A mapping that knows which values were read, by `[]`, `get`, `items` or `**` alike."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.read: set[str] = set()
        super().__init__(values)

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def named_constraints(constraints: Any) -> dict[str, Constraint]:
    """Take one constraint, a list of them, or a dict of them by name."""
    if isinstance(constraints, Mapping):
        return {str(name): each for name, each in constraints.items()}
    named: dict[str, Constraint] = {}
    for at, each in enumerate(constraints if isinstance(constraints, Iterable) else [constraints]):
        name = getattr(each, "__name__", repr(each))
        if inspect.isfunction(each) and name == "<lambda>":
            code = each.__code__
            name = f"the lambda at {Path(code.co_filename).name}:{code.co_firstlineno}"
        named[f"{name} (number {at + 1})" if name in named else name] = each
    return named


def digest(value: object) -> str:
    return hashlib.sha256(space.text(value).encode()).hexdigest()
