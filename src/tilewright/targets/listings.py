"""A kernel's machine code as plain data, in terms that NVIDIA's and AMD's have in common.

An operation's id is the line on which it ends in the kernel's TTIR.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from tilewright.targets.builds import Build
from tilewright.targets.threads import LinearLayout


class Unit(IntEnum):
    """The part of a multiprocessor that carries an instruction out."""

    CONTROL = 0  # Branches, and whatever else only takes an issue slot.
    SCALAR = auto()  # NVIDIA's uniform datapath, or AMD's scalar unit.
    CONSTANT = auto()  # A read of an argument or of a special register.
    FLOAT = auto()  # On AMD, all plain vector instructions.
    MULTIPLY = auto()  # Of integers. It takes the float pipe for twice as long.
    INTEGER = auto()  # Also logic, comparisons and moves.
    SPECIAL = auto()  # Transcendentals, and most conversions.
    DOUBLE = auto()
    MATRIX = auto()  # A warp's own: mma.sync, MFMA or WMMA.
    GROUP_MATRIX = auto()  # wgmma, which is asynchronous.
    BLOCK_MATRIX = auto()  # tcgen05.mma, which one thread starts for the whole block.
    SHARED = auto()
    SHUFFLE = auto()
    LOCAL = auto()  # A spill, or its reload.
    LOAD = auto()
    COPY = auto()  # From global to shared memory, by threads.
    STORE = auto()
    ATOMIC = auto()
    BULK_LOAD = auto()  # By TMA or TDM.
    BULK_STORE = auto()
    COMMIT = auto()  # It is done when the asynchronous work before it is.
    EXPECT = auto()  # It opens a phase of an mbarrier, which the next bulk loads complete.
    AWAIT = auto()  # It waits for the oldest phase that is open.
    BARRIER = auto()
    FENCE = auto()


BY_THREADS = frozenset({Unit.LOAD, Unit.COPY, Unit.STORE, Unit.ATOMIC})
"""The accesses to global memory in which each thread has an address."""


class Instruction(NamedTuple):
    """One instruction of a warp.

    `stall` is the cycles before the warp may issue the next. An instruction of variable latency
    `signals` a counter when it is done. Each of `waits` is a counter, and how many of the
    instructions that signal it may still be outstanding.

    `size_bytes` is what each thread moves, or for a wgmma what the warp reads of shared memory.
    `flops` is a matrix instruction's, for one warp, scaled to those of 16-bit floats that take as
    long. A load that `skips_l1` goes straight to L2. An access to shared or local memory either
    `stores` or loads.
    """

    unit: Unit
    op_id: int
    stall: int = 1
    signals: str | None = None
    waits: tuple[tuple[str, int], ...] = ()
    size_bytes: int = 0
    flops: int = 0
    skips_l1: bool = False
    stores: bool = False


class MachineBlock(NamedTuple):
    instructions: Sequence[Instruction]
    successors: Sequence[int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    """The code of a `build`. The first of its `blocks` is the entry, and slow paths are left out.

    By operation id, `layouts` has each global access that threads make, and `conflicts` the passes
    that its accesses to shared memory take for each 128 bytes. `partitions` has the number and the
    warps of the partition that runs an operation, unless that is the default one.
    """

    build: Build
    blocks: Sequence[MachineBlock] = ()
    layouts: Mapping[int, LinearLayout | None] = field(default_factory=dict)
    conflicts: Mapping[int, float] = field(default_factory=dict)
    partitions: Mapping[int, tuple[int, int]] = field(default_factory=dict)
