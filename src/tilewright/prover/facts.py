"""A fast, incomplete decision procedure: it eliminates each variable by substituting a bound.

It discharges most obligations in microseconds. True is always right; False leaves it to the solver.
"""

from collections.abc import Iterable, Iterator

from tilewright.prover.algebra import members, negate, reduced
from tilewright.prover.terms import FALSE, ONE, ZERO, Atom, Term, term

_STEPS = 120


class Facts:
    """A path condition: a set of conditions that all hold."""

    def __init__(self, conditions: Iterable[Term] = (), outer: "Facts | None" = None) -> None:
        self._known: dict[Term, None] = dict(outer._known) if outer else {}
        self._bounds: dict[Atom, tuple[Term, ...]] = dict(outer._bounds) if outer else {}
        self._proved: set[Term] = set()
        for condition in conditions:
            for part in members("and", condition):
                self._learn(part)

    @property
    def conditions(self) -> tuple[Term, ...]:
        return tuple(self._known)

    def assuming(self, *conditions: Term) -> "Facts":
        return Facts(conditions, self)

    def nonnegative(self, value: Term) -> bool:
        return self._nonnegative(value, iter(range(_STEPS, 0, -1)))

    def below(self, value: Term, limit: Term) -> bool:
        """Whether `0 <= value < limit` follows."""
        return self.nonnegative(value) and self.nonnegative(limit - value - 1)

    def exclude(self, condition: Term) -> bool:
        """Whether `condition` is certainly false."""
        if condition.value == 0 or FALSE in self._known:
            return True
        atom = condition.atom
        kind, operands = (atom.kind, atom.operands) if atom else ("", ())
        if kind == "or":
            return all(map(self.exclude, operands))
        if negate(condition) in self._known:
            return True
        if kind == "and":
            return any(map(self.assuming(condition).exclude, reversed(operands)))
        if kind == "nonnegative":
            return self.nonnegative(-operands[0] - 1)
        if kind == "zero":
            return self.nonnegative(operands[0] - 1) or self.nonnegative(-operands[0] - 1)
        if kind == "nonzero":
            return self.nonnegative(operands[0]) and self.nonnegative(-operands[0])
        return False

    def _learn(self, condition: Term) -> None:
        if condition.value == 1 or condition in self._known:
            return
        self._known[condition] = None
        atom = condition.atom
        if atom and atom.kind in ("nonnegative", "zero"):
            self._add_bound(atom.operands[0])
            if atom.kind == "zero":
                self._add_bound(-atom.operands[0])

    def _add_bound(self, bound: Term) -> None:
        """Store `bound >= 0` under its top atom, then eliminate that atom and repeat."""
        while bound.low < 0 and (atom := bound.top()):
            if bound in self._bounds.get(atom, ()):
                return
            self._bounds[atom] = (bound, *self._bounds.get(atom, ()))
            slope, rest = bound.split(term(atom))
            if slope.low < 0 < slope.high:
                return
            bound = reduced(rest + slope * (atom.high if slope.low >= 0 else atom.low))

    def _nonnegative(self, goal: Term, fuel: Iterator[int]) -> bool:
        if goal.low >= 0 or goal in self._proved:
            return True
        if goal.high < 0 or not next(fuel, 0):
            return False
        if proved := self._eliminate(reduced(goal), fuel):
            self._proved.add(goal)
        return proved

    def _eliminate(self, goal: Term, fuel: Iterator[int]) -> bool:
        atom = goal.top()
        if atom is None:
            return goal.low >= 0
        slope, rest = goal.split(term(atom))
        sign = next((sign for sign in (1, -1) if self._nonnegative(slope * sign, fuel)), 0)
        for bound in self._bounds_of(atom, fuel) if sign else ():
            weaker = self._cancel(goal, slope * sign, bound, bound.split(term(atom))[0] * sign)
            if weaker is not None and self._nonnegative(weaker, fuel):
                return True
        if sign and self._nonnegative(rest + slope * (atom.low if sign > 0 else atom.high), fuel):
            return True
        return atom.kind in ("choice", "minimum") and all(
            facts._nonnegative(rest + slope * value, fuel) for facts, value in self._cases(atom)
        )

    def _cancel(self, goal: Term, slope: Term, bound: Term, scale: Term) -> Term | None:
        """Eliminate an atom from `goal`, where its coefficient is `slope`, by subtracting a
        multiple of `bound`, where it is `scale`."""
        if scale.high <= 0 or (scale.low < 1 and not self.nonnegative(scale - 1)):
            return None
        times, left = slope.split(scale)
        if left == ZERO:
            return goal - bound * times
        return goal * scale + (scale - ONE) - bound * slope  # Integers: above -scale is enough.

    def _bounds_of(self, atom: Atom, fuel: Iterator[int]) -> Iterator[Term]:
        """Yield nonnegative terms whose top atom is `atom`."""
        yield from self._bounds.get(atom, ())
        this = term(atom)
        if atom.kind == "minimum":
            yield from (operand - this for operand in atom.operands)
        elif atom.kind == "power" and atom.operands[0].low >= 1:
            yield this - atom.operands[0]
            yield atom.operands[0] * 2 - 1 - this
        elif atom.kind in ("quotient", "remainder"):
            dividend, divisor = atom.operands
            if not self._nonnegative(divisor - 1, fuel):
                return
            if atom.kind == "quotient":
                yield dividend - divisor * this
                yield divisor * this + divisor - 1 - dividend
                if atom.low < 0 and self._nonnegative(dividend, fuel):
                    yield this
            else:
                yield divisor - 1 - this
                if self._nonnegative(dividend, fuel):
                    yield dividend - this

    def _cases(self, atom: Atom) -> Iterator[tuple["Facts", Term]]:
        if atom.kind == "minimum":
            yield from ((self, operand) for operand in atom.operands)
            return
        condition, then, otherwise = atom.operands
        for holds, value in ((condition, then), (negate(condition), otherwise)):
            if not all(part in self._known for part in members("and", negate(holds))):
                yield self.assuming(holds), value
