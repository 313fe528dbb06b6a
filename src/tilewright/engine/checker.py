"""Checks each launch of an NKI kernel: first with the front end's rules, then by simulation."""

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilewright.engine import frontend
from tilewright.engine.chips import CHIPS, TARGET_VARIABLE, Chip
from tilewright.engine.frontend import CallGraph, dialect
from tilewright.engine.simulator.errors import Rejected, compile_error
from tilewright.engine.simulator.importer import NkiImporter
from tilewright.engine.simulator.kernel import NkiKernel, handlers
from tilewright.engine.simulator.launch import RunResult, simulate
from tilewright.engine.simulator.run import ChipRun
from tilewright.finding import Finding, Frame, Unchecked
from tilewright.host import failures
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches

_CORE_COUNTS = range(1, max(chip.max_cores for chip in CHIPS) + 1)


@dataclass(kw_only=True)
class NkiLaunch:
    """One launch and its findings. Its results may be wrong unless it was fully `simulated`.

    `compilable` lists the chips for which our own checks found no error.
    """

    kernel: NkiKernel | None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    frames: tuple[Frame, ...]
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    simulated: bool = True
    compilable: list[Chip] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(getattr(self.kernel, "__name__", ""))

    def add(self, finding: Finding) -> Finding:
        finding = replace(finding, kernel=self.name, frames=finding.frames + self.frames)
        self.findings.append(finding)
        return finding

    def skip(self, reason: str) -> None:
        self.unchecked.append(Unchecked(kernel=self.name, reason=reason, frames=self.frames))


class NkiChecker:
    """Simulates each launch on all `chips`. The script gets the results of the first chip."""

    def __init__(
        self, chips: Sequence[Chip], listener: Callable[[NkiLaunch], None], hang_seconds: float
    ) -> None:
        self._chips, self._listener, self._hang_seconds = chips, listener, hang_seconds
        self._importer = NkiImporter()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make `import nki` give the simulator inside this block."""
        with Patches() as patches:
            self._importer.install(patches, self._chips[0])
            handlers.append(self)
            patches.callback(handlers.remove, self)
            yield

    def handle(self, kernel: NkiKernel, arguments: Mapping[str, Any]) -> Any:
        launch = NkiLaunch(kernel=kernel, arguments=arguments, frames=user_stack())
        try:
            result = self._try_front_end(kernel, launch) or self._simulate(kernel, launch)
        finally:
            self._listener(launch)
        if result.error is None:
            return result.results()
        if result.cause:
            failures.attach(result.error, _first_on_line(result.cause, launch.findings))
        raise result.error

    def skip(self, reason: str) -> None:
        launch = NkiLaunch(kernel=None, frames=user_stack(), simulated=False)
        launch.skip(reason)
        self._listener(launch)

    def _try_front_end(self, kernel: NkiKernel, launch: NkiLaunch) -> RunResult | None:
        try:
            return self._front_end(kernel, launch)
        except Exception as error:  # A bug of ours must not look like the script's failure.
            launch.skip(f"its source could not be followed: {type(error).__name__}: {error}")
            return None

    def _front_end(self, kernel: NkiKernel, launch: NkiLaunch) -> RunResult | None:
        """Apply the front end's rules. Return a result only if the kernel cannot be run at all."""
        graph = CallGraph(kernel.function, launch.arguments.values())
        for function in graph.unreadable:
            launch.skip(f"the source of `{function.__name__}` cannot be read")
        fatal = list(dialect.old_uses(graph))
        if kernel.old and not fatal:
            fatal += dialect.old_decorator(graph)
        if not fatal and kernel.grid is not None and kernel.grid not in _CORE_COUNTS:
            fatal.append(compile_error(f"a kernel runs on 1 or 2 cores, not on {kernel.grid!r}"))
        if causes := [launch.add(finding) for finding in fatal]:
            return RunResult(error=Rejected(causes[0].message), cause=causes[0])
        for finding in frontend.check(graph, launch.arguments):
            launch.add(finding)
        if late := self._importer.late_target():
            launch.add(late)
        if "platform_target" in kernel.options:
            message = "`nki.jit` refuses `platform_target` from NKI 0.3.0"
            launch.add(compile_error(message, help=f"set {TARGET_VARIABLE} instead"))
        return None

    def _simulate(self, kernel: NkiKernel, launch: NkiLaunch) -> RunResult:
        def run_on(chip: Chip) -> RunResult:
            run = ChipRun(launch.name, chip, kernel.grid, launch.frames)
            if len(run.cores) > chip.max_cores:
                message = f"the launch asks for {len(run.cores)} cores, but {chip.name} allows one"
                run.report("grid", message, at=(), help="launch it without `[2]`")
            result = simulate(run, kernel.function, launch.arguments, self._hang_seconds)
            launch.findings += run.findings.values()
            launch.unchecked += run.unchecked.values()
            launch.simulated &= not run.unchecked
            if accepted and not result.cause and not _has_error(run.findings.values()):
                launch.compilable.append(chip)
            return result

        accepted = not _has_error(launch.findings)
        first = run_on(self._chips[0])
        for chip in () if first.error else self._chips[1:]:
            with contextlib.redirect_stdout(io.StringIO()):
                cause = run_on(chip).cause
            if cause:  # The script will not see this exception, so it cannot be expecting it.
                note = f"this happens on {chip.name}"
                launch.findings.append(replace(cause, severity="error", notes=(note,)))
        return first


def _first_on_line(cause: Finding, findings: list[Finding]) -> Finding:
    """Prefer the front end's finding on a line: it says more than Python's exception there."""
    place = cause.kind, cause.file, cause.line
    return next(each for each in findings if (each.kind, each.file, each.line) == place)


def _has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
