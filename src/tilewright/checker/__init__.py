"""Takes each launch to a runner and to the checks, and gathers what they find in a report.

Importing this package imports neither torch nor triton. `symbolic` and `proving` do.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from tilewright.checker.assembly import make_checker
from tilewright.checker.children import Children
from tilewright.checker.failure import error_text, record_failure
from tilewright.checker.monitor import Monitor, Outlet
from tilewright.checker.pipeline import Check, Checker, Runner
from tilewright.checker.request import Request
from tilewright.checker.settings import Settings, parse_targets
from tilewright.report import Report
from tilewright.targets import Target

__all__ = [
    "Check",
    "Checker",
    "Children",
    "Monitor",
    "Outlet",
    "Request",
    "Runner",
    "Settings",
    "check",
    "compiling",
    "error_text",
    "execution",
    "make_checker",
    "parse_targets",
    "profiling",
    "proving",
    "record_failure",
    "reruns",
    "symbolic",
]


def check(
    target: str | Target | Sequence[str | Target] = "sm_90",
    *,
    threads: int | None = None,
    strict: bool = False,
    compile: bool = True,
    kernel: str | None = None,
    configs: Literal["all", "first"] = "all",
    bounds: Literal["auto", "view", "storage"] = "auto",
    nan: bool = False,
    float64: bool = False,
    devices: int | None = None,
    eager: bool = False,
    hang_seconds: float | None = None,
    baseline: str | Path | None = None,
) -> AbstractContextManager[Report]:
    """Run the Triton kernels launched in a `with` block on the CPU, and check them.

    Inside the block, `device="cuda"` works without a GPU. A fault raises nothing: look at the
    report's `findings`, `unchecked`, `launches` and `ok` after the block, or print it. The options
    are those of `tilewright check`. The block sees the first target. If it asks which GPU that is,
    the others are unchecked, since it might launch something else there.
    """
    settings = Settings.parse(
        target=target,
        threads=threads,
        strict=strict,
        compile=compile,
        kernel=kernel,
        configs=configs,
        bounds=bounds,
        nan=nan,
        float64=float64,
        devices=devices,
        eager=eager,
        hang_seconds=hang_seconds,
        baseline=baseline,
    )
    return make_checker(settings, children=Children()).active()
