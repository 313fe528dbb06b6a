"""What each elementwise operation computes from one vector of each operand."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tilewright.errors import Unsupported
from tilewright.execute.codegen import floats, functions, libdevice
from tilewright.execute.codegen.builder import FALSE, IRBuilder, Reg
from tilewright.execute.codegen.functions import Function, binary, intrinsic, named
from tilewright.execute.compiled import Variant
from tilewright.ir import Op, Trait, by_name
from tilewright.ir.enums import RoundingMode

COSTLY = 24
SHIFTS = {"arith.shli": "shl", "arith.shrsi": "ashr", "arith.shrui": "lshr"}
# Triton links NVIDIA's libdevice in the mode where these take subnormal floats for zero.
_FLUSHING = re.compile(
    r"(math\.|__nv_)(floor|ceil|r?sqrt|exp2|erf|sin|tanh|log1p|expm1|nextafter)f?"
    r"|__nv_f(add|sub|mul|div|rcp|r?sqrt|maf)_r[nzdu]"
)


class Rule(NamedTuple):
    """How to compute an operation. `function` gets floats widened, unless it takes `raw` bits."""

    function: Function
    cost: int = 1
    raw: bool = False


def _compare(op: Op) -> Rule:
    return Rule(lambda b, x, y: b.compare(op.predicate.name.lower(), x, y))


def _clamp(op: Op) -> Rule:
    low, high = ("maximum", "minimum") if op.propagateNan else ("maxnum", "minnum")
    return Rule(lambda b, x, least, most: b.intrinsic(high, b.intrinsic(low, x, least), most), 6)


def _convert_float(op: Op) -> Rule:
    source, target = op.src.type.element, op.result.type.element
    toward_zero = op.attributes.get("rounding") == RoundingMode.RTZ

    def convert(b: IRBuilder, x: Reg) -> Reg:
        return floats.narrow(b, floats.widen(b, x, source), target, toward_zero=toward_zero)

    return Rule(convert, _conversion_cost(op), raw=True)


def _external(op: Op) -> Rule:
    function, kind = libdevice.find(op.symbol), op.result.type
    if function is None:
        raise Unsupported(f"the external function {op.symbol}")
    if kind.is_float:
        return Rule(function, COSTLY)
    return Rule(lambda b, *x: b.resize(function(b, *x), floats.held_as(kind), signed=False), COSTLY)


def _advance_pointer(op: Op) -> Rule:
    pointee = op.result.type.pointee
    assert pointee is not None
    size = pointee.item_bytes
    return Rule(lambda b, x, y: b.op("add", x, b.op("mul", b.cast("sext", y, "i64"), size)), 3)


def _cast(name: str) -> Callable[[Op], Rule]:
    return lambda op: Rule(lambda b, x: b.cast(name, x, floats.held_as(op.result.type)), raw=True)


def _from_integer(op: Op) -> Rule:
    element, signed = op.result.type.element, op.has(Trait.SIGNED)
    return Rule(partial(floats.from_integer, element=element, signed=signed), 2, raw=True)


def _to_integer(op: Op) -> Rule:
    signed = op.name == "arith.fptosi"
    return Rule(partial(floats.to_integer, bits=op.result.type.bits, signed=signed), 8)


def _to_integer_by_word(op: Op) -> Rule:
    """Convert to 32 bits, and keep the low ones. For a byte, AMD uses the signed instruction."""
    signed, kind = op.name == "arith.fptosi" or op.result.type.bits <= 8, op.result.type.element
    return Rule(lambda b, x: b.cast("trunc", floats.to_integer(b, x, 32, signed=signed), kind), 8)


def _absolute(op: Op) -> Rule:
    if op.result.type.element not in floats.FORMATS:
        return Rule(intrinsic("fabs"))
    return Rule(lambda b, x: b.op("and", x, (1 << x.bits - 1) - 1), raw=True)


def _shift(name: str) -> Rule:
    return Rule(lambda b, x, y: functions.shift(b, name, x, y), 2)


def _wrapping_shift(name: str) -> Rule:
    """AMD's narrowest shift has 16 bits."""
    return Rule(lambda b, x, y: functions.shift(b, name, x, b.op("and", y, max(x.bits, 16) - 1)), 2)


def _quick_remainder(b: IRBuilder, x: Reg, y: Reg) -> Reg:
    """NVIDIA's back end rounds the quotient, so a large one gives no true remainder."""
    quotient = b.intrinsic("trunc", b.op("fdiv", x, y))
    rest = b.intrinsic("fma", b.op("fsub", -0.0, quotient), y, x)
    return b.select(b.compare("oeq", b.intrinsic("fabs", y), math.inf), x, rest)


def _divide(op: Op) -> Rule:
    signed, remainder = op.has(Trait.SIGNED), op.name.startswith("arith.rem")
    return Rule(partial(functions.divide, signed=signed, remainder=remainder), COSTLY)


def _math(cost: int) -> Callable[[Op], Rule]:
    return lambda op: Rule(named(op.name.removeprefix("math.")), cost)


_ROWS: dict[str, Rule | Callable[[Op], Rule]] = {
    **{f"arith.{name}i": Rule(binary(name)) for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{f"arith.{name}f": Rule(binary(f"f{name}")) for name in ("add", "sub", "mul")},
    **{f"arith.min{sign}i": Rule(intrinsic(f"{sign}min")) for sign in "su"},
    **{f"arith.max{sign}i": Rule(intrinsic(f"{sign}max")) for sign in "su"},
    **{f"arith.{end}numf": Rule(intrinsic(f"{end}num"), 3) for end in ("min", "max")},
    **{f"arith.{end}imumf": Rule(intrinsic(f"{end}imum"), 3) for end in ("min", "max")},
    **{name: _shift(instruction) for name, instruction in SHIFTS.items()},
    "arith.bitcast": _cast("bitcast"),
    "arith.ceildivsi": Rule(partial(functions.divide_rounding, up=True), COSTLY),
    "arith.cmpf cmpi": _compare,
    "arith.divf": Rule(binary("fdiv"), 6),
    "arith.divsi divui remsi remui": _divide,
    "arith.extf truncf": _convert_float,
    "arith.extsi": _cast("sext"),
    "arith.extui": _cast("zext"),
    "arith.floordivsi": Rule(partial(functions.divide_rounding, up=False), COSTLY),
    "arith.fptosi fptoui": _to_integer,
    "arith.negf": Rule(lambda b, x: b.op("fsub", -0.0, x)),
    "arith.remf": Rule(_quick_remainder, 12),
    "arith.select": Rule(IRBuilder.select, raw=True),
    "arith.sitofp uitofp": _from_integer,
    "arith.trunci": _cast("trunc"),
    "math.absf": _absolute,
    "math.absi": Rule(intrinsic("abs", FALSE)),
    "math.exp exp2 log log2 sin cos erf tanh sqrt rsqrt": _math(COSTLY),
    "math.floor ceil fma copysign": _math(2),
    "tt.addptr": _advance_pointer,
    "tt.bitcast int_to_ptr ptr_to_int": _cast("bitcast"),
    "tt.clampf": _clamp,
    "tt.extern_elementwise": _external,
    "tt.fp_to_fp": _convert_float,
    "tt.mulhiui": Rule(functions.high_product, 6),
    "tt.precise_divf approx_divf": Rule(binary("fdiv"), 6),
    "tt.precise_sqrt": Rule(named("sqrt"), COSTLY),
    "tw.round_to_tf32": Rule(partial(floats.to_tf32, rounding="even"), 8),
}
_RULES = by_name(_ROWS)
NAMES = frozenset(_RULES)


def _conversion_cost(op: Op) -> int:
    kinds = [value.type for value in (*op.operands, op.result)]
    return sum(1 if kind.bits == 16 else 10 for kind in kinds if kind.element in floats.FORMATS)


def rule_for(op: Op, variant: Variant) -> Rule:
    """The operation's rule, as a function of its operands' bits."""
    entry = _RULES[op.name]
    rule = entry if isinstance(entry, Rule) else entry(op)
    if variant.wraps_shifts and op.name in SHIFTS:
        rule = _wrapping_shift(SHIFTS[op.name])
    if variant.narrows_words and op.name.startswith("arith.fpto") and op.result.type.bits < 32:
        rule = _to_integer_by_word(op)
    if variant.exact_remainder and op.name == "arith.remf":
        rule = Rule(named("fmod"), COSTLY)
    name = op.attributes.get("symbol", op.name)
    if variant.flushes and op.result.type.element == "f32" and _FLUSHING.fullmatch(name):
        rule = rule._replace(function=partial(_without_subnormals, rule.function, name))
    elements = [value.type.element for value in op.operands]
    return rule if rule.raw else on_wide_floats(op, rule, elements)


def _without_subnormals(function: Function, name: str, b: IRBuilder, *operands: Reg) -> Reg:
    result = function(b, *(floats.flushed(b, operand) for operand in operands))
    if "nextafter" not in name:
        return floats.flushed(b, result)
    skipped = b.compare("one", floats.flushed(b, result), result)
    return b.select(skipped, b.intrinsic("copysign", floats.SMALLEST_NORMAL, result), result)


def on_wide_floats(op: Op, rule: Rule, elements: list[str]) -> Rule:
    result = op.result.type

    def apply(b: IRBuilder, *operands: Reg) -> Reg:
        value = rule.function(b, *map(partial(floats.widen, b), operands, elements))
        return floats.narrow(b, value, result.element) if result.is_float else value

    return Rule(apply, rule.cost + _conversion_cost(op), raw=True)
