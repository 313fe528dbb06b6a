"""What a function's own checks say of its sizes."""

import itertools
from collections.abc import Iterable

from tilewright.prover.tracing.trace import Expression, Trace, names, parts

_RELATIONS = ("==", "!=", "<", "<=", ">", ">=", "%")


class Usage:
    """The sizes that a trace's checks make equal, relate in another way, or restrict."""

    def __init__(self, trace: Trace, order: Iterable[str]) -> None:
        self._order = {name: at for at, name in enumerate(order)}
        self._first: dict[str, str] = {}
        self.pinned: set[str] = set()
        others = []
        for check in trace.checks:
            match equation(check):
                case (str(a), str(b)) if a in self._order and b in self._order:
                    first, *later = sorted(self.classes([a, b]), key=self._order.__getitem__)
                    self._first |= dict.fromkeys(later, first)
                case (str(a), int()) | (int(), str(a)):
                    self.pinned.add(a)
                case _:
                    others.append(check)
        stated = [it.condition for it in trace.statements if it.is_required]
        self.restricted = self.classes(names(*others, *stated))
        self.required = names(*trace.required, *stated)
        self._related = {
            frozenset(pair)
            for part in parts(others)
            if isinstance(part, tuple) and part[0] in _RELATIONS
            for pair in itertools.product(*(self.classes(names(side)) for side in part[1:]))
        }

    def first(self, name: str) -> str:
        """Return the first of the sizes that are checked to equal this one."""
        return self.first(self._first[name]) if name in self._first else name

    def classes(self, sizes: Iterable[str]) -> set[str]:
        return set(map(self.first, sizes))

    def relates(self, one: str, other: str) -> bool:
        """Whether a check says how two sizes may differ."""
        return self.first(one) != self.first(other) and (
            frozenset(self.classes([one, other])) in self._related
        )

    def decides(self, integer: str) -> bool:
        """Whether the checks say which values an integer argument may have."""
        is_equated = integer in self._first or integer in self._first.values()
        is_related = any(integer in pair and len(pair) > 1 for pair in self._related)
        return is_equated or is_related or integer in self.pinned or integer in self.required


def equation(guard: Expression) -> tuple[Expression, Expression] | None:
    match guard:
        case ("==", left, right) | ("not", ("!=", left, right)):
            return left, right
    return None
