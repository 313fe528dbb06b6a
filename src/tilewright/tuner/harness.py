"""Runs configs from the same starting state, compares what they write, and times them."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from tilewright.checks.outputs import compare
from tilewright.host.device.memory import unwatched
from tilewright.perf.timer import GpuTimer, wait_for_device

Run = Callable[[], object]

_FLUSH_BYTES = 256 * 2**20
_TIMING_SECONDS = 0.005
_FEWEST_RUNS, _MOST_RUNS = 5, 40
# A config this many times slower than the best so far is not worth a second look.
_HOPELESS = 1.3
_USUAL_HOST_SECONDS = 2e-4
_ROUNDINGS = 8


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
        self._timer: GpuTimer | None = None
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
        self._timer = self._timer or GpuTimer(_FLUSH_BYTES)
        return self._timer.time_queued(run, count, self.reset, host_seconds, self._patience)

    def _outputs_of(self, run: Run) -> dict[str, torch.Tensor]:
        self.restore()
        with unwatched():
            for tensor in self._poisoned:
                tensor.fill_(math.nan if tensor.is_floating_point() else 85)
        self.reset()
        run()
        wait_for_device(self._patience)
        with unwatched():
            return {name: output.clone() for name, output in self._outputs.items()}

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

    def bound(values: torch.Tensor) -> torch.Tensor:
        sizes = values.nan_to_num(0, 0, 0).abs()
        # A few huge values, such as those that stand for infinity, must not set the scale.
        sample = sizes[:: max(1, len(sizes) // 4093)]
        typical = torch.where(sample > 0, sample, math.nan).nanquantile(0.75).nan_to_num(0)
        return _tolerance(actual.dtype, epsilon) * (sizes + 2 * typical)

    with unwatched():
        if actual.is_floating_point():
            found = compare(actual, expected.to(actual.device, actual.dtype), bound)
        else:
            found = compare(actual, expected.to(actual.device))
    if found is None:
        return None
    is_nan = math.isnan(found.error)
    how = "some being NaN or never written" if is_nan else f"by up to {found.error:.3g}"
    return f"{found.count} of the {actual.numel()} elements of `{name}` differ, {how}"


def _tolerance(dtype: torch.dtype, epsilon: float) -> float:
    stored = min(_ROUNDINGS * torch.finfo(dtype).eps, 0.25)
    reordered_sum = 1e-9 if dtype == torch.float64 else 1e-4
    return max(stored, min(_ROUNDINGS * epsilon, 1 / 16), reordered_sum)


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    """Return the same view, as a tensor that autograd knows nothing of."""
    alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    return alias.set_(storage, offset, tensor.shape, tensor.stride())
