"""Storage for the values that loops carry and branches merge."""

from collections.abc import Sequence
from functools import partial

from tilewright.execute.codegen import floats, spans, tiles
from tilewright.execute.codegen.builder import FALSE, Builder, Reg, constant, size_of
from tilewright.execute.codegen.context import Context
from tilewright.execute.codegen.items import Item, Marks, Span
from tilewright.execute.codegen.tiles import Tile
from tilewright.ir import Value


class _Cell:
    """Holds one tile. A tensor has two buffers, since its next value may be read from the last."""

    def __init__(self, b: Builder, kind: str, bits: int) -> None:
        self._b, self._kind, self._bits = b, kind, bits
        self._current, self._spare = (
            b.variable("ptr", initial=b.buffer(kind, 1 << bits)) if bits else b.variable(kind)
            for _ in range(2)
        )

    def stage(self, tile: Tile) -> None:
        if self._bits:
            tiles.write(self._b, tile, self._spare.get())
        else:
            self._spare.set(tile.at(self._b, ()))

    def differs(self) -> Reg:
        b, old, new = self._b, self._current.get(), self._spare.get()
        if self._bits:
            return b.compare(
                "ne",
                b.call("tw_differs", old, new, size_of(self._kind) << self._bits, returns="i64"),
                0,
            )
        return b.compare(
            "ne", *(b.cast("bitcast", value, f"i{value.bits}") for value in (old, new))
        )

    def swap(self) -> None:
        old, new = self._current.get(), self._spare.get()
        self._current.set(new)
        self._spare.set(old)

    def get(self) -> Tile:
        held = self._current.get()
        return tiles.stored(held, self._kind, self._bits) if self._bits else tiles.uniform(held)


class _Slot:
    """Holds one item."""

    def __init__(self, context: Context, value: Value) -> None:
        b, kind = context.b, value.type
        self._b, self._bits = b, tiles.log2(kind.numel)
        self.data = _Cell(b, floats.held_as(kind), self._bits)
        self._region = _Cell(b, "i32", self._bits) if kind.is_pointer else None
        self._marks = _Cell(b, "i32", self._bits) if context.variant.traced else None
        self._possible, self._all_true = b.variable("i1"), b.variable("i1")
        bounded = (
            self._bits and kind.is_integer and kind.bits > 1 and value in context.plan.indexing
        )
        self._span = [b.variable(kind.element) for _ in range(2)] if bounded else []

    def stage(self, item: Item) -> None:
        b = self._b
        self.data.stage(item.data)
        if self._region and item.region:
            self._region.stage(item.region)
        self._possible.set(item.marks.possible if item.marks else FALSE)
        if self._marks and item.marks:
            with b.when(item.marks.possible):
                self._marks.stage(item.marks.tile)
        if item.data.type == "i1":
            self._all_true.set(spans.all_true(item))
        if self._span:
            for variable, end in zip(self._span, spans.span_of(b, item), strict=True):
                variable.set(end)

    def commit(self) -> None:
        for cell in filter(None, (self.data, self._region, self._marks)):
            cell.swap()

    def get(self) -> Item:
        b, data, marks = self._b, self.data.get(), None
        if self._marks:
            possible, tile = self._possible.get(), self._marks.get()
            guard = partial(b.select, possible, no=constant(0, "i32"))
            marks = Marks(possible, tiles.computed(b, "i32", guard, [tile]))
        span = Span(*(variable.get() for variable in self._span)) if self._span else None
        all_true = self._all_true.get() if data.type == "i1" else FALSE
        return Item(
            data,
            marks,
            span,
            all_true=all_true,
            region=self._region.get() if self._region else None,
        )


class Slots:
    """Holds several items, which are all assigned at once."""

    def __init__(self, context: Context, values: Sequence[Value]) -> None:
        self._b = context.b
        self._slots = [_Slot(context, value) for value in values]

    def assign(self, items: Sequence[Item], *, compare: bool = False) -> Reg:
        """With `compare`, return whether any value is now different."""
        for slot, item in zip(self._slots, items, strict=True):
            slot.stage(item)
        changed = self._b.any_of(*(slot.data.differs() for slot in self._slots if compare))
        for slot in self._slots:
            slot.commit()
        return changed

    def get(self) -> list[Item]:
        return [slot.get() for slot in self._slots]
