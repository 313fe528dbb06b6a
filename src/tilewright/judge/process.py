"""Starts a candidate's process, sends it requests, and enforces its time and memory limits."""

import contextlib
import ctypes
import mmap
import os
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import psutil

from tilewright.checker import error_text
from tilewright.judge import wire
from tilewright.judge.submission import Submission
from tilewright.judge.verdict import Reason
from tilewright.support.workers import Clock, family

_POLL_SECONDS = 0.05


class ProcessStopped(Exception):
    """The candidate's process ended or was killed, for the given `reason`."""

    def __init__(self, rule: str, message: str) -> None:
        self.reason = Reason(rule=rule, message=message)


class CandidateProcess:
    """The referee's handle on a child. It forks at once, so make it before running the reference.

    At the first request the child calls `start(submission, checking)`, and each request names a
    method of the result. The child sets `checking[0]` while the checker runs, not the candidate.
    """

    def __init__(
        self, start: Callable[[Submission, mmap.mmap], Any], submission: Submission
    ) -> None:
        self._options = submission.options
        self._checking = mmap.mmap(-1, 1)
        self._socket, child_end = socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            _serve(child_end, lambda: start(submission, self._checking))
        child_end.close()
        self._socket.settimeout(_POLL_SECONDS)
        self._alive = True
        self._spent = 0.0
        self._bytes_at_start = self._resident_bytes()

    def ask(self, method: str, *args: Any) -> Any:
        release_freed_memory()
        self._clock, self._asked = Clock(self._pid), time.monotonic()
        try:
            wire.send_request(self._write, (method, args))
            answer = wire.receive_answer(self._read)
        except (OSError, EOFError):
            ended = self._how_it_ended()
            if method == "prove":  # Its code has run before, and now gets our symbolic tensors.
                self._stop("checkable", f"the prover {ended}")
            self._stop("runs", f"the candidate's process {ended}")
        except (ValueError, TypeError, AttributeError, KeyError, RuntimeError):
            self._stop("no-patching", "the candidate wrote into its connection to the judge")
        self._spent += self._seconds()
        if "fault" in answer:
            self._stop("checkable", answer["fault"])
        return answer

    @property
    def seconds_left(self) -> float:
        return self._options.seconds - self._spent

    def close(self) -> None:
        if self._alive:
            self._alive = False
            for pid in family(self._pid):
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._socket.close()

    def _write(self, data: memoryview) -> None:
        while data:
            try:
                data = data[self._socket.send(data) :]
            except TimeoutError:
                self._enforce_limits()

    def _read(self, buffer: memoryview) -> None:
        while buffer:
            try:
                if not (count := self._socket.recv_into(buffer)):
                    raise EOFError
                buffer = buffer[count:]
            except TimeoutError:
                self._enforce_limits()

    def _enforce_limits(self) -> None:
        seconds, gigabytes = self._options.seconds, self._options.gigabytes
        if self._resident_bytes() - self._bytes_at_start > gigabytes * 2**30:
            self._exceeded(f"more than {gigabytes:g} GiB of memory", "--gigabytes")
        if self._spent + self._seconds() > seconds:
            self._exceeded(f"more than {seconds:g} s", "--seconds")

    def _exceeded(self, what: str, flag: str) -> NoReturn:
        if self._checking[0]:
            self._stop("checkable", f"checking the kernels took {what}; raise {flag}")
        self._stop("within-limits", f"the candidate took {what}")

    def _seconds(self) -> float:
        """Take the smaller one: a busy machine inflates wall time, and threads inflate CPU time."""
        return min(self._clock.seconds(), time.monotonic() - self._asked)

    def _resident_bytes(self) -> int:
        return psutil.Process(self._pid).memory_info().rss

    def _how_it_ended(self) -> str:
        for _ in range(20):
            if ended := os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_code == os.CLD_EXITED:
                    return f"exited with status {ended.si_status}"
                return f"crashed ({signal.strsignal(ended.si_status)})"
            time.sleep(_POLL_SECONDS)
        return "closed its connection to the judge"

    def _stop(self, rule: str, message: str) -> NoReturn:
        self.close()
        raise ProcessStopped(rule, message)


def release_freed_memory() -> None:
    """The two processes take turns, so neither should keep what it needed in its last one."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it, or needs it.
        trim(0)


def _serve(connection: socket.socket, start: Callable[[], Any]) -> NoReturn:
    def read(buffer: memoryview) -> None:
        while buffer:
            buffer = buffer[connection.recv_into(buffer) or os._exit(0) :]

    try:
        _drop_pipes_and_output(connection.fileno())
        handler = None
        while True:
            method, args = wire.receive_request(read)
            try:
                handler = handler or start()
                answer = getattr(handler, method)(*args)
            except Exception as error:
                answer = {"fault": error_text(error)}
            wire.send_answer(connection.sendall, answer)
            del args, answer
            release_freed_memory()
    finally:
        os._exit(1)


def _drop_pipes_and_output(kept: int) -> None:
    """Replace stdout, stderr and the inherited pipes and sockets, which carry the verdict."""
    null = os.open(os.devnull, os.O_RDWR)
    for link in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):
            number, is_channel = int(link.name), os.readlink(link).startswith(("pipe", "socket"))
            if number in (1, 2) or (is_channel and number != kept):
                os.dup2(null, number)
