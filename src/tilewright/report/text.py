"""A report as terminal text, in the manner of rustc."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO

from rich.cells import cell_len
from rich.console import Console, RichCast
from rich.text import Text

from tilewright.finding import Finding, Frame, Unchecked, user_frames
from tilewright.report import words
from tilewright.report.source import shorten, source
from tilewright.report.unwritten import Unwritten
from tilewright.report.words import visible
from tilewright.timing import Advice

_CONTEXT = "bold blue"
_COLORS = {"error": "bold red", "warning": "bold yellow", "unchecked": "bold magenta"}
_COLORS["advice"] = "bold cyan"
_MAX_CALLERS = 6


def has_color(stream: TextIO) -> bool:
    return Console(file=stream).color_system is not None


def string(report: RichCast | Text, *, color: bool) -> str:
    console = Console(force_terminal=color, color_system="standard" if color else None)
    with console.capture() as captured:
        console.print(report, soft_wrap=True, end="")
    return captured.get()


def with_summary(details: list[Text], tally: str, remarks: list[str], color: str) -> Text:
    head = Text.assemble(("tilewright: ", "bold"), (visible(tally), f"bold {color}"))
    summary = Text("\n").join([head, *(Text(f"  {visible(remark)}") for remark in remarks)])
    return Text("\n\n").join([*details, summary])


def paragraphs(entries: Iterable[Finding | Unchecked | Unwritten], root: Path) -> list[Text]:
    forms: dict[type, Callable[[Any, Path], Text]]
    forms = {Finding: diagnostic, Unchecked: unchecked, Unwritten: unwritten}
    return [forms[type(entry)](entry, root) for entry in entries]


def reminder(finding: Finding, news: Sequence[str], root: Path) -> Text:
    """Refer to a finding that was printed earlier, and add what has been learned of it since."""
    page = _Paragraph(root, [])
    frames = user_frames(finding.frames)
    place = f"at {shorten(frames[0].file, root)}:{frames[0].line}" if frames else "above"
    page.headline(f"{finding.severity} {place}", _COLORS[finding.severity], finding.kind)
    for note in news:
        page.footer("note", note)
    return page.text()


def diagnostic(finding: Finding, root: Path) -> Text:
    color = _COLORS[finding.severity]
    frames = user_frames(finding.frames)
    page = _Paragraph(root, [*frames[:1], *(related.frame for related in finding.related)])
    page.headline(f"{finding.severity}[{finding.kind}]", color, finding.message)
    if frames:
        label = words.first_at_fault(finding)
        page.excerpt(frames[0], "^", color, label, words.is_arithmetic(finding))
    for related in finding.related:
        page.excerpt(related.frame, "-", _CONTEXT, related.note)
    if finding.tensor:
        page.footer("note", words.describe(finding.tensor))
    for note in finding.notes:
        page.footer("note", note)
    page.footer("note", "\n".join(_call_chain(finding.kernel, frames, root)))
    page.footer("help", finding.help or "")
    return page.text()


def unchecked(item: Unchecked, root: Path) -> Text:
    frames = user_frames(item.frames)
    page = _Paragraph(root, frames[:1])
    page.headline("unchecked", _COLORS["unchecked"], words.describe_unchecked(item))
    if frames:
        page.excerpt(frames[0], "^", _COLORS["unchecked"], "")
    return page.text()


def advice(item: Advice, gain: str, root: Path) -> Text:
    page = _Paragraph(root, [item.frame])
    page.headline(f"advice[{item.kind}]", _COLORS["advice"], item.cause)
    page.excerpt(item.frame, "^", _COLORS["advice"], "")
    page.footer("help", item.help)
    page.footer("gain", gain)
    return page.text()


def unwritten(gap: Unwritten, root: Path) -> Text:
    page = _Paragraph(root, [*gap.frames[:1], *filter(None, [gap.allocated_at])])
    page.headline("note", "bold green", gap.message)
    if gap.frames:
        page.excerpt(gap.frames[0], "^", "bold green", "launched here")
    if gap.allocated_at:
        page.excerpt(gap.allocated_at, "-", _CONTEXT, "allocated here")
    page.footer("note", words.describe(gap.tensor))
    page.footer("help", "check that the grid and the masks of the stores cover the whole tensor")
    return page.text()


def _call_chain(kernel: str, frames: Sequence[Frame], root: Path) -> list[str]:
    """Describe each call from the faulty line outwards. The kernel is always named."""
    calls = [
        (source(inner.file).function(inner.line)[0], f"{shorten(outer.file, root)}:{outer.line}")
        for inner, outer in pairwise(frames[: _MAX_CALLERS + 1])
    ]
    chain = [] if not kernel or kernel in dict(calls) else [f"the kernel is `{kernel}`"]
    for function, place in calls:
        if function and function == kernel:
            chain.append(f"kernel `{kernel}` is launched at {place}")
            kernel = ""  # A wrapper may have the same name.
        else:
            chain.append(f"`{function}` is called at {place}" if function else f"from {place}")
    return chain


class _Paragraph:
    """The lines of one diagnostic. Its gutter is wide enough for the line numbers of `frames`."""

    def __init__(self, root: Path, frames: Sequence[Frame]) -> None:
        self._root = root
        self._gutter = " " * max((len(str(frame.line)) for frame in frames), default=1)
        self._lines: list[Text] = []
        self._file: str | None = None

    def headline(self, label: str, color: str, message: str) -> None:
        first, *rest = message.strip().split("\n")
        self._add((label, color), (f": {first}", "bold"))
        for line in rest:
            self._add((f"{self._gutter}   {line}".rstrip(), ""))

    def excerpt(
        self, frame: Frame, caret: str, color: str, label: str, arithmetic: bool = False
    ) -> None:
        file = source(frame.file)
        code = file.line(frame.line)
        start, end = file.span(frame, arithmetic=arithmetic)
        bar = (f"{self._gutter} |", _CONTEXT)
        if frame.file != self._file or not code:
            place = f" {shorten(frame.file, self._root)}:{frame.line}"
            arrow = "-->" if self._file is None else ":::"
            self._add((self._gutter + arrow, _CONTEXT), (place + f":{start + 1}" * bool(code), ""))
            self._file = frame.file
            if code:
                self._add(bar)
        if not code:
            self.footer("note", label)
            return
        indent, width = cell_len(visible(code[:start])), cell_len(visible(code[start:end]))
        self._add((f"{frame.line:>{len(self._gutter)}} | ", _CONTEXT), (code, ""))
        self._add(bar, (f" {' ' * indent}{caret * max(1, width)} {label}".rstrip(), color))
        self._add(bar)

    def footer(self, label: str, message: str) -> None:
        if not message:
            return
        first, *rest = message.rstrip().split("\n")
        self._add((f"{self._gutter} = ", _CONTEXT), (label, "bold"), (f": {first}", ""))
        for line in rest:
            self._add((f"{self._gutter}   {' ' * len(label)}  {line}".rstrip(), ""))

    def text(self) -> Text:
        return Text("\n").join(self._lines)

    def _add(self, *pieces: tuple[str, str]) -> None:
        self._lines.append(Text.assemble(*((visible(text), style) for text, style in pieces)))
