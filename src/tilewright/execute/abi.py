"""The interface of the C runtime, with one definition of each part.

The enums and constants are defined in Python, and `c_constants` writes them as C. The structs are
defined in `runtime/abi.h`, and `structs` has a ctypes class for each.
"""

import ctypes
import re
import struct
from collections.abc import Callable
from enum import IntEnum, IntFlag, auto
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tilewright.ir import gluon
from tilewright.ir.simplify import Action, Hint, Ordering, Update

HEADER = Path(__file__).parent / "runtime" / "abi.h"
_HEADERS = HEADER, HEADER.parent / "gluon" / "abi.h"

CAUSE_SHIFT = 24  # See `taint_label`.
SURVEYS_ACCESSES, SURVEYS_CHANGES = 1, 2
SKETCH_HITS, SKETCH_STRAYS = 1, 2  # A program touches a wanted range, or leaves its storage.
LINE_LOGS, LOG_VISITS, HEAT_SLOTS = 16, 1 << 14, 1 << 10  # The sizes in a struct Counting.
WIDEST_LOAD = 64  # Generated code may read this many elements at once, even past a tile.
LEAST_STREAMED = 512  # Generated code prefetches what follows a row of this many elements.
NULL_BYTES = 1 << 16  # No allocation lies below this address.
HAS_RESULTS = 256  # Added to a Status if a worker recorded or printed anything.
MAX_TOUCHES, MAX_FOOTPRINT_TOUCHES = 512, 16384  # The sample of addresses in one record.
ADDRESS_BITS, FLIPS_SHIFT, BUFFER_SHIFT = gluon.ADDRESS_BITS, gluon.FLIPS_SHIFT, gluon.BUFFER_SHIFT

Status = IntEnum(
    "Status",
    "DONE NEEDS_TAINT NEEDS_ORDER HUNG INTERRUPTED OUT_OF_MEMORY TRACE_FULL STORES_NAN "
    "NEEDS_RERUN NEEDS_ALLOCATIONS NEEDS_MAPS",
    start=0,
)
Use = IntFlag("Use", "READS WRITES UPDATES")
Sink = IntEnum("Sink", "STORE ADDRESS MASK BRANCH STRAY LOAD")
"""STRAY is a store outside its view, and LOAD the address of a load that stays inside its own."""
Relation = IntEnum("Relation", "SEQUENTIAL SAME_STORE RELEASED REPEATED ACQUIRED", start=0)
Style = IntEnum("Style", "NOTHING SIGNED UNSIGNED FLOATING HEXADECIMAL POINTER")
Rounded = IntEnum("Rounded", "ADD SUB MUL DIV RCP SQRT FMA COPY SIGNED UNSIGNED")
Event = IntEnum(
    "Event",
    "OUTSIDE_STORAGE OUTSIDE_VIEW READ_UNWRITTEN REACHED_SINK RACE FAILED FALSE_HINT DEADLOCK "
    "TIME_LIMIT STALLED DESCRIPTOR FOOTPRINT MISALIGNED WATCHED "
    "HAZARD MISUSE NEVER_RELEASED OUTSIDE_BUFFER PARTITIONS_RACE",
)
Misuse = IntEnum("Misuse", "NOT_LIVE INITIALIZED_TWICE TOO_MANY_ARRIVALS OVERWRITTEN_LIVE")
Outside = IntEnum("Outside", "BY_REINTERPRETING BY_INDEX BY_PICK", start=0)


class Hazard(IntEnum):
    """How a use of shared or tensor memory is out of order with an earlier one."""

    READ_TOO_SOON = auto()
    WRITTEN_TOO_SOON = auto()  # The earlier one reads.
    WRITTEN_TWICE = auto()
    UNFENCED = auto()  # They are in order, but in different proxies.
    REUSED = auto()  # The earlier one is to a buffer that has died.
    IN_FLIGHT = auto()  # It uses the result of a wgmma.
    BARRIER_IN_USE = auto()  # It invalidates an mbarrier.
    LEFT_IN_FLIGHT = auto()  # It is the end of the program.


class SiteFlag(IntFlag):
    COPIES = auto()  # A store of loaded data that was at most moved and converted.
    PADS = auto()  # A load whose masked-off elements are undefined, and may be used.
    BFLOAT = auto()  # Its 16-bit floats are bf16.
    SPREADS = auto()  # A load whose elements other threads of the CTA may need.
    TIMED = auto()  # A poll that may time out.
    DESCRIBED = auto()  # It goes through a descriptor, so a GPU may make it asynchronously.
    COMPUTED = auto()  # It writes floats of 16 bits or more that the kernel has computed.
    OVERWRITTEN = auto()  # A load whose every element is then stored to, from its own value.


class Stray(IntFlag):
    """What was seen of the elements that left a view but not its storage."""

    MIXED = auto()  # The same tile had elements inside the view.
    CROSSES = auto()  # Adjacent elements lay on both sides of the view's edge.
    CROSSES_INTO_UNWRITTEN = auto()
    ON_UNWRITTEN = auto()  # These three say what the memory held when the launch began.
    ON_ZEROS = auto()
    ON_DATA = auto()
    CHANGES = auto()


class Cause(IntEnum):
    """Why an element is tainted, from the least severe to the most."""

    NOT_FINITE = auto()
    SHIFTED = auto()  # By its type's width or more.
    PADDING = auto()  # It was masked off in a load that has no `other`.
    OUT_OF_VIEW = auto()  # It was loaded from inside the storage, but outside the view.
    WRAPPED = auto()
    DIVIDED = auto()  # By zero.
    GATHERED = auto()  # By `tl.gather`, from beyond its axis.
    UNSET = auto()  # It was loaded from shared or tensor memory that was never written.
    UNWRITTEN = auto()
    EARLY = auto()  # It was loaded from shared or tensor memory while a write may be in flight.
    FAULTED = auto()  # It follows from a fault that is already reported.


def taint_label(cause: Cause, site: int) -> int:
    """The taint of an element. Of two labels the larger wins: the more severe cause, and then
    the earlier site. An untainted element has 0."""
    return cause << CAUSE_SHIFT | (1 << CAUSE_SHIFT) - 1 - site


def c_constants() -> str:
    """The enums, and every integer of this module, as C."""
    flags = Ordering, SiteFlag, Stray, Use
    enums = *flags, Action, Cause, Event, Hint, Relation, Status, Style, Update
    prefixes: dict[Any, str] = dict.fromkeys(enums, "")
    prefixes |= {Sink: "TO_", Rounded: "ROUND_", Hazard: "", Misuse: "", Outside: ""}
    prefixes |= {gluon.Engine: "BY_", gluon.Order: "ORDER_", gluon.BarrierAction: "MBARRIER_"}
    lines = [f"#define {name} {value}" for name, value in globals().items() if type(value) is int]
    for enum, prefix in prefixes.items():
        members = ", ".join(f"{prefix}{member.name} = {member.value}" for member in enum)
        lines.append(f"typedef enum {{ {members} }} {enum.__name__};")
    return "\n".join([*lines, ""])


def _read_structs() -> SimpleNamespace:
    """A pointer to one of these structs is typed, and any other pointer is an address."""
    found: dict[str, Any] = {}
    scalars = {"bool": ctypes.c_bool, "i32": ctypes.c_int32, "u32": ctypes.c_uint32}
    types: dict[str, Any] = scalars | {"i64": ctypes.c_int64, "u64": ctypes.c_uint64}

    def define(name: str, body: str) -> type:
        fields = []
        for base, declarators in re.findall(r"(\S+) ([^;]+);", body):
            if base.startswith("LIST("):
                types[base] = define(base, f"{base[5:-1]} *items; i64 count, capacity;")
            for stars, field, length in re.findall(r"(\**)(\w+)(?:\[(\d+)\])?", declarators):
                pointer = ctypes.POINTER(found[base]) if base in found else ctypes.c_void_p
                kind = pointer if stars else (types | found)[base]
                fields.append((field, kind * int(length) if length else kind))
        # With no slots, setting a field that the struct lacks is an error.
        return type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})

    text = re.sub(r"(?s)/\*.*?\*/|\bconst ", "", "".join(map(Path.read_text, _HEADERS)))
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        found[name] = define(name, body)
    return SimpleNamespace(**found)


def packer(kind: Any, fields: str) -> Callable[..., bytes]:
    """Pack a struct of 64-bit `fields`, in order. It is much quicker than ctypes."""
    names = fields.split()
    assert names == [name for name, _ in kind._fields_] and ctypes.sizeof(kind) == 8 * len(names)
    return struct.Struct(f"{len(names)}q").pack


structs = _read_structs()
