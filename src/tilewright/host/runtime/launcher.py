"""`JITFunction.run` for the emulated GPU."""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from triton import knobs
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright.checks import descriptors
from tilewright.finding import ProgramId, Unchecked
from tilewright.host import failures
from tilewright.host.device import streams, written
from tilewright.host.device.memory import reachable_storages, tensors_in, unwatched
from tilewright.host.observer import Observer
from tilewright.host.runtime.driver import gpu_target
from tilewright.host.runtime.specialization import Specialization
from tilewright.launch import Call, Kernel, Launch
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches
from tilewright.targets import Target

_ABSENT = object()


class _Thread(threading.local):
    trial: Callable[[Launch], None] | None = None
    """Takes the launches of this thread while it tries an autotuning config."""


class Launcher:
    def __init__(self, target: Target, observer: Observer, all_configs: bool) -> None:
        self.target = target
        self.all_configs = all_configs
        self.observer = observer
        self.backend = make_backend(gpu_target(target))
        self._thread = _Thread()
        self.tunings: dict[Kernel, Hashable] = {}
        """The latest search in which each kernel was a config."""
        self._precompiled: dict[Hashable, Specialization] = {}
        self._lock = threading.RLock()
        # Triton keeps a function's kernels by device number. Ours stay apart from any real ones.
        self._device = f"emulated {target.backend} {target.arch}"

    def install(self, patches: Patches) -> None:
        def run(function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            return self._run(function, args, kwargs, grid, warmup)

        patches.set(JITFunction, "run", run)
        patches.set(Specialization, "launcher", self)
        patches.wrap(TensorDescriptor, "__post_init__", self._check_descriptor)

    def _run(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, warmup: bool
    ) -> Specialization:
        for hook in function.pre_run_hooks:
            hook(*args, **kwargs)
        known, _, _, backend, binder = function.device_caches[self._device]
        with unwatched():
            bound, types, options = binder(*args, **kwargs)
        key = (tuple(types), str(options) if options else "")
        found: Specialization | None = known.get(key)
        if found is None:
            settings = {
                **kwargs,
                "debug": kwargs.get("debug", function.debug) or knobs.runtime.debug,
                "instrumentation_mode": knobs.compilation.instrumentation_mode,
            }
            try:
                found = known[key] = Specialization.of(function, backend, settings, bound, types)
            except Exception as error:
                self.report(error)
                raise
        for (name, _), (value, scope) in function.used_global_vals.items():
            if (now := scope.get(name, _ABSENT)) != value:
                raise RuntimeError(
                    f"Global variable {name} has changed since we compiled this kernel,"
                    f" from {value} to {now}"
                )
        if not warmup:
            grid = grid(bound) if callable(grid) else grid
            self.launch(found, grid, tuple(bound.values()), Call(args, kwargs))
        return found

    @contextlib.contextmanager
    def diverted(self, trial: Callable[[Launch], None]) -> Iterator[None]:
        outer, self._thread.trial = self._thread.trial, trial
        try:
            yield
        finally:
            self._thread.trial = outer

    def report(self, error: Exception) -> None:
        """Warn of a failed compile, unless the autotuner may yet skip its config."""
        finding = failures.warning_of(error)
        if finding is not None and self._thread.trial is None:
            self.observer.finding(finding)

    def _check_descriptor(self, check: Callable[[Any], None], descriptor: Any) -> None:
        try:
            check(descriptor)
        except (AssertionError, ValueError) as error:
            for finding in descriptors.findings_for_host(descriptor, "", user_stack())[:1]:
                failures.attach(error, finding)
            self.report(error)
            raise

    def launch(
        self, found: Specialization, grid: Sequence[Any], values: Sequence[Any], call: Call
    ) -> None:
        """Launch with a value for each parameter of the Python function."""
        if found.checked is None:
            self._skip(found.src.name, "Gluon kernels are not supported", values)
            return
        sizes = _three_sizes(grid)
        with unwatched():
            arguments = found.flatten(values)
        launch = Launch(found.checked, sizes, arguments, user_stack(), reachable_storages, call)
        if (trial := self._thread.trial) is not None:
            trial(replace(launch, trial=True))
        elif (graph := streams.capturing()) is not None:
            graph.steps.append(functools.partial(self.submit, launch))
        else:
            self.submit(launch)

    def submit(self, launch: Launch) -> None:
        if (tuning := self.tunings.get(launch.kernel)) is not None:
            launch = replace(launch, tuning=tuning)
        with self._lock:
            self.observer.launch(launch)

    def fits(self, launch: Launch) -> bool:
        threads = launch.kernel.options["num_warps"] * self.target.warp_size
        ask = getattr(self.observer, "fits", None)
        with self._lock:
            return threads <= self.target.max_threads_per_block and (ask is None or ask(launch))

    def _skip(self, name: str, reason: str, values: Sequence[Any]) -> None:
        """Report a kernel that is not run, and count what it might have written as written."""
        with unwatched():
            for tensor in tensors_in([getattr(value, "base", value) for value in values]):
                written.fill(tensor)
        reason = f"{reason}, so the kernel did not run"
        self.observer.unchecked(Unchecked(kernel=name, reason=reason, frames=user_stack()))

    def for_compiled(self, source: Any, metadata: Any) -> Callable[..., None]:
        """Return the driver's launcher for a kernel that the script compiled for itself."""

        def launch(x: int, y: int, z: int, *rest: Any) -> None:
            values = rest[6:]  # after the stream, the function, two of metadata and two hooks
            if not isinstance(source, ASTSource):
                self._skip(metadata.name, "it was compiled from an IR file", values)
                return
            if (key := (source.fn, metadata.hash)) not in self._precompiled:
                options = self.backend.parse_options(metadata._asdict())
                self._precompiled[key] = Specialization(source, self.backend, options)
            self._precompiled[key].relaunch((x, y, z), values)

        return launch


def _three_sizes(grid: Sequence[Any]) -> ProgramId:
    count, index = len(grid), operator.index
    return (index(grid[0]), index(grid[1]) if count > 1 else 1, index(grid[2]) if count > 2 else 1)
