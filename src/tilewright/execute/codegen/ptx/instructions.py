"""What PTX instructions compute. A form is run only if each of its modifiers is understood."""

import re
from functools import partial, reduce
from typing import NamedTuple

from tilewright.execute.abi import Rounded
from tilewright.execute.codegen import floats, functions, libdevice
from tilewright.execute.codegen.builder import FALSE, IRBuilder, Reg, constant
from tilewright.execute.codegen.functions import Function, binary, intrinsic, named
from tilewright.execute.codegen.ptx.registers import (
    Registers,
    Unknown,
    concatenate,
    slices,
    width_of,
)

_TYPE = re.compile(r"[bsuf](8|16|32|64)|pred|tf32|bf16|(?:b?f16|e4m3|e5m2|e2m1)x2")
_ELEMENTS = {"f16": "f16", "bf16": "bf16", "f32": "f32", "f64": "f64", "tf32": "f32"}
_ELEMENTS |= {"e4m3": "f8E4M3FN", "e5m2": "f8E5M2", "e2m1": "f4E2M1FN"}
_TO_INTEGRAL = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_DIRECTED = {"rz": "rz", "rm": "rd", "rp": "ru"}
_ORDERS = {"eq", "ne", "lt", "le", "gt", "ge"}
_UNSIGNED_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


class Form(NamedTuple):
    """An opcode taken apart: `cvt.rn.f16.f32` has the types f16 and f32 and the modifier rn."""

    name: str
    types: list[str]
    modifiers: set[str]

    def allow(self, *known: str) -> None:
        if not self.modifiers <= set(known):
            raise Unknown


def _truth_table(b: IRBuilder, x: Reg, y: Reg, z: Reg, table: Reg) -> Reg:
    if table.known is None:
        raise Unknown
    result = constant(0, x.type)
    for row in (row for row in range(8) if int(table.known) >> row & 1):
        terms = [v if row >> bit & 1 else b.invert(v) for v, bit in ((x, 2), (y, 1), (z, 0))]
        result = b.op("or", result, reduce(partial(b.op, "and"), terms))
    return result


def _shift(b: IRBuilder, name: str, x: Reg, amount: Reg) -> Reg:
    """Bit fields take their position and their length from the low byte of an operand."""
    return functions.shift(b, name, x, b.op("and", amount, 0xFF))


def _low_bits(b: IRBuilder, count: Reg) -> Reg:
    return b.invert(_shift(b, "shl", constant(-1, count.type), count))


def _extract(b: IRBuilder, x: Reg, start: Reg, count: Reg, *, signed: bool) -> Reg:
    mask = _low_bits(b, count)
    field = b.op("and", _shift(b, "ashr" if signed else "lshr", x, start), mask)
    negative = b.compare("ugt", field, b.op("lshr", mask, 1))
    return b.select(negative, b.op("or", field, b.invert(mask)), field) if signed else field


def _insert(b: IRBuilder, field: Reg, x: Reg, start: Reg, count: Reg) -> Reg:
    mask, moved = (_shift(b, "shl", each, start) for each in (_low_bits(b, count), field))
    return b.op("or", b.op("and", x, b.invert(mask)), b.op("and", moved, mask))


def _funnel(b: IRBuilder, low: Reg, high: Reg, amount: Reg, *, left: bool, clamps: bool) -> Reg:
    amount = b.intrinsic("umin", amount, 32) if clamps else b.op("and", amount, 31)
    amount = b.cast("zext", amount, "i64")
    shifted = b.op("shl" if left else "lshr", concatenate(b, [low, high]), amount)
    return slices(b, shifted, 32, 2)[left]


def _wide_product(b: IRBuilder, x: Reg, y: Reg, *, signed: bool) -> Reg:
    return b.op("mul", *(b.resize(each, f"i{2 * x.bits}", signed=signed) for each in (x, y)))


def _on_integers(form: Form) -> dict[str, tuple[int, Function]]:
    """By name and sorted modifiers: the number of operands, and the function."""
    signed = form.types[0][0] == "s"
    sign, high = "s" if signed else "u", partial(functions.high_product, signed=signed)
    return {
        **{name: (2, binary(name)) for name in ("add", "sub", "and", "or", "xor")},
        **{name: (2, intrinsic(sign + name)) for name in ("min", "max")},
        "abs": (1, intrinsic("abs", FALSE)),
        "bfe": (3, partial(_extract, signed=signed)),
        "bfi": (4, _insert),
        "brev": (1, intrinsic("bitreverse")),
        "clz": (1, intrinsic("ctlz", FALSE)),
        "div": (2, partial(functions.divide, signed=signed, remainder=False)),
        "lop3": (4, _truth_table),
        "mad.hi": (3, lambda b, x, y, z: b.op("add", high(b, x, y), z)),
        "mad.lo": (3, lambda b, x, y, z: b.op("add", b.op("mul", x, y), z)),
        "mul.hi": (2, high),
        "mul.lo": (2, binary("mul")),
        "mul.wide": (2, partial(_wide_product, signed=signed)),
        "neg": (1, lambda b, x: b.op("sub", 0, x)),
        "not": (1, IRBuilder.invert),
        "popc": (1, intrinsic("ctpop")),
        "prmt": (3, partial(functions.permute_bytes, signs=True)),
        "rem": (2, partial(functions.divide, signed=signed, remainder=True)),
        "shf.clamp.l": (3, partial(_funnel, left=True, clamps=True)),
        "shf.clamp.r": (3, partial(_funnel, left=False, clamps=True)),
        "shf.l.wrap": (3, partial(_funnel, left=True, clamps=False)),
        "shf.r.wrap": (3, partial(_funnel, left=False, clamps=False)),
        "shl": (2, lambda b, x, y: functions.shift(b, "shl", x, y)),
        "shr": (2, lambda b, x, y: functions.shift(b, "ashr" if signed else "lshr", x, y)),
    }


_ON_FLOATS: dict[str, tuple[int, Function]] = {
    **{name: (2, binary(f"f{name}")) for name in ("add", "sub", "mul", "div")},
    **{name: (1, named(name)) for name in ("sqrt", "rsqrt", "sin", "cos", "tanh")},
    "abs": (1, intrinsic("fabs")),
    "copysign": (2, lambda b, sign, x: b.intrinsic("copysign", x, sign)),
    "ex2": (1, named("exp2")),
    "fma": (3, intrinsic("fma")),
    "lg2": (1, named("log2")),
    "mad": (3, intrinsic("fma")),
    "max": (2, intrinsic("maxnum")),
    "min": (2, intrinsic("minnum")),
    "neg": (1, lambda b, x: b.op("fsub", -0.0, x)),
    "rcp": (1, lambda b, x: b.op("fdiv", 1, x)),
}


def _element(kind: str) -> str | None:
    return _ELEMENTS.get(kind.removesuffix("x2"))


def _flush(b: IRBuilder, x: Reg, form: Form, element: str) -> Reg:
    applies = element == "f32" if form.name == "cvt" else element != "f64"
    if "ftz" not in form.modifiers or not applies:
        return x
    return floats.flushed(b, x, 2.0**-14) if element == "f16" else floats.flushed(b, x)


def _unpack(b: IRBuilder, bits: Reg, kind: str, form: Form) -> list[Reg]:
    element, count = _ELEMENTS[kind.removesuffix("x2")], 1 + kind.endswith("x2")
    held = {"f32": "float", "f64": "double"}.get(element)
    if element == "f4E2M1FN":
        parts = [b.op("lshr", bits, 4 * at) for at in range(2)]
    else:
        parts = slices(b, bits, bits.bits // count, count)
    wide = (b.bitcast(x, held) if held else floats.widen(b, x, element) for x in parts)
    return [_flush(b, part, form, element) for part in wide]


def _pack(b: IRBuilder, parts: list[Reg], kind: str, form: Form) -> Reg:
    element, packed = _ELEMENTS[kind.removesuffix("x2")], []
    for part in parts:
        if "sat" in form.modifiers:
            part = b.intrinsic("minnum", b.intrinsic("maxnum", part, 0), 1)
        if "relu" in form.modifiers:
            part = b.intrinsic("maximum", part, 0)
        part = _flush(b, part, form, element)
        packed.append(floats.narrow(b, part, element, toward_zero="rz" in form.modifiers))
    return concatenate(b, packed, width_of(kind) // len(parts))


def _float_arithmetic(b: IRBuilder, form: Form, operands: list[Reg]) -> Reg:
    (kind,), directed = form.types, form.modifiers & _DIRECTED.keys()
    modes = _DIRECTED if kind in ("f32", "f64") else ()
    form.allow("rn", "approx", "full", "ftz", "sat", "relu", "NaN", *modes)
    count, function = _ON_FLOATS.get(form.name, (0, None))
    if function is None or count != len(operands):
        raise Unknown
    if "NaN" in form.modifiers:
        function = intrinsic(form.name + "imum")
    results = []
    for parts in zip(*(_unpack(b, operand, kind, form) for operand in operands), strict=True):
        if directed:
            operation = Rounded[form.name.replace("mad", "fma").upper()]
            mode = _DIRECTED[min(directed)]
            results.append(libdevice.rounded(b, operation, mode, parts[0].type, *parts))
        else:
            results.append(function(b, *parts))
    return _pack(b, results, kind, form)


def _convert(b: IRBuilder, form: Form, operands: list[Reg]) -> Reg:
    target, source = form.types
    if not _element(source):
        (x,), signed = operands, source[0] == "s"
        if element := _element(target):
            form.allow("rn")
            return concatenate(b, [floats.from_integer(b, x, element, signed=signed)])
        form.allow()
        # The result fills its register, whatever that register's width.
        x = b.resize(x, f"i{width_of(target)}", signed=signed)
        return b.resize(x, "i64", signed=target[0] == "s")
    parts = [part for operand in reversed(operands) for part in _unpack(b, operand, source, form)]
    for mode in form.modifiers & _TO_INTEGRAL.keys():
        parts = [b.intrinsic(_TO_INTEGRAL[mode], part) for part in parts]
    if not _element(target):
        form.allow("ftz", "sat", *_TO_INTEGRAL)
        signed, bits = target[0] == "s", width_of(target)
        whole = floats.to_integer(b, parts[0], max(bits, 16), signed=signed)
        whole = b.resize(whole, "i64", signed=signed)
        if bits == 8:
            whole = b.intrinsic("smin", b.intrinsic("smax", whole, -128), 127 if signed else 255)
        return whole
    if target == "tf32":
        form.allow("rn", "rna", "rz")
        mode = "away" if "rna" in form.modifiers else "zero" if "rz" in form.modifiers else "even"
        return concatenate(b, [floats.to_tf32(b, parts[0], mode)])
    saturates = ("satfinite",) if target.startswith("e") else ()
    form.allow("rn", "rz", "ftz", "sat", "relu", *saturates, *_TO_INTEGRAL)
    return _pack(b, parts, target, form)


def _compare(b: IRBuilder, form: Form, x: Reg, y: Reg) -> list[Reg]:
    (kind,), orders = form.types, form.modifiers - {"ftz"}
    if len(orders) != 1:
        raise Unknown
    (order,) = orders
    if _element(kind):
        names = {name: "o" + name for name in _ORDERS} | {"num": "ord", "nan": "uno"}
        names |= {name + "u": "u" + name for name in _ORDERS}
        pairs = list(zip(_unpack(b, x, kind, form), _unpack(b, y, kind, form), strict=True))
    else:
        sign = "s" if kind[0] == "s" else "u"
        names = {name: name if name in ("eq", "ne") else sign + name for name in _ORDERS}
        names |= {name: "u" + plain for name, plain in _UNSIGNED_ORDERS.items()}
        pairs = [(x, y)]
    if order not in names:
        raise Unknown
    results = [b.compare(names[order], *pair) for pair in pairs]
    return results if len(results) == 2 else [results[0], b.invert(results[0])]


def execute(b: IRBuilder, registers: Registers, opcode: str, operands: list[str]) -> None:
    name, *words = opcode.split(".")
    types = list(filter(_TYPE.fullmatch, words))
    form = Form(name, types, set(words) - set(types))
    if len(form.types) != 1 + (name == "cvt") or len(operands) < 2:
        raise Unknown
    destination, *sources = operands
    read = partial(registers.read, kind=form.types[-1])
    if name == "setp" and len(sources) == 2:
        values = _compare(b, form, *map(read, sources))
        for register, value in zip(destination.split("|"), values, strict=False):
            registers.write(register.strip(), value)
        return
    if name == "mov" and len(sources) == 1:
        result = read(sources[0])
    elif name == "selp" and len(sources) == 3:
        result = b.select(registers.read(sources[2], "pred"), read(sources[0]), read(sources[1]))
    elif name == "cvt":
        result = _convert(b, form, list(map(read, sources)))
    elif _element(form.types[0]):
        result = _float_arithmetic(b, form, list(map(read, sources)))
    else:
        key = ".".join([name, *sorted(form.modifiers)])
        count, function = _on_integers(form).get(key, (0, None))
        if function is None or count != len(sources):
            raise Unknown
        result = function(b, *map(read, sources))
    registers.write(destination, result)
