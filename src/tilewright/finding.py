"""What a check found, as plain data. Text, JSON, SARIF and HTML are renderings of it."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "out-of-bounds",
    "index-overflow",
    "race",
    "missing-barrier",
    "uninitialized",
    "bad-hint",
    "division-by-zero",
    "assertion",
    "hang",
    "nan",
    "descriptor",
    "resources",
    "grid",
    "compile",
    "autotune-state",
    "misaligned",
    "specialization",
    "config-mismatch",
    "recompile",
    "wrong-result",
    "precision",
    "stream-race",
    "use-after-free",
    "capture",
    "wrong-device",
    "hidden-write",
    "missing-wait",
]
Severity = Literal["error", "warning"]
ProgramId = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Frame:
    """A place in a source file. `column` counts from 1, and is 0 where it is not known."""

    file: str
    line: int
    column: int = 0


def in_triton(frame: Frame) -> bool:
    return "/triton/language/" in frame.file or "/triton/experimental/gluon/" in frame.file


def user_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Drop the frames inside Triton's own language library, unless nothing else is left."""
    return tuple(frame for frame in frames if not in_triton(frame)) or frames


@dataclass(frozen=True, slots=True)
class Related:
    """Another line that takes part in a fault."""

    frame: Frame
    note: str


@dataclass(frozen=True, slots=True, kw_only=True)
class TensorView:
    """A tensor as a report shows it. Strides count elements."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Touch:
    """`count` adjacent elements that a program touched, `offset` elements from a tensor's first."""

    program: ProgramId
    offset: int
    count: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ElementMap:
    """Where the wrong elements of a tensor lie, coarse enough to draw.

    The tensor is seen as a matrix whose columns are its last axis. Each cell of the map stands for
    `cell` rows and columns of that. `shares` has a byte for each cell, row by row: from 0 if none
    of its elements is wrong, through 1 for a single one, to 255 if all are.
    """

    shape: tuple[int, ...]
    cell: tuple[int, int]
    columns: int
    shares: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One fault. `message` states it and `help` gives the likely repair.

    `frames` runs from the faulty line, through helper kernels, out to the launch. `program` and
    `lane` (an element's index in its tile) are the first at fault, `count` is the number of faulty
    elements in all, and `touches` is a sample of them.
    """

    kind: Kind
    severity: Severity
    message: str
    kernel: str
    frames: tuple[Frame, ...]
    related: tuple[Related, ...] = ()
    notes: tuple[str, ...] = ()
    help: str | None = None
    tensor: TensorView | None = None
    program: ProgramId | None = None
    lane: tuple[int, ...] | None = None
    count: int = 1
    touches: tuple[Touch, ...] = ()
    wrong_elements: ElementMap | None = None

    @property
    def file(self) -> str:
        return self.frames[0].file if self.frames else ""

    @property
    def line(self) -> int:
        return self.frames[0].line if self.frames else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Unchecked:
    """Something that was not checked, and why."""

    kernel: str
    reason: str
    frames: tuple[Frame, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class LineCost:
    """What one source line did in a launch. The elements are those of memory operations."""

    frame: Frame
    bytes_moved: int = 0
    flops: int = 0
    elements: int = 0
    masked_elements: int = 0
    uncoalesced_elements: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Footprint:
    """Where the first programs of a launch read or wrote one tensor."""

    tensor: TensorView
    writes: bool
    touches: tuple[Touch, ...]
    complete: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """The work of one launch, with the `settings` of its constants and `shapes` of its tensors."""

    kernel: str
    definition: Frame
    settings: str
    grid: ProgramId
    shapes: tuple[tuple[int, ...], ...]
    lines: tuple[LineCost, ...]
    footprints: tuple[Footprint, ...]

    @property
    def identity(self) -> tuple[object, ...]:
        return self.definition, self.settings, self.grid, self.shapes


@dataclass(frozen=True, slots=True, kw_only=True)
class DescriptorUse:
    """The values that one line gave a tensor descriptor while a kernel ran.

    `action` is the operation's name without `tt.`: `make_tensor_descriptor`, `descriptor_load`, ...
    Each line reports its first use, and its first with each pattern of misalignment and range.
    """

    action: str
    frames: tuple[Frame, ...]
    element: str
    item_bytes: int
    block_shape: tuple[int, ...]
    base_address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    inner_offset: int
    least_offset: int = 0
    program: ProgramId


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryOp:
    """A `load`, `store` or `atomic`, known by its operation id in the kernel's IR.

    If a load's value only goes, element by element, into stores, then `consumers` are their ids.
    """

    op_id: int
    noun: str
    frames: tuple[Frame, ...]
    shape: tuple[int, ...]
    consumers: tuple[int, ...] | None = None
    has_one_address: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class InPlaceUpdate:
    """A store of what was computed from a `load` of the same addresses: see `ir.InPlace`."""

    load: MemoryOp
    accumulates: bool
    indexed: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class CtaConflict:
    """Two accesses by one program that need a barrier between them if their threads differ.

    They touch one byte `in turn`, or are elements of the `same store`, or the first is a store that
    the second `released` to another program. `pairs` holds the indices of each two elements that
    overlap, as an int64 `first << 32 | second`. `waits` says that the second access is computed
    from the first. `passed` has the ids of the operations that always ran between them, and is
    empty if that was straight-line code.

    An `update` whose addresses are `repeated` stores equal values, and the first access is its
    load. If the second access `acquired` the first from another program, or one of the user's
    barriers `fenced` the two, they conflict only in a cluster or through a descriptor.
    """

    first: MemoryOp
    second: MemoryOp
    relation: Literal["in turn", "same store", "released", "repeated", "acquired"]
    pairs: bytes
    waits: bool
    passed: frozenset[int]
    tensor: TensorView = field(compare=False)
    program: ProgramId = field(compare=False)
    fenced: bool = False
    update: InPlaceUpdate | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Stall:
    """A moment at which `waiting` programs were under way, and none could go on until one more
    of the grid had started. `program` is the first of them, and `frames` its wait."""

    waiting: int
    frames: tuple[Frame, ...]
    program: ProgramId
    grid: ProgramId


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """What the executor or a check has to say about a launch.

    `interrupted` means that Ctrl-C stopped it, and `more_conflicts` that it had too many to keep.
    `nans` are findings that no one asked for, which matter only if a comparison fails on a NaN.
    """

    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    descriptors: tuple[DescriptorUse, ...] = ()
    conflicts: tuple[CtaConflict, ...] = ()
    more_conflicts: bool = False
    nans: tuple[Finding, ...] = ()
    stall: Stall | None = None
    profile: Profile | None = None
    interrupted: bool = False


NOTHING = Outcome()
"""The outcome with nothing to say. Return this very object, so that the pipeline does no work."""
