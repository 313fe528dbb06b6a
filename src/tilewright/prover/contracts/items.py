"""Applies statements about whole tensors to the few items that a proof obligation loads."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tilewright.prover import contents
from tilewright.prover.algebra import all_of, any_of, at_most, equal, less, negate, quotient
from tilewright.prover.rules.memory import LoadedFrom
from tilewright.prover.rules.values import SymbolicExecution
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.space import OPERATORS, ShapeSpace
from tilewright.prover.symbolic_launch import SymbolicTensor, views_in
from tilewright.prover.terms import TRUE, ZERO, Term, compound, term
from tilewright.prover.tracing.trace import AT, LATER, Expression, Statement, names, parts

Key = int | tuple[str]
"""An input's number, or the description of a tensor that the function computes."""


def key_of(case: KernelCase, view: SymbolicTensor) -> Key:
    if view.source is not None and view.source not in case.written_before:
        return view.source
    line = "".join(f" on line {frame.line}" for frame in case.symbolic.frames[:1])
    return (f"`{view.name}` of {case.symbolic.kernel.name}{line}",)


def steering_views(execution: SymbolicExecution) -> list[SymbolicTensor]:
    """Return the tensors whose values may reach an address or a mask."""
    launch = execution.launch
    steered = launch.kernel.steered_by
    chosen = (it for at, it in enumerate(launch.arguments) if at in steered.parameters)
    views = execution.views if steered.other_memory else views_in(chosen)
    return [view for view in views if "float" not in view.dtype]


def items_in(statement: Statement) -> list[tuple[Key, Expression]]:
    found = (it for it in parts([statement.condition]) if isinstance(it, tuple) and it[0] == "item")
    return list(dict.fromkeys((key, position) for _, key, position in found))


def keys_in(statements: Iterable[Statement]) -> set[Key]:
    return {key for statement in statements for key, _ in items_in(statement)}


class Items:
    """`loaded` has the positions in each tensor that some terms read."""

    def __init__(self, space: ShapeSpace, case: KernelCase, terms: Iterable[Term]) -> None:
        self._space = space
        self.views: dict[Key, SymbolicTensor] = {}
        for view in case.symbolic.views():
            self.views.setdefault(key_of(case, view), view)
        self.loaded: dict[Key, dict[Term, None]] = {}
        self.aliases: list[Term] = []
        """Where two arguments are views of one input, what makes their items the same."""
        for view, atoms in contents.reads(terms).items():
            key = key_of(case, view)
            for atom in atoms:
                position = _start(key, view) + atom.operands[0]
                self.loaded.setdefault(key, {})[position] = None
                if view != self.views[key]:
                    self.aliases.append(equal(term(atom), self.item(key, position)))

    def item(self, key: Key, position: Term) -> Term:
        if (view := self.views.get(key)) is None:
            assert isinstance(key, int)
            half = 1 << self._space.inputs[key].item_bytes * 8 - 1
            return compound("apply", (position,), -half, half - 1, key)
        half = 1 << view.item_bytes * 8 - 1
        return compound("apply", (position - _start(key, view),), -half, half - 1, LoadedFrom(view))

    def term(self, expression: Expression, at: Mapping[str, Term]) -> Term:
        match expression:
            case ("item", key, position):
                return self.item(key, self.term(position, at))
            case str(name) if name in at:
                return at[name]
            case (str(name), *operands):
                return OPERATORS[name](*(self.term(each, at) for each in operands))
        return self._space.term(expression)

    def positions(
        self, statements: Sequence[Statement], also: Mapping[Key, Iterable[Term]]
    ) -> dict[Key, dict[Term, None]]:
        """Return the positions that are loaded, those that `statements` name, and `also`."""
        found = {key: dict(positions) for key, positions in self.loaded.items()}
        for key, positions in also.items():
            found.setdefault(key, {}).update(dict.fromkeys(positions))
        for key, position in (it for statement in statements for it in items_in(statement)):
            if not names(position) & {AT, LATER}:
                found.setdefault(key, {})[self.term(position, {})] = None
        return found

    def instances(
        self, statements: Sequence[Statement], also: Mapping[Key, Iterable[Term]] | None = None
    ) -> list[Term]:
        positions = self.positions(statements, also or {})
        found = (it for statement in statements for it in self._instances(statement, positions))
        return [it for it in dict.fromkeys(found) if it != TRUE]

    def _instances(
        self, statement: Statement, positions: Mapping[Key, Iterable[Term]]
    ) -> Iterator[Term]:
        ranging = [it for it in items_in(statement) if AT in names(it[1])]
        if not ranging:
            yield self.term(statement.condition, {})
        places = dict.fromkeys(
            position - self.term(shifted, {AT: ZERO})
            for key, shifted in ranging
            for position in positions.get(key, ())
        )
        for chosen in itertools.permutations(places, 1 + statement.pairs):
            holds = self.term(statement.condition, dict(zip((AT, LATER), chosen, strict=False)))
            if statement.count is None:
                yield holds
                continue
            ends = itertools.pairwise([*chosen, self._space.term(statement.count)])
            inside = all_of([at_most(0, chosen[0]), *itertools.starmap(less, ends)])
            yield any_of([negate(inside), holds])


def _start(key: Key, view: SymbolicTensor) -> Term:
    return quotient(view.start_bytes, view.item_bytes) if isinstance(key, int) else ZERO
