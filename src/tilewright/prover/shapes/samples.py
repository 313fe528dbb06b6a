"""Chooses other values for the sizes that a proof holds because they become constants.

Each value is another kernel, which is then proved for all the remaining sizes.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tilewright.prover.algebra import at_most, equal, less, negate, power_of_two_above
from tilewright.prover.facts import Facts
from tilewright.prover.shapes import cases
from tilewright.prover.shapes.cases import KernelCase
from tilewright.prover.shapes.paths import PathExplorer
from tilewright.prover.shapes.space import distance
from tilewright.prover.solver import Model, smallest, solve
from tilewright.prover.terms import Term, atoms
from tilewright.prover.tracing.trace import CompileFailure, Trace

_MAX_SAMPLES = 24
_MAX_UNROLLED = 1024


@dataclass(frozen=True, slots=True)
class _Plan:
    """Find the `constant` that is nearest to `near` under `conditions`."""

    constant: Term
    near: int
    conditions: tuple[Term, ...]
    is_in_kernel: bool = False


class Sampler:
    """`tried` has the sizes of each sample that gave a kernel."""

    def __init__(self, paths: PathExplorer, example: Trace) -> None:
        self.tried: list[dict[str, int]] = []
        self._paths, self._space, self._example = paths, paths.space, example
        self._fixed = dict(paths.limits.fixed)
        self._plural = Facts(at_most(2, it) for it in paths.space.variables.values() if it.low > 0)
        self._bounds: list[Term] = []
        self._compared: set[Term] = set()

    def cases(self) -> Iterator[KernelCase]:
        if not self._fixed:
            return
        space, seen = self._space, [self._space.examples]
        usual = self._cases(self._example, space.example)
        if any("static_range" in case.symbolic.kernel.function.src for case in usual):
            most = max(
                _MAX_UNROLLED, 4 * max(self._fixed.values())
            )  # Or the front end takes hours.
            self._bounds = [at_most(constant, most) for constant in self._fixed]
        plans = deque(self._neighbours())
        plans += self._other_sides(self._example, space.example, in_kernels=True)
        plans += self._beyond_tiles(usual)
        while plans and len(seen) <= _MAX_SAMPLES:
            plan = plans.popleft()
            is_power = equal(plan.constant, power_of_two_above(plan.constant))
            for extra in ((), (is_power,)):  # A constant that sizes a tile must be a power of two.
                if (values := self._solve(plan, extra)) is None or values in seen:
                    continue
                seen.append(values)
                trace, model = self._paths.trace(values), space.model(values)
                yield from (found := self._cases(trace, model))
                plans += self._other_sides(trace, model, in_kernels=plan.is_in_kernel)
                if found:
                    self.tried.append(values)
                    break

    def _neighbours(self) -> Iterator[_Plan]:
        limit = self._space.limit
        for constant, value in self._fixed.items():
            yield _Plan(constant, 1, (less(constant, value),))
            yield _Plan(constant, value, (less(constant, value),))
            yield _Plan(constant, value, (less(value, constant),))
            if limit > 2**31:
                yield _Plan(constant, value, (less(limit * 3 // 4, constant),))

    def _other_sides(self, trace: Trace, model: Model, *, in_kernels: bool) -> Iterator[_Plan]:
        """Negate each comparison of a constant: in the function, and in its kernels."""
        space = self._space
        chosen = {("==", it, model[space.term(it)]) for it in trace.specialized}
        branches = [it for it in trace.branches if it not in trace.checks and it not in chosen]
        yield from self._negations(list(map(space.term, branches)), is_in_kernel=False)
        sites = {(it.name, it.frames): it for it in trace.launches if in_kernels and it.constants}
        for launch in sites.values():
            found = launch.comparisons([model[it] for it in cases.choices(space, launch)])
            yield from self._negations(list(map(space.term, found)), is_in_kernel=True)

    def _negations(self, conditions: Sequence[Term], *, is_in_kernel: bool) -> Iterator[_Plan]:
        before: list[Term] = []
        for condition in conditions:
            inside = set(atoms([condition]))
            entering = [it for it in self._fixed if inside.intersection(atoms([it]))]
            is_unit = self._plural.exclude(condition) or self._plural.exclude(negate(condition))
            if not entering or is_unit:
                continue
            for constant in entering if condition not in self._compared else ():
                other_side = (*before, negate(condition))
                yield _Plan(constant, self._fixed[constant], other_side, is_in_kernel)
            self._compared |= {condition, negate(condition)}
            before.append(condition)

    def _beyond_tiles(self, found: Sequence[KernelCase]) -> Iterator[_Plan]:
        """A mask such as `tl.arange(0, BLOCK) < N` compares a constant with a tile's length."""
        ops = (op for case in found for op in case.symbolic.kernel.module.entry.walk())
        longest = max((op.result.type.numel for op in ops if op.name == "tt.make_range"), default=0)
        for constant, value in self._fixed.items():
            if value < longest:
                yield _Plan(constant, value, (less(longest, constant),))

    def _solve(self, plan: _Plan, extra: Sequence[Term]) -> dict[str, int] | None:
        """The other constants keep their values, if the function's checks allow that."""
        space, deadline = self._space, self._paths.deadline
        checks = map(space.term, self._example.checks)
        given = [*space.facts, *self._paths.constraints, *checks, *self._bounds]
        given += [*plan.conditions, *extra]
        others = [equal(it, value) for it, value in self._fixed.items() if it != plan.constant]
        for conditions in ([*given, *others], given)[: 1 + bool(others)]:
            if model := solve(conditions, deadline):
                goals = [distance(plan.constant, plan.near), space.elements]
                return space.values(smallest(conditions, model, goals, deadline))
        return None

    def _cases(self, trace: Trace, model: Model) -> list[KernelCase]:
        space, found = self._space, []
        facts, written = [*space.facts, *map(space.term, trace.guards)], frozenset[int]()
        sites = {(launch.name, launch.frames): at for at, launch in enumerate(trace.launches)}
        for number in sorted(sites.values()):  # Of an autotuner's configs, only one is sampled.
            with suppress(CompileFailure):
                symbolic = cases.specialize(space, trace.launches[number], facts, model)
                found.append(KernelCase(symbolic, trace, number, written_before=written))
                written |= cases.written_inputs(symbolic)
        return found
