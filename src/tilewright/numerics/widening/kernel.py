"""The pass that widens a kernel.

Each operation keeps its id and its line. A float constant gains the attribute `slack`: how far
it may be from the number that was meant.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import torch

from tilewright import ir
from tilewright.ir import Op, Type, Value
from tilewright.ir.enums import InputPrecision
from tilewright.launch import Kernel
from tilewright.numerics.marks import COARSEST, Cause, Mark
from tilewright.numerics.widening import formats
from tilewright.numerics.widening.carriers import BITCASTS, Carriers, at_64_bits, carried

_DROPPED = ("tt.print", "tt.assert", "llvm.intr.assume")
_CONVERSIONS = ("arith.extf", "arith.truncf", "tt.fp_to_fp")
_HINTS = re.compile(r"t[tw]\.(divisibility|contiguity|constancy)")
_TO_INTEGER = re.compile(
    r"fpto[su]i|floor|ceil(?!div)|_l*(round|rint|nearbyint|trunc)|2u?(int|ll)_"
)
_NEEDS_ITS_TYPES = re.compile(r"_as_|2float|nextafter")
_ASSEMBLY_ON_BITS = re.compile(r"\b(cvt|and|or|xor|shl|shr|shf|prmt|lop3|bf[ei])\b|\bv_")


@dataclass(frozen=True, slots=True)
class Widened:
    """A widened kernel. `narrow` has the positions of the pointers that keep their types."""

    kernel: Kernel
    narrow: frozenset[int]
    marks: frozenset[Mark]


_widened = WeakKeyDictionary[Kernel, dict[tuple[frozenset[int], bool], Widened]]()


def widen(kernel: Kernel, narrow: frozenset[int], *, keeps_fp8: bool) -> Widened:
    """Widen a kernel, except for the memory of the `narrow` parameters and of any that must stay.

    A cast to fp8 only saturates, unless it `keeps_fp8`.
    """
    known = _widened.setdefault(kernel, {})
    if (narrow, keeps_fp8) not in known:
        widening = Widening(kernel, narrow, keeps_fp8)
        module = widening.run(kernel.module)
        parameters = enumerate(kernel.module.entry.parameters)
        kept = (at for at, each in parameters if each.type.pointee and each not in widening.wide)
        found = Widened(kernel.rewritten(module, bare=True), frozenset(kept), widening.marks)
        known[narrow, keeps_fp8] = found
    return known[narrow, keeps_fp8]


def convert(writer: ir.Writer, value: Value, element: str) -> Value:
    """Cast a float to another format, to the nearest."""
    if value.type.element == element:
        return value
    return writer.one("tt.fp_to_fp", [value], replace(value.type, element=element))


def _wide(kind: Type) -> Type:
    if kind.pointee:
        return replace(kind, pointee=_wide(kind.pointee))
    return replace(kind, element="f64" if kind.is_float else "i64")


class Widening(ir.Rewrite):
    def __init__(self, kernel: Kernel, narrow: frozenset[int], keeps_fp8: bool) -> None:
        super().__init__()
        self._name, self._literals, self._keeps_fp8 = kernel.name, kernel.literals, keeps_fp8
        self._carriers = Carriers(kernel.module, narrow)
        self.wide = self._carriers.wide
        self.marks = frozenset[Mark]()

    def type_of(self, value: Value) -> Type:
        return _wide(value.type) if value.type.is_float or value in self.wide else value.type

    def visit(self, op: Op) -> Sequence[Value]:
        if op.name in _DROPPED:
            return ()
        attributes = {key: value for key, value in op.attributes.items() if not _HINTS.match(key)}
        op = replace(op, attributes=attributes)
        if _TO_INTEGER.search(op.attributes.get("symbol", op.name)) and self._has_data(op):
            self._mark(op, Cause.QUANTIZED, "rounds floats to integers", COARSEST)
        if op.name == "tt.mulhiui":  # The heart of Philox.
            self._mark(op, Cause.ROUNDED, "draws random numbers", math.inf)
        if op.attributes.get("retypes"):  # A Gluon kernel may then read one type's bits as another.
            self._mark(op, Cause.ROUNDED, "reinterprets shared or tensor memory", COARSEST)
        return self._rule(op)(op)

    def _rule(self, op: Op) -> Callable[[Op], Sequence[Value]]:
        if op.name == "arith.constant" and op.result.type.is_float:
            return self._constant
        if op.name in _CONVERSIONS:
            return self._conversion
        if op.name == "tt.dot" and op.a.type.is_float:
            return self._dot
        if op.address and op.address not in self.wide:
            return self._narrow_access
        if op.name in BITCASTS and self.wide.isdisjoint((op.src, op.result)):
            return self._on_bits
        if op.name == "tt.elementwise_inline_asm":
            return self._assembly
        if _NEEDS_ITS_TYPES.search(op.attributes.get("symbol", "")):
            return self._on_bits
        if op.name.startswith("arith.shr") and op.lhs in self.wide:
            return self._sign
        return self._retyped

    def _retyped(self, op: Op) -> Sequence[Value]:
        """Integer constants that meet a widened integer are made again at its width."""
        integers = [x for x in (*op.operands, *op.results) if x in self.wide and x.type.is_integer]
        if not integers and not (op.address and carried(op.address.type).is_integer):
            return self.copy(op)
        bits = (integers[0].type if integers else carried(op.operands[0].type)).bits

        def operand(value: Value) -> Value:
            constant = self._carriers.constant(value) if value.type.bits == bits else None
            mask = None if constant is None else at_64_bits(constant, bits)
            if mask is None or op.has(ir.Trait.CONTROL_FLOW) or op.has(ir.Trait.TERMINATOR):
                return self.new[value]
            return self.writer.constant(mask, _wide(value.type))

        return self.copy(op, list(map(operand, op.operands)))

    def _sign(self, op: Op) -> Sequence[Value]:
        bits = self.new[op.lhs]
        sign = self.writer.binary(op.name, bits, self.writer.constant(63, bits.type))
        return [self.writer.one("arith.trunci", [sign], op.result.type)]

    def _constant(self, op: Op) -> Sequence[Value]:
        element = op.result.type.element
        if isinstance(op.value, tuple):  # The compiler has computed a table.
            self._rounded(op, "has a table of constants", element)
            return self.copy(op)
        (value, *others), slack = formats.unrounded(float(op.value), element, self._literals)
        if others:
            self._rounded(op, f"has the constants {value} and {others[0]}", element)
        return self.copy(op, value=value, slack=slack)

    def _conversion(self, op: Op) -> Sequence[Value]:
        writer, value, kind = self.writer, self.new[op.src], op.result.type
        if kind.bits == 8 and self._keeps_fp8:
            return [convert(writer, self.copy(op, types=[kind])[0], "f64")]
        if kind.bits == 8:
            largest = torch.finfo(formats.DTYPES[kind.element]).max
            limits = [writer.constant(limit, value.type) for limit in (-largest, largest)]
            return [writer.one("tt.clampf", [value, *limits], value.type, propagateNan=1)]
        return [value]

    def _dot(self, op: Op) -> Sequence[Value]:
        return self.copy(op, inputPrecision=InputPrecision.IEEE.value)

    def _narrow_access(self, op: Op) -> Sequence[Value]:
        assert op.address
        if ir.Effect.WRITE in op.effect and (kind := carried(op.address.type)).is_float:
            self._rounded(
                op, "stores floats in memory that it also takes for other types", kind.element
            )
        return self._as_written(op)

    def _on_bits(self, op: Op) -> Sequence[Value]:
        floats = [value for value in op.operands if value.type.is_float and value.type.bits < 64]
        if floats:
            self._mark(op, Cause.ROUNDED, "works on the bits of floats", COARSEST)
        return self._as_written(op)

    def _assembly(self, op: Op) -> Sequence[Value]:
        if _ASSEMBLY_ON_BITS.search(op.asm_string):
            return self._on_bits(op)
        for value in (*op.operands, *op.results):
            if value.type.is_float:
                self._rounded(op, "has inline assembly", value.type.element)
        return self._as_written(op)

    def _as_written(self, op: Op) -> Sequence[Value]:
        """Round the operands to their own types, and widen the results."""
        operands = [
            convert(self.writer, self.new[x], x.type.element) if x.type.is_float else self.new[x]
            for x in op.operands
        ]
        results = self.copy(op, operands, [value.type for value in op.results])
        return [convert(self.writer, x, "f64") if x.type.is_float else x for x in results]

    def _has_data(self, op: Op) -> bool:
        """Whether an operation gets floats from memory, and not just from positions and sizes."""
        chains = self._carriers.chains
        sources = chains.backward_slice(op.operands, only=lambda value: value.type.is_float)
        return any((each := chains.definitions.get(x)) and each.address for x in sources)

    def _rounded(self, op: Op, does: str, element: str) -> None:
        if element != "f64":
            self._mark(op, Cause.ROUNDED, does, formats.roundoff(formats.DTYPES[element]))

    def _mark(self, op: Op, cause: Cause, does: str, size: float) -> None:
        self.marks |= {Mark(cause, f"`{self._name}` {does}", size)}
