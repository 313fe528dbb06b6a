"""Limits the sizes that become a `tl.constexpr`, since each value of one is another kernel."""

from collections.abc import Iterable, Iterator

from tilewright.prover.algebra import Substitution, equal, within
from tilewright.prover.shapes import wording
from tilewright.prover.shapes.space import ShapeSpace, depends_on_reads
from tilewright.prover.solver import Model
from tilewright.prover.terms import Term, Undecidable, atoms, term

_FEW_VALUES = 16
_MAX_KERNELS = 40
_LARGEST_TILE = 2**20


class ConstantLimits:
    """The terms that are `fixed` at their examples' values, and those kept within `ranges`."""

    def __init__(self, space: ShapeSpace) -> None:
        self._space = space
        self.fixed: dict[Term, int] = {}
        self.ranges: dict[Term, tuple[int, int]] = {}

    @property
    def facts(self) -> list[Term]:
        fixed = (equal(value, number) for value, number in self.fixed.items())
        return [*fixed, *(within(power, *ends) for power, ends in self.ranges.items())]

    def admit(self, constants: Iterable[Term]) -> None:
        """Restrict `constants` until their combinations are few enough to enumerate."""
        example = self._space.model(self._space.examples)
        varying = [value for value in constants if value.high - value.low >= _FEW_VALUES]
        for value in varying:
            if depends_on_reads([value]):
                raise Undecidable("a number read from a tensor decides what it launches")
            if _takes_any_value(value):
                self.fixed.setdefault(value, example[value])
        substitute = Substitution({it.atom: term(n) for it, n in self.fixed.items() if it.atom})
        powers = [term(atom) for atom in atoms(map(substitute, varying)) if atom.kind == "power"]
        if len(powers) > 1:
            doublings = int(_MAX_KERNELS ** (1 / len(powers))) - 1
            for power in powers:
                low = max(example[power] >> doublings // 2, 1)
                self.ranges.setdefault(power, (low, low << doublings))

    def cap(self, constants: Iterable[Term], at: Model) -> bool:
        """Cap each power of two that exceeds Triton's largest tile `at` these sizes, if any."""
        powers = (term(atom) for atom in atoms(constants) if atom.kind == "power")
        over = {power: (1, _LARGEST_TILE) for power in powers if at[power] > _LARGEST_TILE}
        self.ranges = over | self.ranges
        return bool(over)

    def describe(self) -> Iterator[str]:
        for value, number in self.fixed.items():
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
