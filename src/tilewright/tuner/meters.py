"""The ways of trying a config: in a worker, in this process, or by the user's `measure`."""

import functools
import json
import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol

import torch

from tilewright.errors import UsageError
from tilewright.support.workers import Reply, Service
from tilewright.targets.builds import Depth
from tilewright.targets.toolchain import Toolchain, settings
from tilewright.tuner import runtime, service, session
from tilewright.tuner.harness import Harness, Plan, Result, Run
from tilewright.tuner.runtime import Shell
from tilewright.tuner.space import Config
from tilewright.tuner.trials import Status, Trial
from tilewright.tuner.tuning import Tuning

Expected = Mapping[str, torch.Tensor] | None

_SERVICE = "tilewright.tuner.service"
# The worker times its own kernels out. This is for a worker that is itself stuck.
_WORKER_SECONDS = 600.0
_ENDINGS: dict[str, Status] = {"Fault": "faulted", "Hang": "hung"}

AT_ONCE: "Future[Any]" = Future()
AT_ONCE.set_result(None)


class Unavailable(Exception):
    """A worker cannot do the measuring, through no fault of a config's."""


class Meter(Protocol):
    """A meter takes configs that are compiled to `depth`, and tries up to `width` at a time.

    Until it has `started`, a trial would only wait.
    """

    depth: Depth
    width: int
    started: "Future[Any]"

    def trials(self, places: Sequence[int], witnesses: Sequence[int], timed: bool) -> list[Trial]:
        """Try configs, and compare their outputs with those of the witnesses."""

    def close(self) -> None: ...


class Replay:
    """The user's `measure`. Nothing runs, so there are no outputs to compare."""

    depth: Depth = "memory"
    width, started = 1, AT_ONCE

    def __init__(self, tuning: Tuning, measure: Callable[[Config], float]) -> None:
        self._tuning, self._measure = tuning, measure

    def trials(self, places: Sequence[int], witnesses: Sequence[int], timed: bool) -> list[Trial]:
        return [self._trial(self._tuning.configs[at]) for at in places]

    def close(self) -> None: ...

    def _trial(self, config: Config) -> Trial:
        try:
            answer = self._measure(config)
        except Exception as error:
            return Trial(status="failed", detail=f"measure raised {_sentence(error)}")
        try:
            seconds = float(answer)
        except (TypeError, ValueError):
            seconds = math.nan
        if not 0 < seconds < math.inf:
            return Trial(status="failed", detail=f"measure returned {answer!r}, and not seconds")
        return Trial(status="ran", seconds=seconds)


class Local:
    """Runs configs on the caller's own tensors. On an emulated GPU, nothing is timed."""

    width, started = 1, AT_ONCE

    def __init__(self, tuning: Tuning, shell: Shell, plan: Plan, expected: Expected) -> None:
        self._tuning, self._shell, self._compares = tuning, shell, expected is None
        self._is_emulated = runtime.is_emulated()
        self.depth: Depth = "memory" if self._is_emulated else "loadable"
        self._rig = Harness(tuning.site.tensors, plan, expected)
        self._token = object()

    def trials(self, places: Sequence[int], witnesses: Sequence[int], timed: bool) -> list[Trial]:
        return [self._trial(at, witnesses, timed and not self._is_emulated) for at in places]

    def close(self) -> None:
        self._rig.restore()

    def _trial(self, at: int, witnesses: Sequence[int], timed: bool) -> Trial:
        labels = self._tuning.labels
        others = [(labels[each], self._witness(each)) for each in witnesses]
        try:
            with self._precompiled(at):
                timer = self._time if timed else None
                result = self._rig.trial(labels[at], self._launcher(at), others, timer)
        except Exception as error:
            return Trial(status=_status(), detail=_sentence(error))
        return _judged(result, labels[at], [name for name, _ in others], self._compares)

    def _witness(self, at: int) -> Run:
        def run() -> None:
            with self._precompiled(at):
                self._launcher(at)()

        return run

    def _precompiled(self, at: int) -> Any:
        build = self._tuning.builds[at]
        return runtime.precompiled(self._tuning.site.function, build.image, build.metadata)

    def _launcher(self, at: int) -> Run:
        run = self._shell.launcher(self._tuning.site, self._tuning.configs[at])
        return runtime.checked(run, self._token) if self._is_emulated else run

    def _time(self, run: Run) -> float:
        if (benchmarker := self._shell.benchmarker) is None:
            return self._rig.cold_time(run)

        def call() -> None:
            self._rig.reset()
            run()

        answer = benchmarker(call, quantiles=(0.5, 0.2, 0.8))
        return float(answer[0] if isinstance(answer, Sequence) else answer) / 1e3


class Isolated:
    """Runs configs in workers, on a copy of the arguments."""

    depth: Depth = "loadable"

    def __init__(self, tuning: Tuning, plan: Plan, expected: Expected) -> None:
        self._tuning, self._compares = tuning, expected is None
        cluster, site = session.current().cluster, tuning.site
        self.width = cluster.gpus if cluster else 1
        self._folder = tempfile.TemporaryDirectory(prefix="tilewright-")
        path = Path(self._folder.name, "inputs.pt")
        self._common = {"inputs": str(path), "patience": _patience()}
        fixed = site.fixed_constants
        variable = {n: site.given[n] for n in site.function.arg_names if n in site.given}
        try:
            given = {name: value for name, value in variable.items() if name not in fixed}
            service.save_inputs(path, given, plan, expected)
        except Exception as error:
            self._folder.cleanup()
            raise Unavailable(f"the arguments cannot be copied: {_sentence(error)}") from error
        self.started = _ask(self._common)
        self._job = functools.cache(self._describe)

    def trials(self, places: Sequence[int], witnesses: Sequence[int], timed: bool) -> list[Trial]:
        if (loaded := self.started.result()).status != "answered":
            raise Unavailable(str(loaded.value))
        if (product := loaded.value["product"]) != (wanted := self._tuning.target.product):
            raise Unavailable(f"the worker has an {product}, but the target is an {wanted}")
        common = {**self._common, "witnesses": list(map(self._job, witnesses)), "timed": timed}
        replies = [_ask({**common, "job": self._job(at)}) for at in places]
        labels = self._tuning.labels
        return [
            self._trial(reply.result(), labels[at], [labels[each] for each in witnesses])
            for at, reply in zip(places, replies, strict=True)
        ]

    def close(self) -> None:
        release()
        self._folder.cleanup()

    def _describe(self, at: int) -> dict[str, Any]:
        tuning, site = self._tuning, self._tuning.site
        if failure := tuning.builds[at].failure:
            raise Unavailable(failure.message)
        named = site.arguments(tuning.configs[at])
        parcel, grid = site.parcel(named), site.grid(named)
        return service.job(tuning.labels[at], parcel, tuning.builds[at], named, grid)

    def _trial(self, reply: Reply, label: str, witnesses: list[str]) -> Trial:
        if reply.status == "answered":
            if "refusal" in reply.value:
                return Trial(status="failed", detail=reply.value["refusal"])
            return _judged(Result(**reply.value), label, witnesses, self._compares)
        if reply.status in ("crashed", "hung"):
            status: Status = "hung" if reply.status == "hung" else "faulted"
            return Trial(status=status, detail=f"its worker {reply.value}")
        ending, _, detail = str(reply.value).partition(": ")
        if ending not in _ENDINGS:
            raise Unavailable(str(reply.value))
        return Trial(status=_ENDINGS[ending], detail=detail)


def release() -> None:
    """Have the worker drop its copy of the arguments. One that is not running yet starts."""
    _ask({"inputs": None})


def _ask(request: Mapping[str, Any]) -> "Future[Reply]":
    shared = session.current()
    device = 0 if shared.cluster else torch.cuda.current_device()
    if device not in shared.services:
        toolchain = Toolchain.find()
        shared.services[device] = Service(
            python=toolchain.python,
            module=_SERVICE,
            setup=json.dumps({"device": device}),
            environment=settings() + toolchain.environment + _triton_folders(),
        )
    return shared.bench.submit(shared.services[device], request, seconds=_WORKER_SECONDS)


def _triton_folders() -> tuple[tuple[str, str], ...]:
    names = ("TRITON_CACHE_DIR", "TRITON_HOME")
    return tuple((name, os.environ[name]) for name in names if name in os.environ)


def _judged(result: Result, label: str, witnesses: list[str], compares: bool) -> Trial:
    if not compares:
        status: Status = "wrong" if result.difference else "ran"
        return Trial(status=status, seconds=result.seconds, detail=result.difference)
    if result.agrees_with is None:
        return Trial(status="ran", seconds=result.seconds, camp=label, detail=result.difference)
    return Trial(status="ran", seconds=result.seconds, camp=witnesses[result.agrees_with])


def _status() -> Status:
    """Tell a launch that was refused from one that has spoilt this process's context."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return "faulted"
    return "failed"


def _patience() -> float:
    text = os.environ.get("TILEWRIGHT_HANG_SECONDS") or "10"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < _WORKER_SECONDS:
        raise UsageError(
            f"TILEWRIGHT_HANG_SECONDS must be a number from 0 to {_WORKER_SECONDS:g}, not {text!r}"
        )
    return seconds


def _sentence(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return type(error).__name__ + "".join(f": {line}" for line in lines[:1])
