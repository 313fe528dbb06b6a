"""Predicts the time of a call's kernels at the real sizes, for a judge that has no GPU."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict

from tilewright import host
from tilewright.checker import Checker
from tilewright.errors import Unsupported
from tilewright.judge.candidate.dry_run import RecordOnly
from tilewright.judge.lazy import Budget, OutOfReach, Recording
from tilewright.judge.verdict import Predicted
from tilewright.judge.wire import Answer
from tilewright.launch import Launch
from tilewright.perf import is_calibrated, prediction
from tilewright.perf.prediction import Pending
from tilewright.perf.roofline import Roofline
from tilewright.targets import Target
from tilewright.targets.builder import Builder

_MOST_LAUNCHES = 64


class Predicting(RecordOnly):
    """A dry run in which each autotuner takes the config that is predicted to be fastest."""

    def __init__(
        self, recording: Recording, target: Target, builder: Builder, budget: Budget
    ) -> None:
        super().__init__(recording, decides=False)
        self._target, self._builder, self._budget = target, builder, budget
        self._pending: list[Pending] = []
        self._why_not: str | None = None

    @contextlib.contextmanager
    def open(self, checker: Checker) -> Iterator[host.Session]:
        with super().open(checker) as session:
            session.time_config = self._time_config
            yield session

    def run(self, launch: Launch) -> None:
        if len(self._pending) == _MOST_LAUNCHES:
            self._why_not = f"a call makes more than {_MOST_LAUNCHES} launches"
        elif not launch.trial and min(launch.grid) > 0 and (pending := self._start(launch)):
            self._pending.append(pending)
        super().run(launch)

    def answer(self) -> Answer:
        """Give the `predicted` time, or say `why_not`."""
        try:
            if self._why_not or not self._pending:
                raise Unsupported(self._why_not or "the call launches no kernel")
            found = [each.result() for each in self._pending]
        except Unsupported as error:
            return {"predicted": None, "why_not": str(error)}
        predicted = Predicted(
            device=self._target.product,
            calibrated=is_calibrated(self._target),
            launches=len(found),
            seconds=sum(each.seconds for each in found),
            limit_seconds=sum(Roofline.of(each).seconds for each in found),
            limited_by=max(found, key=lambda each: each.seconds).limited_by,
        )
        return {"predicted": asdict(predicted)}

    def _start(self, launch: Launch) -> Pending | None:
        try:
            if launch.uses_addresses:
                raise OutOfReach(
                    f"`{launch.kernel.name}` reaches memory through a table of addresses"
                )
            with self._recording.computed(launch.steered_by, self._budget):
                return prediction.start(launch, self._target, self._builder)
        except (OutOfReach, Unsupported) as error:
            self._why_not = str(error)
            return None

    def _time_config(self, launch: Launch) -> Callable[[], float]:
        pending = self._start(launch)
        return pending.milliseconds if pending else lambda: 1.0
