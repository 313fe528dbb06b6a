"""A dry run: a call at sizes too large for a CPU. It is only recorded, and the prover decides its
launches. Some elements of its results can then be computed."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

import torch

from tilewright import execute, host
from tilewright.checker import Checker
from tilewright.finding import Finding, Outcome, Unchecked
from tilewright.judge.lazy import Budget, OutOfReach, Recording
from tilewright.launch import Launch
from tilewright.prover.single import Decider

_DECIDING_SECONDS, _LEAST_SECONDS = 10.0, 0.25
"""Each launch gets half of the time that is left for the call, or the least."""


class RecordOnly:
    """A runner that runs nothing. If it `decides`, the prover checks each launch by its shapes."""

    uses_real_gpu = False

    def __init__(self, recording: Recording, *, decides: bool) -> None:
        self._recording, self._decides = recording, decides
        self._seconds_left = _DECIDING_SECONDS

    @contextlib.contextmanager
    def open(self, checker: Checker) -> Iterator[host.Session]:
        self._checker, settings = checker, checker.settings
        # Strays are judged at the smaller sizes, where there are contents to do harm to.
        self._options = execute.Options(
            threads=settings.threads, bounds="storage", hang_seconds=settings.hang_seconds
        )
        with host.emulate(settings.targets[0], checker, configs=settings.configs) as session:
            session.follows_writes = False
            yield session

    def run(self, launch: Launch) -> None:
        if not launch.trial and min(launch.grid) > 0:
            self._recording.launch(launch, self._options)
        if self._decides:
            findings, reason = self._decide(launch)
            unchecked = (Unchecked(kernel=launch.kernel.name, reason=reason),) if reason else ()
            self._checker.add(Outcome(findings=findings, unchecked=unchecked))

    def _decide(self, launch: Launch) -> tuple[tuple[Finding, ...], str | None]:
        """Return the findings, and why the launch is not decided if it is not."""
        if self._seconds_left <= 0:
            return (), "the prover had no time left for it"
        seconds, started = max(self._seconds_left / 2, _LEAST_SECONDS), time.process_time()
        try:
            decision = Decider(seconds, "storage").decide(launch, _no_contents)
        except _NeedsContents:
            return (), "its addresses depend on the contents of a tensor"
        finally:
            self._seconds_left -= time.process_time() - started
        return decision.findings, decision.undecided_reason


class _NeedsContents(Exception):
    pass


def _no_contents(address: int, size_bytes: int) -> NoReturn:
    raise _NeedsContents


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """The steps of a `recording` from the `first` on."""

    recording: Recording
    first: int
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]

    def changed_inputs(self) -> list[int]:
        return self.recording.changed(self.inputs, self.first)

    def unwritten_ends(self, budget: Budget) -> list[int]:
        """List the outputs whose last element nothing writes, as after a grid that is too small."""
        recording, found = self.recording, []
        for at, output in enumerate(self.outputs):
            with contextlib.suppress(OutOfReach):
                if output.numel() and not recording.is_end_touched(output, 0, budget, writes=True):
                    found.append(at)
        return found

    def read_ends(self, budget: Budget, *, temporaries: bool) -> dict[str, bool | None]:
        """Say whether the last element is read, of each input and of the `temporaries` that one
        step makes for another. It is None where that cannot be found out."""
        recording, found = self.recording, dict[str, bool | None]()
        tensors = {f"input {at}": each for at, each in enumerate(self.inputs) if each.numel()}
        given = {recording.region_of(x) for x in (*self.inputs, *self.outputs) if x.numel()}
        steps = recording.steps[self.first :]
        made = (x for step in steps for x in sorted(step.writes, key=lambda x: x.number))
        between = dict.fromkeys(region for region in made if temporaries and region not in given)
        tensors |= {f"its temporary tensor {at + 1}": x.bytes() for at, x in enumerate(between)}
        for name, tensor in tensors.items():
            try:
                if recording.is_end_touched(tensor, 0, budget, writes=True):
                    found[name] = recording.is_end_touched(tensor, self.first, budget, writes=False)
            except OutOfReach:
                found[name] = None
        return found
