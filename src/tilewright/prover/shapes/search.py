"""Looks for the smallest arguments at which a function's kernels are at fault."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright.finding import Finding, Frame
from tilewright.launch import Bounds
from tilewright.prover import obligations
from tilewright.prover.algebra import at_most, equal, less
from tilewright.prover.contracts.assumption import Assumption, described
from tilewright.prover.contracts.contract import Breach, Contract
from tilewright.prover.contracts.filling import Filling
from tilewright.prover.rules.interpreter import interpret
from tilewright.prover.shapes import grids, wording
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.paths import PathExplorer
from tilewright.prover.shapes.printing import Counterexample
from tilewright.prover.shapes.questions import SAFE_SIZES, Questions
from tilewright.prover.shapes.reproduce import reproduce
from tilewright.prover.shapes.samples import Sampler
from tilewright.prover.shapes.space import ShapeSpace, Ties, distance
from tilewright.prover.solver import SolverTimeout, clock, smallest, solve
from tilewright.prover.terms import Term, Undecidable, atoms
from tilewright.prover.tracing.trace import Untraceable
from tilewright.prover.tracing.tracer import Tracer
from tilewright.prover.verification import VerificationCondition

_INT32 = 2**31
_SHRINK_SECONDS = 3.0
_EASY_SECONDS = 1.5
_LARGE = 2**20
_MAX_REPLAYS = 4


@dataclass(frozen=True, slots=True)
class _Question:
    case: KernelCase
    vc: VerificationCondition


class CounterexampleSearch:
    """A search over all paths. If it ends with no `counterexample` and no `undecided_reasons`,
    that is a proof."""

    def __init__(
        self,
        tracer: Tracer,
        space: ShapeSpace,
        contract: Contract,
        deadline: float,
        optional_ties: Ties,
        bounds: Bounds,
    ) -> None:
        """`optional_ties` are those that `space` leaves out unless they turn out to be needed."""
        self.space, self.contract, self._bounds = space, contract, bounds
        self._strays: dict[tuple[Frame, ...], str] = {}
        self.findings: list[Finding] = []
        self.counterexample: Counterexample | None = None
        self.undecided_reasons: dict[str, str] = {}
        self.unbuilt: list[str] = []
        """Those of the reasons that are a kernel which never compiles."""
        self.has_timed_out = False
        self.samples: list[dict[str, int]] = []
        """The values of the constants in each sample."""
        self.relied_on: list[Assumption] = []
        """What the proof or a sample assumed."""
        self._tracer = tracer
        self._smaller: list[Term] = []
        self.paths = PathExplorer(tracer, space, self._smaller, deadline)
        ties = [equal(*map(space.term, tie)) for tie in optional_ties.items()]
        self._questions = Questions(contract, self._smaller, ties)
        self._replays: Counter[str] = Counter()
        self._postponed: list[_Question] = []
        self._large_grids: dict[tuple[object, ...], _Question] = {}
        self._grid_limits: dict[str, None] = {}

    def run(self) -> None:
        try:
            for case in self.paths.every_case():
                self._examine_grid(case)
                self._examine(case)
            self._finish()
        except SolverTimeout:
            where = f" on {self._postponed[0].vc}" if self._postponed else ""
            self._undecided(f"the time ran out{where}")
            self.has_timed_out = True
        except (Undecidable, Untraceable) as error:
            self._undecided(f"the function cannot be followed: {error}")
        for kernel in self.paths.failed.keys() - self.paths.built.keys():
            self.unbuilt.append(
                f"{kernel} does not compile: {next(iter(self.paths.failed[kernel]))}"
            )
            self._undecided(self.unbuilt[-1])

    def sample(self) -> None:
        """Look beyond the proof's range. Only a fault that is confirmed counts there."""
        if self.paths.first is None or self.has_timed_out:
            return
        questions, sampler = self._questions, Sampler(self.paths, self.paths.first)
        reasons, strays = self.undecided_reasons.copy(), self._strays.copy()
        safe, assumed = questions.largest_safe.copy(), self.contract.assumed.copy()
        questions.may_add_ties = False
        with contextlib.suppress(SolverTimeout, Undecidable, Untraceable):
            for case in sampler.cases():
                self._examine(case)
            self._finish()
        self.relied_on = list(self.contract.assumed)
        self.undecided_reasons, self._strays = reasons, strays
        questions.largest_safe, self.contract.assumed = safe, assumed
        constants = {it.label for it in atoms(self.paths.limits.fixed)}
        self.samples = [
            {name: n for name, n in it.items() if name in constants} for it in sampler.tried
        ]

    def refute_by_grid(self, deadline: float) -> None:
        """This comes last: a bad access is the graver fault, and shows which sizes are valid."""
        self.paths.deadline = deadline
        for question in self._large_grids.values():
            case, vc = question.case, question.vc
            try:
                if breach := self._questions.breach(
                    case, vc, [*case.unit_guards, *self._questions.optional_ties], deadline
                ):
                    self._confirm(case, self._near_example(breach))
                elif self._questions.breach(case, vc, (), deadline):
                    self._undecided(f"{case.symbolic.kernel.name} may have {vc}")
            except SolverTimeout:
                self._undecided(f"the time ran out on {vc}")
            if self.counterexample:
                return

    def given(self) -> Iterator[str]:
        """Word the limits of every proof, and those that the function sets itself."""
        yield from wording.arguments(self.space)
        yield from ["`requires` holds"] * (self._tracer.contract is not None)
        yield from self.paths.refusals()
        yield from self._questions.left_out(SAFE_SIZES[0])

    def held(self) -> Iterator[str]:
        """Word what the proof fixes or ties beyond that."""
        yield from self._tracer.held
        yield from wording.ties(self.space)
        yield from self.paths.held()
        yield from described(self.contract.assumed)
        yield from self._grid_limits
        yield from self._questions.left_out(SAFE_SIZES[1])
        yield from dict.fromkeys(self._strays.values())

    def _undecided(self, reason: str) -> None:
        self.undecided_reasons[reason] = reason

    def _examine_grid(self, case: KernelCase) -> None:
        deadline = self.paths.deadline
        for axis, vc in grids.open_conditions(case.symbolic):
            key = (vc.frames, axis)
            if key in self._large_grids or not vc.witness((), deadline):
                continue
            if limit := grids.held_limit(self.space, case, axis):
                self._grid_limits[limit] = None
            elif self._questions.breach_on_path(case, vc, deadline):
                self._large_grids[key] = _Question(case, vc)

    def _examine(self, case: KernelCase) -> None:
        """Postpone hard conditions, and faults of huge tensors, so that they hide no easy one."""
        suspects = []
        try:
            execution = interpret(grids.launchable(case.symbolic), self.paths.deadline)
            for vc in obligations.open_conditions(execution):
                if vc.leaves_storage is not None and self._may_stray(vc):
                    vc = vc.beyond_storage()
                try:
                    suspects += [vc] * bool(self._questions.breach_on_path(case, vc, self._soon()))
                except SolverTimeout:
                    self._postpone(case, vc)
        except (Undecidable, RecursionError) as error:
            self._undecided(f"{case.symbolic.kernel.name} cannot be followed: {error}")
        for vc in suspects:  # By now, more is known of what the other accesses rely on.
            with contextlib.suppress(SolverTimeout):
                if (breach := self._questions.breach_on_path(case, vc, self._soon())) is None:
                    continue
                small = [*breach.conditions, at_most(self.space.elements, _LARGE)]
                if model := solve(small, self._soon()):
                    self._confirm(case, replace(breach, model=model))
                    continue
            self._postpone(case, vc)

    def _soon(self) -> float:
        return min(self.paths.deadline, clock() + _EASY_SECONDS)

    def _postpone(self, case: KernelCase, vc: VerificationCondition) -> None:
        case.needs_unit_guards = True
        self._postponed.append(_Question(case, vc))

    def _may_stray(self, vc: VerificationCondition) -> bool:
        return self._bounds == "storage" or vc.frames in self._strays

    def _finish(self) -> None:
        while self._postponed:
            question = self._postponed[0]
            if breach := self._questions.breach_on_path(
                question.case, question.vc, self.paths.deadline
            ):
                self._confirm(question.case, breach)
            del self._postponed[0]

    def _near_example(self, breach: Breach) -> Breach:
        """Keep the sizes that the fault does not depend on, which is the likeliest valid input."""
        space, needed = self.space, set(atoms([breach.vc.fault]))
        breach = Filling(space, breach).with_room(self.paths.deadline)
        inner_first = [size.name for size in sorted(space.sizes, key=lambda size: -size.axis)]
        free = dict.fromkeys(it for it in (*inner_first, *space.examples) if it in space.examples)
        for name in sorted(free, key=lambda name: space.variables[name].atom in needed):
            kept = (*breach.conditions, equal(space.variables[name], space.examples[name]))
            kept_small = [*kept, at_most(space.elements, max(breach.model[space.elements], _INT32))]
            with contextlib.suppress(SolverTimeout):
                if model := solve(kept_small, min(self._soon(), clock() + _EASY_SECONDS / 4)):
                    breach = replace(breach, conditions=kept, model=model)
        return breach

    def _confirm(self, case: KernelCase, breach: Breach) -> None:
        space, vc = self.space, breach.vc
        reason = f"{case.symbolic.kernel.name} may have {vc}"
        if breach.is_stray and self._may_stray(vc):
            self._postponed.append(_Question(case, vc.beyond_storage()))
            return
        self._replays[reason] += 1
        if self._replays[reason] > _MAX_REPLAYS:
            return
        try:
            if breach.doubt:
                raise Undecidable(breach.doubt)
            breach, found, example = self._reproduce(case, breach)
            if breach.is_stray and found and not _has_error(found):
                # The smallest sizes may be too small to show the harm that the examples' do.
                same = [equal(it, space.examples[name]) for name, it in space.variables.items()]
                if usual := self._questions.breach(case, vc, same, self.paths.deadline):
                    _, found, example = self._reproduce(case, usual)
                if not _has_error(found):
                    self._allow_stray(case, vc)
                    self._replays[reason] -= 1
                    return
            if not _has_error(found):
                seen = "only a warning" if found else "no fault"
                raise Undecidable(f"the executor finds {seen} in {example}")
        except Undecidable as error:
            self.undecided_reasons.setdefault(reason, f"{reason}, but {error}")
            return
        except SolverTimeout:
            self._replays[reason] -= 1
            raise
        self.findings, self.counterexample = found, example
        self._questions.may_add_ties = False
        elements = breach.model[space.elements]
        self._smaller.append(less(space.elements, elements // 2 if elements > _LARGE else elements))
        self.paths.deadline = min(self.paths.deadline, clock() + _SHRINK_SECONDS)

    def _reproduce(
        self, case: KernelCase, breach: Breach
    ) -> tuple[Breach, list[Finding], Counterexample]:
        """Shrink the breach, give its index tensors valid contents, and run it."""
        space, vc, filling = self.space, breach.vc, Filling(self.space, breach)
        breach = filling.with_room(self.paths.deadline)
        numbers = (*space.variables.values(), *vc.execution.ids, *vc.other_ids)
        goals = [space.elements, *(it for it in numbers if it.low >= 0)]
        signed = ((space.variables[name], n) for name, n in space.examples.items())
        goals += [distance(it, n) for it, n in signed if it.low < 0]
        give_up_at = min(self.paths.deadline, clock() + _SHRINK_SECONDS)
        breach = replace(breach, model=smallest(breach.conditions, breach.model, goals, give_up_at))
        chosen = filling.contents(breach.model)
        return breach, *reproduce(self._tracer, space, case, breach, chosen, self._bounds)

    def _allow_stray(self, case: KernelCase, vc: VerificationCondition) -> None:
        """Go on to prove only that the access stays in its storage."""
        assert vc.view is not None
        self._strays[vc.frames] = (
            f"{vc.place} of {case.symbolic.kernel.name} leaves the view `{vc.view.name}` on"
            " purpose: it stays in the storage, and showed no harm at the sizes that were run"
        )
        self._postponed.append(_Question(case, vc.beyond_storage()))


def _has_error(findings: list[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
