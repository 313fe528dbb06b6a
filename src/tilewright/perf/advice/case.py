"""A slow launch, with the means to try changes on it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from tilewright import ir
from tilewright.finding import Frame
from tilewright.launch import Launch, Tensor
from tilewright.perf import lines
from tilewright.perf.advice.tiles import Tile, tiles_of
from tilewright.perf.prediction import Pending, Prediction
from tilewright.targets.builder import Builder
from tilewright.targets.listings import Instruction, MachineBlock
from tilewright.timing import Advice

Proposal = Callable[[], Advice | None]
"""Waits for a change's prediction. It may raise Unsupported."""


class Case:
    def __init__(self, prediction: Prediction, builder: Builder) -> None:
        self.prediction, self._builder = prediction, builder
        self.launch, self.demand = prediction.launch, prediction.demand
        self.operations, self.usage = prediction.operations, prediction.workload.usage
        self.configs: set[tuple[tuple[str, int], ...]] = set()
        """The settings that have been proposed. The first rule to do so names the cause."""

    @cached_property
    def shares(self) -> Mapping[int, float]:
        return lines.shares(self.prediction)

    @cached_property
    def tiles(self) -> list[Tile]:
        return [] if self.launch.kernel.is_gluon else list(tiles_of(self.launch))

    def is_busy(self, resource: str, share: float = 0.3) -> bool:
        """Whether a resource is occupied for that share of the launch."""
        return bool(self.prediction.cycles.busy[resource] > share * self.prediction.cycles.total)

    def costliest(self, op_ids: Iterable[int]) -> int:
        return max(op_ids, key=self.shares.__getitem__)

    def advice(self, kind: str, at: int | Frame, cause: str, help: str, seconds: float) -> Advice:
        frame = self.operations.line(at) if isinstance(at, int) else at
        return Advice(kind=kind, frame=frame, cause=cause, help=help, microseconds=seconds * 1e6)

    def start(self, launch: Launch) -> Pending:
        """Start predicting another launch on the same copies."""
        kernel, target = launch.kernel, self.demand.target
        return Pending(launch, target, self._builder.listing(kernel.ttir, kernel.options, target))

    def edited(self, edits: Mapping[int, Callable[[str], str]]) -> Launch:
        """Return the launch with some lines of its IR changed, by their operations' ids."""
        kernel = self.launch.kernel
        text = enumerate(kernel.ttir.split("\n"), 1)
        ttir = "\n".join(edits[at](line) if at in edits else line for at, line in text)
        return replace(self.launch, kernel=replace(kernel, ttir=ttir))

    def with_code(self, change: Callable[[Instruction], Instruction | None]) -> Prediction:
        """Predict the launch with each instruction changed, or dropped."""
        listing = self.demand.listing
        blocks = [
            MachineBlock(list(filter(None, map(change, block.instructions))), block.successors)
            for block in listing.blocks
        ]
        return self.prediction.supposing(listing=replace(listing, blocks=blocks))

    def sources(self, op_ids: Collection[int]) -> set[ir.Value]:
        """The values that some accesses' addresses and masks are computed from, back to loads."""
        accesses = (self.operations.accesses[each] for each in op_ids)
        starts = (
            each for op in accesses for each in (op.address, getattr(op, "mask", None)) if each
        )
        return self.operations.chains.backward_slice(starts, lambda op: not op.address)

    def name_of(self, position: int) -> str:
        """The name of one of the IR's parameters, between backticks."""
        given = self.launch.arguments[position]
        parameter = self.launch.kernel.module.entry.parameters[position]
        return f"`{given.name if isinstance(given, Tensor) else parameter.name.lstrip('%')}`"

    def what(self, op_id: int) -> str:
        """Such as "this load of `x`"."""
        op, parameters = self.operations.accesses[op_id], self.launch.kernel.module.entry.parameters
        action = {ir.Effect.READ: "load", ir.Effect.WRITE: "store"}.get(op.effect, "atomic")
        sources = self.sources([op_id])
        bases = [at for at, each in enumerate(parameters) if each in sources and each.type.pointee]
        preposition = {"load": "of", "store": "to", "atomic": "on"}[action]
        return f"this {action}" + "".join(f" {preposition} {self.name_of(at)}" for at in bases[:1])


def with_attribute(line: str, attribute: str) -> str:
    """Add a discardable attribute to the line on which an operation ends."""
    head, colon, tail = line.rpartition(" : (")
    head = f"{head[:-1]}, {attribute}}}" if head.endswith("}") else f"{head} {{{attribute}}}"
    return head + colon + tail
