"""The state of one launch on one chip, and of each of its cores."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tilewright.engine.chips import Chip
from tilewright.engine.simulator import stacks
from tilewright.engine.simulator.errors import CoreStopped, Rejected
from tilewright.engine.simulator.stacks import Stack
from tilewright.engine.simulator.storage import (
    NEVER_WRITTEN,
    MemoryRegion,
    NkiAllocation,
    NkiStorage,
    ShadowedBytes,
)
from tilewright.finding import Finding, Frame, Kind, Related, Severity, Unchecked

_SAME_ORDER = "both cores must reach each `core_barrier` and `sendrecv`, in the same order"


@dataclass(eq=False)
class ChipRun:
    """One launch on one chip. `grid` is the `n` of `kernel[n]`, and a `fatal` finding ended it.

    `stores` has the addresses written in HBM, and `origins` the uninitialized reads. A run is
    `data_dependent` once data has decided an address or a branch: a kernel for dynamic shapes may
    leave the end of its output unwritten on purpose.
    """

    kernel: str
    chip: Chip
    grid: int | None
    launched_at: tuple[Frame, ...]
    findings: dict[Hashable, Finding] = field(default_factory=dict)
    unchecked: dict[str, Unchecked] = field(default_factory=dict)
    origins: dict[Stack, tuple[int, NkiAllocation]] = field(default_factory=dict)
    shared: dict[Hashable, NkiStorage] = field(default_factory=dict)
    stores: set[Hashable] = field(default_factory=set)
    mailboxes: defaultdict[Hashable, deque[Any]] = field(default_factory=lambda: defaultdict(deque))
    scheduler: threading.Condition = field(default_factory=threading.Condition)
    fatal: Finding | None = None
    data_dependent: bool = False
    stopped: bool = False

    def __post_init__(self) -> None:
        self.cores = [Core(self, index) for index in range(self.grid or 1)]

    def report(
        self,
        kind: Kind,
        message: str,
        *,
        at: Stack | None = None,
        about: NkiAllocation | None = None,
        related: Iterable[Related] = (),
        help: str | None = None,
        severity: Severity = "error",
    ) -> Finding:
        """Record a finding on the current line, or at `at`. A line keeps the first of each kind."""
        calls = stacks.stack() if at is None else at
        key = kind, severity, calls[0][:2] if calls else message
        if key not in self.findings:
            made_at = stacks.frames(about.stack[:1]) if about else ()
            self.findings[key] = Finding(
                kind=kind,
                severity=severity,
                message=message,
                kernel=self.kernel,
                frames=stacks.frames(calls) + self.launched_at,
                related=(*related, *(Related(frame, "allocated here") for frame in made_at)),
                tensor=about.describe() if about and about.name else None,
                help=help,
            )
        return self.findings[key]

    def skip(self, reason: str, at: Stack | None = None) -> None:
        if reason not in self.unchecked:
            frames = stacks.frames(stacks.stack() if at is None else at) + self.launched_at
            self.unchecked[reason] = Unchecked(kernel=self.kernel, reason=reason, frames=frames)

    def new_origin(self, source: NkiAllocation) -> int:
        """Return the origin id of this uninitialized read. Once ids run out, the last is reused."""
        origin = min(len(self.origins) + 1, NEVER_WRITTEN - 1)
        return self.origins.setdefault(stacks.stack(), (origin, source))[0]

    def report_taint(self, origin: int, consequence: str) -> None:
        calls, (_, source) = list(self.origins.items())[origin - 1]
        self.report(
            "uninitialized",
            f"never-written elements of {source} are read, and reach {consequence}",
            at=calls,
            about=source,
            help="write them first, as with `nisa.memset`, or leave them out of the access",
        )


@dataclass(eq=False)
class Core:
    """One NeuronCore. `clock` counts its instructions, and dates each tile's first and last use.

    `physical` is the memory of the tiles that were given an address.
    """

    run: ChipRun
    index: int
    clock: int = 0
    first_use: dict[NkiAllocation, int] = field(default_factory=dict)
    last_use: dict[NkiAllocation, int] = field(default_factory=dict)
    physical: dict[MemoryRegion, ShadowedBytes] = field(default_factory=dict)
    shared_counts: Counter[Hashable] = field(default_factory=Counter)
    accumulators: dict[str, Any] = field(default_factory=dict)
    barriers: int = 0
    awaits: Callable[[], object] | None = None
    finished: bool = False

    def wait_until(self, ready: Callable[[], object], what: str) -> None:
        """Yield to the other core until `ready`. One runs at a time, so runs are repeatable."""
        self.awaits = ready
        while not ready():
            if self.run.stopped:
                raise CoreStopped
            if not any(core.is_runnable() for core in self.run.cores):
                self.run.fatal = self.run.report(
                    "hang",
                    f"core {self.index} waits for ever for {what}",
                    help=_SAME_ORDER,
                )
                raise CoreStopped
            self.run.scheduler.notify_all()
            self.run.scheduler.wait()
        self.awaits = None

    def is_runnable(self) -> bool:
        return not self.finished and (self.awaits is None or bool(self.awaits()))


class _Running(threading.local):
    core: Core | None = None


running = _Running()


def core() -> Core:
    if running.core is None:
        raise Rejected("NKI's tensors and instructions work only inside a kernel")
    return running.core


def require(holds: object, rule: str, help: str | None = None) -> None:
    """Unless it `holds`, report a rule that a device compile enforces, and continue."""
    if not holds:
        core().run.report("compile", rule, help=help)


def limit(what: str, size: int, maximum: int, help: str) -> None:
    if size > maximum:
        run = core().run
        message = f"{what} is {size:,}, but {run.chip.name} allows {maximum:,}"
        run.report("resources", message, help=help)
