"""Faults that count only once a lane's value matters: they are shown where they begin."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilewright.execute.abi import Cause, Sink
from tilewright.execute.explain.scene import Scene, element, noun, offset_in, quoted
from tilewright.execute.results import Record
from tilewright.finding import Finding, Related
from tilewright.ir.simplify import Action

_SINKS = {
    Sink.STORE: "a store",
    Sink.ADDRESS: "an address",
    Sink.MASK: "a mask",
    Sink.BRANCH: "a branch",
}
_ARITHMETIC = {
    "arith.addi": "addition",
    "arith.subi": "subtraction",
    "arith.muli": "multiplication",
    "arith.trunci": "conversion",
}


def cause_of(record: Record) -> Cause:
    return Cause(record.variant >> 8)


def sink_of(record: Record) -> str:
    return _SINKS[Sink(record.variant & 0xFF)]


def findings(scene: Scene, reached: list[Record], unwritten: list[Record]) -> Iterator[Finding]:
    origins = defaultdict(list)
    for record in reached:
        origins[record.site, cause_of(record)].append(record)
    for (site, cause), records in origins.items():
        first = min(records, key=lambda record: (record.program, record.other))
        if cause == Cause.UNWRITTEN:
            read = [each for record in unwritten if record.site == site for each in record.ranges]
            yield _unwritten(scene, replace(first, ranges=tuple(read)))
        elif cause in _EXPLAINERS:
            yield _EXPLAINERS[cause](scene, first)


def _use(scene: Scene, record: Record, what: str) -> tuple[Related, ...]:
    if record.other == record.site:
        return ()
    return (scene.related(record.other, f"{what} reaches {sink_of(record)} here"),)


def _unwritten(scene: Scene, record: Record) -> Finding:
    site, tensor = scene.compiled.sites[record.site], scene.tensors[record.region]
    assert tensor is not None
    related = _use(scene, record, "the value")
    if allocated_at := tensor.storage.written.allocated_at:
        related += (Related(allocated_at, "allocated here"),)
    cure = "write those elements first, mask them off, or allocate with `torch.zeros`"
    if site.action == Action.ATOMIC_UPDATE:
        cure = (
            "an atomic updates what is already there: allocate with `torch.zeros` or `torch.full`"
        )
    message = f"{noun(site)} reads memory of {quoted(tensor)} that was never written"
    notes = (f"the first such read is of {element(tensor, record.address)}",)
    return scene.finding(
        "uninitialized", "error", message, record, related=related, notes=notes, help=cure
    )


def _padding(scene: Scene, record: Record) -> Finding:
    return scene.finding(
        "uninitialized",
        "warning",
        f"masked lanes of this load have no `other`, and reach {sink_of(record)}",
        record,
        related=_use(scene, record, "the value"),
        notes=("today's compilers give zeros there, but Triton leaves the value undefined",),
        help="pass `other=` with a value that is neutral for what follows",
    )


def _wrapped(scene: Scene, record: Record) -> Finding:
    details, tensor = scene.compiled.sites[record.site].details, scene.tensors[record.region]
    kind = f"{'int' if details['signed'] else 'uint'}{details['bits']}"
    notes = (
        (f"the lane then points at offset {offset_in(tensor, record.address):,}",) if tensor else ()
    )
    if details["op"] == "arith.trunci":
        cure = "keep the index in its wider type"
    elif details["bits"] < 64:
        cure = "convert an operand first, with `.to(tl.int64)`"
    else:
        cure = "check the operands: no tensor is this large"
    return scene.finding(
        "index-overflow",
        "error",
        f"this {_ARITHMETIC[details['op']]} overflows {kind}, "
        f"and the result reaches {sink_of(record)}",
        record,
        lanes_of=record.other,
        related=_use(scene, record, "the wrapped value"),
        notes=notes,
        help=cure,
    )


def _divided(scene: Scene, record: Record) -> Finding:
    return scene.finding(
        "division-by-zero",
        "error",
        f"integer {division(scene, record)} by zero, and the result reaches {sink_of(record)}",
        record,
        lanes_of=record.other,
        related=_use(scene, record, "the result"),
        help=(
            "replace the zero divisors first, as in `tl.where(d == 0, 1, d)`, "
            "or mask those lanes off"
        ),
    )


def division(scene: Scene, record: Record) -> str:
    return "remainder" if "rem" in scene.compiled.sites[record.site].details["op"] else "division"


def _not_finite(scene: Scene, record: Record) -> Finding:
    tensor = scene.tensors[record.region]
    notes = (
        (f"it is first stored to {element(tensor, record.address)} of {quoted(tensor)}",)
        if tensor
        else ()
    )
    return scene.finding(
        "nan",
        "error",
        "this line makes a NaN or an infinity that its inputs did not have, and it is stored",
        record,
        lanes_of=record.other,
        related=_use(scene, record, "the value"),
        notes=notes,
        help="keep the inputs in range: add an epsilon, subtract the maximum, or use a wider type",
    )


_EXPLAINERS = {
    Cause.PADDING: _padding,
    Cause.WRAPPED: _wrapped,
    Cause.DIVIDED: _divided,
    Cause.NOT_FINITE: _not_finite,
}
