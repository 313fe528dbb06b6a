"""Finds the size, beyond a proof's `max_elements`, at which an offset first overflows."""

from collections.abc import Iterator

from tilewright.prover import contents, obligations
from tilewright.prover.algebra import at_most, equal
from tilewright.prover.contracts.contract import Contract
from tilewright.prover.rules.interpreter import interpret
from tilewright.prover.shapes import cases
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.space import ShapeSpace
from tilewright.prover.solver import SolverTimeout, clock, smallest
from tilewright.prover.terms import Undecidable, variable
from tilewright.prover.tracing.trace import CompileFailure, Trace
from tilewright.prover.verification import VerificationCondition

_SEARCH_LIMIT = 2**40
_SECONDS = 0.6


def note(proved: ShapeSpace, trace: Trace) -> str:
    """`trace` is the examples'. Its constants are kept, and its integers may grow to 64 bits."""
    limit = max(_SEARCH_LIMIT, 16 * proved.limit)
    space, deadline = proved.tied(proved.ties, limit), clock() + _SECONDS
    contract, largest = Contract(space, trace), variable(proved.limit + 1, limit)
    size, place, exact = limit, "", True
    try:
        for case, vc in _overflows(space, trace, contract, deadline):
            bounds = [at_most(view.elements, largest) for view in vc.execution.views]
            while witness := contract.breach(
                case, vc, [*bounds, at_most(largest, size - size // 100)], deadline
            ):
                give_up_at = min(deadline, clock() + _SECONDS / 3)
                size = smallest(witness.conditions, witness.model, [largest], give_up_at)[largest]
                place = f"({vc.execution.launch.kernel.name}, {vc.place})"
            if size < 1.01 * largest.low:
                break
    except (SolverTimeout, CompileFailure, Undecidable):
        exact = False
    if place:
        when = "at about" if exact else "at or before"
        return f"offsets start to overflow {when} {size:,} elements {place}"
    if exact:
        return f"with the examples' constants, no offset overflows below {limit // 2:,} elements"
    return "the size at which offsets would start to overflow is beyond max_elements, and not known"


def _overflows(
    space: ShapeSpace, trace: Trace, contract: Contract, deadline: float
) -> Iterator[tuple[KernelCase, VerificationCondition]]:
    example = space.example
    for number, launch in enumerate(trace.launches):
        choices = cases.choices(space, launch)
        facts = [*space.facts, *map(space.term, trace.guards)]
        facts += [equal(choice, example[choice]) for choice in choices if choice.high > 1]
        for model in cases.models(choices, facts, example, deadline):
            case = KernelCase(cases.specialize(space, launch, facts, model), trace, number)
            execution = interpret(case.symbolic, deadline)
            if contents.reads(access.offset_bytes for access in execution.accesses):
                for vc in obligations.out_of_bounds(execution):  # These set the index ranges.
                    contract.breach(case, vc, (), deadline)
            yield from ((case, it) for it in obligations.overflows(execution) if it.kind != "wrap")
