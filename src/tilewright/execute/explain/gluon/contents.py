"""Accesses that leave a buffer in shared or tensor memory, or read what was never put there."""

from collections.abc import Iterator

from tilewright.execute.abi import Cause, Outside
from tilewright.execute.explain import taints
from tilewright.execute.explain.context import DiagnosticContext, plural
from tilewright.execute.explain.gluon import words
from tilewright.execute.results import Record
from tilewright.finding import Finding


def unwritten(context: DiagnosticContext, reached: list[Record]) -> Iterator[Finding]:
    records = [each for each in reached if taints.cause_of(each) == Cause.UNSET]
    for site in sorted({each.site for each in records}):
        own = (each for each in records if each.site == site)
        first = min(own, key=lambda each: (each.program, each.other))
        sink = taints.sink_of(first)
        allocations = words.allocations(context, context.compiled.sites[site].details["buffers"])
        what = words.operation(context, site)
        advice = "store to those elements first, or allocate the buffer with a value"
        if what == "tcgen05 MMA":
            advice += "; the first MMA into an accumulator takes `use_acc=False`"
        yield context.error(
            "uninitialized",
            f"{what} reads elements of {words.buffers_at(context, site)} that were never written",
            first,
            shape_of=first.other,
            related=(
                *(context.related(each, "allocated here") for each in allocations[:1]),
                context.related(first.other, f"the value reaches {sink} here"),
            ),
            help=advice,
        )


def outside(context: DiagnosticContext, record: Record) -> Finding:
    details, value = context.compiled.sites[record.site].details, record.values[0]
    what = words.operation(context, record.other)
    if record.variant == Outside.BY_REINTERPRETING:
        message = f"this {what} reaches past the end of {words.buffer(context, value)}"
        advice = "reinterpret a buffer only as a type that takes no more bytes"
        return context.error("out-of-bounds", message, record, help=advice)
    name = words.buffers_at(context, record.site)
    if record.variant == Outside.BY_PICK:
        axis = f"axis {details['axis']} of {name}, which has {plural(details['extent'], 'element')}"
        message = f"index {value:,} of this {what} is outside {axis}"
        return context.error("out-of-bounds", message, record, help="clamp or mask the indices")
    is_elsewhere = context.line(record.other) != context.line(record.site)
    return context.error(
        "out-of-bounds",
        f"index {value:,} is outside {name}, which has {plural(details['count'], 'slot')}",
        record,
        related=(context.related(record.other, f"this {what} uses it"),) * is_elsewhere,
        help=f"take the index modulo the number of slots: `% {details['count']}`",
    )
