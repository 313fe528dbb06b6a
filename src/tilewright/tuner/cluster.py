"""Spreads compiling and measuring over a Ray cluster.

Each Ray actor keeps one ordinary worker, so a crash or a fault ends that worker, and a lost actor
or node has its request sent again.
"""

import json
import logging
import os
import queue
import socket
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tilewright.errors import UsageError
from tilewright.support.workers import Pool, Reply, Service
from tilewright.targets.toolchain import Settings, Toolchain, settings

_RETRIES = 4
_CONNECT_SECONDS = 10
_MOST_ACTORS = 64


class Cluster:
    def __init__(self, address: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise UsageError("--ray needs Ray: pip install 'tilewright[ray]'") from None
        self._ray, self._is_ours = ray, not ray.is_initialized()
        try:
            if self._is_ours:
                _knock(address)
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            theirs = ray.get(ray.remote(_triton_version).options(num_cpus=0).remote())
        except Exception as error:
            self.close()
            reason = str(error).strip().rpartition("\n")[2]
            raise UsageError(f"cannot use the Ray cluster at {address}: {reason}") from None
        resources = ray.cluster_resources()
        self.processors, self.gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        if theirs != _triton_version() or not self.processors:
            self.close()
            raise UsageError(
                f"the Ray cluster at {address} has {self.processors} CPUs and Triton {theirs}, "
                f"but it needs a CPU and Triton {_triton_version()}"
            )

    def compilers(self) -> Pool:
        return _Actors(self._ray, min(self.processors, _MOST_ACTORS), num_cpus=1)

    def benches(self) -> Pool:
        return _Actors(self._ray, min(self.gpus, _MOST_ACTORS), num_cpus=0, num_gpus=1)

    def close(self) -> None:
        if self._is_ours:
            self._ray.shutdown()


class _Actors(Pool):
    """A pool whose workers are on the cluster. An actor is made when all others are busy."""

    def __init__(self, ray: Any, size: int, **resources: int) -> None:
        self._ray = ray
        kind = ray.remote(_Node)
        self._kind = kind.options(max_restarts=-1, max_task_retries=_RETRIES, **resources)
        self._askers = ThreadPoolExecutor(size, "tilewright-ray")
        self._free: queue.LifoQueue[Any] = queue.LifoQueue()
        self._actors: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._making = threading.Lock()
        self._is_closed = False

    def submit(
        self, service: Service, request: object, *, seconds: float, urgent: bool = False
    ) -> "Future[Reply]":
        path = request.get("inputs") if isinstance(request, dict) else None
        if path and path not in self._inputs:
            self._inputs = {path: self._ray.put(Path(path).read_bytes())}
        # Ray fetches a reference that is an argument, and leaves one in a list for when it is used.
        inputs = [self._inputs[path]] if path else []
        portable = replace(service, python="", environment=settings())
        return self._askers.submit(self._ask, portable, request, seconds, inputs, _triton_version())

    def close(self) -> None:
        with self._making:
            self._is_closed = True
            for actor in self._actors:
                self._ray.kill(actor)
        self._askers.shutdown()

    def _ask(self, *question: object) -> Reply:
        with self._making:
            if self._is_closed:
                return Reply("failed", "the workers were stopped")
            if self._free.empty():
                self._actors.append(self._kind.remote())
                self._free.put(self._actors[-1])
            actor = self._free.get()
        try:
            reply: Reply = self._ray.get(actor.ask.remote(*question))
        except self._ray.exceptions.RayError as error:
            reply = Reply("failed", str(error).strip().rpartition("\n")[2])
        self._free.put(actor)
        return reply


class _Node:
    """The actor. It gives a request this node's own interpreter, GPU and copy of the inputs."""

    def __init__(self) -> None:
        self._pool = Pool(1)
        self._folder = tempfile.TemporaryDirectory(prefix="tilewright-")
        self._inputs: Path | None = None

    def ask(
        self, service: Service, request: Any, seconds: float, inputs: list[Any], version: str
    ) -> Reply:
        if version != _triton_version():
            return Reply("failed", f"a node has Triton {_triton_version()}, and not {version}")
        if inputs:
            request = {**request, "inputs": str(self._fetch(Path(request["inputs"]), inputs[0]))}
        if "inputs" in request:
            service = replace(service, setup=json.dumps({"device": 0}))
        toolchain = Toolchain.find()
        environment: Settings = service.environment + toolchain.environment
        service = replace(service, python=toolchain.python, environment=environment)
        return self._pool.submit(service, request, seconds=seconds).result()

    def _fetch(self, theirs: Path, reference: Any) -> Path:
        import ray

        path = Path(self._folder.name, theirs.parent.name)
        if path != self._inputs:
            if self._inputs:
                self._inputs.unlink()
            path.write_bytes(ray.get(reference))
            self._inputs = path
        return path


def _triton_version() -> str:
    import triton

    return str(triton.__version__)


def _knock(address: str) -> None:
    """Fail at once where nothing listens. Ray itself would retry for minutes."""
    place = urlsplit(address if "//" in address else f"//{address}")
    if place.port is not None:
        socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
