import pytest

from tilewright.checker.request import Request
from tilewright.errors import UsageError


def test_flags_override_the_nearest_table_above(project, tmp_path):
    project("known.json", '{"baseline": 1, "findings": []}')
    project(
        "pyproject.toml",
        """
        [tool.tilewright]
        target = ["a100", "gfx942"]
        strict = true
        hang-seconds = 5
        baseline = "known.json"
        """,
    )
    inner = project("a/pyproject.toml", "[project]\ndependencies = ['tilewright']").parent
    settings = Request.parse({"strict": False, "target": None}, inner / "b").settings
    assert [target.name for target in settings.targets] == ["sm_80", "gfx942"]
    assert (settings.strict, settings.hang_seconds) == (False, 5)


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("strickt = true", "no setting `strickt`; did you mean `strict`"),
        ("colour = true", "no setting `colour`, only `target`"),
        ("strict = 'yes'", "`strict` must be true or false, not 'yes'"),
        ("threads = true", "`threads` must be"),
        ("strict =", "is not valid"),
    ],
)
def test_a_bad_table_is_refused_with_its_file(project, tmp_path, table, complaint):
    project("pyproject.toml", f"[tool.tilewright]\n{table}")
    with pytest.raises(UsageError, match=f"pyproject.toml.*{complaint}"):
        Request.parse({}, tmp_path)
