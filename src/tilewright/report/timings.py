"""Predicted times as JSON, and the words that the terminal and the page share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tilewright.finding import Frame, user_frames
from tilewright.report.source import shorten, source
from tilewright.report.words import amount, counted, duration
from tilewright.timing import BOUNDS, Advice, LaunchTiming, LineTiming

_COUNTERS = (
    "load_requests",
    "load_sectors",
    "store_requests",
    "store_sectors",
    "atomic_requests",
    "atomic_sectors",
    "dram_bytes",
    "l2_bytes",
)


@dataclass(frozen=True, slots=True)
class KernelTotal:
    """A kernel's distinct launches on one target, the costliest first."""

    timings: Sequence[LaunchTiming]

    @property
    def microseconds(self) -> float:
        return sum(each.launches * each.microseconds for each in self.timings)

    @property
    def launches(self) -> int:
        return sum(each.launches for each in self.timings)

    @property
    def of_limit(self) -> float:
        return (
            sum(each.launches * each.limit_microseconds for each in self.timings)
            / self.microseconds
        )


def by_target(timings: Iterable[LaunchTiming]) -> dict[str, list[KernelTotal]]:
    """Return each target's kernels, the costliest first, under a title for the target."""
    kernels: defaultdict[str, defaultdict[object, list[LaunchTiming]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for each in timings:
        caveat = "" if each.calibrated else ", uncalibrated: from its data sheet"
        kernels[f"{each.target} ({each.product}{caveat})"][each.kernel, each.definition].append(
            each
        )
    return {
        title: sorted(
            (
                KernelTotal(sorted(it, key=lambda each: -each.launches * each.microseconds))
                for it in groups.values()
            ),
            key=lambda each: -each.microseconds,
        )
        for title, groups in kernels.items()
    }


def verdict(timing: LaunchTiming) -> str:
    limit = (
        "its flops"
        if timing.flops / timing.peak_flops > timing.least_bytes / timing.peak_bytes
        else "its bytes"
    )
    return (
        f"{duration(timing.microseconds / 1e6)}, bound by {BOUNDS[timing.limited_by]}; at the "
        f"hardware's limit {limit} take {duration(timing.limit_microseconds / 1e6)}"
    )


def footprint(timing: LaunchTiming) -> str:
    programs = timing.grid[0] * timing.grid[1] * timing.grid[2]
    sampled = f" ({timing.sampled_programs:,} sampled)" * (timing.sampled_programs < programs)
    parts = [
        f"{counted(programs, 'program')}{sampled} in {timing.waves:.3g} waves",
        f"{timing.registers} registers",
    ]
    parts += [f"{timing.spill_bytes:,} B spilled"] * bool(timing.spill_bytes)
    parts += [f"{amount(timing.shared_bytes or 0, 'B')} of shared memory"] * bool(
        timing.shared_bytes
    )
    return ", ".join([*parts, f"{timing.occupancy or 0:.0%} occupancy"])


def gain(timing: LaunchTiming, advice: Advice) -> str:
    before, after = (duration(each / 1e6) for each in (timing.microseconds, advice.microseconds))
    return (
        f"about {timing.microseconds / advice.microseconds:.2g}x as fast, from {before} to {after}"
    )


def remarks(line: LineTiming) -> list[str]:
    """What the columns of a listing do not show."""
    found = ["TMA"] * line.uses_tma + ["tensor cores"] * bool(line.tensor_core_flops)
    if line.bank_conflicts * 10 > line.shared_passes:
        found.append(
            f"{line.shared_passes / max(line.shared_passes - line.bank_conflicts, 1):.1f}-way "
            "bank conflicts"
        )
    if line.contended_atomics * 100 > line.atomic_sectors:
        found.append(f"{amount(line.contended_atomics)} atomics on one place")
    return found


def listings(timing: LaunchTiming) -> Iterator[tuple[str, list[tuple[int, LineTiming | None]]]]:
    """Yield the file and the lines of the kernel, and then of each helper."""
    lines = {each.frame: each for each in timing.lines}
    for file, numbers in functions((timing.definition, *lines)):
        yield file, [(number, lines.get(Frame(file, number))) for number in numbers]


def functions(frames: Iterable[Frame]) -> list[tuple[str, range]]:
    """The file and the lines of each function that has some of the frames."""
    found: dict[tuple[str, range], None] = {}
    for frame in frames:
        name, lines = source(frame.file).function(frame.line)
        found[frame.file, lines if name else range(frame.line, frame.line + 1)] = None
    return list(found)


def as_json(timing: LaunchTiming, root: Path) -> dict[str, Any]:
    def place(frame: Frame) -> dict[str, Any]:
        return {"file": shorten(frame.file, root), "line": frame.line}

    def located(item: LineTiming | Advice) -> dict[str, Any]:
        return place(item.frame) | {
            name: each for name, each in asdict(item).items() if name != "frame"
        }

    return {
        "kernel": timing.kernel,
        **place(timing.definition),
        "with": timing.settings,
        "grid": timing.grid,
        "launches": timing.launches,
        "launched_at": next(map(place, user_frames(timing.frames)), None),
        "target": timing.target,
        "product": timing.product,
        "calibrated": timing.calibrated,
        "microseconds": round(timing.microseconds, 2),
        "limited_by": timing.limited_by,
        "limit_microseconds": round(timing.limit_microseconds, 2),
        "flops": round(timing.flops),
        "least_bytes": round(timing.least_bytes),
        **{name: timing.total(name) for name in _COUNTERS},
        "registers": timing.registers,
        "spill_bytes": timing.spill_bytes,
        "shared_bytes": timing.shared_bytes,
        "occupancy": timing.occupancy,
        "waves": round(timing.waves, 2),
        "sampled_programs": timing.sampled_programs,
        "lines": [located(each) | {"share": round(each.share, 4)} for each in timing.lines],
        "advice": [
            located(each)
            | {
                "microseconds": round(each.microseconds, 2),
                "speedup": round(timing.microseconds / each.microseconds, 2),
                "settings": dict(each.settings),
            }
            for each in timing.advice
        ],
    }
