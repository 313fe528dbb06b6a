"""Looks for sizes at which a function returns memory that its kernels left uninitialized.

A grid or a loop that stops short makes no bad access, so no proof obligation covers it. This is a
test and not a proof: a few edge-case sizes are run on the executor.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilewright.finding import Finding
from tilewright.launch import WriteMap
from tilewright.prover import replay
from tilewright.prover.algebra import at_most, equal, less, negate
from tilewright.prover.contracts.assumption import Assumption
from tilewright.prover.contracts.indices import IndexTensor
from tilewright.prover.contracts.items import keys_in
from tilewright.prover.shapes import cases
from tilewright.prover.shapes.printing import Counterexample, counterexample
from tilewright.prover.shapes.reproduce import launch_of
from tilewright.prover.shapes.space import ShapeSpace, Ties
from tilewright.prover.solver import Model, SolverTimeout, smallest, solve
from tilewright.prover.symbolic_launch import views_in
from tilewright.prover.terms import Term, Undecidable, term
from tilewright.prover.tracing.trace import CompileFailure, Expression, Trace
from tilewright.prover.tracing.tracer import Tracer

_MAX_ELEMENTS = 2**21
_MAX_BEYOND_A_CAP = 2**27


def find_unwritten(
    tracer: Tracer,
    space: ShapeSpace,
    example: Trace,
    ties: Ties,
    assumed: Iterable[Assumption],
    samples: Sequence[Mapping[str, int]],
    deadline: float,
) -> tuple[list[Finding], Counterexample | None]:
    """Report only the results that are fully written at the examples' sizes.

    The sizes keep `ties` and `assumed`. `samples` are other values of those that are constants.
    """
    indexes = (IndexTensor(space, at) for at, it in enumerate(space.inputs) if it.is_signed_tensor)
    if example.statements or any(any(tensor.offsets()) for tensor in indexes):
        return [], None  # The runs are on zeros, which would be no valid input.
    valid = [equal(*map(space.term, tie)) for tie in ties.items()]
    valid += _like_the_example(space, example, assumed)
    with contextlib.suppress(SolverTimeout, Undecidable):
        for model, most in _edge_cases(space, example, valid, samples, deadline):
            if unwritten := _unwritten(tracer, space, model, most):
                usual = _unwritten(tracer, space, space.example, most)
                found = [it for key, it in unwritten.items() if key not in (usual or ())]
                if found and usual is not None:
                    return found, counterexample(tracer, space, model, {})
    return [], None


def _like_the_example(
    space: ShapeSpace, example: Trace, assumed: Iterable[Assumption]
) -> Iterator[Term]:
    """A result may be written whole only if sizes match exactly, so keep each likely relation."""
    for statement in (it for each in assumed for it in each.statements if not keys_in([it])):
        match statement.condition:
            case (">=", left, right) if space.at_examples(left) == space.at_examples(right):
                yield equal(space.term(left), space.term(right))
            case condition:
                yield space.term(condition)
    sizes = [it for it in space.sizes if not it.is_stride and it.example > 1]
    for one, other in itertools.permutations(sizes, 2):
        a, b = space.term(one.name), space.term(other.name)
        if one.owner != other.owner and a.value is None and b.value is None:
            yield from (equal(a, it) for it in (b * 2, b + 1) if space.example[it] == one.example)
    integers = (it for it in space.sizes if it.is_signed and it.name in space.variables)
    yield from (at_most(min(it.example, 1), space.term(it.name)) for it in integers)
    yield from (equal(space.term(name), value) for name, value in space.reads.items())
    yield from map(space.term, example.checks)


def _edge_cases(
    space: ShapeSpace,
    example: Trace,
    valid: Sequence[Term],
    samples: Sequence[Mapping[str, int]],
    deadline: float,
) -> Iterator[tuple[Model, int]]:
    """Yield the smallest sizes overall, on the examples' path, above the examples', beyond each
    cap on a grid, and at each sample. Each comes with the most elements that a tensor may have.
    """
    pairs = ((space.variables[name], value) for name, value in space.examples.items())
    sizes = {size: value for size, value in pairs if size.low > 0}
    guards = list(map(space.term, example.guards))
    constants = [it for launch in example.launches for it in cases.choices(space, launch)]
    constants += map(space.term, example.specialized)
    larger = [less(value, size) for size, value in sizes.items() if size not in constants]
    plans = [(extra, _MAX_ELEMENTS) for extra in ([], guards, [*guards, *larger])]
    extents = {it for launch in example.launches for it in launch.grid if not isinstance(it, int)}
    for at, guard in enumerate(example.guards):
        if extents.intersection(_compared(guard)):
            plans.append(([*guards[:at], negate(guards[at])], _MAX_BEYOND_A_CAP))
    for sample in samples:
        plans.append(([equal(space.term(name), n) for name, n in sample.items()], _MAX_ELEMENTS))
    for extra, most in plans:
        conditions = [*space.facts, *valid, at_most(space.elements, most), *extra]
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


def _unwritten(
    tracer: Tracer, space: ShapeSpace, model: Model, most: int
) -> dict[int, Finding] | None:
    """Run, on zeros, the launches that take an uninitialized result. Return None on failure."""
    trace = tracer.run(space.layouts, space.values(model), symbolic=True)
    model = space.model(space.values(model))
    written: dict[int, WriteMap] = {}
    last: dict[int, Finding] = {}
    for traced in trace.launches:
        outputs = {
            view.name: view.uninitialized
            for view in views_in(traced.arguments)
            if view.uninitialized in trace.returned_uninitialized
        }
        if not outputs:
            continue
        try:
            symbolic = cases.specialize(space, traced, (), model)
        except CompileFailure:
            return None
        symbolic = symbolic.rewritten(lambda it: term(model[it]))
        if any(view.elements.low > most for view in symbolic.views()):
            return None
        storages = {}
        for view in sorted(symbolic.views(), key=lambda view: view.name in outputs):
            storage = replay.allocate(view.storage_bytes.low)
            if (output := outputs.get(view.name)) is not None:
                flags = np.zeros(-(-storage.size_bytes // view.item_bytes), np.uint8)
                shadow = written.setdefault(output, WriteMap(view.item_bytes, flags))
                storage = replace(storage, written=shadow)
            storages[view.storage] = storage
        launch = launch_of(symbolic, storages)
        if replay.faults(launch, None, "storage"):
            return None
        for tensor in launch.tensors:
            if (output := outputs.get(tensor.name)) is not None:
                last[output] = Finding(
                    kind="uninitialized",
                    severity="error",
                    message=f"the function returns `{tensor.name}` with elements never written",
                    kernel=launch.kernel.name,
                    frames=launch.frames,
                    help="check that the grid and the loops reach the last, partial block",
                    tensor=tensor.view,
                )
    return {
        output: replace(last[output], count=int((shadow.flags == 0).sum()))
        for output, shadow in written.items()
        if shadow.flags is not None and not shadow.flags.all()
    }
