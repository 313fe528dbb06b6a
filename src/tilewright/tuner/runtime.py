"""What the tuner needs of Triton's runtime: its autotuner's shell, the GPU, and local launches."""

import base64
import collections
import contextlib
import copy
import hashlib
import json
import tempfile
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import triton
from triton import knobs

from tilewright import host
from tilewright.compat import jit
from tilewright.compat.jit import Autotuner
from tilewright.host.runtime import Snapshot
from tilewright.launch import Launch
from tilewright.support import frames
from tilewright.support.patches import Patches
from tilewright.targets import Target, target
from tilewright.targets.toolchain import settings
from tilewright.tuner.call_site import Site
from tilewright.tuner.harness import Run

frames.mark_as_wrapper(__name__)


class Shell(Autotuner):  # type: ignore[misc]
    """Triton's autotuner, with its arguments and attributes, but with `choose` as its search."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._chosen: dict[Hashable, tuple[Any, dict[str, Any]]] = {}
        self._emulation = host.emulation()
        self._places = [
            (name, self.arg_names.index(name)) for name in self.keys if name in self.arg_names
        ]

    def choose(self, site: Site) -> Any:
        """Return the config for a key that is new, or None to let Triton's autotuner search."""
        raise NotImplementedError

    def stock_configs(self) -> list[Any]:
        """Return what Triton's autotuner is to choose from."""
        raise NotImplementedError

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if self._emulation is not host.emulation():  # A choice holds for one GPU.
            self._emulation = host.emulation()
            self._chosen.clear()
        count = len(args)
        key = (
            getattr(kwargs["grid"], "__code__", None),  # Another grid may read other constants.
            *[args[at] if at < count else kwargs.get(name) for name, at in self._places],
            *[getattr(value, "dtype", None) for value in (*args, *kwargs.values())],
        )
        config, settings = self._chosen.get(key) or self._first(key, args, kwargs)
        if config is None:
            return super().run(*args, **kwargs)
        self.best_config = config
        if config.pre_hook is not None:
            config.pre_hook({**dict(zip(self.arg_names, args, strict=False)), **kwargs, **settings})
        return self.fn.run(*args, **kwargs, **settings)

    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> list[Any]:
        """Compile the configs that were listed, or those chosen so far if none were."""
        if self.configs[0].kwargs:
            return list(super().warmup(*args, grid=grid, **kwargs))
        chosen = dict.fromkeys(self.cache.values())
        return [self.fn.warmup(*args, grid=grid, **kwargs, **each.all_kwargs()) for each in chosen]

    def pruned(self, configs: list[Any], site: Site) -> list[Any]:
        """Apply `prune_configs_by`."""
        if not self.early_config_prune and not self.perf_model:
            return configs
        pruner = copy.copy(self)
        pruner.configs, pruner.nargs = configs, self._positional
        named = {name: each for name, each in site.given.items() if name not in pruner.nargs}
        return list(pruner.prune_configs({**named, "grid": site.launch_grid, "warmup": False}))

    def launcher(self, site: Site, config: Any) -> Run:
        """Return one trial of a config in this process, between the user's hooks."""
        settings = config.all_kwargs()
        named = {**site.given, **settings}

        def run() -> None:
            if config.pre_hook is not None:
                config.pre_hook(named)
            if self.user_defined_pre_hook:
                self.pre_hook(named)
            failure = None
            try:
                self.fn.run(grid=site.launch_grid, warmup=False, **named)
            except Exception as error:
                failure = error
                raise
            finally:
                if self.user_defined_post_hook:
                    self.post_hook(named, exception=failure)

        return run

    @property
    def benchmarker(self) -> Any:
        """The user's `do_bench`, or what `warmup`, `rep` and `use_cuda_graph` stand for."""
        return self._do_bench

    def _first(
        self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        self._positional = dict(zip(self.arg_names, args, strict=False))
        given = {**self._positional, **kwargs}
        grid, _ = given.pop("grid"), given.pop("warmup")
        function, config = jit.jit_function(self.fn), None
        if function is not None and not function.is_gluon():
            if len(args) > len(self.arg_names) or self._positional.keys() & kwargs.keys():
                function.signature.bind(*args, **kwargs)  # This raises Python's own TypeError.
            stock_key = (
                *(given[name] for name in self.keys if name in given),
                *(str(each.dtype) for each in given.values() if hasattr(each, "dtype")),
            )
            config = self.choose(Site(self.fn, given, grid))
        if config is None:
            self.configs = self.stock_configs()
        else:
            self.cache[stock_key] = config
        self._chosen[key] = config, {} if config is None else config.all_kwargs()
        return self._chosen[key]


def is_emulated() -> bool:
    return host.emulation() is not None


def checks_all_configs() -> bool:
    return bool((session := host.emulation()) and session.all_configs)


def prints_tunings() -> bool:
    return bool(knobs.autotuning.print)


def current_target() -> Target:
    """Return the GPU that a launch would go to. Raise a UsageError if it is not a known one."""
    if emulated := host.emulated_target():
        return emulated
    gpu = jit.current_gpu()
    known = target(f"sm_{gpu.arch}" if gpu.backend == "cuda" else gpu.arch)
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    return replace(known, product=properties.name, multiprocessors=properties.multi_processor_count)


def compiler_version() -> str:
    """Return Triton's version, and the environment variables that steer its compiler."""
    return " ".join([f"triton {triton.__version__}", *(f"{n}={v}" for n, v in settings())])


def checked(run: Run, tuning: Hashable) -> Run:
    """Make `run` a trial of the emulated GPU, after which its outputs count as never written."""
    session = host.emulation()
    assert session is not None

    def submit(launch: Launch) -> None:
        before = [Snapshot(session, storage) for storage in launch.may_write]
        session.launch(launch)
        for snapshot in before:
            written = snapshot.storage.bytes().copy()
            snapshot.restore()
            if any(tensor.storage == snapshot.storage for tensor in launch.tensors):
                snapshot.storage.bytes()[:] = written  # The harness reads it, and then restores it.

    def trial() -> None:
        with session.trying_config(tuning, submit):
            run()

    return trial


@contextlib.contextmanager
def precompiled(function: Any, image: str | None, metadata: str | None) -> Iterator[None]:
    """Have a jit function launch a worker's binary, if there is one, and then forget it."""

    def load(source: Any, target: Any, options: Any) -> Any:
        assert image and metadata
        binary = base64.b64decode(image)
        extension = "cubin" if target.backend == "cuda" else "hsaco"
        name = hashlib.sha256(binary).hexdigest()
        described = json.dumps({"hash": name, **json.loads(metadata)})
        files = {f"kernel.{extension}": binary, "kernel.json": described.encode()}
        with tempfile.TemporaryDirectory() as folder:
            for file, data in files.items():
                Path(folder, file).write_bytes(data)
            return jit.CompiledKernel(
                source, {file: str(Path(folder, file)) for file in files}, name
            )

    with Patches() as patches:
        if image and metadata:
            patches.set(function, "device_caches", collections.defaultdict(function.create_binder))
            function.device_caches[torch.cuda.current_device()]  # This sets `compile`.
            patches.set(function, "compile", load)
        yield
