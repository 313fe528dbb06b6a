"""Operations that move lanes or combine them. Moving only rewrites the index."""

import math

from tilewright import ir
from tilewright.prover.algebra import equal, quotient, remainder
from tilewright.prover.rules.control import run_region
from tilewright.prover.rules.elementwise import anything
from tilewright.prover.rules.values import (
    Index,
    Lane,
    Rule,
    Scope,
    Tile,
    Wrap,
    either,
    uniform,
    wraps_of,
)
from tilewright.prover.terms import ONE, ZERO, Term, term, total, variable

_WRAPPING = {"arith.addi", "arith.subi", "arith.muli", "arith.trunci", "tt.dot", "tt.call"}
_PICKING = {"arith.minsi", "arith.minui", "arith.maxsi", "arith.maxui"}


def _with(index: Index, axis: int, *items: Term, drop: int = 1) -> Index:
    return (*index[:axis], *items, *index[axis + drop :])


def _broadcast(scope: Scope, op: ir.Op, source: Tile) -> Tile:
    shape = op.operands[0].type.shape
    return Tile(
        lambda index: source.at(
            tuple(at if size > 1 else ZERO for at, size in zip(index, shape, strict=True))
        )
    )


def _transpose(scope: Scope, op: ir.Op, source: Tile) -> Tile:
    order = op.attributes["order"]
    return Tile(lambda index: source.at(tuple(index[order.index(n)] for n in range(len(order)))))


def _pitches(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _reshape(scope: Scope, op: ir.Op, source: Tile) -> Tile:
    old, new = op.operands[0].type.shape, op.result.type.shape
    if op.attributes.get("allow_reorder"):
        return Tile(lambda _: source.at(scope.some_lane(old)))

    def at(index: Index) -> Lane:
        flat = total(map(Term.__mul__, index, _pitches(new)))
        digits = (quotient(flat, pitch) for pitch in _pitches(old))
        return source.at(tuple(map(remainder, digits, old)))

    return Tile(at)


def _join(scope: Scope, op: ir.Op, first: Tile, second: Tile) -> Tile:
    def at(index: Index) -> Lane:
        side, a, b = index[-1], first.at(index[:-1]), second.at(index[:-1])
        lane = either(Lane(equal(side, 0)), a, b)
        step = b.value - a.value
        if step.value is None:
            return lane
        return Lane(a.value + side * step, lane.wraps, lane.origin)

    return Tile(at)


def _split(scope: Scope, op: ir.Op, source: Tile) -> list[Tile]:
    return [
        Tile(lambda index: source.at((*index, ZERO))),
        Tile(lambda index: source.at((*index, ONE))),
    ]


def _concatenate(scope: Scope, op: ir.Op, first: Tile, second: Tile) -> Tile:
    """The order of the lanes is the compiler's choice, so each may be any of them."""
    shapes = [operand.type.shape for operand in op.operands]

    def at(_: Index) -> Lane:
        lanes = first.at(scope.some_lane(shapes[0])), second.at(scope.some_lane(shapes[1]))
        return either(Lane(variable(0, 1, scope)), *lanes)

    return Tile(at)


def _gather(scope: Scope, op: ir.Op, source: Tile, positions: Tile) -> Tile:
    axis = op.attributes["axis"]
    size = op.operands[0].type.shape[axis]

    def at(index: Index) -> Lane:
        position = positions.at(index)
        lane = source.at(_with(index, axis, remainder(position.value, size)))
        if not scope.facts.below(position.value, term(size)):
            (garbage,) = anything(scope, op)
            inside = equal(quotient(position.value, size), 0)
            lane = either(Lane(inside), lane, garbage.at())
        return Lane(lane.value, wraps_of(lane, position), lane.origin)

    return Tile(at)


def _mixed(scope: Scope, op: ir.Op, *operands: Tile) -> list[Tile]:
    """Give unknown results. An integer carries the wraps of every lane, and may add its own."""

    def tainted(unknown: Tile) -> Tile:
        def at(index: Index) -> Lane:
            pairs = zip(operands, (value.type for value in op.operands), strict=True)
            lanes = [tile.at(scope.some_lane(of.shape)) for tile, of in pairs if not of.is_float]
            wraps = wraps_of(*lanes)
            if any(inner.name in _WRAPPING for inner in op.walk()):
                wraps += (Wrap(scope.frames(op), variable(0, 1, scope)),)
            return Lane(unknown.at(index).value, wraps, unknown.at(index).origin)

        return Tile(at)

    pairs = zip(anything(scope, op), op.results, strict=True)
    return [tile if result.type.is_float else tainted(tile) for tile, result in pairs]


def _picks(block: ir.Block, value: ir.Value, sources: tuple[ir.Value, ...]) -> bool:
    """Whether `value` is always one of `sources`."""
    maker = next((op for op in block.ops if value in op.results), None)
    if maker is None:
        return value in sources
    candidates = maker.operands[1:] if maker.name == "arith.select" else maker.operands
    chooses = maker.name == "arith.select" or maker.name in _PICKING
    return chooses and all(_picks(block, each, sources) for each in candidates)


def _combine(scope: Scope, op: ir.Op, *operands: Tile) -> list[Tile]:
    """A reduction or a scan. A maximum is one of the lanes, and a sum is within their bounds."""
    axis, scans = op.attributes["axis"], op.name == "tt.scan"
    size = op.operands[0].type.shape[axis]
    block = op.regions[0][0]
    single = len(op.regions[0]) == 1

    def result(position: int, otherwise: Tile) -> Tile:
        source, kind = operands[position], op.results[position].type
        if kind.is_float or not single:
            return otherwise
        pair, returned = (
            block.arguments[position :: len(operands)],
            block.ops[-1].operands[position],
        )

        def some(index: Index) -> Lane:
            return source.at(_with(index, axis, *scope.some_lane((size,)), drop=int(scans)))

        def summed(index: Index) -> Lane:
            other = some(index)
            low, high = other.value.low * (size - 1), other.value.high * (size - 1)
            own = source.at(index) if scans else other
            value = own.value + variable(min(low, 0), max(high, 0), scope)
            return scope.checked(op, kind, value, own, other)

        if _picks(block, returned, pair):
            return Tile(some) if len(operands) == 1 else _guided(Tile(some), otherwise)
        adds = any(
            each.name == "arith.addi" and returned in each.results and {*each.operands} == {*pair}
            for each in block.ops
        )
        return Tile(summed) if adds and kind.element != "i1" else otherwise

    return [result(position, tile) for position, tile in enumerate(_mixed(scope, op, *operands))]


def _guided(picked: Tile, mixed: Tile) -> Tile:
    """One operand's lane, chosen by comparing another's, whose wraps therefore count too."""

    def at(index: Index) -> Lane:
        lane = picked.at(index)
        return Lane(lane.value, wraps_of(lane, mixed.at(index)), lane.origin)

    return Tile(at)


def _histogram(scope: Scope, op: ir.Op, *operands: Tile) -> Tile:
    (mixed,) = _mixed(scope, op, *operands)
    most = op.operands[0].type.numel
    return Tile(lambda index: Lane(variable(0, most, scope), mixed.at(index).wraps))


def _map(scope: Scope, op: ir.Op, *operands: Tile) -> list[Tile]:
    if op.attributes["pack"] != 1:
        return _mixed(scope, op, *operands)

    def result(position: int) -> Tile:
        def at(index: Index) -> Lane:
            scalars = [uniform(operand.at(index)) for operand in operands]
            return run_region(scope.inner(), op.regions[0], scalars)[position].at()

        return Tile(at)

    return [result(position) for position in range(len(op.results))]


def _expand(scope: Scope, op: ir.Op, source: Tile) -> Tile:
    return Tile(lambda index: source.at(_with(index, op.attributes["axis"])))


def _range(scope: Scope, op: ir.Op) -> Tile:
    return Tile(lambda index: Lane(index[0] + op.attributes["start"]))


def _unsplat(scope: Scope, op: ir.Op, source: Tile) -> Tile:
    return Tile(lambda _: source.at((ZERO,) * len(op.operands[0].type.shape)))


RULES: dict[str, Rule] = {
    "tt.get_program_id": lambda scope, op: uniform(Lane(scope.program.ids[op.attributes["axis"]])),
    "tt.get_num_programs": lambda scope, op: uniform(
        Lane(scope.program.grid[op.attributes["axis"]])
    ),
    "tt.make_range": _range,
    "tt.splat": lambda scope, op, source: Tile(lambda _: source.at()),
    "tt.unsplat": _unsplat,
    "tt.expand_dims": _expand,
    "tt.broadcast": _broadcast,
    "tt.trans": _transpose,
    "tt.reshape": _reshape,
    "tt.join": _join,
    "tt.split": _split,
    "tt.cat": _concatenate,
    "tt.gather": _gather,
    "tt.reduce": _combine,
    "tt.scan": _combine,
    "tt.histogram": _histogram,
    "tt.map_elementwise": _map,
    "tt.dot": _mixed,
    "tt.dot_scaled": _mixed,
}
