from dataclasses import replace

import pytest

from tilewright.errors import UsageError
from tilewright.support.database import AccessError, Database, Schema

NOTES = Schema(
    name="notebook",
    application_id=b"note",
    version=2,
    tables=("CREATE TABLE notes (text)",),
    advice="choose another",
)
ALL = "SELECT text FROM notes"


def add(database, text):
    with database.writing() as connection:
        connection.execute("INSERT INTO notes VALUES (?)", (text,))


def test_only_a_write_creates_the_file_and_only_a_whole_one_counts(tmp_path):
    database = Database(tmp_path / "new" / "notes", NOTES)
    assert database.select(ALL) == [] and not database.path.parent.exists()
    add(database, "kept")
    with pytest.raises(KeyError), database.writing() as connection:
        connection.execute("DELETE FROM notes")
        raise KeyError
    assert database.select(ALL) == [("kept",)]


@pytest.mark.parametrize(
    ("change", "said"),
    [({"version": 1}, "has format 2, from a newer"), ({"application_id": b"else"}, "not a note")],
)
def test_a_newer_or_foreign_file_is_refused_and_left_alone(tmp_path, change, said):
    add(Database(path := tmp_path / "notes", NOTES), "kept")
    before, other = path.read_bytes(), Database(path, replace(NOTES, **change))
    for use in (lambda: other.select(ALL), lambda: add(other, "new")):
        with pytest.raises(UsageError, match=f"{said}.*choose another") as raised:
            use()
        assert not isinstance(raised.value, AccessError)
    assert path.read_bytes() == before


def test_a_failure_of_the_file_system_has_its_own_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AccessError, match=r"the notebook .* cannot be written: File exists"):
        add(Database(tmp_path / "file" / "notes", NOTES), "lost")
