"""The course of a search: compile the promising configs in parallel, and measure as they come."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

import numpy as np

from tilewright.errors import UsageError
from tilewright.targets.builds import Build, Depth
from tilewright.tuner import session, trials
from tilewright.tuner.meters import Local, Meter
from tilewright.tuner.model import Model
from tilewright.tuner.search import Search
from tilewright.tuner.trials import Trial
from tilewright.tuner.tuning import Tuning

Recorder = Callable[[str, Trial], None]

_FRONT = 8
"""Any of this many of the most promising configs is measured, rather than wait for the first."""
_SPARE = 1.5
"""How many compiles for each processor may go unused."""
_PERSISTENCE = 4
"""How many budgets are spent before giving up on finding any config that works."""


class Rounds:
    """`record` is told of each trial as soon as it is made."""

    def __init__(self, tuning: Tuning, meter: Meter, model: Model, record: Recorder) -> None:
        self._tuning, self._meter, self._model, self._record = tuning, meter, model, record
        self._compiling: dict[int, Future[Build]] = {}
        self._ready: set[int] = set()

    def search(self, search: Search, budget: int) -> None:
        tuning, meter, learnt = self._tuning, self._meter, None
        while (left := self._left(budget)) > 0 and (untried := self._untried()):
            if len(untried) <= left:
                self._exhaust(untried)
                break
            if learnt != len(tuning.builds):
                learnt = len(tuning.builds)
                self._model.learn(tuning.builds)
                search.refresh()
                tuning.predicted = search.prior
            if due := self._due(search, untried, left):
                self.attempt(due)
            else:
                starting = [] if meter.started.done() else [meter.started]
                wait([*self._compiling.values(), *starting], return_when=FIRST_COMPLETED)
            self._collect()
        self.reconcile()

    def attempt(self, places: Sequence[int], timed: bool = True) -> None:
        tuning = self._tuning
        self._compile(places)
        places = [at for at in places if at not in tuning.excluded]
        for at, trial in zip(
            places, self._meter.trials(places, self._witnesses(), timed), strict=True
        ):
            if trial.seconds and tuning.predicted is not None:
                trial = replace(trial, predicted=float(tuning.predicted[at]))
            tuning.new_trials += 1
            self._note(tuning.labels[at], trial)
            if trial.status == "faulted" and isinstance(self._meter, Local):
                raise UsageError(
                    f"{tuning.name} faulted with {tuning.labels[at]}: {trial.detail}. This process "
                    "cannot use the GPU any more; the next one will pass over that config"
                )

    def reconcile(self) -> None:
        """Join the camps that were founded side by side, by two workers or two processes."""
        tuning, heads = self._tuning, self._witnesses()
        for order, head in enumerate(heads[1:], 1):
            label = tuning.labels[head]
            earlier = [
                at for at in heads[:order] if tuning.labels[at] in trials.camps(tuning.trials)
            ]
            (again,) = self._meter.trials([head], earlier, False)
            if again.camp not in (None, label):
                for member, trial in list(tuning.trials.items()):
                    if trial.camp == label:
                        self._note(member, replace(trial, camp=again.camp, detail=None))

    def _due(self, search: Search, untried: list[int], left: int) -> list[int]:
        """Keep the compilers busy, and return the configs to measure now, if there are any."""
        timings, meter = self._tuning.timings, self._meter
        if meter.depth == "memory":  # Compiling is then quick, and the order stays repeatable.
            return search.propose(timings, untried, 1)
        ready, width = self._untried(self._ready), min(meter.width, left)
        compilers = session.current().compilers
        stock = len(ready) + len(self._compiling)
        room = min(compilers - len(self._compiling), left + int(_SPARE * compilers) - stock)
        front = max(_FRONT, width)
        reach = max(front, compilers) if meter.started.done() else stock + room
        wanted = search.propose(timings, untried, reach if room > 0 else front)
        self._start([at for at in wanted if not self._is_asked(at)][: max(room, 0)])
        if not meter.started.done():
            return []
        if ready and self._compiling.keys().isdisjoint(wanted[:front]):
            return search.propose(timings, ready, width)
        return [at for at in wanted[:front] if at in self._ready][:width]

    def _exhaust(self, places: list[int]) -> None:
        self._compile(places)
        fitting = ranked(self._tuning, self._model, self._untried(self._ready))
        for start in range(0, len(fitting), self._meter.width):
            self.attempt(fitting[start : start + self._meter.width])

    def _note(self, label: str, trial: Trial) -> None:
        self._tuning.trials[label] = trial
        self._record(label, trial)

    def _witnesses(self) -> list[int]:
        tuning = self._tuning
        heads = [tuning.places[camp] for camp in trials.camps(tuning.trials)]
        self._compile(heads)
        return [at for at in heads if at in self._ready]

    def _left(self, budget: int) -> int:
        spent = len(self._tuning.trials)
        if self._tuning.timings or spent < budget:
            return budget - spent
        return min(_PERSISTENCE * budget - spent, 1)

    def _untried(self, among: set[int] | None = None) -> list[int]:
        tuning = self._tuning
        places = tuning.admitted if among is None else sorted(among)
        return [at for at in places if tuning.labels[at] not in tuning.trials]

    def _is_asked(self, at: int) -> bool:
        return at in self._ready or at in self._compiling

    def _start(self, places: Sequence[int]) -> None:
        for at in places:
            if not self._is_asked(at):
                self._compiling[at] = self._tuning.compile(at, self._meter.depth)

    def _compile(self, places: Sequence[int]) -> None:
        self._start(places)
        wait([self._compiling[at] for at in places if at in self._compiling])
        self._collect()

    def _collect(self) -> None:
        for at in [at for at, build in self._compiling.items() if build.done()]:
            if self._tuning.admit(at, self._compiling.pop(at).result()):
                self._ready.add(at)


def ranked(tuning: Tuning, model: Model, among: Sequence[int]) -> list[int]:
    """Order configs by the cost model alone."""
    model.learn(tuning.builds)
    tuning.predicted = model.seconds()
    order = np.argsort((tuning.predicted * model.handicaps())[list(among)], kind="stable")
    return [among[at] for at in order]


def best_fitting(
    tuning: Tuning, model: Model, count: int, depth: Depth, group: Callable[[int], object]
) -> Iterator[int]:
    """Yield the best configs that the compiler admits, at most one of each `group`."""
    taken: set[object] = set()
    while len(taken) < count:
        batch: dict[object, int] = {}
        for at in ranked(tuning, model, tuning.admitted):
            if len(taken) + len(batch) < count and group(at) not in taken:
                batch.setdefault(group(at), at)
        if not batch:
            return
        builds = {at: tuning.compile(at, depth) for at in batch.values()}
        for at, build in builds.items():
            if tuning.admit(at, build.result()):
                taken.add(group(at))
                yield at
