"""How far beyond a proof's `max_elements` the examples' kernels go before an offset overflows."""

from collections.abc import Iterator

from tilewright.prover import claims, contents
from tilewright.prover.algebra import at_most, equal
from tilewright.prover.problem import Problem
from tilewright.prover.rules.walk import walk
from tilewright.prover.shapes import cases
from tilewright.prover.shapes.ranges import Ranges
from tilewright.prover.shapes.space import Space
from tilewright.prover.solver import OutOfTime, clock, smallest
from tilewright.prover.suspicion import Suspicion
from tilewright.prover.terms import Undecidable, variable
from tilewright.prover.tracing.trace import Refused, Trace

_HORIZON = 2**40
_SECONDS = 0.6


def note(proved: Space, trace: Trace) -> str:
    """`trace` is the examples'. Its constants are kept, and its integers may grow to 64 bits."""
    horizon = max(_HORIZON, 16 * proved.limit)
    space, deadline = Space(proved.inputs, proved.ties, horizon), clock() + _SECONDS
    ranges, largest = Ranges(space), variable(proved.limit + 1, horizon)
    size, culprit, exact = horizon, "", True
    try:
        for problem, suspicion in _overflows(space, trace, ranges, deadline):
            bounds = [at_most(view.elements, largest) for view in problem.views()]
            while witness := ranges.witness(
                problem, suspicion, [*bounds, at_most(largest, size - size // 100)], deadline
            ):
                patience = min(deadline, clock() + _SECONDS / 3)
                size = smallest(witness.conditions, witness.model, [largest], patience)[largest]
                culprit = f"({problem.kernel.name}, {suspicion.place})"
            if size < 1.01 * largest.low:
                break
    except (OutOfTime, Refused, Undecidable):
        exact = False
    if culprit:
        when = "at about" if exact else "at or before"
        return f"offsets start to overflow {when} {size:,} elements {culprit}"
    if exact:
        return f"with the examples' constants, no offset overflows below {horizon // 2:,} elements"
    return "the size at which offsets would start to overflow is beyond max_elements, and not known"


def _overflows(
    space: Space, trace: Trace, ranges: Ranges, deadline: float
) -> Iterator[tuple[Problem, Suspicion]]:
    example = space.model(space.examples)
    for launch in trace.launches:
        choices = cases.choices(space, launch)
        facts = [*space.facts, *map(space.term, trace.guards)]
        facts += [equal(choice, example[choice]) for choice in choices if choice.high > 1]
        for model in cases.models(choices, facts, example, deadline):
            problem = cases.problem(space, launch, facts, model)
            reading = walk(problem, deadline)
            if contents.reads(access.offset_bytes for access in reading.accesses):
                for suspicion in claims.out_of_bounds(reading):  # These set the index ranges.
                    ranges.witness(problem, suspicion, (), deadline)
            yield from ((problem, it) for it in claims.wraps(reading) if it.kind != "wrap")
