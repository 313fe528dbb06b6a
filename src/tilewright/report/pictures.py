"""The geometry of a picture of a tensor and of the programs that touch it.

Memory is laid out in rows, so that a matrix looks like one, and an access that is before, after or
in a gap of the tensor has a place too.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.finding import ProgramId, TensorView, Touch

_CELL_PIXELS = 18
_THINNEST_PIXELS = 2
_CLOSE_ROWS, _CLOSE_COLUMNS = 12, 32
_MAX_RUNS = 4096

Run = tuple[int, int]  # Adjacent elements, as the offset of the first and their count.


class Cells(NamedTuple):
    """A rectangle of elements. `bottom` and `right` are just past it."""

    top: int
    left: int
    bottom: int
    right: int

    def within(self, other: "Cells") -> "Cells | None":
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Cells(top, left, bottom, right) if top < bottom and left < right else None


class Box(NamedTuple):
    """A rectangle in pixels."""

    x: float
    y: float
    width: float
    height: float


class Highlight(NamedTuple):
    """A region, and the programs that touched it. `color` is the same in a close-up."""

    programs: tuple[ProgramId, ...]
    color: int
    boxes: tuple[Box, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Picture:
    """A drawing of the memory in `window`.

    `cell` is the size of one element. `distant` counts the touched elements too far away to draw.
    """

    window: Cells
    cell: Box
    width: float
    height: float
    tensor: tuple[Box, ...]
    highlights: tuple[Highlight, ...]
    tensor_rows: int
    layout: str
    distant: int = 0

    @property
    def grid_axes(self) -> int:
        """How many axes of the program id it takes to tell these programs apart."""
        programs = [program for each in self.highlights for program in each.programs]
        return 3 if any(z for *_, z in programs) else 2 if any(y for _, y, _ in programs) else 1

    @property
    def overlaps(self) -> bool:
        """Whether the highlights mostly lie on top of one another."""
        area = sum(box.width * box.height for each in self.highlights for box in each.boxes)
        return area > 2 * self.width * self.height

    @property
    def is_crowded(self) -> bool:
        """Whether there are many highlights, and they cannot be told apart."""
        sides = (min(box.width, box.height) for each in self.highlights for box in each.boxes)
        return len(self.highlights) > 16 and (max(sides) < 6 or self.overlaps)

    @property
    def shows_cells(self) -> bool:
        return min(self.cell.width, self.cell.height) >= 5


class Plane:
    """A tensor and the memory around it, with `pitch` elements to a row."""

    def __init__(
        self, tensor: TensorView, touches: Sequence[Touch], max_programs: int = 256
    ) -> None:
        sized = zip(tensor.strides, tensor.shape, itertools.count())
        axes = sorted(axis for axis in sized if axis[0] > 0 and axis[1] > 1)
        extent = 1 + sum(stride * (size - 1) for stride, size, _ in axes)
        if len(axes) > 1:
            self.pitch = axes[1][0]
            down = ", ".join(str(number) for *_, number in reversed(axes[1:]))
            noun = "axes" if axes[2:] else "axis"
            self._layout = f"Axis {axes[0][2]} runs across, and {noun} {down} down."
        else:
            longest = max([extent, *(min(t.offset + t.count, 64) for t in touches)])
            self.pitch = 2 ** math.ceil(math.log2(max(min(longest, 32), math.sqrt(longest * 4))))
            self._layout = f"Elements are in memory order, {self.pitch:,} to a row."
        self._rows = -(-extent // self.pitch)
        self._touches = touches
        self._body = () if 0 in tensor.shape else self._cover(_runs(axes))
        runs: defaultdict[ProgramId, list[Run]] = defaultdict(list)
        for touch in touches:
            runs[touch.program].append((touch.offset, touch.count))
        self._shapes: defaultdict[tuple[Cells, ...], list[ProgramId]] = defaultdict(list)
        for program, its_runs in itertools.islice(runs.items(), max_programs):
            self._shapes[self._cover(its_runs)].append(program)
        self.programs_left_out = max(0, len(runs) - max_programs)

    def whole(self, width: int, height: int) -> Picture:
        """Draw the tensor, and enough of the memory around it to show the accesses nearby."""
        rows = self._rows
        margin = max(rows, 2 * _CLOSE_ROWS)
        near = Cells(-margin, 0, rows + margin, self.pitch)
        seen = [part for shape in self._shapes for cells in shape if (part := cells.within(near))]
        window = _bounding_box([Cells(0, 0, rows, self.pitch), *seen])
        low, high = near.top * self.pitch, near.bottom * self.pitch
        distant = sum(t.count for t in self._touches if not low <= t.offset < high)
        return self._draw(window, width, height, distant)

    def touched(self, width: int, height: int) -> Picture:
        """Draw just the part that was touched."""
        everything = [cells for shape in self._shapes for cells in shape]
        return self._draw(_bounding_box(everything), width, height)

    def close_up(self, width: int, height: int) -> Picture:
        """Draw single elements around the first touch."""
        row, column = divmod(self._touches[0].offset, self.pitch)
        top = max(row - _CLOSE_ROWS // 3, min(row, 0))
        left = max(0, min(column - _CLOSE_COLUMNS // 3, self.pitch - _CLOSE_COLUMNS))
        window = Cells(top, left, top + _CLOSE_ROWS, min(self.pitch, left + _CLOSE_COLUMNS))
        return self._draw(window, width, height)

    def _cover(self, runs: Iterable[Run]) -> tuple[Cells, ...]:
        """Cover runs of elements with few rectangles."""
        pieces = (piece for run in _joined(runs) for piece in _fold(*run, self.pitch))
        cover: list[Cells] = []
        for piece in sorted(pieces, key=lambda cells: (cells.left, cells.right, cells.top)):
            last = cover[-1] if cover else piece
            if (last.left, last.right, last.bottom) == (piece.left, piece.right, piece.top):
                cover[-1] = last._replace(bottom=piece.bottom)
            else:
                cover.append(piece)
        return tuple(cover)

    def _draw(self, window: Cells, width: int, height: int, distant: int = 0) -> Picture:
        rows, columns = window.bottom - window.top, window.right - window.left
        cell = Box(0, 0, min(_CELL_PIXELS, width / columns), min(_CELL_PIXELS, height / rows))

        def boxes(shape: Iterable[Cells]) -> tuple[Box, ...]:
            return tuple(
                Box(
                    round((part.left - window.left) * cell.width, 2),
                    round((part.top - window.top) * cell.height, 2),
                    round(max(_THINNEST_PIXELS, (part.right - part.left) * cell.width), 2),
                    round(max(_THINNEST_PIXELS, (part.bottom - part.top) * cell.height), 2),
                )
                for cells in shape
                if (part := cells.within(window))
            )

        highlights = (
            Highlight(tuple(programs), color, boxes(shape))
            for color, (shape, programs) in enumerate(self._shapes.items())
        )
        return Picture(
            window=window,
            cell=cell,
            width=round(columns * cell.width, 2),
            height=round(rows * cell.height, 2),
            tensor=boxes(self._body),
            highlights=tuple(each for each in highlights if each.boxes),
            tensor_rows=self._rows,
            layout=self._layout,
            distant=distant,
        )


def _runs(axes: Iterable[tuple[int, int, int]]) -> list[Run]:
    """Return a tensor's elements as runs. Where there are too many gaps to see, fill them."""
    runs = [(0, 1)]
    for stride, size, _ in axes:
        length = sum(runs[-1])
        if (len(runs) == 1 and stride <= length) or len(runs) * size > _MAX_RUNS:
            runs = [(0, length + stride * (size - 1))]
        else:
            runs = [(at + stride * step, count) for step in range(size) for at, count in runs]
    return runs


def _joined(runs: Iterable[Run]) -> list[Run]:
    joined: list[Run] = []
    for offset, count in sorted(runs):
        if joined and offset <= sum(joined[-1]):
            first, length = joined[-1]
            joined[-1] = (first, max(length, offset + count - first))
        else:
            joined.append((offset, count))
    return joined


def _fold(offset: int, count: int, pitch: int) -> Iterator[Cells]:
    """Split a run into the end of a row, whole rows, and the start of a row."""
    while count > 0:
        row, column = divmod(offset, pitch)
        rows = max(1, 0 if column else count // pitch)
        columns = min(count, pitch - column)
        yield Cells(row, column, row + rows, column + columns)
        offset, count = offset + rows * columns, count - rows * columns


def _bounding_box(parts: Sequence[Cells]) -> Cells:
    tops, lefts, bottoms, rights = zip(*parts, strict=True)
    return Cells(min(tops), min(lefts), max(bottoms), max(rights))
