"""`missing-barrier`: compiles the kernels whose runs had conflicts within a CTA, to decide them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from dataclasses import replace

from tilewright.checker.outcomes import outcome_of
from tilewright.checker.pipeline import Check, Checker
from tilewright.checks import barriers
from tilewright.finding import NOTHING, CtaConflict, Finding, Frame, Outcome, Unchecked
from tilewright.launch import Kernel, Launch
from tilewright.targets import Target
from tilewright.targets.builder import Builder
from tilewright.targets.threads import ThreadMap


class Barriers(Check):
    """The check for missing barriers.

    A kernel's IR was made for the first of `targets`, so only those of the same vendor are checked.
    """

    def __init__(self, targets: Sequence[Target], builder: Builder) -> None:
        self._targets = [target for target in targets if target.backend == targets[0].backend]
        self._builder = builder
        self._maps: dict[Kernel, list[Future[ThreadMap | str]]] = {}
        self._verdicts: dict[tuple[Kernel, CtaConflict], list[Finding | Unchecked | None]] = {}
        self._pending: dict[tuple[Kernel, CtaConflict], tuple[Frame, ...]] = {}

    def active(self, checker: Checker) -> AbstractContextManager[object]:
        return closing(self._builder)

    def after(self, launch: Launch, outcome: Outcome) -> Outcome:
        if not outcome.conflicts and not outcome.more_conflicts:
            return NOTHING
        kernel = launch.kernel
        if kernel not in self._maps:
            start = self._builder.thread_map
            self._maps[kernel] = [start(kernel.ttir, kernel.options, t) for t in self._targets]
        for conflict in outcome.conflicts:
            self._pending.setdefault((kernel, conflict), launch.frames)
        if not outcome.more_conflicts:
            return NOTHING
        why = "a program makes too many scattered accesses to pair them all"
        return Outcome(unchecked=(barriers.undecided(kernel, why, launch.frames),))

    def drain(self) -> Outcome:
        outcome = outcome_of(self._decide_pending())
        return replace(outcome, findings=tuple(barriers.one_for_each_fix(outcome.findings)))

    def _decide_pending(self) -> Iterator[Finding | Unchecked]:
        pending, self._pending = self._pending, {}
        for (kernel, conflict), frames in pending.items():
            if (kernel, conflict) not in self._verdicts:
                self._verdicts[kernel, conflict] = [
                    barriers.decide(kernel, conflict, code.result(), target)
                    for code, target in zip(self._maps[kernel], self._targets, strict=True)
                ]
            for verdict in filter(None, self._verdicts[kernel, conflict]):
                yield replace(verdict, frames=verdict.frames + frames)
