"""Predicted times as terminal text: a table of the kernels, then their annotated source."""

import textwrap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from rich.text import Text

from tilewright.finding import user_frames
from tilewright.report import text, timings
from tilewright.report.source import shorten, source
from tilewright.report.timings import KernelTotal
from tilewright.report.words import amount, counted, duration, visible
from tilewright.timing import LaunchTiming, LineTiming

_KERNEL_HEADS = ("kernel", "launches", "total", "share", "each", "limited by", "of the limit")
_LINE_HEADS = ("time", "requests", "sectors/fewest", "vector", "DRAM", "L2")
_MOST_ANNOTATED = 8
_LONG_LISTING = 40
"""In a longer function, only the lines that matter are shown."""
_NOTABLE_SHARE, _HOT_SHARE = 0.005, 0.2


def paragraphs(found: Sequence[LaunchTiming], root: Path) -> Iterator[Text]:
    for title, kernels in timings.by_target(found).items():
        yield _summary(title, kernels)
        for rank, kernel in enumerate(kernels):
            for at, timing in enumerate(kernel.timings):
                if timing.advice or (at == 0 and rank < _MOST_ANNOTATED):
                    yield _annotated(timing, root)
                    yield from (
                        text.advice(it, timings.gain(timing, it), root) for it in timing.advice
                    )


def _summary(title: str, kernels: Sequence[KernelTotal]) -> Text:
    total, rows = sum(each.microseconds for each in kernels), [_KERNEL_HEADS]
    for kernel in kernels:
        times = (each.microseconds / 1e6 for each in kernel.timings)
        least, *_, most = sorted(list(times) * 2)
        each = " to ".join(dict.fromkeys(map(duration, (least, most))))
        first, share = kernel.timings[0], kernel.microseconds / total
        figures = f"{kernel.launches:,}", duration(kernel.microseconds / 1e6), f"{share:.0%}", each
        rows.append((visible(first.kernel), *figures, first.limited_by, f"{kernel.of_limit:.0%}"))
    launches = counted(sum(each.launches for each in kernels), "launch")
    headline = Text(f"predicted for {title}: {duration(total / 1e6)} in {launches}", "bold")
    return Text("\n").join([headline, *(Text(row.rstrip()) for row in _aligned(rows, left={0, 5}))])


def _annotated(timing: LaunchTiming, root: Path) -> Text:
    place = "".join(
        f", launched at {shorten(it.file, root)}:{it.line}" for it in user_frames(timing.frames)[:1]
    )
    lines = [
        Text.assemble((visible(timing.kernel), "bold"), visible(f" with {timing.settings}{place}")),
        Text(f"  {timings.verdict(timing)}"),
        Text(f"  {timings.footprint(timing)}"),
    ]
    for file, rows in timings.listings(timing):
        shown = [row for row in rows if len(rows) <= _LONG_LISTING or _is_notable(row[1])]
        if not any(_is_notable(line) for _, line in shown):
            continue
        code = textwrap.dedent("\n".join(visible(source(file).line(at)) for at, _ in shown))
        heads, *cells = _aligned(
            [(*_LINE_HEADS, ""), *((*_cells(it), str(at)) for at, it in shown)]
        )
        lines.append(Text(f"{heads} {visible(shorten(file, root))}", "bold blue"))
        for (_, line), figures, statement in zip(shown, cells, code.split("\n"), strict=True):
            style = "bold" if line and line.share > _HOT_SHARE else ""
            remarks = ", ".join(timings.remarks(line)) if line else ""
            parts = (figures, style), (" |", "bold blue"), (f" {statement}".rstrip(), style)
            lines.append(Text.assemble(*parts, (f"  <- {remarks}" * bool(remarks), "yellow")))
    return Text("\n").join(lines)


def _is_notable(line: LineTiming | None) -> bool:
    return bool(line and (line.share >= _NOTABLE_SHARE or line.requests or timings.remarks(line)))


def _cells(line: LineTiming | None) -> list[str]:
    if line is None:
        return [""] * len(_LINE_HEADS)
    return [
        f"{line.share:.0%}" if line.share >= _NOTABLE_SHARE else "",
        amount(line.requests) if line.requests else "",
        f"{line.sectors / line.requests:.3g}/{line.fewest_sectors / line.requests:.3g}"
        if line.requests
        else "",
        f"{line.vector_bytes} B" if line.vector_bytes else "",
        *(amount(each, "B") if each else "" for each in (line.dram_bytes, line.l2_bytes)),
    ]


def _aligned(rows: Sequence[Sequence[str]], left: Collection[int] = ()) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            (str.ljust if at in left else str.rjust)(cell, widths[at])
            for at, cell in enumerate(row)
        )
        for row in rows
    ]
