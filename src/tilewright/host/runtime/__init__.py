"""Triton's side of the emulation: a launch stops after the front end and becomes a `Launch`."""

from tilewright.host.observer import Observer
from tilewright.host.runtime import autotune, driver, eager, frontend, interpreter
from tilewright.host.runtime.launcher import Launcher
from tilewright.support.patches import Patches
from tilewright.targets import Target


def install(patches: Patches, target: Target, observer: Observer, all_configs: bool) -> None:
    launcher = Launcher(target, observer, all_configs)
    driver.install(patches, target, launcher.for_compiled)
    interpreter.install(patches)
    eager.install(patches)
    launcher.install(patches)
    autotune.install(patches, launcher)
    frontend.warm_up(launcher.backend)
