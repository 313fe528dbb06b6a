"""Takes one key of one kernel from its first call to its config."""

import contextlib
import json
import math
import time
import warnings
from collections import Counter
from dataclasses import asdict, replace

from tilewright.errors import UsageError
from tilewright.targets import Target
from tilewright.tuner import (
    constraints,
    meters,
    progress,
    roles,
    rounds,
    runtime,
    session,
    space,
    trials,
)
from tilewright.tuner.call_site import Site, source_digest
from tilewright.tuner.harness import Plan
from tilewright.tuner.meters import Isolated, Local, Meter, Replay, Unavailable
from tilewright.tuner.model import Model
from tilewright.tuner.request import Request, digest
from tilewright.tuner.roles import Roles
from tilewright.tuner.rounds import Rounds
from tilewright.tuner.runtime import Shell
from tilewright.tuner.search import Neighbour, Search
from tilewright.tuner.store import Finished, Identity, Store
from tilewright.tuner.survey import Prober
from tilewright.tuner.trials import Trial
from tilewright.tuner.tuning import Tuning, plan

_CHECKED_CONFIGS = 6
_NEIGHBOURS = 4


class Job:
    def __init__(self, shell: Shell, request: Request, site: Site, target: Target) -> None:
        self._shell, self._request, self._site, self._target = shell, request, site, target
        self._session, self._store, self._prober = session.current(), Store(), Prober(site)
        named = (name for name in shell.keys if name in site.given)
        self._key = {name: json.loads(space.text(site.given[name])) for name in named}
        meter = "measure" if request.measure else "do_bench" if shell.benchmarker else "gpu"
        types = {name: str(tensor.dtype) for name, tensor in site.tensors.items()}
        grid = {"(grid reads)": request.grid_reads(site)}
        self._identity = Identity(
            kernel=site.function.__name__,
            source=source_digest(site.function),
            target=f"{target.name} {target.product}",
            compiler=runtime.compiler_version(),
            meter=meter + (" with reference" if request.reference else ""),
            key=space.text(types | site.fixed_constants | self._key | grid),
        )

    def run(self) -> Tuning:
        started, is_timed = time.perf_counter(), self._session.has_gpu or self._request.measure
        with self._session.busy():
            tuning = None if self._session.again else self._recalled()
            if tuning is None or self._session.shortlist or not is_timed:
                tuning = self._searched(tuning) if is_timed else self._untimed(tuning)
        if tuning.disagreement and tuning.new_trials:
            warnings.warn(
                f"{tuning.name} does not give the same outputs with every config, and the "
                f"majority was believed: {tuning.disagreement}. Give autotune a `reference`",
                stacklevel=1,
            )
        tuning.site, tuning.seconds = self._site.hollow(), time.perf_counter() - started
        tuning.builds = {at: replace(each, image=None) for at, each in tuning.builds.items()}
        return tuning

    def _open(self, found: Roles | None = None) -> Tuning:
        """Enumerate the space, and apply the user's own constraints."""
        request, site = self._request, self._site
        if found is None:
            asked = not request.configs
            found = roles.infer(self._prober, self._target, request.axes) if asked else Roles()
        tuning = Tuning(site, self._key, self._target, found, request.enumerate(site, found.axes))
        arguments = {**site.defaults, **site.given}
        tuning.exclude(constraints.of_user(tuning.configs, arguments, request.constraints))
        allowed = [tuning.configs[at] for at in tuning.admitted]
        kept = self._shell.pruned(allowed, site) if allowed else []
        if kept is not allowed:
            tuning.keep_only(kept, "prune_configs_by: the user's function dropped it")
        if not tuning.admitted:
            raise UsageError(f"{tuning.name} has no config left: {_reasons(tuning.excluded)}")
        self._allowed = digest([tuning.labels[at] for at in tuning.admitted])
        return tuning

    def _model(self, tuning: Tuning) -> Model:
        return tuning.survey(self._prober, has_reference=self._request.reference is not None)

    def _recalled(self) -> Tuning | None:
        """Return a search that some process has finished, without reading any IR."""
        if (finished := self._store.finished(self._identity, self._request.digest())) is None:
            return None
        found = finished.findings
        tuning = self._open(Roles(dict(found["axes"]), found["notes"]))
        if finished.allowed != self._allowed:
            return None
        tuning.exclude((at, reason) for reason, some in found["excluded"].items() for at in some)
        self._resume(tuning)
        tuning.winner, tuning.meter = tuning.places[finished.winner], self._identity.meter
        return tuning

    def _resume(self, tuning: Tuning) -> None:
        stored = self._store.trials(self._identity)
        usable = {
            label: trial
            for label, trial in stored.items()
            if label in tuning.places and (trial.camp is None or trial.camp in tuning.places)
        }
        # If nothing worked, the fault may have been in `measure`, the reference or the machine.
        worked = any(trial.status == "ran" for trial in usable.values())
        tuning.trials = {
            label: trial
            for label, trial in usable.items()
            if worked or trial.status in ("faulted", "hung")
        }

    def _searched(self, recalled: Tuning | None) -> Tuning:
        if not recalled and not self._request.measure and not self._has_hooks():
            meters.release()  # The worker starts while the IR is read.
        tuning = self._open()
        tuning.meter, model = self._identity.meter, self._model(tuning)
        settled: set[str] = set()
        if not self._session.again:
            self._resume(tuning)
            settled = self._store.settled(self._identity) & tuning.trials.keys()
        search = Search(model, tuning.configs, self._neighbours(tuning))
        if not recalled or not tuning.timings:
            self._measure(tuning, model, search, self._request.budget + len(settled))
        search.refresh()
        tuning.predicted = search.expected(tuning.timings)
        fastest = sorted(tuning.timings, key=tuning.timings.__getitem__)
        tuning.shortlist = fastest[: self._session.shortlist]
        lacking = [at for at in tuning.shortlist if not tuning.is_compiled(at)]
        builds = {at: tuning.compile(at, "binary") for at in lacking}
        tuning.builds |= {at: build.result() for at, build in builds.items()}
        tuning.winner = fastest[0] if fastest else _last_resort(tuning, model)
        if fastest:
            self._finish(tuning, fastest[0])
        return tuning

    def _measure(self, tuning: Tuning, model: Model, search: Search, budget: int) -> None:
        measure = self._request.measure
        with progress.bar(tuning, budget) as advance:

            def record(label: str, trial: Trial) -> None:
                self._store.record(self._identity, label, trial)
                advance()

            def conduct(meter: Meter) -> None:
                with contextlib.closing(meter):
                    Rounds(tuning, meter, model, record).search(search, budget)

            try:
                conduct(Replay(tuning, measure) if measure else self._meter(tuning))
            except Unavailable as why:
                if self._session.cluster:
                    raise UsageError(f"the cluster cannot measure {tuning.name}: {why}") from None
                warnings.warn(f"{tuning.name} is measured in this process: {why}", stacklevel=1)
                conduct(self._local(tuning))
            if measure and self._request.reference:
                self._verify(tuning, record)

    def _verify(self, tuning: Tuning, record: rounds.Recorder) -> None:
        """Hold the fastest configs against the reference, until one passes."""
        with contextlib.closing(self._local(tuning)) as meter:
            for at in sorted(tuning.timings, key=tuning.timings.__getitem__):
                tuning.admit(at, tuning.compile(at, meter.depth).result())
                (trial,) = meter.trials([at], [], False)
                if trial.status == "ran":
                    return
                tuning.trials[tuning.labels[at]] = trial
                record(tuning.labels[at], trial)

    def _untimed(self, recalled: Tuning | None) -> Tuning:
        """With no GPU, rank by the model. Under a check, the first few configs are run."""
        tuning = self._open()
        model = self._model(tuning)
        if count := self._session.shortlist:
            # Spills are known only after the compile, so some more are compiled than are listed.
            picks = list(rounds.best_fitting(tuning, model, count + count // 2, "binary", int))
            picks = tuning.shortlist = rounds.ranked(tuning, model, picks)[:count]
        else:
            count = len(self._request.configs) if not self._request.axes else 0
            count = (count or _CHECKED_CONFIGS) if runtime.checks_all_configs() else 1
            constants = [space.text(config.kwargs) for config in tuning.configs]
            picks = list(rounds.best_fitting(tuning, model, count, "memory", constants.__getitem__))
        if recalled and recalled.winner is not None:  # It is what a GPU would run.
            stored = tuning.places.get(recalled.labels[recalled.winner])
            picks = picks if stored is None else list(dict.fromkeys([stored, *picks]))
        if len(picks) > 1 and not self._session.shortlist and runtime.checks_all_configs():
            with contextlib.closing(self._local(tuning)) as meter:
                course = Rounds(tuning, meter, model, lambda label, trial: None)
                for at in picks:
                    course.attempt([at], timed=False)
            picks = [at for at in picks if tuning.labels[at] in trials.believed(tuning.trials)]
        tuning.winner = picks[0] if picks else _last_resort(tuning, model)
        return tuning

    def _has_hooks(self) -> bool:
        shell = self._shell
        return bool(
            shell.user_defined_pre_hook or shell.user_defined_post_hook or shell.benchmarker
        )

    def _meter(self, tuning: Tuning) -> Meter:
        """Python's closures and a table's raw addresses mean nothing in another process."""
        is_closed = all(probe.reading.is_closed for probe in self._prober.probes)
        if is_closed and not self._has_hooks() and not self._site.hooks_write:
            return Isolated(tuning, *self._outputs())
        if self._session.cluster:
            raise Unavailable("it has hooks that write, a `do_bench`, or a table of pointers")
        return self._local(tuning)

    def _local(self, tuning: Tuning) -> Local:
        return Local(tuning, self._shell, *self._outputs())

    def _outputs(self) -> tuple[Plan, meters.Expected]:
        made = plan(self._prober, self._shell.reset_to_zero, self._shell.restore_value)
        return made, self._request.expected(self._site, made)

    def _neighbours(self, tuning: Tuning) -> list[Neighbour]:
        found = []
        for key, tried in self._store.neighbours(self._identity).items():
            ratios = {
                tuning.places[label]: trial.seconds / trial.predicted
                for label, trial in trials.believed(tried).items()
                if trial.seconds and trial.predicted and label in tuning.places
            }
            found += [Neighbour(_distance(key, self._identity.key), ratios)] if ratios else []
        return sorted(found, key=lambda each: each.distance)[:_NEIGHBOURS]

    def _finish(self, tuning: Tuning, winner: int) -> None:
        excluded: dict[str, list[int]] = {}
        for at, reason in tuning.excluded.items():
            excluded.setdefault(reason, []).append(at)
        findings = asdict(tuning.roles) | {"excluded": excluded, "tried": list(tuning.trials)}
        finished = Finished(winner=tuning.labels[winner], allowed=self._allowed, findings=findings)
        self._store.finish(self._identity, self._request.digest(), finished)


def _distance(one: str, other: str) -> float:
    """Count the doublings between two keys. Another type or choice counts as several."""
    a, b = json.loads(one), json.loads(other)
    pairs = [(a.get(name), b.get(name)) for name in a.keys() | b.keys()]
    return sum(
        abs(math.log2(x / y)) if type(x) is type(y) is int and x > 0 and y > 0 else 4.0 * (x != y)
        for x, y in pairs
    )


def _last_resort(tuning: Tuning, model: Model) -> int:
    """If no config compiles, launch one, so that Triton or the checker says what is wrong."""
    if tuning.trials:
        fates = {at: tuning.fate(at) for at in map(tuning.places.__getitem__, tuning.trials)}
        raise UsageError(f"no config of {tuning.name} works: {_reasons(fates)}")
    if not tuning.builds:
        raise UsageError(f"{tuning.name} has no config left: {_reasons(tuning.excluded)}")
    return rounds.ranked(tuning, model, list(tuning.builds))[0]


def _reasons(fates: dict[int, str]) -> str:
    return "; ".join(f"{why} ({count})" for why, count in Counter(fates.values()).most_common(3))
