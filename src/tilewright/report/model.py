"""All that one check found, and the verdict that follows from it."""

import threading
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.finding import Finding, Frame, Profile, Unchecked
from tilewright.report.baseline import Baseline
from tilewright.report.faults import FindingGroup, Key, keys, sites
from tilewright.report.source import source
from tilewright.report.unwritten import Unwritten
from tilewright.report.words import counted

if TYPE_CHECKING:
    from rich.text import Text

_MERGING = threading.RLock()


class Status(IntEnum):
    """The exit status of a command."""

    CLEAN = 0
    FAILED = 1
    WRONG_CALL = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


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
    profiles: dict[Frame, Profile] = field(default_factory=dict)
    _groups: dict[Key, FindingGroup] = field(default_factory=dict)
    _aliases: dict[Key, Key] = field(default_factory=dict)
    _unchecked: dict[tuple[str, str], Unchecked] = field(default_factory=dict)
    _ignored: set[Key] = field(default_factory=set)
    _known: dict[Key, Finding] = field(default_factory=dict)

    @property
    def findings(self) -> list[Finding]:
        """One finding for each fault, in the order they were found."""
        return [group.finding for group in list(self._groups.values())]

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
    def exit_status(self) -> Status:
        if self.interrupted:
            return Status.INTERRUPTED
        if self.failing or (self.failure and not self.not_run):
            return Status.FAILED
        if self._unchecked or self.failure or not self.launches:
            return Status.INCOMPLETE
        return Status.CLEAN

    def add(self, finding: Finding) -> bool:
        """Add a finding. Return False if a comment or the baseline silences it."""
        if any(source(site.file).ignores(site.line, finding.kind) for site in sites(finding)):
            self._ignored.add(min(keys(finding)))
            return False
        if self.baseline.covers(finding):
            self._remember(finding)
            return False
        self._merge(FindingGroup.of(finding))
        return True

    def add_unchecked(self, unchecked: Unchecked) -> None:
        self._unchecked.setdefault((unchecked.kernel, unchecked.reason), unchecked)

    def absorb(self, part: "Report") -> None:
        """Merge in the report on a part of the run, such as one test."""
        self.launches += part.launches
        self.passed_over += part.passed_over
        self.interrupted |= part.interrupted
        self.not_run |= part.not_run
        self.profiles = part.profiles | self.profiles
        self._ignored |= part._ignored
        for group in part._groups.values():
            self._merge(group)
        for unchecked in part.unchecked:
            self.add_unchecked(unchecked)
        for finding in part.known:
            self._remember(finding)

    def tally(self) -> str:
        """Count what was found. Only a fully checked run is said to have "no findings"."""
        severities = [finding.severity for finding in self.findings]
        levels = [level for level in ("error", "warning") if level in severities]
        parts = [counted(severities.count(level), level) for level in levels]
        if self.unchecked:
            parts.append(f"{len(self.unchecked):,} not checked")
        if not self.launches and self.passed_over:
            parts.append(f"no kernel matches {self.kernel!r}")
        elif not self.launches:
            parts.append("no kernel was launched")
        new = "new " if self.known or self.ignored else ""
        found = ", ".join(parts) or f"no {new}findings{' so far' if self.interrupted else ''}"
        return f"{found} in {counted(self.launches, 'launch')}" if self.launches else found

    def remarks(self) -> list[str]:
        """Return the lines that follow the tally: what else affects the verdict."""
        notes = [self.scope] if self.scope else []
        if self.interrupted:
            notes.append("interrupted: the rest was not checked")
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
        if self.baseline.recording and self.interrupted:
            notes.append("the baseline was not written")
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
        return [
            *(text.unchecked(each, self.root) for each in self.unchecked),
            *(text.diagnostic(each, self.root) for each in findings),
            *(text.unwritten(each, self.root) for each in self.unwritten),
        ]

    def __rich__(self) -> "Text":
        from tilewright.report import text

        color = {Status.CLEAN: "green", Status.FAILED: "red"}.get(self.exit_status, "yellow")
        return text.with_summary(self.details(), self.tally(), self.remarks(), color)

    def __str__(self) -> str:
        return self.__rich__().plain

    __repr__ = __str__

    def _merge(self, group: FindingGroup) -> None:
        names = keys(group.first)
        with _MERGING:
            key = next((self._aliases[name] for name in names if name in self._aliases), names[0])
            for name in names:
                self._aliases.setdefault(name, key)
            self._groups[key] = self._groups[key].merge(group) if key in self._groups else group

    def _remember(self, finding: Finding) -> None:
        key = min(keys(finding))
        if key not in self._known or finding.severity == "error":
            self._known[key] = finding
