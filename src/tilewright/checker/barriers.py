"""`missing-barrier`: the stage that has each run's hazards decided by the compiled kernel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from tilewright.checks.barriers import Verdict, decide, undecided
from tilewright.finding import CtaConflict, Finding, Frame, Outcome, Unchecked
from tilewright.launch import Kernel, Launch
from tilewright.targets import Target
from tilewright.targets.thread_maps import ThreadMaps
from tilewright.targets.threads import ThreadMap

_NOTHING = Outcome()


class Barriers:
    """Only kernels that have hazards are compiled. Their IR was made for the first of `targets`,
    so the others count if they have the same vendor."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self._targets = [target for target in targets if target.backend == targets[0].backend]
        self._compiler = ThreadMaps()
        self._maps: dict[Kernel, list[Callable[[], ThreadMap | str]]] = {}
        self._verdicts: dict[tuple[Kernel, CtaConflict], list[Verdict]] = {}
        self._due: dict[tuple[Kernel, CtaConflict], tuple[Frame, ...]] = {}

    def submit(self, launch: Launch) -> Outcome:
        return _NOTHING

    def ran(self, launch: Launch, outcome: Outcome) -> Outcome:
        kernel = launch.kernel
        if kernel not in self._maps:
            start = self._compiler.start
            self._maps[kernel] = [
                cache(start(kernel.ttir, kernel.options, target)) for target in self._targets
            ]
        for hazard in outcome.conflicts:
            self._due.setdefault((kernel, hazard), launch.frames)
        if not outcome.more_conflicts:
            return _NOTHING
        why = "a program makes too many scattered accesses to pair them all"
        return Outcome(unchecked=(undecided(kernel, why, launch.frames),))

    def drain(self) -> Outcome:
        due, self._due = self._due, {}
        said: list[Finding | Unchecked] = []
        interrupted = False
        try:
            for (kernel, hazard), frames in due.items():
                verdicts = filter(None, self._decided(kernel, hazard))
                said += [replace(verdict, frames=verdict.frames + frames) for verdict in verdicts]
        except KeyboardInterrupt:
            interrupted = True
        return Outcome(
            findings=tuple(
                _one_for_each_repair([each for each in said if isinstance(each, Finding)])
            ),
            unchecked=tuple(each for each in said if isinstance(each, Unchecked)),
            interrupted=interrupted,
        )

    def close(self) -> None:
        self._compiler.close()

    def _decided(self, kernel: Kernel, hazard: CtaConflict) -> list[Verdict]:
        if (kernel, hazard) not in self._verdicts:
            pairs = zip(self._maps[kernel], self._targets, strict=True)
            self._verdicts[kernel, hazard] = [
                decide(kernel, hazard, wait(), target) for wait, target in pairs
            ]
        return self._verdicts[kernel, hazard]


def _one_for_each_repair(findings: list[Finding]) -> Iterator[Finding]:
    """A barrier before one access also orders those that follow it after the same earlier one."""
    seen = set()
    for finding in sorted(findings, key=lambda each: (each.severity, each.file, each.line)):
        earlier = finding.related[0].frame if finding.related else None
        forward = (
            earlier is not None and earlier.file == finding.file and earlier.line < finding.line
        )
        if not forward or (finding.kernel, earlier) not in seen:
            yield finding
        if forward:
            seen.add((finding.kernel, earlier))
