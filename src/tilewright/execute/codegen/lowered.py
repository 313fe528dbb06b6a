"""What an IR value is lowered to: its elements, their taint, and what is known about them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tilewright.execute.codegen import tiles
from tilewright.execute.codegen.builder import FALSE, IRBuilder, Reg
from tilewright.execute.codegen.tiles import Tile

# A sum of terms, each an integer times a product of scalars.
Polynomial = dict[tuple[Reg, ...], int]
Step = Polynomial | None
# For each bit of the index: what setting it adds to an element, if that is the same for all.
Steps = tuple[Step, ...]


class Interval(NamedTuple):
    """Scalars that bound every element, read as signed."""

    low: Reg
    high: Reg


class Runs(NamedTuple):
    """The elements fall into runs of `length`, a power of two, in which they are `step` apart. If
    the runs are aligned, each starts at a multiple of the length."""

    length: Reg
    step: Polynomial
    is_aligned: bool = False


class Taint(NamedTuple):
    """A tile of taint labels (see `abi.taint_label`), all zero unless the scalar `possible` is
    true. `parts` are the tiles that it is the maximum of."""

    possible: Reg
    tile: Tile
    parts: frozenset[Tile] = frozenset()

    @property
    def members(self) -> frozenset[Tile]:
        return self.parts or frozenset([self.tile])


@dataclass(frozen=True, slots=True)
class Lowered:
    """A lowered value.

    `all_true` is a scalar that is true only if every element is. A pointer has a `buffer_id` for
    each element. `transposed` is the value that this is the transpose of, in its last two axes.
    The result of an asynchronous wgmma has a `ticket`, by which the runtime knows it.
    """

    data: Tile
    taint: Taint | None = None
    interval: Interval | None = None
    steps: Steps | None = None
    all_true: Reg = FALSE
    buffer_id: Tile | None = None
    transposed: "Lowered | None" = None
    runs: Runs | None = None
    ticket: Reg | None = None

    @property
    def scalar(self) -> Reg:
        assert self.data.uniform is not None
        return self.data.uniform


def worst(b: IRBuilder, taints: Iterable[Taint | None], bits: int) -> Taint | None:
    """In each element, the most severe of several labels."""
    distinct: list[Taint] = []
    for taint in sorted(filter(None, taints), key=lambda taint: -len(taint.members)):
        covered = any(taint.members <= known.members for known in distinct)
        if taint.possible.known != 0 and not covered:
            distinct.append(taint)
    if not distinct:
        return None
    tile = distinct[0].tile
    for taint in distinct[1:]:
        tile = tiles.computed("i32", partial(b.intrinsic, "smax"), tile, taint.tile)
    if tile.bits != bits:
        tile = tiles.moved(tile, bits, [])
    members = frozenset().union(*(taint.members for taint in distinct))
    return Taint(b.any_of(*(taint.possible for taint in distinct)), tile, members)


def if_possible(b: IRBuilder, possible: Reg, labels: Tile) -> Taint:
    """Taint from labels that are valid only if `possible`."""
    return Taint(possible, tiles.computed("i32", lambda x: b.select(possible, x, 0), labels))


def keep_taint(
    b: IRBuilder, taint: Taint | None, bits: int, spread: Callable[[Tile], Tile] = lambda tile: tile
) -> Taint | None:
    """Compute `spread` of the labels into a buffer, in code that runs only if there is taint."""
    if taint is None:
        return None
    address = b.buffer("i32", 1 << bits)
    with b.when(taint.possible):
        tiles.write(b, spread(taint.tile), address)
    return if_possible(b, taint.possible, tiles.loaded(b, address, "i32", bits))


def tile_of(taint: Taint | None, bits: int) -> Tile:
    return taint.tile if taint else tiles.zeros("i32", bits)
