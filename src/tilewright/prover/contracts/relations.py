"""The relations between sizes that hold in the example, and that could explain a fault.

A function seldom asserts that a table has enough rows, or that one count of heads divides another.
An input that breaks such a relation is the caller's fault, and must not refute the function.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Literal

from tilewright.prover.contracts.assumption import Assumption, about_sizes
from tilewright.prover.rules.values import Scope
from tilewright.prover.shapes import wording
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.space import ShapeSpace, Size, depends_on_reads, products_equal_to
from tilewright.prover.shapes.usage import Usage
from tilewright.prover.symbolic_launch import TensorArgument
from tilewright.prover.terms import Term, atoms
from tilewright.prover.tracing.trace import Expression, Trace, names, parts
from tilewright.prover.verification import VerificationCondition

_COINCIDENCE = 4
"""A size this small, such as the 3 of a row of triples, often equals another by chance."""

TieState = Literal["open", "untested", "tested"]
"""While they are open, a size that equals another in the example is left to a tie. Untested ties
may match the wrong sizes, so that a tensor's own dimensions may have to be related."""


def divisions(space: ShapeSpace, trace: Trace) -> Iterator[Assumption]:
    """Yield that each division by a size or an argument is exact, if it is in the example."""
    numbers: list[object] = list(trace.guards)
    for launch in trace.launches:
        numbers += (*launch.grid, *launch.constants)
        for each in launch.arguments:
            numbers += each.shape if isinstance(each, TensorArgument) else [each]
    for part in parts(dict.fromkeys(numbers)):
        match part:
            case ("//", dividend, divisor) if names(dividend) and names(divisor):
                if "+" not in _operators(dividend):  # That would be `cdiv`.
                    yield from _exact(space, space.term(dividend), space.term(divisor))


def told_in(trace: Trace) -> set[str]:
    """Name the sizes that reach a grid, an integer or a constant."""
    numbers = (it for launch in trace.launches for it in (*launch.grid, *launch.lengths))
    return names(*numbers)


def _operators(expression: Expression) -> set[str]:
    return {part[0] for part in parts([expression]) if isinstance(part, tuple)}


def _exact(space: ShapeSpace, dividend: Term, divisor: Term) -> Iterator[Assumption]:
    is_sizes = all(isinstance(it.label, str) or it.operands for it in atoms([dividend, divisor]))
    if not is_sizes or depends_on_reads([dividend, divisor]) or dividend == divisor:
        return
    if space.example[divisor] > 0 and space.example[dividend] % space.example[divisor] == 0:
        words = f"{wording.of(dividend)} is a multiple of {wording.of(divisor)}"
        yield about_sizes(words, ("==", ("%", dividend, divisor), 0))


class Relations:
    """Those for one proof obligation. The sizes in `indexed` are explained by an index's range."""

    def __init__(
        self,
        space: ShapeSpace,
        case: KernelCase,
        vc: VerificationCondition,
        indexed: Collection[Expression],
        ties: TieState,
        told: Collection[str],
    ) -> None:
        self._space, self._case, self._vc, self._ties = space, case, vc, ties
        self._usage = usage = Usage(case.trace, (size.name for size in space.sizes))
        launch = case.traced
        self._passed = self._classes(map(space.term, (*launch.grid, *launch.lengths)))
        limits = (it for it in vc.facts.conditions if _is_per_program(it))
        fixed = usage.restricted | usage.classes(usage.pinned)
        explained = self._classes([*limits, *map(space.term, indexed)])
        shape = launch.view(vc.view.name).shape if vc.view and vc.kind == "out-of-bounds" else ()
        free = self._classes(map(space.term, shape)) - explained
        self._sizes = [it for it in space.sizes if self._class(it) in free and not it.is_stride]
        source = vc.view.source if vc.view else None
        self._sizes = [it for it in self._sizes if source in (None, it.owner)]
        self.loose = [
            size
            for size in self._sizes
            if self._class(size) not in fixed
            and (
                (self._class(size) not in self._passed and not any(self.equals(size)))
                or (size.name not in told and size.owner == source and size.example <= _COINCIDENCE)
            )
        ]
        """The sizes of the accessed tensor that nothing tells the kernel."""

    def likely(self) -> Iterator[Assumption]:
        yield from self._signs()
        yield from self._divisions()
        yield from (self._at_least(size, size.example) for size in self.loose)
        sizes = [it for it in self._sizes if self._ties != "open" or not any(self.equals(it))]
        for size in sizes:
            yield from (self._at_least(size, other.name) for other in self.equals(size))
            yield from self._tight(size)
        for size, other in ((it, other) for it in sizes for other in self._others(it)):
            for times in (1, 2):
                if 1 < other.example * times < size.example and other.example > 1:
                    yield self._at_least(size, ("*", other.name, times))

    def no_tighter(self) -> Iterator[Assumption]:
        """What suffices for the example's work does for less: `loose` sizes, a captured tensor."""
        is_captured = self._vc.kind == "out-of-bounds" and self._vc.view and self._vc.view.captured
        for size in self._present() if self.loose or is_captured else ():
            if self._class(size) in self._passed:
                yield about_sizes(f"{size.name} <= {size.example}", ("<=", size.name, size.example))

    def no_smaller(self) -> Iterator[Assumption]:
        sizes = (it for it in self._space.sizes if it.name in self._space.variables)
        return (self._at_least(size, size.example) for size in sizes)

    def equals(self, size: Size) -> Iterator[Size]:
        return (other for other in self._others(size) if other.example == size.example)

    def _present(self) -> list[Size]:
        present = {atom.label for atom in atoms(self._vc.conditions)}
        return [size for size in self._space.sizes if size.name in present]

    def _classes(self, terms: Iterable[Term]) -> set[str]:
        return self._usage.classes(it.label for it in atoms(terms) if isinstance(it.label, str))

    def _class(self, size: Size) -> str | None:
        atom = self._space.term(size.name).atom
        return self._usage.first(atom.label) if atom and isinstance(atom.label, str) else None

    def _others(self, size: Size) -> Iterator[Size]:
        """Yield the sizes that the kernel is told, and that no check relates to this one."""
        space, own = self._space, self._class(size)
        is_passed = own in self._passed
        alike = [size] if self._ties == "untested" else space.sizes
        owners = {it.owner for it in alike if self._class(it) == own}
        siblings = {self._class(it) for it in space.sizes if it.owner in owners}
        for other in space.sizes:
            theirs = self._class(other)
            if other.owner == size.owner or other.is_stride or theirs == own:
                continue
            if theirs is None:
                is_told = not is_passed
            else:
                is_told = theirs in self._passed and not (is_passed and theirs in siblings)
            if is_told and not self._usage.relates(own or "", theirs or ""):
                yield other

    def _tight(self, size: Size) -> Iterator[Assumption]:
        others = [it for it in self._others(size) if it.example > 1]
        for other in others:
            if abs(other.example - size.example) == 1:
                yield self._at_least(size, ("+", other.name, size.example - other.example))
            if other.example * 2 == size.example:
                yield self._at_least(size, ("*", other.name, 2))
            block = 1 << (-(-other.example // size.example) - 1).bit_length()
            if block > 1 and -(-other.example // block) == size.example:
                words = f"{size.name} >= cdiv({other.name}, {block})"
                yield about_sizes(words, (">=", ("*", size.name, block), other.name))
        for product in products_equal_to(size, others):
            if isinstance(product, tuple):
                yield self._at_least(size, product)

    def _at_least(self, size: Size, least: Expression) -> Assumption:
        words = f"{size.name} >= {wording.of(self._space.term(least))}"
        return about_sizes(words, (">=", size.name, least))

    def _signs(self) -> Iterator[Assumption]:
        for size in self._present():
            if size.is_signed and size.name not in self._usage.required:
                yield from (self._at_least(size, it) for it in (0, 1) if size.example >= it)

    def _divisions(self) -> Iterator[Assumption]:
        """Add those that the kernel makes: of its integers, or out of sight of its constants."""
        space = self._space
        yield from divisions(space, self._case.trace)
        for atom in atoms(self._vc.conditions):
            if atom.kind == "quotient" and all(it.value is None for it in atom.operands):
                yield from _exact(space, *atom.operands)
        constants = dict.fromkeys(map(space.term, self._case.traced.constants))
        sizes = [it for it in constants if it.atom and it.atom.kind == "variable"]
        for dividend, divisor in itertools.permutations(sizes, 2):
            if not self._usage.relates(wording.of(dividend), wording.of(divisor)):
                yield from _exact(space, dividend, divisor)


def _is_per_program(condition: Term) -> bool:
    return any(isinstance(atom.label, Scope) for atom in atoms([condition]))
