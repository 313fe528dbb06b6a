"""Runs one launch on the fast path, and again with taint or in order if the runtime asks."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from tilewright.errors import Unsupported
from tilewright.execute import abi, library, native, results, survey
from tilewright.execute.abi import Status
from tilewright.execute.arguments import ArgumentPack
from tilewright.execute.explain import DiagnosticContext, conflicts, explain
from tilewright.execute.explain.writers import Computed
from tilewright.execute.history import History, Way
from tilewright.execute.options import Options
from tilewright.execute.profile import profile
from tilewright.execute.repeats import Repeat, signature
from tilewright.execute.tracing import Trace
from tilewright.finding import NOTHING, Outcome, Unchecked, user_frames
from tilewright.launch import Kernel, Launch, Storage

_MAX_SCRATCH_BYTES = 4 << 30
_LONGEST_LIMIT_SECONDS = 1e9
CORES = len(os.sched_getaffinity(0))
_COPIES, _DONE = int(abi.SiteFlag.COPIES), int(Status.DONE)  # Enums are slow on the fast path.
_STATUS = ~abi.HAS_RESULTS
_pack_header = abi.packer(
    abi.structs.Launch,
    "kernel grid_x grid_y grid_z chosen threads cta_threads cluster_size multiprocessors "
    "program_count ordered profile limit_ns trace bare watches_nans watched surveys "
    "lists_all argument_count buffer_count first_allocation storage_count",
)
_MOST_NAN_RERUNS = 8
"""A kernel that keeps storing NaNs does so on purpose, and should not be slowed down."""
lock = threading.RLock()
_histories = WeakKeyDictionary[Kernel, History]()
_DEFAULTS = Options()


def prepare() -> None:
    """Begin a check, with all first-use work. Raises UsageError if the runtime cannot be built."""
    _histories.clear()
    library.fingerprint()
    native.linker()


def run(launch: Launch, options: Options = _DEFAULTS) -> Outcome:
    """Run a launch on its tensors' memory, and return what was wrong with it."""
    with lock:
        history, key = _histories.get(launch.kernel) or _history(launch.kernel), signature(launch)
        known, answer = history.repeats.get(key), None
        if known and known.options is options and (data := known.packed(launch)):
            if (answer := library.load().tw_run(data)) == _DONE:
                if known.has_maps:
                    _drop_full_maps([each.storage for each in launch.tensors])
                return NOTHING
        elif min(launch.grid) <= 0:
            return NOTHING
        try:
            return _run(launch, options, key=key, answer=answer)
        except Unsupported as error:
            reason = f"the executor cannot run {error}"
            frames = user_frames(error.frames) + launch.frames
            unchecked = Unchecked(kernel=launch.kernel.name, reason=reason, frames=frames)
            return Outcome(unchecked=(unchecked,))


def rehearse(launch: Launch, options: Options) -> None:
    """Run a launch only to fill in its survey. It stays empty if the kernel cannot be run."""
    options = replace(options, survey=launch.survey, conflicts=False, watches_nans=False)
    with lock, contextlib.suppress(Unsupported):
        if _run(launch, options, explains=False).interrupted:
            raise KeyboardInterrupt


def _history(kernel: Kernel) -> History:
    if (found := _histories.get(kernel)) is None:
        found = _histories[kernel] = History()
        native.reset(kernel)
    return found


def _run(
    launch: Launch,
    options: Options,
    *,
    explains: bool = True,
    way: Way | None = None,
    key: Hashable = None,
    answer: int | None = None,
) -> Outcome:
    """`key` is the launch's signature, and `answer` that of a first attempt, if one was made."""
    history = _history(launch.kernel)
    with_taint, in_order = way or history.start()
    code = native.load(launch, tracks_taint=options.nan or with_taint, finds_nans=options.nan)
    arguments = ArgumentPack(launch, code.compiled, whole_storages=options.bounds == "storage")
    watches_nans = options.watches_nans and not (launch.trial or options.trace)
    has_nans = False
    while True:
        if answer is None:
            ordered = in_order or code.compiled.synchronizes
            is_last_try = has_nans or (ordered and code.compiled.tracks_taint)  # It has no undo.
            is_watching = watches_nans and not is_last_try and history.nan_reruns < _MOST_NAN_RERUNS
            data = _pack(launch, options, code, arguments, ordered, is_watching)
            answer = _attempt(code, data)
            if answer == _DONE and key and not in_order and _can_repeat(options, code, arguments):
                history.keep(key, Repeat(data, arguments, code, options))
        if options.survey:
            survey.collect(options.survey, code.compiled, arguments)
        if options.trace:
            options.trace.finish(answer & _STATUS, code.compiled.sites, arguments.tensors)
        elif answer == _DONE and not options.profile:
            history.ended(Way(with_taint, in_order))
            _drop_full_maps(arguments.changed())
            return NOTHING
        status, answer, key = answer & _STATUS, None, None
        if status == Status.NEEDS_ORDER:
            in_order = True
        elif status == Status.NEEDS_TAINT:
            with_taint, code = True, native.load(launch, tracks_taint=True, finds_nans=False)
        elif status == Status.STORES_NAN:
            history.nan_reruns, has_nans = history.nan_reruns + 1, True
            history.repeats.clear()
            code = native.load(launch, tracks_taint=True, finds_nans=True)
        elif status == Status.NEEDS_ALLOCATIONS:
            arguments.list_more(results.unlisted())
        elif status == Status.NEEDS_MAPS:
            if not arguments.track_copies():
                raise Unsupported("a copy of unwritten memory that it lost track of")
        elif status == Status.OUT_OF_MEMORY:
            raise Unsupported("a launch that needs more memory than there is")
        elif status != Status.NEEDS_RERUN:  # The kernel itself remembers why.
            break

    if options.trace or not explains:
        _drop_full_maps(arguments.changed())
        return Outcome(interrupted=status == Status.INTERRUPTED)
    outcome = _explain(launch, options, code, arguments, status, has_nans)
    is_faulty = any(finding.severity == "error" for finding in outcome.findings)
    history.ended(Way(with_taint, in_order), is_faulty=is_faulty)
    if is_faulty:
        native.reset(launch.kernel)
        # What a faulty launch leaves unwritten is a consequence of that fault, not a new one.
        arguments.list_all()
        for storage in arguments.changed():
            storage.written.mark_all_written()
    _drop_full_maps(arguments.changed())
    return outcome


def _can_repeat(options: Options, code: native.LoadedKernel, arguments: ArgumentPack) -> bool:
    """Whether a run needs nothing before or after it, and so can be repeated from its bytes."""
    asks_more = options.survey or options.trace or options.profile or options.programs is not None
    is_final = code.compiled.optimized and not code.compiled.tracks_taint
    return arguments.is_plain and is_final and not asks_more


def _explain(
    launch: Launch,
    options: Options,
    code: native.LoadedKernel,
    arguments: ArgumentPack,
    status: int,
    has_nans: bool,
) -> Outcome:
    if text := results.printed():
        sys.stdout.write(text)
    context = DiagnosticContext(launch, code.compiled, arguments.tensors, options)
    records = list(results.records())
    outcome = replace(explain(context, records), interrupted=status == Status.INTERRUPTED)
    if has_nans:
        nans = tuple(each for each in outcome.findings if each.kind == "nan")
        others = tuple(each for each in outcome.findings if each.kind != "nan")
        outcome = replace(outcome, findings=others, nans=nans)
    if options.conflicts and all(finding.severity != "error" for finding in outcome.findings):
        more = any(worker.incomplete for worker in results.workers())
        outcome = replace(outcome, conflicts=tuple(conflicts(context)), more_conflicts=more)
    return replace(outcome, profile=profile(context, records)) if options.profile else outcome


def trace(launch: Launch, marked: Kernel, request: Trace, options: Options) -> None:
    """Run a launch again, as the `marked` twin of its kernel, and fill in the request.

    A traced program runs alone, unless the launch's own run showed that others may affect it.
    Raises Unsupported.
    """
    twin, programs = replace(launch, kernel=marked), None
    with lock:
        code = native.load(launch, tracks_taint=options.nan, finds_nans=options.nan)
        in_order = code.compiled.synchronizes or _history(launch.kernel).latest.in_order
        if not in_order and request.program is not None:
            programs = [request.program]
        request.grid = launch.grid
        options = replace(options, trace=request, programs=programs, conflicts=False, profile=False)
        if _run(twin, options, way=Way(in_order=in_order)).interrupted:
            raise KeyboardInterrupt


def compute(
    launch: Launch, options: Options, before_attempt: Callable[[], None] = lambda: None
) -> Computed:
    """Run a launch of a `bare` kernel, with no checks but those that keep this process safe.

    Raises Unsupported if the kernel cannot be run, or does not end.
    """
    if min(launch.grid) <= 0:
        return Computed()
    with lock:
        code = native.load(launch, tracks_taint=False, finds_nans=False)
        arguments = ArgumentPack(launch, code.compiled, whole_storages=True)
        ordered = code.compiled.synchronizes
        while True:
            before_attempt()
            answer = _attempt(code, _pack(launch, options, code, arguments, ordered))
            if answer & _STATUS == Status.NEEDS_ORDER:
                ordered = True
            elif answer & _STATUS == Status.NEEDS_ALLOCATIONS:
                arguments.list_more(results.unlisted())
            else:
                break
        if answer & _STATUS == Status.INTERRUPTED:
            raise KeyboardInterrupt
        if answer & _STATUS != Status.DONE:
            raise Unsupported("a launch that hangs, or needs more memory than there is")
        if options.survey:
            survey.collect(options.survey, code.compiled, arguments)
        context = DiagnosticContext(launch, code.compiled, arguments.tensors, options)
        return Computed.of(context, list(results.records()) if answer != _DONE else [])


def _attempt(code: native.LoadedKernel, data: bytes) -> int:
    started = None if code.compiled.optimized else time.thread_time()  # It is a system call.
    answer = int(library.load().tw_run(data))
    if started is not None:
        code.seconds += time.thread_time() - started
    return answer


def _pack(
    launch: Launch,
    options: Options,
    code: native.LoadedKernel,
    arguments: ArgumentPack,
    ordered: bool,
    watches_nans: bool = False,
) -> bytes:
    scratch_bytes = code.compiled.scratch_bytes
    if scratch_bytes > _MAX_SCRATCH_BYTES:
        raise Unsupported(f"tiles that take {scratch_bytes >> 30} GiB in each program")
    if code.compiled.tracks_taint and ordered:  # Such a run cannot be undone, to ask for more.
        arguments.list_all()
        if any(site.flags & _COPIES for site in code.compiled.sites):
            arguments.track_copies()
    threads = min(options.threads or CORES, _MAX_SCRATCH_BYTES // scratch_bytes)
    if options.threads is None and threads > 1:
        threads = -threads
    width, height, depth = launch.grid
    chosen, count = 0, width * height * depth
    if count >> 59 or (width | height | depth) >> 31:
        raise Unsupported(f"a grid of {count:,} programs")
    if options.programs is not None:
        indices = options.programs
        if not isinstance(indices, np.ndarray):
            indices = np.array(sorted({x + width * (y + height * z) for x, y, z in indices}), "q")
        chosen, count = indices.ctypes.data, len(indices)
        arguments.owners.append(indices)
    block = launch.kernel.options
    cta_threads = options.conflicts and block.get("num_warps", 4) * block.get("warp_size", 64)
    limit_ns = int(min(options.hang_seconds, _LONGEST_LIMIT_SECONDS) * 1e9)
    gpu = cta_threads, block.get("num_ctas", 1), options.multiprocessors
    trace = options.trace.start() if options.trace else 0
    settings = chosen, threads, *gpu, count, ordered, options.profile, limit_ns, trace
    unchecked = launch.kernel.bare, watches_nans, options.watched, survey.flags(options.survey)
    header = _pack_header(code.address, *launch.grid, *settings, *unchecked, *arguments.counts())
    return arguments.pack(header)


def _drop_full_maps(storages: list[Storage]) -> None:
    for storage in storages:
        flags = storage.written.flags
        if flags is not None and library.load().tw_is_full(storage.written.located[0], flags.size):
            storage.written.mark_all_written()


def _forget_lock() -> None:
    global lock
    lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_lock)
