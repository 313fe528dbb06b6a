"""Verification conditions, and the witnesses that violate them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tilewright.finding import Frame, ProgramId, user_frames
from tilewright.prover.facts import Facts
from tilewright.prover.rules.values import Scope, SymbolicExecution
from tilewright.prover.solver import Model, solve
from tilewright.prover.symbolic_launch import SymbolicTensor
from tilewright.prover.terms import Term, atoms

KINDS = ("out-of-bounds", "index-overflow", "race")
Kind = Literal["out-of-bounds", "index-overflow", "race", "wrap", "grid"]


@dataclass(frozen=True, slots=True)
class VerificationCondition:
    """A question for the solver: can `facts` and `fault` hold together?

    Kind `wrap` is not a finding: it is an overflow after which the terms may differ from the
    machine's values. A race has a second program, with `other_ids`, and the further condition
    `values_differ`, which is built last as it is costly. If an access may leave its view and
    yet stay in its storage, `leaves_storage` is the stronger fault.
    """

    execution: SymbolicExecution
    kind: Kind
    frames: tuple[Frame, ...]
    facts: Facts
    fault: Term
    view: SymbolicTensor | None = None
    other_ids: tuple[Term, ...] = ()
    values_differ: Callable[[], Term] | None = None
    leaves_storage: Term | None = None
    offset_bytes: Term | None = None

    @property
    def conditions(self) -> tuple[Term, ...]:
        return (*self.facts.conditions, self.fault)

    @property
    def has_unknowns(self) -> bool:
        """Whether it depends on a value that the prover could not follow, such as a counter."""
        return any(isinstance(it.label, Scope) and it.low < 0 for it in atoms(self.conditions))

    def beyond_storage(self) -> "VerificationCondition":
        """Ask only whether the access leaves its storage."""
        fault = self.fault if self.leaves_storage is None else self.leaves_storage
        return replace(self, fault=fault, leaves_storage=None)

    def witness(self, given: Sequence[Term], deadline: float) -> "Witness | None":
        """Look for values that cause the fault, where `given` holds too."""
        if given and self.facts.assuming(*given).exclude(self.fault):
            return None
        conditions = (*self.conditions, *given)
        model = solve(conditions, deadline)
        if model and self.values_differ:
            conditions += (self.values_differ(),)
            model = solve(conditions, deadline)
        return Witness(self, conditions, model) if model else None

    def __str__(self) -> str:
        what = {
            "out-of-bounds": "an access out of bounds",
            "index-overflow": "an index overflow",
            "race": "a race",
            "wrap": "arithmetic that wraps",
            "grid": "too large a grid",
        }
        return f"{what[self.kind]} on {self.place}"

    @property
    def place(self) -> str:
        frames = user_frames(self.frames)
        return f"line {frames[0].line}" if frames else "an unknown line"


@dataclass(frozen=True, slots=True)
class Witness:
    """A model of `conditions`, which are those of `vc` and any that were given with it."""

    vc: VerificationCondition
    conditions: tuple[Term, ...]
    model: Model

    @property
    def is_stray(self) -> bool:
        """Whether the access is outside its view, but inside its storage."""
        return self.vc.leaves_storage is not None and not self.model[self.vc.leaves_storage]

    @property
    def programs(self) -> list[ProgramId]:
        """Those to run. Whether a stray is harmful also depends on where the last one ends."""
        value = self.model.__getitem__
        ids = [self.vc.execution.ids, self.vc.other_ids]
        if self.is_stray:
            ids.append(tuple(size - 1 for size in self.vc.execution.launch.grid))
        return [(value(x), value(y), value(z)) for x, y, z in filter(None, ids)]
