"""Triton's side of the emulation: a launch stops after the front end and becomes a `Launch`."""

from tilewright.host.runtime import autotune, benchmarks, driver, frontend, interpreter
from tilewright.host.runtime.autotune import Search
from tilewright.host.runtime.launcher import Launcher
from tilewright.host.runtime.marking import marked
from tilewright.host.runtime.snapshots import Snapshot
from tilewright.host.runtime.specialization import (
    Specialization,
    describe,
    excuse_gaps,
    specialize,
    with_constants,
)
from tilewright.host.runtime.tiles import tile_constants
from tilewright.host.session import Session
from tilewright.support import frames
from tilewright.support.patches import Patches
from tilewright.targets import Target

__all__ = [
    "Search",
    "Snapshot",
    "Specialization",
    "describe",
    "excuse_gaps",
    "install",
    "marked",
    "markers",
    "specialize",
    "tile_constants",
    "with_constants",
]

frames.mark_as_wrapper(__name__)


def install(patches: Patches, session: Session, target: Target) -> None:
    launcher = Launcher(session, driver.gpu_target(target))
    driver.install(patches, target, launcher.for_compiled)
    benchmarks.install(patches, session)
    interpreter.install(patches)
    launcher.install(patches)
    autotune.install(patches, session)
    frontend.warm_up(launcher.backend)
