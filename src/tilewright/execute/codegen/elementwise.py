"""Constants and elementwise operations: their lazy tiles, and the checks made on them."""

from dataclasses import replace
from functools import partial

import numpy as np

from tilewright.errors import Unsupported
from tilewright.execute.abi import WIDEST_LOAD, Cause
from tilewright.execute.codegen import arithmetic, floats, intervals, runs, strides, taints, tiles
from tilewright.execute.codegen.arithmetic import Rule
from tilewright.execute.codegen.builder import FALSE, IRBuilder, Reg, constant
from tilewright.execute.codegen.context import Context, Lowerings
from tilewright.execute.codegen.lowered import Interval, Lowered, worst
from tilewright.execute.codegen.tiles import Tile
from tilewright.ir import Op, Trait

_DIVISIONS = ("arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv")
_SPLITS = ("arith.divsi", "arith.remsi")


def _constant(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, value, kind = context.b, op.value, op.result.type
    bits = tiles.log2(kind.numel)
    if not isinstance(value, tuple):
        return [Lowered(tiles.uniform(floats.literal(b, value, kind), bits))]
    if not (kind.is_integer or kind.is_float):
        raise Unsupported(f"a constant of {kind.element}")
    # Compile-time folding made this table. It is padded because tiles are read in wide loads.
    table = np.array([*value, *[0] * WIDEST_LOAD], np.float64 if kind.is_float else np.int64)
    wide = tiles.stored(b.data(table.tobytes()), "double" if kind.is_float else "i64", bits)
    if kind.is_float:
        return [Lowered(floats.narrowed(b, wide, kind))]
    return [Lowered(tiles.cast(b, "trunc", wide, kind.element))]


def _poison(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    kind, bits = floats.held_as(op.result.type), tiles.log2(op.result.type.numel)
    return [Lowered(tiles.zeros(kind, bits), buffer_id=tiles.zeros("i32", bits))]


def _range(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    bits = tiles.log2(op.end - op.start)
    interval = Interval(constant(op.start, "i32"), constant(op.end - 1, "i32"))
    tile = tiles.counting(op.start, bits) if bits else tiles.uniform(interval.low)
    return [Lowered(tile, interval=interval, steps=tuple({(): 1 << bit} for bit in range(bits)))]


def _grid(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, axes = context.b, context.field("ids" if op.name == "tt.get_program_id" else "grid")
    return [Lowered(tiles.uniform(b.load(b.at(axes, "i32", op.axis), "i32")))]


def _fused(context: Context, op: Op) -> tuple[Rule, list[Lowered]] | None:
    """A sum with a product in it is one fused operation on a GPU, and so is rounded once."""
    if not context.variant.fuses or op.name not in ("arith.addf", "arith.subf"):
        return None
    facts = context.facts
    sides = [side for side in (0, 1) if facts.can_fuse(op.operands[side], op)]
    if not sides:
        return None
    users = [facts.users[value] for value in op.operands]
    side = min(sides, key=lambda side: sum(user.name != "tw.mark" for user in users[side]))

    def fuse(b: IRBuilder, x: Reg, y: Reg, z: Reg) -> Reg:
        if op.name == "arith.subf":
            x, z = (b.op("fsub", -0.0, x), z) if side else (x, b.op("fsub", -0.0, z))
        return b.intrinsic("fma", x, y, z)

    values = [*facts.definitions[op.operands[side]].operands, op.operands[1 - side]]
    rule = arithmetic.on_wide_floats(op, Rule(fuse), [value.type.element for value in values])
    return rule, [context.lowered[value] for value in values]


def _elementwise(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, kind = context.b, op.result.type
    rule, inputs = _fused(context, op) or (arithmetic.rule_for(op, context.variant), operands)
    function = partial(rule.function, b)
    data = tiles.computed(floats.held_as(kind), function, *(x.data for x in inputs), cost=rule.cost)
    indexing = op.result in context.facts.indexing
    result = Lowered(data, taints.inherited(context, op, operands))

    if kind.is_pointer:
        result = replace(result, buffer_id=_buffer_id(b, op, operands))
    if indexing:
        result = _follow_index(context, op, operands, result)
    elif op.result in context.facts.dividends and _can_deoptimize(context):
        result = _follow_dividend(b, op, operands, result)
    if rule.cost >= arithmetic.COSTLY and (indexing or context.variant.finds_nans):
        is_sampled = result.runs or strides.row_bits(result)  # Few of its elements will be read.
        result = (
            result if is_sampled and result.interval else replace(result, data=tiles.kept(b, data))
        )
    if kind.is_integer and op.name.startswith(_DIVISIONS):
        result = _check_divisor(context, op, operands[1], result)
    if op.name in arithmetic.SHIFTS and kind.bits > 1:
        result = _check_amount(context, op, operands[1], result)
    if kind.is_float and not op.has(Trait.CAST) and op.name != "arith.select":
        context.count_flops(op, kind.numel * (2 if op.name == "math.fma" else 1))
    if kind.is_float and context.variant.finds_nans and "bitcast" not in op.name:
        pairs = zip(operands, op.operands, strict=True)
        classes = [taints.float_class(b, x.data, value.type) for x, value in pairs]
        result = taints.follow_nans(context, op, result, kind, taints.worst_class(b, classes))
    return [result]


def _buffer_id(b: IRBuilder, op: Op, operands: list[Lowered]) -> Tile:
    buffer_ids = [operand.buffer_id for operand in operands if operand.buffer_id]
    if op.name == "tt.int_to_ptr":
        return locate(b, operands[0].data)
    if op.name == "arith.select" and buffer_ids[0].uniform != (buffer_ids[1].uniform or False):
        return tiles.computed("i32", b.select, operands[0].data, *buffer_ids)
    return buffer_ids[0]


def locate(b: IRBuilder, addresses: Tile) -> Tile:
    compact, left = tiles.distinct(addresses)
    found = b.buffer("i32", compact.numel)
    b.call("tw_locate", tiles.in_memory(b, compact, "located"), found, compact.numel)
    return tiles.moved(tiles.loaded(b, found, "i32", compact.bits), addresses.bits, left)


def _follow_index(context: Context, op: Op, operands: list[Lowered], result: Lowered) -> Lowered:
    """Work out what is known of a value that may reach an address or a mask."""
    b, kind, varies = context.b, op.result.type, result.data.uniform is None
    if kind.bits == 1:
        all_true = intervals.always_true(b, op, operands) if varies else FALSE
        return replace(result, all_true=all_true)
    result = replace(result, steps=strides.after(op, operands), runs=runs.after(b, op, operands))
    if op.name in _SPLITS and varies and _can_deoptimize(context):
        steps = strides.after_division(op, operands, context.facts.alignment(op.lhs))
        if steps and op.lhs in context.facts.indexing:
            return _split_index(context, operands[0].data, replace(result, steps=steps))
        return _divided(b, op, operands, result)
    if not op.has(Trait.WRAPS) or op.attributes.get("modular"):
        known = intervals.exact(b, op, operands) if varies and kind.is_integer else None
        return replace(result, interval=known)
    signed = context.facts.indexing[op.result]
    if op.name == "arith.trunci" and (not signed or context.facts.takes_a_field(op)):
        return result
    interval, may_wrap = intervals.wrapping(b, op, operands, signed=signed)
    if not context.variant.tracks_taint:
        context.deoptimize_if(may_wrap)
        return replace(result, interval=interval)
    details = {"op": op.name, "bits": kind.bits, "signed": signed}
    site = context.site(op, shape=kind.shape, details=details)
    test = partial(taints.wraps, b, op, signed=signed)
    wrapped = tiles.computed("i1", test, result.data, *(x.data for x in operands), cost=4)
    fresh = taints.where(b, may_wrap, wrapped, Cause.WRAPPED, site)
    taint = taints.first_only(b, result.taint, fresh)
    return replace(result, interval=intervals.unless(b, may_wrap, interval), taint=taint)


def _can_deoptimize(context: Context) -> bool:
    return not (context.variant.tracks_taint or context.variant.bare)


def _follow_dividend(b: IRBuilder, op: Op, operands: list[Lowered], result: Lowered) -> Lowered:
    """As `_follow_index`, but a wrap is no fault. It leaves an interval with negative numbers in
    it, and then `runs` does not rely on the steps."""
    known = all(x.interval or x.data.uniform for x in operands)
    if result.data.uniform is not None or not known:
        return result
    if op.name in _SPLITS:
        return _divided(b, op, operands, result)
    if op.name not in ("arith.addi", "arith.subi", "arith.muli", "arith.extsi"):
        return result
    interval = intervals.exact(b, op, operands)
    may_wrap = b.any_of(*(intervals.may_be_negative(b, x) for x in operands if x.data.varies))
    if interval is None:
        interval, overflows = intervals.wrapping(b, op, operands, signed=True)
        may_wrap = b.op("or", may_wrap, overflows)
    steps, found = strides.after(op, operands), runs.after(b, op, operands)
    return replace(
        result, steps=steps, runs=found, interval=intervals.unless(b, may_wrap, interval)
    )


def _divided(b: IRBuilder, op: Op, operands: list[Lowered], result: Lowered) -> Lowered:
    dividend, divisor = operands[0], operands[1].data.uniform
    if divisor is None or dividend.interval is None:
        return result
    interval = intervals.divided(b, op, dividend.interval, divisor)
    return replace(result, interval=interval, runs=runs.after_division(b, op, dividend, divisor))


def _split_index(context: Context, dividend: Tile, result: Lowered) -> Lowered:
    """The steps of a quotient or a remainder hold for no negative dividend, and are all upward."""
    b, bits = context.b, result.data.bits
    context.deoptimize_if(b.compare("slt", dividend.first(b), 0))
    ends = (result.data.at(b, (("fixed", bit),) * bits) for bit in (0, 1))
    return replace(result, interval=Interval(*ends))


def _check_divisor(context: Context, op: Op, divisor: Lowered, result: Lowered) -> Lowered:
    b = context.b
    possible = intervals.may_be_zero(b, divisor)
    if possible.known == 0:
        return result
    if not context.variant.tracks_taint:
        context.deoptimize_if(possible)
        return result
    site = context.site(op, shape=op.result.type.shape, details={"check": "divisor", "op": op.name})
    zero = tiles.computed("i1", lambda y: b.compare("eq", y, 0), divisor.data)
    cause = Cause.DIVIDED
    # The compiler takes a divisor to be nonzero, and drops the tests that would guard the result.
    if not op.result.type.shape and context.facts.is_compared(op.rhs):
        cause = Cause.FAULTED
        with b.when(possible):
            context.require(site, tiles.uniform(FALSE), divisor.taint, asserts=False)
    fresh = taints.where(b, possible, zero, cause, site)
    return replace(result, taint=worst(b, [result.taint, fresh], zero.bits))


def _check_amount(context: Context, op: Op, amount: Lowered, result: Lowered) -> Lowered:
    b, kind = context.b, op.result.type
    possible = intervals.may_leave(b, amount, kind.bits)
    if possible.known == 0:
        return result
    if not context.variant.tracks_taint:
        context.deoptimize_if(possible)
        return result
    site = context.site(op, shape=kind.shape, details={"bits": kind.bits})
    beyond = tiles.computed("i1", lambda y: b.compare("uge", y, kind.bits), amount.data)
    fresh = taints.where(b, possible, beyond, Cause.SHIFTED, site)
    return replace(result, taint=taints.first_only(b, result.taint, fresh))


LOWERINGS: Lowerings = {
    **dict.fromkeys(arithmetic.NAMES, _elementwise),
    "arith.constant": _constant,
    "tt.get_program_id get_num_programs": _grid,
    "tt.make_range": _range,
    "ub.poison": _poison,
}
