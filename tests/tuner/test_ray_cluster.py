import os
import signal
import socket
import threading

import pytest
from tuner.tuner_samples import count_up, increment

import tilewright
from tilewright.errors import UsageError
from tilewright.tuner import session
from tilewright.tuner.cluster import Cluster

ray = pytest.importorskip("ray")


@pytest.fixture
def cluster(gpu_workers, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    ray.init(
        "local",
        _node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=1,
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=80 * 2**20,
    )
    yield Cluster("local")
    ray.shutdown()


def test_a_tuning_outlives_a_worker_that_is_killed_in_a_compile(cluster, monkeypatch):
    pool, killed = cluster.compilers(), []
    submit = pool.submit

    def kill(actor):
        killed.append(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())))
        threading.Timer(0.2, os.kill, (killed[0], signal.SIGKILL)).start()

    def submit_and_kill(*args, **kwargs):
        if not killed:
            pool._actors.append(actor := pool._kind.remote())
            pool._free.put(actor)
            kill(actor)
        return submit(*args, **kwargs)

    monkeypatch.setattr(pool, "submit", submit_and_kill)
    monkeypatch.setattr(cluster, "compilers", lambda: pool)
    with tilewright.check(compile=False), session.using(session.Session(cluster=cluster)):
        kernel = count_up(tilewright.autotune(space={"BLOCK": [64, 128]})(increment))
        assert ray.get(pool._actors[0].__ray_call__.remote(lambda _: os.getpid())) != killed[0]
    assert len(kernel.configs_timings) == 2


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match=r"cannot use the Ray cluster at 127.*refused"):
            Cluster(f"127.0.0.1:{ours.getsockname()[1]}")
