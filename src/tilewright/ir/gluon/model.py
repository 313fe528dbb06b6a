"""The attributes of our operations on shared and tensor memory.

Each buffer has addresses of its own, which count bytes as the GPU lays them out. The bits from
ADDRESS_BITS on say in which CTA of the cluster. In tensor memory, rows are TENSOR_PITCH apart.

A handle is one integer with three fields: an offset, the `flips` and the buffer's number. An
element's address is the offset plus the exclusive or of the flips and of the `steps` of the bits of
its index. A negative handle comes from an index that is out of bounds.
"""

from dataclasses import dataclass
from enum import IntEnum

ADDRESS_BITS, MAX_CTAS, TENSOR_PITCH = 22, 16, 4096
FLIPS_SHIFT, BUFFER_SHIFT = ADDRESS_BITS, 48


class Engine(IntEnum):
    """What makes an access. All but the last finish a partition's accesses in order."""

    THREADS = 0
    COPY = 1  # cp.async, and AMD's copies to shared memory.
    WGMMA = 2
    TMA_STORE = 3
    TCGEN05 = 4
    TDM = 5
    TRANSFER = 6  # A TMA load, or the like: only the phase of its mbarrier says that it is over.


class Order(IntEnum):
    COMMIT = 0  # Closes a group of an engine's operations.
    WAIT = 1  # Finishes all but the `count` newest groups.
    FENCE = 2  # Between the generic proxy and the asynchronous one.
    CLUSTER_BARRIER = 3
    JOIN = 4  # Waits for all other partitions to end.
    HANDSHAKE = 5  # Beside an atomic, through which partitions may signal to each other.


BarrierAction = IntEnum("BarrierAction", "INIT INVALIDATE ARRIVE WAIT", start=0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Buffer:
    """An allocation: `rows` of `row_bytes` in each CTA. Shared memory is one row.

    It has `slots` of `slot_bytes` if its first axis is for indexing. `place` is the address that
    the compiler gave it, if that is known.
    """

    op_id: int
    name: str | None
    rows: int
    row_bytes: int
    slots: int
    slot_bytes: int
    place: int | None
    ctas: int
    holds_barriers: bool

    @property
    def is_tensor_memory(self) -> bool:
        return self.rows > 1

    @property
    def extent(self) -> int:
        return self.rows * TENSOR_PITCH if self.is_tensor_memory else self.row_bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class View:
    """Where the elements of a tile lie, and who touches them.

    Each is also stored at the addresses that differ in the bits of `copies`. CTA c touches runs of
    `run_bytes`, which start at `origins[c]` and wherever `run_steps` lead from there; nothing if
    that is None. The access is issued by the CTA whose number is c without the bits of `leaders`.

    One that is `in_order` follows the earlier ones of its engine with no wait. One that
    `is_proxied` goes through the asynchronous proxy.
    """

    engine: Engine
    item_bytes: int
    steps: tuple[int, ...]
    copies: int
    run_bytes: int
    run_steps: tuple[int, ...]
    origins: tuple[int | None, ...]
    leaders: int
    in_order: bool
    is_proxied: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Signal:
    """An operation on an mbarrier. CTA c makes it in the CTAs that have a bit in `targets[c]`.

    An arrival lowers the pending count by `count`, and adds `size_bytes` to the expected bytes.
    It is made once its `engine` has finished all that was issued before it.
    """

    action: BarrierAction
    targets: tuple[int, ...]
    count: int = 0
    size_bytes: int = 0
    engine: Engine = Engine.THREADS
