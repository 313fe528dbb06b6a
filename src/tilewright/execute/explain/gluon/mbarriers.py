"""Waits that never return, and mbarriers that are misused."""

from dataclasses import replace
from typing import Any

from tilewright.execute.abi import Misuse, structs
from tilewright.execute.explain.context import DiagnosticContext, plural
from tilewright.execute.explain.gluon import words
from tilewright.execute.results import Record
from tilewright.finding import Finding, Related


def _name(context: DiagnosticContext, state: Any) -> str:
    name = words.buffer(context, state.buffer, state.offset)
    return f"{name} of CTA {state.cta}" if words.is_cluster(context) else name


def _lack(state: Any) -> str:
    """What keeps a barrier's current phase from ending."""
    if state.pending:
        return f"has had {state.count - state.pending:,} of its {plural(state.count, 'arrival')}"
    return f"expects {plural(state.expected_bytes, 'byte')}, but gets {state.arrived_bytes:,}"


def deadlock(context: DiagnosticContext, records: list[Record]) -> Finding:
    """It is shown at a wait whose count of bytes is wrong, if there is one."""
    sites = context.compiled.sites
    waits = [(each, words.values_of(each, structs.BarrierState)) for each in records]
    waits.sort(key=lambda wait: (bool(wait[1].pending), sites[wait[0].site].partition))
    (first, state), *others = waits

    def awaited(state: Any) -> str:
        return f"phase {state.phases:,} of {_name(context, state)}"

    related: list[Related] = []
    if not state.pending:
        places = (state.expected_at, "the bytes are expected here"), (state.arrived_at, "some come")
        related += [context.related(site, note) for site, note in places if site >= 0]
        advice = (
            "make `mbarrier.expect` count the bytes of exactly the copies that signal this phase"
        )
    else:
        related.append(context.related(state.changed_at, "its count is set here"))
        advice = (
            "check the barrier's count against its arrivals, and the phase that each wait starts "
            "with: on a new barrier, a wait for phase 1 returns at once"
        )
    for record, other in others:
        who = words.partition(sites[record.site].partition)
        note = f"{who} waits here for {awaited(other)}, which {_lack(other)}"
        related.append(context.related(record.site, note))
    notes = []
    if words.has_partitions(context):
        who = words.partition(sites[first.site].partition)
        notes.append(f"{who} makes this wait, and no other can go on")
        numbers = range(max(site.partition for site in sites) + 1)
        notes += [f"{words.partition(at)} has ended" for at in numbers if state.ended >> at & 1]
    message = f"this wait never returns: {awaited(state)} {_lack(state)}"
    return context.error(
        "hang", message, first, related=tuple(related), notes=tuple(notes), help=advice
    )


def misuse(context: DiagnosticContext, record: Record) -> Finding:
    state = words.values_of(record, structs.BarrierState)
    what, name = words.operation(context, record.site), _name(context, state)

    def since(note: str) -> tuple[Related, ...]:
        return (context.related(state.changed_at, note),) if state.changed_at >= 0 else ()

    if record.variant == Misuse.NOT_LIVE:
        when = "before its `init`" if state.changed_at < 0 else "after it is invalidated"
        return context.error(
            "uninitialized",
            f"this {what} uses the mbarrier {name} {when}",
            record,
            related=since("invalidated here"),
            help="call `mbarrier.init` before the first use, and `invalidate` only after the last",
        )
    if record.variant == Misuse.TOO_MANY_ARRIVALS:
        signal = context.compiled.sites[record.site].details["signal"]
        return context.error(
            "hang",
            f"this {what} counts for {signal.count:,}, but phase {state.phases:,} of {name} has "
            f"only {plural(state.pending, 'arrival')} pending",
            record,
            related=since(f"its count is set to {state.count:,} here"),
            notes=() if state.pending else (f"the phase is not over, since it {_lack(state)}",),
            help="make the count of `mbarrier.init` that of one phase's arrivals; `expect` is one",
        )
    does = "initializes" if record.variant == Misuse.INITIALIZED_TWICE else "overwrites"
    found = context.error(
        "hang",
        f"this {what} {does} the mbarrier {name}, which is still live",
        record,
        related=since("initialized here"),
        notes=("PTX leaves the result undefined",),
        help="call `mbarrier.invalidate` first",
    )
    return replace(found, severity="warning")
