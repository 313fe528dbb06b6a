"""A KernelBench file: `Model`, `get_inputs` and `get_init_inputs`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, cast

import torch

from tilewright.errors import UsageError
from tilewright.judge.problems.cases import Case, Rejects, Setup, new_seed
from tilewright.judge.problems.resizing import Resizer
from tilewright.judge.problems.sizes import ResizableFile, inputs_of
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
            self._file = ResizableFile(source.text or "", source.name)
            self._scope: Callable[[Any], dict[str, Any]] = cache(self._file.run)
            scope = self._scope(self._file.original)
        except (Exception, SystemExit) as error:
            raise UsageError(f"the problem {source.name} cannot be loaded: {error!r}") from None
        if missing := [name for name in _NAMES if not callable(scope.get(name))]:
            raise UsageError(
                f"{source.name} is not a KernelBench problem: it lacks {', '.join(missing)}"
            )
        self.full = Setup(sizes=self._file.original, seed=new_seed())
        self.shrunk: dict[str, list[int]] = {}

    def cases(self) -> list[Case]:
        resizer = Resizer(self._file, self._options.max_elements)
        sizes = resizer.shrunk()
        if resizer.excess(sizes) > _MOST_EXCESS:
            raise TooLarge
        for name, full, used in zip(self._file.names, self._file.original, sizes, strict=True):
            if full != used:
                self.shrunk[name] = [full, used]
        setup = Setup(sizes=sizes, seed=new_seed())
        first = Case(name="the problem's own inputs", setup=setup, values="own")
        signed = replace(first, values="signed")
        general = self._options.general
        other = replace(signed, rejects=Rejects.ALWAYS if general else Rejects.NEVER)
        refusable = replace(signed, rejects=Rejects.UNLESS_REFUSED if general else Rejects.NEVER)

        def varied(case: Case, name: str, rule: str | None = None, **changes: Any) -> Case:
            usual = "sizes" not in changes
            return case.variant(name, setup=replace(setup, **changes), rule=rule, usual=usual)

        others = [
            varied(other, "odd sizes", sizes=resizer.odd(sizes)),
            varied(other, "longer rows", sizes=resizer.longer(sizes)),
            varied(other, "a batch of one", sizes=resizer.with_batch(sizes, 1)),
            varied(other, "an empty batch", "guards-empty", sizes=resizer.with_batch(sizes, 0)),
            varied(refusable, "float16", dtype=torch.float16),
            varied(refusable, "bfloat16", dtype=torch.bfloat16),
        ]
        if any(type(argument) is float for argument in self.arguments(setup)):
            others.append(varied(refusable, "other arguments to the constructor", float_scale=0.75))
        return [
            first,
            *first.with_other_values(),
            varied(signed, "another seed", seed=new_seed()),
            varied(signed, "other weights", "uses-weights", new_weights=True),
            *other.in_other_layouts(),
            *(case for case in others if case.setup != setup),
        ]

    def arguments(self, setup: Setup) -> list[Any]:
        torch.manual_seed(setup.seed)
        given = self._scope(setup.sizes)["get_init_inputs"]()
        return [it * setup.float_scale if type(it) is float else it for it in given]

    def reference(self, setup: Setup) -> Callable[..., torch.nn.Module]:
        return cast("Callable[..., torch.nn.Module]", self._scope(setup.sizes)["Model"])

    def inputs(self, setup: Setup) -> list[Any]:
        return inputs_of(self._scope(setup.sizes))
