"""Choose how programs share the rows: several in a tile, one in a loop, or one among many."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.ops.rows.indexing import Peeling
from tilewright.ops.tiling import SMALL_ELEMENTS, check_powers_of_two

MOST_PARTS = 1024
LONGEST_TILE = 2**16
_MOST_PARTIALS = 8192
"""A program that goes on with its part of the rows first reduces a tile of partial results."""
_STAGES = 5
_SECTOR_BYTES, _VECTOR_BYTES = 32, 16
_REGISTER_BYTES = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class RowTiling:
    """How much of the rows one program takes. Every number is a power of two.

    Rows of up to `whole_elements`, over all inputs, are read once and stay in registers. Narrow
    rows are gathered into tiles of `tile_elements`, and the chunks of long ones are multiples of
    that. Unaligned rows of at least a quarter of it are peeled, so that their body is loaded in
    vectors. A thread holds `thread_elements` of a whole row, and fewer of a chunk. Where neighbours
    in memory belong to different rows, a tile spans `strided_bytes` of them, and with `prefetch`
    its loop loads ahead through shared memory. Long rows are split until there are `programs`,
    unless there is an eighth of that already. The defaults were the best of a search on an H100.
    """

    whole_elements: int = 32768
    tile_elements: int = 2048
    thread_elements: int = 32
    strided_bytes: int = 128
    programs: int = 1024
    prefetch: bool = True

    def __post_init__(self) -> None:
        check_powers_of_two(self)


class RowProblem(NamedTuple):
    """What a tiling depends on.

    Rows are `strided` if their neighbours in memory are other rows, and `aligned` if a thread can
    load several elements at once. `peeling` says how they would be peeled, if they can be. `inputs`
    counts the tensors that have a row for each row. A row in chunks is read in `passes`.
    """

    rows: int
    columns: int
    item_bytes: int
    strided: bool
    aligned: bool
    peeling: Peeling | None
    inputs: int
    passes: int
    writes_rows: bool
    scans: bool
    can_loop: bool
    can_split: bool


class RowTiles(NamedTuple):
    """A tile's extent, and the threads of a program. A `looped` row is split into `parts`.

    `stages` chunks of a loop are being loaded at a time. With `peeling`, the tile covers a row's
    aligned body.
    """

    rows: int
    columns: int
    threads: int
    looped: bool = False
    parts: int = 1
    stages: int = 1
    peeling: Peeling | None = None


def is_small(problem: RowProblem) -> bool:
    """Whether the time is that of the launch, so that few, unspecialized kernels should serve."""
    return problem.can_loop and problem.rows * problem.columns <= SMALL_ELEMENTS


def choose(problem: RowProblem, tiling: RowTiling) -> RowTiles:
    if is_small(problem):
        return RowTiles(4, 64, 128) if problem.columns <= 64 else RowTiles(1, 512, 128, looped=True)
    registers = (problem.inputs + problem.scans) * max(problem.item_bytes // _REGISTER_BYTES, 1)
    whole = max(tiling.whole_elements // power_of_two(registers), 1)
    if not problem.can_loop:
        whole = max(whole, power_of_two(problem.columns))
    if problem.strided and problem.can_loop:
        return _strided(problem, tiling, whole)
    peeling = None if problem.aligned else problem.peeling
    if peeling and problem.columns >= max(tiling.tile_elements // 4, 4 * peeling.vector):
        return _peeled(problem, tiling, whole, peeling)
    return _contiguous(problem, tiling, whole)


def batched(problem: RowProblem, tiling: RowTiling) -> RowTiles:
    """Return tiles that differ only in their parts, so that rows of any length share a launch."""
    along = tiling.tile_elements
    parts = min(ceiling(problem.columns, 4 * along), MOST_PARTS)
    return RowTiles(1, along, 2 * along // tiling.thread_elements, True, parts)


def _peeled(problem: RowProblem, tiling: RowTiling, whole: int, peeling: Peeling) -> RowTiles:
    """A tile has one row: several would pass their values between two layouts."""
    body = problem._replace(
        columns=problem.columns - problem.columns % peeling.vector, aligned=True
    )
    return _contiguous(body, tiling, whole)._replace(rows=1, peeling=peeling)


def _contiguous(problem: RowProblem, tiling: RowTiling, whole: int) -> RowTiles:
    columns, tile = power_of_two(problem.columns), tiling.tile_elements
    each = tiling.thread_elements
    if columns > whole:
        if problem.passes > 1 and _fills_device(problem.rows, tiling):
            return _read_again(problem, tiling, whole)
        return _split(problem, tiling, 1, tile if problem.scans else 2 * tile)
    if not problem.aligned:
        # Each element now costs a load, and so does each that pads a row to a power of two.
        is_padded = columns > tile // 2 and problem.columns * 10 < columns * 7
        if is_padded and problem.can_loop and problem.rows >= tiling.programs:
            return RowTiles(1, max(tile // 8, 1), tile // each, looped=True)
        # Narrow rows are best kept within one warp.
        tile, each = (tile // 4, each // 2) if problem.writes_rows else (tile // 2, each)
    rows = max(min(power_of_two(problem.rows), tile // columns), 1)
    if not _fills_device(ceiling(problem.rows, rows) // 4, tiling):
        each = tiling.thread_elements // 4  # Few programs wait for latency, not for bandwidth.
    return RowTiles(rows, columns, rows * columns // max(each, 1))


def _read_again(problem: RowProblem, tiling: RowTiling, whole: int) -> RowTiles:
    """Few, large programs leave each row in the L2 cache for its next pass."""
    chunk = min(8 * tiling.tile_elements, whole)
    threads = chunk // tiling.thread_elements
    if not problem.aligned:  # Each element has an address of its own, which takes registers.
        return RowTiles(1, max(chunk // 2, 1), 2 * threads, looped=True)
    row_bytes = problem.columns * problem.item_bytes * problem.inputs
    if row_bytes <= tiling.whole_elements * _REGISTER_BYTES:
        chunk = max(chunk // 2, 1)  # Then an SM runs two programs, and the cache holds both rows.
    return RowTiles(1, chunk, threads, looped=True)


def _strided(problem: RowProblem, tiling: RowTiling, whole: int) -> RowTiles:
    rows, columns = power_of_two(problem.rows), power_of_two(problem.columns)
    tile, each = tiling.tile_elements, tiling.thread_elements
    across = max(min(rows, tiling.strided_bytes // problem.item_bytes), 1)
    if across * columns <= 2 * tile:
        across = max(across, min(rows, tile // columns))
        threads = 2 * across * columns // each
        if problem.aligned and across * columns * (problem.inputs + problem.scans) <= 2 * tile:
            # Further warps would share each row, and reduce it through shared memory.
            threads = min(threads, across * problem.item_bytes // _VECTOR_BYTES)
        return RowTiles(across, columns, threads)
    if problem.passes > 1:
        narrowest = max(min(across, _SECTOR_BYTES // problem.item_bytes), 1)
        if narrowest * columns <= whole:
            across = min(across, whole // columns)
            return RowTiles(across, columns, across * columns // (2 * each))
        can_prefetch = tiling.prefetch and problem.inputs == 1 and problem.aligned
        if can_prefetch and not problem.scans and _fills_device(problem.rows // across, tiling):
            along = max(8 * tile // max(problem.item_bytes, 2) // across, 1)
            return RowTiles(across, along, 2 * tile // each, looped=True, stages=_STAGES)
    along = max(tile // across, 1)
    if problem.aligned or problem.scans:
        return _split(problem, tiling, across, along)
    # Each element is a load of its own, so it takes more threads to keep the memory busy.
    tiles = _split(problem, tiling, across, along, waves=2)
    return tiles._replace(threads=4 * tiles.threads)


def _split(
    problem: RowProblem, tiling: RowTiling, across: int, along: int, waves: int = 1
) -> RowTiles:
    """Take the rows in chunks, and in as many parts as fill the device `waves` times."""
    tiles, chunks = ceiling(problem.rows, across), ceiling(problem.columns, along)
    parts = min(max(waves * tiling.programs // tiles, 1), ceiling(chunks, 2), MOST_PARTS)
    if problem.passes > 1 or problem.writes_rows:
        parts = min(parts, max(_MOST_PARTIALS // across, 1))
    if not problem.can_split or (problem.scans and _fills_device(tiles // 2, tiling)):
        parts = 1  # A split scan reads its row twice.
    return RowTiles(across, along, 2 * across * along // tiling.thread_elements, True, parts)


def _fills_device(programs: int, tiling: RowTiling) -> bool:
    return programs * 8 >= tiling.programs


def power_of_two(size: int) -> int:
    """Round up. Under the prover a size is a symbol, which can only be compared."""
    power = 1
    while power < size:
        power *= 2
    return power


def ceiling(size: int, block: int) -> int:
    return (size + block - 1) // block
