"""Infers the equalities between sizes ("ties") that a function relies on but does not assert.

`add(x, y)` seldom asserts that its arguments match, and a shorter `y` is not the fault that anyone
is looking for. Sizes that are equal in the examples may therefore be tied, but only those that
have to be, and never two dimensions of one tensor: a square example must not hide a mix-up.
Nor are two sizes tied if one of the function's checks says how they may differ.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from tilewright.prover import obligations
from tilewright.prover.algebra import equal, remainder
from tilewright.prover.contracts.contract import Contract
from tilewright.prover.rules.interpreter import interpret
from tilewright.prover.shapes import cases
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.space import ShapeSpace, Size, Ties, describe, products_equal_to
from tilewright.prover.shapes.usage import Usage, equation
from tilewright.prover.solver import SolverTimeout, clock
from tilewright.prover.symbolic_launch import views_in
from tilewright.prover.terms import Undecidable
from tilewright.prover.tracing.trace import CompileFailure, Expression, Input, Trace, names
from tilewright.prover.verification import VerificationCondition

_MAX_MATCHINGS = 12
_MAX_FREE_INTEGERS = 2
_TEST_SECONDS = 1.0
_Classes = list[list[Size]]


def plain_integers(inputs: Sequence[Input]) -> dict[str, Expression]:
    """Fix each integer argument that does not equal a tensor's size, or a product of sizes."""
    sizes, integers = _tensors_and_integers(inputs)
    return {it.name: it.example for it in integers if not any(products_equal_to(it, sizes))}


def _tensors_and_integers(inputs: Sequence[Input]) -> tuple[list[Size], list[Size]]:
    """Return the sizes of tensors, and the integer arguments that are not free sizes themselves."""
    everything, _ = describe(inputs)
    sizes = [size for size in everything if inputs[size.owner].dtype]
    integers = (size for size in everything if size not in sizes)
    return sizes, [it for it in integers if it.is_signed or any(products_equal_to(it, sizes))]


class TieSearch:
    """Chooses ties by trying them on `trace`, which is the examples' in the space `free`."""

    def __init__(self, free: ShapeSpace, trace: Trace, deadline: float) -> None:
        self._free, self._trace, self._deadline = free, trace, deadline
        self.is_sure = True
        """Whether there was time to test the matching that was chosen."""
        self._usage = Usage(trace, (size.name for size in free.sizes))
        self._sizes, integers = _tensors_and_integers(free.inputs)
        self._integers = [it for it in integers if not self._usage.decides(it.name)]
        views = [view for launch in trace.launches for view in views_in(launch.arguments)]
        self._fixed = {1, *(size for view in views if view.captured for size in view.shape)}
        self._constants = names(*(it for launch in trace.launches for it in launch.constants))
        shapes = (it for view in views for it in (*view.shape, view.start_bytes))
        grids = (it for launch in trace.launches for it in launch.grid)
        self._steering = self._constants | names(*trace.guards, *shapes, *grids) | set(free.ties)

    def choose(self, usual: tuple[Ties, Ties] | None = None) -> tuple[Ties, Ties]:
        """Return the ties that the examples' kernels need, and the others of the same matching.

        `usual` is the answer for other flags. It is kept if it does for these too.
        """
        matchings = itertools.islice(self._matchings(self._asserted()), _MAX_MATCHINGS)
        options = list(map(self._ties, matchings))
        if usual and self._is_like(usual, options) and self._cost(usual[0], False) < math.inf:
            return usual
        for at_multiples in (False, True) if options != [{}] else ():
            for ties in options:
                if (cost := self._cost(ties, at_multiples, is_lenient=True)) < math.inf:
                    needed = self._loosened(ties, at_multiples, cost)
                    integers = {size.name for size in self._integers}
                    others = ((name, to) for name, to in ties.items() if name not in needed)
                    return needed, {name: to for name, to in others if to != 1 or name in integers}
        return options[0], {}

    def _is_like(self, usual: tuple[Ties, Ties], options: Sequence[Ties]) -> bool:
        every = {**usual[1], **usual[0]}
        is_same = any(
            every.keys() <= it.keys() and set(it.values()) >= names(*every.values())
            for it in options
        )
        integers = ((size.name, size.example) for size in self._integers)
        return is_same and all(
            name in usual[0] and self._free.at_examples(every[name]) == example
            for name, example in integers
        )

    def _asserted(self) -> _Classes:
        """Group the sizes that the function, or an operator that it calls, needs to be equal."""
        classes = {size.name: [size] for size in self._sizes}
        for guard in self._trace.guards:
            match equation(guard):
                case (str(a), str(b)) if a in classes and b in classes:
                    merged = sorted({*classes[a], *classes[b]}, key=self._sizes.index)
                    if not self._usage.relates(a, b):
                        classes.update(dict.fromkeys((size.name for size in merged), merged))
        return list({id(group): group for group in classes.values()}.values())

    def _matchings(self, groups: _Classes) -> Iterator[_Classes]:
        """Yield each maximal merging of groups, those that match corresponding axes first."""
        if not groups:
            yield []
            return
        *earlier, group = groups
        for classes in self._matchings(earlier):
            fitting = [each for each in classes if self._may_merge(each, group)]
            for chosen in sorted(fitting, key=lambda each: self._distance(each, group)):
                yield [each + group if each is chosen else each for each in classes]
            if not fitting:
                yield [*classes, group]

    def _may_merge(self, one: list[Size], other: list[Size]) -> bool:
        alike = (one[0].example, one[0].is_stride) == (other[0].example, other[0].is_stride)
        pairs = itertools.product(one, other)
        return alike and not any(
            a.owner == b.owner or self._usage.relates(a.name, b.name) for a, b in pairs
        )

    def _distance(self, one: list[Size], other: list[Size]) -> tuple[bool, bool]:
        shapes = [each.shape for each in self._free.inputs]
        pairs = itertools.product(one, other)
        return min((a.axis != b.axis, shapes[a.owner] != shapes[b.owner]) for a, b in pairs)

    def _ties(self, classes: _Classes) -> dict[str, Expression]:
        """A size that is checked to equal an earlier one needs no tie of its own."""
        ties: dict[str, Expression] = {}
        for first, *others in classes:
            if first.example in self._fixed and first.name not in self._usage.pinned:
                ties[first.name] = first.example
            ties |= {it.name: first.name for it in others if self._usage.first(it.name) == it.name}
        for size in self._integers:
            like = (
                None
                if size.name in self._free.ties
                else next(products_equal_to(size, self._sizes), None)
            )
            ties[size.name] = like or size.example
        return ties

    def _loosened(self, ties: Ties, at_multiples: bool, cost: float) -> Ties:
        """Drop each tie that the kernels do without, unless another relation takes its place."""
        examples = {size.name: size.example for size in self._integers}
        for name in sorted(ties, key=lambda name: not isinstance(ties[name], int)):
            if at_multiples and name in examples and name not in self._constants:
                continue  # Multiples are never smaller, so they cannot show that it is needed.
            fewer = {other: value for other, value in ties.items() if other != name}
            fewer |= {name: examples[name]} if name in examples else {}
            if fewer != ties and self._cost(fewer, at_multiples) <= cost:
                ties = fewer
        # An integer such as a seed doubles the kernels if it is free, for its two widths.
        is_idle = ties.keys() <= examples.keys() - self._steering
        if is_idle and 0 < len(ties) <= _MAX_FREE_INTEGERS and self._cost({}, False) <= cost:
            return {}
        return ties

    def _cost(self, ties: Ties, at_multiples: bool, *, is_lenient: bool = False) -> float:
        """Count the further relations that keep the kernels in bounds at all sizes, or at all
        multiples of the examples'. If the solver gives up, that is infinite unless `is_lenient`."""
        space, trace = self._free.tied(ties, min(self._free.limit, 2**30)), self._trace
        facts = [*space.facts, *map(space.term, trace.guards)]
        if at_multiples:
            pairs = ((space.variables[name], n) for name, n in space.examples.items())
            facts += [equal(remainder(size, example), 0) for size, example in pairs if size.low > 0]
        contract = Contract(space, trace, ties="open")
        examples = [equal(size, space.examples[name]) for name, size in space.variables.items()]

        def is_fault(case: KernelCase, vc: VerificationCondition, deadline: float) -> bool:
            """An access that leaves its view even in the examples need only stay in its storage."""
            if vc.leaves_storage is not None and contract.breach(case, vc, examples, deadline):
                vc = vc.beyond_storage()
            return contract.breach(case, vc, (), deadline) is not None

        sites = {(launch.name, launch.frames): at for at, launch in enumerate(trace.launches)}
        for number in sorted(sites.values()):  # One autotuning config shows which sizes it needs.
            try:
                symbolic = cases.specialize(space, trace.launches[number], facts, space.example)
                case = KernelCase(symbolic, trace, number)
                deadline = min(self._deadline, clock() + _TEST_SECONDS)
                pending = obligations.out_of_bounds(interpret(symbolic, deadline))
                if any(is_fault(case, vc, deadline) for vc in pending):
                    return math.inf
            except (CompileFailure, Undecidable):
                continue
            except SolverTimeout:
                if not is_lenient:
                    return math.inf
                self.is_sure = False
        return sum(it.tensor is None for it in contract.assumed)
