"""The measuring worker: it holds a copy of one call's arguments, and runs compiled configs on it.

A fault makes a CUDA context unusable. Here that ends only this process, which the pool replaces.
"""

import copy
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

from tilewright.compat import arguments
from tilewright.compat.tensors import unwatched
from tilewright.perf.timer import Hang
from tilewright.targets import Build, SerializedKernel
from tilewright.targets.deserialization import deserialized
from tilewright.tuner import space
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.harness import ArgumentUse, BenchmarkHarness, Run, is_device_broken
from tilewright.tuner.launching import precompiled

Json = dict[str, Any]
_GEOMETRY = ("shape", "strides", "block_shape")


class DeviceFault(Exception):
    """A config has left this process's GPU context unusable."""


def save_inputs(path: Path, site: CallSite, use: ArgumentUse) -> None:
    """Write a call's run-time arguments. Views keep their offsets and the storage they share."""
    names = set(site.function.arg_names) - site.fixed_constants.keys()
    with unwatched():
        torch.save(({name: each for name, each in site.given.items() if name in names}, use), path)


def encode(site: CallSite, config: space.Config, build: Build) -> Json:
    """Return what a worker needs to launch a config, beyond the saved inputs."""
    named = site.arguments(config)
    return {
        "label": space.label(config),
        "kernel": site.serialize(named).to_json(),
        "image": build.image,
        "metadata": build.metadata,
        "grid": site.grid(named),
        "numbers": {name: each for name, each in named.items() if isinstance(each, int | float)},
        "descriptors": {
            name: {part: list(map(int, getattr(each, part))) for part in _GEOMETRY}
            for name, each in named.items()
            if arguments.is_descriptor(each)
        },
    }


def start(setup: Json) -> Callable[[Json], Json]:
    warnings.simplefilter("ignore")
    torch.cuda.set_device(setup["device"])
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    return _MeasuringWorker().answer


class _MeasuringWorker:
    def __init__(self) -> None:
        self._inputs: str | None = None
        self._given: dict[str, Any] = {}
        self._harness: BenchmarkHarness | None = None

    def answer(self, request: Json) -> Json:
        """Load `inputs` (None frees the memory), and return the `Trial` of `config`, if any."""
        if request["inputs"] != self._inputs:
            self._load(request)
        if self._harness is None or (config := request.get("config")) is None:
            return {"product": torch.cuda.get_device_name()}
        others = {each["label"]: functools.partial(self._run, each) for each in request["against"]}
        timer = self._harness.cold_time if request["timed"] else None
        try:
            trial = self._harness.trial(config["label"], self._launcher(config), others, timer)
        except (Hang, torch.OutOfMemoryError):
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            if is_device_broken():
                raise DeviceFault(reason) from error
            return {"status": "failed", "detail": reason}
        if trial.detail:
            self._inputs = None  # A config with other outputs may have written anywhere.
        return trial._asdict()

    def _load(self, request: Json) -> None:
        self._inputs, self._given, self._harness = None, {}, None
        torch.cuda.empty_cache()
        if request["inputs"] is not None:
            self._given, use = torch.load(request["inputs"], "cuda", weights_only=False)
            tensors = arguments.tensors(self._given)
            self._harness = BenchmarkHarness(tensors, use, request["timeout"])
            self._inputs = request["inputs"]

    def _run(self, config: Json) -> None:
        self._launcher(config)()

    def _launcher(self, config: Json) -> Run:
        with deserialized(SerializedKernel.from_json(config["kernel"])) as (kernel, _, named):
            named |= self._given | config["numbers"]
            for name, geometry in config["descriptors"].items():
                named[name] = copy.copy(named[name])
                vars(named[name]).update(geometry)
            with precompiled(kernel, config["image"], config["metadata"]):
                compiled = kernel.run(grid=config["grid"], warmup=True, **named)
        bound = kernel.signature.bind(**{n: named[n] for n in kernel.arg_names if n in named})
        bound.apply_defaults()
        return functools.partial(compiled[tuple(config["grid"])], *bound.arguments.values())
