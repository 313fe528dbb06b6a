"""A one-node Ray cluster for tests, which uses the loopback address only."""

import contextlib
import functools
import tempfile
from pathlib import Path

import pytest


@functools.cache
def _folder():
    """One for all of a process's clusters, since Ray makes its token only once and keeps it here.

    The path must be short, since it holds Unix sockets.
    """
    return tempfile.TemporaryDirectory(dir="/tmp")


@contextlib.contextmanager
def local_ray(*, num_gpus):
    """Start a cluster with one CPU, and give the module `ray`. Do not import Ray before this."""
    folder = _folder().name
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Otherwise Ray replaces 127.0.0.1 with the machine's outward address, on Linux too.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Otherwise Ray kills workers when other programs fill the machine's memory.
        patch.setenv("RAY_memory_monitor_refresh_ms", "0")
        ray = pytest.importorskip("ray")
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early"
        # Without this file, Ray queries the clouds' metadata servers, even with usage stats off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            with patch.context() as home:
                home.setenv("HOME", folder)
                ray.init(
                    "local",
                    num_cpus=1,
                    num_gpus=num_gpus,
                    include_dashboard=False,
                    log_to_driver=False,
                    object_store_memory=80 * 2**20,
                    _node_ip_address="127.0.0.1",
                    _temp_dir=folder,
                )
            yield ray
        finally:
            ray.shutdown()
