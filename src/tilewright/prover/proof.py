"""The whole of `tilewright.prove`, from a function and its examples to a verdict."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tilewright.errors import UsageError
from tilewright.finding import Finding
from tilewright.launch import Bounds
from tilewright.prover import example as examples
from tilewright.prover.attempt import Attempt
from tilewright.prover.flags import Flags, Variant
from tilewright.prover.shapes import overflow, wording
from tilewright.prover.shapes.printing import Counterexample
from tilewright.prover.shapes.search import CounterexampleSearch
from tilewright.prover.solver import clock
from tilewright.prover.tracing import calls
from tilewright.prover.tracing.trace import Untraceable
from tilewright.prover.tracing.tracer import Tracer, emulation

_KINDS = "out-of-bounds, index-overflow, race and grid"
_MAX_VARIANTS = 63
_TIMEOUTS_FOR_VARIANTS = 2
_NARROWED = "the inner sizes are the examples', since the time ran out with them free"


@dataclass(frozen=True, slots=True, kw_only=True)
class Proof:
    """What `prove` concluded about out-of-bounds accesses, index overflows, races and grids.

    A proof rests on its `assumptions`. Those among them that neither the function's own checks nor
    `requires` state are `held`. A refutation has the executor's `findings` at the `counterexample`,
    which may also be a result left partly unwritten. `reasons` says why a verdict is unknown.
    """

    function: str
    verdict: Literal["proved", "refuted", "unknown"]
    kernels: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    assumptions: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    counterexample: Counterexample | None = None
    reasons: tuple[str, ...] = ()

    @property
    def complete(self) -> bool:
        """Whether it is proved, with nothing held."""
        return self.verdict == "proved" and not self.held

    def __str__(self) -> str:
        given = [line for line in self.assumptions if line not in self.held]
        sections: dict[str, Sequence[str]]
        if self.complete:
            sections = {f"proved free of {_KINDS} faults, given that": given}
        elif self.verdict == "proved":
            head = f"proved, but not complete: free of {_KINDS} faults only while"
            sections = {head: self.held, "and given that": given}
        elif self.verdict == "refuted":
            lines = [f"{it.file}:{it.line}: {it.kind}: {it.message}" for it in self.findings]
            sections = {f"refuted by {self.counterexample}": lines}
        else:
            sections = {"unknown, because": self.reasons}
        paragraphs = ("\n  - ".join([head, *lines]) for head, lines in sections.items())
        return f"{self.function}: " + "\n".join(paragraphs)


def prove_call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    max_elements: int,
    seconds: float,
    sizes: Collection[str] = (),
    bounds: Bounds = "auto",
    requires: Callable[..., Any] | None = None,
) -> Proof:
    """`sizes` names the integer arguments from which the function makes its tensors."""
    tracer = Tracer(calls.bind(function, args, kwargs), sizes, requires)
    with emulation():
        try:
            return _Prover(tracer, max_elements, seconds, bounds).prove()
        except Untraceable as error:
            reason = f"the function cannot be followed: {error}"
            return Proof(function=tracer.name, verdict="unknown", reasons=(reason,))


class _Prover:
    """Proves the example's call, and then the same call with each other value of its flags."""

    def __init__(self, tracer: Tracer, limit: int, seconds: float, bounds: Bounds) -> None:
        self._tracer, self._limit, self._bounds = tracer, limit, bounds
        space, plain = examples.plain_trace(tracer, limit)
        if plain.breaks_requires:
            raise UsageError(f"the example arguments do not meet `requires`: {plain.error}")
        if plain.error or not plain.launches:
            raised = f"it raises {plain.error}" if plain.error else "it launches no kernel"
            raise Untraceable(f"on fake tensors like the examples {raised}")
        self._first = Attempt(tracer, *examples.symbolic_trace(tracer, space, plain), bounds)
        self._kernels = dict.fromkeys(launch.name for launch in plain.launches)
        self._seconds = seconds * len(self._kernels)
        self._given: dict[str, None] = {}
        self._held: dict[str, None] = {}

    def prove(self) -> Proof:
        first = self._first
        search = first.run(self._seconds)
        self._kernels |= search.paths.built
        if not search.counterexample and not search.has_timed_out:
            self._record(first, search, "")
            if refuting := self._other_flags():
                return self._refuted(refuting)
        if search.counterexample:
            return self._refuted(search)
        proof = Proof(function=self._tracer.name, verdict="unknown", kernels=tuple(self._kernels))
        if search.undecided_reasons:
            return replace(proof, reasons=tuple(search.undecided_reasons.values()))
        assumptions = (*self._given, *self._held, overflow.note(search.space, first.example))
        if self._bounds == "storage":
            assumptions += ("an access may go anywhere in its tensor's storage (bounds)",)
        return replace(proof, verdict="proved", assumptions=assumptions, held=tuple(self._held))

    def _refuted(self, search: CounterexampleSearch) -> Proof:
        note = f"to see it, call {search.counterexample}"
        return Proof(
            function=self._tracer.name,
            verdict="refuted",
            kernels=tuple(self._kernels),
            findings=tuple(replace(it, notes=(*it.notes, note)) for it in search.findings),
            counterexample=search.counterexample,
        )

    def _record(self, attempt: Attempt, search: CounterexampleSearch, flags: str) -> None:
        """Add what an attempt rests on. What an earlier one did not need is marked with `flags`."""
        held = [*[_NARROWED] * attempt.is_narrowed, *search.held()]
        given = list(search.given())
        given = (
            [it for it in given if it not in wording.arguments(search.space)] if flags else given
        )
        for known, lines in ((self._given, given), (self._held, held)):
            for line in lines:
                if not any(it == line or it.endswith(f": {line}") for it in known):
                    known[f"with {flags}: {line}" if flags else line] = None

    def _other_flags(self) -> CounterexampleSearch | None:
        """Return a search that refutes a variant. One that is not decided is held."""
        first = self._first
        flags = Flags(self._tracer, first.free, first.example)
        self._held = dict.fromkeys(flags.held) | self._held
        deadline = clock() + self._seconds * _TIMEOUTS_FOR_VARIANTS
        variants, names = flags.variants(), [flag.name for flag in flags.flags]
        for count in itertools.count():
            if (variant := next(variants, None)) is None:
                break
            if count >= _MAX_VARIANTS or clock() >= deadline:
                tried = f"only {count + 1} of their combinations were tried"
                self._held[f"{wording.listed(names)} are near the examples' values: {tried}"] = None
                return None
            try:
                search = self._variant(variant, flags, min(self._seconds, deadline - clock()))
            except Untraceable as error:
                self._held[f"not {variant.words}, where it cannot be followed: {error}"] = None
                continue
            if search.counterexample:
                return search
        if names:
            self._given[f"these vary, in every combination: {', '.join(names)}"] = None
        return None

    def _variant(self, variant: Variant, flags: Flags, seconds: float) -> CounterexampleSearch:
        tracer = self._tracer.with_call(variant.call)
        free, example = examples.symbolic_trace(tracer, *examples.plain_trace(tracer, self._limit))
        attempt = Attempt(tracer, free, example, self._bounds, self._first.ties)
        search = attempt.run(seconds)
        self._kernels |= search.paths.built
        if reasons := [it for it in search.undecided_reasons.values() if it not in search.unbuilt]:
            self._held[f"not {variant.words}, where {reasons[0]}"] = None
        elif example.may_be_our_gap:
            self._held[f"not {variant.words}, where it raises {example.error}"] = None
        elif search.paths.built or search.paths.failed or example.branches or tracer.held:
            self._record(attempt, search, variant.words)
        for name in flags.unchecked_in(tracer, free, example) if example.launches else ():
            self._held[f"with {variant.words}: {name} has only the values that were tried"] = None
        return search
