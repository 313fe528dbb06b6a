"""The faults that only a Gluon kernel can have: in shared and tensor memory, and at mbarriers."""

from collections.abc import Iterator, Mapping

from tilewright.execute.abi import Event
from tilewright.execute.explain.context import DiagnosticContext
from tilewright.execute.explain.gluon import contents, hazards, mbarriers
from tilewright.execute.results import Record
from tilewright.finding import Finding


def findings(
    context: DiagnosticContext, events: Mapping[Event, list[Record]], reached: list[Record]
) -> Iterator[Finding]:
    misordered = list(hazards.findings(context, events[Event.HAZARD], reached))
    yield from misordered
    # A read that did not wait may have come before the write in this schedule.
    if all(each.severity != "error" for each in misordered) and not events[Event.NEVER_RELEASED]:
        yield from contents.unwritten(context, reached)
    yield from (contents.outside(context, each) for each in events[Event.OUTSIDE_BUFFER])
    yield from hazards.in_global_memory(context, events[Event.PARTITIONS_RACE])
    yield from (mbarriers.misuse(context, each) for each in events[Event.MISUSE])
    if blocked := events[Event.NEVER_RELEASED]:
        yield mbarriers.deadlock(context, blocked)
