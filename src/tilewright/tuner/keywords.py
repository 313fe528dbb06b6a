"""Tunes the kernels that have no autotuner, and whose config a launch passes as keywords.

The script goes on with its own config. vLLM and SGLang launch their MoE kernels in this way, with a
dict that they read from a JSON file.
"""

import json
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from types import FrameType
from typing import Any

import triton

from tilewright.compat import jit
from tilewright.finding import Frame
from tilewright.host import runtime
from tilewright.support import frames
from tilewright.support.patches import Patches
from tilewright.tuner import space
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.decorator import autotune, current_target
from tilewright.tuner.inference import InferredSpace, infer
from tilewright.tuner.job import TuningJob
from tilewright.tuner.sampling import Sampler
from tilewright.tuner.tuning import Tuning

frames.mark_as_wrapper(__name__)

_OPTIONS = ("num_warps", "num_stages")
_NOT_A_TILE = "it sizes no tile, or a tensor or the result depends on it"
_CALLERS = 4
"""How far up the stack a config's dict is looked for."""


@dataclass(eq=False, slots=True)
class Use:
    """The launches that one config serves in one call of the script's, such as an MoE layer's two
    products. `rows` is the length of the first launch's first tensor."""

    kernel: str
    rows: int
    config: dict[str, Any]
    places: list[tuple[Frame, ...]] = field(default_factory=list)
    tunings: list[Tuning] = field(default_factory=list)

    def best(self) -> tuple[float, dict[str, Any]]:
        """Return the least time of the launches together, and the whole config that takes it."""
        listed = {it.labels[at]: it.configs[at] for it in self.tunings for at in it.shortlist}
        totals = {label: sum(each.seconds_of(label) for each in self.tunings) for label in listed}
        label = min(totals, key=totals.__getitem__)
        axes = {name for each in self.tunings for name in each.inferred.axes}
        tuned = {name: it for name, it in listed[label].all_kwargs().items() if name in axes}
        return totals[label], self.config | tuned


class KeywordTuner:
    """Watches every launch of a kernel whose name matches the `pattern`."""

    def __init__(self, pattern: str | None) -> None:
        self._pattern = pattern or "*"
        self._tunings: dict[Hashable, Tuning | None] = {}
        self.uses: list[Use] = []

    @property
    def tunings(self) -> list[Tuning]:
        return list(filter(None, self._tunings.values()))

    def install(self, patches: Patches) -> None:
        patches.wrap(triton.KernelInterface, "__getitem__", self._subscript)

    def _subscript(self, original: Callable[..., Any], kernel: Any, grid: Any) -> Any:
        launch = original(kernel, grid)
        if _is_autotuned(kernel) or not (function := jit.jit_function(kernel)):
            return launch

        def watched(*args: Any, **kwargs: Any) -> Any:
            if fnmatchcase(function.__name__, self._pattern):
                self._observe(CallSite(kernel, args, kwargs, grid), kwargs, sys._getframe(1))
            return launch(*args, **kwargs)

        return watched

    def _observe(self, site: CallSite, kwargs: Mapping[str, Any], caller: FrameType) -> None:
        names = {*site.fixed_constants, *_OPTIONS} & kwargs.keys()
        config = _config_in(caller, {name: kwargs[name] for name in names})
        names = names & config.keys() or names
        if not names or not site.tensors:
            return
        shapes = {name: tuple(each.shape) for name, each in site.tensors.items()}
        plain = {name: it for name, it in site.given.items() if isinstance(it, int | str)}
        if (key := (site.function.fn, space.text([shapes, plain]))) not in self._tunings:
            self._tunings[key] = _tune(site, names)
        if tuning := self._tunings[key]:
            config = config or {name: kwargs[name] for name in names & {*tuning.inferred.axes}}
            self._add(tuning, config, next(iter(shapes.values())))

    def _add(self, tuning: Tuning, config: dict[str, Any], shape: Sequence[int]) -> None:
        place = frames.user_stack()
        last = next((each for each in reversed(self.uses) if each.kernel == tuning.name), None)
        is_next = last and last.config == config and place not in last.places
        if not (last and is_next and _share_a_call(last.places[0], place)):
            self.uses.append(last := Use(tuning.name, (*shape, 1)[0], config))
        last.places.append(place)
        last.tunings.append(tuning)


def tables(uses: Sequence[Use]) -> Iterator[tuple[str, str]]:
    """Yield each kernel's name, and JSON that maps a number of rows to the best config."""
    for kernel in dict.fromkeys(each.kernel for each in uses):
        own = (it for it in uses if it.kernel == kernel and any(t.shortlist for t in it.tunings))
        slowest_first = sorted(
            ((it.rows, *it.best()) for it in own), key=lambda it: (it[0], -it[1])
        )
        if table := {str(rows): config for rows, _, config in slowest_first}:
            yield kernel, json.dumps(table, indent=4) + "\n"


def _tune(site: CallSite, names: set[str]) -> Tuning | None:
    """Return None if no keyword is a tile's size or an option, or if the launch is invalid."""
    target, own = current_target(), triton.Config({}, None, None, None)
    try:
        launch = site.describe(own)
    except Exception:  # The script's own launch is about to raise it.
        return None
    tiles = {each.name for each in runtime.tile_constants(launch.kernel)}
    if target is None or not min(launch.grid) or not names & {*tiles, *_OPTIONS}:
        return None
    probe = _without(site, names & tiles | {*_OPTIONS})
    probe.defaults |= {name: site.given[name] for name in names & tiles}
    inferred = infer(Sampler(probe), target, {}, only=names & tiles)
    others = (name for name in sorted(names - tiles - {*_OPTIONS}) if type(site.given[name]) is int)
    notes = inferred.notes | dict.fromkeys(others, _NOT_A_TILE)
    site = _without(site, {*inferred.axes})
    key = [
        name
        for name, each in site.given.items()
        if type(each) is int and name not in site.fixed_constants
    ]
    tuned = autotune(key=key, space=inferred.axes)(site.kernel)
    sizes = {
        f"{name}.shape[{axis}]": size
        for name, tensor in site.tensors.items()
        for axis, size in enumerate(tensor.shape)
    }
    tuning = TuningJob(tuned, tuned.request, site, target, sizes).run()
    tuning.inferred = InferredSpace(inferred.axes, notes)
    return tuning


def _without(site: CallSite, names: set[str]) -> CallSite:
    rest = {
        n: each for n, each in site.given.items() if n not in names and n not in site.positional
    }
    return CallSite(site.kernel, tuple(site.positional.values()), rest, site.launch_grid)


def _config_in(frame: FrameType | None, passed: Mapping[str, Any]) -> dict[str, Any]:
    """Find the callers' dicts of integers that were passed on as keywords, and join them."""
    found: dict[str, Any] = {}
    for _ in range(_CALLERS):
        for each in frame.f_locals.values() if frame else ():
            is_plain = type(each) is dict and all(type(it) is int for it in each.values())
            if is_plain and 2 * sum(passed.get(n) == it for n, it in each.items()) > len(each):
                found = each | found
        frame = frame and frame.f_back
    return found


def _share_a_call(first: Sequence[Frame], second: Sequence[Frame]) -> bool:
    """Whether two launches come from one call that the script's top level makes."""
    return len(first) > 1 and first[-1] == second[-1]


def _is_autotuned(kernel: Any) -> bool:
    while kernel is not None and not isinstance(kernel, jit.Autotuner):
        kernel = getattr(kernel, "fn", None)
    return kernel is not None
