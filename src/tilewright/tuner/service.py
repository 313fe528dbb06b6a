"""The measuring worker: it holds a copy of one call's arguments, and runs compiled configs on it.

A fault poisons a CUDA context for good. Here it ends only this process, which the pool replaces.
"""

import base64
import copy
import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import triton

from tilewright.finding import ProgramId
from tilewright.host.device.memory import unwatched
from tilewright.perf.timer import Hang
from tilewright.targets.builds import Build
from tilewright.targets.compiler.unpacking import unpacked
from tilewright.targets.serialized import SerializedKernel
from tilewright.tuner.call_site import is_descriptor, tensors
from tilewright.tuner.harness import Harness, Plan, Run
from tilewright.tuner.runtime import precompiled

Json = dict[str, Any]
_GEOMETRY = ("shape", "strides", "block_shape")


class Fault(Exception):
    """A config has spoilt this process."""


def save_inputs(
    path: Path, given: Mapping[str, Any], plan: Plan, expected: Mapping[str, Any] | None
) -> None:
    """Write a call's run-time arguments. Views keep their offsets and the storage they share."""
    with unwatched():
        torch.save((dict(given), plan, expected), path)


def job(
    label: str, parcel: SerializedKernel, build: Build, named: Mapping[str, Any], grid: ProgramId
) -> Json:
    """Describe one config's launch, given the arguments that the jit function would get."""
    return {
        "label": label,
        "parcel": [base64.b64encode(part).decode() for part in (parcel.items, parcel.call)],
        "image": build.image,
        "metadata": build.metadata,
        "grid": grid,
        "numbers": {name: each for name, each in named.items() if isinstance(each, int | float)},
        "descriptors": {
            name: {part: list(map(int, getattr(each, part))) for part in _GEOMETRY}
            for name, each in named.items()
            if is_descriptor(each)
        },
    }


def start(setup: Json) -> Callable[[Json], Json]:
    warnings.simplefilter("ignore")
    torch.cuda.set_device(setup["device"])
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    return _Session().answer


class _Session:
    def __init__(self) -> None:
        self._inputs: str | None = None
        self._given: dict[str, Any] = {}
        self._rig: Harness | None = None

    def answer(self, request: Json) -> Json:
        """Load `inputs` unless they are loaded, and try `job` if there is one.

        With no `inputs`, give the memory back.
        """
        if request["inputs"] != self._inputs:
            self._load(request)
        if self._rig is None or "job" not in request:
            return {"product": torch.cuda.get_device_name()}
        label = request["job"]["label"]
        try:
            run = self._launcher(request["job"])
            witnesses = [(each["label"], self._lazy(each)) for each in request["witnesses"]]
            result = self._rig.trial(
                label, run, witnesses, self._rig.cold_time if request["timed"] else None
            )
        except (Hang, torch.OutOfMemoryError):
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                raise Fault(reason) from error
            return {"refusal": reason}
        if result.difference and result.agrees_with is None:
            self._inputs = None  # A wrong config may have written anywhere.
        return dataclasses.asdict(result)

    def _load(self, request: Json) -> None:
        self._inputs, self._given, self._rig = None, {}, None
        torch.cuda.empty_cache()
        if request["inputs"] is None:
            return
        self._given, plan, expected = torch.load(request["inputs"], "cuda", weights_only=False)
        found = dict(pair for item in self._given.items() for pair in tensors(*item))
        self._rig = Harness(found, plan, expected, request["patience"])
        self._inputs = request["inputs"]

    def _lazy(self, job: Json) -> Run:
        return lambda: self._launcher(job)()

    def _launcher(self, job: Json) -> Run:
        with unpacked(SerializedKernel(*map(base64.b64decode, job["parcel"]))) as (
            kernel,
            _,
            named,
        ):
            named |= self._given | job["numbers"]
            for name, geometry in job["descriptors"].items():
                named[name] = copy.copy(named[name])
                vars(named[name]).update(geometry)
            with precompiled(kernel, job["image"], job["metadata"]):
                compiled = kernel.run(grid=job["grid"], warmup=True, **named)
        bound = kernel.signature.bind(**{n: named[n] for n in kernel.arg_names if n in named})
        bound.apply_defaults()
        return functools.partial(compiled[tuple(job["grid"])], *bound.arguments.values())
