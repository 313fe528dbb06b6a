"""Runs a kernel's function on each core, and turns whatever ends it into a finding."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tilewright.engine.simulator import capacity, stacks
from tilewright.engine.simulator.errors import CoreStopped, NotSimulated, Rejected
from tilewright.engine.simulator.marshalling import Marshaller
from tilewright.engine.simulator.run import ChipRun, Core, running
from tilewright.finding import Finding

# A tile's matmul is too small for BLAS threads: on a busy machine they make it ten times slower.
_BLAS = ThreadpoolController().select(user_api="blas")
_POLL_SECONDS = 0.05
_STOP_ATTEMPTS = 40


@dataclass(frozen=True, slots=True)
class RunResult:
    """How a run ended: with `results` for the caller, or an `error` that `cause` explains."""

    results: Callable[[], Any] = lambda: None
    error: Exception | None = None
    cause: Finding | None = None


def simulate(
    run: ChipRun, function: Callable[..., Any], arguments: Mapping[str, Any], hang_seconds: float
) -> RunResult:
    """Run a kernel's function, with one thread for each core. The findings are left in `run`."""
    marshaller = Marshaller(run)
    returned: dict[int, Any] = {}
    errors: list[Exception] = []

    def work(core: Core) -> None:
        running.core = core
        with run.scheduler, np.errstate(all="ignore"):
            try:
                if core.index + 1 < len(threads):
                    threads[core.index + 1].start()
                if not run.stopped:
                    own = {name: marshaller.argument(name, x) for name, x in arguments.items()}
                    returned[core.index] = stacks.call_kernel(function, own)
            except Exception as error:
                errors.append(error)
            except (CoreStopped, SystemExit):
                pass
            run.stopped |= core.index not in returned
            core.finished = True
            run.scheduler.notify_all()

    threads = [threading.Thread(target=work, args=(core,), daemon=True) for core in run.cores]
    with _BLAS.limit(limits=1):
        threads[0].start()
        try:
            _watch(run, threads, hang_seconds)
        finally:
            _stop(run, threads)
    for core in run.cores:
        capacity.check(core)
    if errors:
        return RunResult(error=errors[0], cause=_explain(run, errors[0]))
    if len(returned) < len(threads):
        return RunResult(error=RuntimeError(f"`{run.kernel}` did not finish"), cause=run.fatal)
    marshaller.check_outputs(returned[0])
    return RunResult(lambda: marshaller.results(returned[0]))


def _watch(run: ChipRun, threads: list[threading.Thread], hang_seconds: float) -> None:
    """Join the cores, or report a hang if they stop storing to new addresses in HBM."""
    stores, since = 0, time.process_time()
    for thread in threads:
        while thread.is_alive():
            thread.join(_POLL_SECONDS)
            if len(run.stores) > stores:
                stores, since = len(run.stores), time.process_time()
            elif time.process_time() - since > hang_seconds:
                busy = next((core.index for core in run.cores if core.is_runnable()), 0)
                frame = sys._current_frames().get(threads[busy].ident or 0)
                run.fatal = run.report(
                    "hang",
                    f"the kernel has stored nothing new for {hang_seconds:g} s",
                    at=stacks.stack(frame) if frame else (),
                    help="if it is only slow, raise `--hang-seconds`",
                )
                return


def _stop(run: ChipRun, threads: list[threading.Thread]) -> None:
    """End the threads with an asynchronous exception, as a loop may never call the simulator."""
    run.stopped = True
    for _ in range(_STOP_ATTEMPTS):
        for core, thread in zip(run.cores, threads, strict=True):
            if thread.is_alive():
                if not core.finished and _is_in_kernel(thread):
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(CoreStopped)
                    )
                thread.join(_POLL_SECONDS)


def _is_in_kernel(thread: threading.Thread) -> bool:
    """Whether a thread is running kernel code. A blocked one checks `stopped` when it wakes."""
    frame = sys._current_frames().get(thread.ident or 0)
    return bool(frame and frame.f_globals["__name__"] != "threading" and stacks.stack(frame))


def _explain(run: ChipRun, error: Exception) -> Finding | None:
    """A device compile evaluates the kernel's Python, so an exception in it is a compile error."""
    calls, ours = stacks.raised_at(error)
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    rejected = isinstance(error, Rejected)
    if isinstance(error, NotSimulated):
        run.skip(f"the simulator lacks {error}, so the kernel was not run past it", calls)
    elif isinstance(error, MemoryError) or (ours and not rejected):
        run.skip(f"the simulator could not follow this call ({text})", calls)
    else:
        for found in run.findings.values():
            if rejected and found.kind == "out-of-bounds":
                return found  # The shape error follows from it.
        message = str(error) if rejected else f"the kernel raises {text}"
        # The script may catch the exception on purpose. If not, the warning becomes an error.
        return run.report("compile", message, at=calls, severity="warning")
    return None
