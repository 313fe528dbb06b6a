"""Asks z3 whether conditions can hold together. Terms go over as SMT-LIB text, which is several
times faster than building them through z3's Python classes."""

import hashlib
import time
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tilewright.prover.algebra import Substitution, at_most
from tilewright.prover.terms import CONDITIONS, FALSE, Atom, Term, atoms, term

_FIRST_TRY_SECONDS = 0.25
_FREE = ("variable", "apply")
"""The kinds of atom whose values the solver chooses."""
_FORMS = {
    "nonnegative": "(>= {} 0)",
    "zero": "(= {} 0)",
    "nonzero": "(not (= {} 0))",
    "minimum": "(ite (<= {0} {1}) {0} {1})",
}

_MAX_ANSWERS = 4096
_answers: dict[bytes, dict[str, int] | None] = {}
"""By the digest of a script. Other flags, configs and paths mostly ask the same questions again."""

clock = time.thread_time
"""Only this thread's own time counts, so that a busy machine does not change a verdict."""


class SolverTimeout(Exception):
    """The solver reached its deadline with no answer."""


class Model:
    """Values that satisfy some conditions. A variable that they leave free is nearest to 0."""

    def __init__(self, values: dict[Atom, int]) -> None:
        self._values = values
        self._evaluate = Substitution(self._value)

    def __getitem__(self, value: Term) -> int:
        return self._evaluate(value).low

    def _value(self, atom: Atom) -> Term | None:
        if atom.kind not in _FREE:
            return None
        return term(self._values.get(atom, min(max(0, atom.low), atom.high)))


def solve(conditions: Sequence[Term], deadline: float) -> Model | None:
    """Return values that make all of `conditions` true, or None if there are none.

    On a nonlinear problem z3's time varies hugely with its seed, so a try that stalls is restarted
    with another seed and more time. `deadline` is a reading of `clock`.
    """
    if FALSE in conditions:
        return None
    script = _Script(conditions)
    key = hashlib.blake2b(script.text.encode()).digest()
    if key not in _answers:
        if len(_answers) >= _MAX_ANSWERS:
            _answers.clear()
        _answers[key] = _ask(script, deadline)
    return None if (values := _answers[key]) is None else script.model(values)


def _ask(script: "_Script", deadline: float) -> dict[str, int] | None:
    import z3

    attempt = 0
    while (left := deadline - clock()) > 0:
        solver = z3.SimpleSolver() if attempt % 3 != 1 else z3.SolverFor("QF_UFNIA")
        seconds = min(left, _FIRST_TRY_SECONDS * 1.5**attempt)
        solver.set(timeout=max(1, int(seconds * 1000)), random_seed=attempt, ctrl_c=False)
        solver.from_string(script.text)
        answer = solver.check()
        if answer == z3.unsat:
            return None
        if answer == z3.sat:
            return script.read(solver.model())
        attempt += 1
    raise SolverTimeout


def smallest(
    conditions: Sequence[Term], model: Model, goals: Iterable[Term], deadline: float
) -> Model:
    """Minimize each of `goals` in turn, starting from `model`, until time runs out."""
    conditions = list(conditions)
    for goal in goals:
        low, reach = goal.low, 1
        while low < model[goal]:
            limit = min(low + reach - 1, (low + model[goal] - 1) // 2)
            give_up_at = min(deadline, clock() + 4 * _FIRST_TRY_SECONDS)
            try:
                better = solve([*conditions, at_most(goal, limit)], give_up_at)
            except SolverTimeout:
                if clock() >= deadline:
                    return model
                better = None
            if better is None:
                low, reach = limit + 1, reach * 16
            else:
                model = better
        conditions.append(at_most(goal, model[goal]))
    return model


def _number(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


class _Script:
    """Conditions as SMT-LIB text."""

    def __init__(self, conditions: Sequence[Term]) -> None:
        self._lines: list[str] = []
        self._names: dict[Atom, str] = {}
        self._functions: dict[Hashable, str] = {}
        self._divisions: dict[tuple[Term, ...], str] = {}
        for atom in atoms(conditions):
            self._names[atom] = f"a{len(self._names)}"
            self._define(atom, self._names[atom])
        self._lines += [f"(assert {self._truth(condition)})" for condition in conditions]
        self.text = "\n".join(self._lines)
        self._free = {name: atom for atom, name in self._names.items() if atom.kind in _FREE}

    def read(self, model: Any) -> dict[str, int]:
        entries = ((entry.name(), entry) for entry in model.decls())
        return {name: model[entry].as_long() for name, entry in entries if name in self._free}

    def model(self, values: dict[str, int]) -> Model:
        return Model({self._free[name]: value for name, value in values.items()})

    def _define(self, atom: Atom, name: str) -> None:
        if atom.kind in CONDITIONS:
            meaning = self._meaning(atom)
            self._lines.append(f"(declare-const {name} Bool) (assert (= {name} {meaning}))")
            return
        self._lines.append(f"(declare-const {name} Int)")
        self._lines.append(f"(assert (<= {_number(atom.low)} {name} {_number(atom.high)}))")
        if atom.kind == "power":
            value = self._integer(atom.operands[0])
            powers = " ".join(f"(= {name} {1 << n})" for n in range(atom.high.bit_length()))
            above = f"(and (or {powers}) (<= {value} {name}) (< {name} (* 2 {value})))"
            self._lines.append(f"(assert (ite (> {value} 0) {above} (= {name} 0)))")
        elif atom.kind != "variable":
            self._lines.append(f"(assert (= {name} {self._meaning(atom)}))")

    def _meaning(self, atom: Atom) -> str:
        if atom.kind in ("and", "or"):
            return f"({atom.kind} {' '.join(map(self._truth, atom.operands))})"
        operands = list(map(self._integer, atom.operands))
        if atom.kind == "choice":
            return f"(ite {self._truth(atom.operands[0])} {operands[1]} {operands[2]})"
        if atom.kind in ("quotient", "remainder"):
            return atom.kind[0] + self._division(atom.operands, *operands)
        if atom.kind == "apply":
            name = self._function((atom.label, len(operands), atom.low, atom.high), len(operands))
            return f"({name} {' '.join(operands)})" if operands else name
        return _FORMS[atom.kind].format(*operands)

    def _function(self, key: Hashable, arity: int) -> str:
        if key not in self._functions:
            name = self._functions[key] = f"f{len(self._functions)}"
            self._lines.append(f"(declare-fun {name} ({'Int ' * arity}) Int)")
        return self._functions[key]

    def _division(self, operands: tuple[Term, ...], dividend: str, divisor: str) -> str:
        """Declare a quotient `qN` and a remainder `rN`, and return N."""
        if operands not in self._divisions:
            n = self._divisions[operands] = str(len(self._divisions))
            if operands[1].low < 1:
                divisor = f"(ite (< {divisor} 1) 1 {divisor})"
            self._lines.append(
                f"(declare-const q{n} Int) (declare-const r{n} Int)"
                f"(assert (= {dividend} (+ (* {divisor} q{n}) r{n})))"
                f"(assert (and (<= 0 r{n}) (< r{n} {divisor})))"
            )
        return self._divisions[operands]

    def _truth(self, condition: Term) -> str:
        atom = condition.atom
        if atom and atom.kind in CONDITIONS:
            return self._names[atom]
        return f"(> {self._integer(condition)} 0)"

    def _integer(self, value: Term) -> str:
        addends = []
        for monomial, factor in value.parts.items():
            factors = [self._factor(atom) for atom in monomial]
            if factor != 1 or not factors:
                factors.insert(0, _number(factor))
            addends.append(factors[0] if len(factors) == 1 else f"(* {' '.join(factors)})")
        return f"(+ {' '.join(addends)})" if len(addends) > 1 else next(iter(addends), "0")

    def _factor(self, atom: Atom) -> str:
        name = self._names[atom]
        return f"(ite {name} 1 0)" if atom.kind in CONDITIONS else name
