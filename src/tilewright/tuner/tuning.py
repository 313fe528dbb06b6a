"""The state of the tuning of one kernel under one key."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from tilewright.checks import descriptors
from tilewright.compat.arguments import is_descriptor
from tilewright.finding import ProgramId
from tilewright.perf import is_calibrated
from tilewright.report import duration
from tilewright.targets import Build, Depth, Failure, Target
from tilewright.tuner import constraints, context, space, trials
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.cost_model import CostModel
from tilewright.tuner.inference import InferredSpace
from tilewright.tuner.sampling import Column, Sampler, SpaceWork
from tilewright.tuner.space import Config
from tilewright.tuner.trials import Trial

_MOST_KEYS_SHOWN = 8


class Forecast(NamedTuple):
    """What the time model says of a compiled config."""

    seconds: float
    limited_by: str


class Tuning:
    """A space of configs, with the exclusions, builds and trials so far.

    A config is known by its index in `configs`, except in `trials`, which is keyed by label.
    """

    model: CostModel
    """Set by `analyze`."""

    def __init__(
        self,
        site: CallSite,
        key: Mapping[str, Any],
        target: Target,
        inferred: InferredSpace,
        configs: Sequence[Config],
    ) -> None:
        self.site, self.key, self.target, self.inferred = site, key, target, inferred
        self.name: str = site.function.__name__
        self.configs: list[Config] = []
        self.labels: list[str] = []
        self.indices: dict[str, int] = {}
        for config in configs:
            self._add(config)
        self.excluded: dict[int, str] = {}
        self.builds: dict[int, Build] = {}
        self.trials: dict[str, Trial] = {}
        self.forecasts: dict[int, Forecast] = {}
        self.no_forecast: str | None = None
        """Why the last config that got no forecast got none."""
        self.predicted: Column | None = None
        self.shortlist: list[int] = []
        self.winner: int | None = None
        self.timer: str | None = None
        """Where the timings came from, or None if nothing was timed."""
        self.new_trials = 0
        self.seconds = 0.0

    @property
    def title(self) -> str:
        shown = space.describe(dict(list(self.key.items())[:_MOST_KEYS_SHOWN]))
        more = ", ..." * (len(self.key) > _MOST_KEYS_SHOWN)
        return f"{self.name}({shown}{more}) on {self.target.name}"

    @property
    def summary(self) -> str:
        counts = f"{len(self.configs)} configs, {len(self.excluded)} left out"
        if self.timer is None:
            caveat = "" if is_calibrated(self.target) else " from the target's data sheet"
            source = (
                f"the times are predicted{caveat}"
                if self.forecasts
                else "the ranking is the cost model's"
            )
            return f"{counts}, none timed: {source}"
        stored = len(self.trials) - self.new_trials
        tried = f"{self.new_trials} tried and {stored} from the store"
        return f"{counts}, {tried}, in {self.seconds:.1f} s"

    @property
    def admitted(self) -> list[int]:
        return [at for at in range(len(self.configs)) if at not in self.excluded]

    @property
    def timings(self) -> dict[int, float]:
        """The seconds of each config that could win."""
        return {
            at: trial.seconds
            for label, trial in trials.trusted(self.trials).items()
            if trial.seconds and (at := self.indices.get(label)) is not None
            if at not in self.excluded
        }

    @property
    def fastest(self) -> list[int]:
        timings = self.timings
        return sorted(timings, key=timings.__getitem__)

    def seconds_of(self, label: str) -> float:
        """The measured time of a config, or else the expected one. It is infinite if left out."""
        if (at := self.indices.get(label)) is None or at in self.excluded or self.predicted is None:
            return math.inf
        is_failure = label in self.trials and at not in self.timings
        return math.inf if is_failure else self.timings.get(at, float(self.predicted[at]))

    def exclude(self, exclusions: Iterable[tuple[int, str]]) -> None:
        for at, reason in exclusions:
            self.excluded.setdefault(at, reason)

    def keep_only(self, configs: Iterable[Config], reason: str) -> None:
        """Leave out all but these configs, some of which may be new to the space."""
        kept = set(map(self._add, configs))
        self.exclude((at, reason) for at in self.admitted if at not in kept)

    def analyze(self, sampler: Sampler, has_reference: bool) -> None:
        """Apply the constraints that need no compile, and make the cost model."""
        work = SpaceWork(sampler, self.configs)
        grids = [self._grid(config) for config in self.configs]
        self.exclude(constraints.of_limits(self.configs, grids, self.target))
        self.exclude(constraints.of_descriptors(work.steps))
        self.exclude(constraints.of_reach(self.configs, work, sampler, not has_reference))
        programs = np.array([1 if isinstance(each, str) else math.prod(each) for each in grids])
        self.model = CostModel(work.steps, self.configs, programs.astype(float), self.target)
        too_small = dict(constraints.of_intrinsics(work.steps, self.target, self.model))
        if set(self.admitted) - too_small.keys():  # Such a dot runs, so it is better than none.
            self.exclude(too_small.items())

    def ranked(self, among: Sequence[int]) -> list[int]:
        """Order configs by the cost model alone."""
        self.model.learn(self.builds)
        self.predicted = self.model.seconds()
        return sorted(among, key=(self.predicted * self.model.penalties()).__getitem__)

    def best_fitting(self, count: int, depth: Depth, key: Callable[[int], object]) -> list[int]:
        """Return the best configs that compile and have failed no trial, one for each `key`."""
        taken: dict[object, int] = {}
        failed = self.trials.keys() - trials.trusted(self.trials).keys()
        while len(taken) < count:
            batch: dict[object, int] = {}
            for at in self.ranked([at for at in self.admitted if self.labels[at] not in failed]):
                if len(taken) + len(batch) < count and key(at) not in taken:
                    batch.setdefault(key(at), at)
            if not batch:
                break
            fitting = self.compile_all(
                (at for at in batch.values() if at not in self.forecasts), depth
            )
            taken |= {key(at): at for at in batch.values() if at in fitting or at in self.forecasts}
        return list(taken.values())

    def compile_all(self, indices: Iterable[int], depth: Depth) -> list[int]:
        """Compile configs in parallel, and return those that can be launched."""
        builds = {at: self.compile(at, depth) for at in indices}
        return [at for at, build in builds.items() if self.admit(at, build.result())]

    def compile(self, at: int, depth: Depth) -> "Future[Build]":
        """Start a config's compile. Give its result to `admit`."""
        try:
            named = self.site.arguments(self.configs[at])
        except Exception as error:
            return _refused(message=_raised("a hook", error))
        for name in (name for name, value in named.items() if is_descriptor(value)):
            for each in descriptors.findings_for_host(named[name], "", (), tma=self.target.has_tma):
                return _refused(message=f"`{name}`: {each.message}", kind="descriptor")
        try:
            kernel = self.site.prepare(named, self.target)
        except Exception as error:  # Serializing calls the arguments' own methods.
            return completed(Build.unknown(_raised("serializing", error)))
        return context.current().builder.build(kernel, self.target, depth)

    def admit(self, at: int, build: Build) -> bool:
        self.builds[at] = build
        if reason := constraints.of_build(build, self.target):
            self.excluded[at] = reason
        return not reason

    def explain(self, wanted: Mapping[str, Any]) -> str:
        """Say what became of each config that has these settings. It may compile them."""
        items = json.loads(space.text(wanted)).items()
        found = [at for at, label in enumerate(self.labels) if items <= json.loads(label).items()]
        known = {*self.excluded, *self.builds, *map(self.indices.get, self.trials)}
        self.compile_all((at for at in found if at not in known), "memory")
        lines = [f"{self.describe(at)}: {self.outcome(at)}" for at in found]
        notes = [f"; `{n}`: {note}" for n, note in self.inferred.notes.items() if n in wanted]
        return "\n".join(lines) or f"{space.describe(wanted)}: not in the space{''.join(notes)}"

    def describe(self, at: int) -> str:
        return space.describe(self.configs[at].all_kwargs())

    def outcome(self, at: int) -> str:
        if reason := self.excluded.get(at):
            return f"left out by {reason}"
        trial = self.trials.get(self.labels[at])
        if trial and trial.status != "ran":
            return f"{trial.status}: {trial.detail}"
        if trial and self.labels[at] not in trials.trusted(self.trials):
            return f"outvoted: {self.disagreement}"
        verdict = "chosen" if at == self.winner else "allowed"
        if trial and trial.seconds:
            return f"{verdict}: it took {duration(trial.seconds)}"
        verdict += ", but not measured"
        if at in self.forecasts:
            verdict += f" (predicted: {duration(self.forecasts[at].seconds)})"
        if self.predicted is None:
            return verdict
        rank = 1 + int((self.predicted < self.predicted[at]).sum())
        fits = "" if at in self.builds else " or compiled"
        return f"{verdict}{fits}: the model ranks it {rank} of {len(self.configs)}"

    @property
    def disagreement(self) -> str | None:
        """How the outputs of the agreement groups differ, if there are several."""
        groups = trials.groups(self.trials)
        details = (self.trials[each].detail for each in groups if each in self.trials)
        found = next(filter(None, details), "their outputs differ")
        return f"between configs, {found}" if len(groups) > 1 else None

    def _add(self, config: Config) -> int:
        if (label := space.label(config)) not in self.indices:
            self.indices[label] = len(self.configs)
            self.configs.append(config)
            self.labels.append(label)
        return self.indices[label]

    def _grid(self, config: Config) -> ProgramId | str:
        try:
            return self.site.grid(self.site.arguments(config))
        except Exception as error:
            return _raised("grid: its callable, or a hook,", error)


def _raised(what: str, error: Exception) -> str:
    return f"{what} raised {type(error).__name__}: {error}"


def _refused(**failure: Any) -> "Future[Build]":
    return completed(Build(failure=Failure(stage="options", **failure)))


def completed(result: Any) -> "Future[Any]":
    future: Future[Any] = Future()
    future.set_result(result)
    return future
