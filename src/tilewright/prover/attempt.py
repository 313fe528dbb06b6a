"""The proof of a function at one value of its flags."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.launch import Bounds
from tilewright.prover.contracts.contract import Contract
from tilewright.prover.contracts.relations import TieState, divisions
from tilewright.prover.shapes import coverage
from tilewright.prover.shapes.questions import MoreTiesNeeded
from tilewright.prover.shapes.search import CounterexampleSearch
from tilewright.prover.shapes.space import ShapeSpace, Ties
from tilewright.prover.shapes.ties import TieSearch
from tilewright.prover.solver import clock
from tilewright.prover.symbolic_launch import views_in
from tilewright.prover.tracing.trace import Expression, Trace, names
from tilewright.prover.tracing.tracer import Tracer

_SHARE_FOR_TIES = 0.3
_SHARE_FOR_ALL_SIZES = 0.7
_GRID_SECONDS = 3.0


@dataclass(slots=True)
class Attempt:
    """`example` is the trace of the example in the space `free`.

    `usual` are the ties of the example's own flags, unless these are those.
    """

    tracer: Tracer
    free: ShapeSpace
    example: Trace
    bounds: Bounds
    usual: tuple[Ties, Ties] | None = None
    ties: tuple[Ties, Ties] = ({}, {})
    is_narrowed: bool = False
    """Whether the time ran out for all sizes, so that only the leading ones were left free."""
    _state: TieState = "tested"

    def run(self, seconds: float) -> CounterexampleSearch:
        start = clock()
        deadline = start + seconds
        ties = TieSearch(self.free, self.example, start + seconds * _SHARE_FOR_TIES)
        self.ties = needed, optional = ties.choose(self.usual)
        self._state = "tested" if ties.is_sure else "untested"
        every = {**needed, **optional}
        inner = dict(_inner_sizes(self.free.tied(every), self.example))
        first_deadline = start + seconds * _SHARE_FOR_ALL_SIZES if inner else deadline
        try:
            search = self._search(needed, optional, first_deadline)
        except MoreTiesNeeded:
            search = self._search(every, {}, first_deadline)
        if inner and search.has_timed_out and not search.counterexample:
            narrowed = self._search(every | inner, {}, deadline)
            if narrowed.counterexample or not narrowed.undecided_reasons:
                search, self.is_narrowed = narrowed, True
        if not search.counterexample:
            search.paths.deadline = deadline
        search.sample()
        if not search.counterexample and self.example.returned_uninitialized:
            self._test_coverage(search, every, deadline)
        if not search.counterexample:
            search.refute_by_grid(max(deadline, clock() + min(seconds, _GRID_SECONDS)))
        return search

    def _search(self, ties: Ties, optional: Ties, deadline: float) -> CounterexampleSearch:
        space = self.free.tied(ties)
        contract = Contract(
            space, self.example, is_examples_call=self.usual is None, ties=self._state
        )
        search = CounterexampleSearch(self.tracer, space, contract, deadline, optional, self.bounds)
        search.run()
        return search

    def _test_coverage(self, search: CounterexampleSearch, ties: Ties, deadline: float) -> None:
        space = search.space
        assumed = [*search.relied_on, *divisions(space, self.example)]
        search.findings, search.counterexample = coverage.find_unwritten(
            self.tracer, space, self.example, ties, assumed, search.samples, deadline
        )


def _inner_sizes(space: ShapeSpace, example: Trace) -> Iterator[tuple[str, Expression]]:
    """Yield the free sizes that a stride depends on. With them fixed, addresses are linear."""
    inner = {
        space.term(size.name)
        for size in space.sizes
        if size.is_stride or (size.axis < 0 and size.axis > -len(space.inputs[size.owner].shape))
    }
    views = (view for launch in example.launches for view in views_in(launch.arguments))
    inner |= set(map(space.term, names(*(it for view in views for it in view.strides))))
    sizes = {name: it for name, it in space.variables.items() if it.low > 0}
    if not inner.issuperset(sizes.values()):
        yield from ((name, space.examples[name]) for name, it in sizes.items() if it in inner)
