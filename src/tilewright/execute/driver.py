"""Runs one launch: quickly if nothing is amiss, and again with more care if something may be."""

import math
import os
import sys
import threading
import time
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.errors import Unsupported
from tilewright.execute import abi, library, native, results
from tilewright.execute.abi import Status
from tilewright.execute.explain import Scene, explain, hazard
from tilewright.execute.layout import Layout
from tilewright.execute.profile import profile
from tilewright.finding import Outcome, ProgramId, Unchecked, user_frames
from tilewright.launch import Launch, Storage

_MAX_SCRATCH_BYTES = 4 << 30
_LONGEST_LIMIT_SECONDS = 1e9
_CORES = len(os.sched_getaffinity(0))
_COPIES = int(abi.SiteFlag.COPIES)
_NOTHING = Outcome()
_lock = threading.RLock()


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """`hang_seconds` is the processor time that may pass with no program ending. `programs` runs
    just those of the grid. `conflicts` asks for the pairs of accesses that may need a barrier."""

    threads: int | None = None
    nan: bool = False
    profile: bool = False
    hang_seconds: float = 20.0
    programs: Sequence[ProgramId] | None = None
    conflicts: bool = False


_DEFAULTS = Options()


def prepare() -> None:
    """Do all first-use work now. Raises UsageError if the runtime cannot be built."""
    library.fingerprint()
    native.linker()


def run(launch: Launch, options: Options = _DEFAULTS) -> Outcome:
    """Run a launch on its tensors' memory, and return what was wrong with it."""
    if min(launch.grid) <= 0:
        return _NOTHING
    with _lock:
        try:
            return _run(launch, options)
        except Unsupported as error:
            reason = f"the executor cannot run {error}"
            frames = user_frames(error.frames) + launch.frames
            return Outcome(
                unchecked=(Unchecked(kernel=launch.kernel.name, reason=reason, frames=frames),)
            )


def _run(launch: Launch, options: Options) -> Outcome:
    code = native.load(launch, traced=options.nan, finds_nans=options.nan)
    layout = Layout(launch, code.compiled)
    while True:
        started = time.thread_time()
        answer = _attempt(launch, options, code, layout)
        code.seconds += time.thread_time() - started
        if answer == Status.DONE and not options.profile:
            _drop_full_maps(layout.changed())
            return _NOTHING
        status = answer & ~abi.HAS_NEWS
        if status == Status.NEEDS_ORDER:
            code.ordered = True
        elif status == Status.NEEDS_TRACING:
            ordered, code = code.ordered, native.load(launch, traced=True, finds_nans=False)
            code.ordered |= ordered
            native.prefer(launch.kernel, code)
        elif status == Status.OUT_OF_MEMORY:
            raise Unsupported("a launch that needs more memory than there is")
        else:
            break

    if text := results.printed():
        sys.stdout.write(text)
    scene = Scene(launch, code.compiled, layout.tensors, options.hang_seconds)
    records = results.records()
    outcome = replace(explain(scene, records), interrupted=status == Status.INTERRUPTED)
    if any(finding.severity == "error" for finding in outcome.findings):
        # What a faulty launch leaves unwritten is a consequence, and no second finding.
        for storage in layout.changed():
            storage.written.flags = None
    elif options.conflicts:
        meetings, more = results.meetings(code.compiled)
        found = tuple(hazard(scene, meeting) for meeting in meetings)
        outcome = replace(outcome, conflicts=found, more_conflicts=more)
    _drop_full_maps(layout.changed())
    return replace(outcome, profile=profile(scene, records)) if options.profile else outcome


def _attempt(launch: Launch, options: Options, code: native.Native, layout: Layout) -> int:
    scratch_bytes = code.compiled.scratch_bytes
    if scratch_bytes > _MAX_SCRATCH_BYTES:
        raise Unsupported(f"tiles that take {scratch_bytes >> 30} GiB in each program")
    if code.compiled.traced and any(site.flags & _COPIES for site in code.compiled.sites):
        layout.track_copies()
    threads = min(options.threads or _CORES, _MAX_SCRATCH_BYTES // scratch_bytes)
    if options.threads is None and threads > 1:
        threads = -threads & (1 << 64) - 1
    chosen, count = 0, math.prod(launch.grid)
    if count >> 60 or max(launch.grid) >> 31:
        raise Unsupported(f"a grid of {count:,} programs")
    if options.programs is not None:
        width, height, _ = launch.grid
        indices = array("q", sorted({x + width * (y + height * z) for x, y, z in options.programs}))
        chosen, count = indices.buffer_info()
    limit_ns = int(min(options.hang_seconds, _LONGEST_LIMIT_SECONDS) * 1e9)
    block = launch.kernel.options
    lanes = options.conflicts and block.get("num_warps", 4) * block.get("warp_size", 64)
    settings = chosen, count, threads, code.ordered, options.profile, limit_ns, lanes
    return int(library.load().tw_run(layout.pack((*code.header, *launch.grid, *settings))))


def _drop_full_maps(storages: list[Storage]) -> None:
    for storage in storages:
        flags = storage.written.flags
        if flags is not None and library.load().tw_is_full(flags.ctypes.data, flags.size):
            storage.written.flags = None


def _forget_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_lock)
