"""What is predicted of a launch on a GPU, as plain data."""

from dataclasses import dataclass
from typing import Literal

from tilewright.finding import Frame, ProgramId

Bound = Literal[
    "memory",
    "l2",
    "l1",
    "atomics",
    "matrix",
    "instructions",
    "fp32",
    "fp64",
    "integer",
    "special",
    "latency",
    "occupancy",
    "tail",
    "launch",
]
BOUNDS: dict[Bound, str] = {
    "memory": "the bandwidth of DRAM",
    "l2": "the traffic to and from L2",
    "l1": "the passes through shared memory and L1",
    "atomics": "atomics that queue for one place",
    "matrix": "the matrix units",
    "instructions": "the rate at which instructions issue",
    "fp32": "the float pipe",
    "fp64": "the fp64 pipe",
    "integer": "the integer pipe",
    "special": "the pipe for transcendentals and conversions",
    "latency": "latency that too little other work hides",
    "occupancy": "too few warps to keep the GPU busy",
    "tail": "a last wave that leaves much of the GPU idle",
    "launch": "the cost of a launch and of starting its programs",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class LineTiming:
    """One source line over the whole grid, with its `share` of the time after the launch itself.

    A request is one instruction of one warp, and a sector is 32 bytes. `fewest_sectors` is what the
    line's requests would take if each were contiguous, and `vector_bytes` is the least that a
    thread moves with one. `bank_conflicts` are the passes through shared memory, of all
    `shared_passes`, that conflicts add. `contended_atomics` are the updates of the hottest place.
    """

    frame: Frame
    share: float
    instructions: int = 0
    load_requests: int = 0
    load_sectors: int = 0
    store_requests: int = 0
    store_sectors: int = 0
    atomic_requests: int = 0
    atomic_sectors: int = 0
    fewest_sectors: int = 0
    vector_bytes: int | None = None
    uses_tma: bool = False
    dram_bytes: int = 0
    l2_bytes: int = 0
    shared_passes: int = 0
    bank_conflicts: int = 0
    contended_atomics: int = 0
    flops: int = 0
    tensor_core_flops: int = 0

    @property
    def requests(self) -> int:
        return self.load_requests + self.store_requests + self.atomic_requests

    @property
    def sectors(self) -> int:
        return self.load_sectors + self.store_sectors + self.atomic_sectors


@dataclass(frozen=True, slots=True, kw_only=True)
class Advice:
    """Why a line is slow, what to do about it, and the launch's predicted time once that is done.

    `settings` has the new values, if the advice is to change constants or compiler options.
    """

    kind: str
    frame: Frame
    cause: str
    help: str
    microseconds: float
    settings: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class LaunchTiming:
    """One distinct launch on one target, which the script made `launches` times.

    `limit_microseconds` is the roofline: the time of its `flops`, or of the `least_bytes` that it
    must move, at the data sheet's rates. `peak_flops` is the rate for its kind of arithmetic.
    """

    kernel: str
    definition: Frame
    settings: str
    frames: tuple[Frame, ...]
    grid: ProgramId
    launches: int = 1
    target: str
    product: str
    calibrated: bool
    microseconds: float
    limited_by: Bound
    limit_microseconds: float
    flops: float
    least_bytes: float
    peak_flops: float
    peak_bytes: float
    registers: int | None
    spill_bytes: int | None
    shared_bytes: int | None
    occupancy: float | None
    waves: float
    sampled_programs: int
    lines: tuple[LineTiming, ...]
    advice: tuple[Advice, ...] = ()

    def total(self, counter: str) -> int:
        return sum(getattr(line, counter) for line in self.lines)
