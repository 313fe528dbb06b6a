"""The work of every config of a space, from the IR of a few.

The front end takes tens of milliseconds, so it is run once for each value of each constant, with
the others held still. Sizes and counts are products of one factor for each constant, and that
gives the rest. A short list of configs is read whole.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.tuner import space, work
from tilewright.tuner.call_site import Reading, Site
from tilewright.tuner.space import Config
from tilewright.tuner.work import Step, Work

Column = NDArray[np.float64]
"""A number for each config."""

_MOST_BASES = 40


@dataclass(frozen=True, slots=True)
class Probe:
    reading: Reading
    work: Work


@dataclass(frozen=True, slots=True)
class Spread:
    """A step in each config. `runs` counts over the whole grid."""

    step: Step
    shape: tuple[Column, ...]
    runs: Column

    @property
    def lanes(self) -> Column:
        return math.prod(self.shape, start=np.ones_like(self.runs))


class Prober:
    """Reads configs, each set of constants once."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.first_error: Exception | None = None
        self._probes: dict[str, Probe | None] = {}

    @property
    def probes(self) -> list[Probe]:
        return [probe for probe in self._probes.values() if probe]

    def __call__(self, config: Config) -> Probe | None:
        """Return None for a config that the front end, or a hook of the user's, refuses."""
        if (name := space.text(self.constants(config))) not in self._probes:
            try:
                reading = self.site.read(config)
            except Exception as error:
                self.first_error, self._probes[name] = self.first_error or error, None
            else:
                self._probes[name] = Probe(reading, work.read(reading))
        return self._probes[name]

    def constants(self, config: Config) -> dict[str, Any]:
        """Return the settings that are arguments of the kernel, and not the compiler's options."""
        settings = config.all_kwargs()
        return {name: settings[name] for name in self.site.function.arg_names if name in settings}


class Survey:
    """`lines` has, for each constant, the probe of each of its values that could be read."""

    def __init__(self, prober: Prober, configs: Sequence[Config]) -> None:
        constants = [prober.constants(config) for config in configs]
        names = [space.text(each) for each in constants]
        kinds = dict(zip(names, configs, strict=True))
        values = _values(constants)
        self.is_exact = len(kinds) <= 2 + sum(len(each) - 1 for each in values.values())
        self.lines: dict[str, dict[str, Probe]] = {}
        central = sorted(kinds.values(), key=lambda each: _eccentricity(each.kwargs, values))
        tried = central if self.is_exact else _spaced(central)
        base = next((config for config in tried if prober(config)), None)
        if base is None or (origin := prober(base)) is None:
            assert prober.first_error is not None
            raise prober.first_error
        if self.is_exact:
            probes = [prober(config) or origin for config in kinds.values()]
            places = {name: at for at, name in enumerate(kinds)}
            self.spreads = _spreads(origin, [(probes, [places[name] for name in names])])
            return
        factors = []
        for name, line in values.items():
            found = {t: prober(space.changed(base, {name: each})) for t, each in line.items()}
            self.lines[name] = {t: probe for t, probe in found.items() if probe}
            places = {t: at for at, t in enumerate(found)}
            absent = places.get(space.text(base.all_kwargs().get(name)), 0)
            chosen = [places[space.text(c[name])] if name in c else absent for c in constants]
            factors.append((_filled(list(found.values()), origin), chosen))
        self.spreads = _spreads(origin, factors)


def _values(constants: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return each constant's values by their text, numbers in rising order."""
    values: dict[str, dict[str, Any]] = {}
    for each in constants:
        for name, value in each.items():
            values.setdefault(name, {})[space.text(value)] = value
    for name, line in values.items():
        if all(isinstance(value, int | float) for value in line.values()):
            values[name] = dict(sorted(line.items(), key=lambda item: item[1]))
    return values


def _eccentricity(constants: Mapping[str, Any], values: Mapping[str, dict[str, Any]]) -> float:
    """How far a config is from the small side of the middle, where little is padded."""
    return sum(
        abs(list(values[name]).index(space.text(value)) - (len(values[name]) - 1) / 3)
        for name, value in constants.items()
        if name in values
    )


def _spaced(configs: list[Config]) -> list[Config]:
    return configs[: _MOST_BASES // 2] + configs[:: max(1, 2 * len(configs) // _MOST_BASES)]


def _filled(line: list[Probe | None], origin: Probe) -> list[Probe]:
    """A value that was refused beside the base's others may still be legal: take its neighbour."""
    known = [(at, probe) for at, probe in enumerate(line) if probe] or [(0, origin)]
    return [min(known, key=lambda each: abs(each[0] - at))[1] for at in range(len(line))]


def _spreads(origin: Probe, factors: list[tuple[list[Probe], list[int]]]) -> list[Spread]:
    """Each factor is a list of probes, and the place in it of each config."""
    steps: dict[Hashable, Step] = {}
    for probe in (origin, *(probe for probes, _ in factors for probe in probes)):
        steps = probe.work.steps | steps
    indexed = [(probes, np.array(chosen)) for probes, chosen in factors]
    spreads = []
    for place, step in steps.items():
        usual = np.array([*step.shape, step.runs or 1.0])
        row, present, added = usual, step.runs > 0, False
        for probes, chosen in indexed:
            found = [probe.work.steps.get(place) for probe in probes]
            rows = np.array([[*s.shape, s.runs or usual[-1]] if s else usual for s in found])
            runs = np.array([bool(each and each.runs) for each in found])[chosen]
            row, present, added = row * (rows / usual)[chosen], present & runs, added | runs
        # A step that the base lacks belongs to the values that brought it.
        kept = present if place in origin.work.steps and step.runs else added
        spreads.append(Spread(step, tuple(row.T[:-1]), row[:, -1] * kept))
    return spreads
