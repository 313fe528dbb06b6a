"""A kernel's operations, by the ids that its machine code and its counters refer to them by."""

from functools import cached_property

from tilewright import ir
from tilewright.finding import Frame, user_frames
from tilewright.launch import Kernel


class Operations:
    """One operation of a Gluon kernel is rewritten as several, which share its id."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.chains = ir.DefUse(kernel.module)
        self.by_id = {op.id: op for op in kernel.module.walk()}
        self.accesses = {op.id: op for op in kernel.module.walk() if op.address}
        self.by_id |= self.accesses

    def item_bytes(self, op_id: int) -> int:
        """The size of the elements that an access moves."""
        address = self.accesses[op_id].address
        assert address and address.type.pointee
        return address.type.pointee.item_bytes

    def parent(self, op_id: int) -> int | None:
        parent = self.chains.parents.get(self.by_id[op_id]) if op_id in self.by_id else None
        while parent and parent.id == op_id:
            parent = self.chains.parents.get(parent)
        return parent.id if parent else None

    def are_in_different_arms(self, one: int, other: int) -> bool:
        """Whether neither operation is in a block that all paths to the other go through."""
        first, second = self._enclosing(self.by_id[one]), self._enclosing(self.by_id[other])
        return first[0] not in second and second[0] not in first

    def _enclosing(self, op: ir.Op) -> list[ir.Block]:
        """The blocks around an operation, from its own to the entry block."""
        parent = self.chains.parents.get(op)
        outer = self._enclosing(parent) if parent else self.kernel.module.entry.body[:1]
        return [self.chains.blocks[op], *outer]

    @cached_property
    def loops(self) -> dict[int, tuple[int, ...]]:
        """The loops around each operation, outermost first."""

        def around(op: ir.Op) -> tuple[int, ...]:
            parent = self.chains.parents.get(op)
            return (*around(parent), *[parent.id] * parent.has(ir.Trait.LOOP)) if parent else ()

        return {op_id: around(op) for op_id, op in self.by_id.items()}

    def line(self, op_id: int) -> Frame:
        """The innermost line of the user's that an operation comes from."""
        frames = self.by_id[op_id].frames if op_id in self.by_id else ()
        frame = (*user_frames(frames), self.kernel.definition)[0]
        return Frame(frame.file, frame.line)
