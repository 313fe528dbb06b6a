"""Elementwise operations. Those on integers are exact; those on floats are uninterpreted."""

import operator
import re
from collections.abc import Callable

from tilewright import ir
from tilewright.prover import algebra
from tilewright.prover.algebra import choose, less, negate, nonnegative, quotient, remainder
from tilewright.prover.rules.values import (
    UNKNOWN_ORIGIN,
    Element,
    Index,
    Overflow,
    Rule,
    Scope,
    Tile,
    either,
    indirect,
    limits,
    only_if,
    overflows_of,
)
from tilewright.prover.terms import TRUE, ZERO, Term, Undecidable, compound, term, total, variable

ElementRule = Callable[..., Element]
_COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "EQ": algebra.equal,
    "NE": algebra.differ,
    "LT": less,
    "LE": algebra.at_most,
    "GT": lambda a, b: less(b, a),
    "GE": lambda a, b: algebra.at_most(b, a),
}
_LOGICAL: dict[str, Callable[[Term, Term], Term]] = {
    "arith.andi": algebra.variadic(algebra.all_of),
    "arith.ori": algebra.variadic(algebra.any_of),
    "arith.xori": lambda a, b: negate(a) if b.value == 1 else algebra.differ(a, b),
}
_UNSIGNED_READERS = {"arith.extui", "arith.divui", "arith.minui", "arith.maxui"}
# Hashes overflow on purpose, and then use these.
_HIDE_OVERFLOW = {
    f"arith.{name}" for name in ("andi", "ori", "xori", "shli", "shrsi", "shrui", "remsi", "remui")
}


def read_as_unsigned(kernel: ir.Block) -> set[ir.Value]:
    """Return the integers that may later be read as unsigned. They also overflow below zero."""
    read = [
        operand
        for op in kernel.walk()
        if op.name in _UNSIGNED_READERS or (op.name == "arith.cmpi" and op.predicate.is_unsigned)
        for operand in op.operands
    ]
    if not read:
        return set()
    return ir.DefUse(kernel).backward_slice(
        read,
        through=lambda op: op.name not in _HIDE_OVERFLOW,
        only=lambda value: value.type.is_integer and value.type.bits > 1,
    )


def _unsigned(scope: Scope, value: Term, kind: ir.Type) -> Term:
    if scope.facts.nonnegative(value):
        return value
    return remainder(value, 1 << kind.bits)


def _signed(value: Term, kind: ir.Type) -> Term:
    """Read the low bits of `value` as the type does."""
    low, _ = limits(kind)
    return remainder(value - low, 1 << kind.bits) + low


def _as_signed(element: Element, kind: ir.Type) -> Term:
    return -element.value if kind.element == "i1" else element.value


def _arithmetic(combine: Callable[[Term, Term], Term]) -> ElementRule:
    def rule(scope: Scope, op: ir.Op, left: Element, right: Element) -> Element:
        value = combine(left.value, right.value)
        if op.result.type.element == "i1":
            return Element(remainder(value, 2), overflows_of(left, right))
        if "modular" in op.attributes:  # An address in bounds is the same, wrapped or not.
            return Element(value, overflows_of(left, right))
        kind = op.result.type
        element = scope.checked(op, kind, value, left, right)
        if op.result not in scope.program.unsigned:
            return element
        plain = combine(_unsigned(scope, left.value, kind), _unsigned(scope, right.value, kind))
        borrow = Overflow(op.frames, negate(algebra.within(plain, 0, (1 << kind.bits) - 1)))
        return Element(value, element.overflows + only_if(TRUE, [borrow]))

    return rule


def _truncating(scope: Scope, kind: ir.Type, a: Term, b: Term, *, rest: bool) -> Term:
    """Divide towards zero, as the machine does. Dividing by zero gives any value."""
    facts = scope.facts
    a_negative = ZERO if facts.nonnegative(a) else less(a, 0)
    b_negative = ZERO if facts.nonnegative(b) else less(b, 0)
    size = (remainder if rest else quotient)(choose(a_negative, -a, a), choose(b_negative, -b, b))
    value = choose(a_negative if rest else algebra.differ(a_negative, b_negative), -size, size)
    if facts.exclude(by_zero := algebra.equal(b, 0)):
        return value
    return choose(by_zero, scope.unknown(kind), value)


def _divide(scope: Scope, op: ir.Op, left: Element, right: Element) -> Element:
    kind, rest = op.result.type, op.name.startswith("arith.rem")
    if rest:
        left, right = scope.wrapped_around(left, kind), scope.wrapped_around(right, kind)
    a, b = left.value, right.value
    if op.has(ir.Trait.UNSIGNED):
        a, b = _unsigned(scope, a, kind), _unsigned(scope, b, kind)
        value = _signed(_truncating(scope, kind, a, b, rest=rest), kind)
        return Element(value, indirect(overflows_of(left, right)))
    result = Element(_truncating(scope, kind, a, b, rest=rest), indirect(overflows_of(left, right)))
    if rest or not a.low <= limits(kind)[0] or not b.low <= -1:
        return result
    return scope.checked(op, kind, result.value, result)


def _extreme(scope: Scope, op: ir.Op, left: Element, right: Element) -> Element:
    kind, pick = op.result.type, algebra.minimum if "min" in op.name else algebra.maximum
    if op.has(ir.Trait.UNSIGNED):
        value = pick(_unsigned(scope, left.value, kind), _unsigned(scope, right.value, kind))
    else:
        value = pick(_as_signed(left, kind), _as_signed(right, kind))
    refit = op.has(ir.Trait.UNSIGNED) or kind.element == "i1"
    return Element(_signed(value, kind) if refit else value, overflows_of(left, right))


def _compare(scope: Scope, op: ir.Op, left: Element, right: Element) -> Element:
    predicate, kind = op.predicate, op.lhs.type
    if predicate.is_unsigned:
        a, b = _unsigned(scope, left.value, kind), _unsigned(scope, right.value, kind)
    else:
        a, b = _as_signed(left, kind), _as_signed(right, kind)
    return Element(_COMPARISONS[predicate.name[-2:]](a, b), overflows_of(left, right))


def _common_bits(a: Term, b: Term) -> Term | None:
    """Return `a & b` if `b` is a mask of at most two runs, or lies below all the bits of `a`."""
    if b.low >= 0 and a.split(term(1 << b.high.bit_length()))[1] == ZERO:
        return ZERO
    if b.value is None:
        return None
    mask = b.value if b.value >= 0 else ~b.value
    runs = [run.span() for run in re.finditer("1+", f"{mask:b}"[::-1])]
    if len(runs) > 2:
        return None
    kept = total(remainder(quotient(a, 1 << lo), 1 << hi - lo) * (1 << lo) for lo, hi in runs)
    return kept if b.value >= 0 else a - kept


def _bitwise(scope: Scope, op: ir.Op, left: Element, right: Element) -> Element:
    kind = op.result.type
    if kind.element == "i1":
        return Element(_LOGICAL[op.name](left.value, right.value), overflows_of(left, right))
    left, right = scope.wrapped_around(left, kind), scope.wrapped_around(right, kind)
    a, b, overflows = left.value, right.value, overflows_of(left, right)
    if both := _common_bits(a, b) or _common_bits(b, a):
        exact = {"arith.andi": both, "arith.ori": a + b - both, "arith.xori": a + b - both * 2}
        return Element(exact[op.name], overflows)
    low, high = limits(kind)
    highs = [side.high for side in (a, b) if side.low >= 0]
    if highs and op.name == "arith.andi":
        low, high = 0, min(high, *highs)
    elif len(highs) == 2:
        low, high = 0, min(high, (1 << max(highs).bit_length()) - 1)
    return Element(compound("apply", (a, b), low, high, (op.name, kind.bits)), overflows)


def _shift(scope: Scope, op: ir.Op, left: Element, right: Element) -> Element:
    kind = op.result.type
    left, right = scope.wrapped_around(left, kind), scope.wrapped_around(right, kind)
    value = _unsigned(scope, left.value, kind) if op.name == "arith.shrui" else left.value

    def by(places: int) -> Term:
        if op.name != "arith.shli":
            return _signed(quotient(value, 1 << places), kind)
        return scope.wrapped_around(scope.checked(op, kind, value * (1 << places)), kind).value

    places = right.value
    shifted = scope.unknown(kind)
    if places.low >= 0 and places.high < kind.bits:
        shifted = by(places.high)
        for count in range(places.low, places.high):
            shifted = choose(algebra.equal(places, count), by(count), shifted)
    return Element(shifted, overflows_of(left, right))


def _extend(scope: Scope, op: ir.Op, element: Element) -> Element:
    if op.has(ir.Trait.UNSIGNED):
        return Element(_unsigned(scope, element.value, op.src.type), element.overflows)
    return Element(_as_signed(element, op.src.type), element.overflows)


def _truncate(scope: Scope, op: ir.Op, element: Element) -> Element:
    if op.result.type.element == "i1":
        return Element(remainder(element.value, 2), element.overflows)
    return scope.checked(op, op.result.type, element.value, element)


def _absolute(scope: Scope, op: ir.Op, element: Element) -> Element:
    value = choose(nonnegative(element.value), element.value, -element.value)
    return scope.checked(op, op.result.type, value, element)


def _select(
    scope: Scope, op: ir.Op, condition: Element, then: Element, otherwise: Element
) -> Element:
    chosen = either(condition, then, otherwise)
    if op.result.type.element != "i1":
        return chosen
    holds = condition.value
    ways = ([holds, then.value], [negate(holds), otherwise.value])
    return Element(algebra.any_of(map(algebra.all_of, ways)), chosen.overflows)


def _advance(scope: Scope, op: ir.Op, pointer: Element, offset: Element) -> Element:
    pointee = op.result.type.pointee
    assert pointee is not None
    step = _as_signed(offset, op.offset.type) * pointee.item_bytes
    return Element(pointer.value + step, overflows_of(pointer, offset), pointer.origin)


def _uninterpreted(scope: Scope, op: ir.Op, *elements: Element) -> Element:
    """Apply an uninterpreted function: equal operands give equal results."""
    kinds = tuple(value.type.element for value in (*op.operands, op.result))
    settled = list(map(scope.wrapped_around, elements, (value.type for value in op.operands)))
    operands, label = tuple(each.value for each in settled), (op.name, kinds, repr(op.attributes))
    value = compound("apply", operands, *limits(op.result.type), label)
    return Element(value, overflows_of(*settled))


def _bitcast(scope: Scope, op: ir.Op, element: Element) -> Element:
    source, result = op.src.type, op.result.type
    return _uninterpreted(scope, op, element) if source.is_float or result.is_float else element


def elementwise(rule: ElementRule) -> Rule:
    def tiled(scope: Scope, op: ir.Op, *operands: Tile) -> Tile:
        def at(index: Index) -> Element:
            scope.program.check_deadline()
            pairs = zip(operands, op.operands, strict=True)
            shaped = (tile.at(index if of.type.shape else ()) for tile, of in pairs)
            return rule(scope, op, *shaped)

        return Tile(at)

    return tiled


def _constant(scope: Scope, op: ir.Op) -> Tile:
    value, kind = op.attributes["value"], op.result.type
    if isinstance(value, tuple):
        low, high = (min(value), max(value)) if kind.is_integer else limits(kind)
        return Tile(lambda _: Element(variable(low, high, scope)))
    return Tile(lambda _: Element(literal(value, kind)))


def literal(value: int | float, kind: ir.Type) -> Term:
    if kind.is_integer:
        return _signed(term(int(value)), kind)
    return compound("apply", (), *limits(kind), (kind.element, repr(value)))


def anything(scope: Scope, op: ir.Op, *_: Tile) -> list[Tile]:
    """Return results about which nothing is known."""

    def of(kind: ir.Type) -> Tile:
        origin = UNKNOWN_ORIGIN if kind.pointee else None
        return Tile(lambda _: Element(scope.unknown(kind), origin=origin))

    return [of(result.type) for result in op.results]


def _foreign(scope: Scope, op: ir.Op, *operands: Tile) -> Tile | list[Tile]:
    if op.effect or any(operand.type.pointee for operand in op.operands):
        raise Undecidable("it has inline assembly or an external call that may touch memory")
    if op.has(ir.Trait.ELEMENTWISE) and operands:
        return elementwise(_uninterpreted)(scope, op, *operands)  # type: ignore[return-value]
    return anything(scope, op)


_UNINTERPRETED = (
    "arith.addf arith.subf arith.mulf arith.divf arith.remf arith.negf arith.cmpf arith.extf "
    "arith.truncf arith.sitofp arith.uitofp arith.fptosi arith.fptoui arith.maximumf "
    "arith.minimumf arith.maxnumf arith.minnumf tt.fp_to_fp tt.clampf tt.precise_sqrt "
    "tt.precise_divf tt.approx_divf tt.mulhiui tw.round_to_tf32"
)
_ELEMENT_RULES: dict[str, ElementRule] = {
    **dict.fromkeys(_UNINTERPRETED.split(), _uninterpreted),
    **{name: _uninterpreted for name in ir.OPERATIONS if name.startswith("math.")},
    "arith.addi": _arithmetic(operator.add),
    "arith.subi": _arithmetic(operator.sub),
    "arith.muli": _arithmetic(operator.mul),
    **dict.fromkeys(("arith.divsi", "arith.divui", "arith.remsi", "arith.remui"), _divide),
    **dict.fromkeys(("arith.minsi", "arith.minui", "arith.maxsi", "arith.maxui"), _extreme),
    **dict.fromkeys(_LOGICAL, _bitwise),
    **dict.fromkeys(("arith.shli", "arith.shrsi", "arith.shrui"), _shift),
    "arith.cmpi": _compare,
    "arith.select": _select,
    "arith.trunci": _truncate,
    **dict.fromkeys(("arith.extsi", "arith.extui"), _extend),
    "math.absi": _absolute,
    "tt.addptr": _advance,
    "tt.ptr_to_int": lambda scope, op, it: Element(scope.unknown(op.result.type), it.overflows),
    **dict.fromkeys(("tt.bitcast", "arith.bitcast"), _bitcast),
}
RULES: dict[str, Rule] = {
    **{name: elementwise(rule) for name, rule in _ELEMENT_RULES.items()},
    "arith.constant": _constant,
    **dict.fromkeys(("ub.poison", "tt.int_to_ptr"), anything),
    **dict.fromkeys(("tt.extern_elementwise", "tt.elementwise_inline_asm"), _foreign),
}
