"""Presents tunings: as rows of text, and as an HTML page with plots."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tilewright.checks import limits
from tilewright.report import duration
from tilewright.report.page import templates
from tilewright.targets import resources
from tilewright.tuner.trials import trusted
from tilewright.tuner.tuning import Tuning

HEADS = ("rank", "config", "time", "bound", "shared", "registers", "spills", "occupancy", "matrix")
_WIDTH, _HEIGHT = 440, 220
_CELL = 11
_MOST_CELLS = 4000
_SLOWEST_SHADE = 4.0


def describe(tuning: Tuning) -> dict[str, Any]:
    """Return what the terminal, `--json` and `--html` all show of a tuning."""
    rows = (_row(tuning, rank, at) for rank, at in enumerate(tuning.shortlist, 1))
    return {
        "title": tuning.title,
        "summary": tuning.summary,
        "configs": [dict(zip(HEADS, row, strict=True)) for row in rows],
        "remarks": _remarks(tuning),
    }


def _row(tuning: Tuning, rank: int, at: int) -> list[str]:
    """A tilde marks a prediction. With no forecast, a time is given only relative to the first."""
    forecast = tuning.forecasts.get(at)
    if at in tuning.timings or tuning.predicted is None:
        time = duration(tuning.timings[at])
    elif forecast:
        time = f"~{duration(forecast.seconds)}"
    else:
        time = f"~{tuning.predicted[at] / tuning.predicted[tuning.shortlist[0]]:.2f}x"
    build = tuning.builds[at]
    occupancy = resources.occupancy(build, tuning.target)
    figures = [build.shared_bytes, build.registers, build.spill_bytes]
    matrix = ", ".join(dict.fromkeys(each.name for dot in build.dots for each in dot.instructions))
    if build.failure:
        matrix = f"not compiled: {limits.explained(build.failure).message}"
    share = None if occupancy is None else f"{occupancy:.0%}"
    cells = [
        rank,
        tuning.describe(at),
        time,
        forecast and forecast.limited_by,
        *figures,
        share,
        matrix or None,
    ]
    return ["-" if cell is None else str(cell) for cell in cells]


def _remarks(tuning: Tuning) -> list[str]:
    """Say what each constant is, and give an example of each way that a config dropped out."""
    lines = []
    for name, note in tuning.inferred.notes.items():
        values = ", ".join(map(str, tuning.inferred.axes.get(name, ())))
        lines.append(f"{name} takes {values}: {note}" if values else f"{name} stays: {note}")
    if tuning.no_forecast and not tuning.forecasts:
        lines.append(f"no time was predicted, since {tuning.no_forecast}")
    failed = tuning.trials.keys() - trusted(tuning.trials).keys()
    tried = sorted(map(tuning.indices.__getitem__, failed))
    outcomes = {at: tuning.outcome(at) for at in (*tuning.excluded, *tried)}
    kinds = {at: text.partition(":")[0] for at, text in outcomes.items()}
    for kind, count in Counter(kinds.values()).most_common():
        at = next(at for at in kinds if kinds[at] == kind)
        reason = outcomes[at].partition(": ")[2]
        lines.append(f"{count} {kind}, such as {tuning.describe(at)}: {reason}")
    return lines


def plots(tuning: Tuning) -> tuple[dict[str, Any], dict[str, Any] | None]:
    return _plot_space(tuning), _plot_search(tuning)


def page(sections: Sequence[tuple[Any, ...]]) -> str:
    """Return HTML that needs no other file and runs no script.

    A section is what `describe` gives for a tuning, followed by its `plots`.
    """
    template = templates(__package__).get_template("page.html")
    return template.render(sections=sections, heads=HEADS, cell=_CELL, size=(_WIDTH, _HEIGHT))


def _plot_space(tuning: Tuning) -> dict[str, Any]:
    """Lay the space out as a grid: half of the settings run across, and the others down."""
    assert tuning.predicted is not None
    timings, predicted = tuning.timings, tuning.predicted
    order = sorted(
        range(len(predicted)),
        key=lambda at: (tuning.labels[at] not in tuning.trials, predicted[at]),
    )
    shown = {at: json.loads(tuning.labels[at]) for at in sorted(order[:_MOST_CELLS])}
    names = list(dict.fromkeys(n for at in shown for n in tuning.configs[at].all_kwargs()))
    counts = {name: len({str(each.get(name)) for each in shown.values()}) for name in names}
    across: list[str] = []
    down: list[str] = []
    for name in (name for name in names if counts[name] > 1):
        min(across, down, key=lambda side: math.prod(counts[each] for each in side)).append(name)
    xs, ys = _offsets(shown, across), _offsets(shown, down)
    best = min(timings.values(), default=predicted[tuning.admitted or [0]].min())
    cells = []
    for at in shown:
        slowness = math.log(timings.get(at, predicted[at]) / best, _SLOWEST_SHADE)
        shade = min(max(1 - slowness, 0.08), 1.0)
        cells.append(_point(tuning, at, xs[at], ys[at], shade))
    size, hidden = [max(each.values()) + _CELL for each in (xs, ys)], len(order) - len(shown)
    return {"across": across, "down": down, "cells": cells, "size": size, "hidden": hidden}


def _offsets(settings: dict[int, dict[str, object]], names: list[str]) -> dict[int, float]:
    """Give each combination of values an offset, with a gap wherever the first one changes."""

    def rank(value: object) -> tuple[float, str]:
        return (value, "") if isinstance(value, int | float) else (0, str(value))

    keys = {at: tuple(rank(each.get(name)) for name in names) for at, each in settings.items()}
    distinct = sorted(set(keys.values()))
    groups = {key: at for at, key in enumerate(dict.fromkeys(key[:1] for key in distinct))}
    gap = _CELL / 2 * (len(names) > 1)
    offsets = {key: _CELL * at + gap * groups[key[:1]] for at, key in enumerate(distinct)}
    return {at: offsets[key] for at, key in keys.items()}


def _plot_search(tuning: Tuning) -> dict[str, Any] | None:
    """Plot the trials' times in the order of the search, and the best so far."""
    times = [trial.seconds for trial in tuning.trials.values() if trial.seconds]
    if not times:
        return None
    low, high, timings = min(times) / 1.05, max(times) * 1.05, tuning.timings

    def height(seconds: float) -> float:
        return _HEIGHT * math.log(high / seconds) / math.log(high / low)

    dots, best = [], math.inf
    line: list[tuple[float, float]] = []
    for order, (label, trial) in enumerate(tuning.trials.items()):
        at, x = tuning.indices[label], _WIDTH * (order + 0.5) / len(tuning.trials)
        y = height(trial.seconds) if trial.seconds else 0
        dots.append(_point(tuning, at, x, y))
        if timings.get(at, math.inf) < best:
            line += [(x, height(best))] if line else []
            line.append((x, height(best := timings[at])))
    line += [(_WIDTH, height(best))] if line else []
    steps = {min(times) * (max(times) / min(times)) ** (step / 3) for step in range(4)}
    return {"dots": dots, "best": line, "ticks": [(height(each), duration(each)) for each in steps]}


def _css_class(tuning: Tuning, at: int) -> str:
    if at == tuning.winner:
        return "winner"
    if at in tuning.excluded:
        return "excluded"
    if tuning.labels[at] in tuning.trials:
        return "measured" if tuning.labels[at] in trusted(tuning.trials) else "bad"
    return "measured" if at in tuning.shortlist else "untried"


def _point(tuning: Tuning, at: int, x: float, y: float, shade: float = 1.0) -> dict[str, Any]:
    """Return a config's mark in a plot. `shade` falls from 1, for the fastest, to 0."""
    title = f"{tuning.describe(at)}\n{tuning.outcome(at)}"
    return {"x": x, "y": y, "style": _css_class(tuning, at), "title": title, "shade": shade}
