"""`out-of-bounds`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilewright.execute.abi import Cause, Event
from tilewright.execute.compiled import Site
from tilewright.execute.explain.marks import cause_of, sink_of
from tilewright.execute.explain.scene import Scene, noun, offset_in, plural, quoted
from tilewright.execute.layout import extent
from tilewright.execute.results import Record
from tilewright.finding import Finding, in_triton
from tilewright.ir.simplify import Action
from tilewright.launch import Tensor


def findings(scene: Scene, strays: list[Record], reached: list[Record]) -> Iterator[Finding]:
    by_site = defaultdict(list)
    for record in strays:
        by_site[record.site].append(record)
    for site, records in by_site.items():
        uses = [
            record for record in reached if record.site == site and cause_of(record) == Cause.STRAY
        ]
        yield _finding(scene, records, min(uses, key=lambda use: use.program, default=None))


def _finding(scene: Scene, records: list[Record], use: Record | None) -> Finding:
    site = scene.compiled.sites[records[0].site]
    harmless = [
        r
        for r in records
        if r.event == Event.OUTSIDE_VIEW and site.action == Action.LOAD and not use
    ]
    first = min(
        [r for r in records if r not in harmless] or records, key=lambda r: (r.program, r.lane)
    )
    ranges = sorted(each for record in records for each in record.ranges)
    first = replace(first, count=sum(record.count for record in records), ranges=tuple(ranges))
    tensor = scene.tensors[first.region]
    if tensor is None:
        message = (
            f"{noun(site)} at address {first.address % (1 << 64):#x}, "
            "which is in no live allocation"
        )
        cure = (
            "keep each tensor alive while its address is in use, "
            "and check how the address is computed"
        )
        return scene.finding("out-of-bounds", "error", message, first, help=cure)

    inside = first.event == Event.OUTSIDE_VIEW
    message = (
        f"{noun(site)} {_place(tensor, first.address)}, "
        f"{'inside' if inside else 'outside'} its storage"
    )
    notes = [f"the first faulty lane is at offset {offset_in(tensor, first.address):,}"]
    discarded = len(harmless) == len(records)
    if discarded:
        notes.append("the value is never used, but the load would fault if the storage ended there")
    related = (scene.related(use.other, f"the value reaches {sink_of(use)} here"),) if use else ()
    return scene.finding(
        "out-of-bounds",
        "warning" if discarded else "error",
        message,
        first,
        notes=tuple(notes),
        related=related,
        help=_cure(site, tensor, first.address),
    )


def _place(tensor: Tensor, address: int) -> str:
    offset, name = offset_in(tensor, address), quoted(tensor)
    size = extent(tensor.shape, tensor.strides, tensor.item_bytes)[0] // tensor.item_bytes
    if size == 0:
        return f"through {name}, which is empty"
    if offset < 0:
        return f"{plural(-offset, 'element')} before the start of {name}"
    if offset >= size or extent(tensor.shape, tensor.strides, tensor.item_bytes)[1] is None:
        return f"past the end of {name}"
    return f"in a gap of the view {name}"


def _cure(site: Site, tensor: Tensor, address: int) -> str:
    reach, gaps = extent(tensor.shape, tensor.strides, tensor.item_bytes)
    through, offset = site.details["through"], offset_in(tensor, address)
    if gaps and 0 <= offset * tensor.item_bytes < reach:
        return (
            f"{quoted(tensor)} is not contiguous: index it with its strides, "
            "or pass `.contiguous()`"
        )
    if 0 in tensor.strides and reach < math.prod(tensor.shape) * tensor.item_bytes:
        return (
            f"{quoted(tensor)} is expanded, with a stride of 0: index it with its strides, "
            "or pass `.contiguous()`"
        )
    if through == "descriptor":
        return "give the descriptor a base, shape and strides that lie within the tensor"
    if through == "block pointer" or any(map(in_triton, site.frames[:1])):
        return (
            "list every axis that can overhang in `boundary_check`, "
            "and check the block pointer's shape"
        )
    if offset < 0:
        return "an index is negative: mask those lanes off, or clamp the index"
    if site.details["masked"]:
        return "the mask lets these lanes through: check its bound, and that it covers every axis"
    return "add a mask that switches off the lanes beyond the tensor's size"
