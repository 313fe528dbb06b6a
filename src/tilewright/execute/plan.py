"""What can be known about a kernel before it runs, so that it pays only for checks it needs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from tilewright.execute.abi import Use
from tilewright.finding import in_triton
from tilewright.ir import Block, Op, Value, flows
from tilewright.ir.flows import MOVES
from tilewright.ir.simplify import Access, Action, Operands, Ordering

REUSED = 4
WRAPPING = frozenset(["arith.addi", "arith.subi", "arith.muli", "arith.trunci"])
_READS_SIGNED = frozenset(
    f"arith.{n}" for n in ["extsi", "divsi", "ceildivsi", "floordivsi", "minsi", "maxsi"]
)
_READS_UNSIGNED = frozenset(f"arith.{name}" for name in ["extui", "divui", "minui", "maxui"])
_LOGIC = frozenset(["arith.andi", "arith.ori", "arith.xori"])
_FOLLOWS_WRAPS = (
    WRAPPING | MOVES | _READS_SIGNED | _READS_UNSIGNED
    | {"arith.cmpi", "arith.select", "math.absi", "tt.addptr", "tt.int_to_ptr", "tt.ptr_to_int"}
    | {"tt.reduce", "tt.scan", "tt.gather"}
)  # fmt: skip
_COPIES = MOVES | {
    f"arith.{n}"
    for n in ["bitcast", "extf", "truncf", "extsi", "extui", "trunci", "sitofp", "uitofp"]
}
_COPIES |= {"tt.bitcast", "tt.fp_to_fp", "arith.fptosi", "arith.fptoui"}
_LANEWISE = (
    "arith.",
    "math.",
    "tt.bitcast",
    "tt.fp_to_fp",
    "tt.clampf",
    "tt.precise_",
    "tt.extern_",
    "tt.addptr",
)
_FIRST_UNSIGNED_PREDICATE = 6
_USES = {
    Action.LOAD: Use.READS,
    Action.STORE: Use.WRITES,
    Action.ATOMIC_LOAD: Use.READS,
    Action.POLL: Use.READS,
}


def follows_wraps(op: Op) -> bool:
    """Whether a wrapped operand makes the result a wrapped one. Bit operations and the like are
    how hashes use wrapping on purpose."""
    kind = op.results[0].type
    return op.name in _FOLLOWS_WRAPS or kind.is_pointer or (op.name in _LOGIC and kind.bits == 1)


def use_of(transfer: Access) -> Use:
    return _USES.get(transfer.action, Use.UPDATES)


class Plan:
    """Facts about the values of a simplified kernel."""

    def __init__(self, kernel: Block) -> None:
        self.definitions: dict[Value, Op] = {}
        self.users: defaultdict[Value, list[Op]] = defaultdict(list)
        # How often a value's lanes are read; a broadcast or an inner loop counts as `REUSED`.
        self.reads: Counter[Value] = Counter()
        self.accesses: list[Op] = []
        self._sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self.destinations: defaultdict[Value, list[Value]] = defaultdict(list)
        self._bounds: dict[Value, tuple[Value, ...]] = {}
        self._depths: dict[Value, int] = {}
        self._homes: dict[Op, Block] = {}
        self._visit(kernel, 0)
        # The values that may reach an address or a mask, and whether each is read as signed.
        self.indexing: dict[Value, bool] = {}
        self._find_indexing()

    def _visit(self, block: Block, depth: int) -> None:
        self._depths.update(dict.fromkeys(block.arguments, depth))
        self._homes.update(dict.fromkeys(block.ops, block))
        for op in block.ops:
            for operand in op.operands:
                self.users[operand].append(op)
                reused = op.name == "tt.broadcast" or depth > self._depths.get(operand, depth)
                self.reads[operand] += REUSED if reused else 1
            for region in op.regions:
                for inner in region:
                    self._visit(inner, depth + (op.name in ("scf.for", "scf.while")))
            for source, destination in flows.carried(op):
                self._sources[destination].append(source)
                self.destinations[source].append(destination)
            if op.name == "scf.for":
                self._bounds[op.regions[0][0].arguments[0]] = (op.operands[0], op.operands[2])
            elif op.name == "tw.access":
                self.accesses.append(op)
            self.definitions.update(dict.fromkeys(op.results, op))
            self._depths.update(dict.fromkeys(op.results, depth))

    def _find_indexing(self) -> None:
        ends = (value for op in self.accesses for value in Operands.of(op)[:2] if value)
        pending = [(value, True) for value in ends]
        while pending:
            value, signed = pending.pop()
            if value.type.is_float or (value in self.indexing and self.indexing[value] >= signed):
                continue
            self.indexing[value] = signed
            inputs = [*self._sources[value], *self._bounds.get(value, ())]
            if (op := self.definitions.get(value)) and op.name != "tw.access" and follows_wraps(op):
                inputs += op.operands
                if op.name == "arith.cmpi":
                    signed = op.attributes["predicate"] < _FIRST_UNSIGNED_PREDICATE
                elif op.name in _READS_SIGNED or op.name in _READS_UNSIGNED:
                    signed = op.name in _READS_SIGNED
            pending += [(source, signed) for source in inputs]

    def _closure(self, start: Value, step: Callable[[Value], Iterable[Value]]) -> set[Value]:
        found, pending = {start}, [start]
        while pending:
            fresh = set(step(pending.pop())) - found
            found |= fresh
            pending += fresh
        return found

    def roots(self, pointer: Value) -> set[Value]:
        """The parameters that a pointer may come from, and the integers it may be made of."""

        def inputs(value: Value) -> list[Value]:
            op = self.definitions.get(value)
            operands = [*self._sources[value], *(op.operands if op and not op.regions else ())]
            return [operand for operand in operands if operand.type.is_pointer]

        return {value for value in self._closure(pointer, inputs) if not inputs(value)}

    @property
    def synchronizes(self) -> bool:
        """Whether a program can learn of another's progress, from an atomic or a volatile load."""
        return any(self._observes(op) for op in self.accesses)

    def _observes(self, op: Op) -> bool:
        transfer: Access = op.attributes["access"]
        if transfer.action == Action.LOAD:
            return Ordering.VOLATILE in transfer.flags
        if transfer.action == Action.ATOMIC_UPDATE:
            return bool(self.users[op.result])
        return transfer.action != Action.STORE

    def is_product_beside(self, value: Value, user: Op) -> bool:
        op = self.definitions.get(value)
        return op is not None and op.name == "arith.mulf" and self._homes[op] is self._homes[user]

    def is_copy(self, value: Value) -> bool:
        """Whether a value is loaded data, or a constant, that was at most moved and converted."""

        def inputs(value: Value) -> Iterable[Value]:
            op = self.definitions.get(value)
            if op and op.name == "arith.select":
                return op.operands[1:]
            return op.operands if op and op.name in _COPIES else self._sources[value]

        ends = (
            self.definitions.get(end) for end in self._closure(value, inputs) if not inputs(end)
        )
        return all(op is None or op.name in ("tw.access", "arith.constant") for op in ends)

    def loads_behind(self, values: Sequence[Value], *, lanewise: bool = False) -> list[Op]:
        """The accesses whose results these values are computed from."""

        def inputs(value: Value) -> Iterable[Value]:
            op = self.definitions.get(value)
            if lanewise:
                return op.operands if op and op.name.startswith(_LANEWISE) else ()
            return self._sources[value] or (op.operands if op else ())

        behind = set().union(*(self._closure(value, inputs) for value in values))
        return [op for op in self.accesses if op.results and op.result in behind]

    def consumers(self, loaded: Value) -> list[Op] | None:
        """The stores that a value goes into, or None if it may also be needed in another way.
        Only a scalar is followed through changes of shape, which may move lanes between threads."""

        def passes(op: Op) -> bool:
            return op.name.startswith(_LANEWISE) or (op.name in MOVES and not loaded.type.shape)

        reached = self._closure(
            loaded,
            lambda value: (
                result for op in self.users[value] if passes(op) for result in op.results
            ),
        )
        ends = dict.fromkeys(op for value in reached for op in self.users[value] if not passes(op))
        if all(
            op.name == "tw.access" and not any(self.users[x] for x in op.results) for op in ends
        ):
            return sorted(ends, key=lambda op: op.id)
        return None

    def padding_may_escape(self, load: Op) -> bool:
        """Whether the lanes that a load leaves undefined could matter. They cannot if they only
        go, lane by lane, to operations that the same mask switches off."""
        operands = Operands.of(load)
        if operands.mask is None or operands.other is not None:
            return False
        # Triton 3.8 expands block pointers in its own library, and their padding counts as zero.
        if load.frames and in_triton(load.frames[0]):
            return False
        needed, escapes = set(self._conjuncts(operands.mask)), False

        def onward(value: Value) -> Iterator[Value]:
            nonlocal escapes
            for op in self.users[value]:
                if op.name == "tw.access":
                    guard, role = Operands.of(op).mask, value in Operands.of(op)[1:3]
                    escapes |= role or guard is None or not needed <= set(self._conjuncts(guard))
                elif op.name == "arith.select" and value not in op.operands[::2]:
                    if not needed <= set(self._conjuncts(op.operands[0])):
                        yield op.result
                elif op.name.startswith(_LANEWISE):
                    yield from op.results
                else:
                    escapes = True

        self._closure(load.result, onward)
        return escapes

    def _conjuncts(self, mask: Value) -> Iterator[Value]:
        op = self.definitions.get(mask)
        if op and op.name == "arith.andi":
            for operand in op.operands:
                yield from self._conjuncts(operand)
        else:
            yield mask

    def advances_uniformly(self, argument: Value, next_value: Value) -> bool:
        """Whether a loop adds the same amount to every lane of a tensor that it carries."""
        op = self.definitions.get(next_value)
        if op is None or op.name not in ("arith.addi", "arith.subi"):
            return False
        step = self.definitions.get(op.operands[1])
        return op.operands[0] is argument and step is not None and flows.is_uniform(step)
