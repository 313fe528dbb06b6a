"""Where taint begins in arithmetic, and how it propagates, in a kernel that tracks it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from tilewright.execute.abi import CAUSE_SHIFT, Cause, taint_label
from tilewright.execute.codegen import floats, tiles
from tilewright.execute.codegen.builder import TRUE, IRBuilder, Reg, constant
from tilewright.execute.codegen.context import Context
from tilewright.execute.codegen.lowered import Lowered, Taint, tile_of, worst
from tilewright.execute.codegen.tiles import Tile
from tilewright.execute.facts import follows_wraps
from tilewright.ir import Op, Type

# The value of one operand that settles the result, whatever the other is.
_ABSORBING = {"arith.andi": 0, "arith.muli": 0, "arith.ori": -1}


def _has_cause(b: IRBuilder, label: Reg, cause: Cause) -> Reg:
    return b.compare("eq", b.op("lshr", label, CAUSE_SHIFT), cause)


def derived(taint: Taint, function: Callable[..., Reg], *inputs: Tile) -> Taint:
    return Taint(taint.possible, tiles.computed("i32", function, taint.tile, *inputs, cost=2))


def where(b: IRBuilder, possible: Reg, condition: Tile, cause: Cause, site: int) -> Taint:
    label = constant(taint_label(cause, site), "i32")
    return Taint(possible, tiles.computed("i32", lambda on: b.select(on, label, 0), condition))


def inherited(context: Context, op: Op, operands: Sequence[Lowered]) -> Taint | None:
    """The taint that an elementwise operation's result takes from its operands."""
    b, bits = context.b, max(operand.data.bits for operand in operands)
    given = [operand.taint for operand in operands]
    if not any(given):
        return None
    if not follows_wraps(op):
        given = [
            without_wraps(b, taint) if taint and value in context.facts.indexing else taint
            for taint, value in zip(given, op.operands, strict=False)
        ]
    if op.name == "arith.select" and (sides := worst(b, given[1:], bits)):
        choices = [operands[0].data, *(tile_of(taint, bits) for taint in given[1:])]
        chosen = Taint(sides.possible, tiles.computed("i32", b.select, *choices))
        return worst(b, [given[0], chosen], bits)
    combined = worst(b, given, bits)
    if combined is None or op.name not in _ABSORBING:
        return combined

    def unless_absorbed(label: Reg, x: Reg, x_label: Reg, y: Reg, y_label: Reg) -> Reg:
        settles = (
            b.op("and", b.compare("eq", value, _ABSORBING[op.name]), b.compare("eq", own, 0))
            for value, own in ((x, x_label), (y, y_label))
        )
        return b.select(b.any_of(*settles), 0, label)

    pairs = zip(operands, given, strict=True)
    inputs = [tile for x, taint in pairs for tile in (x.data, tile_of(taint, bits))]
    return derived(combined, unless_absorbed, *inputs)


def without_wraps(b: IRBuilder, taint: Taint) -> Taint:
    return derived(taint, lambda label: b.select(_has_cause(b, label, Cause.WRAPPED), 0, label))


def wraps(b: IRBuilder, op: Op, result: Reg, *operands: Reg, signed: bool) -> Reg:
    """Whether each element of an addition, subtraction, product or truncation lost its value."""
    if op.name == "arith.trunci":
        return b.compare("ne", b.cast("sext", result, operands[0].type), operands[0])
    x, y = operands
    if op.name == "arith.muli":
        wide = [b.resize(each, f"i{2 * x.bits}", signed=signed) for each in (result, x, y)]
        return b.compare("ne", wide[0], b.op("mul", *wide[1:]))
    total, first = (result, x) if op.name == "arith.addi" else (x, result)
    if not signed:
        return b.compare("ult", total, y)
    return b.compare("slt", b.op("and", b.op("xor", total, first), b.op("xor", total, y)), 0)


def first_only(b: IRBuilder, old: Taint | None, new: Taint) -> Taint:
    """Add new taint to the elements that have none as severe. Of a chain of wraps the first one
    executed counts, although in a loop it may be on the later line."""
    if old is None:
        return new

    def choose(before: Reg, fresh: Reg) -> Reg:
        worse = b.compare("sgt", *(b.op("lshr", label, CAUSE_SHIFT) for label in (fresh, before)))
        return b.select(worse, fresh, before)

    possible = b.any_of(old.possible, new.possible)
    return Taint(possible, tiles.computed("i32", choose, old.tile, new.tile, cost=4))


def float_class(b: IRBuilder, tile: Tile, kind: Type) -> Tile:
    """0 for a finite element, 1 for an infinity and 2 for a NaN."""

    def classify(value: Reg) -> Reg:
        wide = floats.widen(b, value, kind.element)
        infinite = b.cast("zext", b.invert(floats.is_finite(b, wide)), "i32")
        return b.select(b.compare("uno", wide, wide), 2, infinite)

    if not kind.is_float:
        return tiles.zeros("i32", tile.bits)
    return tiles.computed("i32", classify, tile, cost=6)


def worst_class(b: IRBuilder, classes: Sequence[Tile]) -> Tile:
    return tiles.computed("i32", lambda *x: reduce(partial(b.intrinsic, "smax"), x), *classes)


def follow_nans(context: Context, op: Op, result: Lowered, kind: Type, inputs: Tile) -> Lowered:
    """Taint the elements whose `float_class` is worse than that of their `inputs`, and untaint
    those that are finite again."""
    b, site = context.b, context.site(op, shape=kind.shape, details={"op": op.name})
    fresh = constant(taint_label(Cause.NOT_FINITE, site), "i32")

    def update(label: Reg, now: Reg, before: Reg) -> Reg:
        finite = b.op("and", b.compare("eq", now, 0), _has_cause(b, label, Cause.NOT_FINITE))
        made = b.op("and", b.compare("sgt", now, before), b.compare("eq", label, 0))
        return b.select(made, fresh, b.select(finite, 0, label))

    sources = [tile_of(result.taint, result.data.bits), float_class(b, result.data, kind), inputs]
    return replace(result, taint=Taint(TRUE, tiles.computed("i32", update, *sources, cost=8)))
