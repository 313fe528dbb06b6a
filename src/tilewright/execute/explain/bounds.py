"""`out-of-bounds`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilewright.execute.abi import Cause, Event
from tilewright.execute.arguments import extent
from tilewright.execute.compiled import Site
from tilewright.execute.explain.context import DiagnosticContext, noun, offset_in, plural, quoted
from tilewright.execute.explain.taints import cause_of, sink_of
from tilewright.execute.results import Record
from tilewright.finding import Finding, in_triton
from tilewright.ir.simplify import Action
from tilewright.launch import Tensor


def findings(
    context: DiagnosticContext, faults: list[Record], reached: list[Record]
) -> Iterator[Finding]:
    by_site = defaultdict(list)
    for record in faults:
        by_site[record.site].append(record)
    for site, records in by_site.items():
        uses = [r for r in reached if r.site == site and cause_of(r) == Cause.OUT_OF_VIEW]
        yield _finding(context, records, min(uses, key=lambda use: use.program, default=None))


def _finding(context: DiagnosticContext, records: list[Record], use: Record | None) -> Finding:
    site = context.compiled.sites[records[0].site]
    unused = site.action == Action.LOAD and not use
    harmful = [r for r in records if not (unused and r.event == Event.OUTSIDE_VIEW)]
    first = min(harmful or records, key=lambda r: (r.program, r.element))
    ranges = sorted(each for record in records for each in record.ranges)
    first = replace(first, count=sum(record.count for record in records), ranges=tuple(ranges))
    tensor = context.tensors[first.buffer]
    if tensor is None:
        address = first.address % (1 << 64)
        message = f"{noun(site)} at address {address:#x}, which is in no live allocation"
        advice = (
            "keep each tensor alive while its address is in use, "
            "and check how the address is computed"
        )
        return context.error("out-of-bounds", message, first, help=advice)

    side = "inside" if first.event == Event.OUTSIDE_VIEW else "outside"
    message = f"{noun(site)} {_place(tensor, first.address)}, {side} its storage"
    notes = [f"the first faulty element is at offset {offset_in(tensor, first.address):,}"]
    if not harmful:
        notes.append("the value is never used, but the load would fault if the storage ended there")
    related = (context.related(use.other, f"the value reaches {sink_of(use)} here"),) if use else ()
    advice = _advice(site, tensor, first.address)
    found = context.error(
        "out-of-bounds", message, first, notes=tuple(notes), related=related, help=advice
    )
    return found if harmful else replace(found, severity="warning")


def _place(tensor: Tensor, address: int) -> str:
    offset, name = offset_in(tensor, address), quoted(tensor)
    reach, gaps = extent(tensor.shape, tensor.strides, tensor.item_bytes)
    if reach == 0:
        return f"through {name}, which is empty"
    if offset < 0:
        return f"{plural(-offset, 'element')} before the start of {name}"
    if offset >= reach // tensor.item_bytes or gaps is None:
        return f"past the end of {name}"
    return f"in a gap of the view {name}"


def _advice(site: Site, tensor: Tensor, address: int) -> str:
    reach, gaps = extent(tensor.shape, tensor.strides, tensor.item_bytes)
    through, offset = site.details["through"], offset_in(tensor, address)
    strided = "index it with its strides, or pass `.contiguous()`"
    if gaps and 0 <= offset * tensor.item_bytes < reach:
        return f"{quoted(tensor)} is not contiguous: {strided}"
    if 0 in tensor.strides and reach < math.prod(tensor.shape) * tensor.item_bytes:
        return f"{quoted(tensor)} is expanded, with a stride of 0: {strided}"
    if through == "descriptor":
        return "give the descriptor a base, shape and strides that lie within the tensor"
    if through == "block pointer" or any(map(in_triton, site.frames[:1])):
        return (
            "list every axis that can overhang in `boundary_check`, "
            "and check the block pointer's shape"
        )
    if offset < 0:
        return "an index is negative: mask those elements off, or clamp the index"
    if site.details["masked"]:
        return (
            "the mask lets these elements through: check its bound, and that it covers every axis"
        )
    return "add a mask that switches off the elements beyond the tensor's size"
