"""Chooses the config for one key of one kernel: from the store, by a search, or by the model."""

import json
import math
import time
import warnings
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import triton

from tilewright import host
from tilewright.compat.autotuning import custom_do_bench
from tilewright.errors import UsageError
from tilewright.launch import Launch
from tilewright.targets import Target, toolchain
from tilewright.tuner import constraints, context, launching, space, timers, trials
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.harness import ArgumentUse
from tilewright.tuner.inference import InferredSpace, infer
from tilewright.tuner.request import TuningRequest, digest
from tilewright.tuner.sampling import Sampler
from tilewright.tuner.scheduler import Scheduler
from tilewright.tuner.search import BayesianSearch, Neighbour
from tilewright.tuner.store import FinishedSearch, TuningId, TuningStore, source_digest
from tilewright.tuner.timers import WorkerUnavailable
from tilewright.tuner.tuning import Tuning

_CHECKED_CONFIGS = 6
_NEIGHBOURS = 4


class TuningJob:
    """The work of a first call with a new key. `autotuner` holds Triton's own arguments."""

    def __init__(
        self, autotuner: Any, request: TuningRequest, site: CallSite, target: Target
    ) -> None:
        self._autotuner, self._request, self._site, self._target = autotuner, request, site, target
        self._context, self._sampler = context.current(), Sampler(site)
        named = (name for name in autotuner.keys if name in site.given)
        self._key = {name: json.loads(space.text(site.given[name])) for name in named}
        on_gpu = "do_bench" if custom_do_bench(autotuner) else "gpu"
        timer = "measure" if request.measure else on_gpu
        types = {name: str(tensor.dtype) for name, tensor in site.tensors.items()}
        grid = {"(grid reads)": request.grid_reads(site)}
        settings = "".join(f" {name}={value}" for name, value in toolchain.settings())
        identity = TuningId(
            kernel=site.function.__name__,
            source=source_digest(site.function),
            target=f"{target.name} {target.product}",
            compiler=f"triton {triton.__version__}{settings}",
            timer=timer + (" with reference" if request.reference else ""),
            key=space.text(types | site.fixed_constants | self._key | grid),
        )
        self._store = TuningStore(identity)

    def run(self) -> Tuning:
        started, is_timed = time.perf_counter(), self._context.has_gpu or self._request.measure
        with self._context.busy():
            tuning = None if self._context.again else self._from_store()
            if tuning is None or self._context.shortlist or not is_timed:
                tuning = self._search(tuning) if is_timed else self._rank(tuning)
        if tuning.disagreement and tuning.new_trials:
            warnings.warn(
                f"{tuning.name} does not give the same outputs with every config, and the "
                f"majority was trusted: {tuning.disagreement}. Give autotune a `reference`",
                stacklevel=1,
            )
        tuning.site, tuning.seconds = self._site.with_meta_tensors(), time.perf_counter() - started
        tuning.builds = {at: replace(each, image=None) for at, each in tuning.builds.items()}
        return tuning

    def _analyze(self) -> Tuning:
        """Read the IR: infer the space, exclude the configs that cannot run, and model the rest."""
        request, sampler = self._request, self._sampler
        found = InferredSpace() if request.configs else infer(sampler, self._target, request.axes)
        tuning = self._enumerate(found)
        tuning.analyze(sampler, request.reference is not None)
        return tuning

    def _enumerate(self, found: InferredSpace) -> Tuning:
        """Enumerate the space, and apply the user's own constraints."""
        request, site = self._request, self._site
        tuning = Tuning(site, self._key, self._target, found, request.enumerate(site, found.axes))
        arguments = {**site.defaults, **site.given}
        tuning.exclude(constraints.of_user(tuning.configs, arguments, request.constraints))
        allowed = [tuning.configs[at] for at in tuning.admitted]
        kept = launching.pruned(self._autotuner, site, allowed) if allowed else []
        if kept is not allowed:
            tuning.keep_only(kept, "prune_configs_by: the user's function dropped it")
        if not tuning.admitted:
            raise UsageError(f"{tuning.name} has no config left: {_reasons(tuning.excluded)}")
        self._allowed = digest([tuning.labels[at] for at in tuning.admitted])
        return tuning

    def _from_store(self) -> Tuning | None:
        """Return the stored result of a finished search, without reading any IR."""
        if (finished := self._store.searches().get(self._request.digest())) is None:
            return None
        found = finished.findings
        tuning = self._enumerate(InferredSpace(dict(found["axes"]), found["notes"]))
        if finished.allowed != self._allowed:
            return None
        tuning.exclude((at, reason) for reason, some in found["excluded"].items() for at in some)
        self._resume(tuning)
        tuning.winner = tuning.indices[finished.winner]
        tuning.timer = self._store.identity.timer
        return tuning

    def _resume(self, tuning: Tuning) -> None:
        usable = {
            label: trial
            for label, trial in self._store.trials().items()
            if label in tuning.indices and (trial.group is None or trial.group in tuning.indices)
        }
        # If nothing worked, the fault may have been in `measure`, the reference or the machine.
        worked = any(trial.status == "ran" for trial in usable.values())
        tuning.trials = {
            label: trial
            for label, trial in usable.items()
            if worked or trial.status in ("faulted", "hung")
        }

    def _search(self, stored: Tuning | None) -> Tuning:
        if not stored and not self._request.measure and not launching.has_hooks(self._autotuner):
            timers.reset_worker()  # The worker starts while the IR is read.
        tuning = self._analyze()
        tuning.timer = self._store.identity.timer
        settled: set[str] = set()
        if not self._context.again:
            self._resume(tuning)
            # The trials of a finished search do not count against this one's budget.
            tried = (each.findings.get("tried", ()) for each in self._store.searches().values())
            settled = settled.union(*tried) & tuning.trials.keys()
        search = BayesianSearch(tuning.model, tuning.configs, self._neighbours(tuning))
        if not stored or not tuning.timings:
            self._measure(tuning, search, self._request.budget + len(settled))
        search.refresh()
        tuning.predicted = search.expected(tuning.timings)
        fastest = tuning.fastest
        tuning.shortlist = fastest[: self._context.shortlist]
        known = {at for at, build in tuning.builds.items() if build.registers is not None}
        builds = {at: tuning.compile(at, "binary") for at in tuning.shortlist if at not in known}
        tuning.builds |= {at: build.result() for at, build in builds.items()}
        tuning.winner = fastest[0] if fastest else _last_resort(tuning)
        if fastest:
            self._finish(tuning, fastest[0])
        return tuning

    def _measure(self, tuning: Tuning, search: BayesianSearch, budget: int) -> None:
        measure, store = self._request.measure, self._store
        try:
            timer = timers.UserTimer(tuning, measure) if measure else self._gpu_timer(tuning)
            Scheduler(tuning, timer, store).search(search, budget)
        except WorkerUnavailable as why:
            if self._context.cluster:
                raise UsageError(f"the cluster cannot measure {tuning.name}: {why}") from None
            warnings.warn(f"{tuning.name} is measured in this process: {why}", stacklevel=1)
            Scheduler(tuning, self._in_process(tuning), store).search(search, budget)
        if measure and self._request.reference:
            Scheduler(tuning, self._in_process(tuning), store).verify()

    def _rank(self, stored: Tuning | None) -> Tuning:
        """With no GPU, rank by the model. Under a check, the first few configs are run."""
        tuning, session = self._analyze(), host.emulation()
        checks_all = session and session.all_configs
        if count := self._context.shortlist:
            # Spills are known only after the compile, so some more are compiled than are listed.
            picks = tuning.best_fitting(count + count // 2, "binary", int)
            picks = tuning.shortlist = tuning.ranked(picks)[:count]
        else:
            listed = 0 if self._request.axes else len(self._request.configs)
            count = (listed or _CHECKED_CONFIGS) if checks_all else 1
            constants = [space.text(config.kwargs) for config in tuning.configs]
            picks = tuning.best_fitting(count, "memory", constants.__getitem__)
        if stored and stored.winner is not None:  # It is what a GPU would run.
            winner = tuning.indices.get(stored.labels[stored.winner])
            picks = picks if winner is None else list(dict.fromkeys([winner, *picks]))
        if len(picks) > 1 and not self._context.shortlist and checks_all:
            Scheduler(tuning, self._in_process(tuning), None).compare(picks)
            picks = [at for at in picks if tuning.labels[at] in trials.trusted(tuning.trials)]
        tuning.winner = picks[0] if picks else _last_resort(tuning)
        return tuning

    def _gpu_timer(self, tuning: Tuning) -> timers.ConfigTimer:
        """Use a worker, unless there are hooks or raw addresses, which cannot be sent to it."""
        has_hooks = launching.has_hooks(self._autotuner) or self._site.hooks_write
        launches = (sample.launch for sample in self._sampler.samples)
        if not has_hooks and all(map(_stays_in_arguments, launches)):
            return timers.WorkerTimer(tuning, self._argument_use())
        if self._context.cluster:
            raise WorkerUnavailable("it has hooks that write, a `do_bench`, or a table of pointers")
        return self._in_process(tuning)

    def _in_process(self, tuning: Tuning) -> timers.InProcessTimer:
        return timers.InProcessTimer(tuning, self._autotuner, self._argument_use())

    def _argument_use(self) -> ArgumentUse:
        names, samples = self._site.tensors.keys(), self._sampler.samples
        reads = set(self._autotuner.restore_value) & names
        writes = set(reads)
        for launch in (each.launch for each in samples):
            reads.update(each.name for each in launch.tensors if each.storage in launch.may_read)
            writes.update(tensor.name for tensor in launch.outputs)
        return ArgumentUse(
            writes=sorted(writes),
            reads=sorted(reads),
            zeroed=sorted(set(self._autotuner.reset_to_zero) & names),
            epsilon=max(each.work.epsilon for each in samples),
            expected=self._request.expected(self._site, sorted(writes)),
        )

    def _neighbours(self, tuning: Tuning) -> list[Neighbour]:
        found = []
        for key, tried in self._store.neighbours().items():
            ratios = {
                tuning.indices[label]: trial.seconds / trial.predicted
                for label, trial in trials.trusted(tried).items()
                if trial.seconds and trial.predicted and label in tuning.indices
            }
            if ratios:
                found.append(Neighbour(_distance(key, self._store.identity.key), ratios))
        return sorted(found, key=lambda each: each.distance)[:_NEIGHBOURS]

    def _finish(self, tuning: Tuning, winner: int) -> None:
        excluded: dict[str, list[int]] = {}
        for at, reason in tuning.excluded.items():
            excluded.setdefault(reason, []).append(at)
        findings = asdict(tuning.inferred) | {"excluded": excluded, "tried": list(tuning.trials)}
        finished = FinishedSearch(tuning.labels[winner], self._allowed, findings)
        self._store.finish(self._request.digest(), finished)


def _stays_in_arguments(launch: Launch) -> bool:
    """Whether a kernel reaches memory only through its tensor arguments."""
    reads, writes = launch.kernel.effects.reads, launch.kernel.effects.writes
    raw = (isinstance(launch.arguments[at], int) for at in reads.parameters | writes.parameters)
    return not (reads.other_memory or writes.other_memory or any(raw))


def _distance(one: str, other: str) -> float:
    """Count the doublings between two keys. Another type or choice counts as several."""
    a, b = json.loads(one), json.loads(other)
    pairs = [(a.get(name), b.get(name)) for name in a.keys() | b.keys()]
    return sum(
        abs(math.log2(x / y)) if type(x) is type(y) is int and x > 0 and y > 0 else 4.0 * (x != y)
        for x, y in pairs
    )


def _last_resort(tuning: Tuning) -> int:
    """If no config compiles, launch one, so that Triton or the checker says what is wrong."""
    if tuning.trials:
        outcomes = {at: tuning.outcome(at) for at in map(tuning.indices.__getitem__, tuning.trials)}
        raise UsageError(f"no config of {tuning.name} works: {_reasons(outcomes)}")
    if not tuning.builds:
        raise UsageError(f"{tuning.name} has no config left: {_reasons(tuning.excluded)}")
    return tuning.ranked(list(tuning.builds))[0]


def _reasons(outcomes: dict[int, str]) -> str:
    return "; ".join(f"{why} ({count})" for why, count in Counter(outcomes.values()).most_common(3))
