"""Storage for the values that loops carry and branches merge."""

from collections.abc import Sequence
from itertools import compress

from tilewright.execute.codegen import floats, intervals, tiles
from tilewright.execute.codegen.builder import BYTES, FALSE, IRBuilder, Reg
from tilewright.execute.codegen.context import Context
from tilewright.execute.codegen.lowered import Interval, Lowered, if_possible
from tilewright.execute.codegen.tiles import Tile
from tilewright.ir import Value


class _Cell:
    """Holds one tile. A tensor has two buffers, since its next value may be read from the last."""

    def __init__(self, b: IRBuilder, kind: str, bits: int) -> None:
        self._b, self._kind, self._bits = b, kind, bits
        self._read: Reg | None = None
        self._is_staged = False
        self._current, self._spare = (
            b.variable("ptr", initial=b.buffer(kind, 1 << bits)) if bits else b.variable(kind)
            for _ in range(2)
        )

    def stage(self, tile: Tile) -> None:
        """A tile that lies in the current buffer is left there."""
        self._is_staged = tile.address is None or tile.address != self._read
        if not self._is_staged:
            return
        if self._bits:
            tiles.write(self._b, tile, self._spare.get())
        else:
            self._spare.set(tile.at(self._b, ()))

    def differs(self) -> Reg:
        if not self._is_staged:
            return FALSE
        b, old, new = self._b, self._current.get(), self._spare.get()
        if self._bits:
            size = BYTES[self._kind] << self._bits
            return b.compare("ne", b.call("tw_differs", old, new, size, returns="i64"), 0)
        return b.compare("ne", *(b.as_bits(x) for x in (old, new)))

    def swap(self) -> None:
        if not self._is_staged:
            return
        old, new = self._current.get(), self._spare.get()
        self._current.set(new)
        self._spare.set(old)

    def get(self) -> Tile:
        held = self._read = self._current.get()
        return tiles.stored(held, self._kind, self._bits) if self._bits else tiles.uniform(held)


class _Slot:
    """Holds one lowered value."""

    def __init__(self, context: Context, value: Value) -> None:
        b, kind = context.b, value.type
        self._b, self._bits = b, tiles.log2(kind.numel)
        self.data = _Cell(b, floats.held_as(kind), self._bits)
        self._buffer_id = _Cell(b, "i32", self._bits) if kind.is_pointer else None
        self._taint = _Cell(b, "i32", self._bits) if context.variant.tracks_taint else None
        self._possible, self._all_true = b.variable("i1"), b.variable("i1")
        may_fly = context.is_on_chip and value in context.facts.in_flight
        self._ticket = b.variable("i64") if may_fly else None
        bounded = self._bits and kind.is_integer and kind.bits > 1
        ends = 2 if bounded and value in context.facts.indexing else 0
        self._interval = [b.variable(kind.element) for _ in range(ends)]

    def stage(self, value: Lowered) -> None:
        b = self._b
        self.data.stage(value.data)
        if self._buffer_id and value.buffer_id:
            self._buffer_id.stage(value.buffer_id)
        self._possible.set(value.taint.possible if value.taint else FALSE)
        if self._taint and value.taint:
            with b.when(value.taint.possible):
                self._taint.stage(value.taint.tile)
        if self._ticket:
            self._ticket.set(value.ticket or 0)
        if value.data.type == "i1":
            self._all_true.set(intervals.all_true(value))
        if self._interval:
            for variable, end in zip(self._interval, intervals.interval_of(b, value), strict=True):
                variable.set(end)

    def commit(self) -> None:
        for cell in filter(None, (self.data, self._buffer_id, self._taint)):
            cell.swap()

    def get(self) -> Lowered:
        b, data, taint = self._b, self.data.get(), None
        if self._taint:
            taint = if_possible(b, self._possible.get(), self._taint.get())
        interval = Interval(*(end.get() for end in self._interval)) if self._interval else None
        all_true = self._all_true.get() if data.type == "i1" else FALSE
        buffer_id = self._buffer_id.get() if self._buffer_id else None
        ticket = self._ticket.get() if self._ticket else None
        return Lowered(data, taint, interval, all_true=all_true, buffer_id=buffer_id, ticket=ticket)


class Slots:
    """Holds several lowered values, which are all assigned at once."""

    def __init__(self, context: Context, values: Sequence[Value]) -> None:
        self._b = context.b
        self._slots = [_Slot(context, value) for value in values]

    def assign(self, values: Sequence[Lowered], *, compare: Sequence[bool] = ()) -> Reg:
        """Return whether any of the values that `compare` flags is now different."""
        for slot, value in zip(self._slots, values, strict=True):
            slot.stage(value)
        changed = self._b.any_of(*(slot.data.differs() for slot in compress(self._slots, compare)))
        for slot in self._slots:
            slot.commit()
        return changed

    def get(self) -> list[Lowered]:
        return [slot.get() for slot in self._slots]
