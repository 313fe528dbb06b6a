"""The state that the lowerings share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tilewright.errors import Unsupported
from tilewright.execute import abi
from tilewright.execute.axis_info import AxisInfoBound
from tilewright.execute.codegen import fences, tiles
from tilewright.execute.codegen.builder import FALSE, NULL, IRBuilder, Reg
from tilewright.execute.codegen.lowered import Lowered, Taint, keep_taint
from tilewright.execute.codegen.tiles import Tile
from tilewright.execute.compiled import Site, Variant, Work
from tilewright.execute.facts import KernelFacts
from tilewright.ir import Op, Value
from tilewright.ir.simplify import BasicBlock

PROGRAM = Reg("%program", "ptr")
Lowerings = dict[str, Callable[["Context", Op, list[Lowered]], Sequence[Lowered]]]

# A tile is computed into a buffer when reading it costs this much: more than once, or at all.
_COST_TO_SHARE, _COST_TO_CUT = 6, 160


class Context:
    """The builder, the facts and the lowered values of the kernel being generated."""

    def __init__(
        self, facts: KernelFacts, axis_info: AxisInfoBound, variant: Variant, lowerings: Lowerings
    ) -> None:
        self.b = IRBuilder()
        self.facts, self.axis_info, self.variant = facts, axis_info, variant
        self.fenced = fences.orderings(facts)
        self.lowered: dict[Value, Lowered] = {}
        self.sites: list[Site] = []
        self.work: list[Work] = []
        self.basic_blocks: list[BasicBlock] = []
        self.counter = self.counter_count = self.loop_depth = 0
        # For Gluon: whether the kernel uses the chip, each buffer's number, the labels at which
        # partitions begin, the current one, and whether others run beside it.
        self.is_on_chip = False
        self.buffers: dict[Op, int] = {}
        self.entries: list[str] = []
        self.partition, self.is_specialized = 0, False
        self._lowerings = lowerings
        self._deoptimizes = FALSE

    def lower(self, ops: Sequence[Op]) -> None:
        for op in ops:
            try:
                if op.name not in self._lowerings:
                    raise Unsupported(f"the operation {op.name}")
                results = self._lowerings[op.name](self, op, [self.lowered[x] for x in op.operands])
            except Unsupported as error:
                error.frames = error.frames or op.frames
                raise
            for value, lowered in zip(op.results, results, strict=True):
                self.lowered[value] = self._settle(value, lowered)
        self.emit_guard()

    def _settle(self, value: Value, lowered: Lowered) -> Lowered:
        """Decide what stays lazy. Few elements of an address or a mask are ever computed."""
        data, taint = lowered.data, lowered.taint
        indexing = value in self.facts.indexing
        shared = data.cost >= _COST_TO_SHARE and not indexing and self.facts.is_reused(value)
        if shared or data.cost >= _COST_TO_CUT:
            data = tiles.kept(self.b, data)
        elif not value.type.shape and data.uniform is None:
            data = tiles.uniform(data.at(self.b, ()))
        if taint and taint.tile.cost >= _COST_TO_CUT:
            taint = keep_taint(self.b, taint, taint.tile.bits)
        unchanged = data is lowered.data and taint is lowered.taint
        return lowered if unchanged else replace(lowered, data=data, taint=taint)

    def field(self, name: str) -> Reg:
        """The address of a field of the struct Program."""
        return self.b.field(PROGRAM, getattr(abi.structs.Program, name).offset)

    def site(self, op: Op, **fields: Any) -> int:
        fields.setdefault("frames", op.frames)
        fields |= {"depth": self.loop_depth, "partition": self.partition}
        self.sites.append(Site(**fields))
        return len(self.sites) - 1

    def count_flops(self, op: Op, flops: int) -> None:
        self.work.append(Work(self.counter, op.frames, flops))

    def deoptimize_if(self, flag: Reg) -> None:
        """Have the launch run again with taint if `flag` is true, from the next guard."""
        if not self.variant.bare:
            self._deoptimizes = self.b.op("or", self._deoptimizes, flag)

    def emit_guard(self) -> None:
        """Emit the pending deoptimization guard. It must precede every effect and every branch."""
        condition, self._deoptimizes = self._deoptimizes, FALSE
        if condition != FALSE:
            self.b.leave_if(condition, "tw_deoptimize")

    def taint_in_memory(self, taint: Taint | None, purpose: str) -> Reg:
        """The address of taint labels for the runtime to read, which is null if there are none."""
        if taint is None:
            return NULL
        address = self.b.temporary(purpose, "i32", taint.tile.numel)
        with self.b.when(taint.possible):
            tiles.write(self.b, taint.tile, address)
        return self.b.select(taint.possible, address, NULL)

    def require(self, site: int, holds: Tile, taint: Taint | None, *, asserts: bool) -> None:
        """Report the false elements of a condition."""
        address = tiles.in_memory(self.b, holds, "condition")
        labels = self.taint_in_memory(taint, "condition taint")
        self.b.call("tw_require", PROGRAM, site, address, labels, int(asserts))

    def branch_on(self, op: Op, lowered: Lowered) -> Reg:
        """Return a scalar that steers control flow, after reporting any taint on it."""
        self.emit_guard()
        if lowered.taint:
            with self.b.when(lowered.taint.possible):
                self.b.call("tw_branch", PROGRAM, self.site(op), lowered.taint.tile.at(self.b, ()))
        return lowered.scalar
