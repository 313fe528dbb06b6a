import itertools
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.fake_findings import finding, report_of

from tilewright.finding import Footprint, Frame, LineCost, Profile, TensorView, Touch, Unchecked
from tilewright.report import page
from tilewright.report.pictures import Plane

NASTY = '<img src=x onerror="document.title=1"></style>{{7*7}}'


def view(shape, strides, name="y"):
    return TensorView(name=name, dtype="float32", shape=shape, strides=strides)


def touch(offset, count, program=0):
    return Touch(program=(program, 0, 0), offset=offset, count=count)


def offsets(picture, boxes, pitch):
    """Read a picture whose cells are visible back into the elements that it shows."""
    cell, window = picture.cell, picture.window
    return {
        (window.top + round(box.y / cell.height) + row) * pitch
        + (window.left + round(box.x / cell.width) + column)
        for box in boxes
        for row in range(round(box.height / cell.height))
        for column in range(round(box.width / cell.width))
    }


@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((100,), (1,)),
        ((10,), (3,)),
        ((5, 6), (8, 1)),
        ((5, 6), (1, 5)),
        ((4, 3), (0, 1)),
        ((2, 3, 4), (50, 10, 2)),
        ((), ()),
        ((0, 4), (4, 1)),
    ],
)
def test_a_picture_shows_exactly_the_tensors_elements(shape, strides):
    plane = Plane(view(shape, strides), [touch(0, 1)])
    picture = plane.whole(900, 900)
    indices = itertools.product(*map(range, shape))
    expected = {
        sum(i * stride for i, stride in zip(index, strides, strict=True)) for index in indices
    }
    assert offsets(picture, picture.tensor, plane.pitch) == expected


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(-40, 90), st.integers(1, 30)), min_size=1, max_size=6))
def test_a_picture_shows_exactly_the_touched_elements(runs):
    plane = Plane(view((5, 6), (8, 1)), [touch(*run) for run in runs])
    picture = plane.whole(900, 900)
    expected = {offset + step for offset, count in runs for step in range(count)}
    assert offsets(picture, picture.highlights[0].boxes, plane.pitch) == expected


def test_a_wild_access_is_counted_and_has_a_close_up():
    plane = Plane(view((2**20, 2**12), (2**12, 1)), [touch(-(2**45), 3)])
    assert (plane.whole(400, 300).distant, plane.whole(400, 300).highlights) == (3, ())
    close = plane.close_up(400, 300)
    drawn = offsets(close, close.highlights[0].boxes, plane.pitch)
    assert drawn == {-(2**45) + i for i in range(3)}


def test_programs_that_touch_the_same_elements_share_a_highlight():
    plane = Plane(view((64,), (1,)), [touch(0, 8, 0), touch(8, 8, 1), touch(0, 8, 2)])
    highlights = plane.whole(400, 300).highlights
    assert [[x for x, _, _ in each.programs] for each in highlights] == [[0, 2], [1]]


@pytest.mark.parametrize(("rows", "drawn"), [(30, 30), (200, 16)])
def test_a_map_of_tiles_too_thin_to_see_shows_the_first_programs(rows, drawn):
    touches = tuple(touch(64 * row, 64, row) for row in range(rows))
    y = view((rows, 64), (64, 1))
    report = report_of()
    footprints = (Footprint(tensor=y, writes=True, touches=touches, complete=True),)
    place = Frame("gone.py", 1)
    report.profiles[place] = Profile(
        kernel="k",
        definition=place,
        settings="",
        grid=(rows, 1, 1),
        shapes=(),
        lines=(),
        footprints=footprints,
    )
    html = page.render(report)
    assert html.count("<title>program ") == drawn
    assert ("The first programs only" in html) == (drawn < rows)


@pytest.fixture
def html(project):
    file = str(project("k.py", f"def copy(y):\n    tl.store(y, 1)  # {NASTY}\n"))
    y = view((5, 8), (8, 1), name=NASTY)
    found = finding(file, 2, 5, message=f"`{NASTY}`", tensor=y, touches=(touch(40, 8, 1),))
    report = report_of(found, failure=NASTY)
    report.add_unchecked(Unchecked(kernel=NASTY, reason=NASTY))
    cost = {"bytes_moved": 1500, "flops": 2_000_000, "elements": 400}
    report.profiles[Frame(file, 1)] = Profile(
        kernel=NASTY,
        definition=Frame(file, 1),
        settings=NASTY,
        grid=(2, 1, 1),
        shapes=((5, 8),),
        lines=(
            LineCost(frame=Frame(file, 2), masked_elements=100, uncoalesced_elements=1, **cost),
        ),
        footprints=(Footprint(tensor=y, writes=True, touches=(touch(0, 40),), complete=True),),
    )
    return page.render(report)


def test_the_page_gives_each_lines_costs(html):
    assert re.findall(r'class="share .*?>(.*?)</td>', html) == ["1.5 kB", "2 M", "25%", "&lt;1%"]


def test_the_page_loads_nothing_and_the_users_text_stays_text(html):
    assert not re.search(r"<(img|script|link)|https?:|url\([^#]", html)
    assert html.count("</style>") == 1
    assert "&lt;/style&gt;{{7*7}}" in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_chromium_draws_the_stray_row_below_the_tensor(html, project, tmp_path):
    measuring = """<script>
        const box = (at) => document.querySelector(`.finding svg ${at}`).getBoundingClientRect();
        const [tensor, mark] = [box(".tensor rect"), box(".mark rect")];
        const color = getComputedStyle(document.querySelector(".finding .mark rect")).fill;
        document.title = [mark.top - tensor.bottom, mark.width / tensor.width,
                          tensor.height / mark.height, document.images.length,
                          color.startsWith("oklch")].join();
        </script>"""
    # The page's own policy would stop this script, as it stops any other.
    html = re.sub(r'<meta http-equiv="Content-Security-Policy".*?>', "", html)
    path = project("page.html", html, measuring)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    words = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search("<title>(.*?)</title>", dom)[1] == "0,1,5,0,true"
