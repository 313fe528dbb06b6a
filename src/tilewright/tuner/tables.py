"""A tuning's shortlist and exclusions, as rows of text."""

from collections import Counter
from typing import Any

from tilewright.checks import limits
from tilewright.targets import resources
from tilewright.tuner.tuning import Tuning, duration

HEADS = ("rank", "config", "time", "shared", "registers", "spills", "occupancy", "matrix")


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
    """A time that was not measured is given only relative to the first."""
    if at in tuning.timings or tuning.predicted is None:
        time = duration(tuning.timings[at])
    else:
        time = f"~{tuning.predicted[at] / tuning.predicted[tuning.shortlist[0]]:.2f}x"
    build = tuning.builds[at]
    occupancy = resources.occupancy(build, tuning.target)
    figures = [build.shared_bytes, build.registers, build.spill_bytes]
    matrix = ", ".join(dict.fromkeys(each.name for dot in build.dots for each in dot.instructions))
    if build.failure:
        matrix = f"not compiled: {limits.explained(build.failure).message}"
    share = None if occupancy is None else f"{occupancy:.0%}"
    cells = [rank, tuning.describe(at), time, *figures, share, matrix or None]
    return ["-" if cell is None else str(cell) for cell in cells]


def _remarks(tuning: Tuning) -> list[str]:
    """Say what each constant is, and give an example of each way that a config dropped out."""
    lines = []
    for name, note in tuning.inferred.notes.items():
        values = ", ".join(map(str, tuning.inferred.axes.get(name, ())))
        lines.append(f"{name} takes {values}: {note}" if values else f"{name} stays: {note}")
    tried = {tuning.indices[label] for label in tuning.trials} - tuning.timings.keys()
    outcomes = {at: tuning.outcome(at) for at in (*tuning.excluded, *sorted(tried))}
    kinds = {at: text.partition(":")[0] for at, text in outcomes.items()}
    for kind, count in Counter(kinds.values()).most_common():
        at = next(at for at in kinds if kinds[at] == kind)
        reason = outcomes[at].partition(": ")[2]
        lines.append(f"{count} {kind}, such as {tuning.describe(at)}: {reason}")
    return lines
