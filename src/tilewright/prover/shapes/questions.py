"""Puts a proof obligation to the solver under as few conditions as will discharge it."""

from collections.abc import Iterator, Sequence

from tilewright.prover.algebra import all_of, any_of, at_most
from tilewright.prover.contracts.contract import Breach, Contract
from tilewright.prover.shapes import wording
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.terms import Term
from tilewright.prover.verification import VerificationCondition

_INT32 = 2**31
SAFE_SIZES = (_INT32 - 2**22, 2**30)


class MoreTiesNeeded(Exception):
    """The fault needs two sizes to differ that are equal in the examples."""


class Questions:
    """`smaller` are the conditions for a better counterexample, to which the caller may add.

    `largest_safe` has, for each line that may wrap, the size up to which it does not.
    """

    def __init__(self, contract: Contract, smaller: list[Term], optional_ties: list[Term]) -> None:
        self._contract, self._smaller, self.optional_ties = contract, smaller, optional_ties
        self.largest_safe: dict[str, int] = {}
        self.may_add_ties = True

    def left_out(self, most: int) -> Iterator[str]:
        if places := sorted(place for place, size in self.largest_safe.items() if size == most):
            yield (
                f"no tensor has from {most + 1:,} to {_INT32 - 1:,} elements, where the int32"
                f" arithmetic of a loop or a division may wrap ({wording.listed(places)})"
            )

    def breach_on_path(
        self, case: KernelCase, vc: VerificationCondition, deadline: float
    ) -> Breach | None:
        """Ask first without the unit guards, so that the answer serves other paths too."""
        given = [*self._smaller, *self._contract.conditions(case, vc)]
        if not vc.witness(given, deadline):
            return None
        if any(self._is_excluded(vc, given, most, deadline) for most in _safe_sizes(vc)):
            return None
        ties = self.optional_ties
        breach = self.breach(case, vc, [*self._smaller, *case.unit_guards, *ties], deadline)
        given = [*self._smaller, *self._contract.conditions(case, vc)]
        if breach is None and not vc.witness([*given, *self._clear(vc)], deadline):
            return None
        case.needs_unit_guards |= bool(case.unit_guards or case.trace.statements)
        if breach is None and ties and self.may_add_ties:
            given += [*case.unit_guards, *self._contract.stated_conditions(case, vc, deadline)]
            if vc.witness([*given, *self._clear(vc)], deadline):
                raise MoreTiesNeeded
        return breach

    def breach(
        self, case: KernelCase, vc: VerificationCondition, given: Sequence[Term], deadline: float
    ) -> Breach | None:
        """Prefer leaving out the sizes just below 2**31 to assuming anything else."""
        if not (sizes := _safe_sizes(vc)):
            return self._contract.breach(case, vc, given, deadline)
        breach = self._contract.breach(case, vc, [*given, _clear(vc, sizes[-1])], deadline)
        if breach is None:
            given = [*given, *self._contract.conditions(case, vc)]
            given += self._contract.stated_conditions(case, vc, deadline)
            if vc.witness(given, deadline) and not self._is_excluded(vc, given, sizes[0], deadline):
                self._exclude(vc, sizes[-1])
        return breach

    def _is_excluded(
        self, vc: VerificationCondition, given: Sequence[Term], most: int, deadline: float
    ) -> bool:
        if vc.witness([*given, _clear(vc, most)], deadline):
            return False
        self._exclude(vc, most)
        return True

    def _exclude(self, vc: VerificationCondition, most: int) -> None:
        self.largest_safe[vc.place] = min(most, self.largest_safe.get(vc.place, most))

    def _clear(self, vc: VerificationCondition) -> list[Term]:
        most = self.largest_safe.get(vc.place)
        return [_clear(vc, most)] if most and _safe_sizes(vc) else []


def _safe_sizes(vc: VerificationCondition) -> tuple[int, ...]:
    """A loop's counter, or the sum in `tl.cdiv`, overflows at sizes just below 2**31.

    That is true of nearly every kernel that has one, so the proof excludes those sizes.
    """
    return {"wrap": SAFE_SIZES, "grid": SAFE_SIZES[:1]}.get(vc.kind, ())


def _clear(vc: VerificationCondition, most: int) -> Term:
    sizes = (view.elements for view in vc.execution.views)
    return all_of(any_of([at_most(size, most), at_most(_INT32, size)]) for size in sizes)
