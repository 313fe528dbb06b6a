"""Runs configs from the same starting state, compares what they write, and times them."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.host.device.memory import unwatched

Run = Callable[[], object]

_FLUSH_BYTES = 256 * 2**20
_TIMING_SECONDS = 0.005
_FEWEST_RUNS, _MOST_RUNS = 5, 40
# A config this many times slower than the best so far is not worth a second look.
_HOPELESS = 1.3
_CYCLES_PER_SECOND = 2e9
_USUAL_HOST_SECONDS = 2e-4
_ROUNDINGS = 8
_CHUNK_ELEMENTS = 2**25


class Hang(Exception):
    """A kernel is still running at its deadline."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What a kernel does to its tensors, by name. `epsilon` is that of its coarsest float."""

    writes: Sequence[str]
    reads: Sequence[str]
    zeroed: Sequence[str]
    epsilon: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """`agrees_with` is the place of the first witness with the same outputs.

    `difference` says how they differ from the reference, or else from the first witness.
    """

    seconds: float | None = None
    agrees_with: int | None = None
    difference: str | None = None


class Harness:
    """`expected` holds the reference's outputs, if there is one. `restore` undoes every run."""

    def __init__(
        self,
        tensors: Mapping[str, torch.Tensor],
        plan: Plan,
        expected: Mapping[str, torch.Tensor] | None,
        patience: float = math.inf,
    ) -> None:
        self._plan, self._expected, self._patience = plan, expected, patience
        self._kept: dict[str, dict[str, torch.Tensor]] = {}
        self._best = math.inf
        self._flush: torch.Tensor | None = None
        with unwatched():
            changed = {name: tensors[name] for name in (*plan.writes, *plan.zeroed)}
            compared = plan.writes if expected is None else expected
            self._outputs = {name: _alias(tensors[name]) for name in compared}
            self._zeroed = [_alias(tensors[name]) for name in plan.zeroed]
            self._bytes = {_address(each): _bytes(each) for each in changed.values()}
            self._pristine = {address: each.clone() for address, each in self._bytes.items()}
            self._reread = {_address(tensors[name]) for name in plan.reads} & self._bytes.keys()
            # What a config leaves out must not pass because the right values were there before.
            self._poisoned = [
                output
                for name, output in self._outputs.items()
                if name in plan.writes and _address(output) not in self._reread
                if expected is None or not difference(name, output, expected[name], plan.epsilon)
            ]

    def trial(
        self,
        label: str,
        run: Run,
        witnesses: Sequence[tuple[str, Run]],
        timer: Callable[[Run], float] | None,
    ) -> Result:
        """Run a config and judge it. One that differs from the reference is not timed."""
        outputs = self._outputs_of(run)
        agrees_with, differs = None, None
        if self._expected is not None:
            if differs := self._difference(outputs, self._expected):
                return Result(difference=differs)
        else:
            for place, (name, witness) in enumerate(witnesses):
                if name not in self._kept:
                    self._kept[name] = self._outputs_of(witness)
                if not (found := self._difference(outputs, self._kept[name])):
                    agrees_with = place
                    break
                differs = differs or found
            if not witnesses:
                self._kept[label] = outputs
        seconds = timer(run) if timer else None
        return Result(seconds=seconds, agrees_with=agrees_with, difference=differs)

    def cold_time(self, run: Run) -> float:
        """Return the median time of a run, with the L2 cache flushed before each."""
        times, host_seconds = self._time(run, 1, _USUAL_HOST_SECONDS)
        if times[0] < 2 * _HOPELESS * self._best + host_seconds:
            times, host_seconds = self._time(run, _FEWEST_RUNS, host_seconds)
        if (rough := statistics.median(times)) < _HOPELESS * self._best:
            count = min(max(round(_TIMING_SECONDS / rough), _FEWEST_RUNS), _MOST_RUNS)
            times += self._time(run, count, host_seconds)[0]
        self._best = min(self._best, median := statistics.median(times))
        return median

    def reset(self) -> None:
        """Put back what a run reads and an earlier one wrote."""
        with unwatched():
            for address in self._reread:
                self._bytes[address].copy_(self._pristine[address])
            for tensor in self._zeroed:
                tensor.zero_()

    def restore(self) -> None:
        with unwatched():
            for address, data in self._bytes.items():
                data.copy_(self._pristine[address])

    def _time(self, run: Run, count: int, host_seconds: float) -> tuple[list[float], float]:
        """Return each run's seconds on the device, and what the host takes to queue one."""
        if self._flush is None:
            self._flush = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
        events = [(_event(), _event()) for _ in range(count)]
        # With a head start, the host keeps the queue full, and no time of its own is counted.
        cycles = int(host_seconds * count * _CYCLES_PER_SECOND)
        torch.cuda._sleep(cycles)  # type: ignore[no-untyped-call]
        started = time.perf_counter()
        for start, end in events:
            self.reset()
            self._flush.zero_()
            start.record()
            run()
            end.record()
        queued = time.perf_counter() - started
        self._wait(count)
        return [start.elapsed_time(end) / 1e3 for start, end in events], queued / count

    def _outputs_of(self, run: Run) -> dict[str, torch.Tensor]:
        self.restore()
        with unwatched():
            for tensor in self._poisoned:
                tensor.fill_(math.nan if tensor.is_floating_point() else 85)
        self.reset()
        run()
        self._wait(1)
        with unwatched():
            return {name: output.clone() for name, output in self._outputs.items()}

    def _wait(self, runs: int) -> None:
        if self._patience < math.inf:
            deadline, done = time.monotonic() + self._patience * runs, _event()
            done.record()
            while not done.query():
                if time.monotonic() > deadline:
                    raise Hang(f"it was still running after {self._patience:g} s")
        torch.cuda.synchronize()

    def _difference(
        self, actual: Mapping[str, torch.Tensor], expected: Mapping[str, torch.Tensor]
    ) -> str | None:
        found = (difference(n, actual[n], expected[n], self._plan.epsilon) for n in expected)
        return next(filter(None, found), None)


def difference(
    name: str, actual: torch.Tensor, expected: torch.Tensor, epsilon: float
) -> str | None:
    """Say how far two tensors are apart, or return None if rounding explains it.

    An element may be off by a share of its own size, plus that share of a typical element's: a sum
    that cancels keeps the rounding errors of its terms.
    """
    if not actual.numel():
        return None
    with unwatched():
        wrong, worst = 0, 0.0
        expected = expected.to(actual.device)
        pairs = (torch.split(each.reshape(-1), _CHUNK_ELEMENTS) for each in (actual, expected))
        for ours, theirs in zip(*pairs, strict=True):
            if not ours.is_floating_point():
                apart = ours != theirs
            else:
                share = _tolerance(ours.dtype, epsilon)
                wide = torch.float64 if ours.dtype == torch.float64 else torch.float32
                ours, theirs = ours.to(wide), theirs.to(ours.dtype).to(wide)
                sizes = theirs.nan_to_num(0, 0, 0).abs()
                # A few huge values, such as those that stand for infinity, must not set the scale.
                sample = sizes[:: max(1, len(sizes) // 4093)]
                typical = torch.where(sample > 0, sample, math.nan).nanquantile(0.75).nan_to_num(0)
                close = (ours - theirs).abs() <= share * (sizes + 2 * typical)
                apart = ~(close | (ours == theirs) | (ours.isnan() & theirs.isnan()))
            if count := int(apart.sum()):
                gaps = (ours[apart].double() - theirs[apart].double()).abs()
                wrong, worst = wrong + count, max(worst, float(gaps.nan_to_num(math.inf).max()))
    if not wrong:
        return None
    how = f"by up to {worst:.3g}" if worst < math.inf else "some being NaN or never written"
    return f"{wrong} of the {actual.numel()} elements of `{name}` differ, {how}"


def _tolerance(dtype: torch.dtype, epsilon: float) -> float:
    stored = min(_ROUNDINGS * torch.finfo(dtype).eps, 0.25)
    reordered_sum = 1e-9 if dtype == torch.float64 else 1e-4
    return max(stored, min(_ROUNDINGS * epsilon, 1 / 16), reordered_sum)


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    """Return the same view, as a tensor that autograd knows nothing of."""
    alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    return alias.set_(storage, offset, tensor.shape, tensor.stride())
