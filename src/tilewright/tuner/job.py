"""Chooses the config for one key of one kernel: from the store, by a search, or by the model."""

import json
import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import triton

from tilewright import host
from tilewright.compat.autotuning import custom_do_bench
from tilewright.errors import UsageError
from tilewright.launch import Launch
from tilewright.targets import Target, toolchain
from tilewright.tuner import constraints, context, forecasts, launching, space, timers, trials
from tilewright.tuner.call_site import CallSite
from tilewright.tuner.harness import ArgumentUse
from tilewright.tuner.inference import InferredSpace, infer
from tilewright.tuner.request import DEFAULT_BUDGET, TuningRequest, digest
from tilewright.tuner.sampling import Sampler
from tilewright.tuner.scheduler import MOST_BUDGETS, Scheduler
from tilewright.tuner.search import BayesianSearch, Neighbour
from tilewright.tuner.store import FinishedSearch, TuningId, TuningStore, source_digest
from tilewright.tuner.timers import WorkerUnavailable
from tilewright.tuner.tuning import Tuning
from tilewright.tuner.vetting import Vetting, argument_use, common_reasons

_CHECKED_CONFIGS = 6
_NEIGHBOURS = 4


class TuningJob:
    """The work of a first call with a new key. `autotuner` holds Triton's own arguments.

    `sizes` are further parts of the key, for a kernel whose author named none.
    """

    def __init__(
        self,
        autotuner: Any,
        request: TuningRequest,
        site: CallSite,
        target: Target,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        self._autotuner, self._request, self._site, self._target = autotuner, request, site, target
        self._context, self._sampler = context.current(), Sampler(site)
        named = (name for name in autotuner.keys if name in site.given)
        self._key = {name: json.loads(space.text(site.given[name])) for name in named}
        self._key |= sizes or {}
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
        self._store, self._ignores_store = TuningStore(identity), self._context.again

    def run(self) -> Tuning:
        started, is_timed = time.perf_counter(), self._context.has_gpu or self._request.measure
        with self._context.busy():
            tuning = None if self._ignores_store else self._from_store()
            if tuning and is_timed and self._is_wrong_now(tuning):
                tuning, self._ignores_store = None, True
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
        tuning.exclude(constraints.of_user(tuning.configs, site.named, request.constraints))
        allowed = [tuning.configs[at] for at in tuning.admitted]
        kept = launching.pruned(self._autotuner, site, allowed) if allowed else []
        if kept is not allowed:
            tuning.keep_only(kept, "prune_configs_by: the user's function dropped it")
        if not tuning.admitted:
            raise UsageError(
                f"{tuning.name} has no config left: {common_reasons(tuning.excluded.values())}"
            )
        self._allowed = digest([tuning.labels[at] for at in tuning.admitted])
        return tuning

    def _from_store(self) -> Tuning | None:
        """Return the stored result of a finished search, without reading any IR."""
        if (finished := self._store.searches().get(self._request.digest())) is None:
            return None
        found = finished.findings
        tuning = self._enumerate(InferredSpace(dict(found["axes"]), found["notes"]))
        if finished.allowed != self._allowed or finished.winner not in tuning.indices:
            return None
        tuning.exclude((at, reason) for reason, some in found["excluded"].items() for at in some)
        self._resume(tuning)
        tuning.winner = tuning.indices[finished.winner]
        tuning.timer = self._store.identity.timer
        return tuning

    def _is_wrong_now(self, stored: Tuning) -> bool:
        """The reference, and the sizes that are not in the key, may have changed since."""
        assert stored.winner is not None
        vetting = Vetting(self._autotuner, self._request, self._site)
        return bool(vetting.faults([stored.configs[stored.winner]]))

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
        if not self._ignores_store:
            self._resume(tuning)
            # The trials of a finished search do not count against this one's budget.
            tried = (each.findings.get("tried", ()) for each in self._store.searches().values())
            settled = settled.union(*tried) & tuning.trials.keys()
        is_new = not stored or not tuning.timings
        # On a GPU of our own, measuring a config costs less than predicting it.
        is_sparing = self._request.measure or self._request.budget < DEFAULT_BUDGET
        if is_new and is_sparing and len(tuning.admitted) > self._request.budget:
            forecasts.refine(tuning)
        search = BayesianSearch(tuning.model, tuning.configs, self._neighbours(tuning))
        if is_new:
            self._measure(tuning, search, self._request.budget + len(settled))
        search.refresh()
        tuning.predicted = search.expected(tuning.timings)
        fastest = tuning.fastest
        tuning.shortlist = fastest[: self._context.shortlist]
        forecasts.forecast(tuning, tuning.shortlist)
        known = {at for at, build in tuning.builds.items() if build.registers is not None}
        builds = {at: tuning.compile(at, "binary") for at in tuning.shortlist if at not in known}
        tuning.builds |= {at: build.result() for at, build in builds.items()}
        tuning.winner = fastest[0] if fastest else _last_resort(tuning)
        if fastest:
            self._finish(tuning, fastest[0])
        return tuning

    def _measure(self, tuning: Tuning, search: BayesianSearch, budget: int) -> None:
        measure, store, resumed = self._request.measure, self._store, set(tuning.trials)
        try:
            timer = timers.UserTimer(tuning, measure) if measure else self._gpu_timer(tuning)
            Scheduler(tuning, timer, store).search(search, budget)
        except WorkerUnavailable as why:
            if self._context.cluster:
                raise UsageError(f"the cluster cannot measure {tuning.name}: {why}") from None
            warnings.warn(f"{tuning.name} is measured in this process: {why}", stacklevel=1)
            Scheduler(tuning, self._in_process(tuning), store).search(search, budget)
        if self._request.reference:
            compared = set() if measure else tuning.trials.keys() - resumed
            if any(tuning.labels[at] not in compared for at in tuning.fastest[:1]):
                Scheduler(tuning, self._in_process(tuning), store).verify(compared)

    def _rank(self, stored: Tuning | None) -> Tuning:
        """With no GPU, rank by the model. Under a check, the first few configs are run.

        With a reference, whatever is chosen or listed has been run and has passed.
        """
        tuning, session = self._analyze(), host.emulation()
        listed = self._context.shortlist
        checks_all = bool(session and session.all_configs and not listed)
        if is_profiled := bool(session and session.time_config):
            checks_all = False
        if listed or (is_profiled and len(tuning.admitted) > 1):
            forecasts.refine(tuning, at_least=listed + listed // 2)
        picks = best = self._best(tuning, checks_all)
        if stored and stored.winner is not None:  # It is what a GPU would run.
            winner = tuning.indices.get(stored.labels[stored.winner])
            picks = picks if winner is None else list(dict.fromkeys([winner, *picks]))
        if self._request.reference and picks:
            picks, best = self._compare_with_reference(tuning, picks, best, checks_all)
        elif len(picks) > 1 and checks_all:
            Scheduler(tuning, self._in_process(tuning), None).compare(picks)
            picks = _passed(tuning, picks)
        tuning.shortlist = best if listed else []
        tuning.winner = picks[0] if picks else _last_resort(tuning)
        return tuning

    def _compare_with_reference(
        self, tuning: Tuning, picks: list[int], best: list[int], checks_all: bool
    ) -> tuple[list[int], list[int]]:
        """Go down the ranking until a pick passes, or a whole shortlist. Return those that did."""
        timer, first, budget = self._in_process(tuning), (picks, best), self._request.budget
        while untried := [at for at in picks if tuning.labels[at] not in tuning.trials]:
            Scheduler(tuning, timer, None).compare(untried)
            is_enough = not self._context.shortlist and _passed(tuning, picks)
            most = budget * (MOST_BUDGETS if timer.runs.has_run else 1)
            if not is_enough and len(tuning.trials) < most:
                best = self._best(tuning, checks_all)
                picks = list(dict.fromkeys([*picks, *best]))
        if _passed(tuning, picks) or timer.runs.has_run:
            return _passed(tuning, picks), _passed(tuning, best)
        timer.runs.warn_not_compared()
        tuning.trials.clear()
        return first

    def _best(self, tuning: Tuning, checks_all: bool) -> list[int]:
        """Return the configs that the model ranks best, of those that compile."""
        if count := self._context.shortlist:
            # Spills are known only after the compile, so some more are compiled than are listed.
            return tuning.ranked(tuning.best_fitting(count + count // 2, "binary", int))[:count]
        listed = 0 if self._request.axes else len(self._request.configs)
        count = (listed or _CHECKED_CONFIGS) if checks_all else 1
        constants = [space.text(config.kwargs) for config in tuning.configs]
        return tuning.best_fitting(count, "memory", constants.__getitem__)

    def _gpu_timer(self, tuning: Tuning) -> timers.ConfigTimer:
        """Use a worker, unless there are hooks or raw addresses, which cannot be sent to it."""
        has_hooks = launching.has_hooks(self._autotuner) or self._site.hooks_write
        launches = (sample.launch for sample in self._sampler.samples)
        if not has_hooks and all(map(_stays_in_arguments, launches)):
            return timers.WorkerTimer(tuning, self._use)
        if self._context.cluster:
            raise WorkerUnavailable("it has hooks that write, a `do_bench`, or a table of pointers")
        return self._in_process(tuning)

    def _in_process(self, tuning: Tuning) -> timers.InProcessTimer:
        return timers.InProcessTimer(tuning, self._autotuner, self._use)

    @cached_property
    def _use(self) -> ArgumentUse:
        return argument_use(self._autotuner, self._request, self._sampler)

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
    accessed = launch.kernel.accessed
    raw = (isinstance(launch.arguments[at], int) for at in accessed.parameters)
    return not (accessed.other_memory or any(raw))


def _distance(one: str, other: str) -> float:
    """Count the doublings between two keys. Another type or choice counts as several."""
    a, b = json.loads(one), json.loads(other)
    pairs = [(a.get(name), b.get(name)) for name in a.keys() | b.keys()]
    return sum(
        abs(math.log2(x / y)) if type(x) is type(y) is int and x > 0 and y > 0 else 4.0 * (x != y)
        for x, y in pairs
    )


def _passed(tuning: Tuning, indices: list[int]) -> list[int]:
    trusted = trials.trusted(tuning.trials)
    return [at for at in indices if tuning.labels[at] in trusted]


def _last_resort(tuning: Tuning) -> int:
    """If no config compiles, launch one, so that Triton or the checker says what is wrong."""
    if tuning.trials:
        outcomes = (tuning.outcome(tuning.indices[label]) for label in tuning.trials)
        raise UsageError(f"no config of {tuning.name} works: {common_reasons(outcomes)}")
    if not tuning.builds:
        raise UsageError(
            f"{tuning.name} has no config left: {common_reasons(tuning.excluded.values())}"
        )
    return tuning.ranked(list(tuning.builds))[0]
