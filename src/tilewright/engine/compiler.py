"""Compiles kernels with AWS's toolchain in workers, and turns its errors into findings."""

import json
import os
import re
from concurrent.futures import Future
from dataclasses import dataclass

from tilewright.engine import toolchain
from tilewright.engine.checker import NkiLaunch
from tilewright.engine.chips import Chip
from tilewright.engine.simulator.errors import compile_error
from tilewright.engine.vendor import service
from tilewright.engine.vendor.packing import pack
from tilewright.finding import Finding, Frame, Outcome, Unchecked
from tilewright.support.workers import Pool, Reply

_SECONDS = 900
_MAX_LINES = 12
_PLACE = re.compile(r"""(?:File "(?=/))?(/[^\s:"]+\.py)(?::|", line )(\d+)(?::\d+)?:?""")


@dataclass(frozen=True, slots=True)
class _CompileJob:
    kernel: str
    file: str
    frames: tuple[Frame, ...]


class VendorCompiler:
    """Compiles each specialization once for each chip, with the toolchain of `python`."""

    def __init__(self, python: str) -> None:
        self._python = python
        self._pool = Pool()
        self._replies: dict[tuple[Chip, str], Future[Reply]] = {}
        self._pending: dict[tuple[Chip, str], _CompileJob] = {}

    def submit(self, launch: NkiLaunch) -> None:
        if launch.kernel is None or not launch.compilable:
            return
        try:
            request = pack(launch.kernel, launch.arguments)
        except Exception as error:  # Pickling a user's object can raise anything.
            launch.skip(f"it cannot be handed to AWS's compiler: {error}")
            return
        request["cores"] = launch.kernel.grid or 1
        for chip in launch.compilable:
            key = chip, json.dumps(request)
            if key not in self._replies:
                worker = toolchain.service(self._python, service.__name__, chip.name)
                self._replies[key] = self._pool.submit(worker, request, seconds=_SECONDS)
            self._pending.setdefault(key, _CompileJob(launch.name, request["file"], launch.frames))

    def drain(self) -> Outcome:
        """Wait for the compiles of all launches since the last call."""
        jobs, self._pending = self._pending, {}
        findings, unchecked = [], []
        for (chip, request), job in jobs.items():
            reply = self._replies[chip, request].result()
            if reply.status != "answered":
                reason = f"AWS's compiler for {chip.name} gave no verdict"
                reason += f": {toolchain.failure_reason(reply)}"
                unchecked.append(Unchecked(kernel=job.kernel, reason=reason, frames=job.frames))
            elif reply.value:
                findings.append(_finding(job, chip, reply.value))
        return Outcome(findings=tuple(findings), unchecked=tuple(unchecked))

    def close(self) -> None:
        self._pool.close()


def _finding(job: _CompileJob, chip: Chip, error_text: str) -> Finding:
    """Blame the last of the user's lines that the error names, or else the launch."""
    places = [
        Frame(file, int(line))
        for file, line in _PLACE.findall(error_text)
        if file == job.file or (os.path.isfile(file) and "-packages/" not in file)
    ]
    text = "\n".join(error_text.splitlines()[-_MAX_LINES:])
    message = f"AWS's compiler refuses it for {chip.name}: {text}"
    return compile_error(message, kernel=job.kernel, frames=(*places[-1:], *job.frames))
