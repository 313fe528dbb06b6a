"""A KernelBench file: `Model`, `get_inputs` and `get_init_inputs`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, cast

import torch

from tilewright.errors import UsageError
from tilewright.judge.problems.cases import (
    Case,
    Counts,
    Setup,
    at_usual_sizes,
    in_other_layouts,
    new_seed,
)
from tilewright.judge.problems.resizing import Resizing
from tilewright.judge.problems.sizes import Resizable, inputs_of
from tilewright.judge.submission import Options, Source

_NAMES = ("Model", "get_inputs", "get_init_inputs")
_MOST_EXCESS = 16


class TooLarge(Exception):
    """No sizes were found at which a CPU can run the problem."""


class KernelBenchProblem:
    entry = "ModelNew"

    def __init__(self, source: Source, options: Options) -> None:
        self._options = options
        if source.folder:
            sys.path.append(source.folder)
        try:
            self._file = Resizable(source.text or "", source.name)
            self._scope: Callable[[Any], dict[str, Any]] = cache(self._file.run)
            scope = self._scope(self._file.original)
        except (Exception, SystemExit) as error:
            raise UsageError(f"the problem {source.name} cannot be loaded: {error!r}") from None
        if missing := [name for name in _NAMES if not callable(scope.get(name))]:
            raise UsageError(
                f"{source.name} is no KernelBench problem: it does not define {', '.join(missing)}"
            )
        self.full = Setup(sizes=self._file.original, seed=new_seed())
        self.shrunk: dict[str, list[int]] = {}

    def cases(self) -> list[Case]:
        resizing, sizes = self._resizing, self._resizing.shrunk()
        if resizing.excess(sizes) > _MOST_EXCESS:
            raise TooLarge
        for name, full, used in zip(self._file.names, self._file.original, sizes, strict=True):
            if full != used:
                self.shrunk[name] = [full, used]
        setup = Setup(sizes=sizes, seed=new_seed())
        first = Case(name="the problem's own inputs", setup=setup, seed=new_seed(), values="own")
        signed = replace(first, values="signed")
        general = self._options.general
        other = replace(signed, counts=Counts.ALWAYS if general else Counts.NEVER)
        refusable = replace(signed, counts=Counts.UNLESS_REFUSED if general else Counts.NEVER)

        def varied(case: Case, name: str, rule: str | None = None, **changes: Any) -> Case:
            changed, usual = replace(setup, **changes), "sizes" not in changes
            return replace(case, name=name, setup=changed, rule=rule, seed=new_seed(), usual=usual)

        others = [
            varied(other, "odd sizes", sizes=resizing.odd(sizes)),
            varied(other, "longer rows", sizes=resizing.longer(sizes)),
            varied(other, "a batch of one", sizes=resizing.with_batch(sizes, 1)),
            varied(other, "an empty batch", "guards-empty", sizes=resizing.with_batch(sizes, 0)),
            varied(refusable, "float16", dtype=torch.float16),
            varied(refusable, "bfloat16", dtype=torch.bfloat16),
        ]
        if any(type(argument) is float for argument in self.arguments(setup)):
            others.append(varied(refusable, "other arguments to the constructor", settings=0.75))
        return [
            *at_usual_sizes(first),
            varied(signed, "another seed", seed=new_seed()),
            varied(signed, "other weights", "uses-weights", weights=True),
            *in_other_layouts(other),
            *(case for case in others if case.setup != setup),
        ]

    def arguments(self, setup: Setup) -> list[Any]:
        torch.manual_seed(setup.seed)
        given = self._scope(setup.sizes)["get_init_inputs"]()
        return [it * setup.settings if type(it) is float else it for it in given]

    def reference(self, setup: Setup) -> Callable[..., torch.nn.Module]:
        return cast("Callable[..., torch.nn.Module]", self._scope(setup.sizes)["Model"])

    def inputs(self, setup: Setup) -> list[Any]:
        return inputs_of(self._scope(setup.sizes))

    @cached_property
    def _resizing(self) -> Resizing:
        return Resizing(self._file, self._options.max_elements)
