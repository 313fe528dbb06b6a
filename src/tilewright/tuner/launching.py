"""Launches one config in this process, and applies the hooks that the user gave to `autotune`."""

import base64
import contextlib
import copy
import json
from collections.abc import Hashable, Iterator
from typing import Any

from tilewright import host
from tilewright.compat import autotuning
from tilewright.host.runtime import Snapshot
from tilewright.launch import Launch
from tilewright.support import frames
from tilewright.support.patches import Patches
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.harness import Run
from tilewright.tuner.space import Config

frames.mark_as_wrapper(__name__)


def pruned(autotuner: Any, site: CallSite, configs: list[Config]) -> list[Config]:
    """Apply `prune_configs_by`."""
    if not autotuner.early_config_prune and not autotuner.perf_model:
        return configs
    pruner = copy.copy(autotuner)
    pruner.configs, pruner.nargs = configs, site.positional
    named = {name: each for name, each in site.given.items() if name not in site.positional}
    return list(pruner.prune_configs({**named, "grid": site.launch_grid, "warmup": False}))


def has_hooks(autotuner: Any) -> bool:
    """Whether the user gave a `pre_hook`, `post_hook` or `do_bench`, which no worker can run."""
    hooks = autotuner.user_defined_pre_hook or autotuner.user_defined_post_hook
    return bool(hooks or autotuning.custom_do_bench(autotuner))


def between_hooks(autotuner: Any, site: CallSite, config: Config) -> Run:
    """Return a function that launches a config as Triton's autotuner does when it measures."""
    named = {**site.given, **config.all_kwargs()}

    def run() -> None:
        if config.pre_hook is not None:
            config.pre_hook(named)
        if autotuner.user_defined_pre_hook:
            autotuner.pre_hook(named)
        failure = None
        try:
            site.kernel.run(grid=site.launch_grid, warmup=False, **named)
        except Exception as error:
            failure = error
            raise
        finally:
            if autotuner.user_defined_post_hook:
                autotuner.post_hook(named, exception=failure)

    return run


def as_trial(session: host.Session, run: Run, tuning: Hashable) -> Run:
    """Make `run` a trial on the emulated GPU, whose writes do not count as initializing memory."""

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
    """Have a jit function launch the binary of a `Build`, if that has one."""
    with Patches() as patches:
        if image and metadata:
            autotuning.use_binary(patches, function, base64.b64decode(image), json.loads(metadata))
        yield
