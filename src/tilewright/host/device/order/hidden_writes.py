"""Finds stores that PyTorch does not know of: to saved tensors, and to undeclared arguments.

Only a launch whose output someone else may hold lists the bytes that it changes. Only a backward
pass with such changes outstanding is searched for the nodes that saved them.
"""

import contextlib
import functools
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tilewright import ir
from tilewright.checks.order import Party, overwrites_saved, undeclared_write
from tilewright.compat import arguments, modes
from tilewright.compat.tensors import tensors_in, unwatched
from tilewright.host.device import names, overrides
from tilewright.host.device.order import nodes, races, regions, timelines
from tilewright.host.device.order.footprints import KernelWork
from tilewright.host.device.order.samples import Sample
from tilewright.host.device.order.timelines import Touch, Work
from tilewright.host.device.order.views import allocation_of, touch_of
from tilewright.host.session import emulation
from tilewright.launch import Launch, Reached, Tensor
from tilewright.support.frames import user_stack

_MOST_CHANGES = 32
"""For each storage. Older ones are forgotten."""
_SAVED_AT = "_tilewright_saved_at"
_THREADS = "kernels' writes to tensors that PyTorch's operators saved were not followed on threads"

Stakes = dict[int, tuple[torch.UntypedStorage, Sample] | None]
"""By number, the storages that a launch must not change unseen. Autograd may hold those given."""


@dataclass(frozen=True, slots=True, eq=False)
class _Change:
    """`time` orders changes, and `sequence` places one among its thread's autograd nodes."""

    party: Party
    region: regions.Region
    time: int
    sequence: int
    sample: Sample


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: list[_Pass] = []


_thread = _Thread()
_clock = itertools.count()
_changes: dict[int, tuple[weakref.ref[Any], deque[_Change]]] = {}


# Launches


def at_stake(launch: Launch) -> Stakes | None:
    if not (overrides.running.calls or timelines.sequence_number()) or overrides.ATEN.live:
        return None
    outputs = {each.storage.written.number for each in launch.outputs if not _is_fresh(each)}
    if not outputs or launch.call is None:
        return None
    stakes: Stakes = dict.fromkeys(outputs if overrides.running.calls else ())
    with unwatched():
        given = (*launch.call.args, *launch.call.kwargs.values())
        for tensor in tensors_in(x if type(x) is tuple else arguments.tensor_of(x) for x in given):
            known = allocation_of(tensor)
            if known and known.written.number in outputs and _may_be_saved(tensor):
                storage = tensor.untyped_storage()
                stakes[known.written.number] = storage, Sample(storage, tensor.dtype)
    return stakes


def _is_fresh(tensor: Tensor) -> bool:
    """Nothing has a use for the values of memory that was never written."""
    written, offset = tensor.storage.written, tensor.address - tensor.storage.address
    flags, at = written.flags, offset // written.granule
    return flags is not None and at < len(flags) and not flags[at]


def _may_be_saved(tensor: Any) -> bool:
    """Autograd holds the tensor itself or another on its storage. So does the storage's object."""
    holders = torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)
    return bool(holders > 2 or tensor._use_count() > 1) and not tensor.is_inference()


def note(work: KernelWork, found: list[Reached], stakes: Stakes) -> None:
    for number, stake in stakes.items():
        if not (stores := [x for x in found if (x.number, x.mode) == (number, "change")]):
            continue
        region = regions.Listed(regions.merged(np.concatenate([each.runs for each in stores])))
        party = work.side(number, "write", stores[0].frames)
        if not _report_undeclared(number, region, party) and stake is not None:
            storage, sample = stake
            sample.narrow(storage)
            if number not in _changes:
                forget = functools.partial(_changes.pop, number)
                _changes[number] = weakref.ref(storage, forget), deque(maxlen=_MOST_CHANGES)
            change = _Change(party, region, next(_clock), timelines.sequence_number(), sample)
            _changes[number][1].append(change)
            for each in _thread.passes:
                each.watch({number})


# Custom operators


def _report_undeclared(number: int, region: regions.Region, party: Party) -> bool:
    for op, args, kwargs in reversed(overrides.running.calls):
        schema, named = modes.schema(op), modes.by_name(op, args, kwargs)
        with unwatched():
            hit = [
                each
                for each in schema.arguments
                for tensor in tensors_in([named.get(each.name)])
                if (known := allocation_of(tensor)) and known.written.number == number
                if regions.overlap(touch_of(tensor, known, "read")[2], region)
            ]
        if hit and not any(each.is_write for each in hit):
            timelines.report(undeclared_write(party, schema.name, hit[0].name))
            return True
    return False


# Backward passes


def note_saved(context: Any) -> None:
    """A custom Function saves its tensors once its forward has returned."""
    setattr(context, _SAVED_AT, next(_clock))


@contextlib.contextmanager
def in_backward(roots: Sequence[Any]) -> Iterator[None]:
    _thread.passes.append(current := _Pass(roots))
    try:
        if _changes:
            current.watch(set(_changes))
        yield
    finally:
        _thread.passes.pop()
        current.close()


class _Pass:
    def __init__(self, roots: Sequence[Any]) -> None:
        self._roots, self._frames = roots, timelines.site()
        self._unsearched: list[Any] | None = None
        self._savers: dict[int, list[Any]] = {}
        self._hooked: dict[Any, list[Any]] = {}
        self._suspects: list[tuple[Touch, _Change]] = []
        self._node = ""

    def watch(self, numbers: set[int]) -> None:
        """Stop at each node that has saved one of these storages, before its latest change."""
        changes = [known[1] for number in numbers if (known := _changes.get(number))]
        latest = max((each[-1].sequence for each in changes if each), default=0)
        with unwatched():
            if self._unsearched is None:
                graph = nodes.walk(self._roots)
                self._unsearched = sorted(graph, key=lambda node: -node._sequence_nr())
            while self._unsearched and self._unsearched[-1]._sequence_nr() < latest:
                node = self._unsearched.pop()
                for tensor in nodes.saved(node):
                    if held := allocation_of(tensor):
                        self._savers.setdefault(held.written.number, []).append(node)
        running = torch._C._current_autograd_node()
        for node in (each for number in numbers for each in self._savers.get(number, ())):
            if node not in self._hooked and node is not running:
                before = node.register_prehook(functools.partial(self._before, node))
                self._hooked[node] = [before, node.register_hook(lambda *_: self._stop())]

    def close(self) -> None:
        self._stop()
        for handle in itertools.chain(*self._hooked.values()):
            handle.remove()

    def _before(self, node: Any, gradients: Any) -> None:
        with unwatched():
            pairs = [(each, allocation_of(each)) for each in nodes.saved(node)]
            touches = [touch_of(each, known, "read") for each, known in pairs if known]
        self._node = node.name()
        self._suspects = [
            (touch, change)
            for touch in touches
            for change in _lasting(touch[0], node)
            if regions.overlap(touch[2], change.region)
        ]
        if self._suspects and nodes.is_custom(node):
            races.submitted.append(self._used)
        elif self._suspects:
            for touch in _reads_of(node, gradients):
                self._read(touch)

    def _stop(self) -> None:
        self._suspects = []
        if self._used in races.submitted:
            races.submitted.remove(self._used)

    def _used(self, work: Work) -> None:
        """What a backward writes before it reads is scratch memory, or is being recomputed."""
        written = {number for number, mode, _ in work.listed() if mode == "write"}
        scratch = written
        if isinstance(work, KernelWork):
            scratch = written & work.numbers_at(ir.overwritten_first(work.kernel.module))
        for touch in work.listed():
            if touch[1] != "write" and touch[0] not in scratch:
                self._read(touch)
        self._suspects = [each for each in self._suspects if each[0][0] not in written]

    def _read(self, read: Touch) -> None:
        for (number, _, _), change in self._suspects:
            shared = number == read[0] and regions.overlap(read[2], change.region)
            if shared and shared.is_certain:
                place = timelines.place_of(self._frames)
                backward_at = (place,) if place else user_stack()
                timelines.report(overwrites_saved(change.party, self._node, backward_at))
                self._suspects = [each for each in self._suspects if each[0][0] != number]
                return


def _lasting(number: int, node: Any) -> Iterator[_Change]:
    """Yield the changes to a storage since a node saved it, but for those that were undone, as a
    reversible layer does."""
    if (known := _changes.get(number)) is None or (storage := known[0]()) is None:
        return
    undone: list[regions.Region] = []
    for change in [each for each in list(known[1]) if _is_after_saving(each, node)]:
        if change.sample.is_restored(storage):
            undone.append(change.region)
        elif not any(regions.overlap(change.region, each) for each in undone):
            yield change


def _is_after_saving(change: _Change, node: Any) -> bool:
    if nodes.is_custom(node) and hasattr(node, _SAVED_AT):
        return bool(change.time > getattr(node, _SAVED_AT))
    if len(timelines.threads) > 1:  # Each thread numbers its own nodes.
        if (session := emulation()) is not None:
            session.hooks.remarked(_THREADS)
        return False
    return bool(change.sequence > node._sequence_nr() + nodes.is_custom(node))


class _Reads(modes.DispatchMode):
    """Lists the memory that operators read."""

    def __init__(self) -> None:
        super().__init__()
        self.touches: list[Touch] = []

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = op._opname
        if not (modes.is_view(op) or name.endswith("_like") or name.startswith("new_")):
            keys = (each.name for each in modes.schema(op).arguments)
            named = {**dict(zip(keys, args, strict=False)), **(kwargs or {})}
            if named.get("train"):  # Batch normalization then uses the batch's own statistics.
                named = {key: each for key, each in named.items() if key not in names.STATISTICS}
            pairs = ((x, allocation_of(x)) for x in tensors_in(named.values()))
            self.touches += [touch_of(each, known, "read") for each, known in pairs if known]
        return op(*args, **(kwargs or {}))


def _reads_of(node: Any, gradients: Any) -> list[Touch]:
    """Run a built-in node once more, to see what it reads for the gradients that are wanted."""
    with unwatched(), modes.without_dispatch_modes(), torch.no_grad(), _Reads() as reads:
        try:
            node(*gradients)
        except RuntimeError:  # The version has advanced, and PyTorch is about to say so.
            return []
    return list(reads.touches)
