"""One kernel under one key: its space, what was left out of it, and what was tried."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from tilewright.finding import ProgramId
from tilewright.targets import Target
from tilewright.targets.builds import Build, Depth, Failure
from tilewright.tuner import constraints, session, space, trials
from tilewright.tuner.call_site import Site
from tilewright.tuner.harness import Plan
from tilewright.tuner.model import Model
from tilewright.tuner.roles import Roles
from tilewright.tuner.space import Config
from tilewright.tuner.survey import Column, Prober, Survey
from tilewright.tuner.trials import Trial


class Tuning:
    """Configs go by their place in `configs`, except in `trials`, where they go by label."""

    def __init__(
        self,
        site: Site,
        key: Mapping[str, Any],
        target: Target,
        roles: Roles,
        configs: Sequence[Config],
    ) -> None:
        self.site, self.key, self.target, self.roles = site, key, target, roles
        self.name: str = site.function.__name__
        self.configs: list[Config] = []
        self.labels: list[str] = []
        self.places: dict[str, int] = {}
        for config in configs:
            self._place(config)
        self.excluded: dict[int, str] = {}
        self.builds: dict[int, Build] = {}
        self.trials: dict[str, Trial] = {}
        self.predicted: Column | None = None
        self.shortlist: list[int] = []
        self.winner: int | None = None
        self.meter: str | None = None
        """Where the timings came from, or None if nothing was timed."""
        self.new_trials = 0
        self.seconds = 0.0

    @property
    def title(self) -> str:
        key = space.describe(self.key)
        return f"{self.name}({key}) on {self.target.name}"

    @property
    def summary(self) -> str:
        counts = f"{len(self.configs)} configs, {len(self.excluded)} left out"
        if self.meter is None:
            return f"{counts}, none timed: the ranking is the cost model's"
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
            for label, trial in trials.believed(self.trials).items()
            if trial.seconds and (at := self.places.get(label)) is not None
            if at not in self.excluded
        }

    def exclude(self, exclusions: Iterable[tuple[int, str]]) -> None:
        for at, reason in exclusions:
            self.excluded.setdefault(at, reason)

    def keep_only(self, configs: Iterable[Config], reason: str) -> None:
        """Leave out all but these configs, some of which may be new to the space."""
        kept = set(map(self._place, configs))
        self.exclude((at, reason) for at in self.admitted if at not in kept)

    def survey(self, prober: Prober, has_reference: bool = False) -> Model:
        """Apply the constraints that need no compile, and return the cost model."""
        survey = Survey(prober, self.configs)
        grids = [self._grid(config) for config in self.configs]
        self.exclude(constraints.of_limits(self.configs, grids, self.target))
        self.exclude(constraints.of_descriptors(survey.spreads))
        self.exclude(constraints.of_reach(self.configs, survey, prober, not has_reference))
        programs = np.array([1 if isinstance(each, str) else math.prod(each) for each in grids])
        model = Model(survey.spreads, self.configs, programs.astype(float), self.target)
        too_small = dict(constraints.of_intrinsics(survey.spreads, self.target, model))
        if set(self.admitted) - too_small.keys():  # Such a dot runs, so it is better than none.
            self.exclude(too_small.items())
        return model

    def compile(self, at: int, depth: Depth) -> "Future[Build]":
        """Start a config's compile. Give its result to `admit`."""
        try:
            named = self.site.arguments(self.configs[at])
        except Exception as error:
            return _failed(Failure(stage="options", message=_raised("a hook", error)))
        for fault in self.site.descriptor_faults(named, self.target.has_tma):
            return _failed(Failure(stage="options", kind="descriptor", message=fault))
        try:
            parcel = self.site.parcel(named)
        except Exception as error:  # Packing calls the arguments' own methods.
            return _failed(Failure(stage="transit", message=_raised("packing", error)))
        return session.current().builder.build(parcel, self.target, depth)

    def admit(self, at: int, build: Build) -> bool:
        self.builds[at] = build
        if reason := constraints.of_build(build, self.target):
            self.excluded[at] = reason
        return not reason

    def is_compiled(self, at: int) -> bool:
        return at in self.builds and self.builds[at].registers is not None

    def explain(self, wanted: Mapping[str, Any]) -> str:
        """Say what became of each config that has these settings. It may compile them."""
        items = json.loads(space.text(wanted)).items()
        found = [at for at, label in enumerate(self.labels) if items <= json.loads(label).items()]
        known = {*self.excluded, *self.builds, *map(self.places.get, self.trials)}
        with session.current().busy():
            asked = {at: self.compile(at, "memory") for at in found if at not in known}
            for at, build in asked.items():
                self.admit(at, build.result())
        lines = [f"{self.describe(at)}: {self.fate(at)}" for at in found]
        notes = [f"; `{name}`: {note}" for name, note in self.roles.notes.items() if name in wanted]
        return "\n".join(lines) or f"{space.describe(wanted)}: not in the space{''.join(notes)}"

    def describe(self, at: int) -> str:
        return space.describe(self.configs[at].all_kwargs())

    def fate(self, at: int) -> str:
        if reason := self.excluded.get(at):
            return f"left out by {reason}"
        trial = self.trials.get(self.labels[at])
        if trial and trial.status != "ran":
            return f"{trial.status}: {trial.detail}"
        if trial and self.labels[at] not in trials.believed(self.trials):
            return f"outvoted: {self.disagreement}"
        verdict = "chosen" if at == self.winner else "allowed"
        if trial and trial.seconds:
            return f"{verdict}: it took {duration(trial.seconds)}"
        if self.predicted is None:
            return f"{verdict}, but not measured"
        rank = 1 + int((self.predicted < self.predicted[at]).sum())
        fits = "" if at in self.builds else " or compiled"
        return (
            f"{verdict}, but not measured{fits}: the model ranks it {rank} of {len(self.configs)}"
        )

    @property
    def disagreement(self) -> str | None:
        """How the outputs of two camps differ, if there are several."""
        heads = [self.trials[each] for each in trials.camps(self.trials) if each in self.trials]
        found = next((trial.detail for trial in heads if trial.detail), "their outputs differ")
        return f"between configs, {found}" if len(trials.camps(self.trials)) > 1 else None

    def _place(self, config: Config) -> int:
        if (label := space.label(config)) not in self.places:
            self.places[label] = len(self.configs)
            self.configs.append(config)
            self.labels.append(label)
        return self.places[label]

    def _grid(self, config: Config) -> ProgramId | str:
        try:
            return self.site.grid(self.site.arguments(config))
        except Exception as error:
            return _raised("grid: its callable, or a hook,", error)


def plan(prober: Prober, zeroed: Iterable[str], restored: Iterable[str]) -> Plan:
    """Gather what any config may do to the arguments."""
    tensors, probes = prober.site.tensors.keys(), prober.probes
    updated = set(restored) & tensors
    return Plan(
        writes=sorted(updated.union(*(probe.reading.writes for probe in probes))),
        reads=sorted(updated.union(*(probe.reading.reads for probe in probes))),
        zeroed=sorted(set(zeroed) & tensors),
        epsilon=max(probe.work.epsilon for probe in probes),
    )


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds * 1e6:.4g} us"


def _raised(what: str, error: Exception) -> str:
    return f"{what} raised {type(error).__name__}: {error}"


def _failed(failure: Failure) -> "Future[Build]":
    failed: Future[Build] = Future()
    failed.set_result(Build(failure=failure))
    return failed
