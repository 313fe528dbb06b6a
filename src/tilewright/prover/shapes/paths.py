"""Explores a function's paths concolically: each run's guards are negated to get new sizes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from tilewright.launch import Kernel
from tilewright.prover.algebra import all_of, any_of, at_most, differ, equal, less, members, negate
from tilewright.prover.facts import Facts
from tilewright.prover.shapes import cases, grids, wording
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.constants import ConstantLimits
from tilewright.prover.shapes.space import ShapeSpace, depends_on_reads, is_read
from tilewright.prover.solver import Model, solve
from tilewright.prover.symbolic_launch import views_in
from tilewright.prover.terms import TRUE, Term, atoms, term
from tilewright.prover.tracing.trace import CompileFailure, Trace, TracedLaunch, Untraceable
from tilewright.prover.tracing.tracer import Tracer

_SMALL_SIZES = (64, 2**16)
_MAX_FAILURES_SHOWN = 3
_LARGEST_TILE = 2**20


class PathExplorer:
    """Enumerates the cases whose sizes satisfy `constraints`. The caller may add to that list."""

    def __init__(
        self, tracer: Tracer, space: ShapeSpace, constraints: list[Term], deadline: float
    ) -> None:
        self.deadline = deadline
        self.limits = ConstantLimits(space)
        self.built: dict[str, None] = {}
        self._done: dict[Hashable, list[tuple[list[int], Hashable]]] = {}
        self.failed: dict[str, dict[str, None]] = {}
        self._tracer, self.space, self.constraints = tracer, space, constraints
        self._rejections: dict[str, None] = {}
        self._large_tiles: dict[str, None] = {}
        self._gaps: dict[str, None] = {}
        self._written: dict[Hashable, set[int]] = {}
        self.first: Trace | None = None
        """The first path that ends without an exception."""

    def every_case(self) -> Iterator[KernelCase]:
        model: Model | None = self.space.example
        covered: list[Term] = []
        while model:
            values = self.space.values(model)
            trace, guards = self._run(values)
            self.first = self.first or (None if trace.error else trace)
            yield from self._cases(trace, guards, self.space.model(values))
            covered.append(negate(all_of(guards)))
            model = self._small([*self._domain(), *covered])

    def trace(self, values: Mapping[str, int]) -> Trace:
        return self._tracer.run(self.space.layouts, values, symbolic=True)

    def refusals(self) -> Iterator[str]:
        """Say at which sizes the function, or Triton, raises an exception."""
        yield from self._rejections
        for kernel, constants in self.failed.items():
            shown = sorted(constants, key=lambda text: (len(text), text))[:_MAX_FAILURES_SHOWN]
            others = f" and {more} more" if (more := len(constants) - len(shown)) else ""
            yield f"{kernel} compiles, which it does not with {'; '.join(shown)}{others}"
        yield from self._large_tiles

    def held(self) -> Iterator[str]:
        yield from self.limits.describe()
        yield from self._gaps

    def _domain(self) -> list[Term]:
        return [*self.space.facts, *self.limits.facts, *self.constraints]

    def _small(self, conditions: Sequence[Term]) -> Model | None:
        """Prefer small sizes, since the function may loop over them."""
        model = solve(conditions, self.deadline)
        sizes = [it for it in self.space.variables.values() if it.atom and not is_read(it.atom)]
        for bound in _SMALL_SIZES:
            if model is None or all(model[size] <= bound for size in sizes):
                break
            bounded = [*conditions, *(at_most(size, bound) for size in sizes)]
            if small := solve(bounded, self.deadline):
                return small
        return model

    def _guards(self, trace: Trace) -> tuple[Term, ...]:
        guards = members("and", all_of(map(self.space.term, trace.guards)))
        return tuple(guard for guard in guards if guard != TRUE)

    def _run(self, values: Mapping[str, int]) -> tuple[Trace, tuple[Term, ...]]:
        space, trace = self.space, self.trace(values)
        guards = self._guards(trace)
        self._admit(list(map(space.term, trace.specialized)), trace)
        if trace.error:
            plain = self._tracer.run(space.layouts, values, symbolic=False)
            if plain.error is None or len(plain.launches) != len(trace.launches):
                raise Untraceable(f"on symbolic sizes it raises {trace.error}")
            line = f"line {trace.raised_at.line}" if trace.raised_at else "the function"
            kind = trace.error.partition(":")[0]
            last = guards[-1:]
            when = f" when {wording.of(last[0])}" if last and not depends_on_reads(last) else ""
            if trace.may_be_our_gap:
                self._gaps[f"the call does not reach {line}, which raises {kind}{when}"] = None
            elif not trace.breaks_requires:
                self._rejections[f"the function's own checks pass: {line} raises {kind}{when}"] = (
                    None
                )
        return trace, guards

    def _admit(self, constants: Sequence[Term], trace: Trace) -> None:
        self.limits.admit(constants, list(map(self.space.term, trace.checks)), self.deadline)

    def _cases(self, trace: Trace, guards: Sequence[Term], model: Model) -> Iterator[KernelCase]:
        space = self.space
        plural = Facts(at_most(2, size) for size in space.variables.values() if size.low > 0)
        checks = set(map(space.term, trace.checks))
        kept = (
            it
            for it in guards
            if it in checks or not (plural.exclude(it) or plural.exclude(negate(it)))
        )
        relevant = tuple(it for it in kept if not depends_on_reads([it]))
        left_out = tuple(it for it in guards if it not in relevant)
        written = frozenset[int]()
        for number, launch in enumerate(trace.launches):
            choices = cases.choices(space, launch)
            self._admit(choices, trace)
            site = (launch.name, launch.frames, *(it.input for it in views_in(launch.arguments)))
            key = (site, launch.grid, launch.arguments, launch.choices, relevant, written)
            is_done = any(_identity(launch, at) == kernel for at, kernel in self._done.get(key, ()))
            general, built = True, []
            remaining = list(relevant)
            for each in () if is_done else self._models(choices, remaining, model):
                try:
                    symbolic = cases.specialize(space, launch, [*self._domain(), *relevant], each)
                except CompileFailure as failure:
                    remaining += self._failed(launch, choices, each, failure)
                    continue
                self.built[launch.name] = None
                self._written.setdefault(site, set()).update(cases.written_inputs(symbolic))
                yield (case := KernelCase(symbolic, trace, number, left_out, written))
                general &= not case.needs_unit_guards
                built.append(([each[choice] for choice in choices], _behaviour(symbolic.kernel)))
            self._done.setdefault(key, []).extend(built[-1:] if general else ())
            written |= self._written.get(site, set())

    def _models(self, choices: list[Term], remaining: list[Term], first: Model) -> Iterator[Model]:
        """Yield sizes for each kernel. The caller may add to the `remaining` conditions."""
        model: Model | None = first
        while model:
            yield model
            remaining.append(any_of(differ(choice, model[choice]) for choice in choices))
            conditions = [*self._domain(), *remaining]
            model = solve(conditions, self.deadline)
            if model and (huge := _huge_powers(choices, model)):  # The first may rule out the rest.
                least = (equal(power, 2 * _LARGEST_TILE) for power in huge)
                model = solve([*conditions, *least], self.deadline) or model

    def _failed(
        self, launch: TracedLaunch, choices: list[Term], at: Model, failure: CompileFailure
    ) -> list[Term]:
        """Note a kernel that does not compile. If that is for a tile beyond Triton's largest,
        return a condition that leaves out the still larger ones."""
        huge = _huge_powers(choices, at)
        if not huge or launch.name not in self.built:
            pairs = zip(launch.choices, choices, strict=True)
            constants = (f"{name}={at[it]}" for (name, _), it in pairs if it.high > 1)
            self.failed.setdefault(launch.name, {})[", ".join(constants) or str(failure)] = None
        for power in huge:
            said = f"{launch.name} compiles, which it does not if {wording.of(power)}"
            self._large_tiles[f"{said} is beyond Triton's largest tile"] = None
        others = (it for it in choices if not _huge_powers([it], at))
        differs = [differ(it, at[it]) for it in others]
        return [any_of([*differs, *(less(it, at[it]) for it in huge)])] if huge else []


def _huge_powers(choices: Sequence[Term], at: Model) -> list[Term]:
    large = (it for it in choices if at[it] > _LARGEST_TILE)
    return [term(it) for it in atoms(large) if it.kind == "power" and at[term(it)] > _LARGEST_TILE]


def _behaviour(kernel: Kernel) -> Hashable:
    """Configs that differ only in warps or stages mostly have the same IR."""
    return kernel.digest, grids.largest(kernel)


def _identity(launch: TracedLaunch, values: Sequence[int]) -> Hashable:
    try:
        return _behaviour(launch.specialize(values)[0])
    except CompileFailure:
        return None
