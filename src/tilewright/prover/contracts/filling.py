"""Makes whole index tensors that have a witness's values and keep the contract."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.prover.algebra import at_most
from tilewright.prover.contracts.contract import Breach
from tilewright.prover.contracts.items import Items, Key, keys_in
from tilewright.prover.shapes.space import ShapeSpace
from tilewright.prover.solver import Model, solve
from tilewright.prover.terms import ZERO, Term, Undecidable
from tilewright.prover.tracing.trace import AT, LATER, Expression, Statement, parts

Contents = dict[int, NDArray[Any]]
"""The whole storage of some integer inputs, by their numbers."""

MAX_FILLED = 2**24
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": np.minimum,
    "max": np.maximum,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": np.logical_and,
    "or": np.logical_or,
}


class Filling:
    """Completes one breach."""

    def __init__(self, space: ShapeSpace, breach: Breach) -> None:
        self._space, self._breach = space, breach
        self._items = Items(space, breach.case, breach.conditions)
        self._statements = [it for it in breach.statements if _is_about_inputs(it)]
        every = {*keys_in(self._statements), *self._items.loaded}
        keys = sorted(key for key in every if isinstance(key, int))
        self._counts: dict[Any, Term] = {key: space.term(space.extent(key)) for key in keys}
        items = (("item", key, AT) for key in keys if space.inputs[key].dtype == "bool")
        self._statements += [Statement(("and", (">=", it, 0), ("<=", it, 1)), None) for it in items]
        self._ends: dict[Key, list[Term]] = {key: [ZERO, n - 1] for key, n in self._counts.items()}

    def with_room(self, deadline: float) -> Breach:
        """Return the breach at sizes that leave room for the items that it does not load."""
        items = self._items
        valid = [*self._breach.conditions, *items.instances(self._statements, self._ends)]
        conditions = list(valid)
        for statement in filter(_asks_to_differ, self._statements):
            for key in keys_in([statement]):
                first, last = (items.item(key, end) for end in self._ends[key])
                conditions.append(at_most(first + self._counts[key] - 1, last))
        model = solve(conditions, deadline)
        if model is None and conditions != valid:
            conditions = valid
            model = solve(conditions, deadline)
        if model is None:
            raise Undecidable("no valid contents were found for its index tensors there")
        return replace(self._breach, conditions=tuple(conditions), model=model)

    def contents(self, model: Model) -> Contents:
        positions = self._items.positions(self._statements, self._ends)
        found: Contents = {}
        for key, count in self._counts.items():
            known = {model[at]: model[self._items.item(key, at)] for at in positions[key]}
            known = {at: value for at, value in sorted(known.items()) if 0 <= at < model[count]}
            own = [it for it in self._statements if keys_in([it]) == {key}]
            if model[count] > MAX_FILLED:
                raise Undecidable(f"{self._space.inputs[key].name} would be too large to fill")
            for guess in self._guesses(key, model[count], known):
                found[key] = guess
                if self._all_hold(own, found, model):
                    break
        if not self._all_hold(self._statements, found, model):
            raise Undecidable("no valid contents were found for its index tensors there")
        return found

    def _guesses(self, key: int, count: int, known: dict[int, int]) -> Iterator[NDArray[Any]]:
        places, values = np.array(list(known)), np.array(list(known.values()), np.int64)
        every = np.arange(count)
        before = np.searchsorted(places, every, "right") - 1
        yield values[before]
        yield values[before] + every - places[before]
        yield np.interp(every, places, values).astype(np.int64)
        for start in (0, values[0]):
            guess = np.full(count, 0, np.int64)
            guess[np.setdiff1d(every, places)] = np.setdiff1d(every + start, values)[
                : count - len(known)
            ]
            guess[places] = values
            yield guess
        example = self._space.inputs[key].values()
        if example is not None and example.size == count and (example.flat[places] == values).all():
            yield example.ravel().astype(np.int64)

    def _all_hold(self, statements: Sequence[Statement], contents: Contents, model: Model) -> bool:
        def value(expression: Expression, at: Mapping[str, Any]) -> Any:
            match expression:
                case ("item", key, position):
                    return contents[key].take(value(position, at), mode="clip")
                case str(name) if name in at:
                    return at[name]
                case ("not", operand):
                    return np.logical_not(value(operand, at))
                case (str(name), *operands) if name in _OPERATORS:
                    return functools.reduce(_OPERATORS[name], (value(it, at) for it in operands))
            return np.int64(model[self._space.term(expression)])

        def holds(statement: Statement) -> bool:
            """Of all pairs, only neighbours are compared: by position, and by value."""
            keys: Any = keys_in([statement])
            count = min((len(contents[key]) for key in keys), default=0)
            every = np.arange(count if statement.count is None else value(statement.count, {}))
            if not statement.pairs:
                return bool(np.all(value(statement.condition, {AT: every})))
            orders = [
                every,
                *(np.argsort(contents[key][: len(every)], kind="stable") for key in keys),
            ]
            pairs = (np.sort([order[:-1], order[1:]], axis=0) for order in orders)
            return all(np.all(value(statement.condition, {AT: a, LATER: b})) for a, b in pairs)

        with np.errstate(all="ignore"):
            return all(map(holds, statements))


def _is_about_inputs(statement: Statement) -> bool:
    return all(isinstance(key, int) for key in keys_in([statement]))


def _asks_to_differ(statement: Statement) -> bool:
    operators = {it[0] for it in parts([statement.condition]) if isinstance(it, tuple)}
    return statement.pairs and ("!=" in operators or statement.condition[-1] == ("-", LATER, AT))  # type: ignore[index]
