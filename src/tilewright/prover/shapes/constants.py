"""Limits the sizes that become a `tl.constexpr`, since each value of one is another kernel."""

import math
from collections.abc import Iterable, Iterator, Sequence

from tilewright.prover.algebra import Substitution, differ, equal, within
from tilewright.prover.shapes import wording
from tilewright.prover.shapes.space import ShapeSpace, is_read
from tilewright.prover.solver import solve
from tilewright.prover.terms import Term, Undecidable, atoms, term

_FEW_VALUES = 16
_MAX_KERNELS = 40


class ConstantLimits:
    """The terms that are `fixed` at their examples' values, and those kept within `ranges`."""

    def __init__(self, space: ShapeSpace) -> None:
        self._space = space
        self.fixed: dict[Term, int] = {}
        self.ranges: dict[Term, tuple[int, int]] = {}
        self._counts: dict[tuple[Term, ...], int] = {}

    @property
    def facts(self) -> list[Term]:
        fixed = (equal(value, number) for value, number in self.fixed.items())
        return [*fixed, *(within(power, *ends) for power, ends in self.ranges.items())]

    def admit(self, constants: Iterable[Term], checks: Sequence[Term], deadline: float) -> None:
        """Restrict `constants` until their combinations are few enough to enumerate."""
        space = self._space
        varying = [value for value in constants if value.high - value.low >= _FEW_VALUES]
        for value in varying:
            if value in self.fixed:
                continue
            if any(is_read(atom) and atom.label not in space.reads for atom in atoms([value])):
                raise Undecidable("a number read from a tensor decides what it launches")
            if _takes_any_value(value) and self._count(value, checks, deadline) > _FEW_VALUES:
                self.fixed[value] = space.example[value]
        substitute = Substitution({it.atom: term(n) for it, n in self.fixed.items() if it.atom})
        powers = [term(atom) for atom in atoms(map(substitute, varying)) if atom.kind == "power"]
        if len(powers) > 1:
            counts = {it: self._count(it, checks, deadline) for it in powers}
            powers = [it for it in powers if counts[it] > 1]
            if len(powers) > 1 and math.prod(counts.values()) > _MAX_KERNELS:
                doublings = int(_MAX_KERNELS ** (1 / len(powers))) - 1
                for power in powers:
                    low = max(space.example[power] >> doublings // 2, 1)
                    self.ranges.setdefault(power, (low, low << doublings))

    def _count(self, value: Term, checks: Sequence[Term], deadline: float) -> int:
        """Count the values that the function's checks allow, up to more than `_FEW_VALUES`."""
        if set(atoms([value])).isdisjoint(atoms(checks)):
            return _MAX_KERNELS
        if (key := (value, *checks)) not in self._counts:
            others: list[Term] = []
            while len(others) <= _FEW_VALUES and (model := solve([*checks, *others], deadline)):
                others.append(differ(value, model[value]))
            self._counts[key] = len(others)
        return self._counts[key]

    def describe(self) -> Iterator[str]:
        for value, number in self.fixed.items():
            sizes = (term(atom) for atom in atoms([value]) if atom.kind == "variable")
            if all(size in self.fixed and size != value for size in sizes):
                continue
            yield (
                f"{wording.of(value)} is {number}, as in the examples: it becomes a constant,"
                " and other values were only sampled"
            )
        for power, (low, high) in self.ranges.items():
            yield f"{wording.of(power)} is from {low} to {high}: it picks a constant"


def _takes_any_value(value: Term) -> bool:
    """Whether a size reaches `value` by any way but through a power of two."""
    factors = (atom for monomial in value.parts for atom in monomial if atom.kind != "power")
    return any(not atom.operands or any(map(_takes_any_value, atom.operands)) for atom in factors)
