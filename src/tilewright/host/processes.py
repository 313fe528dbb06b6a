"""Child processes. What happens there never reaches this process's report, so it is unchecked."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import astuple
from multiprocessing import get_start_method
from multiprocessing.process import BaseProcess
from typing import Any

from tilewright.finding import Finding, Frame, Unchecked
from tilewright.host.observer import Observer
from tilewright.launch import Launch
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches

_PYTHON = re.compile(r"""(?:^|[\s/'"])(?:python[\d.]*|pytest|torchrun|[^\s/]+\.py)(?:$|[\s'"])""")
_LAUNCH_NO_KERNELS = (
    "tilewright",
    "torch._inductor",
    "torch.utils",
    "triton.backends",
    "triton.knobs",
    "triton.runtime",
)
_PLUMBING = ("concurrent", "multiprocessing", "subprocess", __name__, "tilewright.support.patches")


class _ForkAware:
    """An observer that, in a forked child, leaves word of each kernel for the parent."""

    innermost: "_ForkAware | None" = None

    def __init__(self, observer: Observer, notes: int) -> None:
        self._observer, self._notes, self._parent = observer, notes, os.getpid()
        self._noted: set[str] = set()
        self._bytes_read = 0

    def launch(self, launch: Launch, /) -> None:
        if os.getpid() != self._parent:
            self._note(launch.kernel.name, launch.frames)
        self._observer.launch(launch)

    def fits(self, launch: Launch, /) -> bool:
        return not hasattr(self._observer, "fits") or bool(self._observer.fits(launch))

    def finding(self, finding: Finding, /) -> None:
        if os.getpid() != self._parent:
            self._note(finding.kernel, finding.frames)
        self._observer.finding(finding)

    def unchecked(self, unchecked: Unchecked, /) -> None:
        if os.getpid() != self._parent:
            self._note(unchecked.kernel, unchecked.frames)
        self._observer.unchecked(unchecked)

    def _note(self, kernel: str, frames: tuple[Frame, ...]) -> None:
        if kernel not in self._noted:
            self._noted.add(kernel)
            os.write(self._notes, json.dumps([kernel, *map(astuple, frames)]).encode() + b"\n")

    def collect(self) -> None:
        if os.getpid() != self._parent:
            return
        news = os.pread(self._notes, os.fstat(self._notes).st_size, self._bytes_read)
        self._bytes_read += len(news)
        for kernel, *places in map(json.loads, dict.fromkeys(news.splitlines())):
            frames = tuple(Frame(*place) for place in places)
            reason = "it was launched in a forked child process"
            self._observer.unchecked(Unchecked(kernel=kernel, reason=reason, frames=frames))


def watch(patches: Patches, observer: Observer) -> Observer:
    """Report child processes to `observer`, and return the one that launches should go to."""
    notes = patches.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
    watcher = _ForkAware(observer, notes.fileno())
    patches.callback(watcher.collect)
    patches.set(_ForkAware, "innermost", watcher)

    def started(what: str) -> None:
        if _ForkAware.innermost is watcher and not _started_by(_LAUNCH_NO_KERNELS):
            reason = f"kernels in a child process ({what}) are not checked; check it on its own"
            watcher.unchecked(Unchecked(kernel="", reason=reason, frames=user_stack()))

    def start(original: Callable[..., None], process: Any) -> None:
        if (getattr(process, "_start_method", None) or get_start_method()) != "fork":
            started("multiprocessing")
        original(process)

    def join(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        watcher.collect()

    def note_command(command: Any) -> None:
        words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command[:1]
        if found := _PYTHON.search(" ".join(map(os.fsdecode, words))):
            started(found[0].strip(" /'\""))

    def popen(original: Callable[..., None], child: Any, args: Any, *rest: Any, **kw: Any) -> None:
        args = args if isinstance(args, (str, bytes, os.PathLike, list, tuple)) else list(args)
        original(child, args, *rest, **kw)
        note_command(args)

    def system(original: Callable[..., int], command: Any) -> int:
        note_command(command)
        return original(command)

    patches.wrap(BaseProcess, "start", start)
    patches.wrap(BaseProcess, "join", join)
    patches.wrap(subprocess.Popen, "__init__", popen)
    patches.wrap(os, "system", system)
    return watcher


def _started_by(modules: tuple[str, ...]) -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__", "").startswith(modules))
