"""How a row kernel finds its tile's rows and columns in each tensor."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Known = tuple[int | None, ...]
"""A tensor's strides as 0, 1 or None, which is an argument."""

ROW, COLUMN = _KINDS = "row", "column"


@dataclass(frozen=True, slots=True, kw_only=True)
class RowScheme:
    """How a kernel indexes a tile of `rows` x `columns`.

    Each tensor has `strides` for the axes that pick a row, and for those along it. An extent that
    is `even` needs no mask. `parts` is the extent of a tile of partial results, or 0 if a row is
    not split. `divisors` has a factor of each integer argument that Triton would not find.
    """

    rows: int
    columns: int
    looped: bool
    parts: int
    stages: int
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
        return self._indices(ROW, places)

    def columns(self, chunk: str = "") -> Iterator[str]:
        count = self._scheme.columns
        places = self.along(count) + ".to(tl.int64)" * self._scheme.int64_indices
        if chunk:
            chunk = f"tl.cast({chunk}, tl.int64)" if self._scheme.int64_indices else f"({chunk})"
            places = f"{chunk} * {count} + {places}"
        return self._indices(COLUMN, places)

    def kinds(self, tensor: str) -> list[str]:
        """Return whether a tensor's addresses depend on the row, and on the column."""
        both = zip(_KINDS, self._strides[tensor], strict=True)
        return [kind for kind, strides in both if any(stride != 0 for stride in strides)]

    def is_streamed(self, tensor: str) -> bool:
        """Whether no other program reads the same elements, as all do those of a weight."""
        is_one_row = all(len(self.kinds(each)) < len(_KINDS) for each in self._strides)
        return self.kinds(tensor) == ([COLUMN] if is_one_row else [ROW, COLUMN])

    def address(self, tensor: str) -> str:
        terms = []
        for kind, strides in zip(_KINDS, self._strides[tensor], strict=True):
            for axis, stride in enumerate(strides):
                index = f"{kind}{axis}" if len(strides) > 1 else kind
                if stride != 0:
                    terms.append(index + f" * {tensor}_{kind}_stride{axis}" * (stride != 1))
        return f"{tensor}_ptr + ({' + '.join(terms)})" if terms else f"{tensor}_ptr"

    def mask(self, kinds: Iterable[str], *others: str) -> str:
        bounds = [*others, *(f"{kind}_inside" for kind in kinds if not self._even[kind])]
        return f", mask={' & '.join(bounds)}" if bounds else ""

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
