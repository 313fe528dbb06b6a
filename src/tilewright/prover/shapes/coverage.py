"""Looks for sizes at which a function returns memory that its kernels left unwritten.

A grid or a loop that stops short touches nothing that it should not, so no proof sees it. That
every element is written is not proved: a few awkward sizes are run on the executor.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.finding import Finding
from tilewright.launch import Tensor, WriteMap
from tilewright.prover import replay
from tilewright.prover.algebra import at_most, less, negate
from tilewright.prover.shapes import cases
from tilewright.prover.shapes.reproduce import Counterexample, counterexample, launch_of
from tilewright.prover.shapes.space import Space
from tilewright.prover.solver import Model, OutOfTime, smallest, solve
from tilewright.prover.terms import Undecidable, term
from tilewright.prover.tracing.trace import (
    Expression,
    Refused,
    Trace,
    TracedDescriptor,
    TracedTensor,
)
from tilewright.prover.tracing.tracer import Tracer

_MOST_ELEMENTS = 2**21
_MOST_BEYOND_A_CAP = 2**27


def find_gap(
    tracer: Tracer, space: Space, example: Trace, deadline: float
) -> tuple[list[Finding], Counterexample | None]:
    """A gap counts only in a result that is written whole at the examples' sizes."""
    with contextlib.suppress(OutOfTime, Undecidable):
        for model, most in _awkward_sizes(space, example, deadline):
            if gaps := _gaps(tracer, space, model, most):
                usual = _gaps(tracer, space, space.model(space.examples), most)
                if found := [
                    it for key, it in gaps.items() if usual is not None and key not in usual
                ]:
                    return found, counterexample(tracer, space, model, {})
    return [], None


def _awkward_sizes(space: Space, example: Trace, deadline: float) -> Iterator[tuple[Model, int]]:
    """Yield the least sizes, the least on the examples' path, the next above the examples', and
    the least beyond each cap on a grid. Each comes with the most elements that a tensor may have.
    """
    pairs = ((space.variables[name], value) for name, value in space.examples.items())
    sizes = {size: value for size, value in pairs if size.low > 0}
    guards = list(map(space.term, example.guards))
    constants = [it for launch in example.launches for it in cases.choices(space, launch)]
    constants += map(space.term, example.pinned)
    larger = [less(value, size) for size, value in sizes.items() if size not in constants]
    plans = [(wishes, _MOST_ELEMENTS) for wishes in ([], guards, [*guards, *larger])]
    extents = {it for launch in example.launches for it in launch.grid if not isinstance(it, int)}
    for at, guard in enumerate(example.guards):
        if extents.intersection(_compared(guard)):
            plans.append(([*guards[:at], negate(guards[at])], _MOST_BEYOND_A_CAP))
    for wishes, most in plans:
        conditions = [*space.facts, at_most(space.elements, most), *wishes]
        if model := solve(conditions, deadline):
            yield smallest(conditions, model, sizes, deadline), most


def _compared(guard: Expression) -> tuple[Expression, ...]:
    """Return both sides of a guard that bounds a number, as Python's `min` makes one."""
    match guard:
        case ("not", inner):
            return _compared(inner)
        case ("<" | "<=" | ">" | ">=", left, right):
            return left, right
    return ()


def _gaps(tracer: Tracer, space: Space, model: Model, most: int) -> dict[int, Finding] | None:
    """Run the launches that are given a returned blank, on zeros. Give None if they cannot run."""
    trace = tracer.run(space.layouts, space.values(model), symbolic=True)
    model = space.model(space.values(model))
    written: dict[int, WriteMap] = {}
    last: dict[int, Finding] = {}
    for traced in trace.launches:
        given = (it.base if isinstance(it, TracedDescriptor) else it for it in traced.arguments)
        tensors = (it for it in given if isinstance(it, TracedTensor))
        blanks = {it.name: it.blank for it in tensors if it.blank in trace.returned_blanks}
        if not blanks:
            continue
        try:
            problem = cases.problem(space, traced, (), model).rewritten(lambda it: term(model[it]))
        except Refused:
            return None
        if any(view.elements.low > most for view in problem.views()):
            return None
        scratch, storages = replay.Scratch(), {}
        for view in sorted(problem.views(), key=lambda view: view.name in blanks):
            storage, _ = scratch.allocate(view.storage_bytes.low)
            if (blank := blanks.get(view.name)) is not None:
                flags = np.zeros(-(-storage.size_bytes // view.item_bytes), np.uint8)
                marks = written.setdefault(blank, WriteMap(view.item_bytes, flags))
                storage = replace(storage, written=marks)
            storages[view.storage] = storage
        launch = launch_of(problem, storages)
        if replay.faults(launch, None):
            return None
        for tensor in (getattr(each, "base", each) for each in launch.arguments):
            if isinstance(tensor, Tensor) and (blank := blanks.get(tensor.name)) is not None:
                last[blank] = Finding(
                    kind="uninitialized",
                    severity="error",
                    message=f"the function returns `{tensor.name}` with elements never written",
                    kernel=launch.kernel.name,
                    frames=launch.frames,
                    help="check that the grid and the loops reach the last, partial block",
                    tensor=tensor.view,
                )
    return {
        blank: replace(last[blank], count=int((marks.flags == 0).sum()))
        for blank, marks in written.items()
        if marks.flags is not None and not marks.flags.all()
    }
