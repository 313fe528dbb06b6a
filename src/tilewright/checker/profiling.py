"""The runner of `tilewright profile`, which predicts the time of each distinct launch."""

import contextlib
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from tilewright import host, ir
from tilewright.checker.deferral import DeferredLaunches
from tilewright.checker.execution import Execute
from tilewright.checker.failure import error_text
from tilewright.checker.pipeline import Checker
from tilewright.checks import builds
from tilewright.errors import Unsupported
from tilewright.finding import Outcome, Unchecked
from tilewright.launch import Descriptor, Kernel, Launch, Storage, Tensor
from tilewright.perf import lines, prediction
from tilewright.perf.advice import Adviser
from tilewright.perf.prediction import Pending, Prediction
from tilewright.targets.builder import Builder
from tilewright.timing import LaunchTiming

_MOST_SHAPES, _MOST_CONTENTS = 64, 4
"""Of one kernel, and of the tensors that steer it at one shape."""
_MOST_HELD_BYTES = 1 << 30
_MOST_ADVISED = 20
_ALIGNMENT_BYTES = 128


@dataclass(eq=False, slots=True)
class _Entry:
    """A distinct launch. It has a `prediction` until it is settled, or for as long as it may get
    advice."""

    pending: Pending | None
    launches: int = 1
    timing: LaunchTiming | None = None
    prediction: Prediction | None = None

    @property
    def microseconds(self) -> float:
        return self.launches * self.timing.microseconds if self.timing else 0.0


class Profile:
    """Samples each distinct launch, and runs all of it only if the script uses its results."""

    uses_real_gpu = False

    def __init__(self, *, advises: bool = True) -> None:
        self._execute, self._advises = Execute(), advises
        self._deferred = DeferredLaunches(self._run_late)
        self._entries: list[_Entry] = []
        self._by_shape: dict[Hashable, dict[int, _Entry]] = {}
        self._shapes = Counter[Kernel]()
        self._held_bytes = 0

    @contextlib.contextmanager
    def open(self, checker: Checker) -> Iterator[host.Session]:
        self._checker, self._target = checker, checker.settings.targets[0]
        checker.report.scope = "this is no check: `tilewright check` looks for faults"
        with (
            contextlib.closing(Builder()) as self._builder,
            self._execute.open(checker) as session,
            self._deferred.watching(session),
        ):
            if checker.settings.configs == "all":
                session.time_config = lambda launch: self._start(launch).milliseconds
            yield session

    def run(self, launch: Launch) -> None:
        if launch.trial:  # The tuner compares a config's results with its reference.
            self._deferred.flush()
            self._execute.run(launch)
            return
        if min(launch.grid) > 0 and self._checker.reports_on(launch.kernel.name):
            self._count(launch)
        self._deferred.add(launch)

    def finish(self) -> None:
        """Put the timings in the report, with advice for the launches that matter most."""
        report = self._checker.report
        try:
            self._settle()
            if self._advises:
                self._advise(self._entries)
        finally:
            timed = (each for each in self._entries if each.timing)
            report.timings = [replace(it.timing, launches=it.launches) for it in timed if it.timing]
            report.activity = ""

    def _count(self, launch: Launch) -> None:
        if (shape := _shape_of(launch)) not in self._by_shape:
            self._shapes[launch.kernel] += 1
            if self._shapes[launch.kernel] > _MOST_SHAPES:
                self._skip(launch, f"only its first {_MOST_SHAPES} shapes get a time")
                return
        known = self._by_shape.setdefault(shape, {})
        contents = self._contents(launch) if len(known) < _MOST_CONTENTS else next(iter(known))
        if contents in known:
            known[contents].launches += 1
            return
        entry = known[contents] = _Entry(self._start(launch))
        self._entries.append(entry)
        self._held_bytes += sum(each.size_bytes for each in _steering(launch))
        # What a table of pointers leads to is not copied, and may change or be freed.
        if launch.uses_addresses or self._held_bytes > _MOST_HELD_BYTES:
            self._settle()
            if self._advises:
                self._advise(self._entries)
            for each in self._entries:
                each.prediction = None
            self._held_bytes = 0

    def _start(self, launch: Launch) -> Pending:
        if launch.kernel.steered_by.other_memory:
            self._deferred.flush()
        return prediction.start(launch, self._target, self._builder, self._deferred.fetch)

    def _contents(self, launch: Launch) -> int:
        checksum = 0
        for storage in _steering(launch):
            checksum = zlib.crc32(
                self._deferred.fetch(storage.address, storage.size_bytes).data, checksum
            )
        return checksum

    def _settle(self) -> None:
        for entry in self._entries:
            pending, entry.pending = entry.pending, None
            if pending and not self._checker.report.interrupted:
                self._checker.report.activity = f"predicting {pending.launch.kernel.name}"
                entry.prediction = self._predict(pending)
                entry.timing = lines.timing_of(entry.prediction) if entry.prediction else None

    def _predict(self, pending: Pending) -> Prediction | None:
        launch = pending.launch
        try:
            found = pending.result()
        except Unsupported as error:
            listing = pending.listing.result()
            build = None if isinstance(listing, str) else listing.build
            if build and (findings := tuple(builds.shortages(launch, build, self._target))):
                self._checker.add(Outcome(findings=findings))
            else:
                self._skip(launch, f"it has no time, since {error}")
        except Exception as error:  # A bug of ours must not end the user's run.
            self._skip(launch, error_text(error))
        else:
            for loop in ir.polling_loops(launch.kernel.module):
                line = found.operations.line(loop.id).line
                self._skip(launch, f"its time leaves out waits for other programs at line {line}")
            return found
        return None

    def _advise(self, entries: list[_Entry]) -> None:
        """A specialization's launches mostly share their faults, so only its costliest is asked."""
        chosen: dict[Kernel, _Entry] = {}
        for entry in sorted(entries, key=lambda each: -each.microseconds):
            if entry.prediction and len(chosen) < _MOST_ADVISED:
                chosen.setdefault(entry.prediction.launch.kernel, entry)
        advisers = {
            it: Adviser(it.prediction, self._builder) for it in chosen.values() if it.prediction
        }
        for entry, adviser in advisers.items():
            assert entry.timing
            self._checker.report.activity = f"trying changes to {entry.timing.kernel}"
            entry.timing = replace(entry.timing, advice=adviser.result())

    def _skip(self, launch: Launch, reason: str) -> None:
        unchecked = Unchecked(kernel=launch.kernel.name, reason=reason, frames=launch.frames)
        self._checker.add(Outcome(unchecked=(unchecked,)))

    def _run_late(self, launch: Launch) -> None:
        try:
            self._execute.run(launch)
        except Exception as error:
            self._checker.skip_launch(launch, error_text(error))


def _steering(launch: Launch) -> list[Storage]:
    steering = launch.kernel.steered_by.parameters
    given = (launch.arguments[at] for at in sorted(steering))
    return [each.storage for each in given if isinstance(each, Tensor)]


def _shape_of(launch: Launch) -> Hashable:
    """All of a launch that decides where it goes, but for the contents of its tensors."""
    first: dict[int, int] = {}

    def outline(tensor: Tensor) -> Hashable:
        storage = first.setdefault(tensor.storage.address, len(first))
        offset = (tensor.address - tensor.storage.address) % _ALIGNMENT_BYTES
        return tensor.shape, tensor.strides, storage, offset

    numbers = _steering_numbers(launch.kernel)
    parts = [
        outline(each) if isinstance(each, Tensor)
        else (outline(each.base), each.shape, each.strides) if isinstance(each, Descriptor)
        else each if at in numbers else None
        for at, each in enumerate(launch.arguments)
    ]  # fmt: skip
    return launch.kernel, launch.grid, *parts


@lru_cache(maxsize=1024)
def _steering_numbers(kernel: Kernel) -> frozenset[int]:
    """A seed or a learning rate changes from launch to launch, and changes no time."""
    return ir.steering_numbers(kernel.module)
