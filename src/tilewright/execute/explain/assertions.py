"""Failed assertions, false hints, hangs, and the values that descriptors were given."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilewright.execute.abi import Cause, Event
from tilewright.execute.explain.context import DiagnosticContext, plural
from tilewright.execute.explain.operands import gather, shift
from tilewright.execute.explain.taints import cause_of, division_by_zero
from tilewright.execute.results import Record
from tilewright.finding import DescriptorUse, Finding
from tilewright.ir.simplify import Hint

_HINTS = {
    Hint.DIVISIBILITY: "multiple_of",
    Hint.CONTIGUITY: "max_contiguous",
    Hint.CONSTANCY: "max_constancy",
}
_REMOVE_HINT = "remove the hint, or apply it only to the shapes for which it holds"


def failures(
    context: DiagnosticContext, failed: list[Record], reached: list[Record]
) -> Iterator[Finding]:
    """The conditions on values that did not hold. `reached` has the taint that reached a sink."""
    uses, gathers = defaultdict(list), defaultdict(list)
    for record in reached:
        uses[record.site, cause_of(record)].append(record)
    for record in failed:
        if context.compiled.sites[record.site].details["check"] == "gather":
            gathers[record.site].append(record)
        else:
            yield _failure(context, record)
    for site, records in gathers.items():
        yield gather(context, records, uses[site, Cause.GATHERED])
    for (_, cause), records in uses.items():
        if cause == Cause.SHIFTED:
            yield shift(context, records)


def _failure(context: DiagnosticContext, record: Record) -> Finding:
    details = context.compiled.sites[record.site].details
    if details["check"] == "divisor":
        message, advice = division_by_zero(context, record)
        note = "the compiler takes the divisor to be nonzero, and may drop a test of it"
        return context.error("division-by-zero", message, record, notes=(note,), help=advice)
    if details["check"] == "assumption":
        notes = ("the compiler may drop masks and branches because of it",)
        return context.error(
            "bad-hint", "this `assume` is false", record, notes=notes, help=_REMOVE_HINT
        )
    message = "assertion failed" + (f": {details['message']}" if details["message"] else "")
    return context.error("assertion", message, record)


def false_hint(context: DiagnosticContext, record: Record) -> Finding:
    site = context.compiled.sites[record.site]
    details, (value, previous, *_) = site.details, record.values
    hint, amount = details["hint"], details["amount"]
    if hint == Hint.DIVISIBILITY and details["pointer"]:
        fact = f"the address is {plural(value % amount, 'byte')} past a multiple of {amount}"
    elif hint == Hint.DIVISIBILITY:
        fact = f"{'a run starts at' if site.shape else 'the value is'} {value:,}"
    elif details["pointer"]:
        fact = f"an address is {value - previous:,} bytes from the one before it, within a group"
    else:
        fact = f"{value:,} follows {previous:,} within a group"
    axis = f" along axis {details['axis']}" if len(site.shape) > 1 else ""
    if record.variant:
        note = "the compiler may merge adjacent elements into one wide access, at the wrong address"
    else:
        note = "it holds as far as a 16-byte access needs, so today's compiler cannot act on it"
    message = f"`{_HINTS[hint]}` of {amount} is false{axis}: {fact}"
    found = context.error("bad-hint", message, record, notes=(note,), help=_REMOVE_HINT)
    return found if record.variant else replace(found, severity="warning")


def hang(context: DiagnosticContext, records: list[Record]) -> Finding:
    first = replace(min(records, key=lambda record: (record.program, record.site)), count=1)
    if first.event == Event.TIME_LIMIT:
        limit = f"{context.hang_seconds:g} seconds"
        message = f"this loop was still running when no program had ended for {limit}"
        advice = (
            "check the loop's condition and step; if the kernel is only slow, "
            "raise `--hang-seconds`"
        )
        return context.error("hang", message, first, help=advice)
    others = {context.line(record.site): record for record in records}
    del others[context.line(first.site)]
    related = tuple(
        context.related(other.site, f"program {context.program(other.program)} waits here")
        for other in others.values()
    )
    message = "no program can make progress: this loop repeats without anything changing"
    waiting = sum(record.count for record in records)
    notes = (f"stuck: {plural(waiting, 'program')}; all others have ended",)
    advice = (
        "check that each lock is released on every path, "
        "and that flags and counters start at the right value"
    )
    return context.error("hang", message, first, related=related, notes=notes, help=advice)


def descriptor(context: DiagnosticContext, record: Record) -> DescriptorUse:
    site = context.compiled.sites[record.site]
    rank = len(site.shape)
    return DescriptorUse(
        action=site.details["action"],
        frames=context.frames(record.site),
        element=site.details["element"],
        item_bytes=site.item_bytes,
        block_shape=site.shape,
        base_address=record.values[0],
        inner_offset=record.values[1],
        shape=record.values[2 : 2 + rank],
        strides=record.values[2 + rank : 2 + 2 * rank],
        least_offset=record.values[2 + 2 * rank],
        program=context.program(record.program),
    )
