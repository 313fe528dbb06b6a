import importlib.util
import os
import signal
import socket
import time

import psutil
import pytest
from local_ray import local_ray
from tuner.tuner_samples import count_up, increment

import tilewright
from tilewright.errors import UsageError
from tilewright.support.cluster import Cluster, Requirement
from tilewright.targets.toolchain import Toolchain, settings
from tilewright.tuner import context

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
TRITON = Requirement("triton", settings, Toolchain.find)


@pytest.fixture
def ray(emulated_workers, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    with local_ray(num_gpus=1) as module:
        yield module


def test_a_tuning_outlives_an_actor_that_is_killed_in_a_compile(ray, monkeypatch):
    cluster, killed = Cluster("local", TRITON), []
    pool = cluster.cpu_pool()
    submit = pool.submit

    def pid_of(actor):
        return ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))

    def submit_and_kill(*args, **kwargs):
        if killed:
            return submit(*args, **kwargs)
        pool._free.put(actor := pool._new_actor())
        killed.append(pid_of(actor))
        reply = submit(*args, **kwargs)
        while not psutil.Process(killed[0]).children():  # Its worker has not started yet.
            assert not reply.done()
            time.sleep(0.01)
        os.kill(killed[0], signal.SIGKILL)
        return reply

    monkeypatch.setattr(pool, "submit", submit_and_kill)
    monkeypatch.setattr(cluster, "cpu_pool", lambda: pool)
    with tilewright.check(compile=False), context.using(context.TuningContext(cluster=cluster)):
        kernel = count_up(tilewright.autotune(space={"BLOCK": [64, 128]})(increment))
        assert pid_of(pool._actors[0]) != killed[0]
        assert listening_addresses() == {"127.0.0.1"}
    assert len(kernel.configs_timings) == 2


def listening_addresses():
    ours = {each.pid for each in psutil.Process().children(recursive=True)} | {os.getpid()}
    return {
        each.laddr.ip.removeprefix("::ffff:")
        for each in psutil.net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.pid in ours
    }


def test_an_address_where_nothing_listens_is_refused_at_once(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # See `local_ray`.
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match=r"cannot use the Ray cluster at 127.*refused"):
            Cluster(f"127.0.0.1:{ours.getsockname()[1]}", TRITON)
