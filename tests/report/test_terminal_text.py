import pytest
from report.fake_findings import finding, report_of

from tilewright.finding import Frame, Related, TensorView
from tilewright.report import text

SCRIPT = """\
def fetch(x, i):
    return tl.load(x + i).to(tl.int8) * 2
def copy(x, y):
    i = tl.program_id(0) * 64 + 1
    tl.store(y, fetch(x, i))
def main():
    copy[grid](x, y)
main()
"""


def underlined(report):
    """Return the excerpt's line of code and the line of carets below it, without the gutter."""
    code, carets = str(report).splitlines()[3:5]
    return code[4:], carets[4:].removesuffix(" program (0, 0, 0)")


def test_a_finding_reads_like_a_compiler_error(project):
    file = str(project("my kernels.py", SCRIPT))
    found = finding(
        frames=(Frame(file, 2, 12), Frame(file, 5, 17), Frame(file, 7), Frame(file, 8)),
        related=(Related(Frame(file, 4, 9), "the index is made here"),),
        tensor=TensorView(name="x", dtype="float16", shape=(5, 8), strides=(8, 1)),
        program=(1, 0, 0),
        lane=(3,),
        count=1201,
        help="add a mask",
    )
    assert str(report_of(found)).splitlines() == [
        "error[out-of-bounds]: it is outside",
        " --> my kernels.py:2:12",
        "  |",
        "2 |     return tl.load(x + i).to(tl.int8) * 2",
        "  |            ^^^^^^^^^^^^^^ program (1, 0, 0), element [3], and 1,200 more",
        "  |",
        "4 |     i = tl.program_id(0) * 64 + 1",
        "  |         ---------------- the index is made here",
        "  |",
        "  = note: `x` is float16 of shape [5, 8] with strides [8, 1]",
        "  = note: `fetch` is called at my kernels.py:5",
        "          kernel `copy` is launched at my kernels.py:7",
        "          `main` is called at my kernels.py:8",
        "  = help: add a mask",
        "",
        "tilewright: 1 error in 1 launch",
    ]


@pytest.mark.parametrize(
    ("code", "column", "kind", "marked"),
    [
        ("p = x + row * stride + 1", 9, "index-overflow", "row * stride"),
        ("p = f(a) * b + 1", 5, "index-overflow", "f(a) * b + 1"),
        ("if x: p += step", 7, "index-overflow", "p += step"),
        ("v = 1 + tl.exp(x)", 9, "nan", "tl.exp(x)"),
        ("v = 1 + tl.load(\n    x)", 9, "race", "tl.load("),
        ("v = tl.load(x)", 0, "race", "v = tl.load(x)"),
        ("not python (", 3, "race", "not python ("),
    ],
)
def test_the_carets_cover_the_expression_at_fault(project, code, column, kind, marked):
    line, carets = underlined(report_of(finding(project("k.py", code), 1, column, kind=kind)))
    assert line[carets.index("^") : len(carets)] == marked


@pytest.mark.parametrize(
    ("head", "encoding", "newline", "name", "cells"),
    [
        ("#", "utf-8-sig", "\r\n", "é", 1),
        ("# coding: latin-1", "latin-1", "\n", "é", 1),
        ("# coding: shift_jis", "shift_jis", "\r\n", "行列", 4),
        ("# \f \u2028", "utf-8", "\n", "行列", 4),
    ],
)
def test_the_line_and_carets_are_right_in_any_encoding(
    project, head, encoding, newline, name, cells
):
    path = project("ядро.py", "")
    code = f"{head}\nif x:\n\t{name} = tl.load(x)\n"
    path.write_bytes(code.replace("\n", newline).encode(encoding))
    column = len(f"\t{name} = ".encode()) + 1
    line, carets = underlined(report_of(finding(path, 3, column)))
    assert line == f"    {name} = tl.load(x)"
    assert carets == " " * (4 + cells + 3) + "^" * 10


def test_a_file_that_is_gone_still_gives_its_place():
    shown = str(report_of(finding("/gone.py", 7)))
    assert "--> /gone.py:7\n" in shown
    assert "program (0, 0, 0)" in shown


@pytest.mark.parametrize("color", [False, True])
def test_the_users_text_is_neither_markup_nor_an_escape_code(project, color):
    nasty = "[/bold] [red]x :smile: \x1b[2J \u202e"
    report = report_of(finding(project("k.py", f"f()  # {nasty}"), message=nasty, kernel=nasty))
    shown = text.string(report, color=color)
    assert shown.count("[/bold] [red]x :smile: \\x1b[2J \\u202e") == 3
    assert ("\x1b" in shown) == color
