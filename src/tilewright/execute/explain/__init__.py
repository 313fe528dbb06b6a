"""Turns the runtime's records into findings: one for each fault, in the user's terms."""

from collections import defaultdict

from tilewright.execute.abi import Event
from tilewright.execute.explain import assertions, bounds, gluon, races, stalls, taints
from tilewright.execute.explain.conflicts import conflicts
from tilewright.execute.explain.context import DiagnosticContext
from tilewright.execute.results import Record
from tilewright.finding import Outcome

__all__ = ["DiagnosticContext", "conflicts", "explain"]


def explain(context: DiagnosticContext, records: list[Record]) -> Outcome:
    events: defaultdict[Event, list[Record]] = defaultdict(list)
    for record in records:
        events[record.event].append(record)
    outside = bounds.Bounds(context, events)
    reached = outside.reached()
    wild = {record.site for record in events[Event.OUTSIDE_STORAGE]}
    misaligned = [record for record in events[Event.MISALIGNED] if record.site not in wild]
    # Shadow memory has a cell for each aligned element, so misaligned neighbours seem to overlap.
    blurred = {context.tensors[record.buffer] for record in misaligned}
    raced = [
        record
        for record in events[Event.RACE]
        if context.tensors[record.buffer] not in blurred and not outside.is_spill(record)
    ]
    findings = [
        *assertions.failures(context, events[Event.FAILED], reached),
        *(assertions.false_hint(context, record) for record in events[Event.FALSE_HINT]),
        *taints.findings(context, reached, events[Event.READ_UNWRITTEN]),
        *outside.findings(),
        *(bounds.misaligned(context, record) for record in misaligned),
        *races.findings(context, raced),
        *gluon.findings(context, events, reached),
    ]
    outside.remember_padding()
    if stuck := events[Event.DEADLOCK] + events[Event.TIME_LIMIT]:
        findings.append(assertions.hang(context, stuck))
    descriptors = tuple(assertions.descriptor(context, x) for x in events[Event.DESCRIPTOR])
    stall = None if stuck else stalls.largest(context, events[Event.STALLED])
    return Outcome(findings=tuple(findings), descriptors=descriptors, stall=stall)
