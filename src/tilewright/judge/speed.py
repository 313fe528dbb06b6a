"""The last gate: the candidate's time against the reference's, and against the GPU's limits."""

import contextlib
import copy
import fcntl
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
import triton.testing

from tilewright.compat.tensors import tensors_in
from tilewright.judge import models
from tilewright.judge.accuracy import wrong_forms
from tilewright.judge.models import copies
from tilewright.judge.problems import cost
from tilewright.judge.problems.cases import Case, new_seed
from tilewright.judge.process import CandidateProcess
from tilewright.judge.reference import Expected, ReferenceModel
from tilewright.judge.tolerance import sample
from tilewright.judge.verdict import Reason, Speed
from tilewright.judge.wire import Answer
from tilewright.perf.timer import GpuTimer

_WARM_UPS, _CALLS = 2, 15
_WANTED_UNCERTAINTY, _MORE_SECONDS = 0.004, 5.0
"""A short call is noisier, so it is timed more often."""
_PEAK_SIZE = 4096


class _Rejected(Exception):
    def __init__(self, reasons: list[Reason]) -> None:
        self.reasons = reasons


def measure(
    reference: ReferenceModel, process: CandidateProcess, tf32: bool, floor: float = 0.0
) -> tuple[list[Reason], Speed | str]:
    """Return the rules that were broken, and the speed or why there is none."""
    try:
        with _gpu_lock() as make_exclusive:
            benchmark = _Benchmark(reference, process, tf32, floor)
            for _ in range(_WARM_UPS):
                benchmark.time_both()
            make_exclusive()
            times = [benchmark.time_both() for _ in range(_CALLS)]
            deadline = time.monotonic() + _MORE_SECONDS
            while _uncertainty(times) > _WANTED_UNCERTAINTY and time.monotonic() < deadline:
                times.append(benchmark.time_both())
            return [], benchmark.speed(times)
    except _Rejected as rejected:
        return rejected.reasons, "the candidate was not accepted"
    except torch.OutOfMemoryError:
        return [], "the GPU's memory does not hold both the reference and the candidate"


class _Benchmark:
    """Timed calls of both sides. Each has new inputs, and its result is compared."""

    def __init__(
        self, reference: ReferenceModel, process: CandidateProcess, tf32: bool, floor: float
    ) -> None:
        self._reference, self._process, self._tf32, self._floor = reference, process, tf32, floor
        self._timer = GpuTimer()
        self._expected: Expected | None = None

    def time_both(self) -> tuple[float, float]:
        """Return the candidate's seconds, and the reference's."""
        setup, is_first, seed = self._reference.problem.full, self._expected is None, new_seed()
        case = Case(name="timed", setup=setup, values="own")
        self._expected = None
        self._expected = expected = self._reference.expect(case, partial(sample, seed=seed))
        if is_first:
            self._ask("build", self._reference.spec)
            self._model = copy.deepcopy(self._reference.model)  # A timed call may change its state.
        inputs = copies(expected.inputs)
        write = partial(models.write, expected.inputs, inputs)
        reference_seconds = self._timer.time_call(partial(self._model, *inputs), write)[1]
        del inputs, write
        answer = self._ask("call", case)
        forms = [(shape, getattr(torch, dtype)) for shape, dtype in answer["forms"]]
        if wrong := wrong_forms(forms, expected.forms):
            raise _Rejected([wrong])
        if found := expected.mismatch(
            self._ask("sample", seed)["outputs"], self._tf32, self._floor
        ):
            message = f"in a sample of a call at the real sizes, {found}"
            raise _Rejected([Reason(rule="matches-reference", message=message)])
        return answer["seconds"], reference_seconds

    def speed(self, times: list[tuple[float, float]]) -> Speed:
        assert self._expected
        seconds, reference_seconds = map(statistics.median, zip(*times, strict=True))
        model, inputs = self._model, self._expected.inputs
        written = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._expected.forms)
        read = sum(tensor.nbytes for tensor in (*tensors_in(inputs), *model.parameters()))
        bandwidth = triton.testing.get_dram_gbps() * 1e9
        # A reference that is faster than this does not read all that it is given.
        memory = min((read + written) / bandwidth, reference_seconds)
        device = torch.cuda.get_device_properties(0)
        if seconds < (floor := (memory - device.L2_cache_size / bandwidth) / 2):
            message = (
                f"a call is timed at {seconds * 1e6:.1f} us, but moving even half of its tensors"
                f" takes {floor * 1e6:.1f} us"
            )
            raise _Rejected([Reason(rule="plausible-time", message=message)])
        flops = cost.measure(model, inputs).flops
        compute = flops and flops / self._peak_flops(self._expected.forms[0][1])
        return Speed(
            device=device.name,
            seconds=seconds,
            reference_seconds=reference_seconds,
            speedup=reference_seconds / seconds,
            limit_seconds=max(memory, compute),
            limited_by="compute" if compute > memory else "memory",
            uncertainty=_uncertainty(times),
        )

    def _peak_flops(self, dtype: torch.dtype) -> float:
        """The rate of a large product in the vendor's library, with tf32 allowed."""
        dtype = dtype if dtype.is_floating_point else torch.float32
        square = torch.zeros(_PEAK_SIZE, _PEAK_SIZE, dtype=dtype, device="cuda")
        torch.set_float32_matmul_precision("high")
        best = min(self._timer.time_call(partial(torch.mm, square, square))[1] for _ in range(4))
        return 2 * _PEAK_SIZE**3 / best

    def _ask(self, method: str, *args: object) -> Answer:
        answer: Answer = self._process.ask(method, *args)
        reasons = answer["reasons"]
        if any(reason.rule == "within-limits" for reason in reasons):
            raise torch.OutOfMemoryError
        if reasons:
            raise _Rejected(reasons)
        return answer


def _uncertainty(times: Sequence[tuple[float, float]]) -> float:
    """Two standard errors of the ratio of two medians, as a share of it, going by the quartiles."""
    quartiles = map(statistics.quantiles, zip(*times, strict=True))
    spreads = ((high - low) / middle for low, middle, high in quartiles if middle)
    return 1.86 * math.hypot(*spreads) / math.sqrt(len(times))


@contextlib.contextmanager
def _gpu_lock() -> Iterator[Callable[[], None]]:
    """Hold a shared lock on the GPU, and yield a function that makes it exclusive for timing."""
    # Not in TMPDIR, since each worker has its own.
    path = Path("/tmp", f"tilewright-gpu-{os.getuid()}.lock")
    with contextlib.ExitStack() as stack:
        try:
            lock = stack.enter_context(path.open("ab"))
        except OSError:
            lock = stack.enter_context(tempfile.TemporaryFile("ab"))
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lambda: fcntl.flock(lock, fcntl.LOCK_EX)
