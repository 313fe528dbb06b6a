"""Compiles packed kernels in workers, many at a time, and remembers the results on disk."""

import base64
import dataclasses
import hashlib
import json
import math
import os
import re
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from tilewright.errors import UsageError
from tilewright.finding import Frame
from tilewright.support import cache
from tilewright.support.workers import Pool, Reply
from tilewright.targets.builds import Build, Depth, Failure
from tilewright.targets.gpus import Target
from tilewright.targets.serialized import SerializedKernel
from tilewright.targets.toolchain import Toolchain, settings

_DIAGNOSTIC = re.compile(r'^(?:loc\(.*?"?([^"(]+)":|(.+?):)(\d+):(\d+)\S*: error: (.+)', re.M)
_COMPLAINT = re.compile(r"^.*(?:Assertion .* failed|LLVM ERROR|UNREACHABLE|\berror: ).*", re.M)
_KEPT_LINES = 6
_QUICK = ("front end", "memory")


class Builder:
    def __init__(self, python: str | os.PathLike[str] | None = None, pool: Pool | None = None):
        self._toolchain = Toolchain.find(python)
        self._own = self._toolchain if python is None else Toolchain.find()
        self._seconds = time_limit()
        self._pool = pool or Pool()
        self._builds: dict[Path, Future[Build]] = {}

    def build(
        self, parcel: SerializedKernel, target: Target, depth: Depth = "binary"
    ) -> "Future[Build]":
        """Start a compile, unless its result is known. A quick one jumps the queue."""
        return self._start(self._toolchain, parcel, target, depth)

    def travels(self, parcel: SerializedKernel, target: Target) -> bool:
        """Whether a kernel that this process's front end took for `target` arrives as it left.

        Ask this before blaming a kernel for an error of a worker's front end.
        """
        return self._start(self._own, parcel, target, "front end").result().failure is None

    def key(self, target: Target, question: object) -> str:
        """Return a name for an answer that depends on this compiler."""
        return answer_key(self._toolchain, target, question)

    def close(self) -> None:
        self._pool.close()

    def _start(
        self, toolchain: Toolchain, parcel: SerializedKernel, target: Target, depth: Depth
    ) -> "Future[Build]":
        path = cache.directory("builds") / answer_key(toolchain, target, (depth, parcel))
        if path in self._builds:
            return self._builds[path]
        build = self._builds[path] = Future()
        if stored := cache.read(path):
            build.set_result(Build.from_json(json.loads(stored)))
            return build

        def finish(asked: "Future[Reply]") -> None:
            reply = asked.result()
            made = _read(reply)
            # A deadline, a signal or a full disk says more about this machine than the kernel.
            if reply.status in ("answered", "crashed"):
                cache.write(path, json.dumps(dataclasses.asdict(made)).encode())
            build.set_result(made)

        request = {
            "items": base64.b64encode(parcel.items).decode(),
            "call": base64.b64encode(parcel.call).decode(),
            "depth": depth,
        }
        service = toolchain.service(target)
        asked = self._pool.submit(service, request, seconds=self._seconds, urgent=depth in _QUICK)
        asked.add_done_callback(finish)
        return build


def answer_key(toolchain: Toolchain, target: Target, question: object) -> str:
    whole = repr((toolchain.fingerprint, settings(), target.name, question))
    return hashlib.sha256(whole.encode()).hexdigest()


def time_limit() -> float:
    text = os.environ.get("TILEWRIGHT_COMPILE_SECONDS") or "120"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise UsageError(f"TILEWRIGHT_COMPILE_SECONDS must be a positive number, not {text!r}")
    return seconds


def _read(reply: Reply) -> Build:
    if reply.status == "failed":
        message = f"the compiler's process could not do its work: {reply.value}"
        return Build(failure=Failure(stage="transit", message=message))
    if reply.status != "answered":
        failure = Failure(stage="back end", message=f"the compiler {reply.value}")
        said = _COMPLAINT.findall(reply.output) or reply.output.splitlines()
        return Build(failure=replace(failure, details=_brief(said)))
    build = Build.from_json(reply.value)
    if build.failure and not build.failure.frames and not build.failure.skippable:
        return replace(build, failure=_explained(build.failure, reply.output))
    return build


def _explained(failure: Failure, output: str) -> Failure:
    """A pass that fails raises an exception that says nothing, and prints the reason."""
    reasons = [line for line in _COMPLAINT.findall(output) if "Failures have been" not in line]
    if not reasons:
        return failure
    if found := _DIAGNOSTIC.match(reasons[0]):
        frame = Frame(found[1] or found[2], int(found[3]), int(found[4]))
        return replace(failure, message=found[5], frames=(frame,))
    return replace(
        failure, message=f"a compiler pass failed: {failure.message}", details=_brief(reasons)
    )


def _brief(lines: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(line.strip()[-400:] for line in lines if line.strip()))[
        -_KEPT_LINES:
    ]
