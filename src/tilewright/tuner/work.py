"""The work of one config, read from its IR: which tiles move, multiply and add, and how often."""

import math
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tilewright import ir
from tilewright.finding import Frame, user_frames
from tilewright.ir import evaluate
from tilewright.launch import Argument, Launch, Tensor

Kind = Literal[
    "load", "store", "atomic", "dot", "reduce", "special", "float", "integer", "loop", "carried"
]
_KINDS: dict[str, Kind] = {
    "scf.for": "loop",
    **dict.fromkeys(("tt.dot", "tt.dot_scaled"), "dot"),
    **dict.fromkeys(("tt.reduce", "tt.scan", "tt.histogram"), "reduce"),
    **dict.fromkeys(("arith.divf", "tt.extern_elementwise", "tt.precise_divf"), "special"),
}
_PLAIN_MATH = ("math.absf", "math.absi", "math.fma")
_MANTISSA = re.compile(r"E\dM(\d)")
_MANTISSA_BITS = {"f16": 10, "tf32": 10, "bf16": 7}


@dataclass(frozen=True, slots=True)
class Buffer:
    """A tensor argument. `extent` counts the elements from its first to its last."""

    name: str
    extent: int
    size_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """The operations of one kind at one source location. `runs` counts them over the whole grid.

    A dot's `shape` ends with M, N and K, and its `element` is that of the matrix instruction it
    needs. A loop's runs are its iterations, and `carried` is a loop-carried tensor. `scope`
    identifies the innermost enclosing loop.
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
    uses_descriptor: bool = False
    feeds_dot: bool = False
    accumulates: bool = False


@dataclass(frozen=True, slots=True)
class Reach:
    """The furthest element of a buffer that a launch touches, and whether it is surely outside."""

    last: int
    overruns: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class ConfigWork:
    """The steps of one config. `epsilon` is that of the coarsest float that it computes in."""

    steps: dict[Hashable, Step]
    reaches: dict[Buffer, Reach]
    epsilon: float

    def of(self, *kinds: Kind) -> dict[Hashable, Step]:
        return {location: step for location, step in self.steps.items() if step.kind in kinds}


def read(launch: Launch, scale: int = 1) -> ConfigWork:
    """Count the work of a launch, with its integer arguments multiplied by `scale`."""
    module, integers = launch.kernel.module, [_integer(each, scale) for each in launch.arguments]
    buffers = {at: _buffer(it) for at, it in enumerate(launch.arguments) if isinstance(it, Tensor)}
    visits = evaluate.estimate(module, integers, launch.grid, _kind)
    operands = _dot_operands(module)
    steps: dict[Hashable, Step] = {}
    for visit in (each for each in visits if not each.state.is_repeat):
        runs = float(visit.state.runs.mean()) * math.prod(launch.grid)
        for order, step in enumerate(_steps(visit, runs, operands)):
            if (pointer := _pointer(visit)) and pointer.base in buffers:
                step = replace(step, buffer=buffers[pointer.base])
            location = (visit.op.name, visit.op.frames, order, len(step.shape))
            steps[location] = _merged(steps.get(location), step)
    types = {value.type.element for op in module.walk() for value in op.results}
    types |= {step.element for step in steps.values() if step.kind == "dot"}
    return ConfigWork(
        steps=steps,
        reaches=_reaches(visits, buffers),
        epsilon=max(map(_epsilon, types), default=0.0),
    )


def _integer(argument: Argument, scale: int) -> int | None:
    """Each tensor is put at address 0, so that an address is an offset into it."""
    if isinstance(argument, int) and abs(argument * scale) < 2**62:
        return argument * scale
    return 0 if isinstance(argument, Tensor) else None


def _buffer(tensor: Tensor) -> Buffer:
    steps = zip(tensor.shape, tensor.strides, strict=True)
    extent = 1 + sum((size - 1) * stride for size, stride in steps)
    return Buffer(tensor.name, extent, min(extent, math.prod(tensor.shape)) * tensor.item_bytes)


def _pointer(visit: evaluate.Visit) -> evaluate.Known | None:
    """Return the address of an access through plain pointers, if it is known."""
    address = visit.op.address
    return visit.op.named(visit.operands).ptr if address and address.type.is_pointer else None


def _steps(visit: evaluate.Visit, runs: float, dot_operands: set[ir.Value]) -> Iterator[Step]:
    op, kind, loops = visit.op, _kind(visit.op), visit.state.loops
    assert kind is not None
    tile = _tile(op, kind)
    step = Step(
        kind=kind,
        shape=tile.shape,
        element=tile.element,
        item_bytes=tile.item_bytes,
        runs=runs,
        scope=loops[-1].frames if loops else None,
        depth=len(loops),
        frame=next(iter(user_frames(op.frames)), None),
        uses_descriptor=op.info.address == "desc",
        feeds_dot=kind == "load" and op.result in dot_operands,
    )
    if kind == "loop":
        yield step
        for result in op.results:
            if (held := result.type).shape and held.pointee is None:
                yield replace(step, kind="carried", shape=held.shape, item_bytes=held.item_bytes)
    elif kind == "dot":
        precision = getattr(op, "inputPrecision", None)
        narrowed = tile.element == "f32" and precision not in (None, ir.enums.InputPrecision.IEEE)
        yield replace(
            step,
            shape=(*op.result.type.shape, tile.shape[-1]),
            element="tf32" if narrowed else tile.element,
            accumulates=bool(loops)
            and any(each.type == op.result.type for each in loops[-1].results),
        )
    else:
        yield step


def _kind(op: ir.Op) -> Kind | None:
    if op.address:
        if ir.Effect.ATOMIC in op.effect:
            return "atomic"
        return "load" if ir.Effect.READ in op.effect else "store"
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
    if kind == "dot":
        return op.a.type  # type: ignore[no-any-return]
    if op.address and (pointee := op.address.type.pointee) and op.address.type.is_pointer:
        return replace(pointee, shape=op.address.type.shape)
    if op.results and kind != "reduce":
        return op.result.type
    data = (each.type for each in op.operands if each is not op.address)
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
    chains = ir.DefUse(module)

    def same_size_inputs(value: ir.Value) -> Iterator[ir.Value]:
        op = chains.definitions.get(value)
        if op and _kind(op) not in ("load", "dot", "loop"):
            yield from (each for each in op.operands if each.type.numel == value.type.numel)

    dots = (op for op in module.walk() if _kind(op) == "dot")
    return ir.closure((each for op in dots for each in (op.a, op.b)), same_size_inputs)


def _reaches(visits: list[evaluate.Visit], buffers: dict[int, Buffer]) -> dict[Buffer, Reach]:
    reaches: dict[Buffer, Reach] = {}
    for visit in visits:
        op, pointer, runs = visit.op, _pointer(visit), visit.state.runs
        if not pointer or pointer.base not in buffers or np.any(pointer.is_guess) or not runs.any():
            continue
        buffer = buffers[pointer.base]
        last = int((pointer.values * (runs > 0)).max()) // _tile(op, "load").item_bytes
        is_masked = getattr(op, "mask", None) is not None
        is_certain = bool(np.all(visit.state.is_certain))
        overruns = is_certain and not is_masked and last >= buffer.extent
        last = last if overruns else min(last, buffer.extent - 1)
        known = reaches.get(buffer, Reach(0, False))
        reaches[buffer] = Reach(max(known.last, last), known.overruns or overruns)
    return reaches


def _epsilon(element: str) -> float:
    if small := _MANTISSA.search(element):
        return 2.0 ** -int(small[1])
    return 2.0 ** -_MANTISSA_BITS[element] if element in _MANTISSA_BITS else 0.0
