"""A compiled kernel as plain data, which can be cached and run without its IR."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.finding import Frame
from tilewright.ir import Effect
from tilewright.ir.simplify import BasicBlock


@dataclass(frozen=True, slots=True, kw_only=True)
class Site:
    """A place where generated code calls the runtime: see abi.h. `details` are for findings."""

    frames: tuple[Frame, ...]
    shape: tuple[int, ...] = ()
    action: int = 0
    item_bytes: int = 1
    update: int = 0
    ordering: int = 0
    flags: int = 0
    depth: int = 0
    partition: int = 0
    bit: int = 0
    follows: int = 0
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, slots=True)
class Usage:
    """What a kernel may do through one pointer, and the narrowest element it does it with."""

    uses: int = 0
    item_bytes: int = 8

    def __or__(self, other: "Usage") -> "Usage":
        return Usage(self.uses | other.uses, min(self.item_bytes, other.item_bytes))


@dataclass(frozen=True, slots=True)
class LoweredParameter:
    """`element` is its IR type. Only a pointer has a `usage`."""

    element: str
    usage: Usage | None


@dataclass(frozen=True, slots=True)
class Work:
    """The floating-point operations that a line does each time a block counter is incremented."""

    counter: int
    frames: tuple[Frame, ...]
    flops: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Variant:
    """How to generate code.

    A kernel that `tracks_taint` carries a label beside each element, to follow a fault from its
    source to a sink. Any other only has deoptimization guards, which ask for a rerun with taint.
    `fuses` allows fused multiply-adds, and `flushes` has libdevice take subnormals for zero.
    A `bare` kernel has neither taint nor guards. For one that `sketches`, see sketch.py, and for
    one that `counts`, counting.py.

    Where GPUs differ, the defaults are NVIDIA's. AMD's `wraps_shifts`, using only the low bits of
    an amount, has an `exact_remainder` of floats, and never `guards_shared` memory with a fault.
    It converts a float to a narrow integer through 32 bits, and then `narrows_words`.
    Without `has_tf32`, a product that asks for it is made in fp32.
    """

    tracks_taint: bool
    finds_nans: bool
    fuses: bool
    flushes: bool
    wraps_shifts: bool = False
    exact_remainder: bool = False
    narrows_words: bool = False
    guards_shared: bool = True
    has_tf32: bool = True
    bare: bool = False
    sketches: Effect | None = None
    counts: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any], *, tracks_taint: bool, finds_nans: bool) -> "Variant":
        """The variant for a kernel that has these options of Triton's compiler."""
        amd = options.get("backend_name") == "hip"
        return cls(
            tracks_taint=tracks_taint,
            finds_nans=finds_nans,
            fuses=bool(options.get("enable_fp_fusion", True)),
            flushes=bool(options.get("enable_reflect_ftz", False)),
            wraps_shifts=amd,
            exact_remainder=amd,
            narrows_words=amd,
            guards_shared=not amd,
            has_tf32=not re.fullmatch(r"sm7\d", options.get("arch") or ""),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Compiled:
    """`rebuilt_usage` is what is done through pointers made from integers, if there are any."""

    tracks_taint: bool
    synchronizes: bool
    cancels: bool
    parameters: tuple[LoweredParameter, ...]
    rebuilt_usage: Usage | None
    sites: tuple[Site, ...]
    work: tuple[Work, ...]
    basic_blocks: tuple[BasicBlock, ...]
    counter_count: int
    scratch_bytes: int
    optimized: bool = False
