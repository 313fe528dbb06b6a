"""Extrapolates the work of every config in a space from the IR of a few.

Triton's front end takes tens of milliseconds. So it is run once for each value of each constant,
with the others fixed at a base config. A size or a count in any other config is the product of one
factor for each constant. In a short list, every config is read.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.launch import Launch
from tilewright.tuner import space, work
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.space import Config
from tilewright.tuner.work import ConfigWork, Step

Column = NDArray[np.float64]
"""A number for each config."""

_MOST_BASES = 40


@dataclass(frozen=True, slots=True)
class Sample:
    """A config whose IR was read."""

    launch: Launch
    work: ConfigWork


@dataclass(frozen=True, slots=True)
class StepColumns:
    """One step's shape and runs, in each config."""

    step: Step
    shape: tuple[Column, ...]
    runs: Column

    @property
    def elements(self) -> Column:
        return math.prod(self.shape, start=np.ones_like(self.runs))


class Sampler:
    """A cache of samples, which runs the front end once for each set of constants."""

    def __init__(self, site: CallSite) -> None:
        self.site = site
        self._first_error: Exception | None = None
        self._samples: dict[str, Sample | None] = {}

    @property
    def samples(self) -> list[Sample]:
        return [sample for sample in self._samples.values() if sample]

    def __call__(self, config: Config) -> Sample | None:
        """Return None for a config that the front end, or a hook of the user's, refuses."""
        if (name := space.text(self.constants(config))) not in self._samples:
            try:
                launch = self.site.describe(config)
            except Exception as error:
                self._first_error, self._samples[name] = self._first_error or error, None
            else:
                self._samples[name] = Sample(launch, work.read(launch))
        return self._samples[name]

    def first(self, configs: Iterable[Config]) -> tuple[Config, Sample]:
        """Return the first config that can be read. If there is none, raise the first error."""
        for config in configs:
            if sample := self(config):
                return config, sample
        assert self._first_error is not None
        raise self._first_error

    def constants(self, config: Config) -> dict[str, Any]:
        """Return the settings that are arguments of the kernel, and not the compiler's options."""
        settings = config.all_kwargs()
        return {name: settings[name] for name in self.site.function.arg_names if name in settings}


class SpaceWork:
    """The `steps` of every config in a space, which are extrapolated unless `is_exact`.

    `sweeps` has, for each constant, the sample of each of its values that could be read.
    """

    def __init__(self, sampler: Sampler, configs: Sequence[Config]) -> None:
        constants = [sampler.constants(config) for config in configs]
        names = [space.text(each) for each in constants]
        distinct = dict(zip(names, configs, strict=True))
        values = _values(constants)
        self.is_exact = len(distinct) <= 2 + sum(len(each) - 1 for each in values.values())
        self.sweeps: dict[str, dict[str, Sample]] = {}
        central = sorted(distinct.values(), key=lambda each: _off_center(each.kwargs, values))
        spaced = central[: _MOST_BASES // 2] + central[:: max(1, 2 * len(central) // _MOST_BASES)]
        base, origin = sampler.first(central if self.is_exact else spaced)
        if self.is_exact:
            samples = [sampler(config) or origin for config in distinct.values()]
            indices = {name: at for at, name in enumerate(distinct)}
            self.steps = _combine(origin, [(samples, [indices[name] for name in names])])
            return
        factors = []
        for name, sweep in values.items():
            found = {t: sampler(space.changed(base, {name: each})) for t, each in sweep.items()}
            self.sweeps[name] = {t: sample for t, sample in found.items() if sample}
            indices = {t: at for at, t in enumerate(found)}
            absent = indices.get(space.text(base.all_kwargs().get(name)), 0)
            chosen = [indices[space.text(c[name])] if name in c else absent for c in constants]
            factors.append((_filled(list(found.values()), origin), chosen))
        self.steps = _combine(origin, factors)


def _values(constants: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return each constant's values by their text, numbers in rising order."""
    values: dict[str, dict[str, Any]] = {}
    for each in constants:
        for name, value in each.items():
            values.setdefault(name, {})[space.text(value)] = value
    for name, sweep in values.items():
        if all(isinstance(value, int | float) for value in sweep.values()):
            values[name] = dict(sorted(sweep.items(), key=lambda item: item[1]))
    return values


def _off_center(constants: Mapping[str, Any], values: Mapping[str, dict[str, Any]]) -> float:
    """The center is a third of the way up each range, since small tiles have little padding."""
    return sum(
        abs(list(values[name]).index(space.text(value)) - (len(values[name]) - 1) / 3)
        for name, value in constants.items()
        if name in values
    )


def _filled(sweep: list[Sample | None], origin: Sample) -> list[Sample]:
    """Use the nearest sample for a value that the base refused, since it may be legal elsewhere."""
    known = [(at, sample) for at, sample in enumerate(sweep) if sample] or [(0, origin)]
    return [min(known, key=lambda each: abs(each[0] - at))[1] for at in range(len(sweep))]


def _combine(origin: Sample, factors: list[tuple[list[Sample], list[int]]]) -> list[StepColumns]:
    """Each factor is a list of samples, and each config's index in that list."""
    steps: dict[Hashable, Step] = {}
    for sample in (origin, *(sample for samples, _ in factors for sample in samples)):
        steps = sample.work.steps | steps
    indexed = [(samples, np.array(chosen)) for samples, chosen in factors]
    columns = []
    for location, step in steps.items():
        usual = np.array([*step.shape, step.runs or 1.0])
        row, present, added = usual, step.runs > 0, False
        for samples, chosen in indexed:
            found = [sample.work.steps.get(location) for sample in samples]
            rows = np.array([[*s.shape, s.runs or usual[-1]] if s else usual for s in found])
            runs = np.array([bool(each and each.runs) for each in found])[chosen]
            row, present, added = row * (rows / usual)[chosen], present & runs, added | runs
        # A step that the base lacks is in the configs that have some value with that step.
        kept = present if location in origin.work.steps and step.runs else added
        columns.append(StepColumns(step, tuple(row.T[:-1]), row[:, -1] * kept))
    return columns
