"""A worker's main program: `python serve.py MODULE SETUP REQUESTS REPLIES LIFELINE`.

The interpreter may be another one, without Tilewright or anything that Tilewright depends on, so
this file loads the package from its own path. MODULE and what it imports may use only the
standard library and their toolchain.

MODULE has a function `start(setup)`, which imports the toolchain and returns a function from a
request to its answer. The last three arguments are pipes. Each request is a line of JSON, and gets
a line `{"value": ...}`, or `{"error": "..."}` if the function raised.
"""

import fcntl
import importlib
import importlib.util
import json
import os
import resource
import select
import signal
import sys
import traceback


def main(module: str, setup: str, requests: str, replies: str, lifeline: str) -> None:
    _die_with_parent(int(lifeline))
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for pipe in (requests, replies):
        os.set_inheritable(int(pipe), False)
    _load_package()
    answer = None
    with open(int(requests)) as incoming, open(int(replies), "w") as outgoing:
        for line in incoming:
            try:
                answer = answer or importlib.import_module(module).start(json.loads(setup))
                reply = json.dumps({"value": answer(json.loads(line))})
            except Exception as error:
                traceback.print_exc()
                reply = json.dumps({"error": f"{type(error).__name__}: {error}"})
            sys.stdout.flush()
            sys.stderr.flush()
            print(reply, file=outgoing, flush=True)


def _die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process and its children when the pipe's other end closes.

    A watching thread would not do: a compiler in native code holds the GIL.
    """
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    already_closed = select.poll()
    already_closed.register(lifeline)
    if already_closed.poll(0):
        sys.exit()


def _load_package() -> None:
    """Import Tilewright without the packages that are installed beside it."""
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    spec = importlib.util.spec_from_file_location(
        "tilewright", os.path.normpath(os.path.join(here, "..", "..", "__init__.py"))
    )
    assert spec and spec.loader
    sys.modules["tilewright"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


if __name__ == "__main__":
    main(*sys.argv[1:])
