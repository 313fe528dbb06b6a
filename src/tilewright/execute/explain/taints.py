"""Faults that count only if their taint reaches a sink. Each is shown at its source."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tilewright.execute.abi import Cause, Sink
from tilewright.execute.explain.context import DiagnosticContext, element, noun, offset_in, quoted
from tilewright.execute.results import Record
from tilewright.finding import Finding, Kind, Related
from tilewright.ir.simplify import Action

_SINKS = {
    Sink.STORE: "a store",
    Sink.ADDRESS: "an address",
    Sink.MASK: "a mask",
    Sink.BRANCH: "a branch",
    Sink.STRAY: "a store",
    Sink.LOAD: "a load",
}
_ARITHMETIC = {
    "arith.addi": "addition",
    "arith.subi": "subtraction",
    "arith.muli": "multiplication",
    "arith.trunci": "conversion",
}


def cause_of(record: Record) -> Cause:
    return Cause(record.variant >> 8)


def sink_in(record: Record) -> Sink:
    return Sink(record.variant & 0xFF)


def sink_of(record: Record) -> str:
    return _SINKS[sink_in(record)]


def findings(
    context: DiagnosticContext, reached: list[Record], unwritten: list[Record]
) -> Iterator[Finding]:
    origins = defaultdict(list)
    for record in reached:
        origins[record.site, cause_of(record)].append(record)
    for (site, cause), records in origins.items():
        first = min(records, key=lambda x: (sink_in(x) == Sink.LOAD, x.program, x.other))
        if cause == Cause.UNWRITTEN:
            read = [each for record in unwritten if record.site == site for each in record.ranges]
            yield _unwritten(context, replace(first, ranges=tuple(read)))
        elif cause in _EXPLAINERS:
            yield _EXPLAINERS[cause](context, first)


def _use(context: DiagnosticContext, record: Record, what: str) -> tuple[Related, ...]:
    if record.other == record.site:
        return ()
    return (context.related(record.other, f"{what} reaches {sink_of(record)} here"),)


def _unwritten(context: DiagnosticContext, record: Record) -> Finding:
    site, tensor = context.compiled.sites[record.site], context.tensor(record.buffer)
    related = _use(context, record, "the value")
    if allocated_at := tensor.storage.written.allocated_at:
        related += (Related(allocated_at, "allocated here"),)
    advice = "write those elements first, mask them off, or allocate with `torch.zeros`"
    if site.action == Action.ATOMIC_UPDATE:
        advice = (
            "an atomic updates what is already there: allocate with `torch.zeros` or `torch.full`"
        )
    message = f"{noun(site)} reads memory of {quoted(tensor)} that was never written"
    notes = (f"the first such read is of {element(tensor, record.address)}",)
    return context.error(
        "uninitialized", message, record, related=related, notes=notes, help=advice
    )


def _padding(context: DiagnosticContext, record: Record) -> Finding:
    found = context.error(
        "uninitialized",
        f"masked elements of this load have no `other`, and reach {sink_of(record)}",
        record,
        related=_use(context, record, "the value"),
        notes=("today's compilers give zeros there, but Triton leaves the value undefined",),
        help="pass `other=` with a value that is neutral for what follows",
    )
    return replace(found, severity="warning")


def _in_arithmetic(
    context: DiagnosticContext, record: Record, kind: Kind, message: str, what: str, **rest: Any
) -> Finding:
    """A fault whose element is known only at the sink."""
    related = _use(context, record, what)
    return context.error(kind, message, record, shape_of=record.other, related=related, **rest)


def _wrapped(context: DiagnosticContext, record: Record) -> Finding:
    details, tensor = context.compiled.sites[record.site].details, context.tensors[record.buffer]
    kind = f"{'int' if details['signed'] else 'uint'}{details['bits']}"
    offset = tensor and offset_in(tensor, record.address)
    notes = (f"the element then points at offset {offset:,}",) if tensor else ()
    if details["op"] == "arith.trunci":
        advice = "keep the index in its wider type"
    elif details["bits"] < 64:
        advice = "convert an operand first, with `.to(tl.int64)`"
    else:
        advice = "check the operands: no tensor is this large"
    fault = f"this {_ARITHMETIC[details['op']]} overflows {kind}"
    message = f"{fault}, and the result reaches {sink_of(record)}"
    return _in_arithmetic(
        context, record, "index-overflow", message, "the wrapped value", notes=notes, help=advice
    )


def _divided(context: DiagnosticContext, record: Record) -> Finding:
    message, advice = division_by_zero(context, record)
    if context.compiled.sites[record.site].shape:
        message += f", and the result reaches {sink_of(record)}"
    found = _in_arithmetic(context, record, "division-by-zero", message, "the result", help=advice)
    if sink_in(record) != Sink.LOAD:
        return found
    note = (
        "nothing uses what is loaded, and with the -1 that NVIDIA's division gives, the load stays "
        "inside its tensor; but the result is undefined"
    )
    return replace(found, severity="warning", notes=(note,))


def division_by_zero(context: DiagnosticContext, record: Record) -> tuple[str, str]:
    """The fault and its cure."""
    site = context.compiled.sites[record.site]
    advice = "return early where the divisor is zero, or divide by `tl.maximum(d, 1)`"
    if site.shape:
        advice = (
            "replace the zero divisors first, as in `tl.where(d == 0, 1, d)`, "
            "or mask those elements off"
        )
    return f"integer {'remainder' if 'rem' in site.details['op'] else 'division'} by zero", advice


def _not_finite(context: DiagnosticContext, record: Record) -> Finding:
    tensor = context.tensors[record.buffer]
    place = tensor and f"{element(tensor, record.address)} of {quoted(tensor)}"
    notes = (f"it is first stored to {place}",) if place else ()
    message = "this line makes a NaN or an infinity that its inputs did not have, and it is stored"
    advice = "keep the inputs in range: add an epsilon, subtract the maximum, or use a wider type"
    return _in_arithmetic(context, record, "nan", message, "the value", notes=notes, help=advice)


_EXPLAINERS = {
    Cause.PADDING: _padding,
    Cause.WRAPPED: _wrapped,
    Cause.DIVIDED: _divided,
    Cause.NOT_FINITE: _not_finite,
}
