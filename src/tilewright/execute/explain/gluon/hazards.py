"""`missing-wait`: two uses of shared or tensor memory that nothing orders."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.execute.abi import Cause, Hazard, structs
from tilewright.execute.explain.context import DiagnosticContext, element, noun, plural, quoted
from tilewright.execute.explain.gluon import words
from tilewright.execute.explain.taints import cause_of
from tilewright.execute.results import Record
from tilewright.finding import Finding, Related
from tilewright.ir.gluon import Engine

_WAITS = {
    Engine.COPY: "wait_group",
    Engine.WGMMA: "warpgroup_mma_wait",
    Engine.TMA_STORE: "tma.store_wait",
    Engine.TDM: "tdm.async_wait",
}
# A GPU ends the others before it gives a CTA's shared memory to another.
_OUTLIVE_A_PROGRAM = (Engine.TMA_STORE, Engine.TRANSFER)


class _Advice(NamedTuple):
    help: str
    related: tuple[Related, ...] = ()
    notes: tuple[str, ...] = ()


def findings(
    context: DiagnosticContext, records: list[Record], reached: list[Record]
) -> Iterator[Finding]:
    """One missing wait spoils many later uses. Only the first is shown, of those that share a
    buffer, a line, or what should have been waited for."""
    used = {each.site for each in reached if cause_of(each) == Cause.EARLY}
    found = [_Case(context, record, is_used=record.site in used) for record in records]
    found = [x for x in found if x.kind != Hazard.LEFT_IN_FLIGHT or x.engine in _OUTLIVE_A_PROGRAM]
    has_errors = not all(each.is_warning for each in found)
    seen: set[Hashable] = set()
    for case in sorted(found, key=lambda x: (x.is_warning, x.record.program, x.details.time)):
        if seen.isdisjoint(case.causes()) and not (has_errors and case.is_warning):
            yield case.finding()
        seen.update(case.causes())


class _Case:
    """The `later` site's use is not known to follow the `earlier` one's. It `is_used` if what it
    read too soon has reached a store, an address or a branch."""

    def __init__(self, context: DiagnosticContext, record: Record, *, is_used: bool) -> None:
        self._context, self.record = context, record
        self.details = words.values_of(record, structs.Conflicting)
        self.kind, self.engine = Hazard(record.variant), Engine(self.details.engine)
        self.earlier, self.later = record.other, record.site
        self._first, self._second = (
            words.operation(context, x) for x in (self.earlier, self.later)
        )
        # It is shown at the use that gets wrong values.
        is_spoiled = self.kind in (Hazard.WRITTEN_TOO_SOON, Hazard.LEFT_IN_FLIGHT)
        self.shown = self.earlier if is_spoiled else self.later
        later = context.compiled.sites[self.later]
        self._partition = later.partition
        # Among partitions, another schedule would have found the same pair the other way round.
        is_in_program_order = self.details.partition == later.partition
        is_early_load = self.kind == Hazard.READ_TOO_SOON and "signal" not in later.details
        self._is_discarded = is_early_load and is_in_program_order and not is_used

    @property
    def is_warning(self) -> bool:
        """PTX forbids these too, but they do no harm that a GPU has shown."""
        follows_copy = self.kind == Hazard.UNFENCED and self.engine == Engine.COPY
        is_harmless = self.kind in (Hazard.BARRIER_IN_USE, Hazard.LEFT_IN_FLIGHT)
        return follows_copy or is_harmless or self._is_discarded

    def causes(self) -> list[Hashable]:
        details = self.details
        missed = details.barrier if details.barrier >= 0 else (self.engine, details.partition)
        buffers = [("buffer", details.buffer)] * (details.buffer >= 0)
        return [*buffers, ("missed", missed), self._context.frames(self.shown)[0]]

    def finding(self) -> Finding:
        context, advice = self._context, self._advice()
        message, note = self._wording()
        other = self.later if self.shown == self.earlier else self.earlier
        related = (context.related(other, note),) if note else ()
        found = context.error(
            "missing-wait",
            message,
            replace(self.record, site=self.shown, count=1),
            related=related + advice.related,
            notes=self._places() + advice.notes + (_DISCARDED,) * self._is_discarded,
            help=advice.help,
        )
        return replace(found, lane=None, severity="warning" if self.is_warning else "error")

    def _wording(self) -> tuple[str, str]:
        """The message, and the note on the other line."""
        context, details, first, second = self._context, self.details, self._first, self._second
        if self.kind == Hazard.IN_FLIGHT:
            return "this line uses the result of a wgmma that may not be over", "the wgmma"
        name = words.buffer(context, details.buffer, details.offset)
        earlier, note = words.a(first), f"the {first}"
        match self.kind:
            case Hazard.READ_TOO_SOON if first == "`init`":
                return f"this {second} may come before the `init` of {name}", note
            case Hazard.READ_TOO_SOON:
                return f"this {second} reads {name} while {earlier} may still be writing it", note
            case Hazard.WRITTEN_TWICE:
                return f"this {second} writes {name} while {earlier} may still be writing it", note
            case Hazard.WRITTEN_TOO_SOON:
                later = words.a(second)
                message = f"this {first} may still be reading {name} when {later} overwrites it"
                return message, f"the {second}"
            case Hazard.UNFENCED:
                return f"no proxy fence between this {second} and {earlier} of {name}", note
            case Hazard.REUSED:
                return (
                    f"this {second} reuses the memory of {name} while {earlier} is in flight",
                    note,
                )
            case Hazard.BARRIER_IN_USE:
                return f"this {second} ends {name} while {earlier} may still be using it", note
        return f"the program may end while this {first} is still using {name}", ""

    def _places(self) -> tuple[str, ...]:
        details = self.details
        first, second = words.partition(details.partition), words.partition(self._partition)
        if self._is_across_ctas:
            first, second = f"CTA {details.cta}", f"CTA {details.own_cta}"
        if first == second or self.kind == Hazard.LEFT_IN_FLIGHT:
            return ()
        return (f"the {self._first} is in {first}, and the {self._second} in {second}",)

    @property
    def _is_across_ctas(self) -> bool:
        details = self.details
        return bool(details.partition == self._partition and details.cta != details.own_cta)

    def _advice(self) -> _Advice:
        if self.kind == Hazard.UNFENCED:
            note = (
                "TMA and the tensor cores go through the asynchronous proxy, which no barrier "
                "orders with threads, and this Triton adds no fence here"
            )
            return _Advice("call `fence_async_shared()` between the two", notes=(note,))
        advice = self._what_finishes()
        if self.kind != Hazard.REUSED:
            return advice
        note = (
            "a buffer dies at its last use in the source, and the compiler then reuses its memory"
        )
        more = "; or keep the buffer alive until its wait, with `deps=` or `_keep_alive()`"
        return advice._replace(help=advice.help + more, notes=(*advice.notes, note))

    def _what_finishes(self) -> _Advice:
        context, details, first, second = self._context, self.details, self._first, self._second
        before = "before the end" if self.kind == Hazard.LEFT_IN_FLIGHT else f"before the {second}"
        before = "before this line" if second == "line" and self.shown == self.later else before
        if self.engine == Engine.TRANSFER:
            barrier = words.buffer(context, details.barrier, details.barrier_offset)
            note = f"the {first} ends with phase {details.phase:,} of {barrier}"
            note += f" in CTA {details.cta}" if words.is_cluster(context) else ""
            waits = [context.related(details.wait, "its last wait")] if details.wait >= 0 else []
            if self._is_across_ctas:
                return _Advice(_ACROSS_CTAS, notes=(note,))
            advice = f"wait on {barrier} with `phase={details.phase % 2}` {before}"
            return _Advice(advice, tuple(waits), (note,))
        if details.is_finished and self._is_across_ctas:
            return _Advice(_ACROSS_CTAS)
        if details.is_finished:
            ended = f"the {first}" if self.engine == Engine.THREADS else f"the {first}'s own wait"
            return _Advice(f"arrive at an mbarrier after {ended}, and wait for that phase {before}")
        if self.engine == Engine.TCGEN05:
            return _Advice(
                f"commit the {first} to an mbarrier, with `mbarriers=` or `tcgen05_commit`, "
                f"and wait for that phase {before}"
            )
        if details.partition != self._partition:
            before = f"before {words.partition(details.partition)} hands the buffer over"
        wait = _WAITS[self.engine]
        if details.later < 0:
            note = f"the {first} is in no group yet, so `{wait}` does not wait for it"
            return _Advice(f"call `commit_group()`, and then `{wait}(0)` {before}", notes=(note,))
        if details.wait < 0:
            return _Advice(f"call `{wait}({details.later})` {before}")
        count = context.compiled.sites[details.wait].details["count"]
        note = f"this wait leaves {plural(count, 'group')} in flight, the {first}'s among them"
        return _Advice(
            f"make that `{wait}({details.later})`, or wait again {before}",
            (context.related(details.wait, note),),
        )


_DISCARDED = "in this launch, nothing that it reads reaches a store, an address or a branch"
_ACROSS_CTAS = "have the CTAs meet between the two, at `cluster.barrier()` or at a shared mbarrier"


def in_global_memory(context: DiagnosticContext, records: list[Record]) -> Iterator[Finding]:
    sites = context.compiled.sites
    for record in {frozenset((each.site, each.other)): each for each in records[::-1]}.values():
        tensor, own, other = context.tensor(record.buffer), sites[record.site], sites[record.other]
        yield context.error(
            "race",
            f"this {noun(own)} races with another partition's {noun(other)} of {quoted(tensor)}",
            record,
            related=(
                context.related(
                    record.other, f"the {noun(other)}, in {words.partition(other.partition)}"
                ),
            ),
            notes=(f"both touch {element(tensor, record.address)}, and no mbarrier orders them",),
            help="arrive at an mbarrier after the one, and wait for that phase before the other",
        )
