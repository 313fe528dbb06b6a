"""Explores a function's paths concolically: each run's guards are negated to get new sizes."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilewright.launch import Kernel
from tilewright.prover.algebra import all_of, any_of, at_most, differ, less, members, negate
from tilewright.prover.facts import Facts
from tilewright.prover.shapes import cases, wording
from tilewright.prover.shapes.constants import ConstantLimits
from tilewright.prover.shapes.space import ShapeSpace, depends_on_reads, is_read
from tilewright.prover.solver import Model, smallest, solve
from tilewright.prover.symbolic_launch import SymbolicLaunch
from tilewright.prover.terms import TRUE, Atom, Term, atoms
from tilewright.prover.tracing.trace import CompileFailure, Trace, TracedLaunch, Untraceable
from tilewright.prover.tracing.tracer import Tracer

_SMALL_SIZES = (64, 2**16)
_MAX_FAILURES_SHOWN = 3


@dataclass(slots=True)
class KernelCase:
    """One kernel of the function's launch numbered `launch`, with the sizes that lead to it.

    PyTorch tests many sizes for being 1, which multiplies the paths and seldom matters. Such
    `unit_guards` are left out of the facts. Unless the proof sets `needs_unit_guards`, the case
    also covers the paths that differ only in them.
    """

    symbolic: SymbolicLaunch
    launch: int
    unit_guards: tuple[Term, ...] = ()
    needs_unit_guards: bool = False


class PathExplorer:
    """Enumerates the cases whose sizes satisfy `constraints`. The caller may add to that list."""

    def __init__(
        self, tracer: Tracer, space: ShapeSpace, constraints: list[Term], deadline: float
    ) -> None:
        self.deadline = deadline
        self.limits = ConstantLimits(space)
        self.built: dict[str, None] = {}
        self._done: dict[Hashable, list[tuple[list[int], Kernel]]] = {}
        self.failed: dict[str, dict[str, None]] = {}
        self._tracer, self._space, self._constraints = tracer, space, constraints
        self._rejections: dict[str, None] = {}
        self._first: tuple[Term, ...] = ()

    def every_case(self) -> Iterator[KernelCase]:
        space = self._space
        model: Model | None = space.model(space.examples)
        covered: list[Term] = []
        while model:
            trace, guards = self._run(model)
            self._first = self._first if covered else guards
            yield from self._cases(trace, guards, model)
            covered.append(negate(all_of(guards)))
            model = self._small([*self._domain(), *covered])

    def samples(self) -> Iterator[KernelCase]:
        """Try a few other values of what `every_case` had to hold fixed."""
        space, tried = self._space, []
        for value, number in list(self.limits.fixed.items()):
            fixed_atoms = {atom for fixed in self.limits.fixed for atom in atoms([fixed])}
            same_path = [it for it in self._first if not _fixes(it, fixed_atoms)]
            lower, higher = less(value, number), less(number, value)
            huge = less(space.limit * 3 // 4, value)
            for extra in (
                [lower],
                [lower, *same_path],
                [higher, *same_path],
                [huge] * (space.limit > 2**31),
            ):
                conditions = [*space.facts, *self._constraints, *extra]
                if extra and (model := solve(conditions, self.deadline)):
                    model = smallest(conditions, model, [value, space.elements], self.deadline)
                    if (values := space.values(model)) not in tried:
                        tried.append(values)
                        yield from self.at(values)

    def at(self, values: Mapping[str, int]) -> Iterator[KernelCase]:
        """Yield the cases that some sizes lead to."""
        trace = self._tracer.run(self._space.layouts, values, symbolic=True)
        facts = [*self._space.facts, *self._guards(trace)]
        for number, launch in enumerate(trace.launches):
            model = self._space.model(values)
            with contextlib.suppress(CompileFailure):
                yield KernelCase(cases.specialize(self._space, launch, facts, model), number)

    def describe(self) -> Iterator[str]:
        yield from self._rejections
        for kernel, constants in self.failed.items():
            shown = sorted(constants, key=lambda text: (len(text), text))[:_MAX_FAILURES_SHOWN]
            others = f" and {more} more" if (more := len(constants) - len(shown)) else ""
            yield f"{kernel} compiles, which it does not with {'; '.join(shown)}{others}"
        yield from self.limits.describe()

    def _domain(self) -> list[Term]:
        return [*self._space.facts, *self.limits.facts, *self._constraints]

    def _small(self, conditions: Sequence[Term]) -> Model | None:
        """Prefer small sizes, since the function may loop over them."""
        model = solve(conditions, self.deadline)
        sizes = [it for it in self._space.variables.values() if it.atom and not is_read(it.atom)]
        for bound in _SMALL_SIZES:
            if model is None or all(model[size] <= bound for size in sizes):
                break
            bounded = [*conditions, *(at_most(size, bound) for size in sizes)]
            if small := solve(bounded, self.deadline):
                return small
        return model

    def _guards(self, trace: Trace) -> tuple[Term, ...]:
        guards = members("and", all_of(map(self._space.term, trace.guards)))
        return tuple(guard for guard in guards if guard != TRUE)

    def _run(self, model: Model) -> tuple[Trace, tuple[Term, ...]]:
        space = self._space
        values = space.values(model)
        trace = self._tracer.run(space.layouts, values, symbolic=True)
        guards = self._guards(trace)
        self.limits.admit(map(space.term, trace.specialized))
        if trace.error:
            plain = self._tracer.run(space.layouts, values, symbolic=False)
            if plain.error is None or len(plain.launches) != len(trace.launches):
                raise Untraceable(f"on symbolic sizes it raises {trace.error}")
            line = f"line {trace.raised_at.line}" if trace.raised_at else "the function"
            kind = trace.error.partition(":")[0]
            last = guards[-1:]
            when = f" when {wording.of(last[0])}" if last and not depends_on_reads(last) else ""
            self._rejections[f"the function's own checks pass: {line} raises {kind}{when}"] = None
        return trace, guards

    def _cases(self, trace: Trace, guards: Sequence[Term], model: Model) -> Iterator[KernelCase]:
        space = self._space
        plural = Facts(at_most(2, size) for size in space.variables.values() if size.low > 0)
        kept = (it for it in guards if not (plural.exclude(it) or plural.exclude(negate(it))))
        relevant = tuple(it for it in kept if not depends_on_reads([it]))
        left_out = tuple(it for it in guards if it not in relevant)
        for number, launch in enumerate(trace.launches):
            choices = cases.choices(space, launch)
            self.limits.admit(choices)
            key = (launch.name, launch.grid, launch.arguments, launch.choices, relevant)
            if any(_kernel(launch, values) is kernel for values, kernel in self._done.get(key, ())):
                continue
            general, built = True, []
            for each in self._models(choices, relevant, model):
                try:
                    symbolic = cases.specialize(space, launch, [*self._domain(), *relevant], each)
                except CompileFailure as failure:
                    self._note(launch, choices, each, failure)
                    continue
                self.built[launch.name] = None
                yield (case := KernelCase(symbolic, number, left_out))
                general &= not case.needs_unit_guards
                built = [([each[choice] for choice in choices], symbolic.kernel)]
            self._done.setdefault(key, []).extend(built if general else ())

    def _models(self, choices: list[Term], guards: Sequence[Term], first: Model) -> Iterator[Model]:
        model: Model | None = self._space.model(self._space.values(first))
        seen: list[Term] = []
        while model:
            yield model
            seen.append(any_of(differ(choice, model[choice]) for choice in choices))
            model = solve([*self._domain(), *guards, *seen], self.deadline)

    def _note(
        self, launch: TracedLaunch, choices: list[Term], at: Model, failure: CompileFailure
    ) -> None:
        if not self.limits.cap(choices, at) or launch.name not in self.built:
            pairs = zip(launch.choices, choices, strict=True)
            constants = (f"{name}={at[it]}" for (name, _), it in pairs if it.high > 1)
            self.failed.setdefault(launch.name, {})[", ".join(constants) or str(failure)] = None


def _kernel(launch: TracedLaunch, values: Sequence[int]) -> Kernel | None:
    try:
        return launch.specialize(values)[0]
    except CompileFailure:
        return None


def _fixes(guard: Term, fixed: set[Atom]) -> bool:
    atom = guard.atom
    if atom is None or atom.kind != "zero":
        return False
    factors = [monomial for monomial in atom.operands[0].parts if monomial]
    return len(factors) == 1 and set(factors[0]) <= fixed
