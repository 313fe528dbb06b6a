import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest


@pytest.fixture
def released_files(project, tmp_path, monkeypatch):
    """Work in a copy of `data/` and `scripts/`. Each dump `NAME.sql` becomes `NAME.sqlite`."""
    for folder in ("data", "scripts"):
        source, bytecode = Path(__file__).parent / folder, shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, tmp_path, ignore=bytecode, dirs_exist_ok=True)
    for dump in tmp_path.glob("*.sql"):
        with contextlib.closing(sqlite3.connect(dump.with_suffix(".sqlite"))) as database:
            database.executescript(dump.read_text())
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_TUNING_DB", str(tmp_path / "tuning.sqlite"))
    return tmp_path


@pytest.fixture
def sql(released_files):
    """`sql("tuning", statement, *values)` runs a statement on a store, and returns the rows."""

    def run(store, statement, *values):
        path = released_files / f"{store}.sqlite"
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            return database.execute(statement, values).fetchall()

    return run
