"""Choose how programs share the rows: several in a tile, one in a loop, or one among many."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.ops.tiling import SMALL_ELEMENTS, check_powers_of_two

MOST_PARTS = 1024
_MOST_PARTIALS = 8192
"""A program that goes on with its part of the rows first reduces a tile of partial results."""
LONGEST_TILE = 2**16


@dataclass(frozen=True, slots=True, kw_only=True)
class RowTiling:
    """How much of the rows one program takes. Every field is a power of two.

    A row of up to `whole_elements` is read once, and stays in registers. Narrow rows are gathered
    into tiles of `tile_elements`, and longer ones are taken in chunks of that size. A thread holds
    `thread_elements` of a tile. Where neighbours in memory belong to different rows, a tile spans
    `strided_bytes` of them. Long rows are split among programs until there are `programs` of those.
    The defaults were the best of a search on an H100.
    """

    whole_elements: int = 16384
    tile_elements: int = 2048
    thread_elements: int = 16
    strided_bytes: int = 128
    programs: int = 1024

    def __post_init__(self) -> None:
        check_powers_of_two(self)


class RowProblem(NamedTuple):
    """What a tiling depends on.

    `adjacent_rows` is the number of rows that are neighbours in memory, if their elements are not.
    A row in chunks is read in `passes`. `inputs` counts the tensors that have a row for each row.
    """

    rows: int
    columns: int
    item_bytes: int
    adjacent_rows: int
    inputs: int
    passes: int
    writes_rows: bool
    scans: bool
    can_loop: bool
    can_split: bool


class RowTiles(NamedTuple):
    """A tile's extent, and the threads of a program. A `looped` row is split into `parts`.

    `stages` chunks of a loop are being loaded at a time.
    """

    rows: int
    columns: int
    threads: int
    looped: bool = False
    parts: int = 1
    stages: int = 1
    evict: int = 0


def is_small(problem: RowProblem) -> bool:
    """Whether the time is that of the launch, so that few, unspecialized kernels should serve."""
    return problem.can_loop and problem.rows * problem.columns <= SMALL_ELEMENTS


def choose(problem: RowProblem, tiling: RowTiling) -> RowTiles:
    if is_small(problem):
        return RowTiles(4, 64, 128) if problem.columns <= 64 else RowTiles(1, 512, 128, looped=True)
    rows, columns = power_of_two(problem.rows), power_of_two(problem.columns)
    across = min(rows, max(tiling.strided_bytes // problem.item_bytes, 1))
    across = across if problem.adjacent_rows > 1 else 1
    if across * columns <= tiling.whole_elements or not problem.can_loop:
        across = min(across, max(tiling.whole_elements // columns, 1))
        across = max(across, min(rows, tiling.tile_elements // columns))
        return RowTiles(across, columns, _threads(across * columns, tiling))
    along = max(tiling.tile_elements // across, 1)
    tiles, chunks = ceiling(problem.rows, across), ceiling(problem.columns, along)
    parts = min(ceiling(tiling.programs, tiles), ceiling(chunks, 2), MOST_PARTS)
    if problem.passes > 1 or problem.writes_rows:
        parts = min(parts, max(_MOST_PARTIALS // across, 1))
    parts = parts if problem.can_split else 1
    return RowTiles(across, along, _threads(across * along, tiling), True, parts)


def batched(problem: RowProblem, tiling: RowTiling) -> RowTiles:
    """Return tiles that differ only in their parts, so that rows of any length share a launch."""
    along = 2 * tiling.tile_elements
    parts = min(ceiling(problem.columns, 4 * along), MOST_PARTS)
    return RowTiles(1, along, _threads(along, tiling), True, parts)


def _threads(elements: int, tiling: RowTiling) -> int:
    return max(elements // tiling.thread_elements, 1)


def power_of_two(size: int) -> int:
    """Round up. Under the prover a size is a symbol, which can only be compared."""
    power = 1
    while power < size:
        power *= 2
    return power


def ceiling(size: int, block: int) -> int:
    return (size + block - 1) // block
