"""Run an operator below autograd: schedule a call once, and repeat it on a fast path."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tilewright.compat.tensors import PLAIN_TENSORS
from tilewright.host import emulation
from tilewright.ops import backends, fast_path, kernels
from tilewright.ops.backends import Backend
from tilewright.ops.fast_path import FastPath
from tilewright.ops.launchers import TritonLaunch
from tilewright.ops.launches import Argument, Launch
from tilewright.ops.schedule import Purpose, Schedule

log = logging.getLogger("tilewright.ops")

Scheduler = Callable[[Schedule, Sequence[Any], Sequence[Any]], Any]
"""Takes a call's arguments and given outputs. Returns its result, or rejects it."""

_MAX_SHAPES, _MAX_FAST_PATHS_PER_SHAPE = 1024, 16


class Runner:
    """Runs the calls of one operator.

    A schedule is reused for all calls with the same layouts, dtypes and constants. The numbers at
    the `varying` positions reach the scheduler as `Argument`s. They may differ between such calls,
    as long as they have the same signs and fit the same dtypes.
    """

    def __init__(self, name: str, scheduler: Scheduler, varying: Collection[int] = ()) -> None:
        self._name, self.scheduler, self.varying = name, scheduler, varying
        self._fast_paths: dict[object, list[tuple[FastPath, str]]] = {}

    def run(self, args: tuple[Any, ...], outs: tuple[Any, ...] = ()) -> Any:
        key = None
        for each in args:
            if type(each) not in PLAIN_TENSORS:
                if not (type(each) in (list, tuple) and each and type(each[0]) in PLAIN_TENSORS):
                    continue
                each = each[0]
            if not each.is_nested:
                key = each.shape, len(outs)
            break
        for path, logged in self._fast_paths.get(key, ()):
            if (result := path(*args, *outs)) is not None:
                if log.isEnabledFor(logging.DEBUG):
                    log.debug(logged)
                return result
        return self._schedule_and_run(args, outs, key)

    def fake(self, args: Sequence[Any]) -> Any:
        """Return the results for fake tensors."""
        return self._schedule(Purpose.SHAPES, args, ())[1]

    def source(self, args: Sequence[Any], outs: Sequence[Any]) -> str:
        launches = self._schedule(Purpose.SOURCE, args, outs)[0].launches
        return "\n\n".join(each.source() for each in dict.fromkeys(it.kernel for it in launches))

    def _schedule(
        self, purpose: Purpose, args: Sequence[Any], outs: Sequence[Any]
    ) -> tuple[Schedule, Any]:
        schedule = Schedule(backends.current(), purpose)
        marked = [
            _marked((at,), each, schedule) if at in self.varying else each
            for at, each in enumerate(args)
        ]
        return schedule, self.scheduler(schedule, marked, outs)

    def _schedule_and_run(self, args: Sequence[Any], outs: Sequence[Any], key: object) -> Any:
        schedule, result = self._schedule(Purpose.RUN, args, outs)
        logged = label(self._name, schedule.backend)
        log.debug(logged)
        ran = []
        for launch in schedule.launches:
            prepared = _prepared(launch, schedule.backend)
            values = (it.number() if isinstance(it, Argument) else it for it in launch.values)
            ran.append((prepared, prepared.run(*values)))
        on_one_device = len({prepared.device for prepared, _ in ran}) == 1
        if on_one_device and key is not None and schedule.repeatable:
            launchers = [prepared.cached(compiled) for prepared, compiled in ran]
            if path := fast_path.make(schedule, args, outs, result, launchers):
                self._remember(key, path, logged)
        return result

    def _remember(self, key: object, path: FastPath, logged: str) -> None:
        if len(self._fast_paths) >= _MAX_SHAPES:
            self._fast_paths.clear()
        older = self._fast_paths.get(key, [])[: _MAX_FAST_PATHS_PER_SHAPE - 1]
        self._fast_paths[key] = [(path, logged), *older]


def label(name: str, backend: Backend) -> str:
    """Return what is logged for a call that a kernel takes."""
    return f"TILEWRIGHT_{backend.name} {name}".upper()


def _marked(place: tuple[int, ...], value: Any, schedule: Schedule) -> Any:
    if type(value) in (list, tuple) and len(place) == 1:
        return [_marked((*place, at), each, schedule) for at, each in enumerate(value)]
    if isinstance(value, torch.Tensor):
        is_number = not value.dim() and value.device.type == "cpu" != schedule.backend.device
    else:
        is_number = type(value) in (bool, int, float, complex)
    if not is_number:
        return value
    schedule.arguments.append(Argument(place, value))
    return schedule.arguments[-1]


def _prepared(launch: Launch, backend: Backend) -> TritonLaunch:
    # A check may compile the kernel for other vendors too, whose compilers lack these options.
    options = {} if emulation() else dict(backend.compiler_options)
    options["num_warps"] = min(launch.warps, backend.max_threads // backend.warp_size)
    device = next(each.device for each in launch.values if isinstance(each, torch.Tensor))
    kernel = kernels.jitted(launch.kernel)
    return TritonLaunch(kernel, options, device, launch.programs, launch.integers)
