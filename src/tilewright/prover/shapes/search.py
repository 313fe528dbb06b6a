"""Looks for the smallest arguments at which a function's kernels are at fault."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.finding import Finding
from tilewright.prover import claims
from tilewright.prover.algebra import all_of, any_of, at_most, equal, less
from tilewright.prover.problem import Problem
from tilewright.prover.rules.walk import Walk, walk
from tilewright.prover.shapes import words
from tilewright.prover.shapes.paths import Case, Paths
from tilewright.prover.shapes.ranges import Ranges
from tilewright.prover.shapes.reproduce import Counterexample, Suspect, reproduce
from tilewright.prover.shapes.space import Space, Ties
from tilewright.prover.solver import OutOfTime, clock, smallest, solve
from tilewright.prover.suspicion import Suspicion, Witness
from tilewright.prover.terms import Term, Undecidable
from tilewright.prover.tracing.trace import Untraceable
from tilewright.prover.tracing.tracer import Tracer

_INT32 = 2**31
_FRINGES = (_INT32 - 2**22, 2**30)
_SHRINK_SECONDS = 3.0
_EASY_SECONDS = 1.5
_LARGE = 2**20
_MOST_REPLAYS = 4


class Mismatch(Exception):
    """A fault comes only with sizes that differ where the examples' are equal."""


class Search:
    """After `run`, a `counterexample` refutes. Without one or any `doubts`, there is a proof."""

    def __init__(self, tracer: Tracer, space: Space, deadline: float, spare: Ties) -> None:
        """`spare` has ties that `space` does without, unless they turn out to be needed."""
        self.space = space
        self._spare = [equal(space.term(name), space.term(to)) for name, to in spare.items()]
        self.findings: list[Finding] = []
        self.counterexample: Counterexample | None = None
        self.doubts: dict[str, str] = {}
        self._tracer = tracer
        self._smaller: list[Term] = []
        self._paths = Paths(tracer, space, self._smaller, deadline)
        self._ranges = Ranges(space)
        self._fringes: dict[str, int] = {}
        self._replays: Counter[str] = Counter()
        self._waiting: list[tuple[Case, Walk, Suspicion]] = []

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(self._paths.built)

    def run(self) -> None:
        try:
            for case in self._paths.every_case():
                self._examine(case)
            self._finish()
        except OutOfTime:
            what = [f" on {suspicion}" for _, _, suspicion in self._waiting[:1]]
            self._doubt("".join(["the time ran out", *what]))
        except (Undecidable, Untraceable) as error:
            self._doubt(f"the function cannot be followed: {error}")
        for kernel in self._paths.refused.keys() - self._paths.built.keys():
            self._doubt(f"{kernel} does not compile: {next(iter(self._paths.refused[kernel]))}")

    def sample(self) -> None:
        """Look beyond the proof's range. Only a fault that is confirmed counts there."""
        proof = dict(self.doubts), dict(self._fringes), dict(self._ranges.assumed)
        with contextlib.suppress(OutOfTime, Undecidable, Untraceable):
            for case in self._paths.samples():
                self._examine(case)
            self._finish()
        self.doubts, self._fringes, self._ranges.assumed = proof

    def assumptions(self) -> Iterator[str]:
        yield from words.arguments(self.space)
        yield from self._paths.describe()
        yield from (words.contents(*pair) for pair in self._ranges.assumed.items())
        if self._fringes:
            yield (
                f"no tensor has from {min(self._fringes.values()) + 1:,} to {_INT32 - 1:,}"
                " elements, where the int32 arithmetic of a loop or a division may wrap"
                f" ({words.listed(sorted(self._fringes))})"
            )

    def _doubt(self, reason: str) -> None:
        self.doubts[reason] = reason

    def _examine(self, case: Case) -> None:
        """A hard question, or a fault of huge tensors, waits: it must not hide an easy one."""
        try:
            reading = walk(case.problem, self._paths.deadline)
            for suspicion in claims.suspicions(reading):
                patience = min(self._paths.deadline, clock() + _EASY_SECONDS)
                with contextlib.suppress(OutOfTime):
                    if (witness := self._evidence(case, suspicion, patience)) is None:
                        continue
                    small = [*witness.conditions, at_most(self.space.elements, _LARGE)]
                    if model := solve(small, patience):
                        self._pursue(case, reading, replace(witness, model=model))
                        continue
                case.needs_aside = True
                self._waiting.append((case, reading, suspicion))
        except (Undecidable, RecursionError) as error:
            self._doubt(f"{case.problem.kernel.name} cannot be followed: {error}")

    def _finish(self) -> None:
        while self._waiting:
            case, reading, suspicion = self._waiting[0]
            if witness := self._evidence(case, suspicion, self._paths.deadline):
                self._pursue(case, reading, witness)
            del self._waiting[0]

    def _evidence(self, case: Case, suspicion: Suspicion, deadline: float) -> Witness | None:
        witness = self._witness(case.problem, suspicion, self._smaller, deadline)
        if witness and case.aside:
            case.needs_aside = True
            given = [*self._smaller, *case.aside]
            witness = self._witness(case.problem, suspicion, given, deadline)
        if witness and self._spare:
            given = [*self._smaller, *case.aside, *self._spare]
            witness = self._witness(case.problem, suspicion, given, deadline)
            if witness is None and self.counterexample is None:
                raise Mismatch
        return witness

    def _witness(
        self, problem: Problem, suspicion: Suspicion, given: Sequence[Term], deadline: float
    ) -> Witness | None:
        """A loop's counter, or the sum in `tl.cdiv`, wraps when an int32 size is all but full.

        That is so of nearly every kernel that has one, so the proof leaves those sizes out.
        """
        witness = self._ranges.witness(problem, suspicion, given, deadline)
        for most in _FRINGES if witness and suspicion.kind == "wrap" else ():
            sizes = (view.elements for view in problem.views())
            clear = all_of(any_of([at_most(size, most), at_most(_INT32, size)]) for size in sizes)
            witness = self._ranges.witness(problem, suspicion, (*given, clear), deadline)
            if witness is None:
                place = suspicion.place
                self._fringes[place] = min(most, self._fringes.get(place, most))
                break
        return witness

    def _pursue(self, case: Case, reading: Walk, witness: Witness) -> None:
        space, suspicion = self.space, witness.suspicion
        doubt = f"{case.problem.kernel.name} may have {suspicion}"
        self._replays[doubt] += 1
        if self._replays[doubt] > _MOST_REPLAYS:
            return
        patience = min(self._paths.deadline, clock() + _SHRINK_SECONDS)
        ids = itertools.chain(*suspicion.programs)
        goals = [it for it in (space.elements, *space.variables.values(), *ids) if it.low >= 0]
        model = smallest(witness.conditions, witness.model, goals, patience)
        suspect = Suspect(case.problem, case.launch, replace(witness, model=model), reading)
        try:
            found, counterexample = reproduce(self._tracer, space, self._ranges, suspect)
        except Undecidable as error:
            self.doubts.setdefault(doubt, f"{doubt}, but {error}")
            return
        if not any(finding.severity == "error" for finding in found):
            seen = "only a warning" if found else "no fault"
            self.doubts.setdefault(
                doubt, f"{doubt}, but the executor finds {seen} in {counterexample}"
            )
            return
        self.findings, self.counterexample = found, counterexample
        elements = model[space.elements]
        self._smaller.append(less(space.elements, elements // 2 if elements > _LARGE else elements))
        self._paths.deadline = min(self._paths.deadline, clock() + _SHRINK_SECONDS)
