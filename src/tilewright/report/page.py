"""A report as one HTML page that needs no other file and runs no script."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import partial

import jinja2
from markupsafe import Markup, escape

from tilewright.finding import Finding, Footprint, Frame, LineCost, Profile, user_frames
from tilewright.report import roofline, timings, words
from tilewright.report.element_grid import ElementGrid
from tilewright.report.model import Report
from tilewright.report.pictures import Picture, Plane
from tilewright.report.source import shorten, source
from tilewright.report.words import visible

_CONTEXT_LINES = 2
_AMOUNTS = [field.name for field in fields(LineCost) if field.name != "frame"]


@dataclass(frozen=True, slots=True)
class Line:
    """A line of a source excerpt, split around its highlighted part."""

    number: int
    before: str
    highlighted: str = ""
    after: str = ""


def templates(package: str) -> jinja2.Environment:
    """Return the Jinja environment for a package's templates, which may include `page.css`."""
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(report: Report) -> str:
    environment = templates(__package__)
    environment.filters.update(
        prose=_prose, amount=words.amount, path=partial(shorten, root=report.root)
    )
    return environment.get_template("page.html").render(
        report=report,
        findings=sorted(report.findings, key=lambda found: found.severity != "error"),
        words=words,
        timings=timings,
        roofline=roofline,
        source_line=lambda file, number: visible(source(file).line(number)),
        user_frames=user_frames,
        excerpt=_excerpt,
        listings=_listings,
        total=_total,
        element_grid=ElementGrid,
        fault_pictures=_fault_pictures,
        footprint_picture=_footprint_picture,
    )


def _excerpt(frame: Frame, arithmetic: bool = False) -> list[Line]:
    file = source(frame.file)
    code = file.line(frame.line)
    if not code:
        return []
    start, end = file.span(frame, arithmetic=arithmetic)
    _, function = file.function(frame.line)
    above = range(max(function.start, frame.line - _CONTEXT_LINES), frame.line)
    return [
        *(Line(number, visible(file.line(number))) for number in above),
        Line(frame.line, *map(visible, (code[:start], code[start:end], code[end:]))),
    ]


def _listings(profile: Profile) -> Iterator[tuple[str, list[tuple[Line, LineCost | None]]]]:
    """Yield the file and the lines, with their costs, of the kernel and then of each helper."""
    costs: defaultdict[tuple[str, int], list[LineCost]] = defaultdict(list)
    for cost in profile.lines:
        costs[cost.frame.file, cost.frame.line].append(cost)
    frames = profile.definition, *(cost.frame for cost in profile.lines)
    for file, lines in timings.functions(frames):
        text = source(file)
        rows = [
            (Line(n, visible(text.line(n))), _total(costs[file, n]) if costs[file, n] else None)
            for n in lines
        ]
        yield file, rows


def _total(costs: Iterable[LineCost]) -> LineCost:
    costs = list(costs)
    sums = {name: sum(getattr(cost, name) for cost in costs) for name in _AMOUNTS}
    return LineCost(frame=Frame("", 0), **sums)


def _fault_pictures(finding: Finding) -> list[Picture]:
    """Draw the whole tensor and, if that hides single elements, a close-up as well."""
    if not (finding.tensor and finding.touches):
        return []
    plane = Plane(finding.tensor, finding.touches)
    whole = plane.whole(440, 340)
    is_enough = whole.shows_cells and whole.highlights
    return [whole] if is_enough else [whole, plane.close_up(400, 340)]


def _footprint_picture(footprint: Footprint) -> tuple[Picture, bool]:
    """Draw a map of tiles, and say whether it shows every program and the whole tensor."""
    plane = Plane(footprint.tensor, footprint.touches)
    complete = footprint.complete and not plane.programs_left_out
    picture = (plane.whole if complete or not footprint.touches else plane.touched)(280, 220)
    if picture.is_crowded:
        return Plane(footprint.tensor, footprint.touches, max_programs=16).touched(280, 220), False
    return picture, complete


def _prose(text: str) -> Markup:
    """Escape text for HTML, and put what is between backticks in `<code>`."""
    parts = [escape("\n".join(map(visible, part.split("\n")))) for part in text.split("`")]
    if len(parts) % 2 == 0:
        return Markup("`").join(parts)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if i % 2 else part for i, part in enumerate(parts))
