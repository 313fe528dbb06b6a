"""The check in progress: where its launches go, and the hooks that other packages may use."""

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, ParamSpec, Protocol

from tilewright.checks.unwritten import Use
from tilewright.errors import UsageError
from tilewright.finding import Finding, Unchecked
from tilewright.host import failures
from tilewright.launch import Kernel, Launch, Storage
from tilewright.support.frames import user_stack
from tilewright.targets import Target

_Arguments = ParamSpec("_Arguments")
_one_thread = threading.RLock()
Multiply = Callable[[Sequence[int], Sequence[int], int, Sequence[int]], None]
"""Takes two factors, the result's address and the sizes, as `execute.multiply` does."""


class Observer(Protocol):
    """Receives what happens in a session."""

    def launch(self, launch: Launch, /) -> None:
        """Run and check a launch. Calls never overlap, whichever threads they come from."""

    def fits(self, launch: Launch, /) -> bool:
        """Whether the target has the resources to launch this autotuning config."""

    def finding(self, finding: Finding, /) -> None: ...

    def skip(self, unchecked: Unchecked, outputs: Collection[Storage], /) -> None:
        """Take note of work that the host could not hand over, and that may write `outputs`."""


class Hook(list[Callable[_Arguments, object]], Generic[_Arguments]):
    """The callbacks for one kind of event. Calling the hook calls them all."""

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        for callback in self:
            callback(*args, **kwargs)

    @contextlib.contextmanager
    def calling(self, callback: Callable[_Arguments, object]) -> Iterator[None]:
        self.append(callback)
        try:
            yield
        finally:
            self.remove(callback)


@dataclass(frozen=True, slots=True)
class Hooks:
    """What can be subscribed to, as in `with session.hooks.launched.calling(callback):`."""

    launching: Hook[[Launch]] = field(default_factory=Hook)
    """The observer is about to take a launch."""
    launched: Hook[[Launch]] = field(default_factory=Hook)
    """The observer has taken a launch."""
    busy: Hook[[bool]] = field(default_factory=Hook)
    """The observer starts (True) or stops (False) working, while the script waits."""
    torch_function: Hook[[Any, Sequence[Any], dict[str, Any]]] = field(default_factory=Hook)
    """The script is about to call a torch function: (func, args, kwargs)."""
    closeness_tested: Hook[[Any, Sequence[Any], dict[str, Any], Any]] = field(default_factory=Hook)
    """The script has called `allclose` or `isclose`: (func, args, kwargs, result)."""
    failed: Hook[[BaseException]] = field(default_factory=Hook)
    """An exception has ended the script, or one of its tests."""
    memory_needed: Hook[[]] = field(default_factory=Hook)
    """Device memory is about to be read outside any torch function, as by a backward pass."""
    survey_needed: Hook[[Launch]] = field(default_factory=Hook)
    """A copy of a launch, on scratch memory, is to be run only to fill in its `survey`."""
    garbage_computed: Hook[[Use]] = field(default_factory=Hook)
    """A part of a PyTorch result depends on memory that a kernel left unwritten."""
    remarked: Hook[[str]] = field(default_factory=Hook)
    """The host has a sentence for the report's summary, which does not change the verdict."""
    forked: Hook[[]] = field(default_factory=Hook)
    """This process is a child that has just been forked."""


class _Thread(threading.local):
    trial: Callable[[Launch], None] | None = None


class Session:
    """A check in progress, for the whole process. Sessions nest, and share their `hooks`.

    `target` is the GPU that it emulates, if it emulates one. `all_configs` says whether every
    config of an autotuned kernel is launched, or only the first. `mode` is the torch function mode
    that makes CPU tensors answer as CUDA tensors. For `devices` and `eager`, see `emulate`.
    """

    current: ClassVar["Session | None"] = None
    """The innermost session, or None if no check is active."""

    def __init__(
        self,
        observer: Observer,
        target: Target | None = None,
        *,
        all_configs: bool = True,
        devices: int | None = None,
        eager: bool = True,
    ) -> None:
        self.devices, self.eager = devices, eager
        self.observer, self.target, self.all_configs = observer, target, all_configs
        self.outer: Session | None = Session.current
        self.hooks: Hooks = self.outer.hooks if self.outer else Hooks()
        self.mode: Any = self.outer.mode if self.outer else None
        self.follows_writes = True
        """Whether memory from `torch.empty` gets a write map."""
        self.time_config: Callable[[Launch], Callable[[], float]] | None = None
        """If set, Triton's autotuner runs no trials. This starts predicting the launch of a config,
        and returns a function that waits for its milliseconds."""
        self.multiply: Multiply | None = None
        """If set, it computes PyTorch's 16-bit matrix products in place of the CPU's BLAS."""
        self._tunings: dict[Kernel, Hashable] = {}
        self._thread = _Thread()
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def active(self) -> Iterator["Session"]:
        if not _one_thread.acquire(blocking=False):
            raise UsageError("another thread of this process is already running a check")
        Session.current = self
        try:
            yield self
        finally:
            Session.current = self.outer
            _one_thread.release()

    def launch(self, launch: Launch) -> None:
        """Give a launch to the observer."""
        if (tuning := self._tunings.get(launch.kernel)) is not None:
            launch = replace(launch, tuning=tuning)
        with self._lock:
            hooks = self.hooks
            if hooks.busy:
                hooks.busy(True)
            try:
                for callback in hooks.launching:
                    callback(launch)
                self.observer.launch(launch)
                for callback in hooks.launched:
                    callback(launch)
            finally:
                if hooks.busy:
                    hooks.busy(False)

    def fits(self, launch: Launch) -> bool:
        """Whether Triton's autotuner would keep this config, and not skip it as too large."""
        assert self.target is not None
        threads = launch.kernel.options["num_warps"] * self.target.warp_size
        with self._lock:
            self.hooks.busy(True)
            try:
                return threads <= self.target.max_threads_per_block and self.observer.fits(launch)
            finally:
                self.hooks.busy(False)

    def skip(self, kernel: str, reason: str, outputs: Collection[Storage] = ()) -> None:
        """Report a kernel, or with no name other work, that is not checked."""
        self.observer.skip(Unchecked(kernel=kernel, reason=reason, frames=user_stack()), outputs)

    def compile_failed(self, error: Exception) -> None:
        """Warn of a kernel that does not compile, unless the autotuner may yet skip its config."""
        if (finding := failures.warning_of(error)) is not None and self.trial is None:
            self.observer.finding(finding)

    @property
    def trial(self) -> Callable[[Launch], None] | None:
        """What takes this thread's launches while it tries an autotuning config."""
        return self._thread.trial

    @contextlib.contextmanager
    def trying_config(self, tuning: Hashable, take: Callable[[Launch], None]) -> Iterator[None]:
        """Send this thread's launches to `take`, as trials of the search that `tuning` names."""

        def trial(launch: Launch) -> None:
            self._tunings[launch.kernel] = tuning
            take(replace(launch, trial=True))

        outer, self._thread.trial = self._thread.trial, trial
        try:
            yield
        finally:
            self._thread.trial = outer


def emulation() -> Session | None:
    """Return the innermost session that emulates a GPU."""
    session = Session.current
    while session is not None and session.target is None:
        session = session.outer
    return session


def emulated_target() -> Target | None:
    return session.target if (session := emulation()) else None


def _after_fork() -> None:
    if Session.current is not None:
        Session.current.hooks.forked()


os.register_at_fork(after_in_child=_after_fork)
