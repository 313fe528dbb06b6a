"""All that one check found, and the verdict that follows from it."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.finding import Finding, Profile, Unchecked
from tilewright.report.baseline import Baseline
from tilewright.report.faults import FindingGroup, Key, in_order, keys, sites
from tilewright.report.source import source
from tilewright.report.unwritten import Unwritten
from tilewright.report.words import counted, listed
from tilewright.timing import LaunchTiming

if TYPE_CHECKING:
    from rich.text import Text

_MERGING = threading.RLock()
_NOTHING_COMPARED = (
    "nothing was repeated in float64: that takes an `assert_close` or an `allclose` "
    "of a kernel's result"
)


class Status(IntEnum):
    """The exit status of a command."""

    CLEAN = 0
    FAILED = 1
    WRONG_CALL = 2
    INCOMPLETE = 3
    INTERRUPTED = 130
    TERMINATED = 143


@dataclass(eq=False, repr=False, kw_only=True)
class Report:
    """The result of a check. `findings`, `unchecked`, `launches`, `ok` and `str()` are public.

    `failure` says how the script failed, if it did. `not_run` names the kernels that could not be
    run; their missing results may be the cause. `passed_over` counts the launches that did not
    match the `kernel` pattern. `scope` says which kinds were looked for, if not all were.
    """

    strict: bool = False
    baseline: Baseline = field(default_factory=Baseline)
    kernel: str | None = None
    scope: str | None = None
    root: Path = field(default_factory=Path.cwd)
    launches: int = 0
    passed_over: int = 0
    failure: str | None = None
    interrupted: bool = False
    not_run: set[str] = field(default_factory=set)
    unwritten: list[Unwritten] = field(default_factory=list)
    profiles: dict[Hashable, Profile] = field(default_factory=dict)
    timings: list[LaunchTiming] = field(default_factory=list)
    terminated: bool = False
    """Whether it was SIGTERM that `interrupted` the run."""
    is_partial: bool = False
    """Whether some of the code did not run to its end with no `failure`, as when a test fails."""
    has_empty_grids: bool = False
    comparisons: int | None = None
    """How many pairs of results were compared in float64, if that was asked for."""
    asides: dict[str, None] = field(default_factory=dict)
    """Sentences for the summary that do not change the verdict."""
    runs: dict[str, int] = field(default_factory=dict)
    """The launches for each target, if several had a run of their own."""
    activity: str = ""
    """What the checker is busy with at this moment."""
    provisional: list[Finding] = field(default_factory=list)
    """Warnings of an exception that is on its way, which become errors unless it is caught."""
    revision: int = 0
    """It rises with each new fault, severity or unchecked entry."""
    _groups: dict[Key, FindingGroup] = field(default_factory=dict)
    _aliases: dict[Key, Key] = field(default_factory=dict)
    _unchecked: dict[tuple[str, str], Unchecked] = field(default_factory=dict)
    _ignored: set[Key] = field(default_factory=set)
    _known: dict[Key, Finding] = field(default_factory=dict)

    @property
    def findings(self) -> list[Finding]:
        """One finding for each fault, in the order they were found."""
        groups = list(self._groups.values())
        return [group.finding(names_targets=len(self.runs) > 1) for group in groups]

    @property
    def unchecked(self) -> list[Unchecked]:
        """What could not be checked, and why."""
        return list(self._unchecked.values())

    @property
    def ok(self) -> bool:
        """Whether kernels were launched, all of them were checked, and nothing failed."""
        return self.exit_status is Status.CLEAN

    @property
    def failing(self) -> list[Finding]:
        """The findings that fail a run."""
        return [found for found in self.findings if self.strict or found.severity == "error"]

    @property
    def ignored(self) -> int:
        """How many faults a comment silenced."""
        return len(self._ignored)

    @property
    def known(self) -> list[Finding]:
        """The findings that the baseline silenced."""
        return list(self._known.values())

    @property
    def is_whole(self) -> bool:
        """Whether the code ran to its end and launched kernels, so that it gives a baseline."""
        is_cut = self.interrupted or self.failure or self.is_partial
        return not is_cut and self.launches > 0

    @property
    def exit_status(self) -> Status:
        if self.interrupted:
            return Status.TERMINATED if self.terminated else Status.INTERRUPTED
        if self.failing or (self.failure and not self.not_run):
            return Status.FAILED
        if self._unchecked or self.failure or not all((self.launches, *self.runs.values())):
            return Status.INCOMPLETE
        return Status.CLEAN

    def add(self, finding: Finding) -> bool:
        """Add a finding. Return False if a comment or the baseline silences it."""
        places = sites(finding)
        if finding.kind in ("wrong-result", "precision"):  # One of these is the comparison.
            places += tuple(related.frame for related in finding.related)
        if any(source(site.file).ignores(site.line, finding.kind) for site in places):
            self._ignored.add(min(keys(finding)))
            return False
        if self.baseline.covers(finding):
            self._remember(finding)
            return False
        self._merge(FindingGroup.of(finding))
        return True

    def add_unchecked(self, unchecked: Unchecked) -> None:
        if (key := (unchecked.kernel, unchecked.reason)) not in self._unchecked:
            self._unchecked[key] = unchecked
            self.revision += 1

    def has(self, finding: Finding) -> bool:
        """Whether the same fault is here already."""
        return any(key in self._aliases for key in keys(finding))

    def targets_of(self, finding: Finding) -> list[str]:
        """Name the `runs` that showed one of the `findings`."""
        return [name for name, _ in self._groups[self._aliases[keys(finding)[0]]].targets]

    def processes_of(self, finding: Finding) -> list[str]:
        """Name the processes that had one of the `findings`, if any of them is a child."""
        processes = self._groups[self._aliases[keys(finding)[0]]].processes
        return in_order(processes) if any(processes) else []

    def since(self, earlier: "Report") -> "Report | None":
        """Return what this report has gained since it was `earlier`, for `absorb_child`."""
        part = replace(self.copy(), baseline=Baseline(), failure=None, interrupted=False)
        part.launches -= earlier.launches
        part.passed_over -= earlier.passed_over
        part.comparisons = (self.comparisons or 0) - (earlier.comparisons or 0)
        part.scope = None if self.scope == earlier.scope else self.scope
        part.has_empty_grids = self.has_empty_grids and not earlier.has_empty_grids
        part.not_run -= earlier.not_run
        part._ignored -= earlier._ignored
        part.unwritten = [each for each in self.unwritten if each not in earlier.unwritten]
        tables = ("_groups", "_unchecked", "_known", "asides", "profiles")
        for name in tables:
            now, before = getattr(part, name), getattr(earlier, name)
            setattr(part, name, {key: now[key] for key in now if now[key] != before.get(key, ())})
        for key, group in part._groups.items():
            if group.first.program and key in earlier._groups:
                part._groups[key] = replace(group, count=group.count - earlier._groups[key].count)
        part._aliases = {}
        sums = ("launches", "passed_over", "comparisons", "scope", "has_empty_grids", "not_run")
        is_news = any(getattr(part, name) for name in (*sums, *tables, "_ignored", "unwritten"))
        return part if is_news else None

    def absorb_child(self, part: "Report", process: str | None = None) -> None:
        """Merge in a part of what child processes found. `process` says which sent it."""
        if process is not None:
            names = frozenset({process})
            groups = {key: replace(each, processes=names) for key, each in part._groups.items()}
            part = replace(part, _groups=groups)
        self.absorb(replace(part, activity=self.activity, provisional=self.provisional))
        if part.scope:
            self.asides[f"in {process}, {part.scope}"] = None
        self.unwritten = self.unwritten + [x for x in part.unwritten if x not in self.unwritten]

    def copy(self) -> "Report":
        """Return the report as it is now. Another thread may be adding to it."""
        with _MERGING:
            twin = replace(self)
            for name, value in vars(self).items():
                if isinstance(value, dict | list | set):
                    setattr(twin, name, value.copy())
        return twin

    def absorb(self, part: "Report") -> None:
        """Merge in the report on a part of the run, such as one test."""
        self.launches += part.launches
        self.passed_over += part.passed_over
        self.not_run |= part.not_run
        if part.comparisons:
            self.comparisons = (self.comparisons or 0) + part.comparisons
        self._take_in(part)

    def absorb_run(self, target: str, run: "Report") -> None:
        """Merge in the report on a run of the same code for one of several targets."""
        self.runs[target] = run.launches
        self.launches = max(self.launches, run.launches)
        self.passed_over = max(self.passed_over, run.passed_over)
        if run.comparisons:
            self.comparisons = max(self.comparisons or 0, run.comparisons)
        if run.failure:
            # A kernel that one run skipped is no excuse for another run's failure.
            is_excused = run.not_run and (self.not_run or not self.failure)
            self.not_run = self.not_run | run.not_run if is_excused else set()
            self.failure = "; ".join(filter(None, [self.failure, f"on {target}, {run.failure}"]))
            self.unwritten = self.unwritten or run.unwritten
        self._take_in(run, target)

    def tally(self) -> str:
        """Count what was found. Only a fully checked run is said to have "no findings"."""
        severities = [finding.severity for finding in self.findings]
        levels = [level for level in ("error", "warning") if level in severities]
        parts = [counted(severities.count(level), level) for level in levels]
        if self.unchecked:
            parts.append(f"{len(self.unchecked):,} not checked")
        if not self.launches and self.passed_over:
            parts.append(f"no kernel matches {self.kernel!r}")
        elif not self.launches and self.has_empty_grids:
            parts.append("no kernel was launched, except with an empty grid")
        elif not self.launches:
            parts.append("no kernel was launched")
        elif idle := [name for name, launches in self.runs.items() if not launches]:
            parts.append(f"nothing checked for {listed(idle)}")
        if self.timings:
            timed = counted(sum(each.launches for each in self.timings), "launch")
            return ", ".join([f"times predicted for {timed}", *parts])
        new = "new " if self.known or self.ignored else ""
        found = ", ".join(parts) or f"no {new}findings{' so far' if self.interrupted else ''}"
        return f"{found} in {counted(self.launches, 'launch')}" if self.launches else found

    def remarks(self) -> list[str]:
        """Return the lines that follow the tally: what else affects the verdict."""
        notes = [self.scope] if self.scope else []
        if self.runs:
            runs = [f"{name} ({counted(count, 'launch')})" for name, count in self.runs.items()]
            notes.append(f"each target had its own run: {listed(runs)}")
        if self.comparisons:
            notes.append(f"{counted(self.comparisons, 'comparison')} repeated in float64")
        elif self.comparisons == 0 and self.launches and not self.failing:
            notes.append(_NOTHING_COMPARED)
        notes += self.asides
        if self.interrupted:
            cause = "terminated" if self.terminated else "interrupted"
            notes.append(f"{cause}: the rest was not checked")
        if self.failure:
            notes.append(self.failure)
        if self.failure and self.not_run:
            names = ", ".join(f"`{name}`" for name in sorted(self.not_run) if name) or "all of it"
            notes.append(
                f"Tilewright could not run {names}, so that failure may be Tilewright's doing"
            )
        if self.passed_over:
            launches = counted(self.passed_over, "launch")
            notes.append(
                f"not reported on: {launches} of kernels that do not match {self.kernel!r}"
            )
        if self.ignored:
            notes.append(f"{counted(self.ignored, 'finding')} silenced by a comment")
        if self.baseline.recording and not self.is_whole:
            notes.append("the baseline was not written, since such a run may miss findings")
        elif self.known:
            verb = "stored in" if self.baseline.recording else "silenced by"
            notes.append(f"{counted(len(self.known), 'finding')} {verb} the baseline")
        if self.strict and any(found.severity == "warning" for found in self.findings):
            notes.append("warnings fail a strict run")
        return notes

    def details(self) -> list["Text"]:
        """Return a paragraph for each entry. Errors come last, next to the summary."""
        from tilewright.report import text  # It imports rich, which is slow to load.

        findings = sorted(self.findings, key=lambda found: found.severity == "error")
        return text.paragraphs([*self.unchecked, *findings, *self.unwritten], self.root)

    def with_summary(self, details: list["Text"]) -> "Text":
        from tilewright.report import text

        color = {Status.CLEAN: "green", Status.FAILED: "red"}.get(self.exit_status, "yellow")
        return text.with_summary(details, self.tally(), self.remarks(), color)

    def __rich__(self) -> "Text":
        return self.with_summary(self.details())

    def __str__(self) -> str:
        return self.__rich__().plain

    __repr__ = __str__

    def _take_in(self, other: "Report", target: str | None = None) -> None:
        self.interrupted |= other.interrupted
        self.is_partial |= other.is_partial
        self.has_empty_grids |= other.has_empty_grids
        self.activity, self.provisional = other.activity, other.provisional[:]
        self.asides |= other.asides
        self.profiles = other.profiles | self.profiles
        self.timings = self.timings + other.timings
        self._ignored |= other._ignored
        for group in other._groups.values():
            found_on = ((target, group.first.severity),) if target else group.targets
            self._merge(replace(group, targets=found_on))
        for unchecked in other.unchecked:
            self.add_unchecked(unchecked)
        for finding in other.known:
            self._remember(finding)

    def _merge(self, group: FindingGroup) -> None:
        names = keys(group.first)
        with _MERGING:
            key = next((self._aliases[name] for name in names if name in self._aliases), names[0])
            for name in names:
                self._aliases.setdefault(name, key)
            before = self._groups.get(key)
            self._groups[key] = after = before.merge(group) if before else group
            self.revision += not before or before.first is not after.first

    def _remember(self, finding: Finding) -> None:
        key = min(keys(finding))
        if key not in self._known or finding.severity == "error":
            self._known[key] = finding
