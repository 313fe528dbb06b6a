"""What the tunings of one process share: their workers, and what `tilewright tune` asks of them."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tilewright.support.cluster import Cluster
from tilewright.support.workers import Pool, Service
from tilewright.targets.builder import Builder
from tilewright.tuner import runtime

if TYPE_CHECKING:
    from tilewright.tuner.tuning import Tuning

# Workers take seconds to start, and kernels are often tuned in a row. They also hold memory.
_IDLE_SECONDS = 20.0
_MOST_COMPILERS = 16


@dataclass(eq=False, kw_only=True)
class Session:
    """With a `shortlist`, each tuning is gone through and kept in `tunings`, finished or not.

    `again` sets stored trials aside.
    """

    cluster: Cluster | None = None
    shortlist: int = 0
    again: bool = False
    tunings: list["Tuning"] = field(default_factory=list)
    services: dict[int, Service] = field(default_factory=dict)
    """The measuring worker's, by device. A later change of the environment starts no new one."""
    _builder: Builder | None = None
    _bench: Pool | None = None
    _timer: threading.Timer | None = None
    _lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def builder(self) -> Builder:
        if self._builder is None:
            self._builder = Builder(pool=self.cluster.cpu_pool() if self.cluster else None)
        return self._builder

    @property
    def bench(self) -> Pool:
        """The measuring workers. Each has a GPU to itself."""
        self._bench = self._bench or (self.cluster.gpu_pool("inputs") if self.cluster else Pool(1))
        return self._bench

    @property
    def has_gpu(self) -> bool:
        return self.cluster.gpus > 0 if self.cluster else not runtime.is_emulated()

    @property
    def compilers(self) -> int:
        count = self.cluster.processors if self.cluster else len(os.sched_getaffinity(0))
        return min(count, _MOST_COMPILERS)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """Keep other threads' tunings off the GPU, and the workers alive, during this block."""
        with self._lock:
            try:
                yield
            except BaseException:
                self.close()
                raise
            if self._timer:
                self._timer.cancel()
            if self._builder or self._bench:
                self._timer = threading.Timer(_IDLE_SECONDS, self._retire)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            for workers in (self._builder, self._bench):
                if workers:
                    workers.close()
            self._builder = self._bench = self._timer = None
            self.services.clear()

    def _retire(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self.close()


_sessions = [Session()]


def current() -> Session:
    return _sessions[-1]


@contextlib.contextmanager
def using(session: Session) -> Iterator[Session]:
    _sessions.append(session)
    try:
        yield session
    finally:
        _sessions.remove(session)
        session.close()


def _leave_workers_to_parent() -> None:
    _inherited.extend(_sessions)
    _sessions[:] = [Session()]


_inherited: list[Session] = []
"""A forked child keeps these alive, since collecting them would delete the workers' folders."""
os.register_at_fork(after_in_child=_leave_workers_to_parent)
atexit.register(lambda: _sessions[0].close())
