"""A check of NKI kernels: takes each launch through the front end's rules and the simulator."""

import contextlib
import inspect
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilewright.engine import frontend
from tilewright.engine.chips import CHIPS, TARGET_VARIABLE, Chip
from tilewright.engine.frontend import Problem, Reach, dialect
from tilewright.engine.simulator.errors import Rejected
from tilewright.engine.simulator.launch import Ending, simulate
from tilewright.engine.simulator.run import Run
from tilewright.engine.standin.imports import Importer
from tilewright.engine.standin.kernel import Kernel, launchers
from tilewright.finding import Finding, Frame, Unchecked
from tilewright.host import failures
from tilewright.support.frames import user_stack
from tilewright.support.patches import Patches

_CORE_COUNTS = range(1, max(chip.max_cores for chip in CHIPS) + 1)


@dataclass(kw_only=True)
class Verdict:
    """What one launch came to. Its results are not to be trusted if it was not `simulated` whole.

    `compilable` names the chips for which none of our own checks foresees a failed compile.
    """

    kernel: Kernel | None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    frames: tuple[Frame, ...]
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    simulated: bool = True
    compilable: list[Chip] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(getattr(self.kernel, "__name__", ""))

    def add(self, problem: Problem) -> Finding:
        finding = Finding(
            kind="compile",
            severity=problem.severity,
            message=problem.message,
            kernel=self.name,
            frames=problem.frames + self.frames,
            related=problem.related,
            notes=problem.notes,
            help=problem.help,
        )
        self.findings.append(finding)
        return finding

    def skip(self, reason: str) -> None:
        self.unchecked.append(Unchecked(kernel=self.name, reason=reason, frames=self.frames))


class Session:
    """Each launch is simulated for all `chips`. The script gets the results of the first."""

    def __init__(
        self, chips: Sequence[Chip], listener: Callable[[Verdict], None], hang_seconds: float = 20.0
    ) -> None:
        self._chips, self._listener, self._hang_seconds = chips, listener, hang_seconds
        self._importer = Importer()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Stand in for `nki` inside this block."""
        with Patches() as patches:
            self._importer.install(patches, self._chips[0])
            launchers.append(self)
            patches.callback(launchers.remove, self)
            yield

    def launch(self, kernel: Kernel, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        bound = inspect.signature(kernel.function).bind(*args, **kwargs)
        verdict = Verdict(kernel=kernel, arguments=bound.arguments, frames=user_stack())
        try:
            ending = self._try_to_read(kernel, verdict) or self._simulate(kernel, bound, verdict)
        finally:
            self._listener(verdict)
        if ending.error is None:
            return ending.results()
        if ending.cause:
            failures.attach(ending.error, _foreseen(ending.cause, verdict.findings))
        raise ending.error

    def skip(self, reason: str) -> None:
        verdict = Verdict(kernel=None, frames=user_stack(), simulated=False)
        verdict.skip(reason)
        self._listener(verdict)

    def _try_to_read(self, kernel: Kernel, verdict: Verdict) -> Ending | None:
        try:
            return self._read(kernel, verdict)
        except Exception as error:  # A fault of ours must not pass for a failure of the script.
            verdict.skip(f"its source could not be followed: {type(error).__name__}: {error}")
            return None

    def _read(self, kernel: Kernel, verdict: Verdict) -> Ending | None:
        """Apply the front end's rules. Return an ending if the kernel cannot be run at all."""
        reach = Reach(kernel.function, verdict.arguments.values())
        for function in reach.unreadable:
            verdict.skip(f"the source of `{function.__name__}` cannot be read")
        fatal = list(dialect.old_uses(reach))
        if kernel.old and not fatal:
            fatal += dialect.old_decorator(reach)
        if not fatal and kernel.grid is not None and kernel.grid not in _CORE_COUNTS:
            fatal.append(Problem(message=f"a kernel runs on 1 or 2 cores, not on {kernel.grid!r}"))
        if causes := [verdict.add(problem) for problem in fatal]:
            return Ending(error=Rejected(causes[0].message), cause=causes[0])
        for problem in frontend.problems(reach, verdict.arguments):
            verdict.add(problem)
        if late := self._importer.late_target():
            verdict.add(late)
        if "platform_target" in kernel.options:
            message = "`nki.jit` refuses `platform_target` from NKI 0.3.0"
            verdict.add(Problem(message=message, help=f"set {TARGET_VARIABLE} instead"))
        return None

    def _simulate(self, kernel: Kernel, bound: inspect.BoundArguments, verdict: Verdict) -> Ending:
        def call(arguments: Mapping[str, Any]) -> Any:
            own = inspect.BoundArguments(bound.signature, arguments)  # type: ignore[arg-type]
            return kernel.function(*own.args, **own.kwargs)

        def run_on(chip: Chip) -> Ending:
            run = Run(verdict.name, chip, kernel.grid, verdict.frames)
            if len(run.cores) > chip.max_cores:
                message = (
                    f"the launch asks for {len(run.cores)} cores, but {chip.name} has no pairs"
                )
                run.report("grid", message, at=(), help="launch it without `[2]`")
            ending = simulate(run, call, bound.arguments, self._hang_seconds)
            verdict.findings += run.findings.values()
            verdict.unchecked += run.unchecked.values()
            verdict.simulated &= not run.unchecked
            if readable and not ending.cause and not _has_error(list(run.findings.values())):
                verdict.compilable.append(chip)
            return ending

        readable = not _has_error(verdict.findings)
        first = run_on(self._chips[0])
        for chip in () if first.error else self._chips[1:]:
            with contextlib.redirect_stdout(io.StringIO()):
                cause = run_on(chip).cause
            if cause:  # The script will not see this exception, so it cannot be expecting it.
                note = f"this happens on {chip.name}"
                verdict.findings.append(replace(cause, severity="error", notes=(note,)))
        return first


def _foreseen(cause: Finding, findings: list[Finding]) -> Finding:
    """The front end's finding on a line says more than Python's exception there."""
    place = cause.kind, cause.file, cause.line
    return next(each for each in findings if (each.kind, each.file, each.line) == place)


def _has_error(findings: list[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
