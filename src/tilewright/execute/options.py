"""How to run a launch."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.execute.tracing import Trace
from tilewright.finding import ProgramId
from tilewright.launch import Bounds, Storage, Survey, Tensor


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """How to run a launch.

    `hang_seconds` is the processor time that may pass with no program ending. `programs` runs
    just those of the grid, given by their ids or as a sorted array of indices, with x fastest.
    `conflicts` asks for the pairs of accesses that may need a barrier.
    Given the GPU's `multiprocessors`, a run also tells how many programs had to be resident.
    A run that `watches_nans` is repeated as with `nan` if it stores one: see `Outcome.nans`.
    `compute` lists the stores to the address `watched`. A run fills in the `survey`.

    Under `bounds="auto"`, what lies around a view is evidence of harm. `views_of` lists the live
    tensors on a storage, and `unknown_contents` has the addresses of the storages whose bytes are
    stand-ins, or may be anything because no one followed the writes to them.
    """

    threads: int | None = None
    bounds: Bounds = "auto"
    nan: bool = False
    watches_nans: bool = False
    profile: bool = False
    hang_seconds: float = 20.0
    programs: Sequence[ProgramId] | NDArray[np.int64] | None = None
    conflicts: bool = False
    multiprocessors: int = 0
    watched: int = 0
    views_of: Callable[[Storage], Sequence[Tensor]] = lambda storage: ()
    unknown_contents: Collection[int] = ()
    survey: Survey | None = None
    trace: Trace | None = None
    """Set by `execute.trace`. Such a run only fills this in, and finds and prints nothing."""
