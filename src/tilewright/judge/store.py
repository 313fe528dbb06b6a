"""Every submission and its verdict, as v1, v2, ... of its problem, in one SQLite file.

This is a user's data. A change to the table needs a new FORMAT, and a way up from the old one.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from tilewright.errors import UsageError
from tilewright.judge.submission import Source, Submission
from tilewright.judge.verdict import Verdict

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"TWvs", "big")
_WAIT_SECONDS = 60
_TABLE = """
CREATE TABLE versions (
    series TEXT NOT NULL,      -- the problem's SHA-256, then ':' and the back end if there is one
    number INTEGER NOT NULL,
    submission TEXT NOT NULL,  -- a SHA-256 of the problem, the source and the options
    submitted TEXT NOT NULL,   -- ISO 8601, in UTC
    source TEXT NOT NULL,
    verdict TEXT NOT NULL,
    speedup REAL,
    report TEXT NOT NULL,      -- the verdict's JSON
    PRIMARY KEY (series, number)
)"""


@dataclass(frozen=True, slots=True)
class Version:
    number: int
    submitted: str
    source: str
    verdict: Verdict

    @property
    def name(self) -> str:
        return f"v{self.number}"

    def of(self, submission: Submission) -> "Version":
        """Return this version under the names of a submission that has the same contents."""
        names = submission.problem.name, submission.candidate.name
        return replace(self, verdict=replace(self.verdict, problem=names[0], candidate=names[1]))


class Store:
    """Any number of threads and processes may share one."""

    def __init__(self, path: Path | None = None) -> None:
        home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
        self.path = (path or Path(home, "tilewright", "versions.sqlite")).absolute()
        with self._open():
            pass

    def add(self, submission: Submission, verdict: Verdict) -> Version:
        series = _series(submission.problem, submission.options.backend)
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        source = (submission.candidate.text or "").encode(errors="replace").decode()
        speedup, report = verdict.speed and verdict.speed.speedup, json.dumps(verdict.to_json())
        with self._open() as database:
            (number,) = database.execute(
                "SELECT coalesce(max(number), 0) + 1 FROM versions WHERE series = ?", (series,)
            ).fetchone()
            row = series, number, submission.digest, now, source, verdict.verdict, speedup, report
            database.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        return Version(number, now, source, verdict)

    def history(self, problem: Source, backend: str | None = None) -> list[Version]:
        return self._select("series = ?", _series(problem, backend))

    def decided(self, submission: Submission) -> Version | None:
        """Return the last version that is this very submission, unless it was left unchecked."""
        found = self._select(
            "series = ? AND submission = ? AND verdict != 'unchecked'",
            _series(submission.problem, submission.options.backend),
            submission.digest,
        )
        return found[-1] if found else None

    def _select(self, condition: str, *values: str) -> list[Version]:
        columns = "number, submitted, source, report"
        with self._open() as database:
            query = f"SELECT {columns} FROM versions WHERE {condition} ORDER BY number"
            return [
                Version(number, submitted, source, Verdict.from_json(json.loads(report)))
                for number, submitted, source, report in database.execute(query, values)
            ]

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(self.path, _WAIT_SECONDS, isolation_level=None)
            with contextlib.closing(connection) as database:
                database.execute("BEGIN IMMEDIATE")
                self._check_format(database)
                yield database
                database.execute("COMMIT")
        except (OSError, sqlite3.Error, json.JSONDecodeError) as error:
            reason = getattr(error, "strerror", error)
            raise UsageError(
                f"cannot use the store of versions {self.path}: {reason}; --store names another"
            ) from None

    def _check_format(self, database: sqlite3.Connection) -> None:
        (owner,) = database.execute("PRAGMA application_id").fetchone()
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if not (owner or found or database.execute("SELECT 1 FROM sqlite_master").fetchone()):
            database.execute(_TABLE)
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT}")
        elif owner != _APPLICATION_ID:
            raise UsageError(f"{self.path} is a database, but not a store of versions")
        elif found > FORMAT:
            raise UsageError(
                f"{self.path} has format {found}, from a newer Tilewright; this one reads format"
                f" {FORMAT}. Upgrade, or name another file with --store"
            )


def _series(problem: Source, backend: str | None) -> str:
    return f"{problem.digest}:{backend}" if backend else problem.digest
