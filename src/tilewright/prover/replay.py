"""Runs only the programs at fault on the executor, in scratch memory.

Only the executor's findings are reported, so the two cannot disagree about what a fault is.
"""

import contextlib
import io
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from tilewright import execute
from tilewright.errors import Unsupported
from tilewright.execute import scratch
from tilewright.finding import Finding, ProgramId
from tilewright.launch import Bounds, Launch, Storage, Tensor
from tilewright.prover.defaults import TIMEOUT_SECONDS
from tilewright.prover.terms import Undecidable
from tilewright.prover.verification import KINDS

Bytes = NDArray[np.uint8]
_HANG_SECONDS = 1.0
_SLOWEST_BYTES_PER_SECOND = 2**28


def allocate(size_bytes: int) -> Storage:
    try:
        return scratch.allocate(size_bytes)
    except Unsupported as error:
        raise Undecidable(f"a replay needs {error}") from None


def faults(
    launch: Launch,
    programs: Sequence[ProgramId] | None,
    bounds: Bounds,
    unknown_contents: Collection[int] = (),
) -> list[Finding]:
    """Return the faults of the prover's kinds in some programs, or with None in all of them."""
    execute.prepare()
    chosen = None if programs is None else tuple(dict.fromkeys(programs))
    size_bytes = sum(it.storage.size_bytes for it in launch.arguments if isinstance(it, Tensor))
    seconds = min(_HANG_SECONDS + size_bytes / _SLOWEST_BYTES_PER_SECOND, TIMEOUT_SECONDS)
    options = execute.Options(
        programs=chosen, hang_seconds=seconds, bounds=bounds, unknown_contents=unknown_contents
    )
    with contextlib.redirect_stdout(io.StringIO()):  # The kernel's prints belong to its real run.
        outcome = execute.run(launch, options)
    if outcome.interrupted:
        raise KeyboardInterrupt
    if outcome.unchecked:
        raise Undecidable(outcome.unchecked[0].reason)
    found = [finding for finding in outcome.findings if finding.kind in KINDS]
    if not found and any(finding.kind in ("hang", "assertion") for finding in outcome.findings):
        raise Undecidable("a replay of the suspected fault did not run to its end")
    return found
