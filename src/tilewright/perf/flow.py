"""How often each block of machine code runs, from how often the kernel's operations did.

The two do not correspond one to one: the compiler unrolls loops, adds loops for the remainder,
hoists and pipelines. So each loop of the machine code is given the trips in which it does the work
of the operations that it holds, going by how many copies of them it has.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright import ir
from tilewright.execute.counting import Integers
from tilewright.perf.operations import Operations
from tilewright.perf.requests import ThreadAccess
from tilewright.targets.listings import BY_THREADS, Instruction, MachineBlock, Unit

_ONE_EACH = {"arith.addf", "arith.subf", "arith.mulf", "math.fma", "arith.xori", "math.exp2"}
"""Operations that take an instruction for each element."""
_NEVER_UNROLLED = (Unit.BULK_LOAD, Unit.BARRIER, Unit.SHUFFLE)
_ARITHMETIC = (Unit.FLOAT, Unit.INTEGER, Unit.SPECIAL, Unit.DOUBLE)


@dataclass(eq=False, slots=True)
class Straight:
    """A basic block, which `runs` so many times in the average program."""

    instructions: Sequence[Instruction]
    is_conditional: bool
    runs: float = 0.0


@dataclass(eq=False, slots=True)
class Loop:
    """A loop, or the whole kernel. Its `body` is in an order in which it could run.

    It holds `copies` of the body of the `source` loop. If it has one, then `runs` is the mean of
    its `trips` in each sampled program.
    """

    body: list["Straight | Loop"] = field(default_factory=list)
    runs: float = 1.0
    source: int | None = None
    copies: float = 1.0
    trips: Any = None

    @property
    def blocks(self) -> list[Straight]:
        return [each for each in self.body if isinstance(each, Straight)]

    @property
    def loops(self) -> list["Loop"]:
        return [each for each in self.body if isinstance(each, Loop)]

    def nested(self) -> Iterator["Loop"]:
        for each in self.loops:
            yield from (each, *each.nested())

    def walk(self) -> Iterator[Straight]:
        for each in self.body:
            yield from each.walk() if isinstance(each, Loop) else (each,)


def nest(blocks: Sequence[MachineBlock]) -> Loop:
    """Arrange the blocks that can be reached in their natural loops."""
    order = _reverse_postorder(blocks)
    places = {number: at for at, number in enumerate(order)}
    successors = [[places[each] for each in blocks[number].successors] for number in order]
    predecessors: list[list[int]] = [[] for _ in order]
    for at, following in enumerate(successors):
        for each in following:
            predecessors[each].append(at)

    def members(header: int) -> set[int]:
        found, pending = {header}, [each for each in predecessors[header] if each >= header]
        while pending:
            if (at := pending.pop()) not in found and at > header:
                found.add(at)
                pending += predecessors[at]
        return found

    def arranged(inside: set[int], header: int | None) -> Loop:
        loop, taken, furthest = Loop(), set[int](), 0
        for at in sorted(inside):
            if at in taken:
                pass
            elif at != header and max(predecessors[at], default=-1) >= at:
                taken |= (inner := members(at) & inside)
                loop.body.append(arranged(inner, at))
            else:
                loop.body.append(Straight(blocks[order[at]].instructions, furthest > at))
            # An arm of a branch that ends the program skips all that follows.
            following = inside.intersection(successors[at]) if successors[at] else [len(order)]
            furthest = max([furthest, *following])
        return loop

    return arranged(set(range(len(order))), None)


def _reverse_postorder(blocks: Sequence[MachineBlock]) -> list[int]:
    """A branch's target is visited first, which leaves the fall-through next to the branch."""
    order, seen, stack = [], {0}, [(0, list(blocks[0].successors))]
    while stack:
        number, pending = stack[-1]
        if not pending:
            order.append(number)
            stack.pop()
        elif (following := pending.pop()) not in seen:
            seen.add(following)
            stack.append((following, list(blocks[following].successors)))
    return order[::-1]


@dataclass(frozen=True, slots=True)
class Frequencies:
    """Sets the `runs` of a nest. Here `runs` has each operation's in some programs of `threads`."""

    operations: Operations
    accesses: Mapping[int, ThreadAccess]
    runs: Mapping[int, Integers]
    threads: int
    _means: dict[int, float | None] = field(default_factory=dict)

    def assign(self, kernel: Loop) -> None:
        self._match(kernel)
        self._spread(kernel)

    def _match(self, outer: Loop) -> set[int]:
        """Find the source of each loop inside one. Return the sources."""
        claimed = set[int]()
        for loop in outer.loops:
            inner = self._match(loop)
            own = [each for block in loop.blocks for each in block.instructions]
            own = [each for each in own if inner.isdisjoint(self._loops(each.op_id))]
            copies = self._access_copies(own)
            votes = Counter(self._loops(each) for each in copies or (it.op_id for it in own))
            votes.pop((), None)
            # Of the loops that were flattened into this one, the innermost sets its trips.
            nests = [each for each, count in votes.items() if copies or 20 * count >= votes.total()]
            if nests and not _only_waits(own):
                source = max(nests, key=lambda each: (len(each), votes[each]))
                # The compiler drops an access that repeats another, and adds to arithmetic.
                choose = max if copies else statistics.median_low
                copies = copies or self._arithmetic_copies(own)
                found = [each for op_id, each in copies.items() if self._loops(op_id) == source]
                loop.source, loop.copies = source[-1], max(choose(found or [1]), 1)
                claimed.add(source[-1])
            claimed |= inner
        _compare_products(outer.loops)
        return claimed

    def _spread(self, outer: Loop) -> None:
        """Share out the iterations of each source loop: first to the loop that is unrolled most."""
        left: dict[int, Any] = {}
        for loop in sorted(outer.loops, key=lambda each: -each.copies):
            if loop.source is None:
                loop.runs = self._typical(list(loop.walk()), outer)
            else:
                due = left.get(loop.source, iterations(self.operations, self.runs, loop.source))
                runs = due / loop.copies
                if loop.copies > 1 and self._has_remainder(outer, loop):
                    starts = np.maximum(self.runs.get(loop.source, 1), 1)
                    runs = runs // starts * starts
                loop.runs, left[loop.source] = float(np.mean(runs)), due - runs * loop.copies
                loop.trips = runs
            self._spread(loop)
        done: defaultdict[int, Any] = defaultdict(int)
        for block in outer.blocks:
            block.runs = self._typical([block], outer) if block.is_conditional else outer.runs
            for op_id, copies in self._remainders(block, outer).items():
                source = self._loops(op_id)[-1]
                starts = np.maximum(self.runs.get(source, 1), 1)
                runs = np.minimum((left[source] - done[op_id]) // starts // copies, 1) * starts
                block.runs = min(float(np.mean(runs)), outer.runs)
                done[op_id] = done[op_id] + runs * copies

    def _has_remainder(self, outer: Loop, loop: Loop) -> bool:
        others = (each.source for each in outer.loops if each is not loop)
        peeled = (op_id for block in outer.blocks for op_id in self._remainders(block, outer))
        return loop.source in (*others, *(self._loops(op_id)[-1] for op_id in peeled))

    def _remainders(self, block: Straight, outer: Loop) -> dict[int, float]:
        """The copies that a block has of operations from the unrolled loops beside it."""
        unrolled = {(each.source,) for each in outer.loops if each.copies > 1}
        if not (unrolled and block.is_conditional):
            return {}
        copies = self._access_copies(block.instructions)
        copies = copies or self._arithmetic_copies(block.instructions)
        return {at: each for at, each in copies.items() if self._loops(at)[-1:] in unrolled}

    def _typical(self, blocks: Sequence[Straight], outer: Loop) -> float:
        """How often the operations of some blocks ran, but no more than once in each iteration."""
        counts = (self._mean(each.op_id) for block in blocks for each in block.instructions)
        known = [each for each in counts if each is not None]
        return min(statistics.median_low(known) / outer.copies if known else outer.runs, outer.runs)

    def _mean(self, op_id: int) -> float | None:
        """A reduction's own operations are not counted, and run as often as it does. A loop's own
        instructions may be on either side of its header."""
        if op_id not in self._means:
            op, parent = self.operations.by_id.get(op_id), self.operations.parent(op_id)
            if op is None or op.has(ir.Trait.LOOP):
                self._means[op_id] = None
            elif op_id in self.runs:
                self._means[op_id] = float(self.runs[op_id].mean())
            else:
                self._means[op_id] = self._mean(parent) if parent else None
        return self._means[op_id]

    def _loops(self, op_id: int) -> tuple[int, ...]:
        return self.operations.loops.get(op_id, ())

    def _access_copies(self, instructions: Sequence[Instruction]) -> dict[int, float]:
        found = Counter(each.op_id for each in instructions if each.unit in BY_THREADS)
        known = found.keys() & self.accesses.keys()
        return {op_id: found[op_id] / self.accesses[op_id].instructions for op_id in known}

    def _arithmetic_copies(self, instructions: Sequence[Instruction]) -> dict[int, float]:
        """With no access to go by, count the instructions of simple operations on the largest
        tiles. A loop in which warps wait for each other is not unrolled."""
        if any(each.flops or each.unit in _NEVER_UNROLLED for each in instructions):
            return {}
        found = Counter(each.op_id for each in instructions if each.unit in _ARITHMETIC)
        ops = [op for op in map(self.operations.by_id.get, found) if op and op.results]
        largest = max((op.result.type.numel for op in ops), default=0)
        simple = (op.id for op in ops if op.name in _ONE_EACH and op.result.type.numel == largest)
        copies = {op_id: found[op_id] // max(largest // self.threads, 1) for op_id in simple}
        return {op_id: 1 << each.bit_length() - 1 for op_id, each in copies.items() if each}


def iterations(operations: Operations, runs: Mapping[int, Integers], source: int) -> Any:
    """Return how often the body of one of the kernel's loops ran in each sampled program."""
    body = operations.by_id[source].regions[-1][0]
    return next((runs[op.id] for op in body.ops if op.id in runs), 0)


def _compare_products(loops: Sequence[Loop]) -> None:
    """A loop with several times the matrix instructions of its remainder is unrolled as often."""
    flops = {each: sum(it.flops for b in each.blocks for it in b.instructions) for each in loops}
    for loop in filter(flops.get, loops):
        fewest = min(flops[it] for it in loops if it.source == loop.source and flops[it])
        loop.copies = max(loop.copies, flops[loop] // fewest)


def _only_waits(instructions: Sequence[Instruction]) -> bool:
    """Whether a loop is a spin on an mbarrier."""
    units = {each.unit for each in instructions}
    return Unit.AWAIT in units and units <= {Unit.AWAIT, Unit.CONTROL, Unit.SCALAR, Unit.INTEGER}
