"""The pool, with a service that has no toolchain."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tilewright.support.workers import Pool, Service

SERVICE = """
import os, pathlib, subprocess, time

def start(setup):
    return lambda request: eval(request, {**globals(), "setup": setup})

def stall_once(name):
    path = pathlib.Path(name)
    if path.exists():
        return "second try"
    child = subprocess.Popen(["sleep", "100"])
    path.with_suffix(".part").write_text(f"{os.getpid()} {child.pid}")
    path.with_suffix(".part").rename(path)
    sum(range(10**13))  # holds the GIL, as a compiler does
"""


@pytest.fixture
def service(tmp_path):
    (tmp_path / "evaluator.py").write_text(SERVICE)
    environment = (("PYTHONPATH", str(tmp_path)), ("PATH", os.defpath))
    return Service(
        python=sys.executable, module="evaluator", setup='"chosen"', environment=environment
    )


@pytest.fixture
def ask(service):
    with contextlib.closing(Pool(2)) as pool:
        yield lambda request, seconds=60: pool.submit(service, request, seconds=seconds)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stalled(path):
    eventually(path.exists)
    return [int(pid) for pid in path.read_text().split()]


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_worker_is_kept_and_has_its_setup_a_low_priority_and_its_own_programs_first(ask):
    request = "os.getpid(), setup, os.nice(0), os.environ['PATH']"
    first, second = ask(request).result().value, ask(request).result().value
    assert first == second
    assert first[1:3] == ["chosen", min(19, os.nice(0) + 10)]
    assert first[3].split(":")[0] == os.path.dirname(sys.executable)


def test_output_goes_with_its_request_and_large_messages_arrive_whole(ask):
    reply = ask(f"print('noise') or os.write(2, b'native') and {'x' * 300_000!r}").result()
    assert reply.value == "x" * 300_000
    assert "noise" in reply.output and "native" in reply.output
    assert ask("1").result().output == ""


@pytest.mark.parametrize(
    ("request_", "status", "said"),
    [
        ("os.write(2, b'last words') and os.abort()", "crashed", "Aborted"),
        ("os.write(2, b'last words') and os._exit(3)", "crashed", "status 3"),
        ("os.write(2, b'last words') and 1 / 0", "failed", "ZeroDivisionError"),
    ],
)
def test_a_fault_costs_only_its_own_request(ask, request_, status, said):
    faulty, others = ask(request_), [ask(str(number)) for number in range(4)]
    assert faulty.result().status == status
    assert said in faulty.result().value and "last words" in faulty.result().output
    assert [other.result().value for other in others] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "request_",
    ["time.sleep(100)", "sum(range(10**13))", "subprocess.run('while :; do :; done', shell=True)"],
)
def test_a_hang_is_ended_whether_it_sleeps_or_spins_or_its_child_does(ask, request_):
    assert ask(request_, seconds=0.2).result().status == "hung"
    assert ask("7").result().value == 7


def test_a_request_whose_worker_is_killed_is_answered_by_another(ask, tmp_path):
    reply = ask(f"stall_once({str(tmp_path / 'pids')!r})")
    worker, child = stalled(tmp_path / "pids")
    os.kill(worker, signal.SIGKILL)
    assert reply.result().value == "second try"
    eventually(lambda: is_dead(child))


def test_closing_ends_busy_workers_and_fails_what_waits(service, tmp_path):
    pool = Pool(1)
    requests = (f"stall_once({str(tmp_path / 'pids')!r})", "1")
    replies = [pool.submit(service, request, seconds=60) for request in requests]
    pids = stalled(tmp_path / "pids")
    pool.close()
    assert [reply.result().status for reply in replies] == ["failed", "failed"]
    eventually(lambda: all(map(is_dead, pids)))


def test_a_busy_worker_and_its_children_die_with_a_parent_that_is_killed(service, tmp_path):
    request = json.dumps(f"stall_once({str(tmp_path / 'pids')!r})")
    program = (
        "from tilewright.support.workers import Pool, Service\n"
        f"Pool().submit({service!r}, {request}, seconds=60).result()"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program], env=environment) as parent:
        pids = stalled(tmp_path / "pids")
        parent.kill()
    eventually(lambda: all(map(is_dead, pids)))


def test_an_interpreter_that_cannot_start_is_named():
    missing = Service(python="/no/such/python", module="", setup="0", environment=())
    with contextlib.closing(Pool()) as pool:
        reply = pool.submit(missing, 1, seconds=1).result()
    assert reply.status == "failed" and "/no/such/python" in reply.value
