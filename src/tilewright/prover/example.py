"""Traces the example, with as many of its numbers symbolic as the function lets be."""

from tilewright.prover.defaults import MAX_ELEMENTS
from tilewright.prover.shapes.space import ShapeSpace, Ties
from tilewright.prover.shapes.ties import plain_integers
from tilewright.prover.symbolic_launch import DescriptorArgument, TensorArgument, views_in
from tilewright.prover.tracing.trace import Trace, Untraceable
from tilewright.prover.tracing.tracer import Tracer


def plain_trace(tracer: Tracer, limit: int) -> tuple[ShapeSpace, Trace]:
    """Run the example on its own sizes and contents. The space has the numbers that it read."""
    space = ShapeSpace(tracer.inputs, {}, limit, {})
    contents = [each.values() for each in tracer.inputs]
    guessed: dict[str, int] = {}
    while True:
        values = space.examples | guessed
        trace = tracer.run(space.layouts, values, symbolic=False, contents=contents)
        last = trace.last_read
        if not trace.error or last is None or last in guessed or last in trace.actual:
            return ShapeSpace(tracer.inputs, {}, limit, {**guessed, **trace.actual}), trace
        guessed[last] = 0  # An assertion may need this value to be false.


def symbolic_trace(tracer: Tracer, space: ShapeSpace, plain: Trace) -> tuple[ShapeSpace, Trace]:
    """Return a trace with the launches of `plain`, and its space, which covers the example."""
    integers = {size.name: size.example for size in space.sizes if size.is_signed}
    some = plain_integers(tracer.inputs)
    attempts: list[tuple[Ties, bool]] = [({}, False), (some, False), ({}, True), (some, True)]
    tried = []
    for ties, holds_floats in (*attempts, (integers, True)):
        if holds_floats:
            tracer.hold_floats()
        if (ties, bool(tracer.floats)) in tried:
            continue
        tried.append((ties, bool(tracer.floats)))
        free = space.tied(ties)
        try:
            trace = tracer.run(free.layouts, free.examples, symbolic=True)
        except Untraceable as error:
            problem = str(error)
            continue
        if bool(trace.error) == bool(plain.error) and _numbers(free, plain) == _numbers(
            free, trace
        ):
            if space.limit == MAX_ELEMENTS:  # The default grows to cover the examples.
                free = free.tied(ties, max(MAX_ELEMENTS, _largest(free, trace)))
            return free, trace
        raised = f"it raises {trace.error}" if trace.error else "it makes other launches"
        problem = f"on symbolic sizes {raised}"
    raise Untraceable(problem)


def _largest(space: ShapeSpace, trace: Trace) -> int:
    views = (view for launch in trace.launches for view in views_in(launch.arguments))
    return max((space.at_examples(it.storage_bytes) // it.item_bytes for it in views), default=0)


def _numbers(space: ShapeSpace, trace: Trace) -> list[object]:
    """List what the launches of a trace are given at the examples' sizes."""
    found: list[object] = []
    for launch in trace.launches:
        found.append(launch.name)
        for each in (*launch.grid, *launch.arguments):
            if isinstance(each, TensorArgument | DescriptorArgument):
                found += map(space.at_examples, each.shape)
            elif each is not None:
                found.append(space.at_examples(each))
    return found
