"""What Python and the C runtime agree on. Each enum and struct mirrors one in `runtime/`."""

import ctypes
from enum import IntEnum, IntFlag
from typing import Any

Status = IntEnum("Status", "DONE NEEDS_TRACING NEEDS_ORDER HUNG INTERRUPTED OUT_OF_MEMORY", start=0)
SiteFlag = IntFlag("SiteFlag", "ACQUIRES RELEASES VOLATILE COPIES PADS BFLOAT SPREADS")
Use = IntFlag("Use", "READS WRITES UPDATES")
Sink = IntEnum("Sink", "STORE ADDRESS MASK BRANCH", start=0)
Cause = IntEnum("Cause", "NOT_FINITE PADDING WRAPPED DIVIDED UNWRITTEN STRAY FAULTED")
Style = IntEnum("Style", "NOTHING SIGNED UNSIGNED FLOATING HEXADECIMAL POINTER", start=0)
Rounded = IntEnum("Rounded", "ADD SUB MUL DIV RCP SQRT FMA COPY SIGNED UNSIGNED", start=0)
Event = IntEnum(
    "Event",
    "OUTSIDE_STORAGE OUTSIDE_VIEW READ_UNWRITTEN REACHED RACE FAILED FALSE_HINT DEADLOCK "
    "TIME_LIMIT DESCRIPTOR FOOTPRINT",
    start=0,
)

CAUSE_SHIFT = 24
HAS_NEWS = 256
MAX_TOUCHES = 512
MAX_FOOTPRINT_TOUCHES = 16384
# Where generated code finds these in the struct Program, counted in 64-bit fields.
FUEL, EPOCH, POLLS, CLOCK, FENCED, STAMPS = range(6)


def mark(cause: Cause, site: int) -> int:
    return cause << CAUSE_SHIFT | (1 << CAUSE_SHIFT) - 1 - site


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


def _list_of(item: Any) -> Any:
    class List(ctypes.Structure):
        _fields_ = (("items", ctypes.POINTER(item)), *_integers("count capacity"))

    return List


class Touch(ctypes.Structure):
    _fields_ = _integers("program region address count")


class Record(ctypes.Structure):
    _fields_ = (
        *_integers("event site other variant program lane region address count"),
        ("values", ctypes.c_int64 * 12),
        ("touches", _list_of(Touch)),
    )


class Printed(ctypes.Structure):
    _fields_ = _integers("program start bytes")


class Hazard(ctypes.Structure):
    _fields_ = (
        *_integers("first second relation program region pair_count"),
        *((name, ctypes.c_void_p) for name in ("pairs", "passed", "shifts")),
    )


class Results(ctypes.Structure):
    _fields_ = (
        ("records", _list_of(Record)),
        ("printed", _list_of(Printed)),
        ("text", _list_of(ctypes.c_char)),
        ("visits", ctypes.POINTER(ctypes.c_int64)),
        ("traffic", ctypes.POINTER(ctypes.c_int64 * 3)),
        ("hazards", _list_of(Hazard)),
        *_integers("pair_bytes incomplete"),
    )
