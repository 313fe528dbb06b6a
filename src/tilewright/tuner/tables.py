"""A tuning's shortlist and exclusions, as rows of text."""

from collections import Counter

from tilewright.checks import limits
from tilewright.targets import resources
from tilewright.tuner.tuning import Tuning, duration

HEADS = ("rank", "config", "time", "shared", "registers", "spills", "occupancy", "matrix")


def shortlist(tuning: Tuning) -> list[list[str]]:
    """A time that was not measured is given only relative to the first."""
    rows = []
    for rank, at in enumerate(tuning.shortlist, 1):
        if at in tuning.timings or tuning.predicted is None:
            time = duration(tuning.timings[at])
        else:
            time = f"~{tuning.predicted[at] / tuning.predicted[tuning.shortlist[0]]:.2f}x"
        build = tuning.builds[at]
        occupancy = resources.occupancy(build, tuning.target)
        used = dict.fromkeys(each.name for dot in build.dots for each in dot.instructions)
        figures = (build.shared_bytes, build.registers, build.spill_bytes)
        rows.append(
            [
                *(str(rank), tuning.describe(at), time),
                *("-" if figure is None else str(figure) for figure in figures),
                "-" if occupancy is None else f"{occupancy:.0%}",
                f"not compiled: {limits.explained(build.failure).message}"
                if build.failure
                else ", ".join(used) or "-",
            ]
        )
    return rows


def remarks(tuning: Tuning) -> list[str]:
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
