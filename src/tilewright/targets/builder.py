"""The client of the compile workers: runs many compiles at a time, and caches them on disk."""

import base64
import hashlib
import os
import pickle
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tilewright.finding import Frame
from tilewright.support import cache, environment
from tilewright.support.workers import Pool, Reply
from tilewright.targets.builds import Architecture, Build, Depth, Failure
from tilewright.targets.listings import Listing
from tilewright.targets.serialized import SerializedKernel
from tilewright.targets.threads import ThreadMap
from tilewright.targets.toolchain import Toolchain, settings

T = TypeVar("T")

_DIAGNOSTIC = re.compile(r'^(?:loc\(.*?"?([^"(]+)":|(.+?):)(\d+):(\d+)\S*: error: (.+)', re.M)
_ERROR_LINE = re.compile(r"^.*(?:Assertion .* failed|LLVM ERROR|UNREACHABLE|\berror: ).*", re.M)
_KEPT_LINES = 6
_QUICK = ("front end", "memory")
_SET_BY_TARGET = {"arch", "warp_size"}


class Builder:
    """A pool of compile workers with a cache. They use the Triton of `python`, if one is given."""

    def __init__(self, python: str | os.PathLike[str] | None = None, pool: Pool | None = None):
        self._toolchain = Toolchain.find(python)
        self._own = self._toolchain if python is None else Toolchain.find()
        self._seconds = environment.seconds("TILEWRIGHT_COMPILE_SECONDS", 120)
        self._pool = pool or Pool()
        self._results: dict[Path, Future[Any]] = {}

    @property
    def has_own_triton(self) -> bool:
        """Whether the workers use this process's Triton, so that they can read its IR."""
        return self._toolchain.triton == self._own.triton

    def build(
        self, kernel: SerializedKernel, target: Architecture, depth: Depth = "binary"
    ) -> "Future[Build]":
        """Start a compile, unless its result is known. A quick one jumps the queue."""
        from triton import knobs

        names_lines = not knobs.compilation.disable_line_info
        request = {"kernel": kernel.to_json(), "depth": depth, "names_lines": names_lines}
        return self._submit(self._toolchain, target, request, _build)

    def round_trips(self, kernel: SerializedKernel, target: Architecture) -> bool:
        """Whether this process's Triton, which accepted a kernel, also accepts it in a worker.

        If not, serializing changed the kernel, and a worker's front-end error is not its fault.
        """
        request = {"kernel": kernel.to_json(), "depth": "front end"}
        return self._submit(self._own, target, request, _build).result().failure is None

    def thread_map(
        self, ttir: str, options: Mapping[str, Any], target: Architecture
    ) -> "Future[ThreadMap | str]":
        """Start compiling TTIR for its ThreadMap. A string is the reason why there is none.

        The worker uses this process's Triton, since the TTIR is in that release's dialect.
        """
        return self._submit(self._own, target, _from_ir(ttir, options), _result_or_reason)

    def listing(
        self, ttir: str, options: Mapping[str, Any], target: Architecture
    ) -> "Future[Listing | str]":
        """Start compiling TTIR for its Listing, in the same way."""
        request = _from_ir(ttir, options) | {"lists": True}
        return self._submit(self._own, target, request, _result_or_reason)

    def key(self, target: Architecture, subject: object) -> str:
        """Return a cache key for something that is derived from this compiler's output."""
        return _key(self._toolchain, target, subject)

    def forked(self) -> None:
        """Leave the workers, and the answers that they still owe, to the parent process."""
        self._pool, self._results = Pool(), {}

    def close(self) -> None:
        self._pool.close()

    def _submit(
        self,
        toolchain: Toolchain,
        target: Architecture,
        request: Mapping[str, Any],
        decode: Callable[[Reply], T],
    ) -> "Future[T]":
        path = cache.directory("builds") / _key(toolchain, target, request)
        if path in self._results:
            return self._results[path]
        result = self._results[path] = Future()
        if stored := cache.read(path):
            result.set_result(pickle.loads(stored))
            return result

        def finish(asked: "Future[Reply]") -> None:
            try:
                value = decode(reply := asked.result())
                # A timeout, a signal or a full disk says more about this machine than the kernel.
                if reply.status in ("answered", "crashed"):
                    cache.write(path, pickle.dumps(value))
                result.set_result(value)
            except Exception as error:  # The pool would drop it, and leave the caller waiting.
                result.set_exception(error)

        service, urgent = toolchain.service(target.name), request.get("depth") in _QUICK
        asked = self._pool.submit(service, request, seconds=self._seconds, urgent=urgent)
        asked.add_done_callback(finish)
        return result


def _key(toolchain: Toolchain, target: Architecture, subject: object) -> str:
    whole = repr((toolchain.fingerprint, settings(), target.name, subject))
    return hashlib.sha256(whole.encode()).hexdigest()


def _unpickled(reply: Reply) -> Any:
    return pickle.loads(base64.b64decode(reply.value))


def _from_ir(ttir: str, options: Mapping[str, Any]) -> dict[str, Any]:
    names = sorted(options.keys() - _SET_BY_TARGET)
    plain = {name: options[name] for name in names if isinstance(options[name], int | str)}
    return {"ttir": ttir, "options": plain}


def _result_or_reason(reply: Reply) -> Any:
    return _unpickled(reply) if reply.status == "answered" else str(reply.value)


def _build(reply: Reply) -> Build:
    if reply.status == "failed":
        return Build.unknown(f"the compiler's process could not do its work: {reply.value}")
    if reply.status != "answered":
        failure = Failure(stage="back end", message=f"the compiler {reply.value}")
        lines = _ERROR_LINE.findall(reply.output) or reply.output.splitlines()
        return Build(failure=replace(failure, details=_brief(lines)))
    build: Build = _unpickled(reply)
    if build.failure and not build.failure.frames and not build.failure.skippable:
        return replace(build, failure=_with_printed_reason(build.failure, reply.output))
    return build


def _with_printed_reason(failure: Failure, output: str) -> Failure:
    """A pass that fails raises a generic exception, and prints the real reason to stderr."""
    reasons = [line for line in _ERROR_LINE.findall(output) if "Failures have been" not in line]
    if not reasons:
        return failure
    if found := _DIAGNOSTIC.match(reasons[0]):
        frame = Frame(found[1] or found[2], int(found[3]), int(found[4]))
        return replace(failure, message=found[5], frames=(frame,))
    return replace(
        failure, message=f"a compiler pass failed: {failure.message}", details=_brief(reasons)
    )


def _brief(lines: list[str]) -> tuple[str, ...]:
    distinct = dict.fromkeys(line.strip()[-400:] for line in lines if line.strip())
    return tuple(distinct)[-_KEPT_LINES:]
