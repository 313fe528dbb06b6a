"""What would make a launch faster, and by how much.

Each rule looks for one symptom, and proposes changes. Where it can, a change is made to the
kernel's IR or its constants, and the result is compiled and predicted like any other launch.
Otherwise the model is asked about the same code with other traffic.
"""

from collections.abc import Callable, Iterable

from tilewright.errors import Unsupported
from tilewright.perf.advice import arithmetic, configs, memory, vectors
from tilewright.perf.advice.case import Case, Proposal
from tilewright.perf.prediction import Prediction
from tilewright.perf.roofline import Roofline
from tilewright.targets.builder import Builder
from tilewright.timing import Advice

_RULES: tuple[Callable[[Case], Iterable[Proposal]], ...] = (
    vectors.not_vectorized,
    memory.uncoalesced,
    memory.contended,
    memory.fenced,
    memory.conflicting,
    arithmetic.off_matrix_units,
    arithmetic.in_double,
    arithmetic.dividing,
    configs.spilling,
    configs.too_few_programs,
    configs.uneven_programs,
    configs.too_many_programs,
    configs.not_pipelined,
    configs.other_configs,
)
_LEAST_GAIN, _NEAR_LIMIT = 1.12, 1.25
_MOST = 3
_CAUSE_BONUS = 1.15
"""Advice that names a cause comes before another config that is up to this much faster."""


class Adviser:
    """Making one starts its compiles, so that those of many launches run side by side."""

    def __init__(self, prediction: Prediction, builder: Builder) -> None:
        self._prediction, cycles = prediction, prediction.cycles
        least = (
            Roofline.of(prediction).seconds + prediction.seconds * cycles.overhead / cycles.total
        )
        is_slow = prediction.seconds > _NEAR_LIMIT * least or prediction.workload.usage.doubles
        is_slow = is_slow or any(
            not dot.instructions for dot in prediction.demand.listing.build.dots
        )
        case = Case(prediction, builder)
        self._proposals = [each for rule in _RULES if is_slow for each in rule(case)]

    def result(self) -> tuple[Advice, ...]:
        """Return the best advice of each kind, the most rewarding first."""
        found = [advice for each in self._proposals if (advice := _outcome(each))]
        found.sort(
            key=lambda each: each.microseconds * (_CAUSE_BONUS if each.kind == "config" else 1)
        )
        slowest = self._prediction.seconds * 1e6 / _LEAST_GAIN
        best = {each.kind: each for each in found[::-1] if each.microseconds < slowest}
        return tuple(each for each in found if best.get(each.kind) is each)[:_MOST]


def _outcome(proposal: Proposal) -> Advice | None:
    try:
        return proposal()
    except Unsupported:  # The changed kernel does not compile, or does not fit.
        return None


__all__ = ["Adviser"]
