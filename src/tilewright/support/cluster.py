"""Worker pools on a Ray cluster.

Each Ray actor runs one ordinary worker process, so a crash or a GPU fault ends only that worker.
If an actor or a node is lost, Ray sends its request again.
"""

import importlib
import logging
import os
import queue
import socket
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tilewright.errors import UsageError
from tilewright.support.workers import Pool, Reply, Service

_RETRIES = 4
_CONNECT_SECONDS = 10
_MOST_ACTORS = 64


@dataclass(frozen=True, slots=True)
class Requirement:
    """A package that every node must have in the same version as this process.

    `settings` is called here, and returns the environment variables to send with a request. `find`
    is called on a node, and returns an object with the `python` and `environment` for its worker.
    """

    package: str
    settings: Callable[[], tuple[tuple[str, str], ...]]
    find: Callable[[], Any]

    def installed(self) -> str:
        return f"{self.package} {importlib.import_module(self.package).__version__}"


class Cluster:
    """A connection to a Ray cluster."""

    def __init__(self, address: str, requirement: Requirement) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise UsageError("--ray needs Ray: pip install 'tilewright[ray]'") from None
        self._ray, self._is_ours = ray, not ray.is_initialized()
        self._requirement = requirement
        try:
            if self._is_ours:
                _check_listening(address)
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            ask = ray.remote(Requirement.installed).options(num_cpus=0)
            theirs = ray.get(ask.remote(requirement))
        except Exception as error:
            self.close()
            reason = str(error).strip().rpartition("\n")[2]
            raise UsageError(f"cannot use the Ray cluster at {address}: {reason}") from None
        resources = ray.cluster_resources()
        self.processors, self.gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        if theirs != (ours := requirement.installed()) or not self.processors:
            self.close()
            raise UsageError(
                f"the Ray cluster at {address} has {self.processors} CPUs and {theirs}, "
                f"but it needs a CPU and {ours}"
            )

    def cpu_pool(self) -> Pool:
        """Return a pool with a worker for each CPU."""
        return _ActorPool(self._ray, self._requirement, self.processors, None, num_cpus=1)

    def gpu_pool(self, file_key: str | None = None) -> Pool:
        """Return a pool with a worker for each GPU, which that worker sees as device 0.

        If a request has a path under `file_key`, its worker gets the path of a copy on its node.
        """
        resources = {"num_cpus": 0, "num_gpus": 1}
        return _ActorPool(self._ray, self._requirement, self.gpus, file_key, **resources)

    def close(self) -> None:
        if self._is_ours:
            self._ray.shutdown()


class _ActorPool(Pool):
    """A pool whose workers are on the cluster. An actor is made when all others are busy."""

    def __init__(
        self, ray: Any, requirement: Requirement, size: int, file_key: str | None, **resources: int
    ) -> None:
        self._ray, self._requirement, self._file_key = ray, requirement, file_key
        options = {"max_restarts": -1, "max_task_retries": _RETRIES, **resources}
        self._actor_class = ray.remote(_Actor).options(**options)
        self._executor = ThreadPoolExecutor(min(size, _MOST_ACTORS), "tilewright-ray")
        self._free: queue.LifoQueue[Any] = queue.LifoQueue()
        self._actors: list[Any] = []
        self._uploaded: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def submit(
        self, service: Service, request: object, *, seconds: float, urgent: bool = False
    ) -> "Future[Reply]":
        files = {}
        if isinstance(request, dict) and (path := request.get(self._file_key)):
            if path not in self._uploaded:
                self._uploaded = {path: self._ray.put(Path(path).read_bytes())}
            # Ray would fetch a reference that is itself an argument, even for a node that has it.
            files[self._file_key] = self._uploaded[path]
        portable = replace(service, python="", environment=self._requirement.settings())
        return self._executor.submit(self._ask, portable, request, seconds, files)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for actor in self._actors:
                self._ray.kill(actor)
        self._executor.shutdown()

    def _new_actor(self) -> Any:
        requirement = self._requirement
        self._actors.append(self._actor_class.remote(requirement, requirement.installed()))
        return self._actors[-1]

    def _ask(self, *question: object) -> Reply:
        with self._lock:
            if self._is_closed:
                return Reply("failed", "the workers were stopped")
            actor = self._new_actor() if self._free.empty() else self._free.get()
        try:
            reply: Reply = self._ray.get(actor.ask.remote(*question))
        except self._ray.exceptions.RayError as error:
            reply = Reply("failed", str(error).strip().rpartition("\n")[2])
        self._free.put(actor)
        return reply


class _Actor:
    """A Ray actor. It runs requests with its node's own interpreter and copy of their file."""

    def __init__(self, requirement: Requirement, version: str) -> None:
        self._requirement, self._version = requirement, version
        self._pool = Pool(1)
        self._folder = tempfile.TemporaryDirectory(prefix="tilewright-")
        self._file: Path | None = None

    def ask(self, service: Service, request: Any, seconds: float, files: dict[str, Any]) -> Reply:
        if (installed := self._requirement.installed()) != self._version:
            return Reply("failed", f"a node has {installed}, and not {self._version}")
        for key, reference in files.items():
            request[key] = str(self._download(reference))
        local = self._requirement.find()
        environment = service.environment + local.environment
        service = replace(service, python=local.python, environment=environment)
        return self._pool.submit(service, request, seconds=seconds).result()

    def _download(self, reference: Any) -> Path:
        """Return the path of a copy of an uploaded file. Only the latest one is kept."""
        import ray

        if (path := Path(self._folder.name, reference.hex())) != self._file:
            if self._file:
                self._file.unlink()
            path.write_bytes(ray.get(reference))
            self._file = path
        return path


def _check_listening(address: str) -> None:
    """Fail at once where nothing listens. Ray itself would retry for minutes."""
    place = urlsplit(address if "//" in address else f"//{address}")
    if place.port is not None:
        socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
