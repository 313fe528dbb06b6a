"""Checks each autotuning config once, undoes its writes, and finds results that reruns change.

Only the measuring is replaced. Triton's autotuner still prunes, picks the "fastest" config, runs
the hooks and makes the final launch.
"""

import contextlib
import json
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner

from tilewright.checks.outputs import compare
from tilewright.compat.tensors import unwatched
from tilewright.finding import Finding
from tilewright.host.device import places, streams
from tilewright.host.device.order import capture
from tilewright.host.runtime.snapshots import Snapshot
from tilewright.host.session import Session
from tilewright.launch import Launch, Storage, Tensor
from tilewright.support.patches import Patches

# The times that the autotuner is given only rank the configs: the first that fits is chosen.
_CHOSEN_MS, _OTHER_MS, _SKIPPED_MS = 1.0, 2.0, math.inf
_FIRST_CALL = "on a GPU, the first call with each tuning key goes wrong, and later ones do not"
_ONLY_ROUNDS = "one rerun changes only last bits, but a GPU makes hundreds, which may add up"
_ROUNDINGS = 16
"""How many ulps of the largest value may separate two orders of the same atomic sums."""


@dataclass(eq=False, slots=True)
class Search:
    """What is known so far in one search of one autotuner.

    It `is_settled` once its configs' results need no more comparing, and `has_mismatch` if
    they were found to differ.
    """

    checked: set[Hashable] = field(default_factory=set)
    has_choice: bool = False
    has_finding: bool = False
    is_settled: bool = False
    has_mismatch: bool = False


class _Arguments(dict[str, Any]):
    """An autotuner's `nargs`, with the search. Triton makes a new one for each call."""

    def __init__(self, nargs: dict[str, Any]) -> None:
        super().__init__(nargs)
        # In a graph, the chosen config runs at a replay, perhaps on other inputs.
        self.search = Search(is_settled=streams.capturing())
        self.candidates: list[Any] = []
        self.times: dict[int, Callable[[], float]] = {}


class _Trial:
    """The trial of one config, which is undone afterwards."""

    def __init__(self, session: Session, search: Search) -> None:
        self._session, self._search = session, search
        self._before: dict[Storage, Snapshot] = {}
        self._after_one: dict[Storage, NDArray[np.uint8]] = {}
        self.milliseconds = _OTHER_MS

    def run(self, tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Do what a GPU would: a measured run between the hooks, and then the final run."""
        named = {**tuner.nargs, **kwargs}
        prepare = config.pre_hook or (lambda named: None)
        try:
            prepare(named)
            tuner.pre_hook(named)
            try:
                with self._session.trying_config(self._search, self._measure):
                    tuner.fn.run(*args, **kwargs)
            except Exception as error:
                tuner.post_hook(named, exception=error)
                raise
            tuner.post_hook(named, exception=None)
            if self._after_one:
                tuner.pre_hook(named, reset_only=True)
                prepare(named)
                with self._session.trying_config(self._search, self._rerun):
                    tuner.fn.run(*args, **kwargs)
        finally:
            for snapshot in self._before.values():
                snapshot.restore()

    def _measure(self, launch: Launch) -> None:
        writes = launch.may_write
        may_have_state = not self._search.has_finding and bool(launch.may_read & writes)
        if not self._needs_running(launch, may_have_state):
            self._session.launch(replace(launch, compile_only=True))
            return
        self._before = {storage: Snapshot(self._session, storage) for storage in writes}
        self._session.launch(launch)
        if may_have_state:
            self._after_one = {storage: storage.bytes().copy() for storage in writes}

    def _needs_running(self, launch: Launch, may_have_state: bool) -> bool:
        numbers = (each for each in launch.arguments if isinstance(each, int | float))
        search, identity = self._search, (launch.kernel.digest, launch.grid, *numbers)
        if identity in search.checked:
            return False
        if not self._session.fits(launch):
            self.milliseconds = _SKIPPED_MS
            return False
        search.checked.add(identity)
        if search.has_choice:
            return True
        search.has_choice, self.milliseconds = True, _CHOSEN_MS
        return may_have_state  # Otherwise the script's own launch checks this config.

    def _rerun(self, launch: Launch) -> None:
        inputs = launch.may_read & self._before.keys()
        if all(self._before[storage].is_current() for storage in inputs):
            return  # The hooks have put everything back.
        was_settled, self._search.is_settled = self._search.is_settled, True  # It is no result.
        self._session.launch(launch)
        self._search.is_settled = was_settled
        tensors, updated = launch.outputs, launch.may_update
        summed = {each.storage: each.dtype for each in tensors if each.storage in updated}
        changed = {
            storage
            for storage, once in self._after_one.items()
            if _differs(once, storage.bytes(), summed.get(storage))
        }
        if changed:
            dtypes = {each.storage: each.dtype for each in tensors}
            slight = all(
                _only_rounds(self._after_one[storage], storage.bytes(), dtypes.get(storage))
                for storage in changed
            )
            self._search.has_finding = not slight
            state = changed & inputs or inputs
            culprits = [tensor for tensor in tensors if tensor.storage in state]
            self._session.observer.finding(_state_finding(launch, culprits, slight))


def _differs(once: NDArray[np.uint8], twice: NDArray[np.uint8], summed_as: str | None) -> bool:
    """Compare bytes, or the values of floats that atomics may have summed in any order."""
    if np.array_equal(once, twice):
        return False
    if (dtype := _float_type(summed_as, len(once))) is None:
        return True
    with unwatched():
        first, second = (torch.from_numpy(data).view(dtype).nan_to_num(0) for data in (once, twice))
        noise = _ROUNDINGS * torch.finfo(dtype).eps * float(first.abs().max())
        return compare(second, first, noise) is not None


def _only_rounds(once: NDArray[np.uint8], twice: NDArray[np.uint8], name: str | None) -> bool:
    """Whether no float moved by more than its last bit, as when a row is normalized again."""
    if (dtype := _float_type(name, len(once))) is None or dtype.itemsize == 1:
        return False
    last_bit = 2 * torch.finfo(dtype).eps
    with unwatched():
        first, second = (torch.from_numpy(data).view(dtype) for data in (once, twice))
        return compare(first, second, lambda expected: last_bit * expected.abs()) is None


def _float_type(name: str | None, size_bytes: int) -> torch.dtype | None:
    dtype: torch.dtype | None = getattr(torch, name or "", None)
    if dtype is None or not dtype.is_floating_point or size_bytes % dtype.itemsize:
        return None
    return dtype


def _state_finding(launch: Launch, tensors: list[Tensor], slight: bool) -> Finding:
    names = [tensor.name for tensor in tensors]
    if names and all(name.isidentifier() for name in names):
        listed = json.dumps(names, ensure_ascii=False)
        advice = f"give triton.autotune restore_value={listed}, or reset_to_zero={listed} for a sum"
    else:
        advice = "give triton.autotune a pre_hook and a post_hook that put that memory back"
    what = " and ".join(f"`{name}`" for name in names) or "memory behind a table of pointers"
    return Finding(
        kind="autotune-state",
        severity="warning" if slight else "error",
        message=f"this kernel reads and writes {what}, so autotuning's reruns change its result",
        kernel=launch.kernel.name,
        frames=launch.frames,
        notes=(_ONLY_ROUNDS if slight else _FIRST_CALL,),
        help=advice,
        tensor=tensors[0].view if tensors else None,
    )


def _predicted(
    session: Session, tuner: Any, config: Any, args: tuple[Any, ...], meta: dict[str, Any]
) -> float:
    """The first config that is asked about starts the compiles of them all."""
    named, timer = tuner.nargs, session.time_config
    assert timer is not None
    started: list[Callable[[], float]] = []
    for each in (each for each in (*named.candidates, config) if id(each) not in named.times):
        settings = {**meta, **each.all_kwargs()}
        if each.pre_hook:
            each.pre_hook({**named, **settings})
        with (
            session.trying_config(named.search, lambda launch: started.append(timer(launch))),
            contextlib.suppress(CompileTimeAssertionFailure),
        ):
            tuner.fn.run(*args, **settings)
        named.times[id(each)] = started.pop() if started else lambda: _SKIPPED_MS
    return float(named.times[id(config)]())


def _without_disk_cache(tuner: Any, key: Any, configs: Any, search: Callable[[], None]) -> bool:
    search()
    return False


def install(patches: Patches, session: Session) -> None:
    seen: set[int] = set()

    def search_of(tuner: Any) -> Search:
        if id(tuner) not in seen and type(tuner.cache) is dict:
            seen.add(id(tuner))
            patches.callback(setattr, tuner, "cache", dict(tuner.cache))  # Forget our choices.
        if not isinstance(tuner.nargs, _Arguments):
            tuner.nargs = _Arguments(tuner.nargs)
            capture.synchronize(places.current_device(), tuned=tuner.base_fn.__name__)
        return tuner.nargs.search

    def bench(tuner: Any, /, *args: Any, config: Any, **meta: Any) -> list[float]:
        if conflicts := meta.keys() & config.kwargs.keys():
            raise ValueError(
                f"Conflicting meta-parameters: {', '.join(conflicts)}."
                " Make sure that you don't re-define auto-tuned symbols."
            )
        search = search_of(tuner)
        trial = _Trial(session, search)
        try:
            if session.time_config:
                trial.milliseconds = _predicted(session, tuner, config, args, meta)
            elif session.all_configs or not search.has_choice:
                trial.run(tuner, config, args, {**meta, **config.all_kwargs()})
        except CompileTimeAssertionFailure:
            return [_SKIPPED_MS] * 3
        except Exception as error:
            session.compile_failed(error)
            raise
        return [trial.milliseconds] * 3

    def prune(original: Callable[..., Any], tuner: Any, kwargs: dict[str, Any]) -> Any:
        kept = original(tuner, kwargs)
        if session.time_config:
            search_of(tuner)
            tuner.nargs.candidates = kept
        return kept

    patches.set(Autotuner, "_bench", bench)
    patches.wrap(Autotuner, "prune_configs", prune)
    patches.set(Autotuner, "check_disk_cache", _without_disk_cache)
