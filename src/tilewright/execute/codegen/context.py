"""The state that the rules for operations share while one kernel is generated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilewright.errors import Unsupported
from tilewright.execute import abi
from tilewright.execute.alignment import Alignment
from tilewright.execute.codegen import tiles
from tilewright.execute.codegen.builder import FALSE, NULL, Builder, Reg, constant
from tilewright.execute.codegen.items import Item, Marks, keep_marks
from tilewright.execute.compiled import Site, Variant, Work
from tilewright.execute.plan import Plan
from tilewright.ir import Op, Value
from tilewright.ir.simplify import BasicBlock

PROGRAM = Reg("%program", "ptr")
Lowering = Callable[["Context", Op, list[Item]], Sequence[Item]]

# A tile is computed into a buffer when reading it costs this much: more than once, or at all.
_COST_TO_SHARE, _COST_TO_CUT = 6, 160


class Context:
    def __init__(
        self, plan: Plan, alignment: Alignment, variant: Variant, lowerings: Mapping[str, Lowering]
    ) -> None:
        self.b = Builder()
        self.plan, self.alignment = plan, alignment
        self.variant = variant
        self.items: dict[Value, Item] = {}
        self.sites: list[Site] = []
        self.work: list[Work] = []
        self.stretches: list[BasicBlock] = []
        self.block = self.block_count = self.loop_depth = 0
        self._lowerings = lowerings
        self._doubt = FALSE

    def lower(self, ops: Sequence[Op]) -> None:
        for op in ops:
            try:
                if op.name not in self._lowerings:
                    raise Unsupported(f"the operation {op.name}")
                results = self._lowerings[op.name](self, op, [self.items[x] for x in op.operands])
            except Unsupported as error:
                error.frames = error.frames or op.frames
                raise
            for value, item in zip(op.results, results, strict=True):
                self.items[value] = self._settle(value, item)
        self.check_doubts()

    def _settle(self, value: Value, item: Item) -> Item:
        """Decide what stays lazy. Of addresses and masks, few lanes are ever computed."""
        data, marks = item.data, item.marks
        shared = self.plan.reads[value] > 1 and value not in self.plan.indexing
        if data.cost >= (_COST_TO_SHARE if shared else _COST_TO_CUT):
            data = tiles.kept(self.b, data)
        elif not value.type.shape and data.uniform is None:
            data = tiles.uniform(data.at(self.b, ()))
        if marks and marks.tile.cost >= _COST_TO_CUT:
            marks = keep_marks(self.b, marks)
        return (
            item
            if data is item.data and marks is item.marks
            else replace(item, data=data, marks=marks)
        )

    def site(self, op: Op, **fields: Any) -> int:
        self.sites.append(Site(frames=op.frames, depth=self.loop_depth, **fields))
        return len(self.sites) - 1

    def mark(self, cause: abi.Cause, site: int) -> Reg:
        return constant(abi.mark(cause, site), "i32")

    def count_flops(self, op: Op, flops: int) -> None:
        self.work.append(Work(self.block, op.frames, flops))

    def doubt(self, flag: Reg) -> None:
        """Have the launch run again, traced, if `flag` is true."""
        self._doubt = self.b.op("or", self._doubt, flag)

    def check_doubts(self) -> None:
        """Act on the doubts so far. This must precede every effect and every branch."""
        doubt, self._doubt = self._doubt, FALSE
        if doubt != FALSE:
            self.b.leave_if(doubt, "tw_trace")

    def marks_in_memory(self, marks: Marks | None, purpose: str) -> Reg:
        """The address of marks for the runtime to read, which is null if there are none."""
        if marks is None:
            return NULL
        address = self.b.temporary(purpose, "i32", marks.tile.lanes)
        with self.b.when(marks.possible):
            tiles.write(self.b, marks.tile, address)
        return self.b.select(marks.possible, address, NULL)

    def branch_on(self, op: Op, item: Item) -> Reg:
        """Return a scalar that steers control flow, after reporting any mark on it."""
        self.check_doubts()
        if item.marks:
            with self.b.when(item.marks.possible):
                self.b.call("tw_branch", PROGRAM, self.site(op), item.marks.tile.at(self.b, ()))
        return item.scalar
