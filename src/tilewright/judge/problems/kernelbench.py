"""A KernelBench file: `Model`, `get_inputs` and `get_init_inputs`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, cast

import torch

from tilewright.errors import UsageError
from tilewright.judge import harness
from tilewright.judge.problems.cases import Case, Kept, Rejects, Setup, new_seed
from tilewright.judge.problems.resizing import Resizer
from tilewright.judge.problems.sizes import ResizableFile, Sizes, inputs_of
from tilewright.judge.submission import Options, Source
from tilewright.report import listed

_NAMES = ("Model", "get_inputs", "get_init_inputs")
_MOST_EXCESS, _MOST_NEARER_EXCESS = 16, 2
_SMALL_SHARE = 1 / 16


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
        dtype = harness.DTYPES.get(options.kernelbench or "")
        self.full = Setup(sizes=self._file.original, seed=new_seed(), dtype=dtype)

    @cached_property
    def _resizer(self) -> Resizer:
        return Resizer(self._file, self._options.max_elements)

    def shrunk(self, setup: Setup) -> dict[str, list[int]]:
        sizes = zip(self._file.names, self._file.original, cast(Sizes, setup.sizes), strict=True)
        return {name: [full, used] for name, full, used in sizes if full != used}

    def small(self, kept: Kept = ()) -> Sizes | None:
        sizes = self._resizer.shrunk(kept, 1.0 if self._resizer.is_slow else _SMALL_SHARE)
        return None if sizes == self._resizer.shrunk(kept) else sizes

    def nearer_sizes(self, kept: Kept = ()) -> dict[str, tuple[Kept, Setup]]:
        resizer, found = self._resizer, dict[Sizes, tuple[str, Kept]]()
        before, full = resizer.shrunk(kept), self._file.original
        reduced = tuple(at for at in range(len(full)) if before[at] != full[at])
        but_batch = tuple(at for at in reduced if at not in resizer.leading)
        each_alone = () if resizer.is_slow else ((at,) for at in reduced)
        for more in (reduced, but_batch, *each_alone):
            sizes = resizer.shrunk(kept + more)
            is_new = any(all(each[at] != full[at] for each in (before, *found)) for at in more)
            if is_new and resizer.excess(sizes) <= _MOST_NEARER_EXCESS:
                names = listed([f"`{self._file.names[at]}`" for at in more])
                found[sizes] = f"{names} at the real size", kept + more
        return {name: (at, replace(self.full, sizes=sizes)) for sizes, (name, at) in found.items()}

    def is_real_size(self, number: float) -> bool:
        return number in self._resizer.real_numbers

    def cases(self, kept: Kept = ()) -> list[Case]:
        resizer = self._resizer
        sizes = resizer.shrunk(kept)
        if resizer.excess(sizes) > _MOST_EXCESS:
            raise TooLarge
        setup = replace(self.full, sizes=sizes)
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
            varied(other, "longer rows", sizes=resizer.longer(self.small(kept) or sizes)),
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
