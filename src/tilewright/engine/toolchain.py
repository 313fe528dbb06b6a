"""Finds AWS's toolchain, and the Python interpreter that runs the engine's workers."""

import json
import os
import shutil
import sys

from tilewright.engine.chips import TARGET_VARIABLE
from tilewright.errors import UsageError
from tilewright.support.workers import Reply, Service

PYTHON_VARIABLE = "TILEWRIGHT_ENGINE_PYTHON"
COMPILER = "neuronx-cc"


def chosen_python() -> str | None:
    """Return the interpreter that the user named. A venv's symlink must stay unresolved."""
    name = os.environ.get(PYTHON_VARIABLE)
    if not name:
        return None
    path = shutil.which(os.path.expanduser(name))
    if path is None:
        raise UsageError(f"{PYTHON_VARIABLE} is {name!r}, which is not an executable file")
    return os.path.abspath(path)


def toolchain_python() -> str | None:
    """Return an interpreter whose workers will find AWS's compiler on their PATH, if any."""
    chosen = chosen_python()
    folders = [os.path.dirname(chosen or sys.executable), *os.get_exec_path()]
    compiler = shutil.which(COMPILER, path=os.pathsep.join(folders))
    if compiler is None:
        return None
    home = os.path.dirname(os.path.abspath(compiler))
    return chosen or shutil.which("python", path=home) or sys.executable


def select_target(target: str) -> None:
    """Set a worker's target. The toolchain reads it once, so call this before importing `nki`."""
    os.environ[TARGET_VARIABLE] = target
    os.environ.pop("NKI_SIMULATOR", None)


def service(python: str, module: str, target: str) -> Service:
    """Describe a worker. Another interpreter must not be given this one's packages."""
    environment = dict(os.environ)
    if python != sys.executable:
        environment.pop("PYTHONPATH", None)
        environment.pop("PYTHONHOME", None)
    return Service(
        python=python,
        module=module,
        setup=json.dumps(target),
        environment=tuple(environment.items()),
    )


def failure_reason(reply: Reply) -> str:
    if reply.status == "failed":
        return str(reply.value).removeprefix("UsageError: ")
    last_line = reply.output.strip().rpartition("\n")[2]
    return f"its worker {reply.value}" + (f": {last_line}" if last_line else "")
