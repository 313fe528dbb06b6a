"""How a row kernel finds its tile's rows and columns in each tensor."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Known = tuple[int | None, ...]
"""A tensor's strides as 0, 1 or None, which is an argument."""

ROW, COLUMN = _KINDS = "row", "column"


class Peeling(NamedTuple):
    """An unaligned row has a body of whole, aligned vectors, and an edge: the rest at both ends.

    A `vector` has this many elements. The body is aligned in the `tensors` at these positions.
    """

    vector: int
    tensors: tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class RowScheme:
    """How a kernel indexes a tile of `rows` x `columns`.

    Each tensor has `strides` for the axes that pick a row, and for those along it. An extent that
    is `even` needs no mask. `parts` is the extent of a tile of partial results, or 0 if a row is
    not split. `divisors` has a factor of each integer argument that Triton would not find.

    With `peeling`, the tile covers a row's body only.
    """

    rows: int
    columns: int
    looped: bool
    parts: int
    stages: int
    peeling: Peeling | None
    even_rows: bool
    even_columns: bool
    strides: tuple[tuple[Known, Known], ...]
    divisors: tuple[int, ...]
    specialized: bool
    int64_indices: bool


class Indexing:
    """Tiles have rows on axis 0 and their elements on axis 1, whatever the layout in memory.

    A tile of one row has one axis, and scalars for its values per row. Triton would give a 1 x 1
    tensor a layout of its own, which can spread to the row and make every warp compute all of it.
    """

    def __init__(self, scheme: RowScheme, tensors: Sequence[str]) -> None:
        self._scheme, self._strides = scheme, dict(zip(tensors, scheme.strides, strict=True))
        self._ranks = dict(zip(_KINDS, map(len, scheme.strides[0]), strict=True))
        self._even = {ROW: scheme.even_rows, COLUMN: scheme.even_columns}
        self.axis = int(scheme.rows > 1)
        self.tile = [scheme.rows, scheme.columns] if self.axis else [scheme.columns]
        self.per_row = [scheme.rows, 1] * self.axis
        self.column, self.covered = COLUMN, "body" if scheme.peeling else "columns"
        self._vector, aligned = scheme.peeling or (0, ())
        self._aligned = [tensors[at] for at in aligned]

    def integers(self) -> Iterator[str]:
        yield from ("rows", "columns")
        for kind, rank in self._ranks.items():
            yield from (f"{kind}{axis}_count" for axis in range(1, rank))
        for name, both in self._strides.items():
            for kind, strides in zip(_KINDS, both, strict=True):
                unknown = (axis for axis, stride in enumerate(strides) if stride is None)
                yield from (f"{name}_{kind}_stride{axis}" for axis in unknown)
        yield from ("parts", "part_chunks") if self._scheme.parts else ()

    def along(self, count: int) -> str:
        """Return the numbers below `count`, on the axis of a row's elements."""
        return f"tl.arange(0, {count})" + "[None, :]" * self.axis

    def rows(self, tile: str) -> Iterator[str]:
        count = self._scheme.rows
        places = f"{tile} * {count} + tl.arange(0, {count})[:, None]" if self.axis else tile
        yield from self._indices(ROW, places)
        if vector := self._vector:
            start = " + ".join(self._terms(self._aligned[0], ROW))
            yield f"head = -({start}) & {vector - 1}" if start else "head = 0"
            yield f"body = (columns - head) // {vector} * {vector}"

    def columns(self, chunk: str = "") -> Iterator[str]:
        count = self._scheme.columns
        places = self.along(count) + ".to(tl.int64)" * self._scheme.int64_indices
        if chunk:
            chunk = f"tl.cast({chunk}, tl.int64)" if self._scheme.int64_indices else f"({chunk})"
            places = f"{chunk} * {count} + {places}"
        if self._vector:
            yield from (
                f"place = {places}",
                "column_inside = place < body",
                "column = head + place",
            )
        else:
            yield from self._indices(COLUMN, places)

    def kinds(self, tensor: str) -> list[str]:
        """Return whether a tensor's addresses depend on the row, and on the column."""
        both = zip(_KINDS, self._strides[tensor], strict=True)
        return [kind for kind, strides in both if any(stride != 0 for stride in strides)]

    def is_streamed(self, tensor: str) -> bool:
        """Whether no other program reads the same elements, as all do those of a weight."""
        is_one_row = all(len(self.kinds(each)) < len(_KINDS) for each in self._strides)
        return self.kinds(tensor) == ([COLUMN] if is_one_row else [ROW, COLUMN])

    def address(self, tensor: str) -> str:
        across, along = self._terms(tensor, ROW), self._terms(tensor, COLUMN)
        if tensor in self._aligned:  # This changes no value, but shows Triton the alignment.
            start = " + ".join([*across, "head"])
            across, along = [f"({start}) // {self._vector} * {self._vector}"], ["place"]
        terms = [*across, *along]
        return f"{tensor}_ptr + ({' + '.join(terms)})" if terms else f"{tensor}_ptr"

    def mask(self, kinds: Iterable[str], *others: str) -> str:
        bounds = [*others, *(f"{self._name(it)}_inside" for it in kinds if not self._even[it])]
        return f", mask={' & '.join(bounds)}" if bounds else ""

    def _name(self, kind: str) -> str:
        return self.column if kind == COLUMN else kind

    def _terms(self, tensor: str, kind: str) -> list[str]:
        strides = self._strides[tensor][_KINDS.index(kind)]
        return [
            (f"{kind}{axis}" if len(strides) > 1 else self._name(kind))
            + f" * {tensor}_{kind}_stride{axis}" * (stride != 1)
            for axis, stride in enumerate(strides)
            if stride != 0
        ]

    def _indices(self, kind: str, places: str) -> Iterator[str]:
        """Number the tile's rows or columns, and find their place on each of their axes."""
        yield f"{kind} = {places}"
        if not self._even[kind]:
            yield f"{kind}_inside = {kind} < {kind}s"
        rest = kind
        for axis in reversed(range(1, self._ranks[kind])):
            yield f"{kind}{axis} = {rest} % {kind}{axis}_count"
            rest += f" // {kind}{axis}_count"
        if rest != kind:
            yield f"{kind}0 = {rest}"


class EdgeIndexing(Indexing):
    """A small tile with the elements before and behind the body of a peeled row."""

    def __init__(self, scheme: RowScheme, tensors: Sequence[str]) -> None:
        super().__init__(scheme, tensors)
        self.tile[-1], self.column, self._aligned = 2 * self._vector, "edge", []

    def columns(self, chunk: str = "") -> Iterator[str]:
        yield f"edge = {self.along(self.tile[-1])}"
        yield "edge += tl.where(edge < head, 0, body)"
        yield "edge_inside = (edge < columns)" + " & (part == 0)" * bool(self._scheme.parts)
