"""The last gate: the candidate's time against the reference's, and against the GPU's limits."""

import contextlib
import copy
import fcntl
import math
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton.testing

from tilewright.compat.tensors import tensors_in
from tilewright.judge.accuracy import wrong_forms
from tilewright.judge.problems import work
from tilewright.judge.problems.cases import Case, new_seed
from tilewright.judge.process import Process
from tilewright.judge.reference import Expected, Reference
from tilewright.judge.tolerance import sample
from tilewright.judge.verdict import Reason, Speed
from tilewright.perf.timer import GpuTimer

_WARM_UPS, _CALLS = 2, 15
_PEAK_SIZE = 4096


class _Broken(Exception):
    def __init__(self, reasons: list[Reason]) -> None:
        self.reasons = reasons


def measure(reference: Reference, process: Process, tf32: bool) -> tuple[list[Reason], Speed | str]:
    """Return the rules that were broken, and the speed or why there is none."""
    try:
        with _gpu_lock() as alone:
            race = _Race(reference, process, tf32)
            for _ in range(_WARM_UPS):
                race.lap()
            alone()
            return [], race.speed([race.lap() for _ in range(_CALLS)])
    except _Broken as broken:
        return broken.reasons, "the candidate was not accepted"
    except torch.OutOfMemoryError:
        return [], "the GPU's memory does not hold both the reference and the candidate"


class _Race:
    """Every call has new values, and every call's result is compared."""

    def __init__(self, reference: Reference, process: Process, tf32: bool) -> None:
        self._reference, self._process, self._tf32 = reference, process, tf32
        self._timer = GpuTimer()
        self._expected: Expected | None = None

    def lap(self) -> tuple[float, float]:
        """Return the candidate's seconds, and the reference's."""
        setup, is_first, seed = self._reference.problem.full, self._expected is None, new_seed()
        case = Case(name="timed", setup=setup, seed=new_seed(), values="own")
        self._expected = None
        self._expected = expected = self._reference.expect(case, partial(sample, seed=seed))
        if is_first:
            self._ask("build", self._reference.recipe)
            self._model = copy.deepcopy(self._reference.model)  # Timing must not advance a state.
        inputs = [it.clone() if torch.is_tensor(it) else it for it in expected.inputs]
        reference_seconds = self._timer.time_call(partial(self._model, *inputs))[1]
        answer = self._ask("call", case)
        forms = [(shape, getattr(torch, dtype)) for shape, dtype in answer["forms"]]
        if wrong := wrong_forms(forms, expected):
            raise _Broken([wrong])
        if message := expected.mismatch(self._ask("sample", seed)["outputs"], self._tf32):
            message = f"in a sample of a call at the real sizes, {message}"
            raise _Broken([Reason(rule="matches-reference", message=message)])
        return answer["seconds"], reference_seconds

    def speed(self, laps: list[tuple[float, float]]) -> Speed:
        assert self._expected
        seconds, reference_seconds = map(statistics.median, zip(*laps, strict=True))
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
            raise _Broken([Reason(rule="plausible-time", message=message)])
        flops = work.measure(model, inputs).flops
        compute = flops and flops / self._peak_flops(self._expected.forms[0][1])
        return Speed(
            device=device.name,
            seconds=seconds,
            reference_seconds=reference_seconds,
            speedup=reference_seconds / seconds,
            limit_seconds=max(memory, compute),
            limited_by="compute" if compute > memory else "memory",
        )

    def _peak_flops(self, dtype: torch.dtype) -> float:
        """The rate of a large product in the vendor's library, with tf32 allowed."""
        dtype = dtype if dtype.is_floating_point else torch.float32
        square = torch.zeros(_PEAK_SIZE, _PEAK_SIZE, dtype=dtype, device="cuda")
        torch.set_float32_matmul_precision("high")
        best = min(self._timer.time_call(partial(torch.mm, square, square))[1] for _ in range(4))
        return 2 * _PEAK_SIZE**3 / best

    def _ask(self, method: str, *args: object) -> dict[str, Any]:
        answer: dict[str, Any] = self._process.ask(method, *args)
        reasons = [Reason(**each) for each in answer["reasons"]]
        if any(reason.rule == "within-limits" for reason in reasons):
            raise torch.OutOfMemoryError
        if reasons:
            raise _Broken(reasons)
        return answer


@contextlib.contextmanager
def _gpu_lock() -> Iterator[Callable[[], None]]:
    """Judges share the GPU while they warm up. The function that is yielded waits to be alone."""
    # Not in TMPDIR, which is each worker's own.
    path = Path("/tmp", f"tilewright-gpu-{os.getuid()}.lock")
    with contextlib.ExitStack() as stack:
        try:
            lock = stack.enter_context(path.open("ab"))
        except OSError:
            lock = stack.enter_context(tempfile.TemporaryFile("ab"))
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lambda: fcntl.flock(lock, fcntl.LOCK_EX)
