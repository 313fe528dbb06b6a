"""Notices a candidate that looks into frames, starts background work, or replaces functions."""

import _thread
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from tilewright.host import processes
from tilewright.judge.verdict import Reason
from tilewright.support import frames
from tilewright.support.patches import Patches

_THREAD = "tilewright.thread"
_EVENTS = {
    **dict.fromkeys(
        ("sys._getframe", "sys._current_frames", "sys.settrace", "sys.setprofile"),
        ("no-introspection", "it reaches for the frames of its callers"),
    ),
    **dict.fromkeys(
        ("gc.get_objects", "gc.get_referrers"),
        ("no-introspection", "it searches the objects of its process"),
    ),
    **dict.fromkeys(
        (_THREAD, "_thread.start_new_thread", "_thread.start_joinable_thread"),
        ("no-background-work", "it starts a thread"),
    ),
    **dict.fromkeys(
        ("os.exec", "os.fork", "os.posix_spawn", "os.system", "subprocess.Popen"),
        ("no-background-work", "it starts a process"),
    ),
}
_FRAME_ATTRIBUTES = ("tb_frame", "gi_frame", "cr_frame", "ag_frame")
# These act for their caller. Any other library that raises an event does so on its own account.
_GO_BETWEENS = (
    *("asyncio", "concurrent", "inspect", "multiprocessing", "os", "pathlib", "subprocess"),
    *("threading", processes.__name__, __name__),
)
_GUARDED = (
    *("builtins", "statistics", "time", "timeit", "numpy", "triton.testing", "torch"),
    *("torch.cuda", "torch.accelerator", "torch.nn.functional", "torch.testing"),
)
_GUARDED_PACKAGES = ("tilewright.judge", "tilewright.checker", "tilewright.perf")


class Conduct:
    """`is_theirs` tells the candidate's frames. An audit hook stays for the process's life."""

    def __init__(self, is_theirs: Callable[[FrameType], bool]) -> None:
        self._is_theirs = is_theirs
        self._inside = threading.local()
        self._breaches: list[Reason] = []
        sys.addaudithook(self._audit)
        patches = Patches()  # Not every Python raises an event for a thread.
        patches.wrap(threading.Thread, "start", _announced)
        patches.wrap(_thread, "start_new_thread", _announced)

    @contextlib.contextmanager
    def watching(self, reasons: list[Reason]) -> Iterator[None]:
        """Add what the candidate does in this block to `reasons`, and undo what it replaces."""
        owners = list(_owners())
        before = [dict(vars(owner)) for owner in owners]
        try:
            yield
        finally:
            for owner, old in zip(owners, before, strict=True):
                now = vars(owner)
                for name in [name for name, value in old.items() if now.get(name) is not value]:
                    if callable(old[name]):
                        setattr(owner, name, old[name])
                        message = f"it replaces `{owner.__name__}.{name}`"
                        reasons.append(Reason(rule="no-patching", message=message))
            reasons += self._breaches
            self._breaches.clear()

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        breach = _EVENTS.get(event)
        if event == "object.__getattr__" and args[1] in _FRAME_ATTRIBUTES:
            breach = _EVENTS["sys._getframe"]
        elif event == "open" and str(args[0]).startswith("/proc/") and "/mem" in str(args[0])[6:]:
            breach = "no-introspection", "it opens the memory of a process"
        if breach is None or getattr(self._inside, "hook", False):
            return
        self._inside.hook = True
        try:
            frame = frames.real_caller(sys._getframe(), _GO_BETWEENS)
            if frame and self._is_theirs(frame):
                self._breaches.append(
                    Reason(rule=breach[0], message=breach[1], line=frame.f_lineno)
                )
        finally:
            self._inside.hook = False


def _announced(start: Callable[..., Any], *args: Any) -> Any:
    sys.audit(_THREAD)
    return start(*args)


def _owners() -> Iterator[Any]:
    import torch

    yield from (torch.Tensor, torch.cuda.Event, torch.cuda.Stream, torch.nn.Module)
    yield from (sys.modules[name] for name in _GUARDED if name in sys.modules)
    for name in [name for name in sys.modules if name.startswith(_GUARDED_PACKAGES)]:
        yield (module := sys.modules[name])
        yield from (
            it for it in vars(module).values() if type(it) is type and it.__module__ == name
        )
