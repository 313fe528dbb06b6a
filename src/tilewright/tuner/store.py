"""Keeps tunings in SQLite. They are the user's data: nothing here is ever dropped to make room.

Every trial is a transaction of its own, so a killed process loses at most the one it was running.
"""

import contextlib
import dataclasses
import json
import os
import sqlite3
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.errors import UsageError
from tilewright.tuner.trials import Trial

FORMAT = 1
_APPLICATION = int.from_bytes(b"Twtn", "big")
_BUSY_SECONDS = 60
_SCHEMA = (
    """CREATE TABLE tunings (
        id INTEGER PRIMARY KEY,
        kernel TEXT NOT NULL, source TEXT NOT NULL, target TEXT NOT NULL, compiler TEXT NOT NULL,
        meter TEXT NOT NULL, key TEXT NOT NULL,
        UNIQUE (kernel, source, target, compiler, meter, key))""",
    """CREATE TABLE trials (
        tuning INTEGER NOT NULL REFERENCES tunings, config TEXT NOT NULL,
        status TEXT NOT NULL, seconds REAL, predicted REAL, camp TEXT, detail TEXT,
        PRIMARY KEY (tuning, config))""",
    """CREATE TABLE searches (
        tuning INTEGER NOT NULL REFERENCES tunings, request TEXT NOT NULL,
        winner TEXT NOT NULL, allowed TEXT NOT NULL, findings TEXT NOT NULL,
        PRIMARY KEY (tuning, request))""",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)
_FAMILY = "kernel = ? AND source = ? AND target = ? AND compiler = ? AND meter = ?"
_TUNING = f"(SELECT id FROM tunings WHERE {_FAMILY} AND key = ?)"
_TRIAL = "config, status, seconds, predicted, camp, detail"


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    """Whose timings these are. `meter` says where they came from, and `key` is a JSON object."""

    kernel: str
    source: str
    target: str
    compiler: str
    meter: str
    key: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Finished:
    """A search that came to its end.

    `allowed` is a digest of the configs that the user's constraints let through. `findings` is what
    was learnt of the space, so that it need not be read again.
    """

    winner: str
    allowed: str
    findings: dict[str, Any]


def default_path() -> Path:
    if chosen := os.environ.get("TILEWRIGHT_TUNING_DB"):
        return Path(chosen).expanduser()
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(home, "tilewright", "tuning.sqlite")


class Store:
    def __init__(self, path: Path | None = None) -> None:
        self.path = (path or default_path()).absolute()
        self._has_warned = False

    def trials(self, identity: Identity) -> dict[str, Trial]:
        """Return a tuning's trials by their config's label, in the order that they were made."""
        query = f"SELECT {_TRIAL} FROM trials WHERE tuning = {_TUNING} ORDER BY rowid"
        return {label: _trial(rest) for label, *rest in self._read(query, *_values(identity))}

    def neighbours(self, identity: Identity) -> dict[str, dict[str, Trial]]:
        """Return the trials of the same kernel under each other key."""
        query = (
            f"SELECT key, {_TRIAL} FROM trials JOIN tunings ON tuning = id "
            f"WHERE {_FAMILY} AND key != ? ORDER BY trials.rowid"
        )
        found: dict[str, dict[str, Trial]] = {}
        for key, label, *rest in self._read(query, *_values(identity)):
            found.setdefault(key, {})[label] = _trial(rest)
        return found

    def finished(self, identity: Identity, request: str) -> Finished | None:
        query = (
            f"SELECT winner, allowed, findings FROM searches WHERE tuning = {_TUNING} "
            "AND request = ?"
        )
        for winner, allowed, findings in self._read(query, *_values(identity), request):
            return Finished(winner=winner, allowed=allowed, findings=json.loads(findings))
        return None

    def settled(self, identity: Identity) -> set[str]:
        """Return the labels of the trials that some finished search has paid for."""
        query = f"SELECT findings FROM searches WHERE tuning = {_TUNING}"
        rows = self._read(query, *_values(identity))
        return {label for (findings,) in rows for label in json.loads(findings).get("tried", ())}

    def record(self, identity: Identity, label: str, trial: Trial) -> None:
        statement = f"INSERT OR REPLACE INTO trials VALUES ({_TUNING}, ?, ?, ?, ?, ?, ?)"
        self._write(identity, statement, label, *dataclasses.astuple(trial))

    def finish(self, identity: Identity, request: str, finished: Finished) -> None:
        statement = f"INSERT OR REPLACE INTO searches VALUES ({_TUNING}, ?, ?, ?, ?)"
        findings = json.dumps(finished.findings)
        self._write(identity, statement, request, finished.winner, finished.allowed, findings)

    def _read(self, query: str, *values: object) -> list[Any]:
        if not os.path.exists(self.path):
            return []
        try:
            with self._transaction("DEFERRED") as database:
                return database.execute(query, values).fetchall() if self._is_made(database) else []
        except sqlite3.Error as error:
            raise self._refusal(f"cannot be read: {error}") from None

    def _write(self, identity: Identity, statement: str, *values: object) -> None:
        """A store that cannot be written costs the next process time, and this one nothing."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._transaction("IMMEDIATE") as database:
                for step in () if self._is_made(database) else _SCHEMA:
                    database.execute(step)
                names = _values(identity)
                database.execute("INSERT OR IGNORE INTO tunings VALUES (NULL,?,?,?,?,?,?)", names)
                database.execute(statement, (*names, *values))
        except (OSError, sqlite3.Error) as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(f"tuning results are not saved in {self.path}: {error}", stacklevel=1)

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        opened = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        with contextlib.closing(opened) as database:
            database.execute(f"BEGIN {kind}")
            yield database
            database.execute("COMMIT")

    def _is_made(self, database: sqlite3.Connection) -> bool:
        """Whether the file holds a store, and not nothing at all. Anything else is refused."""
        (application,) = database.execute("PRAGMA application_id").fetchone()
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise self._refusal(
                f"has format {version}, from a newer Tilewright, and this one reads format {FORMAT}"
            )
        if application == _APPLICATION:
            return True
        if database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            raise self._refusal("is some other program's database")
        return False

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(
            f"the tuning store {self.path} {problem}. It was left as it is; "
            "set TILEWRIGHT_TUNING_DB to use another file"
        )


def _values(identity: Identity) -> tuple[str, ...]:
    return dataclasses.astuple(identity)


def _trial(row: list[Any]) -> Trial:
    status, seconds, predicted, camp, detail = row
    return Trial(status=status, seconds=seconds, predicted=predicted, camp=camp, detail=detail)
