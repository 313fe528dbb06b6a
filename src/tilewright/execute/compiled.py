"""A compiled kernel as plain data, which can be cached and run without its IR."""

from dataclasses import dataclass, field
from typing import Any

from tilewright.finding import Frame
from tilewright.ir.simplify import BasicBlock


@dataclass(frozen=True, slots=True, kw_only=True)
class Site:
    """A place where generated code calls the runtime. `details` are for the report."""

    frames: tuple[Frame, ...]
    shape: tuple[int, ...] = ()
    action: int = 0
    item_bytes: int = 1
    update: int = 0
    flags: int = 0
    depth: int = 0
    bit: int = 0
    follows: int = 0
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Usage:
    """What a kernel may do through one pointer, and the narrowest element it does it with."""

    uses: int = 0
    item_bytes: int = 8

    def __or__(self, other: "Usage") -> "Usage":
        return Usage(self.uses | other.uses, min(self.item_bytes, other.item_bytes))


@dataclass(frozen=True, slots=True)
class Parameter:
    """`element` is its IR type. Only a pointer has a `usage`."""

    element: str
    usage: Usage | None


@dataclass(frozen=True, slots=True)
class Work:
    """The floating-point operations that a line does each time a block runs."""

    block: int
    frames: tuple[Frame, ...]
    flops: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Variant:
    """How to generate code.

    A `traced` kernel carries a mark beside each lane, to follow faults from where they begin to
    where they matter. Any other only notices that something may be wrong, and asks to be run
    again traced.
    """

    traced: bool
    finds_nans: bool
    fuses: bool
    flushes: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Compiled:
    """`rebuilt_usage` is what is done through pointers made from integers, if there are any."""

    traced: bool
    synchronizes: bool
    parameters: tuple[Parameter, ...]
    rebuilt_usage: Usage | None
    sites: tuple[Site, ...]
    work: tuple[Work, ...]
    stretches: tuple[BasicBlock, ...]
    block_count: int
    scratch_bytes: int
    optimized: bool = False
