"""What can be known about a kernel before it runs, so that it pays only for checks it needs."""

import functools
import math
from collections.abc import Iterable, Iterator

from tilewright.finding import in_triton
from tilewright.ir import Block, DefUse, Op, Trait, Value, closure, names_with
from tilewright.ir.simplify import Action, Ordering, simplify
from tilewright.launch import Kernel

_POINTER_CASTS = {"tt.int_to_ptr", "tt.ptr_to_int"}
_COPIES = names_with(Trait.REARRANGES) | names_with(Trait.CAST) - _POINTER_CASTS
_ENDS_OF_TERMS = ("arith.cmpi", "tw.access")
_LOGIC = ("arith.andi", "arith.ori", "arith.xori")
_KEEPS_ALIGNMENT = {"arith.addi", "arith.subi", "arith.remsi", "arith.extsi"}.union(
    ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans")
)
_ANY_ALIGNMENT = 2**30
_INTO_DIVIDENDS = _KEEPS_ALIGNMENT | {"arith.muli", "arith.divsi"}
# Hashes and random number generators wrap on purpose, and then use these or bitwise logic.
_HIDES_WRAPS = {"arith.remsi", "arith.remui", "arith.shrsi", "arith.shrui", "tt.mulhiui"}
_FOLLOWS_WRAPS = {"arith.cmpi", "arith.select", "tt.reduce", "tt.scan", "tt.gather"}.union(
    _POINTER_CASTS, *map(names_with, (Trait.WRAPS, Trait.REARRANGES, Trait.SIGNED, Trait.UNSIGNED))
) - {*_HIDES_WRAPS, "arith.sitofp", "arith.uitofp"}


def follows_wraps(op: Op) -> bool:
    """Whether the result counts as wrapped if an operand has wrapped."""
    kind = op.result.type
    return op.name in _FOLLOWS_WRAPS or kind.is_pointer or (op.name in _LOGIC and kind.bits == 1)


@functools.lru_cache(maxsize=64)
def address_terms(kernel: Kernel) -> dict[int, tuple[set[int], set[int]]]:
    """For each access, by its id: the integer constants that its address is computed from, and the
    positions of the parameters. Those that only go into a comparison or a load are left out."""
    block = simplify(kernel.module)
    chains, found = DefUse(block), {}
    for access in (op for op in block.walk() if op.name == "tw.access"):
        values = chains.backward_slice([access.ptr], lambda op: op.name not in _ENDS_OF_TERMS)
        ops = filter(None, map(chains.definitions.get, values))
        constants = (op.value for op in ops if op.name == "arith.constant")
        parameters = {at for at, value in enumerate(block.arguments) if value in values}
        found[access.id] = {it for it in constants if isinstance(it, int)}, parameters
    return found


def _only_marks_use(op: Op, value: Value) -> bool:
    """Whether a value only tells the runtime which elements of a load are used."""
    is_load = op.name == "tw.access" and op.access.action == Action.LOAD
    return is_load and value not in (op.ptr, op.mask, op.other)


def _alignment_after(op: Op, operands: list[int]) -> int:
    if op.name in ("arith.constant", "tt.make_range"):
        first = op.value if op.name == "arith.constant" else op.start
        return (first & -first or _ANY_ALIGNMENT) if isinstance(first, int) else 1
    if op.name in _KEEPS_ALIGNMENT:
        return min(operands)
    return math.prod(operands) if op.name == "arith.muli" else 1


class KernelFacts(DefUse):
    """The def-use chains of a simplified kernel, and the analyses that code generation needs.

    `indexing` has the values that may reach an address or a mask, and whether each is read as
    signed.
    """

    def __init__(self, kernel: Block) -> None:
        super().__init__(kernel)
        self._kernel = kernel
        self.accesses = [op for op in kernel.walk() if op.name == "tw.access"]
        self.indexing: dict[Value, bool] = {}
        pending = [(value, True) for op in self.accesses for value in (op.ptr, op.mask) if value]
        while pending:
            value, signed = pending.pop()
            if value.type.is_float or (value in self.indexing and self.indexing[value] >= signed):
                continue
            self.indexing[value] = signed
            inputs = [*self.inputs(value, through=lambda op: op.name == "scf.for")]
            if (op := self.definitions.get(value)) and op.name != "tw.access" and follows_wraps(op):
                inputs += op.operands
                if op.name == "arith.cmpi":
                    signed = not op.predicate.is_unsigned
                elif op.has(Trait.SIGNED) or op.has(Trait.UNSIGNED):
                    signed = op.has(Trait.SIGNED)
            pending += [(source, signed) for source in inputs]

    @functools.cached_property
    def dividends(self) -> set[Value]:
        """The values that reach an address or a mask only through a remainder, and so may wrap."""

        def inputs(value: Value) -> Iterable[Value]:
            op = self.definitions.get(value)
            return op.operands if op and op.name in _INTO_DIVIDENDS else ()

        return closure(self.indexing, inputs) - self.indexing.keys()

    @functools.cached_property
    def in_flight(self) -> set[Value]:
        """The values that may be the result of an asynchronous wgmma."""
        issued = (op.result for op in self.blocks if op.name == "tw.in_flight")
        return closure(issued, self.destinations.__getitem__)

    def alignment(self, value: Value) -> int:
        """A power of two that divides the first element of an integer tensor."""
        return self._alignments.get(value, 1)

    @functools.cached_property
    def _alignments(self) -> dict[Value, int]:
        found: dict[Value, int] = {}
        for op in self._kernel.walk():
            if len(op.results) == 1 and op.result.type.is_integer:
                given = [found.get(each, 1) for each in op.operands]
                found[op.result] = min(_alignment_after(op, given), _ANY_ALIGNMENT)
        return found

    def is_reused(self, value: Value) -> bool:
        """Whether a value's elements are read twice, by a broadcast, or in an inner loop."""
        users, depth = self.users[value], self.loop_depth(value)
        return len(users) > 1 or any(
            op.name == "tt.broadcast" or self.loop_depth(op) > depth for op in users
        )

    @property
    def synchronizes(self) -> bool:
        """Whether a program can learn of another's progress, from an atomic or a volatile load."""
        return any(self._observes(op) for op in self.accesses)

    def _observes(self, op: Op) -> bool:
        if op.access.action == Action.LOAD:
            return Ordering.VOLATILE in op.access.flags
        if op.access.action == Action.ATOMIC_UPDATE:
            return bool(self.users[op.result])
        return bool(op.access.action != Action.STORE)

    def is_accumulator(self, value: Value, user: Op) -> bool:
        """Whether a loop carries a value that only one operation of its body reads, once."""
        loop = self.parents.get(user)
        carried = loop is not None and loop.name == "scf.for" and value in loop.body[0].arguments
        return carried and self.users[value] == [user] and user.operands.count(value) == 1

    def is_compared(self, value: Value) -> bool:
        """Whether the kernel compares a value, or another that it is a function of."""

        def argument(value: Value) -> Iterable[Value]:
            variables = [x for x in self.elementwise_inputs(value) if self._constant(x) is None]
            return variables if len(variables) == 1 else ()

        def copies(value: Value) -> Iterable[Value]:
            return [
                result for op in self.users[value] if op.name in _COPIES for result in op.results
            ]

        related = closure(closure([value], argument), copies)
        return any(op.name == "arith.cmpi" for each in related for op in self.users[each])

    def takes_a_field(self, truncation: Op) -> bool:
        """Whether the kernel also extracts the upper bits that a truncation drops. Then the value
        is several that were packed together."""
        (whole,), bits = truncation.operands, truncation.result.type.bits

        def extracts(op: Op) -> bool:
            if op.name not in ("arith.shrui", "arith.shrsi", "arith.andi"):
                return False
            if not isinstance(number := self._constant(op.rhs), int):
                return False
            return number % (1 << bits) == 0 if op.name == "arith.andi" else number >= bits

        return any(map(extracts, self.users[whole]))

    def _constant(self, value: Value) -> object:
        """The literal that all of a value's elements are, or None."""
        op = self.definitions.get(value)
        while op and op.name == "tt.splat":
            op = self.definitions.get(op.operands[0])
        return op.value if op and op.name == "arith.constant" else None

    def can_fuse(self, value: Value, user: Op) -> bool:
        """Whether a value is a float product in the same block as its user."""
        op = self.definitions.get(value)
        return op is not None and op.name == "arith.mulf" and self.blocks[op] is self.blocks[user]

    def is_copy(self, value: Value) -> bool:
        """Whether a value is loaded data, or a constant, that was at most moved and converted."""

        def inputs(value: Value) -> Iterable[Value]:
            op = self.definitions.get(value)
            if op and op.name == "arith.select":
                return op.true_value, op.false_value
            return self.inputs(value, through=lambda op: op.name in _COPIES)

        ends = (self.definitions.get(end) for end in closure([value], inputs) if not inputs(end))
        return all(op is None or op.name in ("tw.access", "arith.constant") for op in ends)

    def accesses_among(self, values: set[Value]) -> list[Op]:
        return [op for op in self.accesses if op.results and op.result in values]

    def elementwise_inputs(self, value: Value) -> Iterable[Value]:
        op = self.definitions.get(value)
        return op.operands if op and op.has(Trait.ELEMENTWISE) else ()

    def consumers(self, loaded: Value) -> list[Op] | None:
        """The stores that a value goes into, or None if it may also be needed in another way. Only
        a scalar is followed through changes of shape, which may move elements between threads."""

        def passes(op: Op) -> bool:
            return op.has(Trait.ELEMENTWISE) or (op.has(Trait.REARRANGES) and not loaded.type.shape)

        def outputs(value: Value) -> list[Value]:
            return [result for op in self.users[value] if passes(op) for result in op.results]

        reached = closure([loaded], outputs)
        uses = ((op, value) for value in reached for op in self.users[value] if not passes(op))
        ends = {op for op, value in uses if not _only_marks_use(op, value)}
        if any(op.name != "tw.access" or any(self.users[x] for x in op.results) for op in ends):
            return None
        return sorted(ends, key=lambda op: op.id)

    def is_overwritten(self, load: Op) -> bool:
        """Whether each element that a load reads is then stored to, from its own value."""
        if load.access.action != Action.LOAD:
            return False
        given = self._conjuncts(load.mask) if load.mask else set()
        return any(
            op.name == "tw.access"
            and op.access.action == Action.STORE
            and op.ptr is load.ptr
            and self.blocks[op] is self.blocks[load]
            and (op.mask is None or self._conjuncts(op.mask) <= given)
            and load.result in closure([op.value], self.elementwise_inputs)
            for op in self.users[load.ptr]
        )

    def padding_may_escape(self, load: Op) -> bool:
        """Whether this is a load whose masked-off elements are undefined and could matter. They
        cannot if they only go, elementwise, to operations that the same mask switches off."""
        if load.access.action != Action.LOAD or load.mask is None or load.other is not None:
            return False
        # Triton 3.8 expands block pointers in its own library, and their padding counts as zero.
        if load.frames and in_triton(load.frames[0]):
            return False
        needed, escapes = self._conjuncts(load.mask), False

        def outputs(value: Value) -> Iterator[Value]:
            nonlocal escapes
            for op in self.users[value]:
                if _only_marks_use(op, value):
                    continue
                if op.name == "tw.access":
                    guarded = op.mask and needed <= self._conjuncts(op.mask)
                    escapes |= value in (op.mask, op.other) or not guarded
                elif op.name == "arith.select" and value not in (op.condition, op.false_value):
                    if not needed <= self._conjuncts(op.condition):
                        yield op.result
                elif op.has(Trait.ELEMENTWISE):
                    yield from op.results
                else:
                    escapes = True

        closure([load.result], outputs)
        return escapes

    def _conjuncts(self, mask: Value) -> set[Value]:
        op = self.definitions.get(mask)
        if op and op.name == "arith.andi":
            return self._conjuncts(op.lhs) | self._conjuncts(op.rhs)
        return {mask}

    def advances_uniformly(self, argument: Value, next_value: Value) -> bool:
        """Whether a loop adds the same amount to every element of a tensor that it carries."""
        op = self.definitions.get(next_value)
        if op is None or op.name not in ("arith.addi", "arith.subi"):
            return False
        step = self.definitions.get(op.rhs)
        return op.lhs is argument and step is not None and step.is_uniform
