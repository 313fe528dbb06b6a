"""Keeps tunings in SQLite. They are the user's data, so nothing is ever evicted.

Every trial is a transaction of its own, so a killed process loses at most the one it was running.
"""

import dataclasses
import hashlib
import json
import os
import pickle
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.support.database import AccessError, Database, Schema, data_path
from tilewright.targets import ClassItem, FunctionItem, ModuleItem, serialization
from tilewright.tuner.trials import Trial

_TABLES = (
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
)
_SCHEMA = Schema(
    name="store of tunings",
    application_id=b"Twtn",
    version=1,
    tables=_TABLES,
    advice="set TILEWRIGHT_TUNING_DB to use another file",
)
_FAMILY = "kernel = ? AND source = ? AND target = ? AND compiler = ? AND meter = ?"
_TUNING = f"(SELECT id FROM tunings WHERE {_FAMILY} AND key = ?)"
# The column `camp` holds the agreement group, and `meter` the timer.
_TRIAL = "config, status, seconds, predicted, camp, detail"


@dataclass(frozen=True, slots=True, kw_only=True)
class TuningId:
    """What identifies a tuning. `timer` says how it was timed, and `key` is a JSON object."""

    kernel: str
    source: str
    target: str
    compiler: str
    timer: str
    key: str


@dataclass(frozen=True, slots=True)
class FinishedSearch:
    """A search that ran to its end.

    `allowed` is a digest of the configs that the user's constraints let through. `findings` has the
    inferred space and the exclusions, so that no IR need be read again.
    """

    winner: str
    allowed: str
    findings: dict[str, Any]


def source_digest(function: Any) -> str:
    """Hash a kernel's text and all that it refers to, but not its file, module or line."""
    items = pickle.loads(serialization.serialize(function, (), {}).items)
    return hashlib.sha256(f"[{', '.join(map(_hashed_text, items))}]".encode()).hexdigest()


def _hashed_text(item: FunctionItem | ClassItem | ModuleItem | None) -> str:
    """This text is part of the stored format. Any change to it loses users their tunings."""
    if item is None:  # A definition whose source cannot be read.
        return "None"
    if isinstance(item, ModuleItem):
        return f"ModuleItem(name={item.name!r}, attributes={item.attributes!r})"
    if isinstance(item, ClassItem):
        return (
            f"ClassItem(style={item.style!r}, module={item.module!r}, name={item.name!r}, "
            f"bases={item.bases!r}, fields={item.fields!r}, members={item.members!r})"
        )
    return (
        "FunctionItem(module='', qualified_name='', file='', line=0, indent=0, "
        f"source={item.source!r}, annotations={item.annotations!r}, defaults={item.defaults!r}, "
        f"attributes={item.attributes!r}, scope={item.scope!r}, wrapper={item.wrapper!r}, "
        f"wrapper_options={item.wrapper_options!r})"
    )


class TuningStore:
    """The tunings in the file that `TILEWRIGHT_TUNING_DB` names, or else in the default one."""

    def __init__(self) -> None:
        path = os.environ.get("TILEWRIGHT_TUNING_DB") or data_path("tuning.sqlite")
        self._database = Database(Path(path).expanduser(), _SCHEMA)
        self._has_warned = False

    def trials(self, identity: TuningId) -> dict[str, Trial]:
        """Return a tuning's trials by their config's label, in the order that they were made."""
        query = f"SELECT {_TRIAL} FROM trials WHERE tuning = {_TUNING} ORDER BY rowid"
        return {label: _trial(rest) for label, *rest in self._read(identity, query)}

    def neighbours(self, identity: TuningId) -> dict[str, dict[str, Trial]]:
        """Return the trials of the same kernel under each other key."""
        query = (
            f"SELECT key, {_TRIAL} FROM trials JOIN tunings ON tuning = id "
            f"WHERE {_FAMILY} AND key != ? ORDER BY trials.rowid"
        )
        found: dict[str, dict[str, Trial]] = {}
        for key, label, *rest in self._read(identity, query):
            found.setdefault(key, {})[label] = _trial(rest)
        return found

    def finished(self, identity: TuningId, request: str) -> FinishedSearch | None:
        query = (
            f"SELECT winner, allowed, findings FROM searches WHERE tuning = {_TUNING} "
            "AND request = ?"
        )
        for winner, allowed, findings in self._read(identity, query, request):
            return FinishedSearch(winner, allowed, json.loads(findings))
        return None

    def settled(self, identity: TuningId) -> set[str]:
        """Return the labels of the trials that counted against a finished search's budget."""
        query = f"SELECT findings FROM searches WHERE tuning = {_TUNING}"
        rows = self._read(identity, query)
        return {label for (findings,) in rows for label in json.loads(findings).get("tried", ())}

    def record(self, identity: TuningId, label: str, trial: Trial) -> None:
        statement = f"INSERT OR REPLACE INTO trials VALUES ({_TUNING}, ?, ?, ?, ?, ?, ?)"
        self._write(identity, statement, label, *dataclasses.astuple(trial))

    def finish(self, identity: TuningId, request: str, finished: FinishedSearch) -> None:
        statement = f"INSERT OR REPLACE INTO searches VALUES ({_TUNING}, ?, ?, ?, ?)"
        findings = json.dumps(finished.findings)
        self._write(identity, statement, request, finished.winner, finished.allowed, findings)

    def _read(self, identity: TuningId, query: str, *values: object) -> list[Any]:
        return self._database.select(query, *dataclasses.astuple(identity), *values)

    def _write(self, identity: TuningId, statement: str, *values: object) -> None:
        """Only warn if the store cannot be written: this process still has its results."""
        names = dataclasses.astuple(identity)
        try:
            with self._database.writing() as database:
                database.execute("INSERT OR IGNORE INTO tunings VALUES (NULL,?,?,?,?,?,?)", names)
                database.execute(statement, (*names, *values))
        except AccessError as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(f"tuning results are not saved: {error}", stacklevel=1)


def _trial(row: list[Any]) -> Trial:
    status, seconds, predicted, group, detail = row
    return Trial(status=status, seconds=seconds, predicted=predicted, group=group, detail=detail)
