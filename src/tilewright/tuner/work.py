"""The work of one config, read from its IR: which tiles move, multiply and add, and how often."""

import math
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tilewright import ir
from tilewright.finding import Frame, user_frames
from tilewright.tuner import lanes
from tilewright.tuner.call_site import Buffer, Reading

Kind = Literal[
    "load", "store", "atomic", "dot", "reduce", "special", "float", "integer", "loop", "carried"
]
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("tt.load", "tt.descriptor_load", "tt.descriptor_gather"), "load"),
    **dict.fromkeys(("tt.store", "tt.descriptor_store", "tt.descriptor_scatter"), "store"),
    **dict.fromkeys(("tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce"), "atomic"),
    **dict.fromkeys(("tt.dot", "tt.dot_scaled"), "dot"),
    **dict.fromkeys(("tt.reduce", "tt.scan", "tt.histogram"), "reduce"),
    **dict.fromkeys(("arith.divf", "tt.extern_elementwise", "tt.precise_divf"), "special"),
}
_PLAIN_MATH = ("math.absf", "math.absi", "math.fma")
_IEEE = 2
_MANTISSA = re.compile(r"E\dM(\d)")
_MANTISSA_BITS = {"f16": 10, "tf32": 10, "bf16": 7}


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """The operations of one kind at one place. `runs` is their count over the whole grid.

    A dot's `shape` ends with M, N and K, and its `element` is that of the matrix instruction it
    asks for. A loop's runs are its turns, and `carried` is a tensor that it hands from turn to
    turn. `scope` names the innermost loop around the step.
    """

    kind: Kind
    shape: tuple[int, ...]
    element: str
    item_bytes: int
    runs: float
    scope: Hashable = None
    depth: int = 0
    frame: Frame | None = None
    buffer: Buffer | None = None
    is_copied: bool = False
    """Whether it goes through a descriptor."""
    feeds_dot: bool = False
    accumulates: bool = False


@dataclass(frozen=True, slots=True)
class Reach:
    """The furthest element of a buffer that a launch touches, and whether it is surely outside."""

    last: int
    overruns: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """`epsilon` is the rounding of the coarsest float that the kernel computes in."""

    steps: dict[Hashable, Step]
    reaches: dict[Buffer, Reach]
    epsilon: float

    def of(self, *kinds: Kind) -> dict[Hashable, Step]:
        return {place: step for place, step in self.steps.items() if step.kind in kinds}


def read(reading: Reading, magnified: int = 1) -> Work:
    """Tally a config's work, as if its integer arguments were `magnified`."""
    integers = [each * magnified if isinstance(each, int) else None for each in reading.arguments]
    buffers = {at: each for at, each in enumerate(reading.arguments) if isinstance(each, Buffer)}
    visits = lanes.visits(reading.module, integers, reading.grid)
    operands = _dot_operands(reading.module)
    steps: dict[Hashable, Step] = {}
    for visit in (each for each in visits if each.counts):
        runs = float(visit.runs.mean()) * math.prod(reading.grid)
        for order, step in enumerate(_steps(visit, runs, operands)):
            if step.kind in ("load", "store", "atomic") and (pointer := visit.operands[0]):
                step = replace(step, buffer=buffers.get(pointer.base or 0))
            place = (visit.op.name, visit.op.frames, order, len(step.shape))
            steps[place] = _merged(steps.get(place), step)
    types = {value.type.element for op in reading.module.walk() for value in op.results}
    types |= {step.element for step in steps.values() if step.kind == "dot"}
    return Work(
        steps=steps,
        reaches=_reaches(visits, buffers),
        epsilon=max(map(_epsilon, types), default=0.0),
    )


def _steps(visit: lanes.Visit, runs: float, dot_operands: set[ir.Value]) -> Iterator[Step]:
    op, kind = visit.op, _kind(visit.op)
    if kind is None:
        return
    tile = _tile(op, kind)
    step = Step(
        kind=kind,
        shape=tile.shape,
        element=tile.element,
        item_bytes=tile.item_bytes,
        runs=runs,
        scope=visit.loops[-1].frames if visit.loops else None,
        depth=len(visit.loops),
        frame=next(iter(user_frames(op.frames)), None),
        is_copied="descriptor" in op.name,
        feeds_dot=kind == "load" and op.result in dot_operands,
    )
    if kind == "loop":
        yield (step := replace(step, scope=op.frames, depth=step.depth + 1))
        for result in op.results:
            if (held := result.type).shape and held.pointee is None:
                yield replace(step, kind="carried", shape=held.shape, item_bytes=held.item_bytes)
    elif kind == "dot":
        narrowed = tile.element == "f32" and op.attributes.get("inputPrecision", _IEEE) != _IEEE
        yield replace(
            step,
            shape=(*op.result.type.shape, tile.shape[-1]),
            element="tf32" if narrowed else tile.element,
            accumulates=bool(visit.loops)
            and any(each.type == op.result.type for each in visit.loops[-1].results),
        )
    else:
        yield step


def _kind(op: ir.Op) -> Kind | None:
    if op.name == "scf.for":
        return "loop"
    if op.name in _KINDS:
        return _KINDS[op.name]
    if not op.results or not op.result.type.shape or op.name == "arith.constant":
        return None
    if op.name.startswith("math.") and op.name not in _PLAIN_MATH:
        return "special"
    if op.name.startswith(("arith.", "math.", "tt.addptr", "tt.fp_to_fp")):
        return "float" if op.result.type.is_float else "integer"
    return None


def _tile(op: ir.Op, kind: Kind) -> ir.Type:
    if kind == "loop":
        return ir.Type("i32")
    if kind in ("dot", "reduce"):
        return op.operands[0].type
    if op.results:
        return op.result.type
    data = (each.type for each in op.operands[1:] if each.type.element != "i1")
    return max(data, key=lambda each: each.numel)


def _merged(earlier: Step | None, step: Step) -> Step:
    """Join the copies that unrolling makes of an operation."""
    if earlier is None:
        return step
    small, large = sorted((earlier, step), key=lambda each: math.prod(each.shape))
    share = math.prod(small.shape) / math.prod(large.shape)
    return replace(large, runs=large.runs + small.runs * share)


def _dot_operands(module: ir.Module) -> set[ir.Value]:
    """Return the tiles that become a dot's A or B with their size unchanged."""
    makers = {result: op for op in module.walk() for result in op.results}
    pending = [each for op in module.walk() if _kind(op) == "dot" for each in op.operands[:2]]
    found: set[ir.Value] = set()
    while pending:
        found.add(value := pending.pop())
        if (maker := makers.get(value)) and _kind(maker) not in ("load", "dot", "loop"):
            sized = (each for each in maker.operands if each.type.numel == value.type.numel)
            pending += set(sized) - found
    return found


def _reaches(visits: list[lanes.Visit], buffers: dict[int, Buffer]) -> dict[Buffer, Reach]:
    reaches: dict[Buffer, Reach] = {}
    for visit in visits:
        kind = _KINDS.get(visit.op.name)
        pointer = visit.operands[0] if kind in ("load", "store", "atomic") else None
        if not pointer or pointer.is_guess or pointer.base not in buffers or not visit.runs.any():
            continue
        buffer = buffers[pointer.base]
        last = int((pointer.values * (visit.runs > 0)).max())
        is_masked = any(each.type.element == "i1" for each in visit.op.operands[1:])
        overruns = visit.is_certain and not is_masked and last >= buffer.extent
        last = last if overruns else min(last, buffer.extent - 1)
        known = reaches.get(buffer, Reach(0, False))
        reaches[buffer] = Reach(max(known.last, last), known.overruns or overruns)
    return reaches


def _epsilon(element: str) -> float:
    if small := _MANTISSA.search(element):
        return 2.0 ** -int(small[1])
    return 2.0 ** -_MANTISSA_BITS[element] if element in _MANTISSA_BITS else 0.0
