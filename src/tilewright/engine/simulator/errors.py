"""Compile errors, and the exceptions with which the simulator ends a kernel early."""

from typing import Any

from tilewright.finding import Finding


def compile_error(message: str, **fields: Any) -> Finding:
    """Return a `compile` finding. `NkiLaunch.add` adds the kernel and the launch's frames."""
    defaults: dict[str, Any] = {"severity": "error", "kernel": "", "frames": ()}
    return Finding(kind="compile", message=message, **defaults | fields)


class Rejected(Exception):
    """A device compile would refuse this, and the simulation cannot go past it."""


class NotSimulated(Exception):
    """The kernel may be right, but the simulator lacks something that it needs."""


class CoreStopped(BaseException):
    """Unwinds a core's thread. The reason is already recorded in the run."""
