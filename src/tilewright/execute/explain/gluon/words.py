"""How findings name a Gluon kernel's buffers, operations and partitions."""

import struct
from collections.abc import Iterable
from typing import Any

from tilewright.execute.explain.context import DiagnosticContext
from tilewright.execute.results import Record
from tilewright.ir.gluon import TENSOR_PITCH


def values_of(record: Record, kind: Any) -> Any:
    """A record's values as one of the structs of gluon/abi.h."""
    return kind.from_buffer_copy(struct.pack(f"{len(record.values)}q", *record.values))


def buffer(context: DiagnosticContext, site: int, offset: int | None = None) -> str:
    """Name the buffer that a site allocates, or the slot of it that has an offset."""
    found = context.compiled.sites[site].details["buffer"]
    if offset is not None and found.is_tensor_memory:
        offset %= TENSOR_PITCH
    slot = offset // found.slot_bytes if offset is not None and found.slots > 1 else None
    if found.name:
        return f"`{found.name}`" if slot is None else f"`{found.name}.index({slot})`"
    whole = f"the buffer of line {context.line(site)[1]}"
    return whole if slot is None else f"slot {slot} of {whole}"


def allocations(context: DiagnosticContext, op_ids: Iterable[int]) -> list[int]:
    sites = enumerate(context.compiled.sites)
    return [at for at, x in sites if "buffer" in x.details and x.details["buffer"].op_id in op_ids]


def buffers_at(context: DiagnosticContext, site: int) -> str:
    """Name the buffers that an operation may be given."""
    found = allocations(context, context.compiled.sites[site].details["buffers"])
    return " or ".join(dict.fromkeys(buffer(context, each) for each in found)) or "its buffer"


def operation(context: DiagnosticContext, site: int) -> str:
    return str(context.compiled.sites[site].details.get("what", "line"))


def a(noun: str) -> str:
    return f"{'an' if noun.lstrip('`')[0] in 'aeiou' else 'a'} {noun}"


def partition(number: int) -> str:
    """Workers are counted as they are listed in `warp_specialize`, after the default partition."""
    return f"partition {number}" if number else "the default partition"


def has_partitions(context: DiagnosticContext) -> bool:
    return any(site.partition for site in context.compiled.sites)


def is_cluster(context: DiagnosticContext) -> bool:
    return bool(context.launch.kernel.options.get("num_ctas", 1) > 1)
