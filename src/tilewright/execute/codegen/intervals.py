"""Interval arithmetic on integer tensors, computed on scalars while the kernel runs.

Intervals show that no element wraps, that a mask is all true and that no divisor is zero, at a
cost that does not grow with the tile.
"""

from functools import partial, reduce

from tilewright.execute.codegen import folds, tiles
from tilewright.execute.codegen.builder import FALSE, IRBuilder, Reg, constant
from tilewright.execute.codegen.functions import divide
from tilewright.execute.codegen.lowered import Interval, Lowered
from tilewright.ir import Op

_EXTREMES = {"arith.minsi": "smin", "arith.maxsi": "smax"}


def interval_of(b: IRBuilder, x: Lowered) -> Interval:
    """A value's interval, measured from its elements if no rule has given it one."""
    if x.data.uniform is not None:
        return Interval(x.data.uniform, x.data.uniform)
    if x.data.type == "i1":
        return _whole(x.data.type)
    return x.interval or b.remember(("interval", x.data), lambda: _measure(b, x.data))


def _measure(b: IRBuilder, tile: tiles.Tile) -> Interval:
    compact, _ = tiles.distinct(tile)
    ends = b.temporary("interval", tile.type, 2)
    b.call(f"tw_interval_{tile.type}", tiles.in_memory(b, compact, "measured"), compact.numel, ends)
    return Interval(b.load(ends, tile.type), b.load(b.at(ends, tile.type, 1), tile.type))


def _whole(kind: str) -> Interval:
    half = 1 << int(kind[1:]) - 1
    return Interval(constant(-half, kind), constant(half - 1, kind))


def hull(b: IRBuilder, *intervals: Interval) -> Interval:
    lows, highs = map(dict.fromkeys, zip(*intervals, strict=True))
    low = reduce(partial(b.intrinsic, "smin"), lows)
    return Interval(low, reduce(partial(b.intrinsic, "smax"), highs))


def unless(b: IRBuilder, condition: Reg, interval: Interval) -> Interval:
    """The interval of the whole type if `condition` is true, and otherwise the given one."""
    return Interval(*map(partial(b.select, condition), _whole(interval.low.type), interval))


def wrapping(
    b: IRBuilder, op: Op, operands: list[Lowered], *, signed: bool
) -> tuple[Interval, Reg]:
    """The interval of arithmetic that can wrap, and a flag that is true if an element may."""
    x, *rest = intervals = [interval_of(b, operand) for operand in operands]
    if op.name == "arith.trunci":
        interval = Interval(*(b.cast("trunc", end, op.result.type.element) for end in x))
        pairs = zip(interval, x, strict=True)
        lost = (b.compare("ne", b.cast("sext", new, old.type), old) for new, old in pairs)
        return interval, b.any_of(*lost)
    (y,) = rest
    if op.name == "arith.muli":
        corners = [b.overflowing("smul", i, j) for i in dict.fromkeys(x) for j in dict.fromkeys(y)]
        interval = hull(b, *(Interval(value, value) for value, _ in corners))
    else:
        name, ends = ("sadd", y) if op.name == "arith.addi" else ("ssub", y[::-1])
        corners = [b.overflowing(name, i, j) for i, j in zip(x, ends, strict=True)]
        interval = Interval(corners[0][0], corners[1][0])
    negative = [] if signed else [b.compare("slt", each.low, 0) for each in (*intervals, interval)]
    return interval, b.any_of(*(flag for _, flag in corners), *negative)


def exact(b: IRBuilder, op: Op, operands: list[Lowered]) -> Interval | None:
    """The interval of an operation that cannot wrap, if there is a rule for it."""
    kind = op.result.type.element
    if op.name == "arith.extsi":
        return Interval(*(b.cast("sext", end, kind) for end in interval_of(b, operands[0])))
    if op.name in _EXTREMES:
        each = (interval_of(b, x) for x in operands)
        return Interval(*map(partial(b.intrinsic, _EXTREMES[op.name]), *each))
    if op.name == "arith.select" and op.result.type.bits > 1:
        given = op.named(operands)
        chosen = interval_of(b, given.true_value)
        either = hull(b, chosen, interval_of(b, given.false_value))
        return Interval(*map(partial(b.select, all_true(given.condition)), chosen, either))
    return None


def divided(b: IRBuilder, op: Op, x: Interval, divisor: Reg) -> Interval:
    """The interval of a signed quotient or remainder."""
    quotients, remainders = (
        Interval(*(divide(b, end, divisor, signed=True, remainder=which) for end in x))
        for which in (False, True)
    )
    found = quotients
    if op.name == "arith.remsi":
        most = b.op("sub", divisor, 1)
        least = b.select(b.compare("slt", x.low, 0), b.op("sub", 0, most), 0)
        within_one = b.compare("eq", *quotients)
        found = Interval(*map(partial(b.select, within_one), remainders, (least, most)))
    return unless(b, b.compare("sle", divisor, 0), found)


def all_true(x: Lowered) -> Reg:
    return x.all_true if x.data.uniform is None else x.data.uniform


def measure_all_true(b: IRBuilder, tile: tiles.Tile) -> Reg:
    compact, _ = tiles.distinct(tile)
    (every,) = folds.reduce(b, [compact], range(compact.bits), lambda x, y: [b.op("and", *x, *y)])
    return every.at(b, ())


def always_true(b: IRBuilder, op: Op, operands: list[Lowered]) -> Reg:
    """A scalar that is true only if every element of a truth value is."""
    if op.name in ("arith.andi", "arith.ori"):
        return b.op(op.name[6:-1], *(all_true(operand) for operand in operands))
    if op.name != "arith.cmpi" or op.predicate.name == "EQ" or op.lhs.type.bits == 1:
        return FALSE
    name, (x, y) = op.predicate.name.lower(), (interval_of(b, operand) for operand in operands)
    if name == "ne":
        return b.op("or", b.compare("slt", x.high, y.low), b.compare("slt", y.high, x.low))
    lesser, greater = (x, y) if name[1] == "l" else (y, x)
    apart = b.compare("sl" + name[2], lesser.high, greater.low)
    return apart if name[0] == "s" else b.op("and", apart, b.compare("sge", lesser.low, 0))


def may_be_negative(b: IRBuilder, x: Lowered) -> Reg:
    return b.compare("slt", interval_of(b, x).low, 0)


def may_be_zero(b: IRBuilder, x: Lowered) -> Reg:
    low, high = interval_of(b, x)
    if low == high:
        return b.compare("eq", low, 0)
    return b.op("and", b.compare("sle", low, 0), b.compare("sge", high, 0))


def may_leave(b: IRBuilder, x: Lowered, end: int) -> Reg:
    """Whether an element, read as unsigned, may be `end` or more."""
    if end >> int(x.data.type[1:]):
        return FALSE
    low, high = interval_of(b, x)
    if low.known is not None and high.known is not None:
        return constant(low.known < 0 or high.known >= end, "i1")
    return b.op("or", b.compare("slt", low, 0), b.compare("uge", high, end))
